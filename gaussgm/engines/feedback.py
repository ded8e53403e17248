"""Feedback message passing (Liu, Chandrasekaran, Anandkumar and Willsky, 2012).

With F the feedback nodes and T the rest, belief propagation on J_TT gives partial means m, partial covariances, and
gains G = inv(J_TT) J_TF. Then Cov_F = inv(J_FF - J_FT G), mean_F = Cov_F (h_F - J_FT m), mean_T = m - G mean_F, and
each covariance gains G Cov_F G'. Components are independent, so the k-th feedback row of each shares right-hand side k.
"""

import numbers
from collections.abc import Hashable

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Ints, pointers, ranges
from gaussgm.core.errors import ConvergenceError, ModelError, Remedy
from gaussgm.core.tolerances import EPSILON
from gaussgm.core.types import Labels
from gaussgm.dense import small
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.results import BeliefMarginals, IterativeMarginals
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import require_definite
from gaussgm.engines.feedback_nodes import choose_feedback
from gaussgm.engines.refinement import ACCURACY, correction
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.runtime import Team
from gaussgm.sparse import forests, patterns

MAX_BYTES = 4e9
# Errors in the gains are magnified by the inverse of a Schur complement, which can be as small as J's curvature.
GAIN_TOLERANCE = 1e-11
# Each refinement of the gains adds three digits or more.
REFINEMENTS = 5
ADVICE = (Remedy("fmp", {"feedback": None}, "breaks every cycle"), Remedy("convergent_gabp"), Remedy("exact"))


class FeedbackMarginals(IterativeMarginals):
    """The result of `fmp`. `iterations` and `history` are those of belief propagation on the other nodes.

    Attributes:
        feedback: The labels of the feedback nodes.
    """

    def __init__(self, model: Information, chosen: Ints, workers: int | None, progress: bool) -> None:
        nodes, curvature = model.nodes, require_definite(model, workers, progress)
        self._rule = Rule(tol=GAIN_TOLERANCE, curvature=curvature)
        self.feedback: list[Hashable] = nodes.labels_at(chosen)
        self._model, self._workers, self._progress = model, workers, progress
        self._component = forests.components(model.adjacency)[nodes.owner]
        self._others = nodes.others(chosen)
        self._rest, self._rest_rows = Wiring(model.restricted(self._others)), nodes.rows(self._others)
        rows = nodes.rows(chosen)
        self._rows = rows = rows[np.argsort(self._component[rows], kind="stable")]
        counts = np.bincount(self._component[rows], minlength=1)
        self._slot = ranges(np.zeros_like(counts), counts)
        width = int(counts.max())
        needed = 8.0 * width * (3 * self._rest.row_starts[-1] + 8 * nodes.size)
        if needed > MAX_BYTES:
            raise ModelError(
                f"{display.counted(len(chosen), 'feedback node')} would need {needed / 1e9:.0f} GB on this graph. "
                "Give a smaller count of them, or use the exact engine"
            )
        # Column k of `basis` is how the mean moves when the k-th feedback row of each component moves by one unit.
        units = patterns.from_entries(model.scale[rows], rows, self._slot, (nodes.size, width))
        self._partial, solved = self._propagate(np.vstack([model.h, (model.J @ units).T.toarray()]))
        basis = self._refined(units.toarray() - solved[1:].T)
        self._root = self._whiten(basis, counts)
        self.converged, self.iterations, self._record = True, self._partial.iterations, self._partial._record
        mean = solved[0] + self._through_feedback(model.h)
        mean += correction(model, mean, curvature, self._solve)
        super().__init__(nodes, mean, exact_variances=self._partial.exact_variances)

    def _propagate(self, sides: Floats) -> tuple[BeliefMarginals, Floats]:
        """inv(J_TT) for each row of `sides`, with zeros on the feedback rows."""
        sides = np.ascontiguousarray(sides[:, self._rest_rows])
        sizes = np.abs(sides * self._rest.model.scale).max(1, initial=0, keepdims=True)
        sizes[sizes == 0] = 1
        with Propagation(self._rest, sides / sizes, workers=self._workers) as run:
            run.prefer_two_passes()
            cause = run.converge(self._rule, self._progress)
        if cause:
            cause = f"GaBP did not converge outside the feedback set: {cause}. It needs more feedback nodes"
            raise ConvergenceError(cause, BeliefMarginals(run, converged=False), ADVICE)
        solved = np.zeros((len(sides), self._model.nodes.size))
        solved[:, self._rest_rows] = run.messages.view().mean * sizes
        return BeliefMarginals(run, converged=True, means=False), solved

    def _refined(self, basis: Floats) -> Floats:
        """With J basis as near zero, outside the feedback rows, as the Schur complement needs."""
        model = self._model
        for _ in range(REFINEMENTS):
            residual = model.J @ basis
            residual[self._rows] = 0
            errors = np.abs(residual * model.scale[:, None]).max(0, initial=0)
            sizes = np.abs(basis / model.scale[:, None]).max(0, initial=0)
            if (errors <= max(ACCURACY * self._rule.curvature, EPSILON) * sizes).all():
                break
            basis -= self._propagate(residual.T)[1].T
        return basis

    def _whiten(self, basis: Floats, counts: Ints) -> Floats:
        """R with R R' = basis Cov_F basis' within each component."""
        model, starts = self._model, pointers(counts)
        schur = (model.J[self._rows] @ basis) * model.scale[self._rows, None]
        row_counts = np.append(counts, 0)[np.minimum(self._component, len(counts))]
        for count in np.unique(counts[counts > 0]).tolist():
            group = np.flatnonzero(counts == count)
            blocks = small.symmetric_part(schur[starts[group, None] + np.arange(count), :count])
            whiteners = small.inverse_root(blocks, "the feedback nodes' precision", "fmp cannot go on")
            rows = np.flatnonzero(row_counts == count)
            which = np.searchsorted(group, self._component[rows])
            if len(group) == 1:
                basis[rows, :count] = basis[rows, :count] @ whiteners[0].T
            else:
                basis[rows, :count] = np.column_stack(
                    [np.einsum("ij,ij->i", basis[rows, :count], whiteners[which, k]) for k in range(count)]
                )
        return basis

    def _through_feedback(self, b: Floats) -> Floats:
        """R R' b, within each component."""
        shape = (self._component.max(initial=-1) + 1, len(b))
        totals = patterns.from_entries(b, self._component, np.arange(len(b)), shape)
        return np.asarray(np.einsum("ij,ij->i", self._root, (totals @ self._root)[self._component]))

    def _solve(self, b: Floats) -> Floats:
        mean: Floats = self._propagate(b[None])[1][0] + self._through_feedback(b)
        return mean

    def _origin(self) -> str:
        return f"FMP with {display.counted(len(self.feedback), 'feedback node')}, {self._outcome()}"

    def _compute_blocks(self) -> Floats:
        nodes = self._nodes
        blocks = np.zeros(nodes.block_offsets[-1])
        blocks[ranges(nodes.block_offsets[self._others], nodes.dims[self._others] ** 2)] = self._partial._blocks
        for _, rows, entries in nodes.by_dimension():
            blocks[entries] += np.einsum("nak,nbk->nab", self._root[rows], self._root[rows])
        return blocks

    def _covariance(self, rows: Ints) -> Floats:
        cov: Floats = self._root[rows] @ self._root[rows].T * (self._component[rows, None] == self._component[rows])
        inner = np.flatnonzero(np.isin(rows, self._rest_rows))
        if len(inner):
            cov[np.ix_(inner, inner)] += self._partial._covariance(np.searchsorted(self._rest_rows, rows[inner]))
        return cov


def fmp(
    model: Model, feedback: Labels | int | None = None, *, workers: int | None = None, progress: bool = True
) -> FeedbackMarginals:
    """Feedback message passing: belief propagation with every cycle through the feedback nodes handled exactly.

    The means are exact, and so are the feedback nodes' variances. For k feedback variables in a component, the cost is
    that of k + 1 runs of GaBP, plus k squared for each node. `joint` takes any feedback nodes, with one other node or
    the two ends of an edge.

    Args:
        model: A `GaussianGraph`, or a `FactorGraph`, which is taken as its pairwise graph.
        feedback: A list of labels; a count, for that many chosen greedily; or None, for a set that breaks every cycle,
            which makes every variance exact.
        workers: Threads for large models; by default, all usable cores.
        progress: Whether slow work shows a bar.

    Returns:
        Each node's marginal, and the labels of the `feedback` nodes.

    Raises:
        ConvergenceError: If cycles remain on which GaBP fails, or the model is so stiff that only `exact` can solve it.
        NotPositiveDefiniteError: If J is singular or indefinite.

    Examples:
        >>> import gaussgm as gm
        >>> result = gm.fmp(gm.templates.cycle(3, 0.4))
        >>> result.feedback, result.var.round(4)
        ([0], array([2.1429, 2.1429, 2.1429]))
    """
    information = snapshot(model)
    if feedback is None or isinstance(feedback, numbers.Number):
        count = len(information.nodes) if feedback is None else checks.as_count(feedback, "feedback")
        chosen = choose_feedback(information, count)
    else:
        chosen = information.nodes.positions(feedback, "feedback")
    with Team(1, large=len(chosen) * information.nodes.size > 10_000):  # so that BLAS sums in one order
        return FeedbackMarginals(information, chosen, workers, progress)
