"""Computation trees: the tree on which exact inference gives an iterate of belief propagation."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussgm.analysis.pruning import PruningSteps, pruned
from gaussgm.analysis.trees import UnrolledTree
from gaussgm.clustering.partition import Partition, clustered
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ConvergenceError, ModelError
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.driver import SETTLED_CHANGE, Propagation
from gaussgm.engines.bp.iterates import repetition_for_digits
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.gaussian import Gaussian
from gaussgm.models.information import Information, Model
from gaussgm.runtime import Progress
from gaussgm.sparse import densities, forests

MAX_NODES = 10_000_000


def _same_to_rounding(now: Floats, before: Floats) -> bool:
    return bool(np.abs(now - before).max(initial=0) <= SETTLED_CHANGE * np.abs(before).max(initial=0))


class ComputationTree(UnrolledTree):
    """The result of `computation_tree`. Tree nodes are numbered by layer, and children in the model's node order.

    `size`, `layer_sizes` and `root_marginal()` come from recursions and work at any depth, as does a node's tree's
    `is_positive_definite`. The other members build the tree, and refuse one of more than `max_nodes` nodes.

    Attributes:
        root: The label of the root.
        layers: The number of layers, counting the root.
        message: (i, j) for the tree of the message from i to j, whose root j has the one child i; otherwise None.
    """

    @cached_property
    def _reach(self) -> tuple[Ints, Ints]:
        """The nodes that the tree copies, nearest first, and their distances from the root."""
        return forests.near(self._model.adjacency, self._root, self.layers - 1)

    def _propagate(self, run: Propagation) -> tuple[Propagation, bool]:
        """The run at the tree's iterate, and whether the tree is definite.

        After k iterations, the belief of a node within layers - 1 - k steps of the root is a Schur complement of part
        of the tree. Those beliefs include all the tree's pivots, and no other affects the root.
        """
        distance, definite = self._reach[1], True
        with run, Progress("unrolling", self.layers) as bar:
            run.begin()
            for left in range(self.layers - 1, -1, -1):
                pivots = np.searchsorted(distance, min(left, len(distance)), "right")
                definite = definite and not run.messages.status[:pivots].any()
                if left == 0:
                    break
                before = run.messages.view().v.copy() if run.settled else None
                run.step()
                bar.advance()
                if before is not None and _same_to_rounding(run.messages.view().v, before):
                    break  # further layers change nothing
        again = repetition_for_digits(run)
        return (run, definite) if again is None else self._propagate(again)

    @cached_property
    def _at_root(self) -> tuple[BeliefMarginals, bool]:
        """Belief propagation on the nodes that the tree reaches, the root first; and whether the tree is definite."""
        run, definite = self._propagate(Propagation(Wiring(self._model.restricted(self._reach[0]))))
        return BeliefMarginals(run, converged=False), definite

    def _unroll(self) -> Information:
        """If the iterate needed measuring from the exact means, then so does the tree."""
        tree, model, copies = super()._unroll(), self._model, self._built.copies
        if model.source is None or (anchor := self._at_root[0]._anchor) is None:
            return tree
        centre, rows = np.zeros(model.nodes.size), model.nodes.rows(copies)
        centre[model.nodes.rows(self._reach[0])] = anchor.point
        # The means solve each row of the tree but for the neighbours that it lacks.
        lacks = np.diff(tree.adjacency.indptr) < np.diff(model.adjacency.indptr)[copies]
        pull = np.where(
            lacks[tree.nodes.owner], (model.edge_blocks @ centre)[rows] - tree.edge_blocks @ centre[rows], 0
        )
        height = float((tree.h + pull) @ centre[rows]) / 2
        return replace(tree, source=densities.of_potential(pull, tree.J, centre[rows], height))

    def root_marginal(self) -> Gaussian:
        """The root's marginal, which is `gabp(model, iterations=layers - 1)[root]`.

        In a message's tree it is the root's own potential times that iterate's message.
        """
        result = self._at_root[0]
        marginal = result._marginal(0)
        if self.message is not None:
            marginal = result._times_own(self.root, {self.message[0]: result} if self.layers > 1 else {})
        if not (np.isfinite(marginal.h).all() and np.isfinite(marginal.J).all()):
            raise ConvergenceError(f"with {self.layers} layers a pivot is zero or the means overflow; use fewer layers")
        return marginal

    @property
    def is_positive_definite(self) -> bool:
        """Whether T_n is positive definite."""
        if self.message is None:
            return self._at_root[1]
        return not pruned(self._unrolled).status.any()

    def pruning_steps(self) -> PruningSteps:
        """The paper's pruning procedure, last parent first: a sequence of steps that each keep the root's marginal."""
        return PruningSteps(self)

    def __repr__(self) -> str:
        size = "over 1e18 nodes" if self._is_larger_than(10**18) else display.counted(self.size, "node")
        nodes = self._model.nodes
        root = nodes.spelled_out(self._root) if isinstance(nodes, Partition) else repr(self.root)
        what = f"root={root}" if self.message is None else f"message={self.message!r}"
        return f"ComputationTree({what}, {display.counted(self.layers, 'layer')}, {size})"


def computation_tree(
    model: Model,
    root: Hashable = None,
    *,
    layers: int,
    message: tuple[Hashable, Hashable] | None = None,
    clusters: Clusters | None = None,
    max_nodes: int = MAX_NODES,
) -> ComputationTree:
    """Unroll synchronous belief propagation about `root`. Nothing is built until it is asked for.

    Args:
        model: A `GaussianGraph`, or a `FactorGraph` whose factors have at most two variables.
        root: A node's label or, with `clusters`, a supernode's name.
        layers: The paper's depth n, which counts the root. The root's marginal is iterate `layers - 1`.
        message: (i, j) in place of `root`, for the paper's T_ij: the tree of the message from i to j.
        clusters: As for `clustering.merge`.
        max_nodes: The largest tree that may be built.

    Returns:
        The tree, on which exact inference gives that iterate.

    Examples:
        >>> import gaussgm as gm
        >>> gm.computation_tree(gm.templates.cycle(3, 0.4), 0, layers=3).references
        [0, 1, 2, 2, 1]
    """
    information, _ = clustered(model, clusters)
    if information.factors is not None and information.factors.couplings is not None:
        raise ModelError(
            "computation trees are for pairwise models, but a factor has three or more variables; use model.to_graph()"
        )
    if (message is None) == (root is None) and (message is not None or information.nodes.find(None) is None):
        raise ModelError("give either a root or message=(i, j)")
    if message is not None:
        if not isinstance(message, tuple | list) or len(message) != 2:
            raise ModelError(f"message is {message!r}; expected a (sender, receiver) pair")
        message, root = (message[0], message[1]), message[1]
    return ComputationTree(
        information, root, checks.as_count(layers, "layers", 1), checks.as_count(max_nodes, "max_nodes", 1), message
    )
