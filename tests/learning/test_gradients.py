"""Gradients against differences of a likelihood that has hundreds of digits."""

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from precise import mp, numbers

import gaussgm as gm
from gaussgm import templates
from gaussgm.learning.banded import Banded
from gaussgm.learning.built_models import BuiltGraphs, BuiltSystems
from gaussgm.learning.differenced import Differenced
from gaussgm.learning.free_systems import FreeSystems, Problem
from gaussgm.learning.series import grouped

STEP = mp.mpf(10) ** -30


def differences(log_likelihood, parameters):
    at = numbers(parameters)
    here = log_likelihood(at)
    return float(here), [float((log_likelihood(at + move) - here) / STEP) for move in STEP * np.eye(len(at), dtype=int)]


def reference(y, **keywords):
    return precise.system(y, smooth=False, **keywords).precise_log_likelihood


def problem_of(system, y, learn=None):
    return Problem(system, grouped(system, y), learn, (), templates=True)


def agree(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-11)
    assert_allclose(found[1], expected[1], rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("start", ["diffuse", "stationary", np.diag([np.inf, 2]), np.array([[2, 0.5], [0.5, 1]])])
@pytest.mark.parametrize("singular", [False, True])
def test_every_keyword(start, singular, rng):
    keywords = {
        "transition": np.array([[0.7, 0.2], [-0.3, 0.5]]),
        "control": np.array([[1.0], [-0.5]]),
        "transition_offset": np.array([0.3, -0.2]),
        "process_cov": np.array([[1, 0.5], [0.5, 0.25 if singular else 2]]),
        "observation": np.array([[1, 0.3], [0.2, -1]]),
        "observation_offset": np.array([0.5, 1]),
        "observation_cov": np.array([[1, -0.5], [-0.5, 0.25 if singular else 1]]),
    }
    starting = {} if isinstance(start, str) else {"initial_mean": np.array([0.0, 1]), "initial_cov": start}
    inputs, y = rng.standard_normal((7, 1)), rng.standard_normal((7, 2))
    y[0, 1] = y[3] = y[5, 0] = np.nan
    system = gm.LinearDynamicalSystem(**keywords | {"initial_cov": start} | starting, inputs=inputs)
    problem = problem_of(system, y, [*keywords, *starting])

    def log_likelihood(parameters):
        given = {"initial_cov": start} | {block.name: block.filled(parameters) for block in problem.freedom.blocks}
        shift, pushes = given.pop("transition_offset"), numbers(inputs) @ given.pop("control").T
        if isinstance(start, str) and start == "stationary":  # the inputs play no part in it
            gap = mp.matrix((np.eye(2, dtype=int) - given["transition"]).tolist())
            given["initial_mean"] = list(mp.lu_solve(gap, shift.tolist()))
        return reference(y, transition_offset=shift + pushes, **given)

    agree(FreeSystems(problem).gradient(problem.freedom.hint), differences(log_likelihood, problem.freedom.hint))


def seasonal_arma(y, parameters, observation_cov=0):
    """(1,0,1)(1,0,1) with period 2, in a form of its own: the states are lags of the autoregression."""
    ar, ma, seasonal_ar, seasonal_ma, var = parameters
    return reference(
        y,
        transition=[[ar, seasonal_ar, -ar * seasonal_ar, 0], *np.eye(3, 4).tolist()],
        observation=[1, ma, seasonal_ma, ma * seasonal_ma],
        process_cov=[var, 0, 0, 0],
        observation_cov=observation_cov,
        initial_cov="stationary",
    )


@pytest.mark.parametrize("ma", [0.4, -1 + 1e-8])
def test_arima_by_its_differences_and_by_the_filter(ma, rng, mode):
    y = rng.integers(-9, 9, 14) / 4
    system = templates.arima(
        [0.5], [ma], 2, differences=1, seasonal_ar=[-0.3], seasonal_ma=[0.6], seasonal_differences=1, period=2
    )
    problem, steps = problem_of(system, y), np.diff(y)
    expected = differences(lambda p: seasonal_arma(steps[2:] - steps[:-2], p), problem.freedom.hint)
    assert Differenced.suits(problem)
    for surface in Differenced(problem), FreeSystems(problem):
        agree(surface.gradient(problem.freedom.hint), expected)


@pytest.mark.parametrize("origin", [0, 2**30])
def test_a_structural_model_by_its_differences(origin, rng, mode):
    y = rng.integers(-9, 9, 16) / 4
    system = templates.local_linear_trend(0.5, 0.1, observation_cov=2) + templates.seasonal(5, 1, 0.3)
    problem = problem_of(system, y + origin)

    def log_likelihood(p):
        matrices = {"transition": system.transition, "observation": system.observation}
        return reference(y, **matrices, process_cov=p[[0, 1, 2, 2]], observation_cov=p[3], initial_cov="diffuse")

    assert Banded.suits(problem)
    surface = Banded(problem)
    surface.arrays = None  # the filter may not stand in
    agree(surface.gradient(problem.freedom.hint), differences(log_likelihood, problem.freedom.hint))

    def build(p):
        return templates.local_linear_trend(*p[:2], observation_cov=p[3]) + templates.seasonal(5, 1, p[2])

    at = problem.freedom.hint
    built = BuiltSystems(build, at, y + origin)
    built._passes = None
    agree(built.slopes(built.chart(at), at, np.eye(4), 1e-5), differences(log_likelihood, at))


@pytest.mark.parametrize(
    "keywords",
    [
        lambda p: {},
        lambda p: {"transition": 1 + p[0] * p[2]},  # at the start, it moves with neither alone
        lambda p: {"observation": np.exp(p[2])},
        lambda p: {"transition_offset": p[2]},
        lambda p: {"initial_cov": np.exp(p[2]), "initial_mean": p[0]},
        lambda p: {"observation_cov": np.full((20, 1, 1), np.exp(p[1])) if p[2] > 0 else np.exp(p[1])},
    ],
)
def test_the_curvature_of_what_is_built(keywords, rng):
    y, at, moves = rng.standard_normal(20).cumsum(), np.zeros(3), 1e-4 * np.eye(3)

    def build(p):
        return templates.local_level(np.exp(p[0] + p[1] * p[2]), observation_cov=np.exp(p[1])).replace(**keywords(p))

    def second_difference(u, v):
        return sum(a * b * gm.kalman_filter(build(a * u + b * v), y).log_likelihood for a in (1, -1) for b in (1, -1))

    built, expected = BuiltSystems(build, at, y), [[-second_difference(u, v) / 4e-8 for u in moves] for v in moves]
    # Where the arrays change shape, two kinds of difference meet, and the error is of the order of the step.
    np.testing.assert_allclose(built.curvature(built.chart(at), np.eye(3), 1e-4), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("other", [templates.local_level(1), templates.seasonal(365.25, 4, 1)])
def test_the_filter_stands_in_for_differences_that_lose_digits(other, rng):
    system, y = templates.local_linear_trend(1, 1, observation_cov=1) + other, rng.standard_normal(400)
    problem = problem_of(system, y)
    assert Banded(problem).value(problem.freedom.hint) == gm.kalman_filter(system, y).log_likelihood


def test_arima_with_gaps_and_noise(rng):
    y = np.where(np.arange(10) % 4, rng.standard_normal(10), np.nan)
    system = templates.arima([0.5], [0.4], 2, seasonal_ar=[-0.3], seasonal_ma=[0.6], period=2, observation_cov=0.5)
    problem = problem_of(system, y)
    expected = differences(lambda p: seasonal_arma(y, p[:5], p[5]), problem.freedom.hint)
    agree(FreeSystems(problem).gradient(problem.freedom.hint), expected)


def test_a_sum_of_templates_on_many_series(rng):
    X, dt = rng.standard_normal(9), rng.integers(1, 4, 9)
    y = {"a": rng.standard_normal(8), "b": [np.nan, *rng.standard_normal(5)]}

    def build(p):
        motion = templates.constant_velocity(1, dt, p[0], observation_cov=p[4])
        return motion + templates.damped_cycle(4, p[1], p[2]) + templates.regression(X, p[3])

    def log_likelihood(p):
        A, Q = numbers(np.zeros((2, 9, 5, 5)))
        A[:, [0, 1, 4], [0, 1, 4]], A[:, 0, 1], A[:, 2, 3], A[:, 3, 2] = 1, dt, p[1], -p[1]
        Q[:, :2, :2] = [[[p[0] * h**3 / 3, p[0] * h**2 / 2], [p[0] * h**2 / 2, p[0] * h]] for h in dt.tolist()]
        Q[:, [2, 3, 4], [2, 3, 4]] = p[[2, 2, 3]]
        settles, C = np.array([0, 0, 1, 1, 0], bool), [[[1, 0, 1, 0, x]] for x in X]
        start = {"initial_cov": np.where(settles, 0, np.inf), "stationary": settles}
        parts = {"transition": A, "process_cov": Q, "observation": C, "observation_cov": p[4]}
        return sum(reference(one, **parts, **start) for one in y.values())

    at = np.array([0.5, 0.8, 2, 0.1, 0.7])
    expected, built = differences(log_likelihood, at), BuiltSystems(build, at, y)
    agree(FreeSystems(problem_of(build(at), y)).gradient(at), expected)
    agree(built.slopes(built.chart(at), at, np.eye(5), 1e-5), expected)


@pytest.mark.parametrize("tight", [1, 1e-13, 0])
def test_the_evidence_of_a_graph(tight):
    def factors(p):
        return [
            ([0], [1], p[0], 4),
            ([0, 1], [p[1], -1], 0.5, p[2]),
            ([1, 2], [1, -p[1]], p[0], tight * p[2]),
            ([0, 2, 3], [1, 1, 2], 3, p[3]),
            ([3], [1], 1, 2),
            ([2], [1], -1, p[3]),
        ]

    def build(p):
        graph = gm.FactorGraph()
        graph.add_variables(range(4))
        for columns, row, z, variance in factors(p):
            graph.add_measurement(dict(zip(columns, row)), z, cov=variance)
        return graph

    at = np.array([0.3, 0.8, 2, 0.7])
    surface = BuiltGraphs(build, at)
    value, slopes = surface.slopes(surface.chart(at), at, np.eye(4), 1e-4)
    expected = differences(lambda p: precise.factor_graph(4, factors(p)).precise_log_evidence, at)
    assert_allclose([value, *slopes], [expected[0], *expected[1]], rtol=1e-6)


@pytest.mark.parametrize("dt", [[0, 0.5, 2, 0, 1], [0] * 5, 0.5])
def test_a_stationary_start_in_continuous_time(dt, rng):
    process = templates.continuous(-0.5, 3, 1, dt, initial_cov="stationary", observation_cov=0.7)
    system, y = process + templates.autoregressive([0.4], 2), rng.standard_normal(6)
    problem = problem_of(system, y, ["initial_mean"])

    def log_likelihood(parameters):
        density, phi, var, noise, *mean = parameters
        decays = [mp.exp(-step / 2) for step in numbers(np.broadcast_to(dt, 5))]
        return reference(
            y,
            transition=np.array([np.diag([decay, phi]) for decay in decays]),
            process_cov=np.array([np.diag([density * (1 - decay**2), var]) for decay in decays]),
            observation=[1, 1],
            observation_cov=noise,
            initial_mean=np.array(mean),
            initial_cov=np.array([density, var / (1 - phi**2)]),
        )

    agree(FreeSystems(problem).gradient(problem.freedom.hint), differences(log_likelihood, problem.freedom.hint))


def plain_arma(y, ar, ma, var):
    d = max(len(ar), len(ma) + 1)
    return reference(
        y,
        transition=[[*ar, *[0] * (d - len(ar))], *np.eye(d - 1, d).tolist()],
        observation=[1, *ma, *[0] * (d - 1 - len(ma))],
        process_cov=[var, *[0] * (d - 1)],
        observation_cov=0,
        initial_cov="stationary",
    )


@pytest.mark.parametrize(
    ("ar", "ma", "steps"),
    [
        ([0.5, -0.3, 0.2], [], 9),
        ([], [0.4, -0.3, 0.2], 7),
        ([0.9, -0.5, 0.2], [0.05], 40),  # the response dies away before the end
        ([1 - 1e-4], [-1.9, 0.95], 20),
        ([0.5], [-0.5], 12),
    ],
)
def test_arma_of_any_orders_needs_no_filter(ar, ma, steps, rng, mode):
    y, p = rng.standard_normal(steps), len(ar)
    problem = problem_of(templates.arima(ar, ma, 2), y)
    surface, at = Differenced(problem), problem.freedom.hint
    surface.arrays = None
    agree(surface.gradient(at), differences(lambda x: plain_arma(y, x[:p], x[p:-1], x[-1]), at))


@pytest.mark.parametrize("root", [0.99, 0.999, 0.9997, 0.9999, 0.99999])
@pytest.mark.parametrize("ma", [[0.3], [-0.999]])
def test_the_filter_stands_in_before_close_roots_cost_digits(root, ma, rng):
    system = templates.arima([2 * root, -root * root], ma, 1)
    y = system.simulate(15, rng)[1]
    problem = problem_of(system, y)
    expected = plain_arma(y, *np.split(numbers(problem.freedom.hint[:3]), [2]), 1)
    assert Differenced(problem).value(problem.freedom.hint) == pytest.approx(float(expected), abs=1e-6)
