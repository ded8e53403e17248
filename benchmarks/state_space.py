"""Kalman smoothing."""

import dataclasses

import numpy as np

import gaussgm as gm
from benchmarks.timing import Row
from gaussgm.kalman.passes import Passes

# States: (sensors, steps, goal)
SIZES = {1: (1, 100_000, 8), 4: (2, 50_000, 4), 12: (4, 10_000, 2), 48: (12, 2000, 2)}


def random_parts(d, p, steps=None):
    rng, lead = np.random.default_rng(d), () if steps is None else (steps,)
    rotation = np.linalg.qr(rng.standard_normal((*lead, d, d)))[0]
    noise, error = rng.standard_normal((*lead, d, d)), rng.standard_normal((*lead, p, p))
    return {
        "transition": 0.95 * rotation,
        "observation": rng.standard_normal((*lead, p, d)),
        "process_cov": noise @ noise.swapaxes(-1, -2) / d + 0.1 * np.eye(d),
        "observation_cov": error @ error.swapaxes(-1, -2) / p + 0.5 * np.eye(p),
    }


def by_statsmodels(parts, y, **method):
    from statsmodels.tsa.statespace import kalman_smoother as module

    d = parts["transition"].shape[-1]
    names = {
        "transition": "transition",
        "design": "observation",
        "state_cov": "process_cov",
        "obs_cov": "observation_cov",
    }
    arrays = {
        theirs: np.asfortranarray(np.moveaxis(parts[ours], 0, -1) if parts[ours].ndim == 3 else parts[ours])
        for theirs, ours in names.items()
    }

    def run():
        model = module.KalmanSmoother(y.shape[1], d, nobs=len(y), selection=np.eye(d), **arrays, **method)
        model.bind(y)
        model.initialize_known(np.zeros(d), np.eye(d))
        result = model.smooth(smoother_output=module.SMOOTHER_STATE | module.SMOOTHER_STATE_COV)
        return result.smoothed_state.T, np.moveaxis(result.smoothed_state_cov, -1, 0), result.llf_obs.sum()

    return run


def by_dynamax(parts, y):
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm import inference

    d, p, as_jax = parts["transition"].shape[-1], y.shape[1], jax.numpy.asarray
    A, C, Q, R = map(as_jax, parts.values())
    if A.ndim == 3:  # its entry t leads to x[t], where ours leads from it
        A, Q = jax.numpy.roll(A, 1, 0), jax.numpy.roll(Q, 1, 0)
    parameters = inference.make_lgssm_params(
        as_jax(np.zeros(d)), as_jax(np.eye(d)), A, Q, C, R, as_jax(np.zeros(d)), None, as_jax(np.zeros(p))
    )

    @jax.jit
    def smooth(parameters, y):
        result = inference.lgssm_smoother(parameters, y)
        return result.smoothed_means, result.smoothed_covariances, result.marginal_loglik

    y = as_jax(y)
    return lambda: jax.block_until_ready(smooth(parameters, y))


def smoother():
    def row(d, kind):
        p, steps, goal = SIZES[d]
        parts = random_parts(d, p, steps if kind == "time-varying" else None)
        y = gm.LinearDynamicalSystem(**parts, initial_cov=1).simulate(steps, 0)[1].copy()
        if kind == "10% missing":
            y[np.random.default_rng(0).random(y.shape) < 0.1] = np.nan

        peers = {"statsmodels": by_statsmodels(parts, y)}
        if kind != "10% missing":  # dynamax takes no gaps
            peers["dynamax"] = by_dynamax(parts, y)
        return Row(
            f"Smoother, d = {d}, p = {p}, T = {steps:,}, {kind}",
            lambda: smoothing(parts, y),
            peers,
            10 if kind == "complete" and d > 1 else goal,
            tolerance=1e-6,
        )

    return (row(d, kind) for d in SIZES for kind in ("complete", "10% missing", "time-varying"))


def smoothing(parts, y, start=1):
    result = gm.kalman_smoother(gm.LinearDynamicalSystem(**parts, initial_cov=start), y)
    return result.mean, result.cov, result.log_likelihood


def with_gaps(y):
    return np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)


def parts_of(system):
    return {
        name: np.array(getattr(system, name))
        for name in ("transition", "observation", "process_cov", "observation_cov")
    }


def structured():
    from statsmodels.tsa.statespace import kalman_filter as methods

    weekly = parts_of(
        gm.templates.local_linear_trend(0.1, 1e-3, observation_cov=1) + gm.templates.seasonal(52, var=0.01)
    )
    sales = with_gaps(gm.LinearDynamicalSystem(**weekly, initial_cov=1).simulate(1000, 0)[1])
    peers = {"statsmodels": by_statsmodels(weekly, sales)}
    yield Row(
        "Smoother, trend and weekly seasonal, d = 53, T = 1,000, 10% missing",
        lambda: smoothing(weekly, sales),
        peers,
        5,
    )

    factors = random_parts(3, 800) | {"observation_cov": np.random.default_rng(0).uniform(0.5, 2, 800)}
    panel = gm.LinearDynamicalSystem(**factors, initial_cov=1).simulate(200, 0)[1].copy()
    dense = factors | {"observation_cov": np.diag(factors["observation_cov"])}
    peers = {
        "statsmodels, univariate": by_statsmodels(dense, panel, filter_method=methods.FILTER_UNIVARIATE),
        "statsmodels, collapsed": by_statsmodels(
            dense, panel, filter_method=methods.FILTER_CONVENTIONAL | methods.FILTER_COLLAPSED
        ),
    }
    yield Row("Smoother, d = 3, 800 independent sensors, T = 200", lambda: smoothing(factors, panel), peers, 2)


def many_series():
    import simdkalman

    parts = parts_of(gm.templates.local_linear_trend(0.1, 0.01, observation_cov=1))

    def row(steps):
        y = with_gaps(np.random.default_rng(steps).standard_normal((5000, steps)).cumsum(1))

        def peer():
            A, C, Q, R = parts.values()
            model = simdkalman.KalmanFilter(A, Q, C, R)
            states = model.smooth(y, np.zeros(2), np.eye(2), observations=False).states
            return states.mean, states.cov

        work = f"Smoother, d = 2, 5,000 series of {steps} steps, 10% missing"
        return Row(work, lambda: smoothing(parts, y[..., None]), {"simdkalman": peer}, 5)

    return map(row, (12, 500))


def draws():
    from statsmodels.datasets import nile
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    flow, variances, count = nile.load().data.volume.to_numpy(), [15098.5, 1469.18], 1000

    def summary(paths):
        return paths.mean(0), paths.std(0).mean()

    def ours():
        system = gm.templates.local_level(variances[1], observation_cov=variances[0])
        return summary(gm.kalman_smoother(system, flow).sample(count, 0)[..., 0])

    def by_method(method):
        def run():
            model = UnobservedComponents(flow, "llevel", use_exact_diffuse=method == "kfs")
            model.update(variances)
            sampler, paths = model.simulation_smoother(method=method), np.empty((count, len(flow)))
            for path in paths:
                sampler.simulate()
                path[:] = sampler.simulated_state[0]
            return summary(paths)

        return run

    peers = {f"statsmodels, {method}": by_method(method) for method in ("kfs", "cfa")}
    yield Row("1,000 posterior paths, the Nile", ours, peers, 2, tolerance=0.03)  # as far as random draws agree


def row_form():
    """What a stiff stretch costs: the smoother made to use the row form at every step."""

    def row(d):
        p, steps, _ = SIZES[d]
        parts, steps = random_parts(d, p), steps // 5
        y = with_gaps(gm.LinearDynamicalSystem(**parts, initial_cov=1).simulate(steps, 0)[1])

        def ours():
            passes = Passes.of(gm.LinearDynamicalSystem(**parts, initial_cov=1), y)
            result = dataclasses.replace(passes, row_form=True).smooth()
            return result.mean, result.cov, result.log_likelihoods

        peers, shown = {"statsmodels": by_statsmodels(parts, y)}, {"gaussgm, as usual": lambda: smoothing(parts, y)}
        return Row(f"Smoother in row form, d = {d}, p = {p}, T = {steps:,}, 10% missing", ours, peers, None, shown)

    return map(row, (4, 12, 48))
