"""Solving a problem from its own rows, and checking that rounding has not been magnified."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.checks import canonical
from gaussgm.core.tolerances import EPSILON, LONG_CANCELLED, MAGNIFICATION, MEAN_ERROR
from gaussgm.dense import pairs
from gaussgm.dense.long_rows import TINY
from gaussgm.sparse import densities, determinacy, wide
from gaussgm.sparse.constraints import Contradiction, require_agreement
from gaussgm.sparse.definiteness import NotDefinite, try_cholesky
from gaussgm.sparse.elimination import eliminate_in_order
from gaussgm.sparse.plan import Job, plan_fronts
from gaussgm.sparse.posterior import Posterior
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.residuals import long_residual
from gaussgm.sparse.row_factor import RowFactor

# What double-double arithmetic resolves, against the size of a sum's terms, with room left for MAGNIFICATION.
RESOLUTION = EPSILON**2 * MAGNIFICATION
# The least noise that rows are given, against their terms, at each further attempt. All are below a float's last bit.
FLOORS = (2.0**-70, 2.0**-62, EPSILON / 4)
LEAST_VARIANCE = 2.0**-900
# How closely a kept exact row must hold, against its terms: deciding rank may have changed its last few digits.
EXACT_ROW_ERROR = 2.0**-36
# How closely two ways to sum the evidence must agree, against its terms. Each term has been rounded many times.
EVIDENCE_ERROR = 2.0**-40
# The rough solve that sizes the variables weighs no row more than this above the usual, and adds this to J's diagonal.
ROUGH_WEIGHT, ROUGH_RIDGE, ROUGH_DRAWS = 2.0**20, 2.0**-40, 4


class OutOfReach(Exception):
    """The problem is valid, but its scales are too far apart for the arithmetic."""


class Solution(NamedTuple):
    factor: RowFactor
    mean: Floats  # long
    residuals: Floats
    draw: Floats
    error: Floats  # about what rounding has done to the mean and the draw


def _pattern(problem: Problem) -> Sparse:
    """Where J has entries, or would but for cancellation."""
    A = problem.A
    ones = sparse.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
    pattern = ones.T.tocsr() @ ones
    if not pattern.diagonal().all():
        pattern = pattern + sparse.eye_array(A.shape[1], format="csr")
    return canonical(pattern if problem.potential is None else pattern + abs(problem.potential.J))


def _solved(problem: Problem, job: Job) -> Solution:
    """Substitute z, a draw of the noise, and their sum changed in its last bits. The three should add up."""
    factor, rng = RowFactor(problem, job), np.random.default_rng(1971)
    z, zeros = factor.z, np.zeros(len(factor.variances))
    noise = np.sqrt(factor.variances) * rng.uniform(0.5, 1.5, len(zeros)) * rng.choice([-1, 1], len(zeros))
    high, low = pairs.plus((z[::2], z[1::2]), (noise, zeros))
    both = pairs.interleaved(high, low + high * rng.uniform(-1, 1, len(zeros)) * LONG_CANCELLED)
    highs, lows = factor.back_substituted(z, pairs.lengthened(noise), both).transpose(2, 0, 1)
    x: tuple[Floats, Floats] = highs[0], lows[0]
    error = pairs.plus(pairs.plus(x, (highs[1], lows[1])), (-highs[2], -lows[2]))[0]
    mean = pairs.interleaved(*pairs.plus(x, (factor.centre, zeros)))
    return Solution(factor, mean, long_residual(problem.z, problem.A, mean)[::2], highs[1], error)


def _is_sound(problem: Problem, solution: Solution) -> bool:
    """Whether rounding has stayed small. Along a chain of exact rows it can grow at every link."""
    factor, mean, draw = solution.factor, np.abs(solution.mean[::2]), np.abs(solution.draw)
    if not (factor.variances[~factor.exact] > TINY).all():
        return False
    magnitudes, exact = abs(problem.A), problem.variances == 0
    sizes = magnitudes @ (mean + draw) + np.abs(problem.z)
    # A variable that exact rows make zero is left with the rounding of their other terms.
    blur = RESOLUTION * (mean + determinacy.reach(problem.A[exact], sizes[exact]) if exact.any() else mean)
    allowed = MEAN_ERROR * draw + EPSILON / 64 * mean + blur
    broken = exact & ~(np.abs(solution.residuals) <= EXACT_ROW_ERROR * sizes + magnitudes @ allowed)
    broken[factor.dropped] = False
    if broken.any() or not (np.abs(solution.error) <= allowed).all():
        return False
    return _evidence_adds_up(problem, solution, magnitudes @ blur + RESOLUTION * sizes)


def _evidence_adds_up(problem: Problem, solution: Solution, blur: Floats) -> bool:
    """Whether the elimination's evidence is the density at the mean times the volume. `blur` is each residual's."""
    factor, noisy, potential = solution.factor, problem.variances > 0, problem.potential
    terms = [densities.log_normals(solution.residuals, problem.variances), factor.log_widths()]
    white = blur[noisy] / np.sqrt(problem.variances[noisy])
    doubt = white @ (white + np.abs(solution.residuals[noisy]) / np.sqrt(problem.variances[noisy]))
    if potential is not None:
        offset = solution.mean[::2] - potential.centre
        terms.append((potential.h - potential.J @ offset / 2) * offset)
        doubt += EVIDENCE_ERROR * np.abs(solution.mean[::2]) @ (abs(potential.J) @ np.abs(offset) + np.abs(potential.h))
    every = np.concatenate([*terms, [problem.constant, -factor.log_leads, -factor.log_evidence]])
    return bool(abs(every.sum()) <= MEAN_ERROR + doubt + EVIDENCE_ERROR * (np.abs(every).sum() + len(every)))


def _is_repeatable(problem: Problem, solution: Solution, job: Job) -> bool:
    """Whether the factor has kept its digits. If the rows are stiff enough to doubt it, round them another way."""
    spread, noisy, potential = np.abs(solution.draw), problem.variances > 0, problem.potential
    stiffness = ((abs(problem.A) @ spread)[noisy] / np.sqrt(problem.variances[noisy])).max(initial=0)
    if potential is not None:  # that is a square
        stiffness = max(stiffness, (spread * np.sqrt(np.abs(potential.J.diagonal()))).max()) ** 2
    if stiffness * RESOLUTION < 1:
        return True
    change = 1 + np.random.default_rng(1971).uniform(0, EPSILON * MAGNIFICATION / 64, len(noisy))
    twin = _solved(problem._replace(variances=problem.variances * change), job)
    same_variances = np.allclose(twin.factor.variances, solution.factor.variances, 16 * EPSILON * MAGNIFICATION, 0)
    gaps = np.abs(twin.mean - solution.mean)[::2] - 4 * EPSILON * np.abs(solution.mean[::2])
    return same_variances and bool(
        (gaps <= MEAN_ERROR**0.5 * spread + np.abs(solution.error) + np.abs(twin.error)).all()
    )


def _rough_sizes(problem: Problem, job: Job) -> Floats:
    """About how large the terms of each row are, from a milder problem that Cholesky can solve."""
    even, noisy = determinacy.balance(problem.A)[0], problem.variances > 0
    usual = float(np.median((problem.variances / even)[noisy])) if noisy.any() else 0.0
    h, J = densities.information(
        problem._replace(variances=np.maximum(problem.variances, even * (usual / ROUGH_WEIGHT or 1)))
    )
    attempt = try_cholesky(canonical(J + sparse.diags_array(ROUGH_RIDGE * J.diagonal())), h, job)
    if attempt is None:
        raise OutOfReach
    draws = attempt.factor.colour(np.random.default_rng(1971).standard_normal((ROUGH_DRAWS, len(h))))
    sizes: Floats = abs(problem.A) @ (np.abs(attempt.solution) + np.abs(draws).max(0) * noisy.any()) + np.abs(problem.z)
    return sizes


class Stiff(Posterior):
    """The row rule, for any problem without empty rows. Wide ones become partial sums, whose variables stay hidden."""

    _factor: RowFactor

    def __init__(self, problem: Problem, job: Job) -> None:
        self._size, hidden = problem.A.shape[1], 0
        self._exact = not problem.variances.all()
        long = wide.wide_rows(problem.A, wide.PARTIAL_SUM_LENGTH)
        plan = job.planned(_pattern(densities.with_rows(problem, np.flatnonzero(~long)) if long.any() else problem))[1]
        if long.any():
            problem, order, hidden = wide.as_partial_sums(problem, long, plan)
            narrow = plan.pattern.copy()
            narrow.data[:] = 1
            narrow.resize(len(order), len(order))
            pattern = canonical(_pattern(problem) + narrow)
            plan = plan_fronts(pattern, eliminate_in_order(pattern, order))
        try:
            with np.errstate(all="ignore"):  # the checks are written so that NaN fails them
                self._solve(problem, replace(job, plan=plan, wanted=None))
        except NotDefinite as failure:
            raise NotDefinite(failure.rows[failure.rows < self._size], singular=failure.singular) from None
        except Contradiction as failure:
            raise Contradiction(failure.rows[failure.rows >= hidden] - hidden) from None
        self.mean, self.residuals = self.mean[: self._size], self.residuals[hidden:]

    def _solve(self, problem: Problem, job: Job) -> None:
        units = determinacy.require_determined(problem, job)
        solution, solved = _solved(problem, job), problem
        factor = solution.factor
        if problem.potential is not None and len(failed := np.flatnonzero(factor.variances == np.inf)):
            raise determinacy.failure(problem, factor, failed, units)
        if not _is_sound(problem, solution):
            solution, solved = self._softened(problem, factor, job)
        if not _is_repeatable(solved, solution, job):
            raise OutOfReach
        self._row_variances = solved.variances
        self._factor, self.mean = solution.factor, solution.mean[::2].copy()
        self.residuals = solution.residuals
        if solved is not problem:
            self.residuals = long_residual(problem.z, problem.A, solution.mean)[::2]
        if len(factor.dropped):
            require_agreement(problem, factor.dropped, self.mean, self.residuals, job)

    @staticmethod
    def _softened(problem: Problem, factor: RowFactor, job: Job) -> tuple[Solution, Problem]:
        """Solve with a trace of noise in every row.

        Where exact rows shrink a direction step after step, as in a moving-average model, its variance falls below
        what the arithmetic resolves, and substitution blows the rounding up again. The noise stops that fall.
        """
        problem = densities.with_rows(problem, np.delete(np.arange(len(problem.z)), factor.dropped))
        sizes = _rough_sizes(problem, job)
        for floor in FLOORS:
            least = np.maximum(np.square(floor * sizes), LEAST_VARIANCE)
            soft = problem._replace(variances=np.maximum(problem.variances, least))
            solution = _solved(soft, job)
            if _is_sound(soft, solution):
                return solution, soft
        raise OutOfReach

    @property
    def logdet(self) -> float:
        sums = self._row_variances[: len(self._factor.variances) - self._size]  # they have noise only if softened
        return math.inf if self._exact else self._factor.logdet() + float(np.log(sums[sums > 0]).sum())

    @property
    def log_evidence(self) -> float:
        return self._factor.log_evidence

    def solve(self, vectors: Floats) -> Floats:
        hidden = len(self._factor.variances) - self._size
        return self._factor.solve(np.pad(vectors, ((0, 0), (0, hidden))))[:, : self._size]

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        return self._factor.colour(rng.standard_normal((count, len(self._factor.variances))))[:, : self._size]
