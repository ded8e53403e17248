"""Orders, plans and the factor's kernels, on patterns chosen to reach each of their paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import splu

import gaussgm as gm
from benchmarks import gallery
from gaussgm.core.checks import canonical
from gaussgm.runtime import Team, compiling_everything
from gaussgm.sparse import dissection, minimum_degree, ordering, pulling
from gaussgm.sparse.cholesky import Cholesky, PivotFailure
from gaussgm.sparse.elimination import eliminate_in_order
from gaussgm.sparse.plan import plan_fronts


def random_graph(rng, count, edges):
    first, second = rng.integers(0, count, (2, edges))
    return gallery.laplacian(first[first != second], second[first != second], count, 0.1, rng)


def star(rng, count):
    return gallery.laplacian(np.zeros(count - 1, int), np.arange(1, count), count, 0.1, rng)


def entries_by_elimination(J, order):
    filled = J.toarray()[np.ix_(order, order)] != 0
    for k in range(len(order)):
        below = k + np.flatnonzero(filled[k, k:])
        filled[np.ix_(below, below)] = True
    return np.triu(filled).sum(1)


@pytest.mark.parametrize("seed", range(8))
def test_minimum_degree_counts_the_fill_of_its_own_order(mode, seed):
    rng = np.random.default_rng(seed)
    J = random_graph(rng, 50, 30 + 20 * seed)
    J = canonical(sparse.csr_array(sparse.kron(J, np.ones((1 + seed % 2,) * 2))))
    order, _, counts = ordering.by_minimum_degree(J)
    assert_array_equal(np.sort(order), np.arange(J.shape[0]))
    assert_array_equal(counts, entries_by_elimination(J, order))


SHAPES = {
    "mesh": lambda rng: gallery.mesh_laplacian(300, 3),
    "chain": lambda rng: gallery.grid_laplacian((300,)),
    "star": lambda rng: star(rng, 200),
    "clique": lambda rng: gm.templates.random_precision(150, 0.9, rng).J,
    "random": lambda rng: random_graph(rng, 300, 500),
    "islands": lambda rng: sparse.block_diag([gallery.grid_laplacian((k, 9)) for k in (15, 1, 2, 12)], format="csr"),
    "diagonal": lambda rng: sparse.diags_array(rng.uniform(1, 2, 100), format="csr"),
}


@pytest.mark.parametrize("large", [0, 40])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_factor_on_separators_matches_dense_algebra(mode, shape, large, rng, monkeypatch):
    monkeypatch.setattr(pulling, "LARGE_FRONT", large)
    monkeypatch.setattr(dissection, "LEAF_SIZE", 40)
    monkeypatch.setattr(dissection, "COARSEST", 20)
    J = canonical(sparse.csr_array(SHAPES[shape](rng), copy=True))
    order = dissection.Dissection(J).order(Team(1))
    assert_array_equal(np.sort(order), np.arange(J.shape[0]))
    factor, cov = Cholesky(J, plan=plan_fronts(J, eliminate_in_order(J, order))), np.linalg.inv(J.toarray())
    sides = rng.standard_normal((2 + large // 5, len(cov)))
    assert_allclose(factor.solve(sides), sides @ cov, atol=1e-11)
    half = sparse.csr_array((factor.selected_inverse(), J.indices, J.indptr)).toarray()
    assert_allclose(half + half.T - np.diag(np.diag(half)), cov * (J.toarray() != 0), atol=1e-11)


def test_separators_halve_the_work_on_a_solid_mesh_with_any_number_of_threads():
    J = gallery.mesh_laplacian(20_000, 3)
    with compiling_everything(), Team(3) as team:
        chosen, serial = ordering.choose_elimination(J, team), ordering.choose_elimination(J, Team(1))
    assert_array_equal(chosen.order, serial.order)
    assert chosen.operations < ordering.by_minimum_degree(J).operations / 2


@pytest.mark.parametrize(
    "make", [lambda: gallery.grid_laplacian((150, 150)), lambda: gallery.mesh_laplacian(20_000, 3)]
)
def test_effects_on_every_node_do_not_spoil_the_order(make):
    J = make()
    effects = np.ones((2, J.shape[0]))
    bordered = canonical(sparse.csr_array(sparse.block_array([[J, effects.T], [effects, np.eye(2)]])))
    with compiling_everything():
        plain, chosen = ordering.choose_elimination(J, Team(1)), ordering.choose_elimination(bordered, Team(1))
    assert_array_equal(np.sort(chosen.order), np.arange(bordered.shape[0]))
    assert chosen.operations < 1.2 * plain.operations


def test_crossed_effects_go_last(rng):
    cases, levels = np.arange(100, 20_000), rng.integers(0, 50, (2, 19_900)) + np.array([[0], [50]])
    J = gallery.laplacian(np.tile(cases, 2), levels.ravel(), 20_000, 0.1, rng)
    with compiling_everything():
        elimination = ordering.by_minimum_degree(J)
    assert_array_equal(np.flatnonzero(np.diff(J.indptr) > minimum_degree.dense_length(J.indptr)), np.arange(100))
    assert elimination.counts.sum() <= 3 * len(cases) + 100 * 101 // 2


@pytest.mark.parametrize("count", [0, 1, 2, 3, 9, 17, 50, 64, 65, 150])
def test_any_number_of_vectors_in_any_layout(count, rng):
    J = gallery.grid_laplacian((17, 17, 17))
    sides = rng.standard_normal((count, J.shape[0]))
    before, columns = sides.copy(), np.ascontiguousarray(sides.T)
    with compiling_everything():
        serial, threaded = Cholesky(J, 1).solve(sides), Cholesky(J, 3).solve(columns.T)
    assert_allclose(serial, splu(sparse.csc_array(J)).solve(columns).T, atol=1e-11)
    assert_array_equal(serial, threaded)
    assert_array_equal(sides, before)
    assert_array_equal(columns.T, before)


@pytest.mark.parametrize("seed", range(6))
def test_a_failed_pivot_names_rows_that_only_just_fail(mode, seed):
    rng = np.random.default_rng(seed)
    J = canonical(sparse.csr_array(random_graph(rng, 80, 200) - (0.2 + seed / 4) * sparse.eye_array(80)))
    with pytest.raises(PivotFailure) as failure:
        Cholesky(J)
    block = J.toarray()[np.ix_(failure.value.rows, failure.value.rows)]
    assert (np.linalg.eigvalsh(block[:-1, :-1]) > 0).all()
    assert np.linalg.eigvalsh(block)[0] < 0
