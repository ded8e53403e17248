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
