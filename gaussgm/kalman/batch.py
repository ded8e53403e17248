"""Some series of one system, taken through the stages of `records` on one thread."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, ranges
from gaussgm.kalman import records, spans
from gaussgm.kalman.diffuse import SHADOWS, TALLY, take_belief
from gaussgm.kalman.filter import filter_covariances, take_forward
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.moments import Undetermined
from gaussgm.kalman.records import FOR_SMOOTHER, NOTHING, Free
from gaussgm.kalman.row_filter import filter_rows, take_row_work
from gaussgm.kalman.row_smoother import smooth_rows, take_merging
from gaussgm.kalman.scoring import score_covariances, take_scoring
from gaussgm.kalman.smoother import smooth_covariances, take_backward
from gaussgm.kalman.workspace import Fields, new_memory, size_for
from gaussgm.runtime import Size, Team

# Arithmetic in one call of a kernel, between which Ctrl-C is heard.
WORK_PER_CALL = 500_000_000


class Plan(NamedTuple):
    """What follows from the sizes of a job."""

    sizes: tuple[int, int, int, int]  # states, sensors, correlated sensors, data sets
    memory: int  # enough for either filter, and for the smoother in covariance form
    step_work: int  # the arithmetic of one step
    covariance_cost: int  # the microseconds that a step of one pass takes as Python
    row_cost: int


@functools.lru_cache(256)
def plan_for(d: int, p: int, correlated: int, sets: int) -> Plan:
    memory = max(size_for(layout, d, p, correlated, sets) for layout in (take_row_work, take_forward, take_backward))
    work = (2 * d + 2 * p + sets) * d * d + (correlated * (p + d) + 2 * d * sets) * p + 150
    covariance_cost = 30 + d + d**3 // 2000 + (10 + 4 * sets + 4 * correlated) * p + 3 * sets
    return Plan(
        (d, p, correlated, sets), memory, work, covariance_cost, (100 + 20 * d * (d + p) + d**3 // 2) * (1 + sets // 8)
    )


class Job(NamedTuple):
    """What all the batches of a pass share."""

    parts: tuple[Floats, ...]
    start: tuple[Floats, Floats, Floats]
    noise_roots: Floats
    plan: Plan
    sizes: tuple[Size, ...]  # the plan's, which may be fixed at compile time
    uses: int  # how many batches like this the caller expects to run
    advance: Callable[[int], None] | None
    resumed: tuple[Floats, Fields] | None
    alone: bool = False  # whether it is one long series, which has the threads to itself


class Batch:
    """It writes into its own rows of y's record, which its cursors count from 0."""

    def __init__(self, job: Job, y: Floats, cursors: Fields, what: int, means: Floats, cov: Floats, cross: Floats):
        (d, _, _, sets), (mean, roots, free) = job.plan.sizes, job.start
        self._job, self._y, self.cursors, self._what, self._diffuse = job, y, cursors, what, len(free)
        self._laws, self.tallies = np.zeros((len(cursors), sets + 1 + d, d)), np.zeros(len(cursors), TALLY)
        self._allocate(means, cov, cross)
        self._free: Free | None = None
        self._gradient: tuple[Floats, ...] | None = None
        self._columns = 1
        if not self._diffuse:
            self._laws[:, :sets], self._laws[:, sets + 1 :] = mean, roots.T @ roots
            cursors["stage"] = cursors["earliest_switch"] == 0

    def _allocate(self, means: Floats, cov: Floats, cross: Floats) -> None:
        """What the covariance form writes, beside these results."""
        (d, p, _, sets), kept = self._job.plan.sizes, len(self._y) if self._what == FOR_SMOOTHER else 1
        self._record = means, cov, cross, np.empty((kept, 1, p))
        shapes = (kept, p, d), (kept, sets, p), (kept, 1, d + p)
        self._gains = np.empty(kept, np.int64), *map(np.empty, shapes)
        self._laters, self._memory = np.empty_like(self._laws), new_memory(self._job.plan.memory)

    def run(self, last_stage: int) -> None:
        """Until every series is past this stage, or one has failed."""
        smoothing = self._job.alone and last_stage > records.FILTERING_COVARIANCES and self._gradient is None
        forwards = self._smooth_in_spans if smoothing else self._filter_covariances
        stages = self._filter_rows, forwards, self._smooth_covariances, self._smooth_rows
        now = self.cursors["stage"]
        while records.FAILED < (stage := now[0] if len(now) == 1 else now.min()) <= last_stage:
            stages[stage]()

    def score(self, gradient: Gradient, columns: int) -> None:
        """After the filter, add to this gradient. `columns` are those of the sensors' D."""
        self._gradient, self._columns = gradient[:], columns
        self.run(records.SMOOTHING_ROWS)

    def _repeat(self, kernel: Any, steps: int, cost: int, *arguments: Any) -> None:
        """Call a kernel until it stops short of its budget. If `steps` proves too few, the estimate grows."""
        job = self._job
        while True:
            budget = 1 + min(2 * steps, WORK_PER_CALL // job.plan.step_work)
            done = kernel.for_work(steps * cost * job.uses)(job.parts, self._y, self.cursors, *arguments, budget)
            if job.advance:
                job.advance(done)
            if done < budget:
                return
            steps = min(4 * steps + 1, len(self._y))

    def _make_room(self) -> Free:
        """For the row form, when first needed; then for the free sources of eight times as many steps."""
        (d, _, _, sets), series, old = self._job.plan.sizes, len(self.cursors), self._free
        if old is None:
            size = series * size_for(take_belief, d, self._diffuse, sets)
            self._beliefs, self._units = (np.empty(size), np.empty(size, np.int64)), np.zeros(d)
            self._weights = np.empty((len(self._gains[0]), d))
        elif not (self.tallies["free"] * (self.cursors["at"] - self.cursors["origin"] >= len(old.counts))).any():
            return old
        steps = 1 if self._what == NOTHING else 2 * self._diffuse + 1 if old is None else 8 * len(old.counts)
        shape = min(steps, len(self._record[0])) or 1, series
        sources = np.empty((*shape, self._diffuse, 1 + SHADOWS, d))
        self._free = Free(np.zeros(shape, np.int64), np.zeros(shape, bool), sources)
        for array, known in zip(self._free, old or ()):
            array[: len(known)] = known
        return self._free

    def _filter_rows(self) -> None:
        job, cursors, first = self._job, self.cursors, self._free is None
        steps = len(cursors) * (self._diffuse + 1)
        if not (first and self._diffuse):
            ahead = np.minimum(cursors["earliest_switch"], cursors["length"]) - cursors["at"]
            steps += int(ahead.clip(0) @ (cursors["stage"] == records.FILTERING_ROWS))
        free = self._make_room()[:]
        if job.resumed and cursors["at"][0] == 0:
            self._beliefs[0][:], self.tallies[:] = job.resumed
        state = job.start, job.noise_roots, self._units, self._beliefs, self.tallies, self._weights, free, self._what
        self._repeat(
            filter_rows, steps, job.plan.row_cost, self._laws, self._record, *state, self._memory, job.plan.sizes[2]
        )

    def _covariance_work(self) -> tuple[int, int]:
        """How many steps are in covariance form, and the cost of each."""
        rows = 0 if self._free is None else sum(self.cursors["switch"].tolist())
        return len(self._y) - rows, self._job.plan.covariance_cost

    def _filter_covariances(self) -> None:
        state = self._laws, self.tallies, self._record, self._gains, self._what
        self._repeat(filter_covariances, *self._covariance_work(), *state, self._memory, self._job.sizes)

    def _smooth_covariances(self) -> None:
        work, state = self._covariance_work(), (self._laters, self._record, self._gains)
        if self._gradient is None:
            self._repeat(smooth_covariances, *work, *state, self._memory, self._job.sizes)
        else:
            sizes = *self._job.plan.sizes[:3], self._columns
            memory = new_memory(size_for(take_scoring, *sizes))
            self._repeat(score_covariances, *work, *state, self._gradient, memory, sizes)

    def _smooth_in_spans(self) -> None:
        """Both passes in covariance form, if threads would gain. Otherwise just the filter."""
        job, (steps, cost) = self._job, self._covariance_work()
        shares, kernels = (
            spans.shares_for(job.parts[0], job.plan.sizes[1], steps),
            (filter_covariances, smooth_covariances),
        )
        if len(shares) < 2 or not all(kernel.compiles_for(steps * cost * job.uses) for kernel in kernels):
            self._filter_covariances()
            return
        cursors = spans.cut(self.cursors[0], shares)

        def smooth(k: int) -> None:
            try:
                copy.copy(self).smooth_span(cursors[k : k + 1], k > 0)
            except BaseException:  # such as Ctrl-C; the other threads stop at their next call
                cursors["stage"] = records.FAILED
                raise

        with Team() as team:
            team.map(smooth, range(len(cursors)))
        spans.join(self.cursors, cursors)

    def smooth_span(self, cursors: Fields, later: bool) -> None:
        """For a shallow copy of a batch. Only the earliest span leaves its work where the row form will look."""
        self.cursors = cursors
        if later:
            self._allocate(*self._record[:3])
        self._filter_covariances()
        if later:
            cursors["switch"] = cursors["before"]
        self._smooth_covariances()

    def _smooth_rows(self) -> None:
        assert self._free is not None
        job, (d, p, *_) = self._job, self._job.plan.sizes
        tags = d * bool(len(self._record[2])) if self._gradient is None else 2 * d + p
        sizes, steps = (*job.plan.sizes, self._diffuse, tags, self._columns), sum(self.cursors["switch"].tolist())
        filtered = self._laws, self._laters, self._record, job.noise_roots, self._units, self._weights, self._free[:]
        work = np.zeros(1, TALLY), self._gradient, new_memory(size_for(take_merging, *sizes)), sizes
        self._repeat(smooth_rows, steps, 2 * job.plan.row_cost, *filtered, *work)

    def rooted(self) -> Ints:
        """The rows of the record that are in row form."""
        if self._free is None:
            return np.zeros(0, np.int64)
        return ranges(self.cursors["place"], np.maximum(self.cursors["switch"] - self.cursors["origin"], 0))

    def undetermined(self) -> Undetermined | None:
        if self._free is None or not self._free.counts.any():
            return None
        found = steps, series = self._free.counts.nonzero()
        places = self.cursors["place"][series] + steps
        return Undetermined(places, self._free.sources[found], self._free.doubtful[found])
