"""Whether belief propagation will converge, and the paper's bounds on how fast and how well."""

import math
import textwrap
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gaussgm.analysis.bounds import ROUNDED_RADIUS, Bounds, Constants, Walks, as_preconditioner, obstacle
from gaussgm.clustering.partition import clustered
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ConvergenceError, NotPositiveDefiniteError, Remedy, Spelling, advised, as_call
from gaussgm.core.types import Clusters, MatrixLike
from gaussgm.engines.bp.outlook import OTHER_ENGINES, QUICK_WORK, Outlook
from gaussgm.engines.bp.results import engine_name
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import require_definite
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.sparse import forests, patterns

# Above this radius a run takes thousands of iterations.
SLOW_RADIUS = 0.995


class Diagnosis:
    """The result of `diagnose`. It prints as a report. Each figure is computed on first use."""

    def __init__(self, model: Information, original: Information, preconditioner: Floats | None = None) -> None:
        self._model, self._original, self._wiring = model, original, Wiring(model)
        self._preconditioner = preconditioner

    @cached_property
    def _fault(self) -> NotPositiveDefiniteError | ConvergenceError | None:
        return obstacle(self._original)

    @property
    def positive_definite(self) -> bool:
        """Whether J is positive definite, so that the model is a distribution."""
        return not isinstance(self._fault, NotPositiveDefiniteError)

    @property
    def is_forest(self) -> bool:
        """Whether the graph of nodes, supernodes or factors has no cycle."""
        return self._wiring.leaves_first is not None

    @cached_property
    def diagonally_dominant(self) -> bool:
        """Whether J is strictly diagonally dominant."""
        return patterns.dominance(self._model.J, np.ones(self._model.nodes.size)) < ROUNDED_RADIUS

    @cached_property
    def _walks(self) -> Walks | None:
        return Walks.plain(self._model)

    @cached_property
    def _block_walks(self) -> Walks | None:
        if self._model.nodes.all_scalar:
            return self._walks
        return Walks.preconditioned(self._model, self._preconditioner)

    @property
    def walk_radius(self) -> float:
        """The spectral radius of |R|, the absolute partial correlations. inf if J's diagonal is not positive."""
        return math.inf if self._walks is None else self._walks.radius

    @property
    def walk_summable(self) -> bool:
        """Whether `walk_radius` is below 1, which guarantees that GaBP converges."""
        return self._walks is not None and self._walks.summable

    @property
    def preconditioned_radius(self) -> float:
        """`walk_radius` after the preconditioner: by default each node's inverse square root (equation 25)."""
        return math.inf if self._block_walks is None else self._block_walks.radius

    @property
    def preconditioned_walk_summable(self) -> bool | None:
        """True if either radius is below 1. Otherwise None: some other preconditioner might still do."""
        return (self._block_walks is not None and self._block_walks.summable) or self.walk_summable or None

    @cached_property
    def _outlook(self) -> Outlook:
        return Outlook(self._wiring, 1.0 if self._fault else require_definite(self._original))

    @property
    def _guaranteed(self) -> bool:
        covered = self.is_forest or (self._wiring.couplings is None and self.preconditioned_walk_summable)
        return bool(covered) and not self._fault

    @property
    def variances_converge(self) -> bool | None:
        """Whether the precisions settle on positive values. None if they are too slow to tell."""
        return self._guaranteed or self._outlook.variances_converge

    @property
    def mean_radius(self) -> float:
        """The spectral radius of the linear iteration that the means follow once the precisions have settled.

        Synchronous means converge for every h if and only if it is below 1. It is inf if the precisions never settle.
        """
        return self._outlook.mean_radius

    @property
    def damping(self) -> float | None:
        """A damping that makes the means converge: 0 if none is needed, and None if none can."""
        return 0.0 if self._guaranteed else None if self._fault else self._outlook.damping

    @cached_property
    def _bounds(self) -> Bounds | None:
        walks = self._block_walks
        return None if walks is None or self._wiring.couplings is not None else Bounds(self._model, walks)

    @property
    def constants(self) -> Constants:
        """The paper's kappas (Lemma 4 and Theorem 2), each the largest over the components. inf where there is none."""
        return Constants(*[math.inf] * 4) if self._bounds is None else self._bounds.constants

    def mean_bound(self, n: int) -> float:
        """A bound on the error of every mean after `n` synchronous iterations (Corollary 2), or inf."""
        n = checks.as_count(n, "n")
        return math.inf if self._bounds is None else self._bounds.on_means(n)

    def iteration_bound(self, eps: float) -> float:
        """Synchronous iterations after which every mean is within `eps` (equation 26). inf if it does not apply."""
        eps = checks.as_number(eps, "eps", 0, exclusive=True)
        return math.inf if self._bounds is None else self._bounds.on_iterations(eps)

    def _first_return(self, position: int) -> float:
        """The number of edges from the root of the node's computation tree to its first copy."""
        adjacency = self._wiring.graph
        depth = forests.breadth_first(adjacency, np.array([position]))[1]
        edges = adjacency.tocoo()
        here, there = depth[edges.row], depth[edges.col]
        level = here[(here == there) & (here > 0)]
        two_parents = depth[np.bincount(edges.row[there < here], minlength=len(depth)) > 1]
        return float(np.concatenate([2.0 * level + 1, 2.0 * two_parents, [np.inf]]).min())

    def covariance_bound(self, node: Hashable) -> float:
        """A bound on the infinity norm of the error in a node's converged covariance (Corollary 2).

        It is 0 if no cycle can be reached from the node, and inf if it does not apply.
        """
        position = self._model.nodes.position(node)
        if not self.positive_definite:
            return math.inf
        if self.is_forest or (length := self._first_return(position)) == math.inf:
            return 0.0
        return math.inf if self._bounds is None else self._bounds.on_covariance(position, length)

    def _verdict(self, spell: Spelling = as_call) -> str:
        engine = engine_name(self._model.nodes)
        if isinstance(self._fault, ConvergenceError):
            return advised(f"{engine} is refused: {self._fault.cause}", self._fault.advice, spell)
        if self._fault:
            return f"No engine applies. {self._fault}"
        if self.is_forest:
            return f"{engine} is guaranteed to converge, and is exact: there is no cycle"
        outlook, slow = self._outlook, (Remedy("convergent_gabp"), Remedy("exact"))
        if self._guaranteed:
            text = f"{engine} is guaranteed to converge, to exact means and approximate variances"
            if min(self.walk_radius, self.preconditioned_radius) <= SLOW_RADIUS:
                return text
            if not self._shows_outlook or not outlook.variances_converge:
                return advised(f"{text}, but may be slow", slow, spell)
        elif outlook.variances_converge is None:
            return advised(f"{engine} is too slow: its variances have not settled", OTHER_ENGINES, spell)
        elif not outlook.variances_converge:
            text = f"{engine} will not converge: a precision turns negative, whatever the damping or schedule"
            return advised(text, OTHER_ENGINES, spell)
        elif outlook.damping != 0:
            text = f"{engine} will not converge as it is: the variances do, but the means diverge"
            text += ", whatever the damping" * (outlook.damping is None)
            return advised(text, (*outlook.repairs, *OTHER_ENGINES), spell)
        else:
            text = f"{engine} will converge, to exact means and approximate variances"
        if outlook.mean_radius <= SLOW_RADIUS:
            return text
        return advised(f"{text}, but slowly", (*outlook.repairs, *slow), spell)

    @property
    def _shows_outlook(self) -> bool:
        """Where theory settles the question, printing does not start a long computation."""
        quick = self._model.J.nnz < QUICK_WORK or "mean_radius" in vars(self._outlook)
        return not self._fault and (quick or not self._guaranteed)

    def _facts(self) -> list[list[str]]:
        def radius(value: float) -> str:
            return f"{value:.4f}" if abs(value - 1) > 1e-3 else f"{value:.8f}"

        answers = {True: "yes", False: "no", None: "not shown"}
        facts = [
            ["positive definite", answers[self.positive_definite]],
            ["forest", answers[self.is_forest]],
            ["diagonally dominant", answers[self.diagonally_dominant]],
            ["walk-summable", f"{answers[self.walk_summable]} (radius {radius(self.walk_radius)})"],
        ]
        if not self._model.nodes.all_scalar:
            shown = answers[self.preconditioned_walk_summable]
            facts.append(["preconditioned walk-summable", f"{shown} (radius {radius(self.preconditioned_radius)})"])
        if self._shows_outlook:
            facts.append(["variances converge", answers[self.variances_converge]])
            if self._outlook.variances_converge:
                facts.append(["means converge", f"{answers[self.damping == 0]} (radius {radius(self.mean_radius)})"])
        return facts

    def _headline(self) -> str:
        nodes = display.counted(len(self._model.nodes), "node" if self._model is self._original else "supernode")
        return f"{nodes}, {display.counted(self._model.adjacency.nnz // 2, 'edge')}"

    def _report(self, spell: Spelling = as_call) -> str:
        facts = self._facts()
        width = max(len(name) for name, _ in facts)
        verdict = textwrap.fill(f"{self._verdict(spell)}.", 100, break_on_hyphens=False)
        return "\n".join([self._headline(), *(f"  {name:{width}}  {value}" for name, value in facts), verdict])

    def __repr__(self) -> str:
        return self._report()

    def _repr_html_(self) -> str:
        return display.html_table(f"{self._headline()}. {self._verdict()}.", ["property", "holds"], self._facts(), 0)


def diagnose(
    model: Model,
    clusters: Clusters | None = None,
    *,
    preconditioner: MatrixLike | Mapping[Any, MatrixLike] | None = None,
) -> Diagnosis:
    """Whether GaBP, or with `clusters` GaBP-m, will converge on this model, and what to try if not.

    Args:
        model: A `GaussianGraph` or a `FactorGraph`.
        clusters: As for `clustering.merge`.
        preconditioner: The paper's Lambda (Definitions 3 and 4). It is a matrix in the model's order, with a
            positive-definite block for each node or supernode and zeros between them; or a dict of those blocks, in
            which a missing one is the identity.

    Returns:
        A report that prints a verdict, and has the paper's bounds.

    Examples:
        >>> import gaussgm as gm
        >>> import numpy as np
        >>> report = gm.diagnose(gm.GaussianGraph.from_information([1, 2, 3, 4], 0.66 * np.eye(4) + 0.34))
        >>> report.variances_converge, round(report.mean_radius, 4), report.damping > 0
        (True, 1.0673, True)
    """
    merged = clustered(model, clusters)[0]
    blocks = None if preconditioner is None else as_preconditioner(preconditioner, merged.nodes)
    return Diagnosis(merged, snapshot(model), blocks)
