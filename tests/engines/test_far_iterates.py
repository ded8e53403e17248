"""Iterates that are asked for by number, and computation trees, keep their digits far from the origin."""

from itertools import islice

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm

mp = mpmath.mp.clone()
mp.dps = 80
SHAPES = {
    "chain": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)],
    "tree": [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5)],
    "loop": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 2)],
}


def rows_of(shape, origin, variance):
    """(columns, coefficients, z, variance): tight steps, and two ordinary priors."""
    steps = [(ends, (-1, 1), ends[1] - ends[0], variance * (1 + k / 7)) for k, ends in enumerate(SHAPES[shape])]
    return [((0,), (1,), origin, 1.3), ((4,), (1,), origin + 7, 2.1), *steps]


def graph_of(rows):
    f = gm.FactorGraph()
    f.add_variables(range(6))
    for k, (columns, A, z, variance) in enumerate(rows):
        f.add_measurement(dict(zip(columns, A)), z, cov=variance, name=f"f{k}")
    return f


def precise_iterates(rows, textbook=False, damping=0.0):
    """Yields each iterate's beliefs and factors' messages as (h, J). The paper starts with each factor's own share."""
    terms = {
        (k, i): (a * mp.mpf(z) / s, a * a / mp.mpf(s))
        for k, (columns, A, z, s) in enumerate(rows)
        for i, a in zip(columns, A)
    }
    zero = mp.mpf(0), mp.mpf(0)
    messages = {(k, i): zero if textbook and len(rows[k][0]) > 1 else term for (k, i), term in terms.items()}
    while True:
        beliefs = [[sum(m[part] for (_, j), m in messages.items() if j == i) for part in (0, 1)] for i in range(6)]
        yield beliefs, messages
        new = dict(messages)
        for k, (columns, A, _, s) in enumerate(rows):
            for i, j in [columns, columns[::-1]] if len(columns) > 1 else []:
                z, P = (beliefs[j][part] - messages[k, j][part] + terms[k, j][part] for part in (0, 1))
                coupling = A[0] * A[1] / mp.mpf(s)
                fresh = terms[k, i][0] - coupling * z / P, terms[k, i][1] - coupling**2 / P
                new[k, i] = tuple(a + damping * (b - a) for a, b in zip(fresh, messages[k, i]))
        messages = new


def assert_law(law, h, J, origin, variance=1e-8):
    """Rounding, times a law's variance over the tightest, is in that variance and its distance from the origin."""
    if J < 1e-30:
        assert not law.h.any() and not law.J.any()
        return
    mean, rounding = float(h / J), 32 * np.finfo(float).eps / variance / min(float(J), 1)
    allowed = 1e-3 * float(J) ** -0.5 + 8 * np.spacing(origin) + rounding * abs(mean - origin)
    assert_allclose(law.mean, mean, rtol=0, atol=allowed)
    assert_allclose(law.var, float(1 / J), rtol=rounding)


@pytest.mark.parametrize("options", [{}, {"damping": 0.25}, {"init": "priors"}])
@pytest.mark.parametrize(("origin", "variance"), [(0, 1e-8), (5e6, 1e-8), (1.7e9, 1e-4), (1.7e9, 1e-8), (1e12, 1e-3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_iterate_and_its_messages(shape, origin, variance, options):
    rows = rows_of(shape, origin, variance)
    f, truths = graph_of(rows), precise_iterates(rows, "init" in options, options.get("damping", 0))
    for count, (step, (beliefs, messages)) in enumerate(islice(zip(gm.gabp_steps(f, **options), truths), 40)):
        for result in [step] + [gm.gabp(f, iterations=count, **options)] * (count in (0, 3, 5, 6, 39)):
            for i, belief in enumerate(beliefs):
                assert_law(result[i], *belief, origin + 1.0, variance)
        for (k, i), message in messages.items() if count in (2, 5, 6, 12) else ():
            assert_law(step.message(f"f{k}", i), *message, origin + 1.0, variance)
            assert_law(step.cavity(i, f"f{k}"), *(a - b for a, b in zip(beliefs[i], message)), origin + 1.0, variance)


@pytest.mark.parametrize(
    "options", [{"schedule": "sequential"}, {"schedule": "random", "rng": 3}, {"schedule": "residual"}]
)
@pytest.mark.parametrize("clusters", [None, [[0, 1], [2], [3, 4, 5]]])
def test_any_schedule_reaches_the_means_of_a_tree(mode, options, clusters):
    rows = rows_of("tree", 1.7e9, 1e-8)
    beliefs = next(islice(precise_iterates(rows), 9, None))[0]
    result = gm.trace(graph_of(rows), 30, clusters, **options)[-1]
    for i, belief in enumerate(beliefs):
        assert_law(result[i], *belief, 1.7e9)


def test_a_random_run_is_repeated_in_the_same_order():
    near, far = (graph_of(rows_of("chain", origin, 1e-8)) for origin in (0, 1.7e9))
    runs = (gm.trace(f, 8, schedule="random", rng=np.random.default_rng(1)) for f in (near, far))
    for one, other in zip(*runs):
        assert_allclose(other.var, one.var, rtol=1e-12)


@pytest.mark.parametrize("layers", [1, 3, 5, 9])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_computation_tree_and_its_pruning(shape, layers):
    rows = rows_of(shape, 1.7e9, 1e-8)
    belief = next(islice(precise_iterates(rows), layers - 1, None))[0][1]
    tree = gm.computation_tree(graph_of(rows), 1, layers=layers)
    graphs = [tree.graph, tree.line_topology(), *(step.graph for step in tree.pruning_steps())]
    for law in [tree.root_marginal(), *(gm.exact(graph)[0] for graph in graphs)]:
        assert_law(law, *belief, 1.7e9)
    assert_allclose(tree.graph.h, tree.row_extractor @ graph_of(rows).to_graph().h)
    assert gm.exact(tree.graph).log_evidence == pytest.approx(gm.exact(tree.graph).log_partition, rel=1e-6)


def test_an_iterate_whose_variances_are_lost_is_refused():
    f = graph_of(rows_of("chain", 0, 1e-14))
    assert gm.gabp(f, iterations=1).var.max() < 1e-13
    with pytest.raises(gm.ConvergenceError, match=r"valid, but too stiff.*exact\(model\)"):
        gm.gabp(f, iterations=8)
    tree = gm.computation_tree(f, 1, layers=9)
    for _ in range(2):  # the first refusal must not leave a tree behind
        with pytest.raises(gm.ConvergenceError, match="too stiff"):
            gm.exact(tree.graph)


def test_a_vague_prior_is_refused_only_once_a_factor_has_rounded_it_away():
    f = graph_of([((k,), (1,), 0, 1e12) for k in range(6)] + [((0, 1), (-1, 1), 1, 0.01)])
    steps = gm.gabp_steps(f, init="priors")
    assert_allclose(next(steps).var, 1e12)
    with pytest.raises(gm.ConvergenceError, match=r"iteration 1, the precision of node 0.*say nothing"):
        next(steps)


@pytest.mark.parametrize("init", [None, "priors"])
def test_a_part_that_nothing_determines_costs_the_rest_no_digits(init):
    rows = rows_of("tree", 1.7e9, 1e-8)
    f, beliefs = graph_of(rows), next(islice(precise_iterates(rows), 9, None))[0]
    f.add_variables(list("uvw"))
    for first, second in ("uv", "vw", "wu"):
        f.add_measurement({first: 1, second: -1}, 1, cov=1)
    result = gm.gabp(f, iterations=9, init=init)
    for i, belief in enumerate(beliefs):
        assert_law(result[i], *belief, 1.7e9)


@pytest.mark.parametrize("options", [{}, {"iterations": 9}, {"iterations": 9, "init": "priors"}])
def test_a_warm_start_takes_the_digits_along(options):
    def means(origin):
        rows = rows_of("tree", origin, 1e-8)
        changed = graph_of([((0,), (1,), origin + 3, 1.3), *rows[1:]])
        return [step.mean - origin for step in gm.trace(changed, 4, init=gm.gabp(graph_of(rows), **options))]

    assert_allclose(means(1.7e9), means(0), rtol=0, atol=1e-5)


@pytest.mark.parametrize("message", [(1, 0), (3, 1), (1, 3)])
def test_the_tree_of_a_message(message):
    rows = [*rows_of("tree", 1.7e9, 1e-8)[:2], *(((i, j), (-1, 1), 1, 1.3) for i, j in SHAPES["tree"])]
    rows = [(*row[:3], 1e-8 if set(row[0]) == set(message) else row[3]) for row in rows]
    tree = gm.computation_tree(graph_of(rows), message=message, layers=7)
    law, truth = tree.root_marginal(), gm.exact(tree.graph)[0]
    assert abs(law.mean - truth.mean) < 1e-3 * truth.std + 1e-7 * abs(truth.mean - 1.7e9)
    if message == (1, 0):  # the root is a leaf, so this is its belief
        assert_law(law, *next(islice(precise_iterates(rows), 6, None))[0][0], 1.7e9)


@pytest.mark.parametrize("options", [{}, {"iterations": 9}])
def test_the_evidence_of_a_tree(options):
    steps = [(ends, (-1, 1), 0.3, 1e-8) for ends in SHAPES["tree"]]  # which rounded means cannot take
    near, far = (graph_of(rows_of("tree", origin, 1)[:2] + steps) for origin in (0, 1e12))
    assert gm.gabp(far, **options).log_evidence == pytest.approx(gm.exact(near).log_evidence, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"init": "priors"}, {"schedule": "sequential"}])
def test_vectors_and_wide_factors(options):
    def graph(origin):
        f, rng = gm.FactorGraph(), np.random.default_rng(0)
        f.add_variables(range(5), 2)
        for k in range(5):
            f.add_prior(k, origin + rng.integers(9, size=2), cov=1)
        for first in (0, 2):
            f.add_measurement({first: 1, first + 1: 1, first + 2: -2}, [1, 2], cov=1e-8)
        return f

    near, result = gm.exact(graph(0)), gm.gabp(graph(2**31), iterations=4, **options)
    assert_allclose(result.mean - 2**31, near.mean, rtol=0, atol=1e-5)
    assert_allclose(result.var, near.var, rtol=1e-6)
