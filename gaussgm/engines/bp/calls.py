"""GaBP and GaBP-m: the public calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np

from gaussgm.clustering.partition import Partition, clustered
from gaussgm.core import checks
from gaussgm.core.arrays import Seed
from gaussgm.core.errors import ConvergenceError, ModelError, NotPositiveDefiniteError
from gaussgm.engines.bp import schedules
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import BeliefMarginals, earlier_run
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.clustered import ClusteredMarginals
from gaussgm.engines.sweeps import require_definite
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.runtime import Progress

# On a forest, a variance this many times 1 / J_ii may be the rounding of a singular model.
SUSPECT_INFLATION = 1e7

ADVICE = (
    "The model is valid. Try convergent_gabp(model), which always converges; gabp_m(model, clusters) with "
    "clustering.by_coupling(model, size); fmp(model); or exact(model). diagnose(model) explains the failure"
)
INDEFINITE_ADVICE = "On an indefinite system nothing guarantees convergence; try damping=0.5 or another schedule"


@dataclass(frozen=True)
class _Options:
    schedule: Any = "auto"
    damping: float = 0.0
    init: Any = None
    tol: float = 1e-9
    max_iter: int = 10_000
    residual_tol: float | None = None
    iterations: int | None = None
    allow_indefinite: bool = False
    rng: Seed = None
    workers: int | None = None
    progress: bool = True

    def rule(self) -> Rule:
        residual_tol = None if self.residual_tol is None else checks.as_number(self.residual_tol, "residual_tol", 0)
        tol, max_iter = checks.as_number(self.tol, "tol", 0), checks.as_count(self.max_iter, "max_iter")
        return Rule(tol, max_iter, residual_tol, bool(self.allow_indefinite))

    def new_run(self, wiring: Wiring, *, to_convergence: bool, warm: bool = True) -> Propagation:
        damping = checks.as_number(self.damping, "damping", 0)
        if damping >= 1:
            raise ModelError(f"damping is {damping:g}; expected the weight of the old message, from 0 up to but not 1")
        run = Propagation(
            wiring,
            schedule=schedules.choose(wiring, self.schedule, self.rng, complete=to_convergence),
            damping=damping,
            weight=None if self.residual_tol is None else np.ones(wiring.nodes.size),
            workers=self.workers,
        )
        if warm and self.init is not None:
            run.start_from(*earlier_run(self.init))
        if to_convergence and isinstance(self.schedule, str) and self.schedule == "auto":
            run.prefer_two_passes()
        return run


class Options(TypedDict, total=False):
    """The keywords of `gabp`."""

    schedule: Any
    damping: float
    init: Any
    tol: float
    max_iter: int
    residual_tol: float | None
    iterations: int | None
    allow_indefinite: bool
    rng: Seed
    workers: int | None
    progress: bool


def _require_usable(run: Propagation) -> None:
    if fault := run.fault(signs_matter=False):
        advice = "Ask for fewer iterations, or see diagnose(model)"
        raise ConvergenceError(f"GaBP cannot go on: {fault}. {advice}", BeliefMarginals(run, converged=False))


def _iterate(wiring: Wiring, options: _Options) -> BeliefMarginals:
    count = checks.as_count(options.iterations, "iterations")
    with options.new_run(wiring, to_convergence=False) as run, Progress("GaBP", count, show=options.progress) as bar:
        run.begin()
        _require_usable(run)
        for _ in range(count):
            run.step()
            _require_usable(run)
            bar.advance()
    return BeliefMarginals(run, converged=False)


def _propagate(model: Information, options: _Options) -> BeliefMarginals:
    wiring, rule = Wiring(model), options.rule()
    if options.iterations is not None:
        return _iterate(wiring, options)
    run = options.new_run(wiring, to_convergence=True)
    # Convergence proves nothing about a direction that h misses, so J is tested. On a forest the pivots are the test.
    if not rule.allow_indefinite and not run.exact:
        require_definite(model, options.workers, options.progress)
    with run:
        cause = run.converge(rule, options.progress)
    if cause and options.init is not None and not run.exact and run.iteration < rule.max_iter:
        # Messages from a model with stronger edges can be too large for this one.
        with options.new_run(wiring, to_convergence=True, warm=False) as run:
            cause = run.converge(rule, options.progress)
    result = BeliefMarginals(run, converged=cause is None)
    if not rule.allow_indefinite and run.exact and (cause or (result.var * model.diagonal > SUSPECT_INFLATION).any()):
        require_definite(model, options.workers, options.progress)
    if cause:
        advice = INDEFINITE_ADVICE if rule.allow_indefinite else ADVICE
        raise ConvergenceError(f"GaBP did not converge: {cause}. {advice}", result)
    return result


def gabp(
    model: Model,
    *,
    schedule: Any = "auto",
    damping: float = 0.0,
    init: Any = None,
    tol: float = 1e-9,
    max_iter: int = 10_000,
    residual_tol: float | None = None,
    iterations: int | None = None,
    allow_indefinite: bool = False,
    rng: Seed = None,
    workers: int | None = None,
    progress: bool = True,
) -> BeliefMarginals:
    """Gaussian belief propagation on the nodes as they are. The means are exact; on a forest, so are the variances.

    Args:
        model: A `GaussianGraph` or a `FactorGraph`.
        schedule: "synchronous", "sequential" (forward, then back), "random", a list of (sender, receiver) pairs, or
            "auto": two passes on a forest, and otherwise synchronous.
        damping: The weight of the old message, in [0, 1).
        init: An earlier result whose messages to start from. The model may have changed since.
        tol: The relative tolerance on the precisions and on the residual J mean - h, both free of units.
        max_iter: The most iterations to run.
        residual_tol: Use the paper's test, max |J mean - h| <= residual_tol, for the residual.
        iterations: Run exactly this many, with no test and whatever the signs. Iterate 0 has no messages.
        allow_indefinite: Solve a symmetric indefinite system. Only the flat `mean` means anything.
        rng: A seed or a generator, for the random schedule.
        workers: Threads for large models; by default, all usable cores.
        progress: Whether slow work shows a bar.

    Raises:
        ConvergenceError: On a pivot that is not positive, a residual that keeps growing, or `max_iter`.
        NotPositiveDefiniteError: If J is singular or indefinite.
    """
    options = _Options(
        schedule, damping, init, tol, max_iter, residual_tol, iterations, allow_indefinite, rng, workers, progress
    )
    return _propagate(snapshot(model), options)


def gabp_m(model: Model, clusters: Any, **options: Unpack[Options]) -> ClusteredMarginals:
    """GaBP-m: merge `clusters` into supernodes, as `clustering.merge` does, and run `gabp` with the same options.

    The result has the original labels and order. Schedules and messages are addressed by supernode name.
    """
    unknown = options.keys() - Options.__annotations__.keys()
    if unknown:
        raise TypeError(f"gabp_m() got an unexpected keyword argument {min(unknown)!r}")
    original = snapshot(model)
    partition = Partition.of(original.nodes, clusters)
    try:
        return ClusteredMarginals(_propagate(partition.apply(original), _Options(**options)), partition)
    except ConvergenceError as error:
        message = str(error).replace("GaBP ", "GaBP-m ", 1).replace("of node ", "of supernode ", 1)
        raise ConvergenceError(message, error.result and ClusteredMarginals(error.result, partition)) from None
    except NotPositiveDefiniteError:
        require_definite(original, options.get("workers"))  # to name nodes rather than supernodes
        raise


def gabp_steps(
    model: Model,
    clusters: Any = None,
    *,
    schedule: Any = "auto",
    damping: float = 0.0,
    init: Any = None,
    rng: Seed = None,
    workers: int | None = None,
) -> Iterator[BeliefMarginals | ClusteredMarginals]:
    """An endless iterator over iterates 0, 1, 2, ..., each as `gabp(model, iterations=n)` would return it."""
    information, partition = clustered(model, clusters)
    run = _Options(schedule, damping, init, rng=rng, workers=workers).new_run(Wiring(information), to_convergence=False)

    def iterates() -> Iterator[BeliefMarginals | ClusteredMarginals]:
        advance = run.begin
        while True:
            with run:  # threads are not held while the caller has control
                advance()
            _require_usable(run)
            result = BeliefMarginals(run, converged=False, copy=True)
            yield result if partition is None else ClusteredMarginals(result, partition)
            advance = run.step

    return iterates()
