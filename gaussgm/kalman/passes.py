"""The filter, the smoother, the gradient and posterior draws, on raw arrays and for any number of series."""

import functools
import math
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats, Ints, diagonals, pointers, transposed
from gaussgm.dense import small
from gaussgm.kalman import records, row_steps
from gaussgm.kalman.batch import Batch, Job, plan_for
from gaussgm.kalman.diffuse import TALLY
from gaussgm.kalman.faults import error_for, undecided
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.moments import Moments, Undetermined
from gaussgm.kalman.sharpening import sharpen
from gaussgm.kalman.start import Start
from gaussgm.kalman.vectors import FEW
from gaussgm.kalman.workspace import Fields, large_empty
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import Parts, stack
from gaussgm.runtime import Progress, Team, fixed_size, split_evenly

# From this many steps on, a small system gets kernels of its own, with unrolled loops. They are twice as quick.
UNROLLED_STEPS = 50_000
# Series are cut into batches of about this much arithmetic, which keeps a batch's records in the cache.
WORK_PER_BATCH = 4_000_000
# From this many states on, BLAS would start threads of its own.
THREADED_STATES = 40
# The gradient is summed in this many shares, however many threads there are.
SHARES = 16
DRAWS_PER_PASS = 256
EMPTY = np.zeros((0, 0, 0))

T = TypeVar("T")


def log_likelihoods_of(totals: Fields) -> Floats:
    found: Floats = 0.0 - 0.5 * (totals["count"] * LOG_2PI + totals["log_det"] + totals["squares"])
    return found


def correlated_sensors(R: Floats) -> int:
    """How many sensors must be made independent: all or none."""
    stacks = (R[:1], R) if R.shape[1] > 1 else ()
    return int(R.shape[1]) * any(np.count_nonzero(stack) > np.count_nonzero(diagonals(stack)) for stack in stacks)


def noise_roots(system: LinearDynamicalSystem, steps: int) -> Floats:
    """Square roots of the process noise, if a `noise_gain` mixes it. Rounding in G Q G' would hide its weak sources."""
    if system.noise_gain is None or system.noise_gain.shape[-1] == 1 or steps < 2:
        return EMPTY
    return mixed_roots(*(stack(system._values, name, slice(steps - 1)) for name in ("noise_gain", "process_cov")))


def mixed_roots(gain: Floats, cov: Floats) -> Floats:
    """A square S with S'S = gain cov gain', for each entry of these stacks."""
    rows, d = transposed(gain @ small.square_root(cov)), gain.shape[1]
    rows = np.asarray(np.linalg.qr(rows, "r")) if rows.shape[1] > d else rows
    roots = np.zeros((len(rows), d, d))
    roots[:, : rows.shape[1]] = rows
    return roots


class Outcome(NamedTuple, Generic[T]):
    cursors: Fields
    tallies: Fields
    finished: list[T]  # what was kept of each batch
    record: tuple[Floats, Floats, Floats]  # means, cov and cross


@dataclass
class Passes:
    """Ways to go over y. Every series starts at step 0 of the parts.

    Attributes:
        parts: Contiguous and writable.
        start: The law of x[0].
        y: Of shape (steps, sensors), series after series, with NaN where missing.
        lengths: Those of the series, if there are several.
        progress: Whether slow work shows a bar.
        repeats: How many passes like this the caller expects to make. It decides when compiling repays.
        row_form: Whether to use it at every step, and not only where the covariance form would lose digits.
        noise_roots: If given, an S with S'S = process_cov for each of its entries, for the row form.
        count: After a pass, how many readings had a prediction whose variance was finite and not 0.
        squares: After a pass, the sum of their squared errors over those variances.
    """

    parts: Parts
    start: Start
    y: Floats
    lengths: Ints | None = None
    progress: bool = False
    repeats: int = 1
    row_form: bool = False
    noise_roots: Floats = field(default_factory=lambda: EMPTY)
    count: int = 0
    squares: float = 0.0

    @classmethod
    def of(cls, system: LinearDynamicalSystem, y: Floats, lengths: Ints | None = None, progress: bool = False) -> Self:
        steps = len(y) if lengths is None else int(lengths.max(initial=0))
        return cls(system._parts(steps), Start.of(system), y, lengths, progress, noise_roots=noise_roots(system, steps))

    def _cursors(self, origin: int | Ints) -> Fields:
        cursors = np.zeros(1 if self.lengths is None else len(self.lengths), records.CURSOR)
        cursors["length"], cursors["origin"] = len(self.y) if self.lengths is None else self.lengths, origin
        if self.lengths is not None:
            cursors["first"], cursors["place"] = pointers(self.lengths)[:-1], pointers(self.lengths - origin)[:-1]
        if self.row_form:
            cursors["earliest_switch"] = cursors["length"]
        return cursors

    def _run(
        self, what: int, last_stage: int, finish: Callable[[Batch, int], T], origin: int | Ints = 0, cross: bool = False
    ) -> Outcome[T]:
        """`finish` gets each batch, and the row of the record at which that starts."""
        y = self.y[:, None] if self.y.ndim == 2 else self.y
        y = y if y.flags.c_contiguous and y.flags.writeable else y.copy()
        (_, p, d), sets, cursors = self.parts.observation.shape, y.shape[1], self._cursors(origin)
        plan = plan_for(d, p, correlated_sensors(self.parts.observation_cov), sets)
        unrolled = len(y) >= UNROLLED_STEPS and max(d, p) <= FEW and sets == 1
        sizes = tuple(map(fixed_size, plan.sizes)) if unrolled else plan.sizes
        job = Job(
            self.parts[:],
            self.start.for_kernels(),
            self.noise_roots,
            plan,
            sizes,
            self.repeats,
            None,
            self.start.resumed,
        )
        steps = 0 if what == records.NOTHING else len(y) - sum(cursors["origin"].tolist())
        record = np.empty((steps, sets, d)), large_empty(steps, d, d), np.zeros((steps, d, d)) if cross else EMPTY
        if len(y) * plan.step_work < WORK_PER_BATCH and d < THREADED_STATES and len(cursors):
            batch = Batch(job, y, cursors, what, *record)
            batch.run(last_stage)
            outcome = Outcome(cursors, batch.tallies, [finish(batch, 0)], record)
        else:
            outcome = self._run_in_batches(
                job, y, Outcome(cursors, np.empty(len(cursors), TALLY), [], record), what, last_stage, finish
            )
        self.count, self.squares = sum(cursors["count"].tolist()), sum(cursors["squares"].tolist())
        if np.count_nonzero(cursors["fault"]):
            series = int(cursors["fault"].nonzero()[0][0])
            raise error_for(cursors["fault"][series], cursors["at"][series], series)
        if not math.isfinite(self.squares):
            raise error_for(row_steps.OVERFLOW, 0, int(np.isfinite(cursors["squares"]).argmin()))
        return outcome

    def _run_in_batches(
        self, job: Job, y: Floats, whole: Outcome[T], what: int, last_stage: int, finish: Callable[[Batch, int], T]
    ) -> Outcome[T]:
        cursors, caller = whole.cursors, threading.get_ident()
        firsts, places = np.append(cursors["first"], len(y)), np.append(cursors["place"], len(whole.record[0]))
        count = min(len(cursors), len(y) * job.plan.step_work // WORK_PER_BATCH)
        pieces = split_evenly(firsts, count) if len(cursors) else []

        def run(piece: tuple[int, int]) -> T:
            begin, end = piece
            own, rows = cursors[begin:end], slice(places[begin], places[end])
            own["first"] -= firsts[begin]
            own["place"] -= places[begin]
            batch = Batch(job, y[firsts[begin] : firsts[end]], own, what, *(array[rows] for array in whole.record))
            batch.run(last_stage)
            whole.tallies[begin:end] = batch.tallies
            return finish(batch, places[begin])

        def advance(steps: int) -> None:
            if threading.get_ident() == caller:
                bar.advance(steps * team.size)

        job = job._replace(uses=job.uses * len(pieces), advance=advance, alone=len(cursors) == 1)
        total = len(y) * (1 + (last_stage > records.FILTERING_COVARIANCES))
        team = Team(None if len(pieces) > 1 else 1, large=len(pieces) > 1 or job.plan.sizes[0] >= THREADED_STATES)
        with team, Progress("Kalman steps", total, show=self.progress) as bar:
            return whole._replace(finished=team.map(run, pieces))

    def _log_likelihoods(self, outcome: Outcome[T]) -> Floats:
        if np.count_nonzero(outcome.tallies["doubtful"]):
            raise undecided(int(outcome.tallies["doubtful"].argmax()))
        return log_likelihoods_of(outcome.cursors)

    def log_likelihoods(self) -> Floats:
        """One for each series. Directions of a diffuse start that nothing determines are left out of the integral."""
        return self._log_likelihoods(
            self._run(records.NOTHING, records.FILTERING_COVARIANCES, lambda batch, place: None)
        )

    def _of_one(self, y: Floats) -> Floats:
        return replace(self, y=y, lengths=None).log_likelihoods()

    def _moments(self, what: int, last_stage: int, origin: int | Ints, cross: bool) -> Moments:
        def finish(batch: Batch, place: int) -> tuple[Ints, Undetermined | None]:
            free = batch.undetermined()
            return batch.rooted() + place, free and free._replace(steps=free.steps + place)

        outcome = self._run(what, last_stage, finish, origin, cross)
        (means, cov, crosses), frees = outcome.record, [free for _, free in outcome.finished if free]
        rooted = np.concatenate([np.zeros(0, np.int64), *(steps for steps, _ in outcome.finished)])
        free = Undetermined(*map(np.concatenate, zip(*frees))) if frees else None
        if cross and free:
            self._mark_cross(crosses, free)
        again = functools.partial(replace(self, row_form=True)._moments, what, last_stage, origin, False)
        means = means[:, 0] if means.shape[1] == 1 else means
        moments = Moments(log_likelihoods_of(outcome.cursors), means, cov, crosses, rooted, free, again)
        tallies = outcome.tallies
        if np.count_nonzero(tallies["shaken"] | tallies["stale"] | outcome.cursors["blurred"]):
            sharpen(
                moments, outcome.cursors, tallies, what, self.parts, self.noise_roots, self.start, self.y, self._of_one
            )
        self._log_likelihoods(outcome)
        return moments

    def _mark_cross(self, cross: Floats, free: Undetermined) -> None:
        cursors = self._cursors(0)
        firsts = cursors["first"]
        series = np.searchsorted(firsts, free.steps, "right") - 1
        t, A = free.steps - firsts[series], self.parts.transition
        moving = t + 1 < cursors["length"][series]
        if moving.any():
            free = Undetermined(*(array[moving] for array in free))
            free.mark(cross, free.loadings(), free._replace(steps=t[moving]).loadings(A))

    def filter(self, predicted: bool = False, origin: int | Ints = 0) -> Moments:
        """The filtered or the predicted laws, from step `origin` of each series on."""
        what = records.PREDICTED if predicted else records.FILTERED
        return self._moments(what, records.FILTERING_COVARIANCES, origin, False)

    def smooth(self, cross: bool = False) -> Moments:
        return self._moments(records.FOR_SMOOTHER, records.SMOOTHING_ROWS, 0, cross)

    def gradient(self, wanted: Collection[str] = ()) -> tuple[Floats, Gradient]:
        """The log-likelihoods, and the gradient of their sum.

        Args:
            wanted: Which of "transition", "observation" and "observation_cov" (off its diagonal) to find as well.
                They cost more than the rest, and are otherwise left at 0.
        """
        outcome = self._run(records.FOR_SMOOTHER, records.FILTERING_COVARIANCES, lambda batch, place: batch)
        found, batches = self._log_likelihoods(outcome), outcome.finished
        _, p, d = self.parts.observation.shape
        columns = p if "observation_cov" in wanted or correlated_sensors(self.parts.observation_cov) else 1
        shapes = [*(part.shape for part in self.parts), (1, d), (1, d, d)]

        def score(share: list[Batch]) -> list[Floats]:
            total = list(map(np.zeros, shapes))
            A, C = (total[k] if Gradient._fields[k] in wanted else EMPTY for k in (0, 3))
            for batch in share:
                batch.score(Gradient._make([A, *total[1:3], C, *total[4:]]), columns)
            return total

        if len(batches) < 2 and d < THREADED_STATES:
            total = score(batches)
        else:
            with Team() as team:
                totals = team.map(score, [batches[k::SHARES] for k in range(min(len(batches), SHARES) or 1)])
            total = [np.sum(shares, 0) for shares in zip(*totals)]
        return found, Gradient._make([*total[:6], total[6][0], total[7][0]])

    def deviations(self, n: int, rng: np.random.Generator) -> Floats:
        """`n` paths from the posterior of one series, less its mean, of shape (n, steps, d).

        Each is the smoothed mean of a system whose offsets are a draw of its noises, and whose y is 0. The states
        themselves are never simulated, so they may be unstable or vague.
        """
        (steps, p), d, parts = self.y.shape, len(self.start.diffuse), self.parts
        paths, roots = np.empty((n, steps, d)), [transposed(small.square_root(cov)) for cov in parts[2::3]]
        roots[0] = self.noise_roots if len(self.noise_roots) else roots[0]
        for first in range(0, n if steps else 0, DRAWS_PER_PASS):
            sets = max(min(DRAWS_PER_PASS, n - first), 2)
            mean = rng.standard_normal((sets, self.start.root.shape[1])) @ self.start.root.T
            shift = rng.standard_normal((steps - 1, sets, d)) @ roots[0]
            y = rng.standard_normal((steps, sets, p)) @ roots[1] + 0 * self.y[:, None]
            shaken = parts._replace(shift=shift.reshape(steps - 1, sets * d), offset=np.zeros((1, p)))
            means = replace(self, parts=shaken, start=self.start._replace(mean=mean), y=y).smooth().mean
            paths[first : first + sets] = means.swapaxes(0, 1)[: n - first]
        return paths
