"""The one loop behind every kind of belief propagation, and the rule that stops it."""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.clustering.partition import describe
from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.errors import ConvergenceError, Remedy
from gaussgm.core.tolerances import ROUNDING
from gaussgm.dense.blocks import INDEFINITE, SINGULAR
from gaussgm.engines.bp.factor_storage import FactorMessages
from gaussgm.engines.bp.scalar_storage import ScalarMessages
from gaussgm.engines.bp.schedules import Schedule, two_passes
from gaussgm.engines.bp.senders import Senders
from gaussgm.engines.bp.starts import Start
from gaussgm.engines.bp.storage import THREADED_WORK, Beliefs, BlockMessages, Storage
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.runtime import Progress, Team

# Precisions have settled when they change by rounding alone: by next to nothing, or by little and no less than before.
SETTLED_CHANGE, STALLED_CHANGE = 2e-15, 1e-12
# A residual that has stopped falling is rounding if it is this small against the terms that it sums.
ROUNDING_FLOOR = 1e-12
# Growth by this much is divergence: it has cost half the digits, even if it were to pass.
GROWTH_LIMIT = 1e8
# But a mean can be 1 / curvature times h, and the residual this many times that, on its way to zero.
PASSING_GROWTH = 100
# Iterations without a new minimum after which a sequence has stalled, in a short run.
PATIENCE = 20
# Iterations over which a sequence shows its rate.
TREND = 8


@dataclass(frozen=True)
class Rule:
    """When to stop."""

    tol: float = 1e-9  # inf leaves the residual alone to decide
    max_iter: int = 10_000
    residual_tol: float | None = None
    allow_indefinite: bool = False
    curvature: float = 1.0  # the least eigenvalue of the unit-diagonal J, if it is known

    @property
    def floor(self) -> float:
        """What rounding can leave of a relative residual, or of a change in precision."""
        return max(ROUNDING_FLOOR, ROUNDING / self.curvature)


class Anchor(NamedTuple):
    """The exact means, as the unrounded sum point + step, and an iterate's departure from their messages, if any."""

    point: Floats
    step: Floats
    departure: Beliefs | None = None


class _Watch:
    """Tells when a sequence has stopped falling."""

    def __init__(self) -> None:
        self._lowest, self._lowest_at = math.inf, 0

    def has_stalled(self, value: float, k: int) -> bool:
        if value < self._lowest:
            self._lowest, self._lowest_at = value, k
        return k - self._lowest_at >= max(PATIENCE, k // 10) and (k - self._lowest_at) % (PATIENCE // 2) == 0

    def steps_to(self, target: float, values: list[float]) -> int:
        """Half as many as a steadily falling sequence looks like needing to reach the target, and at least 1."""
        if len(values) <= TREND or self._lowest_at < len(values) - 2 or not 0 < target < self._lowest:
            return 1
        fall = math.log(values[-1 - TREND] / self._lowest) / TREND
        return max(1, int((math.log(self._lowest) - math.log(target)) / fall / 2)) if 0 < fall < math.inf else 1


def _new_messages(wiring: Wiring, h: Floats | None, weight: Floats) -> Storage:
    if wiring.whole:
        return FactorMessages(wiring, h, weight)
    kind = ScalarMessages if wiring.scalar else BlockMessages
    return kind(wiring, wiring.model.h[None] if h is None else h, weight)


class Propagation:
    """A run, from iterate 0 on. Use it in a `with` block, which holds its threads.

    `h` has a row for each right-hand side, and may have none. The residual is max weight * |J mean - h|.
    """

    def __init__(
        self,
        wiring: Wiring,
        h: Floats | None = None,
        *,
        schedule: Schedule = None,
        damping: float = 0.0,
        weight: Floats | None = None,
        workers: int | None = None,
    ) -> None:
        self.wiring, self.schedule, self.damping = wiring, schedule, damping
        self.unused_schedule = deepcopy(schedule)  # with which a random run can be repeated
        self.h = wiring.model.h[None] if h is None else h
        self.weight = wiring.model.scale if weight is None else weight
        self.messages = _new_messages(wiring, h, self.weight)
        self.workers = workers
        self.team = Team(workers, large=self.messages.work > THREADED_WORK)
        self.exact = False  # whether one iteration gives the exact marginals
        self.iteration, self.settled, self.worst = 0, False, 0
        self.residuals: list[float] = []  # from iterate 0
        self.changes: list[float] = []  # from iterate 1
        self.start: Start | None = None
        self._repeatable, self._unsettled = h is None, 0
        self.sent: Ints | None = None  # the last iteration's ports, if it sent them in turn
        self._anchor: Anchor | None = None
        self.senders, self.precisions_tested = Senders(wiring), True

    def prefer_two_passes(self) -> None:
        """On a forest, be exact in one iteration."""
        if self.wiring.leaves_first is not None:
            self.schedule, self.damping = two_passes(self.wiring, self.wiring.leaves_first), 0.0
            self.exact, self.start = True, None

    def __enter__(self) -> "Propagation":
        self.team.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.team.__exit__()

    def begin(self) -> None:
        """Compute iterate 0."""
        if self.start is not None:
            self.start(self.messages.view())
        self.messages.begin(self.team)
        self._measure()

    def iterate(self) -> tuple[Beliefs, Anchor | None]:
        """The current one, not copied, with an anchor if it has more digits than h and J."""
        return self.messages.view(), self._anchor

    def skip_residuals_above(self, target: float) -> None:
        """Let residuals that are far from the target be estimates, if the run can be repeated to find them."""
        if isinstance(self.messages, ScalarMessages) and self._repeatable and self.start is None:
            self.messages.skip_residuals_above(target)

    @property
    def repetition(self) -> "Repetition | None":
        """How to find the residuals, if some are estimates."""
        if isinstance(self.messages, ScalarMessages) and self.messages.interpolated:
            return Repetition(self.wiring, self.damping, self.weight, self.workers, self._unsettled, self.iteration)
        return None

    def _measure(self) -> None:
        if not self.settled:
            self.worst = int(self.messages.status.max(initial=0))
        self.settled = self.settled or self._has_settled()
        self.residuals.append(self.messages.residual(self.team) if len(self.h) else 0.0)

    def _has_settled(self) -> bool:
        if len(self.changes) < 2:
            return False
        before, now = self.changes[-2:]
        return now <= SETTLED_CHANGE * (1 - self.damping) or before <= now <= STALLED_CHANGE

    def step(self, expected: int = 1) -> None:
        """One iteration. It is quicker for knowing that `expected` or more are to come."""
        if not self.settled:
            self.messages.status[:] = 0
            self._unsettled += 1
        if self.schedule is None:
            change = self.messages.sweep(self.team, self.damping, self.settled, expected)
        elif self.schedule == "residual":
            assert isinstance(self.messages, FactorMessages)
            change, self.sent = self.messages.send_largest(self.team, self.damping, self.settled)
        else:
            self.sent = self.schedule()
            change = self.messages.send(self.team, self.sent, self.damping, self.settled)
        self.iteration += 1
        self.changes.append(change)
        self._measure()

    def fault(self, *, signs_matter: bool) -> str | None:
        """What makes this iterate unusable, if anything."""
        if self.worst >= (INDEFINITE if signs_matter else SINGULAR):
            node = describe(self.wiring.nodes, int(self.messages.status.argmax()))
            kind = "zero" if self.worst == SINGULAR else "negative"
            return f"the precision of {node} is {kind} at iteration {self.iteration}"
        if not (math.isfinite(self.residuals[-1]) or self.messages.has_flat_belief):
            return f"the means overflow at iteration {self.iteration}"
        return None

    @cached_property
    def _magnitudes(self) -> Sparse:
        return abs(self.wiring.model.J)

    def term_size(self) -> float:
        """The largest sum of the sizes of the terms in a row of the residual, which sets its rounding."""
        terms = self._magnitudes @ np.abs(self.messages.view().mean.T) + np.abs(self.h.T)
        return float((terms * self.weight[:, None]).max(initial=0))

    def converge(self, rule: Rule, progress: bool = False) -> str | None:
        """Iterate until the rule holds. Returns the cause if it never does."""
        self.begin()
        self.precisions_tested = self.exact or rule.tol < math.inf
        size = float((np.abs(self.h) * self.weight).max(initial=0))
        target = rule.residual_tol if rule.residual_tol is not None else rule.tol * min(size, 1)
        if size == 0 and rule.tol < math.inf:  # a warm start decays to zero, but never gets there
            target = max(target, rule.tol * min(self.residuals[0], 1))
        self.skip_residuals_above(target)
        ceiling = math.inf
        residuals, changes = _Watch(), _Watch()
        with Progress("belief propagation", show=progress) as bar:
            while True:
                k, residual = self.iteration, self.residuals[-1]
                if fault := self.fault(signs_matter=not rule.allow_indefinite):
                    return fault
                if self.messages.has_flat_belief and (self.settled or (k and self.exact)):
                    node = describe(self.wiring.nodes, int(self.messages.view().status.argmax()))
                    return (
                        f"the belief of {node} stays flat, since no factor can speak before it has heard from another"
                    )
                if ceiling == math.inf:
                    ceiling = max(GROWTH_LIMIT, PASSING_GROWTH / rule.curvature) * max(size, residual)
                stalled = residuals.has_stalled(residual, k)
                if k and changes.has_stalled(self.changes[-1], k) and self.changes[-1] <= rule.floor:
                    self.settled = True
                if k and (self.exact or self._has_crossed_forest()):
                    return self._judge_exact(rule)
                if self.changes[-1] <= rule.tol * (1 - self.damping) if k else rule.tol == math.inf and not self.exact:
                    if residual <= target:
                        return None
                    if stalled and rule.residual_tol is None and residual <= rule.floor * self.term_size():
                        return None
                # On an ill-conditioned forest the residual can pass any ceiling on its way to zero.
                if ceiling < residual < math.inf and self.wiring.leaves_first is None:
                    return f"the means diverge: the residual has grown to {residual:.3g} by iteration {k}"
                if k >= rule.max_iter:
                    change = self.changes[-1] if k else math.inf
                    return (
                        f"after max_iter={k} iterations the residual is {residual:.3g} (goal {target:.3g}) "
                        f"and the precisions change by {change:.3g} (goal {rule.tol:.3g})"
                    )
                self.step(min(residuals.steps_to(target, self.residuals), rule.max_iter - k))
                bar.advance()

    def solve_also(self, b: Floats, rule: Rule) -> Floats:
        """Solve J x = b as this run solved J x = h, and leave the run as it is."""
        size = np.abs(b * self.weight).max()
        other = Propagation(
            self.wiring, b[None] / size, schedule=self.schedule, damping=self.damping, workers=self.workers
        )
        other.exact = self.exact
        with other:
            if cause := other.converge(rule):
                raise ConvergenceError(f"the means cannot be refined: {cause}", advice=[Remedy("exact")])
        x: Floats = size * other.messages.view().mean[0]
        return x

    def correct(self, step: Floats) -> None:
        """Move a converged run's means. Its messages follow from them, since their own errors are not in step."""
        beliefs = self.messages.view()
        mean = beliefs.mean[0]
        self._anchor = Anchor(mean.copy(), step)
        mean += step
        beliefs.z[0] = self.wiring.nodes.block_diagonal(beliefs.P) @ mean
        beliefs.v[0] = self.wiring.mean_messages(beliefs.Q, self._anchor.point, step)

    def _has_crossed_forest(self) -> bool:
        """Whether undamped messages have had time to travel every path of a forest, which makes them exact."""
        all_sent = not self.damping and self.schedule != "residual"
        return all_sent and self.iteration > self.wiring.ports.shape[1] and self.wiring.leaves_first is not None

    def _judge_exact(self, rule: Rule) -> str | None:
        # With positive pivots the passes are a Cholesky solve. With others, a tiny pivot can ruin them.
        limit = rule.residual_tol
        if limit is None:
            limit = rule.tol * self.term_size() if self.worst else math.inf
        if self.residuals[-1] <= limit:
            return None
        return f"rounding leaves a residual of {self.residuals[-1]:.3g} (goal {limit:.3g})"


class Repetition(NamedTuple):
    """A synchronous run from zero messages, which gives the same bits each time."""

    wiring: Wiring
    damping: float
    weight: Floats
    workers: int | None
    unsettled: int  # the iterations that updated the precisions
    iterations: int

    def residuals(self) -> list[float]:
        with Propagation(self.wiring, damping=self.damping, weight=self.weight, workers=self.workers) as run:
            run.begin()
            for done in range(self.iterations):
                run.settled = done >= self.unsettled
                run.step(self.iterations - done)
        return run.residuals
