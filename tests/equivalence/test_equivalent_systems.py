import numpy as np
from equivalent import FILES, SEEDS, SPARSE, UNITS, USUAL, computes_nothing, equivalent, sixteenths
from problems import STEPS, system

import gaussgm as gm
from gaussgm import templates

computes_nothing(*(f"LinearDynamicalSystem.{name}" for name in ("name", "parts", "state_names")))
computes_nothing(*(f"OnlineKalmanFilter.{name}" for name in ("lag", "system", "time")))
computes_nothing("components", "diagnostics")


def passes(built, y, x, z, log_scale, settled=0):
    """From step `settled` on, the data have determined the state."""
    filtered, smoothed = gm.kalman_filter(built, y), gm.kalman_smoother(built, y)
    ahead = gm.forecast(built, y, 3)
    with np.errstate(invalid="ignore"):
        return {
            "log_likelihood": np.array([filtered.log_likelihood, smoothed.log_likelihood]) + log_scale,
            "filtered": x.law_back(filtered)[settled:],
            "predicted": x.law_back(filtered.predicted)[settled:],
            "innovations": z.step_back(filtered.innovations)[settled:],
            "innovation_cov": z.cov_back(filtered.innovation_cov)[settled:],
            "smoothed": x.law_back(smoothed),
            "spread": [x.var_back(smoothed.var), x.step_back(smoothed.std) ** 2],
            "table": x.point_back(smoothed.to_frame()["mean"]),
            "filled": z.law_back(smoothed.filled),
            "interval": [x.point_back(end) for end in smoothed.interval(0.9)],
            "cross_cov": x.cov_back(smoothed.cross_cov),
            "observations": z.law_back(smoothed.observations),
            "draws fit": np.abs(x.point_back(smoothed.sample(400, rng=0)).mean(0) - x.point_back(smoothed.mean))
            < 0.25 * x.step_back(smoothed.std) + 1e-4,
            "forecast of x": x.law_back(ahead.states),
            "forecast of y": z.law_back(ahead.observations),
        }


@equivalent([*USUAL, *SPARSE[:2]])
def test_a_proper_start(change):
    return passes(*system(change))


@equivalent()
def test_a_diffuse_start(change):
    return passes(*system(change, "diffuse"), settled=3)


@equivalent(seeds=[0])
def test_a_stationary_start(change):
    return passes(*system(change, "stationary", states=10))


@equivalent()
def test_singular_noise(change):
    return passes(*system(change, "diffuse", singular=True), settled=3)


@equivalent()
def test_many_series(change):
    built, y, x, z, log_scale = system(change, "diffuse")
    many = {"as given": y, "backwards": np.asarray(y)[::-1]}
    filtered, smoothed = gm.kalman_filter(built, many), gm.kalman_smoother(built, many)
    ahead = gm.forecast(built, many, 3)
    with np.errstate(invalid="ignore"):
        return {
            "log_likelihood": smoothed.log_likelihood + log_scale,
            "smoothed": [x.point_back(smoothed.mean), x.var_back(smoothed.var), x.step_back(smoothed.std)],
            "cov": x.cov_back(smoothed.cov),
            "interval": [x.point_back(end) for end in smoothed.interval(0.9)],
            "table": x.point_back(smoothed.to_frame()["mean"]),
            "of y": [z.law_back(part["backwards"]) for part in (smoothed.filled, smoothed.observations)],
            "component": z.var_back(smoothed.components["system"].var),
            "predicted": x.law_back(filtered.predicted["backwards"])[4:],
            "innovations": z.step_back(filtered.innovations)[:, 4:],
            "innovation_cov": z.cov_back(filtered.innovation_cov)[:, 4:],
            "surprise": np.nansum(filtered.whitened_innovations[:, 4:] ** 2, -1),
            "forecast": z.point_back(ahead.mean),
            "paths fit": np.abs(z.point_back(ahead.sample(1000, rng=0)).std(1) / z.step_back(ahead.std) - 1) < 0.15,
        }


@equivalent()
def test_the_steady_state(change):
    built, _, x, z, _ = system(change, singular=True)
    found = gm.steady_state(built)
    return {
        "of x": [x.cov_back(found.predicted_cov), x.cov_back(found.filtered_cov)],
        "of y": z.cov_back(found.innovation_cov),
    }


@equivalent()
def test_the_tracker(change):
    built, y, x, _, log_scale = system(change, "diffuse")
    tracker = gm.OnlineKalmanFilter(built)
    for row in np.asarray(y):
        tracker.update(row)
        tracker.predict()
    return {"state": x.law_back(tracker.state), "log_likelihood": tracker.log_likelihood + log_scale}


@equivalent()
def test_the_tracker_with_late_readings(change):
    built, y, x, z, log_scale = system(change, "diffuse")
    tracker, rows = gm.OnlineKalmanFilter(built, lag=3), np.asarray(y)
    for row in rows[:-2]:
        tracker.update(row)
        tracker.predict()
    tracker.state = tracker.state
    tracker.predict()
    tracker.update(rows[-1])
    late = tracker.innovation(rows[-2], delay=1)
    return {
        "innovation": [z.step_back(late.error), z.cov_back(late.cov).diagonal()],
        "surprise": [late.distance, late.p_value, tracker.update(rows[-2], delay=1, gate=1e-300)],
        "smoothed": x.law_back(tracker.smoothed),
        "log_likelihood": tracker.log_likelihood + log_scale,
    }


@equivalent()
def test_simulate(change):
    built, _, x, z, _ = system(change)
    states, y = built.replace(process_cov=0, observation_cov=0, initial_cov=0).simulate(STEPS, rng=0)
    cov = x.cov_back(built.initial_cov)
    return {"states": x.point_back(states), "y": z.point_back(y), "initial_cov": cov}


@equivalent(seeds=[*SEEDS, 10])  # that draw has nearly singular noise
def test_a_system_as_a_graph(change):
    built, y, x, z, log_scale = system(change)
    factors = gm.exact(templates.kalman_factors(built, y))
    return {
        "kalman": x.law_back(gm.exact(templates.kalman(built, y))[5]),
        "kalman_factors": x.law_back(factors[5]),
        "log_evidence": factors.log_evidence + log_scale,
        "hmm": z.law_back(gm.exact(templates.hmm(built, 4))["y3"]),
    }


@equivalent([*UNITS[:2], "pandas", *FILES])
def test_a_sum_of_templates(change):
    z = change.axis(1)
    unit = z.scale.item() ** 2
    built = templates.local_linear_trend(unit, unit / 8, observation_cov=unit) + templates.seasonal(4, var=unit / 4)
    built = change.model(built + templates.autoregressive([0.5, -0.25], unit))
    y = change.table(z.point(sixteenths(change.rng.normal(size=(20, 1)))))
    ahead, components = gm.forecast(built, y, 4), gm.kalman_smoother(built, y).components
    paths = z.point_back(ahead.sample(1000, rng=0))
    return {
        "forecast": z.law_back(ahead),
        "table": [z.point_back(ahead.to_frame()["mean"]), z.var_back(ahead.var), z.step_back(ahead.std)],
        "interval": [z.point_back(end) for end in ahead.interval(0.9)],
        "paths fit": np.abs(paths.std(0) / z.step_back(ahead.observations.std) - 1) < 0.1,
        "trend": z.law_back(components["local_linear_trend"]),
        "seasonal": z.step_back(components["seasonal"].mean),
        "whitened": gm.kalman_filter(built, y).whitened_innovations,
        "level": z.law_back(gm.kalman_smoother(templates.local_level(unit, observation_cov=unit), y)),
        "log_likelihood": gm.kalman_filter(built, y).log_likelihood + (20 - 5) * z.log_scale,
    }


@equivalent(UNITS[:2])
def test_units_of_time(change):
    z, second = change.axis(1), change.axis(1).scale.item()
    unit, dt = z.scale.item() ** 2, second * change.rng.uniform(0.5, 2, STEPS + 2)
    built = templates.constant_velocity(1, dt, unit / second**3, observation_cov=unit)
    y = z.point(sixteenths(change.rng.normal(size=(STEPS, 1))))
    return {"positions": z.law_back(gm.kalman_smoother(built, y).observations)}


@equivalent(UNITS[:2])
def test_a_line_on_timestamps(change):
    z, clock = change.axis(1), change.axis(1)
    times = clock.point(np.arange(STEPS)[:, None])
    built = gm.LinearDynamicalSystem(
        transition=np.eye(2),
        observation=np.hstack([np.ones_like(times), times])[:, None],
        process_cov=0,
        observation_cov=z.scale**2,
        initial_cov="diffuse",
    )
    smoothed = gm.kalman_smoother(built, z.point(sixteenths(change.rng.normal(size=(STEPS, 1)))))
    per_step = clock.scale / z.scale
    return {"slope": [smoothed.mean[:, 1] * per_step, smoothed.std[:, 1] * per_step]}


@equivalent([*UNITS[:2], "pandas", *FILES], seeds=[*SEEDS, 8])  # that draw has regressors of very different sizes
def test_arima_cycles_and_regressors(change):
    z, columns = change.axis(1), change.axis(2)
    unit, X = z.scale.item() ** 2, columns.point(sixteenths(change.rng.normal(size=(24, 2))))
    built = templates.arima([0.5], [0.25], unit, differences=1, seasonal_ma=[-0.5], period=4)
    built = change.model(built + templates.damped_cycle(7, 0.75, unit) + templates.regression(change.table(X)))
    y = change.table(z.point(sixteenths(change.rng.normal(size=(20, 1)))))
    return {
        "forecast": z.law_back(gm.forecast(built, y, 4).observations),
        "coefficients": gm.kalman_smoother(built, y).mean[-1, -2:] * columns.scale / z.scale,
    }


@equivalent(["rescale", "reorder", *FILES])
def test_continuous_time(change):
    x, z, second = change.axis(3), change.axis(1), change.axis(1).scale.item()
    drift, C = change.rng.normal(size=(3, 3)) / 2 - 2 * np.eye(3), change.rng.normal(size=(1, 3))
    dt = second * change.rng.uniform(0.1, 1, STEPS)
    built = templates.continuous(
        x.matrix(drift, x) / second, x.cov(np.eye(3)) / second, z.matrix(C, x), dt, initial_cov="stationary"
    )
    y = z.point(change.rng.normal(size=(STEPS, 1)))
    return {"smoothed": x.law_back(gm.kalman_smoother(change.model(built), y))}
