"""GaBP and GaBP-m: the public calls."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Unpack

from gaussgm.clustering.partition import Partition, clustered
from gaussgm.core import checks
from gaussgm.core.errors import ConvergenceError, ModelError, Remedy
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.clustered import ClusteredMarginals, in_original_labels
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.iterates import repetition_for_digits
from gaussgm.engines.bp.options import Options, RunOptions, new_run, require_known, stopping_rule
from gaussgm.engines.bp.outlook import OTHER_ENGINES, QUICK_WORK, Outlook
from gaussgm.engines.bp.results import BeliefMarginals, engine_name
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import LEAST_CURVATURE, require_definite
from gaussgm.engines.marginals import Marginals
from gaussgm.engines.refinement import correction, is_accurate
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.runtime import Progress

DIAGNOSE = Remedy("diagnose", note="explains the failure")
WHEN_INDEFINITE = (Remedy("gabp", {"damping": 0.5}), Remedy("gabp", {"schedule": "sequential"}))


def _require_usable(run: Propagation, original: Information) -> None:
    if fault := run.fault(signs_matter=False):
        last = in_original_labels(BeliefMarginals(run, converged=False), original)
        cause = f"{engine_name(run.wiring.nodes)} cannot go on: {fault}. Ask for fewer iterations"
        raise ConvergenceError(cause, last, [DIAGNOSE])


def _require_start(model: Information, original: Information, options: RunOptions) -> None:
    if isinstance(options.get("init"), str) and original.factors is not None and model.factors is None:
        raise ModelError('init="priors" needs the factors, but clusters merge them into a pairwise graph; leave it out')


def _advanced(run: Propagation, original: Information, count: int, progress: bool) -> Propagation:
    """The run at iterate `count`, or in its place one that has kept its digits."""
    with run, Progress("GaBP", count - run.iteration, show=progress) as bar:
        if not run.residuals:
            run.begin()
            _require_usable(run, original)
        if count > run.iteration + 1:
            run.skip_residuals_above(0.0)
        while run.iteration < count:
            run.step(count - run.iteration)
            _require_usable(run, original)
            bar.advance()
    again = repetition_for_digits(run)
    return run if again is None else _advanced(again, original, count, progress)


def _curvature_of_forest(run: Propagation) -> float:
    """A lower bound: one over the trace of the inverse of the unit-diagonal J."""
    model = run.wiring.model
    return 1 / max(float(model.nodes.block_diagonals(run.messages.view().cov) @ model.diagonal), 1)


def _refine(run: Propagation, rule: Rule) -> None:
    """Correct the run's messages, unless a tolerance looser than the default says that they will do."""
    model, mean = run.wiring.model, run.messages.view().mean[0]
    if is_accurate(model, mean, rule.curvature, run.residuals[-1]):
        return
    slack = rule.tol * math.sqrt(model.nodes.size) if rule.tol > Rule.tol else 0.0
    step = correction(model, mean.copy(), rule.curvature, partial(run.solve_also, rule=rule), slack)
    if step.any():
        run.correct(step)


def _explained(cause: str, last: Marginals, run: Propagation, rule: Rule) -> tuple[str, Marginals, tuple[Remedy, ...]]:
    """A failure, with the advice that `diagnose` gives. A run that was merely cut short does not wait for that."""
    if rule.allow_indefinite:
        return f"{cause}. On an indefinite system nothing guarantees it", last, WHEN_INDEFINITE
    repairs: tuple[Remedy, ...] = ()
    if not run.iteration == rule.max_iter < Rule.max_iter or run.messages.work < QUICK_WORK:
        outlook = Outlook(Wiring(run.wiring.model) if run.wiring.whole else run.wiring, rule.curvature, run.workers)
        repairs = outlook.repairs or outlook.plain_run
    return f"{cause}. The model is valid", last, (*repairs, *OTHER_ENGINES, DIAGNOSE)


def _propagate(model: Information, original: Information, options: Options) -> BeliefMarginals:
    _require_start(model, original, options)
    rule, workers, progress = stopping_rule(options), options.get("workers"), options.get("progress", True)
    if options.get("iterations") is not None:
        count = checks.as_count(options["iterations"], "iterations")
        return BeliefMarginals(_advanced(new_run(model, options), original, count, progress), converged=False)
    run = new_run(model, options, rule)
    # Convergence proves nothing about a direction that h misses, so J is tested. On a forest the pivots are the test.
    if not rule.allow_indefinite and not run.exact:
        rule = replace(rule, curvature=require_definite(original, workers, progress))
    with run:
        cause = run.converge(rule, progress)
    if cause and isinstance(options.get("init"), Marginals) and not run.exact and run.iteration < rule.max_iter:
        # Messages from a model with stronger edges can be too large for this one.
        options["init"] = None
        with new_run(model, options, rule) as run:
            cause = run.converge(rule, progress)
    if not rule.allow_indefinite and run.exact:
        bound = 0.0 if cause else _curvature_of_forest(run)
        curvature = bound if bound > LEAST_CURVATURE else require_definite(original, workers, progress)
        rule = replace(rule, curvature=curvature)
    if not (cause or rule.allow_indefinite or rule.residual_tol is not None):
        _refine(run, rule)
    result = BeliefMarginals(run, converged=cause is None)
    if cause:
        cause = f"{engine_name(model.nodes)} did not converge: {cause}"
        raise ConvergenceError(*_explained(cause, in_original_labels(result, original), run, rule))
    return result


def gabp(model: Model, **options: Unpack[Options]) -> BeliefMarginals:
    """Gaussian belief propagation on the nodes as they are. The means are exact; on a forest, so are the variances.

    Args:
        model: A `GaussianGraph` or a `FactorGraph`.

    Keyword Args:
        schedule (str | list): "synchronous", "sequential" (forward, then back), "random", "residual" (the message
            that would change most), a list of (sender, receiver) pairs, or the default "auto": synchronous, but two
            passes on a forest unless `iterations` is given.
        damping (float): The weight of the old message, from 0, the default, up to but not 1.
        init (Marginals | str | dict): An earlier result whose messages to start from, even if the model has changed;
            "priors", for the textbook start, where only single-variable factors have spoken; or a dict from
            (sender, receiver) to `Gaussian`.
        tol (float): The relative tolerance on the precisions and on the residual J mean - h, both free of units. The
            default is 1e-9. None, with `residual_tol`, is the paper's test alone.
        max_iter (int): The most iterations to run; by default 10,000.
        residual_tol (float): Use the paper's test, max |J mean - h| <= residual_tol, for the residual.
        iterations (int): Run exactly this many, with no test and whatever the signs. Iterate 0 has no messages.
        allow_indefinite (bool): Solve a symmetric indefinite system. Only the flat `mean` means anything.
        rng (int | Generator): A seed or a generator, for the random schedule.
        workers (int): Threads for large models; by default, all usable cores.
        progress (bool): Whether slow work shows a bar, as it does by default.

    Returns:
        Each node's belief, with the messages that make it up.

    Raises:
        ConvergenceError: On a pivot that is not positive, a residual that keeps growing, or `max_iter`; or if the
            model is so stiff that only `exact` can solve it.
        NotPositiveDefiniteError: If J is singular or indefinite.

    Examples:
        >>> import gaussgm as gm
        >>> result = gm.gabp(gm.templates.cycle(4, 0.25, h=1))
        >>> result.converged, result.mean.round(6)
        (True, array([2., 2., 2., 2.]))
    """
    require_known(options, Options, "gabp")
    information = snapshot(model)
    return _propagate(information, information, options)


def gabp_m(model: Model, clusters: Clusters, **options: Unpack[Options]) -> ClusteredMarginals:
    """GaBP-m: merge `clusters` into supernodes, as `clustering.merge` does, and run `gabp` with the same options.

    Returns:
        Beliefs with the original labels and order. Schedules and messages are addressed by supernode name.

    Examples:
        >>> import gaussgm as gm
        >>> gm.gabp_m(gm.templates.diabetes(), [[0, 1], [2, 3], [4, 5]], residual_tol=1e-10).iterations
        19
    """
    require_known(options, Options, "gabp_m")
    original = snapshot(model)
    return ClusteredMarginals(
        _propagate(Partition.of(original.nodes, clusters).apply(original), original, options), original
    )


def gabp_steps(
    model: Model, clusters: Clusters | None = None, **options: Unpack[RunOptions]
) -> Iterator[BeliefMarginals | ClusteredMarginals]:
    """Run `gabp`, or with `clusters` `gabp_m`, one iteration at a time. It has no options for stopping.

    Returns:
        An endless iterator over iterates 0, 1, 2, ..., each as `gabp(model, iterations=n)` would return it.
    """
    require_known(options, RunOptions, "gabp_steps")
    original = snapshot(model)
    merged = clustered(model, clusters)[0]
    _require_start(merged, original, options)

    def iterates(run: Propagation) -> Iterator[BeliefMarginals | ClusteredMarginals]:
        for count in itertools.count():
            run = _advanced(run, original, count, progress=False)
            yield in_original_labels(BeliefMarginals(run, converged=False, copy=True), original)

    return iterates(new_run(merged, options))
