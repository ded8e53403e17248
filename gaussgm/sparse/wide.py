"""Rows over very many variables, which would make a dense clique of them in the factor."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Bools, Floats, Ints, Sparse, run_numbers
from gaussgm.core.tolerances import MAGNIFICATION
from gaussgm.dense import small
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.cholesky import Cholesky
from gaussgm.sparse.plan import Plan
from gaussgm.sparse.problem import Problem

# Entries of a row from which a low-rank correction, and a chain of partial sums, cost less than its clique.
LOW_RANK_LENGTH, PARTIAL_SUM_LENGTH = 100, 40
# Long rows that overlap share one clique. They are wide only if their length is this many times their number.
LENGTH_PER_ROW = 16
# A correction takes two dense vectors for each row. These bound their number, and beyond the first few their size.
FEW_ROWS, MANY_ROWS, CORRECTION_ENTRIES = 16, 512, 2**25
# Failing that, Cholesky on their cliques beats the row rule while those have this many entries for each of the rows'.
CLIQUE_ENTRIES = 128
# The share of a variance that a correction must leave. Its terms are less accurate than a float's last bit.
LEAST_SHARE = MAGNIFICATION**-0.5


def wide_rows(A: Sparse, shortest: int) -> Bools:
    lengths = np.diff(A.indptr)
    wide: Bools = lengths >= shortest
    if np.count_nonzero(wide) * LENGTH_PER_ROW > shortest:
        long = A[wide]
        overlaps = np.add.reduceat(np.bincount(long.indices)[long.indices], long.indptr[:-1]) / lengths[wide]
        wide[wide] = lengths[wide] >= LENGTH_PER_ROW * overlaps
    return wide


def low_rank_rows(A: Sparse) -> Bools | None:
    """The rows to keep out of J. None if they are too many for a correction, and too long to go in."""
    wide = wide_rows(A, LOW_RANK_LENGTH)
    if np.count_nonzero(wide) <= min(max(CORRECTION_ENTRIES // max(A.shape[1], 1), FEW_ROWS), MANY_ROWS):
        return wide
    cliques = np.square(np.diff(A.indptr)[wide], dtype=float).sum()
    return np.zeros_like(wide) if cliques <= CLIQUE_ENTRIES * A.nnz else None


def pinned(J: Sparse, B: Sparse) -> tuple[Sparse, Ints, Floats]:
    """J with the diagonal doubled at one variable of each row of B; those variables; and what each gained.

    A wide row is often all that holds some direction, as for an intrinsic prior. Its pin holds that meanwhile.
    """
    diagonal, pins = J.diagonal(), list[int]()
    for start, stop in zip(B.indptr, B.indptr[1:]):
        columns = B.indices[start:stop]
        free = columns[(diagonal[columns] > 0) & ~np.isin(columns, pins)]
        pins += free[len(free) // 2 :][:1].tolist()
    chosen = np.array(pins, np.int64)
    values = J.data.copy()
    values[patterns.look_up(J, chosen, chosen)] *= 2
    return sparse.csr_array((values, J.indices, J.indptr), J.shape), chosen, diagonal[chosen]


def _inverse_root(matrix: Floats) -> Floats:
    """R with R R' = inv(matrix)."""
    return small.inverse_root(small.symmetric_part(matrix), "a correction", "it cannot be used").T


class LowRank:
    """Takes in rows B with noise S, and takes out the pins E with precisions P (Rue and Held, 2005, section 2.3.3).

        Cov1 = Cov0 - V V',   V = Cov0 B' R,   R R' = inv(S + B Cov0 B')
        Cov  = Cov1 + W W',   W = Cov1 E' T,   T T' = inv(inv(P) - E Cov1 E')

    V and W are stored transposed. Raises `LinAlgError` if either matrix is not definite.
    """

    def __init__(self, factor: Cholesky, B: Sparse, variances: Floats, pins: Ints, precisions: Floats) -> None:
        self._B, self._variances, self._pins, count = B, variances, pins, len(variances)
        sides = np.zeros((count + len(pins), B.shape[1]))
        B.toarray(out=sides[:count])
        sides[np.arange(count, len(sides)), pins] = 1
        solved = factor.solve(sides)
        spread = np.diag(variances) + B @ solved[:count].T
        self._R = _inverse_root(spread)
        self._V = self._R.T @ solved[:count]
        at_pins = solved[count:] - self._V[:, pins].T @ self._V
        self._T = _inverse_root(np.diag(1 / precisions) - at_pins[:, pins])
        self._W = self._T.T @ at_pins
        self.condition = float(np.linalg.norm(self._R.T * np.sqrt(spread.diagonal()), 2)) ** 2  # free of units
        logdet = small.root_logdet(self._R) + small.root_logdet(self._T)
        self.logdet = float(logdet + np.log(precisions).sum() - np.log(variances[variances > 0]).sum())

    def unpinned_condition(self, root_diagonal: Floats) -> float:
        """What taking out the pins adds to the condition of a unit-diagonal J, at most."""
        return float(np.square(self._W * root_diagonal).sum())

    def corrected(self, step: Floats, misfits: Floats) -> tuple[Floats, Floats]:
        """From Cov0 g, the x and m with J x - B'm = g and B x + S m = misfits."""
        white = self._R.T @ (misfits - self._B @ step)
        step = step + white @ self._V
        release = step[self._pins] @ self._T
        return step + release @ self._W, self._R @ (white - self._V[:, self._pins] @ (self._T @ release))

    def times(self, vectors: Floats) -> Floats:
        """(Cov - Cov0) b for each row b."""
        return (vectors @ self._W.T) @ self._W - (vectors @ self._V.T) @ self._V

    def entries(self, rows: Ints, columns: Ints) -> Floats:
        """Of Cov - Cov0."""
        total = np.zeros(len(rows))
        for sign, vectors in ((1, self._W), (-1, self._V)):
            for vector in vectors:
                total += sign * vector[rows] * vector[columns]
        return total

    def cancels(self, rows: Ints, variances: Floats) -> bool:
        """Whether too little is left of any of these variances to trust it."""
        return not (variances > LEAST_SHARE * np.einsum("ij,ij->j", self._V, self._V)[rows]).all()

    def draws(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """From draws with Cov0."""
        noise = rng.standard_normal((len(draws), len(self._variances))) * np.sqrt(self._variances)
        draws -= ((draws @ self._B.T + noise) @ self._R) @ self._V
        return draws + rng.standard_normal((len(draws), len(self._W))) @ self._W


def as_partial_sums(problem: Problem, wide: Bools, plan: Plan) -> tuple[Problem, Ints, int]:
    """The same density, with each wide row as a chain of exact rows over new variables, its partial sums.

    `plan` is that of the other rows. A row's terms are added front by front, in its order. The fronts of a subtree are
    consecutive, so only the sums at its two ends reach beyond it, and a front grows by two columns for each wide row.

    Returns:
        The new problem, which has a new row for each new variable and then the old ones; an order in which to
        eliminate its variables; and how many are new.
    """
    fronts, (count, size) = plan.fronts, problem.A.shape
    front_of = run_numbers(fronts.first)
    has_parent = np.diff(fronts.row_start) > 0
    parent = np.full(len(has_parent), len(has_parent))
    parent[has_parent] = front_of[fronts.rows[fronts.row_start[:-1][has_parent]]]

    entries = problem.A.tocoo()
    long = wide[entries.row]
    keys = entries.row[long].astype(np.int64) * len(parent) + front_of[fronts.rank[entries.col[long]]]
    links, link = np.unique(keys, return_inverse=True)
    owner, front = np.divmod(links, len(parent))
    new = len(links)
    last = np.append(owner[1:] != owner[:-1], True)
    inner, sums = np.flatnonzero(~last), size + np.arange(new)
    # Row k says that sum k is the one before it plus its front's terms. The wide row then measures the last sum.
    rows = [link, np.arange(new), inner + 1, new + owner[last], new + entries.row[~long]]
    columns = [entries.col[long], sums, sums[inner], sums[last], entries.col[~long]]
    values = [entries.data[long], -np.ones(new), np.ones(len(inner)), np.ones(new - len(inner)), entries.data[~long]]
    shape = new + count, size + new
    A = patterns.from_entries(np.concatenate(values), np.concatenate(rows), np.concatenate(columns), shape)

    # A sum goes just before the front where its two neighbours' paths meet, which is the highest parent between them.
    meeting = np.maximum.reduceat(parent, front)
    meeting[last] = front[last]
    # Sums that meet at one front go in the order in which they were made, so that each row has one at a time in play.
    order = np.lexsort((np.append(fronts.rank, front), np.append(2 * front_of[fronts.rank] + 1, 2 * meeting)))
    widened = densities.widened(problem, np.arange(size), size + new)
    z, variances = np.pad(problem.z, (new, 0)), np.pad(problem.variances, (new, 0))
    return widened._replace(A=A, z=z, variances=variances), order.astype(np.int32), new
