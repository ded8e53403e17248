"""The options of belief propagation, which `gabp` documents, and the run that they ask for."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Seed
from gaussgm.core.errors import ModelError
from gaussgm.core.types import Label
from gaussgm.engines.bp import schedules, starts
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import earlier_run
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.marginals import Marginals
from gaussgm.gaussian import Gaussian
from gaussgm.models.information import Information


class RunOptions(TypedDict, total=False):
    """How messages are sent."""

    schedule: str | Iterable[tuple[Label, Label]]
    damping: float
    init: Marginals | Literal["priors"] | Mapping[tuple[Any, Any], Gaussian] | None
    rng: Seed
    workers: int | None


class Options(RunOptions, total=False):
    """And when to stop."""

    tol: float | None
    max_iter: int
    residual_tol: float | None
    iterations: int | None
    allow_indefinite: bool
    progress: bool


def require_known(options: Mapping[str, object], known: type, caller: str) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")


def stopping_rule(options: Options) -> Rule:
    tol, residual_tol = options.get("tol", Rule.tol), options.get("residual_tol")
    if tol is None and residual_tol is None:
        raise ModelError("tol=None leaves no test for stopping; give residual_tol too, for the paper's test alone")
    return Rule(
        math.inf if tol is None else checks.as_number(tol, "tol", 0),
        checks.as_count(options.get("max_iter", Rule.max_iter), "max_iter"),
        None if residual_tol is None else checks.as_number(residual_tol, "residual_tol", 0),
        bool(options.get("allow_indefinite")),
    )


def _wired(model: Information, init: object, whole: bool) -> tuple[Wiring, starts.Start | None]:
    """The wiring that a start needs, and that start."""
    if init is None or (isinstance(init, str) and init == "priors"):
        return Wiring(model, whole=whole, textbook=init is not None), None
    if isinstance(init, Marginals) or not isinstance(init, Mapping):
        old, beliefs, lost = earlier_run(init)
        wiring = Wiring(model, whole=whole or old.whole, textbook=old.textbook)
        return wiring, starts.from_earlier(old, beliefs, lost, wiring)
    for key in init:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise ModelError(f"init has the key {key!r}; expected a (sender, receiver) pair")
    wiring = Wiring(model, whole=True, textbook=any(model.nodes.find(sender) is None for sender, _ in init))
    return wiring, starts.from_given(init, wiring)


def new_run(model: Information, options: RunOptions, rule: Rule | None = None) -> Propagation:
    """A run that is to converge by `rule`, or with none to go on for some number of iterations."""
    schedule = options.get("schedule", "auto")
    wiring, start = _wired(model, options.get("init"), isinstance(schedule, str) and schedule == "residual")
    damping = checks.as_number(options.get("damping", 0), "damping", 0)
    if damping >= 1:
        raise ModelError(f"damping is {damping:g}; expected the weight of the old message, from 0 up to but not 1")
    run = Propagation(
        wiring,
        schedule=schedules.choose(wiring, schedule, options.get("rng"), complete=rule is not None),
        damping=damping,
        weight=None if options.get("residual_tol") is None else np.ones(model.nodes.size),
        workers=options.get("workers"),
    )
    run.start = start
    if rule is not None and isinstance(schedule, str) and schedule == "auto":
        run.prefer_two_passes()
    return run
