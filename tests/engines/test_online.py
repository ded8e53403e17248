"""`OnlineFactorGraph`, against `exact` and high precision."""

import contextlib
import copy
import itertools
import os
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from linecache import getline

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery, online_graph
from gaussgm.runtime import compiling_everything
from gaussgm.sparse.cliques import blocks

SWEEP = os.environ.get("GAUSSGM_SWEEP") == "full"


class Run:
    """Random changes to an online graph, and the plain list of every factor that still counts, forgotten or not."""

    def __init__(self, seed, variances, *, origin=0.0, potentials=False):
        self.rng, self.variances, self.origin, self.potentials = (
            np.random.default_rng(seed),
            variances,
            origin,
            potentials,
        )
        self.live, self.columns, self.factors, self.truth = gm.OnlineFactorGraph(), {}, {}, np.zeros(0)

    def add_variable(self):
        label, dim, size = len(self.columns), int(self.rng.integers(1, 4)), len(self.truth)
        self.live.add_variable(label, dim)
        self.columns[label] = list(range(size, size + dim))
        self.truth = np.append(self.truth, self.origin + self.rng.integers(-5, 6, dim))

    def add_factor(self):
        rng, live = self.rng, self.live
        scope = rng.permutation(live.variables)[: rng.integers(1, 4)].tolist()
        columns, height = [j for label in scope for j in self.columns[label]], rng.integers(1, 4)
        A = rng.integers(-3, 4, (height, len(columns))).astype(float)
        if self.potentials and rng.random() < 0.4:
            J = A.T @ A + np.eye(len(columns))
            h = J @ self.truth[columns] + rng.integers(-2, 3, len(columns))
            self.factors[live.add_potential(scope, h=h, J=J)] = columns, h, J
            return
        cov = rng.choice(self.variances, height)
        z = A @ self.truth[columns] + np.sqrt(cov) * rng.normal(size=height)
        blocks = np.split(A, np.cumsum([live.dim(label) for label in scope]), axis=1)
        self.factors[live.add_measurement(dict(zip(scope, blocks)), z, cov=cov)] = columns, A, z, cov

    def reference(self):
        factors = list(self.factors.values())
        return precise.factor_graph(len(self.truth), *([f for f in factors if len(f) == n] for n in (4, 3)))

    def step(self):
        rng, live = self.rng, self.live
        choice, own = rng.random(), [name for name in live.factors if name in self.factors]
        if len(live) < 2 or (choice < 0.15 and len(self.columns) < 7):
            self.add_variable()
        elif choice < 0.8 or not own:
            self.add_factor()
        elif choice < 0.93:
            name = own[rng.integers(len(own))]
            live.remove_factor(name)
            del self.factors[name]
        else:
            gone = rng.permutation(live.variables)[: rng.integers(1, 3)].tolist()
            if np.isfinite(self.reference().var).all():
                untouched = [name for name in live.factors if not set(live.scope(name)) & set(gone)]
                live.forget(gone)
                assert live.factors[: len(untouched)] == untouched
                assert all(name[0] == "marginal" for name in live.factors[len(untouched) :])

    def check(self, tolerance):
        live, expected = self.live, self.reference()
        known = [label for label in live if np.isfinite(expected.var[self.columns[label]]).all()]
        for label in set(live) - set(known):
            with pytest.raises(gm.NotPositiveDefiniteError, match=f"nothing determines {label}"):
                live[label]
        for labels in [*([label] for label in known), known[::-1]]:
            law, rows = live.joint(labels), [j for label in labels for j in self.columns[label]]
            std, rounding = np.sqrt(expected.var[rows]), 1e-12 * (self.origin + 10)
            assert (np.abs(law.mean - expected.mean[rows]) <= tolerance * std + rounding).all()
            std = std + 1e-7 * np.sqrt(expected.var[rows].max(initial=0)) * (std == 0) + 1e-12 * (std == 0)
            assert (np.abs(law.cov - expected.cov[np.ix_(rows, rows)]) <= tolerance * np.outer(std, std)).all()
        if len(known) < len(live):
            with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
                _ = live.log_evidence
        return expected if len(known) == len(live) else None


@pytest.mark.parametrize("potentials", [False, True])
@pytest.mark.parametrize("seed", range(100 if SWEEP else 2))
def test_random_changes_equal_exact_after_every_step(mode, seed, potentials):
    run = Run(seed, [0.25, 1.0, 9.0], potentials=potentials)
    for _ in range(40):
        run.step()
        if expected := run.check(1e-9):
            result = gm.exact(run.live)
            assert_allclose([run.live.log_evidence, result.log_evidence], expected.log_evidence, 1e-9, 1e-9)
            assert_allclose(run.live.joint(run.live.variables).mean, result.mean, 1e-8, 1e-8)


@pytest.mark.parametrize(
    ("variances", "origin"),
    [([0, 1.0, 1.0], 0), ([1e-12, 1.0, 1e12], 0), ([0, 1e-20, 1e-8, 1.0, 1e12], 0), ([0, 1e-4, 1.0, 1e6], 1e9)],
)
@pytest.mark.parametrize("seed", range(100) if SWEEP else [7, 14, 18, 20, 47, 53, 59, 79, 87, 91, 96, 171, 179])
def test_random_stiff_and_exact_changes_match_high_precision(compiled, seed, variances, origin):
    run = Run(seed, variances, origin=origin)
    for _ in range(40):
        run.step()
        if (expected := run.check(1e-6)) and (0 not in variances or len(run.columns) == len(run.live)):
            # Each residual is known to the rounding of its z.
            rounding = 1e-13 * (origin + 10) / np.sqrt(min(filter(None, variances)))
            assert_allclose(run.live.log_evidence, expected.log_evidence, 1e-9, 1e-6 + rounding)


@pytest.fixture
def compiled():
    with compiling_everything():
        yield


def assert_solved(live, labels=None, reference=None, tolerance=1e-9):
    result = gm.exact(live if reference is None else reference)
    for label in live if labels is None else labels:
        assert_allclose(live[label].mean, result[label].mean, tolerance, tolerance)
        assert_allclose(live[label].cov, result[label].cov, tolerance, tolerance)
    assert_allclose(live.log_evidence, result.log_evidence, tolerance, tolerance)


def walk(count, graph=None, *, prior=1.0, step=1.0, transition=1.0):
    graph = gm.OnlineFactorGraph() if graph is None else graph
    graph.add_variables(range(count))
    if prior is not None:
        graph.add_prior(0, 5.0, cov=prior, name="prior")
    for k in range(1, count):
        graph.add_conditional(k, {k - 1: transition}, offset=1.0, cov=step, name=("step", k))
    return graph


def work_of(live, label):
    """The size of what the next read eliminates, which no clock measures."""
    live[label]
    return live._tree._cells[blocks.WORK]


def test_a_lattice_with_long_loops(compiled, rng):
    live, steps = gm.OnlineFactorGraph(), online_graph.lattice(14)
    for first in range(0, len(steps), 49):
        online_graph.advance(live, steps[first : first + 49], first)
        assert_solved(live, rng.permutation(len(live))[:60].tolist())
    for name in rng.permutation(live.factors[1:])[:5].tolist():
        live.remove_factor(name)
    reference = live.copy()
    live.forget(rng.permutation(196)[:100].tolist())
    assert_solved(live, reference=reference)
    assert_solved(live)


def test_intel(compiled, data):
    live = gm.OnlineFactorGraph()
    online_graph.advance(live, online_graph.by_pose(*gallery.intel_measurements(data)))
    assert_solved(live, tolerance=1e-8)


@pytest.mark.parametrize("noise", [1.0, 0.0])
def test_a_window_is_the_kalman_filter(request, noise, rng):
    system = gm.templates.local_linear_trend(0.5, 0.1, observation_cov=noise)
    y, live = rng.normal(size=600).cumsum(), gm.OnlineFactorGraph()
    filtered = gm.kalman_filter(system, y)
    request.getfixturevalue("compiled")
    for t, seen in enumerate(y):
        live.add_variable(t, 2)
        if t:
            live.add_conditional(t, {t - 1: system.transition}, cov=system.process_cov)
        live.add_measurement({t: [1, 0]}, seen, cov=noise, name=("seen", t))
        live.forget([t - 5] if t >= 5 else [])
        if t % 100 == 1:
            assert_allclose(live[t].mean, filtered.mean[t], 1e-9, 1e-9)
            assert_allclose(live[t].cov, filtered.cov[t], 1e-9, 1e-12)
    assert live.variables == list(range(595, 600))
    assert [name for name in live.factors if name[0] == "seen"] == [("seen", t) for t in live]
    assert_allclose(live.log_evidence, filtered.log_likelihood, 1e-11)


def test_a_window_holds_no_more_as_time_passes(compiled):
    live, edge, held = gm.OnlineFactorGraph(), online_graph.chain(2)[1][0][2:], []
    online_graph.advance(live, [[]])
    online_graph.advance(live, [[(t - 1, t, *edge)] for t in range(1, 50)], 1, 20)
    tracemalloc.start()
    for first in range(50, 6050, 100):
        online_graph.advance(live, [[(t - 1, t, *edge)] for t in range(first, first + 100)], first, 20)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[30:]) < max(held[:30]) + 3000 * 16  # which is less than any object a step


def test_a_step_costs_what_it_touched(compiled):
    live = walk(3000)
    work_of(live, 2999)
    for k in range(3000, 3003):
        live.add_variable(k)
        live.add_conditional(k, {k - 1: 1}, cov=1)
        work = work_of(live, k)
    assert work < 1000
    live.add_measurement({0: 1, 3002: -1}, 0, cov=1)
    assert work_of(live, 0) < 30_000  # 3,000 fronts would be 600,000
    assert_solved(live, [0, 1500, 3002])


@pytest.mark.parametrize("star", [False, True])
def test_a_variable_in_every_factor(compiled, star, rng):
    live = gm.OnlineFactorGraph()
    live.add_variable("bias", 2)
    live.add_prior("bias", 0, cov=1)
    for k in range(1200):
        if star:
            live.add_variable(k)
            live.add_prior(k, 0, cov=1)
        live.add_measurement({"bias": rng.normal(size=2)} | ({k: 1} if star else {}), rng.normal(), cov=1, name=(k,))
        if k % 3 == 2:
            live.remove_factor((k // 3,))
        live["bias"]
    assert len(list(live._tree._pieces_under(live._tree._cell[blocks.ROOTS]))) >= 800
    cell, children = live._tree._cell, 0
    child = cell[cell[blocks.ROOTS] + blocks.CHILD]
    while child:
        child, children = cell[child + blocks.SIBLING], children + 1
    assert children < 30
    assert_solved(live, ["bias"])


@pytest.mark.parametrize("step", [1.0, 0.0])
def test_dependence_that_fades_to_nothing(compiled, step):
    live = walk(6000, step=step, transition=0.5)
    for k in (0, 0, 3000, 5999):
        live.add_prior(k, 3.0, cov=1.0)
    assert_allclose(live[5999].mean, 2 + 4 / 7 * step, 1e-12)
    assert_solved(live, [5999, 0, 1, 50, 3000])


@pytest.mark.parametrize("step", [1.0, 1e-20])
def test_loops_with_no_anchor_are_undetermined_until_one_comes(compiled, step, rng):
    live, truth = gm.OnlineFactorGraph(), rng.integers(-9, 9, (400, 2)).astype(float)
    live.add_variables(range(400), 2)
    for i, j in zip(*gallery.grid_edges((20, 20))):
        live.add_measurement({i: -1, j: 1}, truth[j] - truth[i], cov=step * (np.eye(2) + rng.random()))
    for label in (399, 0, 200):
        with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
            live[label]
    live.forget(range(380))
    with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
        live[399]
    live.add_prior(390, truth[390], cov=1e12)
    assert_allclose(live[390].cov, 1e12 * np.eye(2), atol=1e3)
    assert_allclose(live[399].mean, truth[399], atol=1e-3)


@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_loops_that_repeat_only_to_rounding_anchor_nothing(compiled, seed, noise):
    rng, live = np.random.default_rng(seed), gm.OnlineFactorGraph()
    truth, units = 100 * rng.normal(size=400), 10 ** rng.uniform(-6, 6, 400)
    live.add_variables(range(400))
    for i, j in np.column_stack(gallery.grid_edges((20, 20))).tolist():
        scale = 10 ** rng.uniform(-3, 3)
        terms = {i: -scale * units[i], j: scale * units[j]}
        live.add_measurement(terms, scale * (truth[j] - truth[i]), cov=noise * scale**2)
    for label in (399, 0, 210):
        with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
            live[label]
    live.add_prior(0, truth[0] / units[0], cov=1)
    assert_allclose([live[0].var[0], live[399].mean[0] * units[399]], [1, truth[399]])
    assert_allclose(live.log_evidence, gm.exact(live).log_evidence)


def test_a_window_with_skips_costs_far_less_than_its_length(compiled):
    def mean_work(window):
        live, reference, work = gm.OnlineFactorGraph(), gm.FactorGraph(), []
        for t in range(window + 400):
            for graph in (live, reference):
                graph.add_variable(t)
                graph.add_prior(t, t % 7, cov=5)
                for lag in (1, 3)[: (t + 1) // 2]:
                    graph.add_conditional(t, {t - lag: 1}, cov=0.1)
            live.forget([t - window] if t >= window else [])
            work.append((live._tree._cells[blocks.WORK] if t else 0) + work_of(live, t))
        assert_solved(live, [400, t], reference)
        return np.mean(work[-300:])

    assert mean_work(4000) < 5 * mean_work(400)


def test_one_variable_is_read_while_another_is_undetermined():
    live = gm.OnlineFactorGraph()
    live.add_variables(["a", "b", "sum", "unused"])
    live.add_measurement({"a": 0.1, "b": 0.7}, 3, cov=2)
    live.add_conditional("sum", {"a": 0.3, "b": 2.1}, cov=1)
    assert_allclose([live["sum"].mean, live["sum"].var], [[9], [19]])
    for read in (
        lambda: live["a"],
        lambda: live.joint(["sum", "b"]),
        lambda: live["unused"],
        lambda: live.log_evidence,
    ):
        with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
            read()
    live.forget(["unused", "a", "b"])
    assert_allclose([live["sum"].mean, live["sum"].var], [[9], [19]])


def test_a_line_on_timestamps(rng):
    live, t, y = gm.OnlineFactorGraph(), np.arange(60.0), rng.normal(size=60)
    live.add_variables(["intercept", "slope"])
    for k in range(60):
        live.add_measurement({"intercept": 1, "slope": 1.7e12 + t[k]}, y[k], cov=1)
    assert_allclose([live["slope"].mean[0], live["slope"].var[0]], [np.polyfit(t, y, 1)[0], 1 / 60 / t.var()], 1e-6)


def test_potentials_may_be_indefinite_for_a_while(mode):
    graph = gm.templates.grid((3, 3), 0.2, h=np.arange(9.0))
    live = gm.OnlineFactorGraph(graph)
    assert_solved(live, reference=graph)
    live.remove_factor(("node", 4))
    for read in (lambda: live[0], lambda: live.log_evidence, lambda: live.forget(list(range(9)))):
        with pytest.raises(gm.NotPositiveDefiniteError, match="indefinite"):
            read()
    live.add_prior(4, 1e3, cov=0)
    reference = live.copy()
    live.forget([0, 4])
    assert_solved(live, reference=reference)


@pytest.mark.parametrize("side", [7, 18])
def test_an_intrinsic_prior_and_a_sum_to_zero_constraint(compiled, side, rng):
    count, live = side**2, gm.OnlineFactorGraph()
    live.add_variables(range(count))
    live.add_prior(range(count), 5e6, precision=gallery.grid_laplacian((side, side), 0), null_space=np.ones(count))
    with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines"):
        live[0]
    live.add_measurement(dict.fromkeys(range(count), 1), 5e6 * count, cov=0, name="total")
    with pytest.raises(gm.ModelError, match="contradict"):
        live.add_measurement(dict.fromkeys(range(count), 2), 0, cov=0)
    live.add_measurements(sparse.eye_array(count).tocsr()[:9], 5e6 + rng.normal(size=9), cov=1, name="seen")
    assert_solved(live, [0, 20], tolerance=1e-7)
    twin, reference = live.copy(), live.copy()
    twin.forget([3, 30])
    assert_solved(twin, [0, 20], reference, 1e-6)
    live.remove_factor("total")
    reference = live.copy()
    live.forget(10)
    assert_solved(live, [0, 20], reference, 1e-7)
    live.remove_factor("seen")
    assert [name[0] for name in live.factors] == ["marginal"] * 2


def state(live):
    return (
        live.variables,
        live.factors,
        [live[label].mean.round(9).tolist() for label in live],
        round(live.log_evidence, 9),
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.add_measurement({0: -1, 3: 1}, 4, cov=0), gm.ModelError, r"\('step', 1\).*'f0' contradict"),
        (lambda f: f.add_measurements([[1, 0, 0, 0], [0, 1, 0, 0]], [0, 0], cov=0), gm.ModelError, "contradict"),
        (lambda f: f.add_measurement({0: 0}, 4, cov=0), gm.ModelError, "contradicts itself"),
        (lambda f: f.add_measurement({0: 1}, np.array([np.nan]), cov=1), gm.ModelError, r"z\[0\] is nan"),
        (lambda f: f.add_prior(0, 0, cov=1, name="prior"), gm.ModelError, "already names"),
        (lambda f: f.add_prior([0, 1], 0, precision=sparse.eye_array(2), name="prior"), gm.ModelError, "already names"),
        (lambda f: f.add_variable(2), gm.ModelError, "already names"),
        (lambda f: f.add_variables([7, 2]), gm.ModelError, "already names"),
        (lambda f: f.add_variable([]), gm.ModelError, "not hashable"),
        (lambda f: f.forget([0, 9]), KeyError, "no variable is labelled 9"),
        (lambda f: f.forget([0, 0]), gm.ModelError, "more than once"),
        (lambda f: f[9], KeyError, "no variable is labelled 9"),
        (lambda f: gm.OnlineFactorGraph(np.eye(2)), gm.ModelError, "expected a FactorGraph"),
    ],
)
def test_a_refusal_changes_nothing(call, error, message):
    live = walk(4, step=0)
    before = state(live)
    with pytest.raises(error, match=message):
        call(live)
    assert state(live) == before
    assert live.add_measurement({0: -2, 3: 2}, 6, cov=0) == "f0"  # a repeat is harmless
    assert state(live)[2:] == before[2:]


def test_a_contradiction_is_refused_before_the_model_is_determined():
    live = walk(3, prior=None, step=0)
    with pytest.raises(gm.ModelError, match=r"\('step', 1\), \('step', 2\), 'loop' contradict"):
        live.add_measurement({0: -1, 2: 1}, 3, cov=0, name="loop")
    graph = walk(3, gm.FactorGraph(), step=0)
    graph.add_measurement({0: -1, 2: 1}, 3, cov=0)
    with pytest.raises(gm.ModelError, match="contradict"):
        gm.OnlineFactorGraph(graph)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.add_measurement({0: 1, 2: -1}, 0.5, cov=1),
        lambda f: f.add_prior(1, 0.5, cov=0),
        lambda f: f.add_measurements(np.eye(3), 1, cov=1, name="more"),
        lambda f: f.remove_factor("seen"),
        lambda f: f.forget(1),
        lambda f: (f[0], f.forget(2)),  # a leaf by then, as in a sliding window
        lambda f: f[0],
    ],
)
def test_ctrl_c_at_any_line_leaves_a_whole_model(compiled, change):
    def fresh():
        live = walk(3)
        live.add_measurements(np.eye(3), 1, cov=2, name="seen")
        live[2]
        live.add_prior(0, 0, cov=3)
        return live

    change(changed := fresh())
    whole = [state(fresh()), state(changed)]
    owned = ("online", "online_tree", "factor_store", "factor_builder", "factor_holder", "tree")
    for stop in itertools.count():
        live, lines, tracer = fresh(), itertools.count(), sys.gettrace()

        def trace(frame, event, _, stop=stop, lines=lines):
            # Python takes no signal between the end of a `with` block and its exit, where tracing does see a line.
            if (
                event == "line"
                and "with " not in getline(frame.f_code.co_filename, frame.f_lineno)
                and next(lines) == stop
            ):
                raise KeyboardInterrupt
            return trace if frame.f_globals["__name__"].rpartition(".")[2] in owned else None

        with contextlib.suppress(KeyboardInterrupt):
            try:
                sys.settrace(trace)
                change(live)
                break
            finally:
                sys.settrace(tracer)
        assert state(live) in whole
        assert_allclose(gm.exact(live).log_evidence, live.log_evidence)
    assert stop > 10


def test_it_is_a_factor_graph(tmp_path):
    start = walk(5, gm.FactorGraph())
    live = gm.OnlineFactorGraph(start)
    live.add_measurement({0: 1, 4: -1}, 0, cov=1)
    live.forget([0, 2])
    assert len(start) == len(start.factors) == 5
    for suffix in ("json", "npz"):
        gm.save(live, tmp_path / f"live.{suffix}")
        assert state(gm.OnlineFactorGraph(gm.load(tmp_path / f"live.{suffix}"))) == state(live)
    for twin in (pickle.loads(pickle.dumps(live)), copy.deepcopy(live), live.copy()):
        assert state(twin) == state(live)
        assert twin.add_prior(1, 0, cov=1) == "f1"
        assert state(twin)[2] != state(live)[2]
    assert "marginal" in gm.to_pydot(live).to_string()
    assert repr(live) == "OnlineFactorGraph(3 variables, 3 factors)"
    for engine in (gm.gabp, gm.fmp, gm.convergent_gabp):
        assert_allclose(engine(live).mean, live.joint(live.variables).mean, 1e-6)
    assert_allclose(live.marginal([4])[4].cov, live[4].cov)
    assert len(pickle.loads(pickle.dumps(gm.OnlineFactorGraph()))) == 0


def test_threads_may_read_at_once(compiled):
    live = walk(2000)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(lambda k: live[k].var[0], range(2000))), 1 + np.arange(2000))


def test_a_wide_factor_leaves_determined_variables_readable():
    live, y = gm.OnlineFactorGraph(), np.cos(np.arange(300))
    live.add_variables(range(300))
    live.add_measurements(sparse.eye_array(300), y, cov=1)
    live.add_measurement(dict.fromkeys(range(300), 1), 0, cov=0)
    live.add_variables(["alone", "a", "b"])
    live.add_measurement({"a": 1, "b": -1, 5: 1}, 2, cov=1)
    assert_allclose([live[5].mean[0], live[5].var[0]], [y[5] - y.mean(), 1 - 1 / 300])
    for label in ("alone", "a"):
        with pytest.raises(gm.NotPositiveDefiniteError, match=label):
            live[label]


def test_far_constraints_and_intrinsic_priors_are_read_without_solving_the_whole(compiled, monkeypatch):
    live, near, y = gm.OnlineFactorGraph(), gm.FactorGraph(), np.arange(49) % 5 / 8
    for graph, origin in ((live, 1e9), (near, 0)):
        graph.add_variables(range(49))
        graph.add_prior(range(49), 0, precision=gallery.grid_laplacian((7, 7), 0), null_space=np.ones(49))
        graph.add_measurements(sparse.eye_array(49), origin + y, cov=1e-4)
        graph.add_measurement({0: 1, 48: -1}, 2, cov=0)
    monkeypatch.setattr(gm.OnlineFactorGraph, "_solved_whole", None)
    result = gm.exact(near)
    assert_allclose(live.log_evidence, result.log_evidence, 1e-9)
    assert_allclose(live.joint(range(49)).mean - 1e9, result.mean, atol=1e-6)


@pytest.mark.parametrize("tight", [0, 1e-20])
def test_a_large_lattice_beside_a_tight_factor_stays_determined(compiled, tight):
    live = gm.OnlineFactorGraph()
    live.add_variables(["a", "b"])
    live.add_prior("a", 0, cov=1e12)
    live.add_measurement({"a": 1, "b": -1}, 1, cov=tight)
    online_graph.advance(live, online_graph.lattice(30)[:400])
    assert_solved(live, ["b", 0, 314, 399])
