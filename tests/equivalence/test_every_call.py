"""Every public call is made by some check in this folder, or is named as computing nothing."""

import functools
import importlib
import inspect
import sys
from collections import defaultdict
from pathlib import Path

from equivalent import CHECKS, COMPUTE_NOTHING, Change, computes_nothing

import gaussgm as gm

FOLDER = Path(__file__).parent
MODULES = (gm, gm.templates, gm.clustering, gm.plot)
OPERATORS = ("__add__", "__mul__", "__truediv__")

computes_nothing("draw", "explore", "to_pydot", "convergence", "ellipse", "graph", "marginals", "trajectory", "tree")
computes_nothing("save", "load")  # a trip through each kind of file is one of the changes


def _code(member):
    for attribute in ("fget", "func", "__func__"):
        member = getattr(member, attribute, member)
    code = getattr(inspect.unwrap(member), "__code__", None)
    return code if code and Path(code.co_filename).is_relative_to(Path(gm.__file__).parent) else None


def _public_calls(results):
    """The code of each public function, and of each member of a public class or a result, with its names."""
    calls = defaultdict(set)
    for exported in [getattr(module, name) for module in MODULES for name in module.__all__] + list(results):
        calls[_code(exported)].add(exported.__name__)
        for name in dir(exported) if inspect.isclass(exported) else ():
            if not name.startswith("_") or name in OPERATORS:
                calls[_code(inspect.getattr_static(exported, name, None))].add(f"{exported.__name__}.{name}")
    return {code: names for code, names in calls.items() if code}


def _run_checks():
    """The code that the checks call directly, and the types that it returns."""
    called, results = set(), set()

    def on_call(frame, *_):
        caller = frame.f_back
        while caller and (caller.f_code.co_filename == functools.__file__ or caller.f_code.co_name == "__get__"):
            caller = caller.f_back
        importing = frame.f_globals.get("__name__") == "lazy_loader"
        if caller and not importing and caller.f_code.co_filename.startswith(str(FOLDER)):
            called.add(frame.f_code)
            return lambda _, event, value: results.add(type(value) if event == "return" else type(None))

    for path in FOLDER.glob("test_*.py"):
        importlib.import_module(path.stem)
    tracer = sys.gettrace()
    sys.settrace(on_call)
    try:
        for check in CHECKS:
            check(Change("none", 0))
    finally:
        sys.settrace(tracer)
    return called, results


def test_every_public_call_is_checked():
    called, results = _run_checks()
    calls = _public_calls(results).items()
    missed = [min(names) for code, names in calls if code not in called and not names & COMPUTE_NOTHING]
    assert not missed, f"call these in a check, or pass them to computes_nothing: {', '.join(sorted(missed))}"
