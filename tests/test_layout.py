"""The rules of docs/architecture.md, read off the source."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the top down. Parts in one row may import each other, if no cycle results.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["__init__", "results", "typing"],
    ["precompile", "plot", "drawing", "files"],
    ["analysis", "learning"],
    ["engines"],
    ["kalman"],
    ["clustering", "templates"],
    ["models"],
    ["gaussian"],
    ["sparse"],
    ["dense"],
    ["runtime"],
    ["core"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
    for path in sorted(ROOT.glob("gaussgm/**/*.py"))
}


def imports(tree):
    """Wherever they stand: in a function, or for the type checker alone."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in TREES else node.module


OWN_IMPORTS = {module: set(imports(tree)) & TREES.keys() for module, tree in TREES.items()}


def depth(module):
    return DEPTH[[*module.split("."), "__init__"][1]]


def test_imports_point_down():
    assert [(a, b) for a, used in OWN_IMPORTS.items() for b in used if depth(b) < depth(a)] == []


def test_imports_form_no_cycle():
    assert len(list(graphlib.TopologicalSorter(OWN_IMPORTS).static_order())) == len(TREES)


def test_only_the_compiler_touches_numba():
    users = {
        module
        for module, tree in TREES.items()
        if any(name.partition(".")[0] in ("numba", "llvmlite") for name in imports(tree))
    }
    assert users
    assert all(module.startswith("gaussgm.runtime.compiler.") for module in users)


def private_writes(tree):
    """(owner, attribute) for each `owner._attribute = ...`, or `owner._attribute[...] = ...`."""
    for node in ast.walk(tree):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
            if isinstance(target, ast.Attribute) and target.attr.startswith("_") and not target.attr.endswith("__"):
                yield ast.unparse(target.value), target.attr


# The compiler's job is to reach into Numba.
@pytest.mark.parametrize(
    "module", [m for m, tree in TREES.items() if ".compiler." not in m and any(private_writes(tree))]
)
def test_no_module_writes_anothers_private_attributes(module):
    tree = TREES[module]
    writes = set(private_writes(tree))
    declared = {
        statement.target.id
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        for statement in node.body
        if isinstance(statement, ast.AnnAssign)
    }
    own = declared | {name for owner, name in writes if owner in ("self", "cls")}
    assert {f"{owner}.{name}" for owner, name in writes if name not in own} == set()
