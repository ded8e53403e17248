"""Solving a problem by the Cholesky factor of its J, where the condition of J allows."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Bools, Floats, Ints, Sparse
from gaussgm.core.tolerances import EPSILON, MAGNIFICATION, MEAN_ERROR
from gaussgm.dense import pairs
from gaussgm.sparse import definiteness, densities, patterns
from gaussgm.sparse.plan import Job
from gaussgm.sparse.posterior import Posterior
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.residuals import long_residual
from gaussgm.sparse.wide import LowRank, pinned

# Each step gains eight digits at least, and a long mean has 32.
REFINEMENTS = 4


class TooStiff(Exception):
    """Cholesky would lose too many digits. The problem's own rows have to say whether it is valid."""


def _has_tight_pair(J: Sparse, variances: Floats) -> bool:
    """Whether two variables alone make the condition too large, which spares factoring J to find that out."""
    if not variances.max(initial=0) > MAGNIFICATION * variances.min(initial=np.inf):
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = patterns.scaled(J, 1 / np.sqrt(np.abs(J.diagonal()))).data
    return bool(np.count_nonzero(np.abs(correlations) > 1 - 1 / MAGNIFICATION) > J.shape[0])


class Mild(Posterior):
    """The `wide` rows stay out of J, and come in as a `LowRank` correction. No other row is exact.

    `by_rows` solves the same problem another way, for covariances that the correction would cancel.
    """

    def __init__(
        self, problem: Problem, job: Job, wide: Bools, J: Sparse | None, by_rows: Callable[[], Posterior]
    ) -> None:
        self._problem, self._by_rows = problem, by_rows
        self._low_rank: LowRank | None = None
        self._wide, potential = np.flatnonzero(wide), problem.potential
        self._centre = np.zeros(problem.A.shape[1]) if potential is None else potential.centre
        if not len(problem.z) and potential is not None:
            # J is all that is known, so no other method could do better.
            self._factor, self._offset = definiteness.factor_and_solve(potential.J, potential.h, job)
            self._pull, self._misfits = np.zeros(len(potential.h)), problem.z
        else:
            self._solve(job, wide, J)
        self.mean, self.residuals = self._centre + self._offset, self._misfits

    def _solve(self, job: Job, wide: Bools, J: Sparse | None) -> None:
        problem = self._problem
        # An infinite variance leaves a row out of the gradient.
        self._narrow_variances = np.where(wide, np.inf, problem.variances)
        if wide.any():
            J = densities.information(densities.with_rows(problem, np.flatnonzero(~wide)))[1]
            J, pins, pin_precisions = pinned(J, B := problem.A[self._wide])
        elif J is None:
            J = densities.information(problem)[1]
        if _has_tight_pair(J, problem.variances[~wide]):
            raise TooStiff
        self._offset, multipliers = np.zeros(len(self._centre)), np.zeros(len(self._wide))
        self._measure()
        attempt = definiteness.try_cholesky(J, self._gradient(multipliers), job)
        if attempt is None or not attempt.condition < MAGNIFICATION:
            raise TooStiff
        self._factor, step, condition, _ = attempt
        root = np.sqrt(J.diagonal())
        if wide.any():
            try:
                self._low_rank = LowRank(attempt.factor, B, problem.variances[wide], pins, pin_precisions)
            except np.linalg.LinAlgError:
                raise TooStiff from None
            condition = max(condition + self._low_rank.unpinned_condition(root), self._low_rank.condition)
            if not condition < MAGNIFICATION:
                raise TooStiff
        self._refine(step, root, condition)

    def _refine(self, step: Floats, root: Floats, condition: float) -> None:
        """Take steps x += inv(J) A'(z - A x) / variances, in which only the residuals need be precise."""
        problem, wide = self._problem, self._wide
        offset, multipliers = (np.zeros(len(step)), np.zeros(len(step))), np.zeros(len(wide))
        for turn in range(REFINEMENTS):
            if turn:
                step = self._factor.solve(self._gradient(multipliers)[None])[0]
            terms = np.abs(step * root).max(initial=0) + np.abs(self._centre * root).max(initial=0) * (turn == 0)
            if self._low_rank is not None:
                misfits = self._misfits[wide] - problem.variances[wide] * multipliers
                step, change = self._low_rank.corrected(step, misfits)
                multipliers = multipliers + change
            terms += np.abs(step * root).max(initial=0)
            offset = pairs.plus(offset, (step, np.zeros(len(step))))
            self._offset = offset[0]
            # Rounding changes each row of a unit-diagonal J x = h by EPSILON times its terms.
            good = EPSILON * terms * math.sqrt(condition * len(step)) < MEAN_ERROR
            self._measure(None if good and turn == 0 else offset[1])
            if good:
                break
        self._misfits[wide] = problem.variances[wide] * multipliers

    def _measure(self, low: Floats | None = None) -> None:
        """Find the rows' residuals and the potential's gradient: precisely, if the offset's low part is given."""
        problem, potential = self._problem, self._problem.potential
        if low is None:
            self._misfits = problem.z - problem.A @ (self._centre + self._offset)
            if potential is not None:
                self._pull = potential.h - potential.J @ self._offset
            return
        x = pairs.plus((self._offset, low), (self._centre, np.zeros(len(low))))
        self._misfits = long_residual(problem.z, problem.A, pairs.interleaved(*x))[::2]
        if potential is not None:
            self._pull = long_residual(potential.h, potential.J, pairs.interleaved(self._offset, low))[::2]

    def _gradient(self, multipliers: Floats) -> Floats:
        forces = self._misfits / self._narrow_variances
        forces[self._wide] = multipliers
        gradient: Floats = self._problem.A.T @ forces
        return gradient if self._problem.potential is None else gradient + self._pull

    @cached_property
    def _finite_logdet(self) -> float:
        """log det J, less the log of the precision of each exact row."""
        return self._factor.logdet() + (0.0 if self._low_rank is None else self._low_rank.logdet)

    @property
    def logdet(self) -> float:
        return self._finite_logdet if self._problem.variances.all() else math.inf

    @property
    def log_evidence(self) -> float:
        problem = self._problem
        peak = problem.constant + float(densities.log_normals(self._misfits, problem.variances).sum())
        if problem.potential is not None:
            peak += float((problem.potential.h + self._pull) @ self._offset) / 2
        free = len(self.mean) - int(np.count_nonzero(problem.variances == 0))
        return peak + (free * LOG_2PI - self._finite_logdet) / 2

    def solve(self, vectors: Floats) -> Floats:
        solutions = self._factor.solve(vectors)
        return solutions if self._low_rank is None else solutions + self._low_rank.times(vectors)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._factor.colour(rng.standard_normal((count, len(self.mean))))
        return draws if self._low_rank is None else self._low_rank.draws(draws, rng)

    @cached_property
    def _careful(self) -> Posterior:
        return self._by_rows()

    def covariances(self, rows: Ints, columns: Ints) -> Floats | None:
        values = super().covariances(rows, columns)
        if self._low_rank is None or values is None:
            return values
        values += self._low_rank.entries(rows, columns)
        own = slice(None) if rows is columns else rows == columns
        return self._careful.covariances(rows, columns) if self._low_rank.cancels(rows[own], values[own]) else values

    def block(self, rows: Ints) -> Floats:
        block = super().block(rows)
        cancelled = self._low_rank is not None and self._low_rank.cancels(rows, block.diagonal())
        return self._careful.block(rows) if cancelled else block
