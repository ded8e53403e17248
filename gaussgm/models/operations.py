"""Conditioning, marginalising and observing, from one snapshot to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.models import factor_operations, pieces, schur
from gaussgm.models.batches import of_problem
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import solved_if_valid
from gaussgm.sparse import densities, forests, patterns
from gaussgm.sparse.problem import Problem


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
    nodes, rows, problem = model.nodes.take(kept), model.nodes.rows(kept), model.problem
    left = Information.of(nodes, densities.restricted(problem, rows, x))
    if problem.constant and problem.potential is not None:  # as with an intrinsic prior, whose centre may be far off
        x[rows] = problem.potential.centre[rows]
        if densities.is_far(problem.potential, x) and (posterior := solved_if_valid(left)):
            x[rows] = posterior.mean
            return Information.of(nodes, densities.restricted(densities.about(problem, x), rows, x))
    return left


def marginalised(model: Information, kept: Ints) -> Information:
    """Each connected piece that goes joins the kept rows that it touches in a clique."""
    nodes, problem, remaining = model.nodes, model.problem, model.nodes.take(kept)
    if len(kept) == len(nodes):
        return model.rearranged(remaining, nodes.rows(kept))
    if problem.potential is not None and not len(problem.z):
        return Information.of(remaining, schur.schur_complement(nodes, problem.potential, problem.constant, kept))
    if problem.potential is not None and (posterior := solved_if_valid(model)):
        problem = densities.about(problem, posterior.mean)
    parts = pieces.apart(nodes, of_problem(nodes, problem))
    left, constant = factor_operations.integrated(nodes, parts, nodes.others(kept))
    factors = FactorRows(remaining, {}, left.renumbered(nodes, kept), constant=problem.constant + constant)
    return Information.of(remaining, factors.problem)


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
