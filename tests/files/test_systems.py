"""A saved system keeps its parts, names, dates and starts."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm import templates
from gaussgm.models.parameters import parameters_of

Y = np.array([1.0, 3, 2, 5, 4, 7])
DAYS = pd.date_range("2024-03-29", periods=8)


def structural():
    X = pd.DataFrame({"price": np.cos(np.arange(8)), ("ads", 1): np.arange(8) % 3}, DAYS)
    inner = (templates.autoregressive([0.5], 1) + templates.damped_cycle(5, 0.8, 0.3)).replace(name="noise")
    return templates.local_level(1, observation_cov=2, name="base") + inner + templates.regression(X, [0, 0.1])


SYSTEMS = {
    "structural": structural,
    "trend": lambda: templates.local_linear_trend(1, 0.1, observation_cov=1, initial_cov=[np.inf, 2]),
    "seasonal": lambda: templates.seasonal(365.25, 1, 0.1, observation_cov=1, initial_cov=np.inf),
    "arima": lambda: templates.arima([0.3], [0.2], 2, differences=1, seasonal_ma=[-0.5], period=2),
    "fitted": lambda: gm.fit(templates.local_level(1, observation_cov=1) + templates.arima([0.3]), Y).system,
    "fitted matrices": lambda: gm.fit_em(templates.local_level(1, observation_cov=1), Y, learn=["transition"]).system,
    "one regressor": lambda: templates.regression(pd.Series(np.arange(8.0), DAYS, name="price"), observation_cov=1),
    "arma": lambda: templates.arima([0.3]),
    "explosive": lambda: templates.autoregressive([1.5], 1, initial_cov=[[3]]),
    "velocity": lambda: templates.constant_velocity(1, pd.Series(np.arange(1.0, 9), DAYS), 0.5, observation_cov=1),
    "continuous": lambda: templates.continuous([[0, 1], [-1, -1]], [0, 1], [1, 0], 0.3, initial_cov="stationary"),
    "replaced sum": lambda: (templates.autoregressive([0.5], 1) + templates.local_level(1)).replace(
        process_cov=[100, 1], state_names=["a", ("b", 2)], inputs=None
    ),
    "matrices": lambda: gm.LinearDynamicalSystem(
        transition=0.9, observation=[1, 1], process_cov=1, observation_cov=1, initial_cov=np.diag([1, np.inf]), name="é"
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("mode", ["interpreted"], indirect=True)  # the two paths agree only to rounding
def test_a_saved_system_is_the_same_system(name, saved, mode):
    system = SYSTEMS[name]()
    loaded = saved(system)
    assert (repr(loaded), loaded.parts, loaded.state_names) == (repr(system), system.parts, system.state_names)
    np.testing.assert_equal(*([(p.name, p.kind, p.value) for p in parameters_of(s)] for s in (loaded, system)))
    ours, theirs = (gm.kalman_smoother(s, pd.Series(Y, DAYS[1:7])) for s in (loaded, system))
    assert_array_equal(ours.mean, theirs.mean)
    assert_array_equal(ours.cov, theirs.cov)
    assert ours.log_likelihood == theirs.log_likelihood


def test_a_saved_sum_derives_its_start_again(saved):
    system = saved(templates.autoregressive([0.5], 1) + templates.local_level(1)).replace(process_cov=[100, 1])
    assert_allclose(np.diag(system.initial_cov), [100 / 0.75, np.inf])


INDEXES = {
    "days": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "dateutil": DAYS.tz_localize("dateutil/Europe/Paris"),
    "nanoseconds": pd.date_range("2024", periods=8, freq="ns", name="when"),
    "dates": pd.Index(DAYS.date),
    "periods": pd.period_range("2020-01-01", periods=8, freq="15min"),
    "durations": pd.to_timedelta(np.arange(8), unit="h"),
    "range": pd.RangeIndex(1990, 1998, name="year"),
    "floats": pd.Index(np.arange(8) / 3),
    "text": pd.Index(list("abcdefgh")),
    "categories": pd.CategoricalIndex(list("abcdefgh")),
    "intervals": pd.interval_range(0, 8),
    "levels": pd.MultiIndex.from_product([["north"], DAYS], names=["station", "day"]),
}


@pytest.mark.parametrize("name", INDEXES)
def test_a_saved_part_is_still_matched_by_label(name, saved):
    offset = pd.Series(10.0 * np.arange(8), INDEXES[name])
    system = saved(templates.local_level(0, observation_cov=1).replace(observation_offset=offset.to_frame()))
    assert_allclose(gm.kalman_smoother(system, offset.iloc[3:6] + 1).mean, 1)
    assert_allclose(gm.forecast(system, offset.iloc[3:6] + 1, 2).observations.mean.ravel(), [61, 71])


def test_a_template_can_be_edited_in_the_file(tmp_path):
    gm.save(templates.local_level(1, observation_cov=2), path := tmp_path / "system.json")
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"arguments": {"level_var": 7}}))
    assert gm.load(path).process_cov == 7
    path.write_text(
        json.dumps(document | {"template": "seasonal", "arguments": {"period": 9e3, "harmonics": None, "var": 1}})
    )
    with pytest.raises(gm.ModelError, match="too many states"):
        gm.load(path)
