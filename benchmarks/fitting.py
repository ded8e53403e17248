"""Maximum-likelihood fits of series that statsmodels ships. Every peer's estimates are scored by one likelihood."""

import warnings
from itertools import accumulate, pairwise

import numpy as np

import gaussgm as gm
from benchmarks.state_space import random_parts
from benchmarks.timing import Row
from gaussgm.templates import arima, local_level, local_linear_trend, seasonal

# A peer's optimiser may stop short, but ours may not be lower by more than this.
SHORTFALL = 1e-6


def quietly(function):
    def run():
        with warnings.catch_warnings(action="ignore"):
            return function()

    return run


def row(work, ours, peers, system_of, y, goal):
    """`ours` returns a fit, and each peer its parameters, of which `system_of` makes a system."""
    fit, peers = ours(), {name: quietly(peer) for name, peer in peers.items()}
    for name, peer in peers.items():
        theirs = gm.kalman_filter(system_of(np.asarray(peer())), y).log_likelihood
        if not (fit.converged and fit.log_likelihood >= theirs - SHORTFALL):
            raise SystemExit(f"{work}: the log-likelihood is {fit.log_likelihood}, and at {name}'s estimates {theirs}")

    def timed(peer):
        return lambda: peer() is None or None

    return Row(work, lambda: [ours().parameters], {name: timed(peer) for name, peer in peers.items()}, goal)


def nile_rows():
    from statsmodels.datasets import nile
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    flow = nile.load().data.volume.to_numpy()
    start = UnobservedComponents(flow, "llevel").start_params

    def level(variances):
        return local_level(variances[1], observation_cov=variances[0])

    def peer():
        return UnobservedComponents(flow, "llevel", use_exact_diffuse=True).fit(start, disp=False, return_params=True)

    peers = {"statsmodels": peer}
    yield row("`fit`, the Nile", lambda: gm.fit(level([1, 1]), flow), peers, level, flow, 2)
    yield row(
        "`fit_mle`, the Nile",
        lambda: gm.fit_mle(lambda p: level(np.exp(p)), np.log(start), flow),
        peers,
        level,
        flow,
        2,
    )


def co2_by(step):
    from statsmodels.datasets import co2

    return co2.load().data.co2.resample(step).mean().interpolate().to_numpy()


def arima_row(work, y, order, seasonal_order=(0, 0, 0, 0)):
    import rustima
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    (p, d, q), (P, D, Q, period) = order, seasonal_order
    ends = list(accumulate([0, p, q, P, Q, 1]))

    def system_of(parameters):
        ar, ma, seasonal_ar, seasonal_ma, var = (parameters[a:b] for a, b in pairwise(ends))
        seasons = {"seasonal_ar": seasonal_ar, "seasonal_ma": seasonal_ma, "seasonal_differences": D}
        return arima(ar, ma, var[0], differences=d, period=period or None, **seasons)

    peers = {
        "rustima": lambda: rustima.sarimax_fit(y, order, seasonal_order)["params"],
        "statsmodels": lambda: SARIMAX(y, None, order, seasonal_order).fit(disp=False, return_params=True),
    }
    hint = [0.0] * (p + q + P + Q) + [1.0]
    return row(work, lambda: gm.fit(system_of(hint), y), peers, system_of, y, 2)


def structural_row():
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = co2_by("MS")

    def system_of(variances):
        return local_linear_trend(*variances[1:3], observation_cov=variances[0]) + seasonal(12, 5, variances[3])

    def peer():
        model = UnobservedComponents(y, "lltrend", freq_seasonal=[{"period": 12, "harmonics": 5}])
        return model.fit(disp=False, return_params=True)

    work = "`fit`, trend and seasonal, 526 months of CO2"
    return row(work, lambda: gm.fit(system_of(np.ones(4)), y), {"statsmodels": peer}, system_of, y, 10)


def factor_row():
    from statsmodels.datasets import macrodata
    from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor

    levels = macrodata.load().data[["realgdp", "realcons", "realinv", "realgovt", "realdpi", "m1"]]
    growth = np.diff(np.log(levels.to_numpy()), axis=0)
    y, p = (growth - growth.mean(0)) / growth.std(0), growth.shape[1]

    def system_of(parameters):
        return gm.LinearDynamicalSystem(
            transition=[parameters[-2:], [1, 0]],
            observation=np.outer(parameters[:p], [1, 0]),
            process_cov=[1, 0],
            observation_cov=parameters[p:-2],
            initial_cov="stationary",
        )

    learn = {
        "transition": np.array([[True, True], [False, False]]),
        "observation": np.tile([True, False], (p, 1)),
        "observation_cov": "diagonal",
    }

    def peer():
        return DynamicFactor(y, k_factors=1, factor_order=2).fit(disp=False, maxiter=1000, return_params=True)

    work, hint = "`fit`, an AR(2) factor of 6 US series, 202 quarters", np.append(np.ones(2 * p), [0, 0])
    return row(work, lambda: gm.fit(system_of(hint), y, learn=learn), {"statsmodels": peer}, system_of, y, 10)


def em_row():
    from pykalman import KalmanFilter

    parts = random_parts(4, 2)
    y = gm.LinearDynamicalSystem(**parts, initial_cov=1).simulate(1000, 0)[1]
    A, C = parts["transition"], parts["observation"]

    def ours():
        system = gm.LinearDynamicalSystem(transition=A, observation=C, process_cov=1, observation_cov=1, initial_cov=1)
        fitted = gm.fit_em(system, y, ["transition", "process_cov", "observation_cov"], max_iter=10).system
        return fitted.transition, fitted.process_cov, fitted.observation_cov

    def peer():
        learn = ["transition_matrices", "transition_covariance", "observation_covariance"]
        fitted = KalmanFilter(A, C).em(y, n_iter=10, em_vars=learn)
        return [getattr(fitted, name) for name in learn]

    return Row("`fit_em`, d = 4, T = 1,000, 10 iterations", ours, {"pykalman": peer}, 50)


def fitting():
    yield from nile_rows()
    months = co2_by("MS")
    yield arima_row("`fit`, ARIMA(2,1,2), 526 months of CO2", months, (2, 1, 2))
    yield arima_row("`fit`, ARIMA(1,1,1), the same", months, (1, 1, 1))
    yield arima_row("`fit`, ARIMA(1,1,1)(0,1,1) with period 12, the same", months, (1, 1, 1), (0, 1, 1, 12))
    yield arima_row("`fit`, ARIMA(3,1,3), 2,284 weeks of CO2", co2_by("W-SAT"), (3, 1, 3))
    yield structural_row()
    yield factor_row()
    yield em_row()
