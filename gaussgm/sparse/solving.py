"""The one way to solve a `Problem`: by Cholesky where that keeps its digits, and from its own rows where not."""

from contextlib import suppress
from functools import partial

import numpy as np

from gaussgm.core.arrays import Sparse
from gaussgm.sparse import densities
from gaussgm.sparse.constraints import Contradiction
from gaussgm.sparse.mild import Mild, TooStiff
from gaussgm.sparse.plan import Job
from gaussgm.sparse.posterior import Posterior
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.stiff import Stiff
from gaussgm.sparse.wide import low_rank_rows


def solve(problem: Problem, job: Job | None = None, J: Sparse | None = None) -> Posterior:
    """`J` spares summing the problem's rows, if that has been done.

    Raises:
        NotDefinite: If the problem has no finite integral.
        Contradiction: If its exact rows cannot all hold.
        OutOfReach: If its scales are too far apart even for double-double arithmetic.
    """
    job, lengths = job or Job(), np.diff(problem.A.indptr)
    if not lengths.all():
        return _without_empty_rows(problem, job, J)
    wide, by_rows = low_rank_rows(problem.A), partial(Stiff, problem, job)
    if wide is not None and problem.variances[~wide].all():
        with suppress(TooStiff):
            return Mild(problem, job, wide, J, by_rows)
    return by_rows()


def _without_empty_rows(problem: Problem, job: Job, J: Sparse | None) -> Posterior:
    empty = np.diff(problem.A.indptr) == 0
    if len(false := np.flatnonzero(empty & (problem.variances == 0) & (problem.z != 0))):
        raise Contradiction(false[:1])
    kept, constant = np.flatnonzero(~empty), densities.log_normals(problem.z[empty], problem.variances[empty]).sum()
    try:
        posterior = solve(densities.with_rows(problem, kept)._replace(constant=problem.constant + constant), job, J)
    except Contradiction as failure:
        raise Contradiction(kept[failure.rows]) from None
    residuals = problem.z.copy()
    residuals[kept] = posterior.residuals
    posterior.residuals = residuals
    return posterior
