"""The messages and beliefs of a run, and the kernels that update them."""

from typing import NamedTuple, Protocol

import numpy as np

from gaussgm.core.arrays import Floats, Ints, pointers
from gaussgm.dense.blocks import spare_size
from gaussgm.engines.bp import block_messages
from gaussgm.engines.bp.strips import TYPICAL_SWEEPS
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.runtime import Size, Team, aligned_rows, fixed_size, split_evenly

# Inner-loop steps in a sweep: those that repay threads, and those after which Ctrl-C should be heard.
THREADED_WORK, WORK_PER_CALL = 150_000, 200_000_000
# What a node or a port costs as Python, however small it is.
STEPS_PER_BLOCK = 50
# Nodes of these sizes get a kernel of their own, given enough ports to repay compiling it.
UNROLLED_DIMS = (2, 3, 4)
UNROLLED_PORTS = 20_000


class Beliefs(NamedTuple):
    """One iterate. Matrices lie one after another; the rows of v, z and mean are the right-hand sides."""

    Q: Floats
    P: Floats
    status: Ints  # for each node, the worst of `dense.blocks`'s DEFINITE, INDEFINITE and SINGULAR among its pivots
    v: Floats
    z: Floats
    mean: Floats
    cov: Floats


class Storage(Protocol):
    """Starts from zero. With `settled`, a method leaves the precisions alone, and factorises nothing."""

    work: int
    status: Ints
    has_flat_belief: bool

    def view(self) -> Beliefs:
        """The current iterate, not copied."""

    def begin(self, team: Team) -> None:
        """Sum the first messages into beliefs."""

    def residual(self, team: Team) -> float:
        """max weight * |J mean - h|."""

    def sweep(self, team: Team, damping: float, settled: bool, expected: int) -> float:
        """One synchronous iteration, of at least `expected` to come. Returns the relative change in precision."""

    def send(self, team: Team, order: Ints, damping: float, settled: bool) -> float:
        """As `sweep`, but send these messages in turn."""


def pieces_of(cumulative_work: Ints, team: Team) -> list[tuple[int, int]]:
    # Each node is computed alone, so the cut does not affect the result. A piece is short enough to hear Ctrl-C.
    return split_evenly(cumulative_work, team.size * (1 + int(cumulative_work[-1]) // WORK_PER_CALL))


def plain_residual(
    wiring: Wiring, h: Floats, mean: Floats, weight: Floats, team: Team, pieces: list[tuple[int, int]]
) -> float:
    J, offsets = wiring.model.J, wiring.nodes.offsets
    residual = block_messages.residual.for_work(TYPICAL_SWEEPS * J.nnz * len(h))
    arrays = J.indptr, J.indices, J.data, h, mean, weight
    return max(team.map(lambda piece: residual(*arrays, offsets[piece[0]], offsets[piece[1]]), pieces))


class BlockMessages:
    """The general rule."""

    def __init__(self, wiring: Wiring, h: Floats, weight: Floats) -> None:
        self._wiring, nodes, count = wiring, wiring.nodes, wiring.ports.nnz
        self._h, self._weight, self.has_flat_belief = h, weight, False
        heights, following = np.diff(wiring.row_starts), wiring.following
        others = heights[following]
        if wiring.couplings is not None:
            wide = wiring.senders >= len(nodes)
            totals = np.bincount(wiring.senders[wide], heights[wide]).astype(np.int64)
            others[wide] = totals[wiring.senders[wide]] - heights[wide]
        coupling_starts = pointers(others * heights)
        self._ports = ports = block_messages.Ports(
            nodes.offsets, nodes.block_offsets, wiring.ports.indptr, wiring.receivers, following, wiring.row_starts,
            wiring.square_starts, coupling_starts, wiring.rows, np.zeros(coupling_starts[-1]),
            wiring.model.node_blocks, h,
        )  # fmt: skip
        entries = wiring.entries
        block_messages.fill_couplings.for_work(10 * len(entries.indices))(
            ports, wiring.senders, entries.indptr, entries.indices, entries.data, wiring.entry_senders,
            np.empty(wiring.ports.shape[1], np.int32),
        )  # fmt: skip
        squares, vectors, blocks = wiring.square_starts[-1], (len(h), wiring.row_starts[-1]), len(ports.blocks)
        self.status: Ints = np.zeros(len(nodes), np.int8)
        self._state = block_messages.State(
            np.zeros(squares), np.empty(blocks), self.status, np.zeros(vectors), np.zeros_like(h), np.zeros_like(h),
            np.empty(blocks), np.empty(squares), np.empty(vectors), np.empty_like(ports.coupling),
            np.zeros_like(self.status), np.empty(blocks), np.zeros((1, nodes.size)),
        )  # fmt: skip
        port_work = pointers((others + heights) * (others + 4) * (others + len(h)) // 4)
        self._cumulative_work = port_work[ports.indptr] + pointers(nodes.dims**2 * (nodes.dims + len(h)) // 4 + 5)
        self._largest = int(max(nodes.dims.max(initial=1), others.max(initial=0)))
        self._cuts: list[tuple[int, int]] = []
        self.work = int(self._cumulative_work[-1])
        self._steps = 3 * TYPICAL_SWEEPS * (self.work + STEPS_PER_BLOCK * (count + len(nodes)))
        uniform = wiring.couplings is None and (np.append(heights, nodes.dims) == self._largest).all()
        unrolled = uniform and self._largest in UNROLLED_DIMS and count > UNROLLED_PORTS
        self._uniform: Size = fixed_size(self._largest) if unrolled else self._largest * int(uniform)

    def _workspace(self) -> block_messages.Workspace:
        return block_messages.Workspace(*aligned_rows(2, spare_size(self._largest)))

    def view(self) -> Beliefs:
        return Beliefs(*self._state[:7])

    def begin(self, team: Team) -> None:
        self._cuts = pieces_of(self._cumulative_work, team)
        self._gather(team, False)

    def _gather(self, team: Team, settled: bool) -> float:
        gather = block_messages.gather.for_work(self._steps)
        arguments = self._ports, self._state, settled
        return float(
            max(team.map(lambda piece: gather(*arguments, self._workspace(), self._uniform, *piece), self._cuts))
        )

    def residual(self, team: Team) -> float:
        return plain_residual(self._wiring, self._h, self._state.mean, self._weight, team, self._cuts)

    def sweep(self, team: Team, damping: float, settled: bool, expected: int) -> float:
        send = block_messages.send_all.for_work(self._steps)
        arguments = self._ports, self._state, damping, settled
        team.map(lambda piece: send(*arguments, self._workspace(), self._uniform, *piece), self._cuts)
        return self._gather(team, settled)

    def send(self, team: Team, order: Ints, damping: float, settled: bool) -> float:
        stale = np.ones(len(self.status), np.int8)
        send = block_messages.send_in_order.for_work(self._steps)
        pieces = 1 + self.work // WORK_PER_CALL
        for piece in np.array_split(order, pieces):
            send(self._ports, self._state, piece, stale, damping, settled, self._workspace(), self._uniform)
        return self._gather(team, settled)
