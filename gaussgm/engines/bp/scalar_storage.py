"""The messages of a run on scalar nodes and edges."""

import math

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.engines.bp import scalar_messages
from gaussgm.engines.bp.storage import THREADED_WORK, Beliefs, pieces_of, plain_residual
from gaussgm.engines.bp.strips import StripRun
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.runtime import Team

# Iterations that may be done in one pass over memory.
MOST_AHEAD = 16


class ScalarMessages:
    """The fast path. Once the precisions have settled it may run some iterations ahead, and keep their residuals.

    A residual costs nearly as much as an iteration. So a large run that is far from its target, if it has been given
    one, measures only the last of those iterations, and interpolates the others.
    """

    def __init__(self, wiring: Wiring, h: Floats, weight: Floats) -> None:
        self._wiring, self._weight, ports = wiring, weight, wiring.ports
        self._edges = scalar_messages.Edges(
            ports.indptr, ports.indices, wiring.following, ports.data, wiring.model.node_blocks, h
        )
        self.status: Ints = np.zeros(ports.shape[0], np.int8)
        vectors = np.zeros((len(h), ports.nnz)), np.zeros(h.shape), np.zeros(h.shape)
        self._now = scalar_messages.Iterate(np.zeros(ports.nnz), np.zeros(ports.shape[0]), self.status, *vectors)
        self._gain = np.empty(ports.nnz)
        self.work, self.has_flat_belief = (ports.nnz + ports.shape[0]) * (1 + len(h)), False
        self._strips: StripRun | None = None
        self._target: float | None = None
        self.interpolated = False
        self._stored = True  # whether `_now` is up to date
        self._residuals: list[float] = []  # of this iterate, and of those that the strips are ahead by
        self._saved: list[Floats] = []  # the strips' state when they first ran ahead,
        self._since, self._damping = 0, 0.0  # and the iterations from there to this iterate

    def skip_residuals_above(self, target: float) -> None:
        if self.work > THREADED_WORK:
            self._target = target

    def view(self) -> Beliefs:
        if self._strips is not None and not self._stored:
            if len(self._residuals) > 1:
                self._go_back(self._strips)
            self._strips.store()
            self._stored = True
        with np.errstate(all="ignore"):
            return Beliefs(*self._now, 1 / self._now.P)

    def _go_back(self, strips: StripRun) -> None:
        """The run has ended sooner than expected, which is rare. Repeating it gives the same bits."""
        for array, saved in zip(strips.changing, self._saved):
            array[:] = saved
        left, self._residuals = self._since, self._residuals[:1]
        while left:
            left -= len(strips.advance_means(Team(1), self._damping, min(left, MOST_AHEAD)))

    def begin(self, team: Team) -> None:
        self._gather()

    def _gather(self) -> None:
        scalar_messages.gather.for_work(self.work)(self._edges, self._now)

    def residual(self, team: Team) -> float:
        if self._residuals:
            return self._residuals[0]
        pieces = pieces_of(self._wiring.ports.indptr, team)
        return plain_residual(self._wiring, self._edges.h, self._now.mean, self._weight, team, pieces)

    def _run_ahead(self, team: Team, strips: StripRun, damping: float, count: int) -> list[float]:
        if count == MOST_AHEAD and self._target is not None and self._residuals[0] > self._target:
            found = strips.advance_means(team, damping, count, measure_all=False)
            if self._target < found[-1] < math.inf:
                self.interpolated = True
                first, last = self._residuals[0], found[-1]
                return [first ** (1 - k / len(found)) * last ** (k / len(found)) for k in range(1, len(found) + 1)]
            self._target = None  # the run ends somewhere among these
            self._go_back(strips)
        return strips.advance_means(team, damping, count)

    def sweep(self, team: Team, damping: float, settled: bool, expected: int) -> float:
        strips = self._strips or StripRun(self._wiring, self._edges.h, self._weight, self._now, team.size)
        self._strips = strips
        change = 0.0 if settled else strips.advance_precisions(team, damping)
        count = min(expected, MOST_AHEAD) if settled else 1
        if count > 1 and not self._saved:
            self._saved, self._since, self._damping = [array.copy() for array in strips.changing], 0, damping
        self._residuals = self._residuals[1:] or self._run_ahead(team, strips, damping, count)
        self._stored, self._since = False, self._since + 1
        return change

    def send(self, team: Team, order: Ints, damping: float, settled: bool) -> float:
        send, before = scalar_messages.send_in_order.for_work(3 * self.work), self._now.P.copy()
        send(self._edges, self._now, self._gain, order, damping, settled)
        self._gather()
        with np.errstate(all="ignore"):
            return 0.0 if settled else float(np.abs((self._now.P - before) / self._now.P).max(initial=0))
