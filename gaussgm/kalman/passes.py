"""The filter, the smoother, the gradient and posterior draws, on raw arrays and for any number of series."""

import functools
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats, Ints, diagonals, pointers, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.kalman import records, row_steps
from gaussgm.kalman.batch import Batch, Job
from gaussgm.kalman.diffuse import TALLY
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.moments import Moments, Undetermined, overflow
from gaussgm.kalman.start import Start
from gaussgm.kalman.workspace import Fields
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import Parts, stack
from gaussgm.runtime import Progress, Size, Team, fixed_size, split_evenly

# A system this small gets kernels of its own, with their loops unrolled, for at least this many steps.
UNROLLED_SIZE, UNROLLED_STEPS = 4, 20_000
# Series are cut into batches of about this much arithmetic, which keeps a batch's records in the cache.
WORK_PER_BATCH = 4_000_000
# From this many states on, BLAS would start threads of its own.
THREADED_STATES = 40
# The gradient is summed in this many shares, however many threads there are.
SHARES = 16
DRAWS_PER_PASS = 256
EMPTY = np.zeros((0, 0, 0))


class SeriesError(ModelError):
    """One of the series cannot be filtered.

    Attributes:
        series: Its position.
    """

    def __init__(self, message: str, series: int = 0) -> None:
        super().__init__(message)
        self.series = series


def error_for(fault: int, t: int, series: int = 0) -> SeriesError:
    if fault == row_steps.OVERFLOW:
        return SeriesError(str(overflow()), series)
    return SeriesError(
        f"y[{t}] is impossible: the system, which has no noise there, predicts another value exactly. "
        "Give it some observation_cov or process_cov",
        series,
    )


def log_likelihoods_of(tallies: Fields, diffuse: int) -> Floats:
    """Directions that nothing determines are left out of the integral, and the rest are measured at right angles."""
    if tallies["doubtful"].any():
        raise SeriesError(
            "double precision cannot tell whether y determines the diffuse start: some of its states act almost alike "
            "over these steps. Give more data or fewer states, centre any regressors, or give initial_cov as a matrix",
            int(tallies["doubtful"].argmax()),
        )
    stretch = np.where(tallies["determined"] == diffuse, tallies["log_stretch"], tallies["log_volume"])
    found: Floats = 0.0 - stretch - 0.5 * (tallies["count"] * LOG_2PI + tallies["log_det"] + tallies["squares"])
    return found


def correlated_sensors(R: Floats) -> int:
    """How many sensors must be made independent: all or none."""
    stacks = (R[:1], R) if R.shape[1] > 1 else ()
    return int(R.shape[1]) * any(np.count_nonzero(stack) > np.count_nonzero(diagonals(stack)) for stack in stacks)


def noise_roots(system: LinearDynamicalSystem, steps: int) -> Floats:
    """Square roots of the process noise, if a `noise_gain` mixes it. Rounding in G Q G' would hide its weak sources."""
    if system.noise_gain is None or system.noise_gain.shape[-1] == 1 or steps < 2:
        return EMPTY
    gain, cov = (stack(system._values, name, slice(steps - 1)) for name in ("noise_gain", "process_cov"))
    rows, d = transposed(gain @ small.square_root(cov)), system.state_dim
    rows = np.asarray(np.linalg.qr(rows, "r")) if rows.shape[1] > d else rows
    roots = np.zeros((len(rows), d, d))
    roots[:, : rows.shape[1]] = rows
    return roots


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

    def _job(self, sets: int, advance: Callable[[int], None]) -> Job:
        _, p, d = self.parts.observation.shape
        sizes = d, p, correlated_sensors(self.parts.observation_cov), sets
        compiled_sizes: tuple[Size, ...] = sizes
        if max(d, p) <= UNROLLED_SIZE and sets == 1 and len(self.y) >= UNROLLED_STEPS:
            compiled_sizes = tuple(map(fixed_size, sizes))
        work = (2 * d + 2 * p + sets) * d * d + (sizes[2] * (p + d) + 2 * d * sets) * p + 150
        return Job(
            self.parts, self.start.for_kernels(), self.noise_roots, sizes, compiled_sizes, work, self.repeats, advance
        )  # type: ignore[arg-type]

    def _cursors(self, origin: int | Ints) -> tuple[Fields, Ints, Ints]:
        """With the rows of y, and of the record, at which each series starts."""
        lengths = np.array([len(self.y)]) if self.lengths is None else self.lengths
        cursors = np.zeros(len(lengths), records.CURSOR)
        cursors["length"], cursors["origin"] = lengths, origin
        if self.row_form:
            cursors["earliest_switch"] = lengths
        return cursors, pointers(lengths), pointers(lengths - origin)

    def _run(
        self,
        what: int,
        last_stage: int,
        origin: int | Ints = 0,
        *,
        cross: bool = False,
        finish: Callable[[Batch, int], Any] = lambda batch, place: None,
    ) -> tuple[Floats, list[Any], tuple[Floats, ...]]:
        """Returns the log-likelihoods, `finish` of each batch and its place, and the record's means, cov and cross."""
        y = np.require(self.y[:, None] if self.y.ndim == 2 else self.y, requirements=["C", "W"])
        (cursors, firsts, places), d = self._cursors(origin), self.parts.observation.shape[2]
        steps = 0 if what == records.NOTHING else int(places[-1])
        record = np.empty((steps, y.shape[1], d)), np.empty((steps, d, d)), np.zeros((steps, d, d)) if cross else EMPTY
        tallies, caller = np.empty(len(cursors), TALLY), threading.get_ident()

        def run(piece: tuple[int, int]) -> Any:
            begin, end = piece
            own, rows = cursors[begin:end], slice(places[begin], places[end])
            if end > begin + 1:
                own["first"], own["place"] = firsts[begin:end] - firsts[begin], places[begin:end] - places[begin]
            batch = Batch(job, y[firsts[begin] : firsts[end]], own, what, *(array[rows] for array in record))
            batch.run(last_stage)
            tallies[begin:end] = batch.tallies
            return finish(batch, places[begin])

        def advance(steps: int) -> None:
            if threading.get_ident() == caller:
                bar.advance(steps * team.size)

        job = self._job(y.shape[1], advance)
        pieces = split_evenly(firsts, len(y) * job.step_work // WORK_PER_BATCH if len(cursors) > 1 else 1)
        job = job._replace(uses=job.uses * len(pieces))
        total = len(y) * (1 + (last_stage > records.FILTERING_COVARIANCES))
        with (
            Team(None if len(pieces) > 1 else 1, large=len(pieces) > 1 or d >= THREADED_STATES) as team,
            Progress("Kalman steps", total, show=self.progress) as bar,
        ):
            finished = team.map(run, pieces) if len(cursors) else []
        return self._log_likelihoods(cursors, tallies, len(job.start[2])), finished, record

    def _log_likelihoods(self, cursors: Fields, tallies: Fields, diffuse: int) -> Floats:
        for series in cursors["fault"].nonzero()[0].tolist():
            raise error_for(cursors["fault"][series], cursors["at"][series], series)
        for name in ("count", "squares", "log_det"):
            tallies[name] += cursors[name]
        self.count, self.squares = int(tallies["count"].sum()), float(tallies["squares"].sum())
        if not np.isfinite(self.squares):
            raise error_for(row_steps.OVERFLOW, 0, int(np.isfinite(tallies["squares"]).argmin()))
        return log_likelihoods_of(tallies, diffuse)

    def log_likelihoods(self) -> Floats:
        """One for each series."""
        return self._run(records.NOTHING, records.FILTERING_COVARIANCES)[0]

    def _moments(self, what: int, last_stage: int, origin: int | Ints, cross: bool) -> Moments:
        def finish(batch: Batch, place: int) -> tuple[Ints, Undetermined | None]:
            free = batch.undetermined()
            return batch.rooted() + place, free and free._replace(steps=free.steps + place)

        found, finished, (means, cov, crosses) = self._run(what, last_stage, origin, cross=cross, finish=finish)
        rooted = np.concatenate([np.zeros(0, np.int64), *(steps for steps, _ in finished)])
        frees = [free for _, free in finished if free]
        free = Undetermined(*map(np.concatenate, zip(*frees))) if frees else None
        if cross and free:
            self._mark_cross(crosses, free)
        exactly = replace(self, row_form=True)
        again = functools.partial(exactly._moments, what, last_stage, origin, False)
        return Moments(found, means[:, 0] if means.shape[1] == 1 else means, cov, crosses, rooted, free, again)

    def _mark_cross(self, cross: Floats, free: Undetermined) -> None:
        cursors, firsts, _ = self._cursors(0)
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
        stage = records.FILTERING_COVARIANCES
        found, batches, _ = self._run(records.FOR_SMOOTHER, stage, finish=lambda batch, place: batch)
        _, p, d = self.parts.observation.shape
        columns = p if "observation_cov" in wanted or correlated_sensors(self.parts.observation_cov) else 1
        shapes = [*(part.shape for part in self.parts), (1, d), (1, d, d)]
        skipped = [name for name in ("transition", "observation") if name not in wanted]

        def score(share: list[Batch]) -> Gradient:
            total = Gradient(*map(np.zeros, shapes))
            for batch in share:
                batch.score(total._replace(**dict.fromkeys(skipped, EMPTY)), columns)
            return total

        with Team(None if len(batches) > 1 else 1, large=len(batches) > 1 or d >= THREADED_STATES) as team:
            totals = team.map(score, [batches[k::SHARES] for k in range(min(len(batches), SHARES) or 1)])
        total = totals[0] if len(totals) == 1 else Gradient(*(np.sum(shares, 0) for shares in zip(*totals)))
        return found, total._replace(initial_mean=total.initial_mean[0], initial_cov=total.initial_cov[0])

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
