"""Conditioning, marginalising and observing, from one snapshot to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Sparse, pointers, run_numbers
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.core.tolerances import ROUNDING
from gaussgm.models import factor_operations, pieces
from gaussgm.models.batches import of_problem
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import factorise
from gaussgm.sparse import densities, forests, patterns
from gaussgm.sparse.problem import Potential, Problem

SOLVE_ENTRIES = 2**24
MAX_FILL = 200_000_000
# A diagonal entry that marginalising divides by this much may be nothing but rounding.
FAINT = 1e6


def given_values(nodes: Nodes, values: Any) -> tuple[Ints, Floats]:
    """The positions of the nodes in {label: value}, and a vector of their values with zeros elsewhere."""
    if not isinstance(values, Mapping) and not (checks.is_pandas(values) and values.ndim == 1):
        raise ModelError(f"values is a {type(values).__name__}; expected a dict from labels to values")
    pairs = dict(values.items())
    given = nodes.positions(list(pairs), "values")
    x = np.zeros(nodes.size)
    plain = nodes.all_scalar and set(map(type, pairs.values())) <= {int, float, np.float64}
    if plain:
        x[given] = checks.as_floats(list(pairs.values()), "values")
    if not (plain and np.isfinite(x).all()):  # one at a time, which also names a bad value
        for position, (label, value) in zip(given.tolist(), pairs.items()):
            x[nodes.span(position)] = checks.as_vector(value, f"the value of {label!r}", nodes.dims[position])
    return given, x


def conditioned(model: Information, values: Any) -> Information:
    given, x = given_values(model.nodes, values)
    kept = model.nodes.others(given)
    return Information.of(model.nodes.take(kept), densities.restricted(model.problem, model.nodes.rows(kept), x))


def marginalised(model: Information, kept: Ints) -> Information:
    """Each connected piece that goes joins the kept rows that it touches in a clique."""
    nodes, problem = model.nodes, model.problem
    if len(kept) == len(nodes):
        return model.rearranged(nodes.take(kept), nodes.rows(kept))
    if problem.potential is not None and not len(problem.z):
        return Information.of(nodes.take(kept), _schur_complement(nodes, problem.potential, problem.constant, kept))
    parts = pieces.apart(nodes, of_problem(nodes, problem))
    left, constant = factor_operations.integrated(nodes, parts, nodes.others(kept))
    left = left.renumbered(nodes, kept)
    return Information.of(
        nodes.take(kept), FactorRows(nodes.take(kept), {}, left, {}, problem.constant + constant).problem
    )


def _schur_complement(nodes: Nodes, potential: Potential, constant: float, kept: Ints) -> Problem:
    """Each diagonal entry is first lowered in its last bits, so that rounding cannot make a singular model definite."""
    (J, h, centre), gone = potential, nodes.others(kept)
    rows, inner_rows = nodes.rows(kept), nodes.rows(gone)
    inner = Information(nodes.take(gone), h[inner_rows], patterns.submatrix(J, inner_rows))
    inner.J.data[inner.J.indices == run_numbers(inner.J.indptr)] *= 1 - ROUNDING
    factor, inner_mean = factorise(inner)
    own, coupling = patterns.submatrix(J, rows), checks.canonical(J[rows][:, inner_rows])
    piece = forests.components(inner.J)
    fill = _fill_in(coupling, piece, factor.solve)
    left = own - (fill + fill.T) / 2
    # A row that nothing determines has its pieces to itself. Moving it by 1 moves them by v, and rounds v' diag(J) v.
    faint = np.abs(left.diagonal()) <= np.abs(own.diagonal()) / FAINT
    moved = factor.solve((faint @ coupling)[None])[0]
    weights = np.abs(own.diagonal()) + abs(coupling.sign()) @ np.bincount(piece, inner.diagonal * moved**2)[piece]
    left.setdiag(np.where(faint & (np.abs(left.diagonal()) <= 4 * ROUNDING * weights), 0.0, left.diagonal()))
    constant += (float(inner.h @ inner_mean) + len(inner_rows) * LOG_2PI - factor.logdet()) / 2
    return densities.of_potential(
        h[rows] - coupling @ inner_mean, checks.canonical(left), centre[rows], float(constant)
    )


def _fill_in(coupling: Sparse, piece: Ints, solve: Any) -> Sparse:
    """B inv(A) B' for a matrix A of independent pieces.

    Pieces share solves: the k-th right-hand side holds, for every piece, the k-th kept row that touches it.
    """
    kept, pieces = coupling.shape[0], int(piece.max()) + 1
    row, column = run_numbers(coupling.indptr), coupling.indices
    touching = patterns.from_entries(np.ones(len(row)), piece[column], row, (pieces, kept))
    widths = np.diff(touching.indptr).astype(np.int64)
    if np.square(widths).sum() > MAX_FILL:
        raise ModelError(
            f"this marginal would have {np.square(widths).sum():,} entries, "
            "as every kept neighbour of a removed region "
            "joins every other. Keep fewer nodes, or read marginals from exact(model)"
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


def observed(model: Information, positions: Ints, rows: Floats, variances: Floats, constant: float) -> Information:
    if not variances.all():
        raise NotPositiveDefiniteError(
            "cov is singular, so the result has no J. Use condition() for a value that is known, "
            "or add the measurement to to_factors() and use exact"
        )
    said = variances < np.inf
    seen = Problem(checks.as_sparse(rows[said, :-1], "A"), rows[said, -1], variances[said], None, constant)
    seen = densities.widened(seen, model.nodes.rows(positions), model.nodes.size)
    h, J = densities.information(seen)
    source = densities.product(model.problem, seen)
    return Information(model.nodes, model.h + h, checks.canonical(model.J + J), source=source)


def extended(model: Information, nodes: Nodes, new_h: list[float], added: Sparse) -> Information:
    """With further nodes after its own, and further entries of J."""
    size, J = nodes.size, model.J
    J = sparse.csr_array((J.data, J.indices, np.pad(J.indptr, (0, len(new_h)), "edge")), (size, size))
    source = model.source and densities.product(
        densities.widened(model.source, np.arange(model.nodes.size), size),
        densities.of_potential(np.append(np.zeros(model.nodes.size), new_h), added),
    )
    return Information(nodes, np.append(model.h, new_h), checks.canonical(J + added) if J.nnz else added, source=source)


def separated(model: Information, first: Ints, second: Ints, given: Ints) -> bool:
    if np.isin(given, np.concatenate([first, second])).any():
        raise ModelError("given overlaps a or b; expected separate sets of nodes")
    rest = model.nodes.others(given)
    component = np.full(len(model.nodes), -1)
    component[rest] = forests.components(patterns.submatrix(model.adjacency, rest))
    return not np.isin(component[first], component[second]).any()
