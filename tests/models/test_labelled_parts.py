"""Names on pandas objects decide the order, whenever and wherever they are given."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm


@pytest.fixture
def system():
    sensors = pd.DataFrame(np.eye(2), ["u", "v"], ["a", "b"])
    return gm.LinearDynamicalSystem(transition=1, observation=sensors, process_cov=1, observation_cov=1, initial_cov=1)


def test_states_keep_the_names_that_a_table_gave_them(system):
    assert system.state_names == ["a", "b"]
    assert_allclose(system.replace(transition_offset=pd.Series({"b": 5, "a": 0})).transition_offset, [0, 5])


def test_a_known_name_in_the_wrong_place_is_an_error(system):
    with pytest.raises(gm.ModelError, match="'v' is in another place"):
        gm.kalman_filter(system, pd.DataFrame({"v": [10.0], "typo": [0.0]}))
    assert_allclose(gm.kalman_filter(system, pd.DataFrame({"other": [0.0], "v": [10.0]})).mean, [[0, 5]])


def test_the_overrides_of_a_tracker_go_by_name(system):
    tracker = gm.OnlineKalmanFilter(system)
    tracker.update(pd.Series({"v": 10, "u": 0}), observation_cov=pd.Series({"v": 4, "u": 1}))
    assert_allclose(tracker.state.mean, [0, 2])
    tracker.predict(transition_offset=pd.Series({"b": 5, "a": 0}))
    assert_allclose(tracker.state.mean, [0, 7])
    other = pd.DataFrame([[0, 1], [1, 0]], ["v", "u"], ["b", "a"])  # v reads a, and u reads b
    for y in pd.Series({"u": 20, "v": 30}), [30, 20]:
        assert_allclose(tracker.innovation(y, observation=other).error, [30, 13])


def test_later_inputs_are_matched_to_the_columns_of_control(tmp_path):
    driven = gm.templates.local_level(1, initial_cov=1).replace(control=pd.DataFrame([[1, 100]], columns=["p", "q"]))
    gm.save(driven + gm.templates.seasonal(2), tmp_path / "driven.json")
    for system in driven, gm.load(tmp_path / "driven.json"):
        later = system.replace(inputs=pd.DataFrame({"q": [1], "p": [2]}))
        assert gm.kalman_filter(later, [np.nan] * 2).mean[1, 0] == pytest.approx(102)
        tracker = gm.OnlineKalmanFilter(system)
        tracker.predict(inputs=pd.Series({"q": 1, "p": 2}))
        assert tracker.state.mean[0] == pytest.approx(102)
    anew = driven.replace(control=[[1, 100]], inputs=pd.DataFrame({"q": [1], "p": [2]}))
    assert gm.kalman_filter(anew, [np.nan] * 2).mean[1, 0] == pytest.approx(201)


def test_a_fit_does_not_share_variances_between_regressors_in_another_order(rng):
    X, y = pd.DataFrame(rng.standard_normal((9, 2)), columns=["p", "q"]), rng.standard_normal(9)
    systems = {"a": gm.templates.regression(X, [1, 1]), "b": gm.templates.regression(X[["q", "p"]], [1, 1])}
    with pytest.raises(gm.ModelError, match="same order"):
        gm.fit(systems, {"a": y, "b": y})


@pytest.mark.parametrize("fit", [gm.fit, gm.fit_em])
def test_a_fitted_observation_keeps_the_names_of_its_sensors(system, fit, rng):
    y = pd.DataFrame(rng.standard_normal((12, 2)).cumsum(0) * [9, 1], columns=["v", "u"])
    fitted = fit(system, y, learn={"observation": "diagonal"})
    assert gm.kalman_filter(fitted.system, y).log_likelihood == pytest.approx(fitted.log_likelihood)
    assert system.replace(observation=np.ones((3, 2))).observation_dim == 3
