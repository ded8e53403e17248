"""Driving the Kalman kernels, and folding the unknown start back into what they record."""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.kalman import kalman_state
from gaussgm.kalman import smoother as smoothing
from gaussgm.kalman import steps as kalman_steps
from gaussgm.kalman.kalman_state import Belief, Parts, Record
from gaussgm.kalman.start import first_belief
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.runtime import Progress, Size, Team, fixed_size

UNROLLED_SIZE, UNROLLED_STEPS = 4, 5000
WORK_PER_CALL = 200_000_000
NO_RECORD = Record(*[np.zeros((0, 0, 0))] * len(Record._fields))


class Moments(NamedTuple):
    """States over time: N(means, cov), plus loadings on independent unknowns for the first len(loadings) steps."""

    means: Floats  # (steps, data sets, d)
    cov: Floats
    loadings: Floats  # (loaded steps, k, d)
    unknown_means: Floats  # (loaded steps or 1, k, data sets)
    unknown_variances: Floats  # (loaded steps or 1, k, 1); inf where nothing is known
    sensitivity: Floats

    def _known_variances(self) -> Floats:
        return np.where(np.isinf(self.unknown_variances), 0.0, self.unknown_variances)

    def _free_loadings(self, C: Floats | None = None) -> Floats:
        """Loadings on the unknowns that nothing determines, cleared of rounding, for the steps that have any."""
        free = np.isinf(self.unknown_variances)
        count = len(self.loadings) if free[-1:].any() else int(free.any((1, 2)).sum())
        loadings, weight = self.loadings[:count] * free[:count], self.sensitivity
        largest = (np.abs(loadings) * weight).max(-1, keepdims=True)
        terms = np.where(weight > 0, largest / np.where(weight > 0, weight, 1), np.abs(loadings))
        if C is not None:
            loadings, terms = loadings @ transposed(C[:count]), terms @ np.abs(transposed(C[:count]))
        return np.where(np.abs(loadings) > kalman_state.ZERO_LOADING * terms, loadings, 0.0)

    def _fold(self, means: Floats, cov: Floats, C: Floats | None) -> tuple[Floats, Floats]:
        count = len(self.loadings)
        if count:
            loadings = self.loadings if C is None else self.loadings @ transposed(C[:count])
            means[:count] += transposed(self.unknown_means) @ loadings
            scaled = loadings * np.sqrt(self._known_variances())
            cov[:count] = small.symmetric_part(cov[:count] + transposed(scaled) @ scaled)
        if not math.isfinite(means.sum() + cov[-1:].sum() + cov[:count].sum()):
            raise overflow()
        if count:
            free = self._free_loadings(C)
            _mark_infinite(cov, free, free)
        return means, cov

    def states(self) -> tuple[Floats, Floats]:
        """The states' means and covariances. Overwrites this record's own."""
        return self._fold(self.means, self.cov, None)

    def observations(self, parts: Parts, origin: int = 0) -> tuple[Floats, Floats]:
        """The law of observation x + offset + noise."""
        C, offset, R = (part[origin:] if len(part) > 1 else part for part in parts[3:])
        cov = small.symmetric_part(C @ self.cov @ transposed(C))
        own = np.arange(cov.shape[-1])
        cov[:, own, own] = cov[:, own, own].clip(0)
        return self._fold(self.means @ transposed(C) + offset[:, None], cov + R, C)

    def cross_covariances(self, cross: Floats) -> Floats:
        if len(self.loadings) > 1:
            cross[: len(self.loadings) - 1] += transposed(self.loadings[:-1]) @ (
                self._known_variances() * self.loadings[1:]
            )
            free = self._free_loadings()
            _mark_infinite(cross, free[:-1], free[1:])
        return cross


def _mark_infinite(cov: Floats, left: Floats, right: Floats) -> None:
    shared = transposed(left) @ right
    np.copyto(cov[: len(shared)], np.copysign(np.inf, shared), where=shared != 0)


def overflow() -> ModelError:
    return ModelError(
        "the states overflow float64: the system is unstable in a direction that y does not hold in check"
    )


def spare_for(belief: Belief, sensors: int) -> Floats:
    return np.empty((kalman_state.SPARE_MATRICES, (max(*belief.means.shape, sensors) + 1) ** 2))


def step_work(belief: Belief, sensors: int) -> int:
    rows, d = len(belief.means), len(belief.cov)
    return 3 * (d + sensors) ** 2 * (d + rows) + 150


def _is_noisy(parts: Parts) -> bool:
    """Whether every observation has noise, so that no variance can truly fall to zero."""
    return bool(
        np.linalg.eigvalsh(checks.unit_diagonal(parts.observation_cov)[0]).min() > checks.SEMIDEFINITE_TOLERANCE
    )


def _out_of_digits(t: int) -> ModelError:
    return ModelError(
        f"at step {t} a variance falls so far that it has no digits left. Give a very long gap as one step with its "
        'own transition and process_cov, lower a huge process_cov, or start a new series with initial_cov="diffuse"'
    )


def require_sound(parts: Parts, belief: Belief, impossible: int) -> None:
    """Turn what the filter reports into errors."""
    totals = belief.totals
    if not math.isfinite(totals[kalman_state.LOG_LIKELIHOOD]):
        raise overflow()
    if totals[kalman_state.UNRESOLVED] >= 0:
        t = int(totals[kalman_state.UNRESOLVED])
        totals[kalman_state.UNRESOLVED] = -1
        if _is_noisy(parts):
            if not np.abs(belief.cov).max() < 1e300:
                raise overflow()
            raise _out_of_digits(t)
    if totals[kalman_state.VANISHED]:
        raise ModelError(
            "a diffuse state dies away to nothing before any observation determines it. Give it a covariance or a "
            '"stationary" start, or leave out the gap at the start of y'
        )
    if impossible >= 0:
        raise ModelError(
            f"y[{impossible}] is impossible: the system, which has no noise there, predicts another value exactly. "
            "Give it some observation_cov or process_cov"
        )


def log_likelihood(belief: Belief) -> float:
    total, k = float(belief.totals[kalman_state.LOG_LIKELIHOOD]), len(belief.start)
    known = belief.start[belief.start[:, -1] < np.inf, :k]
    # Directions that nothing determines are left out of the integral; the rest are measured at right angles.
    return total if len(known) in (0, k) else total - float(np.log(np.linalg.svdvals(known)).sum())


def new_record(belief: Belief, length: int, data_sets: int, sensors: int, what: int) -> Record:
    if what == kalman_state.NOTHING:
        return NO_RECORD
    # The operating system backs a page only when it is written, and loadings seldom last long.
    k, d, smoothed = len(belief.start), len(belief.cov), length * (what == kalman_state.FOR_SMOOTHER)
    return Record(
        means=np.empty((length, data_sets, d)),
        cov=np.empty((length, d, d)),
        loadings=np.empty((length, k, d)),
        start=np.empty((length - smoothed, k, 2)),
        whitened=np.zeros((smoothed, 2 * sensors, d)),
        errors=np.zeros((smoothed, data_sets, sensors)),
        loading_errors=np.zeros((smoothed, k, sensors)),
    )


def filtered_moments(belief: Belief, record: Record) -> Moments:
    count = int(belief.totals[kalman_state.LOADED_STEPS])
    start = record.start[:count]
    return Moments(
        record.means, record.cov, record.loadings[:count], start[..., :1], start[..., 1:], belief.sensitivity
    )


class Pass:
    """One run over y, of shape (steps, data sets, sensors). Data sets share the first one's missing entries."""

    def __init__(self, system: LinearDynamicalSystem, y: Floats, progress: bool = False) -> None:
        self._y, self._progress = np.ascontiguousarray(y), progress
        length, data_sets, sensors = y.shape
        self.parts = system._parts(length)
        self.belief = first_belief(system, self.parts, data_sets)
        self._spare, self._step_work = spare_for(self.belief, sensors), step_work(self.belief, sensors)
        unrolled = max(system.state_dim, sensors) <= UNROLLED_SIZE and length >= UNROLLED_STEPS
        self._sizes: tuple[Size, Size] = (system.state_dim, sensors)
        if unrolled:
            self._sizes = fixed_size(system.state_dim), fixed_size(sensors)

    def _spans(self, begin: int, end: int) -> list[tuple[int, int]]:
        stride = 1 + WORK_PER_CALL // self._step_work
        return [(first, min(first + stride, end)) for first in range(begin, end, stride)]

    def _one_thread(self) -> Team:
        return Team(1, large=len(self.belief.cov) + self._y.shape[2] > 40)

    def _filter(self, what: int, begin: int, end: int) -> Record:
        record = new_record(self.belief, end - begin, self._y.shape[1], self._y.shape[2], what)
        run = kalman_steps.run_filter.for_work(self._step_work * (end - begin))
        arguments = self.parts, self._y[begin:], self.belief, record, what, self._spare, *self._sizes, begin
        with self._one_thread(), Progress("filtering", end - begin, show=self._progress) as bar:
            for first, last in self._spans(begin, end):
                require_sound(self.parts, self.belief, run(*arguments, first, last, len(self._y) - 2))
                bar.advance(last - first)
        return record

    def log_likelihood(self) -> float:
        self._filter(kalman_state.NOTHING, 0, len(self._y))
        return log_likelihood(self.belief)

    def filter(self, what: int = kalman_state.FILTERED, origin: int = 0) -> Moments:
        """The moments from step `origin` on."""
        self._filter(kalman_state.NOTHING, 0, origin)
        return filtered_moments(self.belief, self._filter(what, origin, len(self._y)))

    def smooth(self, *, cross: bool = False) -> tuple[Moments, Floats]:
        """The smoothed moments and, if asked for, Cov(x[t], x[t + 1]) given the unknowns."""
        length, belief = len(self._y), self.belief
        record = self._filter(kalman_state.FOR_SMOOTHER, 0, length)
        count, k = int(belief.totals[kalman_state.LOADED_STEPS]), len(belief.start)
        carried = np.zeros((4, self._spare.shape[1]))
        crosses = np.empty((max(length - 1, 0) * cross, *belief.cov.shape))
        run = smoothing.run_smoother.for_work(self._step_work * length)
        arguments = self.parts, record, belief.start, count, carried, crosses, self._spare, *self._sizes
        with self._one_thread(), Progress("smoothing", length, show=self._progress) as bar:
            for first, last in reversed(self._spans(0, length)):
                if (t := run(*arguments, first, last)) >= 0 and _is_noisy(self.parts):
                    raise _out_of_digits(t)
                bar.advance(last - first)
        unknowns = belief.start[None, :, k:-1], belief.start[None, :, -1:]
        return Moments(record.means, record.cov, record.loadings[:count], *unknowns, belief.sensitivity), crosses
