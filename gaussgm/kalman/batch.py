"""Some series of one system, taken through the stages of `records` on one thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, ranges
from gaussgm.kalman import records, row_smoother, smoother
from gaussgm.kalman.diffuse import SHADOWS, TALLY, take_belief
from gaussgm.kalman.filter import filter_covariances, filter_rows, take_forward, take_row_work
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.moments import Undetermined
from gaussgm.kalman.records import FOR_SMOOTHER, NOTHING, Free, Gains, Record
from gaussgm.kalman.workspace import Fields, memory_for, size_for
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import Size

# Arithmetic in one call of a kernel, between which Ctrl-C is heard.
WORK_PER_CALL = 1_000_000_000
# The row form costs about this many times the covariance form.
ROW_COST = 6
NO_GRADIENT = Gradient(*(np.zeros((0,) * axes) for axes in (3, 2, 3, 3, 2, 3, 2, 3)))


class Job(NamedTuple):
    """What all the batches of a pass share."""

    parts: Parts
    start: tuple[Floats, Floats, Floats]
    noise_roots: Floats
    sizes: tuple[int, int, int, int]  # states, sensors, correlated sensors, data sets
    compiled_sizes: tuple[Size, Size, Size, Size]
    step_work: int
    uses: int  # how many batches like this the caller expects to run
    advance: Callable[[int], None]


class Batch:
    """It writes into its own rows of y's record, which its cursors count from 0."""

    def __init__(self, job: Job, y: Floats, cursors: Fields, what: int, means: Floats, cov: Floats, cross: Floats):
        (d, p, _, sets), (mean, roots, diffuse) = job.sizes, job.start
        self._job, self._y, self.cursors, self._what = job, y, cursors, what
        kept = len(y) if what == FOR_SMOOTHER else 1
        self._record = Record(means, cov, cross, np.empty((kept, 1, p)))
        shapes = (kept, p, d), (kept, sets, p), (kept, 1, d + p)
        self._gains = Gains(np.empty(kept, np.int64), *map(np.empty, shapes))
        self._laws, self._laters = np.zeros((2, len(cursors), sets + 1 + d, d))
        self.tallies, self._diffuse = np.zeros(len(cursors), TALLY), len(diffuse)
        self._free: Free | None = None
        self.gradient, self._columns = NO_GRADIENT, 1
        if not self._diffuse:
            self._laws[:, :sets], self._laws[:, sets + 1 :] = mean, roots.T @ roots
            cursors["stage"] = cursors["earliest_switch"] == 0

    def run(self, last_stage: int) -> None:
        """Until every series is past this stage, or one has failed."""
        stages = self._filter_rows, self._filter_covariances, self._smooth_covariances, self._smooth_rows
        while (stage := min(now := set(self.cursors["stage"].tolist()))) <= last_stage and records.FAILED not in now:
            stages[stage]()

    def score(self, gradient: Gradient, columns: int) -> None:
        """After the filter, add to this gradient."""
        self.gradient, self._columns = gradient, columns
        self.run(records.SMOOTHING_ROWS)

    def _repeat(self, kernel: Any, steps: int, cost: int, *arguments: Any) -> None:
        """Call a kernel, for about this many steps, until it stops short of its budget."""
        job = self._job
        run, budget = (
            kernel.for_work(steps * cost * job.step_work * job.uses),
            1 + WORK_PER_CALL // (cost * job.step_work),
        )
        while True:
            done = run(job.parts[:], self._y, self.cursors, *arguments, budget)
            job.advance(done)
            if done < budget:
                return
            run = kernel.for_work(WORK_PER_CALL)

    def _make_room(self) -> Free:
        """For the row form, when first needed; then for the free sources of eight times as many steps."""
        (d, _, _, sets), series, old = self._job.sizes, len(self.cursors), self._free
        if old is None:
            size = series * size_for(take_belief, d, self._diffuse, sets + SHADOWS)
            self._beliefs, self._units = (np.empty(size), np.empty(size, np.int64)), np.zeros(d)
            self._weights = np.empty((len(self._gains.shared), d))
        elif not (self.tallies["free"] * (self.cursors["at"] - self.cursors["origin"] >= len(old.counts))).any():
            return old
        steps = 1 if self._what == NOTHING else 2 * self._diffuse + 1 if old is None else 8 * len(old.counts)
        shape = min(steps, len(self._record.cov)) or 1, series
        self._free = Free(
            np.zeros(shape, np.int64), np.zeros(shape, bool), np.empty((*shape, self._diffuse, 1 + SHADOWS, d))
        )
        for array, known in zip(self._free, old or ()):
            array[: len(known)] = known
        return self._free

    def _filter_rows(self) -> None:
        job, free = self._job, self._make_room()
        steps = min(int(self.cursors["earliest_switch"].sum()) + free.counts.size + job.sizes[0], len(self._y))
        if self._what == NOTHING and self._diffuse:  # nothing else would stop it if a state is never determined
            steps = len(self._y)
        state = job.start, job.noise_roots, self._units, self._beliefs, self.tallies, self._weights, free[:], self._what
        memory = memory_for(take_row_work, *job.sizes)
        self._repeat(filter_rows, steps, ROW_COST, self._laws, self._record[:], *state, memory, job.sizes[2])

    def _filter_covariances(self) -> None:
        job, state = self._job, (self._laws, self._record[:], self._gains[:], self._what)
        self._repeat(
            filter_covariances, len(self._y), 1, *state, memory_for(take_forward, *job.sizes), job.compiled_sizes
        )

    def _smooth_covariances(self) -> None:
        job, state = self._job, (self._laters, self._record[:], self._gains[:])
        if self.gradient is NO_GRADIENT:
            memory = memory_for(smoother.take_backward, *job.sizes)
            self._repeat(smoother.smooth_covariances, len(self._y), 1, *state, memory, job.compiled_sizes)
        else:
            sizes = *job.sizes[:3], self._columns
            scoring = self.gradient[:], memory_for(smoother.take_scoring, *sizes), sizes
            self._repeat(smoother.score_covariances, len(self._y), 1, *state, *scoring)

    def _smooth_rows(self) -> None:
        assert self._free is not None
        d, p, *_ = self._job.sizes
        tags = d * bool(len(self._record.cross)) if self.gradient is NO_GRADIENT else 2 * d + p
        sizes = *self._job.sizes, self._diffuse, tags, self._columns
        state = (
            self._laws,
            self._laters,
            self._record[:],
            self._job.noise_roots,
            self._units,
            np.zeros(1, TALLY),
            self._weights,
            self._free[:],
        )
        work = self.gradient[:], memory_for(row_smoother.take_merging, *sizes), sizes
        self._repeat(row_smoother.smooth_rows, int(self.cursors["switch"].sum()), ROW_COST, *state, *work)

    def rooted(self) -> Ints:
        """The rows of the record that are in row form."""
        if self._free is None:
            return np.zeros(0, np.int64)
        return ranges(self.cursors["place"], (self.cursors["switch"] - self.cursors["origin"]).clip(0))

    def undetermined(self) -> Undetermined | None:
        if self._free is None or not self._free.counts.any():
            return None
        found = steps, series = self._free.counts.nonzero()
        return Undetermined(
            self.cursors["place"][series] + steps, self._free.sources[found], self._free.doubtful[found]
        )
