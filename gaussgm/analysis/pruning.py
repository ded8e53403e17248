"""The tree-pruning procedure of Kamper, Steel and du Preez (2019), section 3.2."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import overload

import numpy as np

from gaussgm.analysis.trees import UnrolledTree
from gaussgm.core import checks
from gaussgm.core.errors import ConvergenceError
from gaussgm.engines.bp import schedules
from gaussgm.engines.bp.driver import Propagation
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Potential


def pruned(tree: Information) -> Beliefs:
    """Each node's h and J once its children are gone: its belief after the messages towards the root.

    That h is about the centre of the tree's potential.
    """
    wiring, potential = Wiring(tree), _potential(tree)
    with Propagation(
        wiring, potential.h[None], schedule=schedules.fixed(schedules.sequential_passes(wiring)[1])
    ) as run:
        run.begin()
        run.step()
    return run.messages.view()


def _potential(tree: Information) -> Potential:
    assert tree.problem.potential is not None
    return tree.problem.potential


class PruningStep:
    """One parent loses its children, and takes on their effect.

    Attributes:
        parent: The tree node whose h and J change.
        removed: Its children.
        tree: The computation tree that is being pruned.
    """

    def __init__(self, steps: "PruningSteps", parent: int, removed: list[int]) -> None:
        self._steps, self.parent, self.removed, self.tree = steps, parent, removed, steps._tree

    @property
    def graph(self) -> GaussianGraph:
        """The tree that is left."""
        tree, pruned = self._steps._unrolled, self._steps._pruned
        left = replace(tree, source=None).restricted(np.arange(self.removed[0]))
        nodes, potential = left.nodes, _potential(tree)
        row, block = nodes.offsets[self.parent], nodes.block_offsets[self.parent]
        h = np.concatenate([potential.h[:row], pruned.z[0, row : nodes.size]])
        blocks = np.concatenate([left.node_blocks[:block], pruned.P[block : nodes.block_offsets[-1]]])
        if not (np.isfinite(h).all() and np.isfinite(blocks).all()):
            raise ConvergenceError(f"pruning cannot reach tree node {self.parent}: a pivot below it is zero")
        J = checks.canonical(left.edge_blocks + nodes.block_diagonal(blocks))
        if tree.source is None:
            return GaussianGraph._of(Information(nodes, h, J))
        centre = potential.centre[: nodes.size]
        return GaussianGraph._of(
            Information.of(nodes, densities.of_potential(h, J, centre, (h + J @ centre / 2) @ centre))
        )

    def __repr__(self) -> str:
        return f"PruningStep(parent={self.parent}, removed=[{checks.listing(self.removed)}])"


class PruningSteps(Sequence[PruningStep]):
    """The steps that prune a tree down to its root."""

    def __init__(self, tree: UnrolledTree) -> None:
        self._tree, self._unrolled, self._parents = tree, tree._unrolled, tree.parents
        self._bereaved = np.unique(self._parents[1:])[::-1]

    @cached_property
    def _pruned(self) -> Beliefs:
        return pruned(self._unrolled)

    def __len__(self) -> int:
        return len(self._bereaved)

    @overload
    def __getitem__(self, k: int) -> PruningStep: ...

    @overload
    def __getitem__(self, k: slice) -> list[PruningStep]: ...

    def __getitem__(self, k: int | slice) -> PruningStep | list[PruningStep]:
        if isinstance(k, slice):
            return [self[index] for index in range(len(self))[k]]
        parent = int(self._bereaved[k])
        return PruningStep(self, parent, list(range(*np.searchsorted(self._parents, [parent, parent + 1]))))

    def __repr__(self) -> str:
        return f"[{checks.listing(self[:8])}{', ...' * (len(self) > 8)}]"
