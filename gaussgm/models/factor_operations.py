"""Conditioning and marginalising factors, row by row, so that stiff and exact ones keep their digits."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice, repeat

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats, Ints, pointers, run_numbers
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.core.labels import index_labels
from gaussgm.core.tolerances import CANCELLED, MAGNIFICATION
from gaussgm.models import pieces, schur, singles
from gaussgm.models.batches import EMPTY, Batch, are_priors, of_problem
from gaussgm.models.factor_rows import MARGINAL, FactorRows, addressed
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import contradiction, solved_if_valid
from gaussgm.sparse import densities, solving
from gaussgm.sparse.cliques.tree import NOTHING, CliqueTree, InDoubt, Leftover, TooLarge
from gaussgm.sparse.constraints import Contradiction
from gaussgm.sparse.determinacy import balance
from gaussgm.sparse.plan import Job
from gaussgm.sparse.problem import Problem

# A dense front over more columns than this takes gigabytes, and hours.
WIDEST_FRONT = 4096
# Past about this many numbers, Cholesky is far quicker than the row rule. It is used if the model is mild enough.
TREE_NUMBERS = 2**24


def _counts(chosen: Bools, lengths: Ints) -> Ints:
    """How many are chosen in each of consecutive runs."""
    return np.diff(np.append(0, chosen.cumsum())[pointers(lengths)])


def _over(factors: FactorRows, kept: Ints, names: list[Hashable], batch: Batch, constant: float) -> FactorRows:
    """A model like `factors`, from a batch that names only these of its variables."""
    numbers = index_labels(names, "names")
    groups = {name: size for name, size in factors.groups.items() if addressed(name, numbers, factors.groups)}
    return FactorRows(factors.nodes.take(kept), numbers, batch.renumbered(factors.nodes, kept), groups, constant)


def _about(factors: FactorRows, chosen: Bools, point: Floats) -> FactorRows:
    """The same model, with these potentials written about a point. Near the mean, their constants do not cancel."""
    rows = np.repeat(chosen, factors.batch.heights)
    return replace(factors, batch=factors.moved(np.where(rows, point[factors.joint_rows], factors.batch.centres)))


def conditioned(factors: FactorRows, given: Ints, x: Floats) -> FactorRows:
    """With these variables held at x, which is zero elsewhere. A factor with no other variable becomes a constant."""
    left, priors = _held(factors, given, x), are_priors(factors.batch) & _touching(factors.nodes, factors.batch, given)
    cancels = priors.any() and np.abs(left.batch.constants).max(initial=0) > MAGNIFICATION
    if cancels and (posterior := solved_if_valid(left)):
        point = x.copy()
        point[factors.nodes.rows(factors.nodes.others(given))] = posterior.mean
        return _held(_about(factors, priors, point), given, x)
    return left


def _held(factors: FactorRows, given: Ints, x: Floats) -> FactorRows:
    nodes, held = factors.nodes, np.zeros(len(factors.nodes), bool)
    held[given] = True
    measured = factors.joint_rows < 0
    rows = measured | ~np.append(held[nodes.owner], False)[factors.joint_rows]
    batch = factors.moved(np.where(rows, factors.batch.centres, np.append(x, 0.0)[factors.joint_rows]))
    entries = ~held[nodes.owner[batch.columns]] & np.repeat(rows, batch.widths)
    widths, targets = _counts(entries, batch.widths), batch.targets - measured * (factors.matrix @ x)
    settled = (widths == 0) & (batch.variances == 0)
    wrong = settled & (np.abs(targets) > CANCELLED * (np.abs(batch.targets) + abs(factors.matrix) @ np.abs(x)))
    if wrong.any():
        names = factors.names_at(np.unique(run_numbers(factors.row_starts)[wrong]))
        raise ModelError(f"the values are impossible: they contradict {checks.listing(names)}, which has no noise")
    targets[settled] = 0
    members = ~held[batch.scopes]
    batch = Batch(
        batch.kinds, _counts(rows, batch.heights), batch.constants, _counts(members, batch.scope_sizes),
        batch.scopes[members], widths[rows], targets[rows], batch.variances[rows], batch.centres[rows],
        batch.columns[entries], batch.values[entries],
    )  # fmt: skip
    left = np.flatnonzero(batch.scope_sizes)
    spent = batch.take(np.flatnonzero(batch.scope_sizes == 0))
    constant = factors.constant + spent.constants.sum() + densities.log_normals(spent.targets, spent.variances).sum()
    return _over(factors, nodes.others(given), factors.names_at(left), batch.take(left), float(constant))


def require_agreement(factors: FactorRows) -> None:
    """Raise if exact rows contradict each other, even in a model that does not determine every variable."""
    problem, size = factors.problem, factors.nodes.size
    exact = np.flatnonzero(problem.variances == 0)
    rows = densities.with_rows(problem, exact)._replace(potential=None)
    # Any priors would do, as they cannot make constraints disagree. These suit the units.
    priors = checks.canonical(sparse.eye_array(size, format="csr")), np.zeros(size), np.square(balance(rows.A)[1])
    try:
        solving.solve(densities.product(rows, Problem(*priors)), Job(progress=False))
    except Contradiction as failure:
        raise contradiction(factors.names_of_rows(exact[failure.rows])) from None


def factors_left(leftover: Leftover, labels: list[Hashable]) -> list[singles.Single]:
    """The leftover's rows and its potential, if it has them, as factors. Its constant is left to the caller."""
    made = [singles.of_rows(labels, leftover.rows, leftover.variances, 0.0)] if len(leftover.rows) else []
    if (potential := leftover.potential) is not None:
        made.append(singles.of_potential(labels, potential[:, :-1], potential[:, -1]))
    return made


def not_definite(labels: list[Hashable], *, indefinite: bool) -> NotPositiveDefiniteError:
    if indefinite:
        cause = f"the potentials are indefinite along {checks.listing(labels)}, so the model is not a distribution"
    else:
        cause = f"nothing determines {checks.listing(labels)}. Add a prior or a measurement that does"
    return NotPositiveDefiniteError(cause, labels)


def _eliminated(
    nodes: Nodes, touched: Batch, gone: Ints, layers: int, proper: bool, limit: float
) -> tuple[Batch, float]:
    tree, first = CliqueTree(layers=layers, limit=limit), NOTHING + 1
    numbers = tree.number_variables(nodes.dims)
    pieces.plant(tree, nodes, numbers, touched)
    try:
        leftovers = tree.eliminate_first(numbers[gone].tolist(), only=True)
    except InDoubt as doubt:
        return _eliminated(nodes, touched, gone, doubt.layers, proper, limit)
    indefinite = any(leftover.indefinite for leftover in leftovers)
    if indefinite or (proper and sum(leftover.determined for leftover in leftovers) < nodes.dims[gone].sum()):
        failed = np.intersect1d(tree.failed_variables() - first, gone)
        raise not_definite(nodes.labels_at(failed), indefinite=indefinite)
    labels = nodes.labels
    made = [one for left in leftovers for one in factors_left(left, [labels[v - first] for v in left.scope])]
    return singles.as_batch(nodes, made) if made else EMPTY, sum(leftover.constant for leftover in leftovers)


def _through_J(nodes: Nodes, touched: Batch, gone: Ints) -> tuple[Batch, float] | None:
    used = np.union1d(touched.scopes, gone)
    own, kept = nodes.take(used), np.flatnonzero(~np.isin(used, gone))
    left = schur.of_mild_rows(FactorRows(own, {}, touched.renumbered(nodes, used)), kept)
    return left and (of_problem(nodes, densities.widened(left, nodes.rows(used[kept]), nodes.size)), left.constant)


def _touching(nodes: Nodes, batch: Batch, gone: Ints) -> Bools:
    is_gone = np.zeros(len(nodes), bool)
    is_gone[gone] = True
    return _counts(is_gone[batch.scopes], batch.scope_sizes) > 0


def integrated(nodes: Nodes, parts: Batch, gone: Ints, *, proper: bool = True) -> tuple[Batch, float]:
    """The factors and the log constant that some pieces leave. Unless `proper`, a flat direction counts as 1."""
    going = _touching(nodes, parts, gone)
    used, rest = parts.take(np.flatnonzero(going)), FactorRows(nodes, {}, parts.take(np.flatnonzero(~going))).problem
    if (widest := pieces.column_counts(nodes, used).max(initial=0)) > WIDEST_FRONT:
        raise ModelError(
            f"a factor joins {widest:,} components, so marginalising would fill a dense matrix of that size. "
            "Read exact(model).joint(labels) instead"
        )
    by_rows, made = partial(_eliminated, nodes, used, gone, pieces.least_layers(used), proper), None
    with suppress(TooLarge):
        made = by_rows(TREE_NUMBERS)
    left, evidence = made or _through_J(nodes, used, gone) or by_rows(np.inf)
    return Batch.joined([left, of_problem(nodes, rest)]), evidence + rest.constant


def marginalised(factors: FactorRows, kept: Ints, *, proper: bool = True) -> FactorRows:
    """With the other variables integrated out."""
    nodes, gone = factors.nodes, factors.nodes.others(kept)
    touched = _touching(nodes, factors.batch, gone)
    if (touched & factors.exact).any():
        require_agreement(factors)
    if (priors := touched & are_priors(factors.batch)).any() and (posterior := solved_if_valid(factors)):
        factors = _about(factors, priors, posterior.mean)
    parts, untouched = pieces.split(nodes, factors.batch.take(np.flatnonzero(touched)))[0], np.flatnonzero(~touched)
    left, constant = integrated(nodes, parts, gone, proper=proper) if len(gone) else (EMPTY, 0.0)
    fresh = (name for name in zip(repeat(MARGINAL), count()) if name not in factors.names and nodes.find(name) is None)
    names = [*factors.names_at(untouched), *islice(fresh, len(left.kinds))]
    return _over(factors, kept, names, Batch.joined([factors.batch.take(untouched), left]), factors.constant + constant)
