import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm.templates import autoregressive, constant_velocity, local_level, regression

LEVEL = local_level(1, observation_cov=1)
DAYS = pd.date_range("2020-01-01", periods=12)


def on_the_wall(start, step, zone):
    wall = pd.date_range(start, periods=12, freq=step)
    return wall.tz_localize(zone, ambiguous=np.ones(12, bool), nonexistent="shift_forward")


def monthly(day):
    return pd.DatetimeIndex([pd.Timestamp(2023, 12, day) + pd.DateOffset(months=k) for k in range(12)])


def without_freq(index):
    return type(index)(index, freq=None) if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else index


REGULAR = {
    **{
        f"periods of {step}": pd.period_range("2020-01-01", periods=12, freq=step)
        for step in ("15min", "6h", "2M", "W")
    },
    "every third month": pd.period_range("2020-01", periods=36, freq="M")[::3],
    **{
        f"dates by {step}": pd.date_range("2020-01-02", periods=12, freq=step, name="when")
        for step in (
            "250ms",
            "15min",
            "36h",
            "D",
            "3D",
            "W",
            "2W",
            "MS",
            "ME",
            "BME",
            "QE",
            "YS",
            "SMS",
            "SME",
            "WOM-3FRI",
        )
    },
    "business days": pd.bdate_range("2020-01-02", periods=12),
    "seconds as the unit": DAYS.as_unit("s"),
    **{f"day {day} of the month": monthly(day) for day in (15, 30)},
    "noon in mid-month": monthly(15) + pd.Timedelta(hours=12),
    "date objects": pd.Index(DAYS.date),
    "monthly date objects": pd.Index(monthly(15).date),
    "datetime objects": pd.Index(DAYS.to_pydatetime(), dtype=object),
    "categories": pd.CategoricalIndex(DAYS),
    **{f"Santiago from the {day}": on_the_wall(f"2024-09-{day}", "D", "America/Santiago") for day in (1, 4, 5, 8)},
    "Havana, where midnight repeats": on_the_wall("2024-10-29", "D", "America/Havana"),
    "days across a change": on_the_wall("2024-03-26 09:00", "D", "Europe/Paris"),
    "six hours on the wall": on_the_wall("2024-03-30 12:00", "6h", "Europe/Paris"),
    "hours before a change": pd.date_range("2024-10-26 21:00", periods=12, freq="h", tz="Europe/Paris"),
    "hours after a change": pd.date_range("2024-10-27 00:00", periods=12, freq="h", tz="Europe/Paris"),
    "months in a zone": monthly(15).tz_localize("America/New_York"),
    "durations": pd.timedelta_range(0, periods=12, freq="90s"),
    "a range": pd.RangeIndex(10, 70, 5),
    "nanoseconds": pd.Index(1_700_000_000_000_000_001 + np.arange(12)),
    "nullable integers": pd.Index(range(1990, 2002), dtype="Int64", name="year"),
    "quarters as fractions": pd.Index(1990 + np.arange(12) / 4),
    "intervals": pd.interval_range(0, periods=12, freq=5),
    "intervals of days": pd.interval_range(DAYS[0], periods=12),
    "one station": pd.MultiIndex.from_product([["Aswan"], DAYS]),
}


@pytest.mark.parametrize("keep_freq", [True, False])
@pytest.mark.parametrize("kind", REGULAR)
def test_a_forecast_continues_the_index_and_looks_its_steps_up(kind, keep_freq):
    index = REGULAR[kind] if keep_freq else without_freq(REGULAR[kind])
    y, offset = pd.Series(np.ones(5), index[:5]), pd.DataFrame(np.arange(len(index)), index)
    future = gm.forecast(LEVEL, y, 3).observations.to_frame().index
    assert (future.tolist(), future.names) == (index[5:8].tolist(), index.names)
    system = local_level(0, observation_cov=1).replace(observation_offset=offset[::-1])
    assert_allclose(gm.forecast(system, y + np.arange(5), 3).observations.mean.ravel(), [6, 7, 8])


@pytest.mark.parametrize("kind", ["periods of 15min", "dates by D", "dates by ME", "durations", "a range"])
@pytest.mark.parametrize("length", [1, 2])
def test_a_very_short_series_is_continued(kind, length):
    index = REGULAR[kind]
    y = pd.Series(1.0, index[:length] if length == 1 else without_freq(index[:length]))
    assert gm.forecast(LEVEL, y, 2).states.to_frame().index.tolist() == index[length : length + 2].tolist()


def test_narrow_integers_do_not_wrap_round():
    y = pd.Series(1.0, np.array([150, 200, 250], np.uint8))
    assert gm.forecast(LEVEL, y, 2).states.to_frame().index.tolist() == [300, 350]


def test_a_daily_frequency_steps_over_a_midnight_that_does_not_exist():
    y = pd.Series(1.0, pd.date_range("2024-09-03", periods=4, tz="America/Santiago"))
    assert gm.forecast(LEVEL, y, 3).states.to_frame().index.strftime("%d %H").tolist() == ["07 00", "08 01", "09 00"]


@pytest.mark.parametrize(
    "index",
    [
        DAYS[[0, 1, 3, 7]],
        DAYS[[0, 1, 1, 2]],
        ["30/01/2020", "31/01/2020", "01/02/2020", "03/02/2020"],
        ["01/02/2020", "02/02/2020", "01/03/2020", "02/03/2020"],
        pd.Index(list("bacd")),
        [3, 2, 1, 0],
    ],
)
def test_an_irregular_index_gives_way_to_step_numbers(index):
    assert gm.forecast(LEVEL, pd.Series(1.0, index), 2).states.to_frame().index.tolist() == [4, 5]


@pytest.mark.parametrize("index", [DAYS[[0, 1, 3, 7, 8, 11]], pd.Index(np.cumsum([0.1] * 6) + 1.7e3)])
def test_a_dated_part_names_a_future_that_cannot_be_computed(index):
    X = pd.Series(np.arange(1.0, 7), index)
    ahead = gm.forecast(regression(X, observation_cov=1), 2 * X.iloc[:4], 2).observations.to_frame()
    assert ahead.index.equals(index[4:])
    assert_allclose(ahead["mean"][0], [10, 12])


CALLS = [gm.kalman_filter, gm.kalman_smoother, lambda system, y: gm.forecast(system, y, 1).states]
ORDERED = [index for kind, index in REGULAR.items() if index.dtype.kind not in "iu" or index.name]


@pytest.mark.parametrize(
    "index",
    [*ORDERED, *map(DAYS.strftime, ["%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"]), pd.MultiIndex.from_product([[1, 2], DAYS])],
)
@pytest.mark.parametrize("order", [slice(None, None, -1), [0, 2, 1, 3]])
def test_times_out_of_order_are_refused(index, order):
    for call in CALLS:
        with pytest.raises(gm.ModelError, match="sort_index"):
            call(LEVEL, pd.Series(1.0, index[order]))


def test_a_missing_time_is_refused():
    with pytest.raises(gm.ModelError, match="row 1 of y has no time"):
        gm.kalman_filter(LEVEL, pd.Series(1.0, pd.DatetimeIndex(["2020-01-01", None, "2020-01-03"])))


@pytest.mark.parametrize("as_part", [pd.DataFrame, pd.Series])
def test_an_offset_is_matched_by_date(mode, as_part):
    table = as_part([0, 0, 0, 10, 10, 10], DAYS[:6])
    system = local_level(0, observation_cov=1).replace(observation_offset=table)
    assert_allclose(gm.kalman_smoother(system, table.iloc[3:] + 1).mean, 1)
    assert_allclose(gm.kalman_smoother(system, np.full(3, 11.0)).mean, 11)
    with pytest.raises(gm.ModelError, match="observation_offset has no row for 2020-01-07"):
        gm.forecast(system, table.iloc[3:] + 1, 1)


def test_a_series_on_years_has_a_number_for_each_step():
    offset = pd.Series([0.0, 10, 20], [1900, 1901, 1902])
    system = local_level(0, observation_cov=offset).replace(observation_offset=offset)
    smoothed = gm.kalman_smoother(system, offset[1:] + 1)
    assert_allclose([smoothed[0].mean, smoothed[0].var], [[1], [20 / 3]])


def test_a_wild_first_gap_is_irregular():
    y = pd.Series(1.0, pd.DatetimeIndex(["1700-01-01"]).append(pd.date_range("2000", periods=2000)))
    assert gm.forecast(LEVEL, y, 1).states.to_frame().index.tolist() == [2001]


def test_every_dated_part_of_a_sum_is_matched_and_arrays_go_by_position(rng):
    X, plain, u, dt, noise = rng.random((5, 12)) + 0.5

    def build(dated):
        pushed = autoregressive([0.5], 1).replace(inputs=dated(u, 1), transition_offset=dated(X[:, None], 0))
        moving = constant_velocity(1, dated(dt, 2), 1, observation_cov=dated(noise[:, None, None], 3))
        return regression(dated(X, 3)) + regression(plain) + pushed + moving

    by_label = build(lambda values, skip: pd.Series(values.ravel(), DAYS)[skip:].sample(frac=1, random_state=0))
    by_position, y = build(lambda values, skip: values[3:]), pd.Series(rng.random(7), DAYS[3:10])
    for call in CALLS:
        assert_array_equal(call(by_label, y).mean, call(by_position, y.to_numpy()).mean)
    with pytest.raises(gm.ModelError, match="time order"):
        by_label.simulate(3)


def test_the_last_step_needs_no_move_and_a_replaced_part_no_labels():
    system = LEVEL.replace(inputs=pd.Series([1.0, 2], DAYS[:2]), observation_offset=pd.Series([5.0], DAYS[:1]))
    system = (system + local_level(0, initial_cov=0)).replace(observation_offset=0)
    assert_allclose(gm.kalman_filter(system, pd.Series([0, np.nan, np.nan], DAYS[:3])).mean[:, 0], [0, 1, 3])


def test_labels_match_across_zones_and_types_and_columns_by_name():
    system = gm.LinearDynamicalSystem(
        transition=1, observation=[[1], [1]], process_cov=0, observation_cov=1, initial_cov=0
    )
    table = pd.DataFrame({"a": np.arange(12.0), "b": 100.0}, DAYS)
    for ours, theirs in (
        (DAYS, DAYS.date),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    ):
        offset = table.set_axis(theirs)[["b", "a"]]
        assert not gm.kalman_filter(
            system.replace(observation_offset=offset), table.set_axis(ours)[4:]
        ).innovations.any()


def test_parts_that_cannot_be_matched():
    y = pd.Series(1.0, DAYS[:3])
    for index, message in ((range(3), "to_numpy"), (DAYS[[0, 0, 1, 2]], "more than one row")):
        with pytest.raises(gm.ModelError, match=message):
            gm.kalman_filter(LEVEL.replace(inputs=pd.Series(1.0, index)), y)
    with pytest.raises(gm.ModelError, match=r"indexes of .* differ"):
        gm.kalman_filter(regression(y) + regression(y[1:], observation_cov=1), [1, 2])


@pytest.mark.parametrize("index", [DAYS, DAYS.tz_localize("Asia/Tokyo"), DAYS.to_period(), pd.Index(DAYS.date)])
def test_a_result_is_read_by_date(index):
    smoothed = gm.kalman_smoother(LEVEL, pd.Series(np.arange(12.0), index))
    for key in (index[4], "2020-01-05", datetime.date(2020, 1, 5), np.datetime64("2020-01-05")):
        assert smoothed[key].mean == smoothed.mean[4]
    assert_array_equal(smoothed["2020-01-03":"2020-01-05"].mean, smoothed.mean[2:5])
    assert_array_equal(smoothed[index[[7, 2]]].mean, smoothed[[7, 2]].mean)
    assert len(smoothed["2020-01"]) == 12
    with pytest.raises(KeyError, match="not in the index"):
        smoothed["2021-01-05"]
    with pytest.raises(KeyError, match="no pandas index"):
        gm.kalman_smoother(LEVEL, [1])["2020-01-05"]


@pytest.mark.parametrize("labels", [["2020Q3", "2020Q4", "2021Q1"], ["Nov 2020", "Dec 2020", "Jan 2021"]])
def test_quarters_and_months_in_words_must_be_in_order(labels):
    y = pd.Series([1.0, 2, 3], labels)
    assert len(gm.kalman_filter(gm.templates.local_level(1), y)) == 3
    with pytest.raises(gm.ModelError, match="not in time order"):
        gm.kalman_filter(gm.templates.local_level(1), y[::-1])


@pytest.mark.parametrize("times", [[2020, 2021], pd.date_range("2020", periods=2)])
def test_a_panel_is_not_taken_for_one_series(times):
    y = pd.Series([1.0, 2, 3, 4], pd.MultiIndex.from_product([["a", "b"], times], names=["id", "time"]))
    with pytest.raises(gm.ModelError, match="several series"):
        gm.kalman_filter(gm.templates.local_level(1), y)
    many = gm.kalman_filter(gm.templates.local_level(1), {key: y.loc[key] for key in y.index.unique(0)})
    assert many.mean.ravel().tolist() == [1, 2, 3, 4]


def test_the_last_step_needs_no_dt():
    times = pd.to_datetime([0, 2, 3, 7], unit="s").to_series()
    system = gm.templates.constant_velocity(1, times.diff().shift(-1), 0, observation_cov=1)
    assert gm.kalman_smoother(system, pd.Series([0.0, 4, 6, 14], times.index)).mean[:, 1] == pytest.approx([2] * 4)


@pytest.mark.parametrize("skipped", [[0], [2], [3], [1, 3], [4]])
def test_a_dated_dt_is_summed_over_the_rows_that_y_skips(skipped):
    seconds = [0.0, 2, 3, 7, 8]
    y = pd.Series(seconds, pd.to_datetime(seconds, unit="s"))
    system = gm.templates.constant_velocity(1, y.index.to_series().diff().shift(-1), 1, observation_cov=0.01)
    found, truth = (
        gm.kalman_smoother(system, y.drop(y.index[skipped])),
        gm.kalman_smoother(system, y.mask(y.index.isin(y.index[skipped]))),
    )
    assert_allclose(found.mean[:, 1], 1)
    assert_allclose(found.cov, np.delete(truth.cov, skipped, 0), atol=1e-12)


@pytest.mark.parametrize("rows", [[0, 1, 3, 4], [1, 2, 4], [0, 2, 4, 6], [1, 3], [0, 1]])
def test_a_forecast_follows_a_dated_dt_whose_rows_y_skips(rows):
    times = pd.to_datetime(np.cumsum([0, 2, 3, 2, 5, 1, 2, 4, 1, 7, 3]), unit="s")
    system = gm.templates.constant_velocity(1, times.to_series().diff().shift(-1), 1, observation_cov=1)
    y, future = pd.Series(np.sin(np.arange(11.0)), times), slice(rows[-1] + 1, rows[-1] + 4)
    found, truth = gm.forecast(system, y.iloc[rows], 3), gm.kalman_filter(system, y.iloc[rows].reindex(times))[future]
    assert found.to_frame().index.equals(times[future])
    assert_allclose(found.states.mean, truth.mean)
    assert_allclose(found.states.cov, truth.cov)


@pytest.mark.parametrize(
    ("layout", "step"), [("%Y-%m", "MS"), ("%Y-%m-%d", "D"), ("%d/%m/%Y", "MS"), ("%Y-%m-%d %H:%M", "6h")]
)
def test_dates_in_text_are_continued_in_their_layout(layout, step):
    labels = pd.date_range("2020-11-01", periods=6, freq=step).strftime(layout)
    assert gm.forecast(LEVEL, pd.Series(1.0, labels[:4]), 2).to_frame().index.tolist() == labels[4:].tolist()


@pytest.mark.parametrize("layout", ["%YQ%q", "%Y-Q%q", "%Y q%q", "Q%q %Y", "%b %Y", "%B %Y"])
@pytest.mark.parametrize("stride", [1, 2])
def test_quarters_and_months_in_words_are_continued(layout, stride):
    labels = pd.period_range("2020Q2", periods=12, freq="Q")[::stride].strftime(layout).rename("when")
    future = gm.forecast(LEVEL, pd.Series(1.0, labels[:3]), 3).to_frame().index
    assert (future.tolist(), future.name) == (labels[3:6].tolist(), "when")


def test_irregular_quarters_are_followed_by_step_numbers():
    assert gm.forecast(LEVEL, pd.Series(1.0, ["2020Q1", "2020Q2", "2020Q4"]), 2).to_frame().index.tolist() == [3, 4]


@pytest.mark.parametrize("years", [range(1871, 1971), np.arange(1871, 1971)])
def test_a_slice_of_years_is_not_taken_for_positions(years):
    result = gm.kalman_filter(LEVEL, pd.Series(np.arange(100.0), years))
    with pytest.raises(IndexError, match=r"by label, write it as in \[1900.0:1910.0\]"):
        result[1900:1910]
    for steps in (slice(1900, None), slice(1910), slice(1910, 1900, -1)):
        with pytest.raises(IndexError, match="by label"):
            result[steps]
    assert_array_equal(result[1900.0:1910.0].mean, result.mean[29:40])
    assert_array_equal(result[1900.0].mean, result.mean[29])
    assert [len(result[steps]) for steps in (slice(100, None), slice(90, 200), slice(200, None, -1))] == [0, 10, 100]
