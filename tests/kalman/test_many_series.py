import pickle

import numpy as np
import pandas as pd
import precise
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm import templates

STEPS = 9


def keywords_for(rng):
    """Two correlated sensors, which change at every step."""
    return {
        "transition": [[1, 1], [0, 0.9]],
        "observation": rng.normal(size=(STEPS + 2, 2, 2)),
        "observation_offset": rng.normal(size=(STEPS + 2, 2)),
        "process_cov": rng.uniform(0.5, 1, (STEPS + 2, 1, 1)) * np.eye(2),
        "observation_cov": [[1, 0.5], [0.5, 2]],
        "initial_cov": [np.inf, 2],
    }


def with_gaps(rng, *shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))


def assert_same(found, truth, rows=slice(None)):
    known = np.isfinite(truth.var[rows])
    assert_allclose(found.var, truth.var[rows], atol=1e-10)
    assert_allclose(found.mean[known], truth.mean[rows][known], atol=1e-9)


@pytest.mark.parametrize("kind", ["array", "nested lists", "ragged", "a system each"])
def test_each_series_gets_what_high_precision_gives_it_alone(mode, kind, rng):
    y = with_gaps(rng, 4, STEPS, 2)
    keywords = dict.fromkeys(range(4), keywords_for(rng))
    system = gm.LinearDynamicalSystem(**keywords[0])
    if kind in ("ragged", "a system each"):
        y = {name: y[name, :length] for name, length in [(2, 5), (0, STEPS), (3, 1), (1, 7)]}
    if kind == "a system each":
        keywords[0] = keywords_for(rng)
        system = dict.fromkeys(range(4), system) | {0: gm.LinearDynamicalSystem(**keywords[0])}
    given = y.tolist() if kind == "nested lists" else y
    filtered, smoothed = gm.kalman_filter(system, given), gm.kalman_smoother(system, given)
    ahead = gm.forecast(system, given, 2)
    assert list(smoothed) == list(y if isinstance(y, dict) else range(4))
    for position, name in enumerate(smoothed):
        truth = precise.system(np.vstack([y[name], np.full((2, 2), np.nan)]), **keywords[name])
        past, future = slice(-2), slice(-2, None)
        assert_same(filtered[name], truth.filtered, past)
        assert_same(smoothed[name], truth.smoothed, past)
        for result, part in ((filtered, "predicted"), (smoothed, "filled"), (smoothed, "observations")):
            assert_same(getattr(result, part)[name], getattr(truth, part), past)
            assert_same(getattr(result[name], part), getattr(truth, part), past)
        for part, law in (("states", truth.smoothed), ("observations", truth.observations)):
            assert_same(getattr(ahead, part)[name], law, future)
            assert_same(getattr(ahead[name], part), law, future)
        found = [result.log_likelihood[position] for result in (filtered, smoothed, ahead)]
        assert_allclose([*found, smoothed[name].log_likelihood], truth.log_likelihood, atol=1e-9)
        assert_array_equal(smoothed.to_frame().loc[name], smoothed[name].to_frame())
        assert ahead.to_frame().loc[name].index.tolist() == [len(y[name]), len(y[name]) + 1]


def test_equal_lengths_stack_in_the_order_of_the_names(rng):
    y = {name: with_gaps(rng, STEPS) for name in "cab"}
    first, second = (
        templates.local_level(var, observation_cov=1) + templates.damped_cycle(5, 0.5, 1) for var in (1, 2)
    )
    systems = {"a": second, "b": first, "c": first}
    for call, parts in [
        (gm.kalman_filter, ["mean", "cov", "innovations", "innovation_cov", "whitened_innovations"]),
        (gm.kalman_smoother, ["var", "std"]),
    ]:
        many, each = call(systems, y), [call(systems[name], y[name]) for name in y]
        for part in parts:
            assert_allclose(getattr(many, part), [getattr(one, part) for one in each], atol=1e-12)
    assert_allclose(many.interval(0.9)[1], [one.interval(0.9)[1] for one in each])
    assert_allclose(many.components["damped_cycle"].mean, [one.components["damped_cycle"].mean for one in each])
    assert not many.mean.flags.writeable
    assert_array_equal(pickle.loads(pickle.dumps(many)).filled.mean, many.filled.mean)


def test_what_cannot_stack_says_so_and_still_makes_a_table():
    level, trend = templates.local_level(1, observation_cov=1), templates.local_linear_trend(1, 1, observation_cov=1)
    ragged = gm.kalman_smoother(level, {"a": [1, 2], "none": [], "b": [1, 2, 3]})
    with pytest.raises(gm.ModelError, match=r"lengths, from 0 to 3.*result\[name\].mean"):
        _ = ragged.mean
    assert (len(ragged["none"]), ragged.log_likelihood[1], len(ragged.to_frame())) == (0, 0, 5)
    assert "3 series" in repr(ragged) and "none" in ragged._repr_html_()
    mixed = gm.kalman_smoother({"a": level, "b": trend}, {"a": [1, 2], "b": [1, 2]})
    with pytest.raises(gm.ModelError, match="different dimensions"):
        _ = mixed.var
    assert mixed.to_frame(named=True)["mean"]["slope"].isna().tolist() == [True, True, False, False]
    assert mixed.filled.mean.shape == (2, 2, 1)


def test_each_series_is_matched_to_a_dated_part_by_its_own_labels(rng):
    months = pd.period_range("2020-01", periods=12, freq="M", name="month")
    X = pd.DataFrame({"price": rng.normal(size=12)}, months)
    system = templates.regression(X, observation_cov=1e-12)
    spans = {("north", 1): (2, slice(0, 6)), ("north", 2): (3, slice(0, 6)), ("south", 1): (-1, slice(4, 9))}
    y = {name: (slope * X.price[span]).to_frame(name[0]) for name, (slope, span) in spans.items()}
    smoothed, ahead = gm.kalman_smoother(system, y), gm.forecast(system, y, 3)
    for name, (slope, span) in spans.items():
        assert_allclose(smoothed[name].mean, slope)
        assert_allclose(ahead[name].observations.to_frame()["mean"][name[0]], slope * X.price[span.stop :][:3])
        assert_allclose(ahead[name].sample(2, rng=0)[0], ahead[name].observations.mean, atol=1e-4)
    table = smoothed.to_frame(named=True)
    assert table.index.names == ["series", "month"]
    assert table.index[12] == (("south", 1), months[4])
    assert ahead.to_frame()["mean"]["south"].notna().sum() == 3


def test_a_long_table_goes_in_by_groups():
    days = pd.date_range("2024-01-01", periods=3)
    table = pd.DataFrame({"shop": list("aaabb"), "sales": [1, np.nan, 3, 4, 5]}, days[[0, 1, 2, 1, 2]])
    y = dict(list(table.groupby("shop").sales))
    filled = gm.kalman_smoother(templates.local_level(1), y).filled.to_frame()["mean"][0]
    assert filled["a", days[1]] == pytest.approx(2)
    assert filled["b"].index.equals(days[1:])


def test_positions_count_from_either_end():
    many = gm.kalman_filter(templates.local_level(1), np.arange(6.0).reshape(3, 2, 1))
    assert many[-1] is many[2] is many[np.int64(2)]
    assert (2 in many, 3 in many, len(many)) == (True, False, 3)
    with pytest.raises(KeyError, match="no series is named 3"):
        many[3]
    with pytest.raises(TypeError, match="mean"):
        np.asarray(many)


LEVEL = templates.local_level(0)


@pytest.mark.parametrize(
    ("system", "y", "message"),
    [
        (LEVEL, {"a": [1, 1], "b": [1, 2]}, r"in series 'b': y\[1\] is impossible"),
        (LEVEL, [[[1], [1]], [[1], [1]], [[1], [2]]], "in series 2: "),
        (LEVEL, {"a": [1], "b": [np.inf]}, "in series 'b': .* is inf"),
        (LEVEL, {"a": pd.Series([1, 1], pd.to_datetime(["2021", "2020"]))}, "in series 'a': y is not in time order"),
        (LEVEL, np.ones((2, 3, 2)), r"expected \(series, steps, 1\)"),
        (LEVEL, [np.ones((2, 1)), np.ones((3, 1))], "go in a dict"),
        (LEVEL, [np.ones(2), np.ones(3)], "go in a dict"),
        (LEVEL, np.ones((4, 9)), r"\(4, 9, 1\)"),
        (LEVEL, {}, "at least one series"),
        (LEVEL, np.ones((0, 3, 1)), "at least one series"),
        ({"a": LEVEL}, {"a": [1], "b": [1]}, "y has the key 'b', but system does not"),
        ({"a": LEVEL, "b": LEVEL}, {"a": [1]}, "system has the key 'b', but y does not"),
        ({"a": LEVEL}, [1, 1], "system is a dict"),
        (templates.regression([1, 1]), {"a": [1], "b": [1, 1, 1]}, "in series 'b': .*covers 2 steps"),
    ],
)
def test_an_error_names_the_series_or_the_form_to_use(system, y, message):
    with pytest.raises(gm.ModelError, match=message):
        gm.kalman_smoother(system, y)


@pytest.mark.parametrize("many", [lambda *tables: dict(enumerate(tables)), lambda *tables: list(tables)])
def test_tables_that_share_a_system_follow_the_columns_of_the_first(many):
    system = gm.LinearDynamicalSystem(
        transition=1, observation=[[1], [10]], process_cov=1, observation_cov=np.eye(2), initial_cov=1
    )
    table = pd.DataFrame({"near": [1.0, 2, 3], "far": [11.0, 19, 32]})
    found = gm.kalman_smoother(system, many(table, table[["far", "near"]]))
    assert_allclose(found[1].mean, gm.kalman_smoother(system, table.to_numpy()).mean)
    assert found[1].filled.to_frame()["mean"].columns.tolist() == ["near", "far"]
    with pytest.raises(gm.ModelError, match=r"in series 1: .* only in part"):
        gm.kalman_smoother(system, many(table, table.set_axis(["far", "other"], axis=1)))


@pytest.mark.parametrize("varying", [False, True])
def test_paths_of_many_forecasts_have_each_series_own_law(rng, varying):
    keywords = keywords_for(rng)
    if not varying:
        keywords |= {name: keywords[name][0] for name in ("observation", "observation_offset", "process_cov")}
    system, y = gm.LinearDynamicalSystem(**keywords), rng.normal(size=(4, STEPS, 2))
    series = {"a": y[0], "b": y[1, :2], "c": 5 + y[2], "d": y[3, :5]}
    systems = dict.fromkeys(series, system) | {"c": system.replace(observation_cov=3)}
    ahead = gm.forecast(systems, series, 2)
    paths = ahead.sample(20_000, rng=0)
    assert paths.shape == (4, 20_000, 2, 2)
    assert_allclose((paths.mean(1) - ahead.mean) / ahead.std, 0, atol=0.03)
    assert_allclose(paths.var(1), ahead.var, rtol=0.05)
    for own, name in zip(paths, series):
        alone = gm.forecast(systems[name], series[name], 2).sample(20_000, rng=1)
        assert_allclose(np.corrcoef(own.reshape(-1, 4).T), np.corrcoef(alone.reshape(-1, 4).T), atol=0.04)
    assert np.abs(np.corrcoef(paths[:, :, 0, 0]) - np.eye(4)).max() < 0.03
    assert ahead.sample(0).shape == (4, 0, 2, 2)
