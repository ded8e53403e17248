"""The options of belief propagation, which `gabp` documents, and the run that they ask for."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Seed
from gaussgm.core.errors import ModelError
from gaussgm.core.types import Label
from gaussgm.engines.bp import schedules
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import earlier_run
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.marginals import Marginals
from gaussgm.models.information import Information


class RunOptions(TypedDict, total=False):
    """How messages are sent."""

    schedule: str | Iterable[tuple[Label, Label]]
    damping: float
    init: Marginals | None
    rng: Seed
    workers: int | None


class Options(RunOptions, total=False):
    """And when to stop."""

    tol: float
    max_iter: int
    residual_tol: float | None
    iterations: int | None
    allow_indefinite: bool
    progress: bool


def require_known(options: Mapping[str, object], known: type, caller: str) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")


def stopping_rule(options: Options) -> Rule:
    residual_tol = options.get("residual_tol")
    return Rule(
        checks.as_number(options.get("tol", Rule.tol), "tol", 0),
        checks.as_count(options.get("max_iter", Rule.max_iter), "max_iter"),
        None if residual_tol is None else checks.as_number(residual_tol, "residual_tol", 0),
        bool(options.get("allow_indefinite")),
    )


def new_run(model: Information, options: RunOptions, rule: Rule | None = None) -> Propagation:
    """A run that is to converge by `rule`, or with none to go on for some number of iterations."""
    wiring, schedule = Wiring(model), options.get("schedule", "auto")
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
    if options.get("init") is not None:
        run.start_from(*earlier_run(options["init"]))
    if rule is not None and isinstance(schedule, str) and schedule == "auto":
        run.prefer_two_passes()
    return run
