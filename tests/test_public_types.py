"""What users' editors and type checkers see."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gaussgm as gm

ROOT = Path(__file__).parents[1]
MODULES = (gm, gm.templates, gm.clustering, gm.plot, gm.results)
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]


def public_functions():
    for exported in EXPORTED:
        members = [exported]
        if inspect.isclass(exported):
            made_by_users = exported.__name__ not in gm.results.__all__
            names = [name for name in dir(exported) if name[0] != "_" or (name == "__init__" and made_by_users)]
            members = [inspect.getattr_static(exported, name) for name in names]
        for member in members:
            for attribute in ("fget", "func", "__func__"):
                member = getattr(member, attribute, member)
            if inspect.isfunction(member) and member.__module__.startswith("gaussgm"):
                yield member


FUNCTIONS = set(public_functions())


def test_few_parameters_take_anything():
    hints = [hint for function in FUNCTIONS for name, hint in function.__annotations__.items() if name != "return"]
    vague = [
        hint for hint in hints if re.fullmatch(r"(typing\.)?Any( \| None)?", inspect.formatannotation(hint).strip("'"))
    ]
    assert len(hints) > 300
    assert len(vague) < len(hints) / 10


def test_every_class_that_is_returned_can_be_imported():
    modules = [module for name, module in sys.modules.items() if name.startswith("gaussgm.")]
    ours = {
        value.__name__
        for module in modules
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__.startswith("gaussgm")
    }
    names = {name for f in FUNCTIONS for name in re.findall(r"[\w.]+", str(f.__annotations__["return"]))}
    returned = {name.rpartition(".")[2] if name.startswith("gaussgm.") else name for name in names}
    assert "ExactMarginals" in returned & ours
    assert (returned & ours) - {*gm.__all__, *gm.results.__all__, *gm.typing.__all__} == set()


def test_every_public_function_says_what_it_does():
    silent = [f.__qualname__ for f in FUNCTIONS if f.__name__ != "__init__" and not f.__doc__]
    assert sorted(silent) == []


def test_a_users_script_passes_strict_mypy_and_runs(tmp_path):
    pytest.importorskip("mypy")
    script = ROOT / "tests" / "typed_script.py"
    command = ["mypy", "--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}", str(script)]
    checked = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    exec(script.read_text("utf-8"), {"__name__": "__main__"})
