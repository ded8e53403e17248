"""Synchronous iterations on scalars, in the layout of `strip_kernels`."""

import math
from itertools import pairwise

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.engines.bp import strip_kernels as kernels
from gaussgm.engines.bp.scalar_messages import Iterate
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.runtime import LANES, Team, aligned_rows, split_evenly
from gaussgm.sparse import forests
from gaussgm.sparse.elimination import inverse_permutation

# A strip of this many nodes repays its loops' overheads, and several stay in cache.
LEAST_STRIP = 512
# A numbering that gives fewer strips than this is scattered. From this size on, a search finds a better one.
FEW_STRIPS, WORTH_REORDERING = 16, 16_384
# A run is judged by the work of this many sweeps, so that one of any length compiles at its start.
TYPICAL_SWEEPS = 10


def _aligned(rows: int, length: int) -> list[Floats]:
    """Vectors whose lanes do not straddle cache lines, which would double the cost of each load."""
    return [row[:length] for row in aligned_rows(rows, (length | (LANES - 1)) + 1)]


def _cut(ports: Sparse, order: Ints, rank: Ints) -> Ints:
    starts = np.zeros(len(order) // LEAST_STRIP + 2, np.int64)
    count = kernels.cut.for_work(ports.nnz)(ports.indptr, ports.indices, order, rank, LEAST_STRIP, starts)
    return starts[: count + 1]


def _laid_out(ports: Sparse) -> tuple[kernels.Strips, Ints | slice]:
    """The strips, and the order of the nodes in them."""
    order = rank = np.arange(ports.shape[0], dtype=np.int32)
    starts, edges = _cut(ports, order, rank), ports.nnz // 2
    if reordered := len(starts) < FEW_STRIPS and len(order) > WORTH_REORDERING:
        order = forests.breadth_first(ports, order)[0].astype(np.int32)
        rank = inverse_permutation(order).astype(np.int32)
        starts = _cut(ports, order, rank)
    most_runs = edges // kernels.SHORTEST_RUN + len(starts)
    runs, ends = np.zeros((most_runs, 4), np.int64), np.zeros((3, edges + LANES * most_runs), np.int32)
    strips = kernels.Strips(starts, np.zeros_like(starts), runs, ends[0], ends[1], ends[2], *np.zeros((3, 0)))
    in_runs = np.zeros(0 if reordered else ports.nnz, np.int8)
    kernels.list_edges.for_work(3 * ports.nnz)(ports.indptr, ports.indices, order, rank, in_runs, strips)
    port = strips.port[: runs[strips.run_start[-1] - 1, :2].sum()]
    coupling, to_first, to_second = _aligned(3, len(port))
    ports.data.take(port, out=coupling, mode="clip")
    strips = strips._replace(port=port, coupling=coupling, gain_to_first=to_first, gain_to_second=to_second)
    return strips, order if reordered else slice(None)


def _between_threads(work: Ints, threads: int) -> list[int]:
    """Where one thread's strips end and the next one's start. Each has enough for an iteration and its residual."""
    cuts = [0]
    for _, stop in split_evenly(work, threads)[:-1]:
        if cuts[-1] + 4 <= stop <= len(work) - 5:
            cuts.append(stop)
    return cuts[1:]


class StripRun:
    """It takes over the messages of `iterate`, and `store` brings that up to date."""

    def __init__(self, wiring: Wiring, h: Floats, weight: Floats, iterate: Iterate, threads: int) -> None:
        self._wiring, self._iterate = wiring, iterate
        self._strips, self._order = strips, order = _laid_out(wiring.ports)
        count = len(iterate.P)

        def placed(values: Floats) -> Floats:
            out = _aligned(1, count)[0]
            out[:] = values[order]
            return out

        def flow(own: Floats, belief: Floats) -> kernels.Flow:
            return kernels.Flow(placed(own), placed(belief), *_aligned(2, len(strips.port)))

        self._precisions, self._potentials = flow(wiring.model.node_blocks, iterate.P), list(map(flow, h, iterate.z))
        diagonal, P, sums = *self._precisions[:2], aligned_rows(4, (count | (LANES - 1)) + 1)
        sums[:] = 0
        self._nodes = kernels.Nodes(diagonal, P, P, placed(weight), iterate.status[order], sums, sums[3].view(np.int64))
        self._columns = [self._nodes._replace(mean=placed(mean)) for mean in iterate.mean]
        self._work = strips.node_start + 2 * np.append(0, strips.runs[strips.run_start[1:] - 1, :2].sum(1))
        self._cuts = _between_threads(self._work, threads)
        self._copy_messages(outward=False)

    def _copy_messages(self, *, outward: bool) -> None:
        strips, iterate = self._strips, self._iterate
        for flow, by_port in zip([self._precisions, *self._potentials], [iterate.Q, *iterate.v]):
            if outward or by_port.any():
                kernels.copy_messages.for_work(len(by_port))(strips, self._wiring.following, flow, by_port, outward)
            else:
                flow.to_first[:] = flow.to_second[:] = 0

    def store(self) -> None:
        self._copy_messages(outward=True)
        self._iterate.P[self._order] = self._precisions.belief
        for c, (flow, nodes) in enumerate(zip(self._potentials, self._columns)):
            self._iterate.z[c][self._order], self._iterate.mean[c][self._order] = flow.belief, nodes.mean

    @property
    def changing(self) -> list[Floats]:
        """The arrays that `advance_means` changes."""
        return [array for flow, nodes in zip(self._potentials, self._columns) for array in (*flow[1:], nodes.mean)]

    def _sweep(self, team: Team, flow: kernels.Flow, nodes: kernels.Nodes, task: kernels.Task) -> Floats:
        levels, cuts = task.iterations + (not task.precisions), self._cuts
        sweep = kernels.sweep.for_work(3 * TYPICAL_SWEEPS * int(self._work[-1]))

        def region(bounds: tuple[int, int]) -> Ints:
            largest = np.zeros(levels, np.int64)
            sweep(self._strips, flow, nodes, task, *bounds, 1 if bounds[0] < bounds[1] else -1, largest)
            return largest

        found = team.map(region, list(pairwise([-levels, *cuts, len(self._work) + levels])))
        found += team.map(region, [(cut, cut) for cut in cuts])
        return np.asarray(np.fmin(np.maximum.reduce(found).view(np.float64), math.inf))  # NaN counts as inf

    def advance_precisions(self, team: Team, damping: float) -> float:
        """One iteration. Returns the largest relative change."""
        change = self._sweep(team, self._precisions, self._nodes, kernels.Task(True, damping, 1, 1))
        if self._nodes.status.any():
            self._iterate.status[self._order] = self._nodes.status
        return float(change[0])

    def advance_means(self, team: Team, damping: float, most: int, *, measure_all: bool = True) -> list[float]:
        """At least one iteration, with the gains as they stand. Returns the residual after each, or 0 if skipped."""
        count = min([most, *((stop - start) // 2 - 1 for start, stop in pairwise(self._cuts))])
        task, residuals = kernels.Task(False, damping, count, 1 if measure_all else count), np.zeros(count + 1)
        for flow, nodes in zip(self._potentials, self._columns):
            residuals = np.maximum(residuals, self._sweep(team, flow, nodes, task))
        return list(map(float, residuals[1:]))
