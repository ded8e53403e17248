"""Whether belief propagation will converge, and the paper's bounds on how fast and how well."""

import math
import textwrap
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.clustering.partition import clustered
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Ints, Sparse, transposed
from gaussgm.core.errors import ConvergenceError, NotPositiveDefiniteError, Remedy, Spelling, advised, as_call
from gaussgm.core.types import Clusters
from gaussgm.dense import small
from gaussgm.engines.bp.calls import OTHER_ENGINES
from gaussgm.engines.bp.results import engine_name
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.definiteness import require_definite
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import factorise
from gaussgm.sparse import forests, patterns, perron

# Lanczos errs low. A radius this close to 1 is shown to be below it by a test of definiteness.
CLOSE_TO_ONE = 1e-4
# Above these radii a run takes thousands of iterations; and 1 - radius has lost its digits.
SLOW_RADIUS, ROUNDED_RADIUS = 0.995, 1 - 1e-13


class _Walks:
    """|R|, for the model with its diagonal blocks made identities by a symmetric `preconditioner`."""

    def __init__(self, preconditioner: Sparse, edges: Sparse) -> None:
        self.preconditioner = preconditioner
        product = preconditioner @ edges @ preconditioner
        self.weights = checks.canonical(abs(product + product.T) / 2)

    @cached_property
    def radius(self) -> float:
        # This start is the eigenvector itself for a Laplacian. The floor keeps every component in it.
        start = 1 / self.preconditioner.diagonal()
        return perron.spectral_radius(self.weights, np.maximum(start, start.max(initial=0) / 100))

    @cached_property
    def summable(self) -> bool:
        if not 1 - CLOSE_TO_ONE < self.radius < 1:
            return self.radius < 1
        size = self.weights.shape[0]
        comparison = checks.canonical(sparse.eye_array(size, format="csr") - self.weights)
        return _obstacle(Information(Nodes(range(size)), np.zeros(size), comparison)) is None


class _Constants(NamedTuple):
    """The paper's constants, for each connected component of |R|."""

    component: Ints
    radius: Floats
    amplification: Floats  # kappa_1 * kappa_2
    row_sums: Floats  # of the preconditioner


def _obstacle(model: Information) -> NotPositiveDefiniteError | ConvergenceError | None:
    """What message passing raises before it starts."""
    try:
        require_definite(model)
    except (NotPositiveDefiniteError, ConvergenceError) as error:
        return error
    return None


class Diagnosis:
    """The result of `diagnose`. It prints as a report. Each figure is computed on first use."""

    def __init__(self, model: Information, original: Information) -> None:
        self._model, self._original, self._wiring = model, original, Wiring(model)

    @cached_property
    def _fault(self) -> NotPositiveDefiniteError | ConvergenceError | None:
        return _obstacle(self._original)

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
    def _walks(self) -> _Walks | None:
        model = self._model
        if model.diagonal.min(initial=1) <= 0:
            return None
        return _Walks(sparse.diags_array(model.scale, format="csr"), model.J - sparse.diags_array(model.diagonal))

    @cached_property
    def _block_walks(self) -> _Walks | None:
        model = self._model
        if model.nodes.all_scalar:
            return self._walks
        roots = np.empty_like(model.node_blocks)
        for _, _, entries in model.nodes.by_dimension():
            try:
                whitener = small.inverse_root(model.node_blocks[entries], "a node's block", "it has no root")
            except NotPositiveDefiniteError:
                return None
            left, _, right = np.linalg.svd(whitener)
            roots[entries] = small.symmetric_part(transposed(left @ right) @ whitener)
        return _Walks(model.nodes.block_diagonal(roots), model.edge_blocks)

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
        """`walk_radius` after each node's block is made the identity by its inverse square root (equation 25)."""
        return math.inf if self._block_walks is None else self._block_walks.radius

    @property
    def preconditioned_walk_summable(self) -> bool | None:
        """True if either radius is below 1. Otherwise None: some other preconditioner might still do."""
        return (self._block_walks is not None and self._block_walks.summable) or self.walk_summable or None

    @cached_property
    def _constants(self) -> _Constants | None:
        walks = self._block_walks
        if walks is None or self._wiring.couplings is not None:
            return None
        component = forests.components(walks.weights)
        radius, spread = perron.perron_pairs(walks.weights, component)
        with np.errstate(over="ignore", divide="ignore"):
            amplification = np.where(radius < ROUNDED_RADIUS, spread**2 / (1 - radius), np.inf)
        return _Constants(component, radius, amplification, abs(walks.preconditioner) @ np.ones(len(component)))

    def iteration_bound(self, eps: float) -> float:
        """Synchronous iterations after which every mean is within `eps` (equation 26). inf if it does not apply."""
        eps, model = checks.as_number(eps, "eps", 0, exclusive=True), self._model
        walks = self._block_walks
        constants = self._constants if walks is not None and walks.summable else None
        if constants is None or walks is None:
            return math.inf
        component = constants.component
        whitened_mean = walks.preconditioner @ (model.nodes.block_diagonal(model.node_blocks) @ factorise(model)[1])
        norm = perron.per_component(np.maximum, 1 + walks.weights @ np.ones(len(component)), component)
        size = norm * perron.per_component(np.maximum, np.abs(whitened_mean), component)
        # A node's rows can lie in different components of |R|, and the preconditioner mixes them.
        of_node = perron.per_component(np.maximum, constants.row_sums, model.nodes.owner)[model.nodes.owner]
        size *= perron.per_component(np.maximum, of_node, component)
        needed = (size > 0) & (constants.radius > 0)
        margins = np.log(eps) - np.log(size[needed]) - np.log(constants.amplification[needed])
        steps = margins / np.log(constants.radius[needed])
        worst = float(steps.max(initial=0)) if np.isfinite(constants.amplification[needed]).all() else math.inf
        return math.ceil(worst) if worst < math.inf else worst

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
        constants, rows = self._constants, self._model.nodes.span(position)
        if constants is None or np.isinf(constants.amplification[constants.component[rows]]).any():
            return math.inf
        mine = constants.component[rows]
        return float(
            (constants.amplification[mine] * constants.radius[mine] ** (length - 1)).max()
            * constants.row_sums[rows].max() ** 2
        )

    def _verdict(self, spell: Spelling = as_call) -> str:
        engine = engine_name(self._model.nodes)
        if isinstance(self._fault, ConvergenceError):
            return advised(f"{engine} is refused: {self._fault.cause}", self._fault.advice, spell)
        if self._fault:
            return f"No engine applies. {self._fault}"
        if self.is_forest:
            return f"{engine} is guaranteed to converge, and is exact: there is no cycle"
        if self._wiring.couplings is None and self.preconditioned_walk_summable:
            text = f"{engine} is guaranteed to converge, to exact means and approximate variances"
            if min(self.walk_radius, self.preconditioned_radius) <= SLOW_RADIUS:
                return text
            return advised(f"{text}, but may be slow", [Remedy("convergent_gabp"), Remedy("exact")], spell)
        reason = "no radius is below 1" if self._wiring.couplings is None else "the theory covers only pairwise factors"
        return advised(f"{engine} is not guaranteed to converge, as {reason}; it still may", OTHER_ENGINES, spell)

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


def diagnose(model: Model, clusters: Clusters | None = None) -> Diagnosis:
    """Whether GaBP, or with `clusters` GaBP-m, is guaranteed to converge on this model, and what to try if not."""
    return Diagnosis(clustered(model, clusters)[0], snapshot(model))
