"""Conditioning, marginalising and observing, from one snapshot to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, Sparse, pointers, run_numbers
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import factorise
from gaussgm.sparse import densities, forests, patterns
from gaussgm.sparse.problem import Problem

SOLVE_ENTRIES = 2**24
MAX_FILL = 200_000_000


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
    """The Schur complement. Each connected piece that goes joins the kept rows that it touches in a clique."""
    nodes, result = model.nodes, model.restricted(kept)
    gone = nodes.others(kept)
    if not len(gone):
        return result
    inner = model.restricted(gone)
    factor, inner_mean = factorise(inner)
    coupling = checks.canonical(model.J[nodes.rows(kept)][:, nodes.rows(gone)])
    fill = _fill_in(coupling, forests.components(inner.J), factor.solve)
    J = checks.canonical(result.J - (fill + fill.T) / 2)
    return Information(result.nodes, result.h - coupling @ inner_mean, J)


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
