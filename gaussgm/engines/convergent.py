"""Message passing that converges on every positive-definite model."""

from functools import cached_property

import numpy as np

from gaussgm.clustering.partition import clustered
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ConvergenceError
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.clustered import ClusteredMarginals, in_original_labels
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import BeliefMarginals, IterativeMarginals
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import plainly_definite, require_definite
from gaussgm.engines.sweeps import USE_EXACT, SweepSolver, loaded, loadings
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.models.validity import in_labels
from gaussgm.sparse import definiteness

# The residual, free of units, must be this small both against h and in standard deviations.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-12, 1e-9
# Unloaded, the precisions get as long as plain GaBP gives them. Loaded ones that are slow are better loaded more.
LOADED_RULE = Rule(max_iter=500)


class ConvergentMarginals(IterativeMarginals):
    """The result of `convergent_gabp`. `iterations` and `history` are those of the means."""

    def __init__(self, model: Information, workers: int | None, progress: bool) -> None:
        self._model, self._workers, self._progress = model, workers, progress
        mean, residuals = np.zeros(0), []
        if model.nodes.size:
            definiteness.require_positive_diagonal(model.J, model.diagonal)
            solver = SweepSolver(model, workers, progress)
            if not plainly_definite(model):
                solver.prove_definite()
            mean, residuals = solver.solve(model.h, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE), solver.residuals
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
                if run.converge(LOADED_RULE if loading else Rule(), self._progress) is None:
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
    """
    information, partition = clustered(model, clusters)
    try:
        result = ConvergentMarginals(information, workers, progress)
    except definiteness.NotDefinite as failure:
        if partition is not None:
            require_definite(snapshot(model), workers, progress)  # to name nodes rather than supernodes
        raise in_labels(failure, information.nodes) from None
    return in_original_labels(result, snapshot(model))
