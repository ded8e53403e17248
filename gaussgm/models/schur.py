"""Marginalising through J, by sparse Cholesky. It is quick, and as accurate as J is."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Sparse, pointers, run_numbers
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import ROUNDING
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import solved, solved_if_valid
from gaussgm.sparse import densities, forests, patterns
from gaussgm.sparse.mild import Mild
from gaussgm.sparse.problem import Potential, Problem

SOLVE_ENTRIES = 2**24
MAX_FILL = 200_000_000
# A diagonal entry that marginalising divides by this much may be nothing but rounding.
FAINT = 1e6


def schur_complement(nodes: Nodes, potential: Potential, constant: float, kept: Ints) -> Problem:
    """Each diagonal entry is first lowered in its last bits, so that rounding cannot make a singular model definite."""
    (J, h, centre), gone = potential, nodes.others(kept)
    rows, inner_rows = nodes.rows(kept), nodes.rows(gone)
    inner = Information(nodes.take(gone), h[inner_rows], patterns.submatrix(J, inner_rows))
    inner.J.data[inner.J.indices == run_numbers(inner.J.indptr)] *= 1 - ROUNDING
    posterior = solved(inner)
    own, coupling = patterns.submatrix(J, rows), checks.canonical(J[rows][:, inner_rows])
    piece = forests.components(inner.J)
    fill = _fill_in(coupling, piece, posterior.solve)
    left = own - (fill + fill.T) / 2
    # A row that nothing determines has its pieces to itself. Moving it by 1 moves them by v, and rounds v' diag(J) v.
    faint = np.abs(left.diagonal()) <= np.abs(own.diagonal()) / FAINT
    moved = posterior.solve((faint @ coupling)[None])[0]
    weights = np.abs(own.diagonal()) + abs(coupling.sign()) @ np.bincount(piece, inner.diagonal * moved**2)[piece]
    left.setdiag(np.where(faint & (np.abs(left.diagonal()) <= 4 * ROUNDING * weights), 0.0, left.diagonal()))
    constant += (float(inner.h @ posterior.mean) + len(inner_rows) * LOG_2PI - posterior.logdet) / 2
    slope = h[rows] - coupling @ posterior.mean
    return densities.of_potential(slope, checks.canonical(left), centre[rows], float(constant))


def _fill_in(coupling: Sparse, piece: Ints, solve: Callable[[Floats], Floats]) -> Sparse:
    """B inv(A) B' for a matrix A of independent pieces.

    Pieces share solves: the k-th right-hand side holds, for every piece, the k-th kept row that touches it.
    """
    kept, pieces = coupling.shape[0], int(piece.max()) + 1
    row, column = run_numbers(coupling.indptr), coupling.indices
    touching = patterns.from_entries(np.ones(len(row)), piece[column], row, (pieces, kept))
    widths = np.diff(touching.indptr).astype(np.int64)
    if np.square(widths).sum() > MAX_FILL:
        raise ModelError(
            f"this marginal would have {np.square(widths).sum():,} entries, as every kept neighbour of a removed "
            "region joins every other. Keep fewer nodes, or read marginals from exact(model)"
        )
    contact = patterns.look_up(touching, piece[column], row)  # one number for each (piece, kept row)
    slot = contact - touching.indptr[piece[column]]
    sides = sparse.csr_array((coupling.data, (slot, column)), (int(widths.max()), len(piece)))
    readers = sparse.csr_array((coupling.data, (contact, column)), (touching.nnz, len(piece)))
    contact_piece = run_numbers(touching.indptr)
    starts = pointers(widths[contact_piece])
    values, columns = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    batch = max(1, SOLVE_ENTRIES // max(len(piece), touching.nnz))
    for first in range(0, sides.shape[0], batch):
        products = readers @ solve(sides[first : first + batch].toarray()).T
        contacts, slots = np.nonzero(first + np.arange(products.shape[1]) < widths[contact_piece, None])
        places = starts[contacts] + first + slots
        values[places] = products[contacts, slots]
        columns[places] = touching.indices[touching.indptr[contact_piece[contacts]] + first + slots]
    return patterns.from_entries(values, touching.indices[run_numbers(starts)], columns, (kept, kept))


def of_mild_rows(model: FactorRows, kept: Ints) -> Problem | None:
    """The marginal, if the model is a distribution whose J keeps its digits."""
    problem = model.problem
    if not problem.variances.all() or not isinstance(posterior := solved_if_valid(model), Mild):
        return None
    mean = posterior.mean
    potential = Potential(densities.information(problem)[1], densities.gradient(problem, mean), mean)
    return schur_complement(model.nodes, potential, densities.log_density(problem, mean), kept)
