"""Message passing that converges on every positive-definite model."""

from functools import cached_property, partial

import numpy as np

from gaussgm.clustering.partition import clustered
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ConvergenceError
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.clustered import ClusteredMarginals, in_original_labels
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import BeliefMarginals, IterativeMarginals
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import curvature_of, judging
from gaussgm.engines.refinement import correction
from gaussgm.engines.sweeps import USE_EXACT, SweepSolver, loaded, loadings
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.sparse import definiteness

# The residual, free of units, must be this small both against h and in standard deviations.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-12, 1e-9
# Unloaded, the precisions get as long as plain GaBP gives them. Loaded ones that are slow are better loaded more.
LOADED_ITERATIONS = 500


class ConvergentMarginals(IterativeMarginals):
    """The result of `convergent_gabp`. `iterations` and `history` are those of the means."""

    def __init__(self, model: Information, workers: int | None, progress: bool) -> None:
        self._model, self._workers, self._progress = model, workers, progress
        mean, residuals, self._curvature = np.zeros(0), [], 1.0
        if model.nodes.size:
            definiteness.require_positive_diagonal(model.J, model.diagonal)
            solver = SweepSolver(model, workers, progress)
            self._curvature = curvature_of(model, solver=solver)
            solve = partial(solver.solve, relative=RELATIVE_TOLERANCE, absolute=ABSOLUTE_TOLERANCE)
            mean, residuals = solve(model.h), solver.residuals
            mean += correction(model, mean, self._curvature, solve)
        self.converged, self.iterations, self._record = True, len(residuals), (residuals, [0.0] * len(residuals))
        super().__init__(model.nodes, mean, exact_variances=Wiring(model).leaves_first is not None)

    def _origin(self) -> str:
        return f"convergent GaBP, {self._outcome()}"

    @cached_property
    def _precisions(self) -> tuple[BeliefMarginals, float]:
        no_means = np.zeros((0, self._nodes.size))
        for loading in loadings():
            with Propagation(loaded(self._model, loading), no_means, workers=self._workers) as run:
                run.prefer_two_passes()
                rule = Rule(max_iter=LOADED_ITERATIONS) if loading else Rule(curvature=self._curvature)
                if run.converge(rule, self._progress) is None:
                    return BeliefMarginals(run, converged=True), loading
        raise ConvergenceError("no diagonal loading makes the precisions converge", advice=USE_EXACT)

    @property
    def loading(self) -> float:
        """The share by which J's diagonal blocks were raised for the variances: 0 wherever plain GaBP converges."""
        return self._precisions[1]

    @property
    def exact_variances(self) -> bool:
        """True on a forest, unless rounding made it need loading."""
        return self._exact_variances and self.loading == 0

    def _compute_blocks(self) -> Floats:
        return (1 + self.loading) * self._precisions[0]._blocks

    def _covariance(self, rows: Ints) -> Floats:
        return (1 + self.loading) * self._precisions[0]._covariance(rows)


def convergent_gabp(
    model: Model, clusters: Clusters | None = None, *, workers: int | None = None, progress: bool = True
) -> ConvergentMarginals | ClusteredMarginals:
    """Exact means on every positive-definite model, with nothing to tune, and belief propagation's variances.

    The means come from conjugate gradients, preconditioned by a forward and a backward sweep of messages. The
    variances are computed on first use, by precision messages with just enough diagonal `loading` to converge.
    They are always positive, and equal plain GaBP's wherever that converges.

    Returns:
        Each node's belief, with the `loading` that its variance needed.

    Raises:
        NotPositiveDefiniteError: If J is singular or indefinite.
        ConvergenceError: If the model is so stiff that only `exact` can solve it.

    Examples:
        >>> import gaussgm as gm
        >>> gm.convergent_gabp(gm.templates.diabetes()).mean.round(3)
        array([ 0.015, -0.051,  0.488,  0.246,  0.122, -0.105])
    """
    original, (information, _) = snapshot(model), clustered(model, clusters)
    with judging(information, original):
        return in_original_labels(ConvergentMarginals(information, workers, progress), original)
