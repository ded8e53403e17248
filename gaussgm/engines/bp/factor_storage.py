"""The messages of a run that starts as textbooks do, starts from given messages, or has the residual schedule."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED
from gaussgm.dense.blocks import DEFINITE, SINGULAR
from gaussgm.engines.bp import factor_messages
from gaussgm.engines.bp.shares import Terms
from gaussgm.engines.bp.storage import BlockMessages
from gaussgm.engines.bp.strips import TYPICAL_SWEEPS
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.runtime import Team


class FactorMessages(BlockMessages):
    """Beliefs are gathered as ever, but messages follow `factor_messages`. There is one right-hand side."""

    def __init__(self, wiring: Wiring, h: Floats | None, weight: Floats) -> None:
        model, layout = wiring.model, wiring.layout
        self._flat_allowed = wiring.textbook
        at_ports = Terms(np.zeros(layout.size), np.zeros(layout.block_offsets[-1]))
        at_nodes = Terms(model.h, model.node_blocks)
        if wiring.textbook:
            at_ports, at_nodes = wiring.held, wiring.shares.at_nodes(~wiring.shares.joins)
        super().__init__(wiring, at_nodes.h[None] if h is None else h, weight)
        self._ports = self._ports._replace(blocks=at_nodes.J)
        self._h, self._uniform = model.h[None] if h is None else h, 0
        self.status = np.zeros_like(self.status)  # a belief that is still flat is no fault
        size = 2 * self._largest
        self._factors = factor_messages.Factors(
            at_ports.h * (h is None),
            at_ports.J,
            np.zeros_like(at_ports.h),
            np.zeros_like(at_ports.J),
            np.zeros(size * (size + 3)),
        )
        self._diagonal = np.zeros(model.nodes.size)
        count = len(layout)
        self._queue = factor_messages.Queue(np.arange(count), np.arange(count), np.zeros(count), np.arange(count))

    def _gather(self, team: Team, settled: bool) -> float:
        state, nodes = self._state, self._wiring.nodes
        if settled:
            return super()._gather(team, settled)
        state.status[:] = DEFINITE
        change = super()._gather(team, settled)
        self.status[:] = state.status
        before, self._diagonal = self._diagonal, nodes.block_diagonals(state.P).copy()
        with np.errstate(all="ignore"):
            inflation = np.abs(nodes.block_diagonals(state.cov) * self._diagonal)
            rows = ~(inflation * CANCELLED < 1) & np.isfinite(self._diagonal)
            self.has_flat_belief = self._flat_allowed and bool(rows.any())
            if not self.has_flat_belief:
                return change
            flat = np.bincount(nodes.owner, rows, len(nodes)) > 0
            self.status[flat], state.status[flat] = DEFINITE, SINGULAR
            state.mean[:, flat[nodes.owner]], state.delicate[flat] = np.nan, 0
            row, column = nodes.block_entries()
            unknown = flat[nodes.owner[row]]
            state.cov[unknown] = np.where((row == column) & (state.P == 0), np.inf, np.nan)[unknown]
            return float(np.nan_to_num(np.abs(1 - before / self._diagonal), posinf=1).max())

    def _send(self, team: Team, order: Ints, at_once: bool, damping: float, settled: bool) -> float:
        send = factor_messages.send.for_work(6 * TYPICAL_SWEEPS * self.work)
        send(self._ports, self._state, self._factors, order, at_once, damping, settled)
        return self._gather(team, settled)

    def sweep(self, team: Team, damping: float, settled: bool, expected: int) -> float:
        return self._send(team, np.arange(self._wiring.ports.nnz, dtype=np.int32), True, damping, settled)

    def send(self, team: Team, order: Ints, damping: float, settled: bool) -> float:
        return self._send(team, order, False, damping, settled)

    def send_largest(self, team: Team, damping: float, settled: bool) -> tuple[float, Ints]:
        """Returns the change in precision, and the ports sent.

        The change includes that of the messages that still wait, or busy means could hide unsettled precisions.
        """
        wiring, state = self._wiring, self._state
        send = factor_messages.send_largest.for_work(30 * TYPICAL_SWEEPS * self.work)
        count = send(self._ports, state, self._factors, self._queue, wiring.model.scale, damping, settled)
        change, sent = self._gather(team, settled), self._queue.sent[:count].copy()
        if settled:
            return change, sent
        now, wanted = map(wiring.layout.block_diagonals, (state.Q, self._factors.next_Q))
        with np.errstate(all="ignore"):
            variances = wiring.nodes.block_diagonals(state.cov)[wiring.model_rows]
            waiting = (np.abs(wanted - now) - CANCELLED * np.abs(now)) * np.abs(variances)
        return max(change, (1 - damping) * float(np.nan_to_num(waiting, posinf=1).max(initial=0))), sent
