"""Whether the exact rows that repeat others agree with them, and which rows contradict each other if not."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.checks import canonical
from gaussgm.core.tolerances import AGREEMENT
from gaussgm.sparse import row_factor
from gaussgm.sparse.determinacy import balance, reach
from gaussgm.sparse.plan import Job
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.residuals import long_residual

# A fit may move each variable this many times as far as its rows' noise suggests. That is free enough to meet any rows
# that double precision can solve, and not so free that a last-bit difference between two rows can absorb a misfit.
LEEWAY = 2.0**40
# A row's part in a contradiction is rounding if it is this small against the largest.
INNOCENT = 2.0**-30


class Contradiction(Exception):
    """These exact rows cannot all hold."""

    def __init__(self, rows: Ints) -> None:
        self.rows = rows


def _misfits(A: Sparse, z: Floats, sizes: Floats, job: Job) -> Floats:
    """The residuals of the least-squares fit in which each row has a standard deviation of its size."""
    leeway = LEEWAY * reach(A, sizes)
    rows = canonical(sparse.vstack([A, sparse.eye_array(A.shape[1])], format="csr"))
    fit = Problem(rows, np.pad(z, (0, A.shape[1])), np.square(np.append(sizes, leeway)))
    factor = row_factor.RowFactor(fit, job)
    return long_residual(z, A, factor.back_substituted(factor.z)[0].ravel())[::2]


def require_agreement(problem: Problem, dropped: Ints, mean: Floats, residuals: Floats, job: Job) -> None:
    """Raise unless a change in their last few bits would make all the exact rows hold. `mean` meets the kept ones."""
    sizes = abs(problem.A) @ np.abs(mean) + np.abs(problem.z)
    if (np.abs(residuals[dropped]) <= AGREEMENT * sizes[dropped]).all():
        return
    # The rows that imply a dropped one have rounding of their own, and a fit shares the misfit out among them.
    exact = np.flatnonzero(problem.variances == 0)
    A, sizes, residuals = problem.A[exact], sizes[exact], residuals[exact]
    units = np.where(sizes > 0, sizes, np.inf)
    changes = _misfits(A, residuals, sizes, job) / units
    if np.abs(changes).max() <= AGREEMENT:
        return
    # The rows that were kept imply the worst of the others in one way only, which is what a fit to it leaves over.
    repeated = np.isin(exact, dropped)
    worst = np.arange(len(exact)) == np.argmax(np.where(repeated, changes * residuals / units, -np.inf))
    chosen = worst | ~repeated
    lengths = np.sqrt(balance(A[chosen])[0])
    parts = np.abs(_misfits(A[chosen], lengths * worst[chosen], lengths, job)) / lengths
    raise Contradiction(exact[chosen][(parts > INNOCENT * parts.max()) | worst[chosen]])
