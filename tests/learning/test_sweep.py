"""Seeded fits of many kinds, in any units. GAUSSGM_SWEEP=full runs 300 of them."""

import os
from typing import NamedTuple

import numpy as np
import pytest

import gaussgm as gm
from gaussgm.models.parameters import parameters_of, with_parameters
from gaussgm.templates import (
    arima,
    autoregressive,
    damped_cycle,
    local_level,
    local_linear_trend,
    regression,
    seasonal,
)

FACTORS = [0, 1e-6, 1e-3, 0.03, 0.3, 0.7, 0.9, 0.99, 0.999, 1.001, 1.01, 1.1, 1.5, 3, 30, 1e3, 1e6, -1]
STEPS = [sign * size for size in (1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30) for sign in (1, -1)]


class Case(NamedTuple):
    truth: gm.LinearDynamicalSystem
    hint: gm.LinearDynamicalSystem
    level: bool  # whether the model takes up a shift of y
    learn: dict | None = None
    fitter: str = "fit"
    build: object = None


def noise(rng):
    return 10 ** rng.uniform(-3, 1) * (rng.random() > 0.2)


def stable(rng, order):
    return -np.poly(rng.uniform(-0.9, 0.9, order))[1:] if order else []


def level(rng):
    return Case(local_level(noise(rng), observation_cov=1), local_level(1, observation_cov=1), True)


def trend(rng):
    truth = local_linear_trend(noise(rng), noise(rng) / 100, observation_cov=noise(rng) + 0.01)
    return Case(truth, local_linear_trend(1, 1, observation_cov=1), True)


def structural(rng):
    X = rng.standard_normal((200, 2)) * 10 ** rng.uniform(-4, 4, 2)
    truth = local_linear_trend(noise(rng), noise(rng) / 100, observation_cov=1) + seasonal(4, var=noise(rng) / 10)
    hint = local_linear_trend(1, 1, observation_cov=1) + seasonal(4, var=1) + regression(X, var=[0, 1])
    return Case(truth + regression(X, initial_mean=1 / X.std(0)), hint, True)


def cycle(rng):
    truth = local_level(noise(rng) / 10, observation_cov=0.3) + damped_cycle(9, rng.uniform(0.5, 0.98), 1)
    return Case(truth, local_level(1, observation_cov=1) + damped_cycle(9, 0.5, 1), True)


def arma(rng):
    p, q, d = rng.integers(0, 3), rng.integers(1, 3), int(rng.integers(2))
    truth = arima(stable(rng, p), np.negative(stable(rng, q)), differences=d)
    return Case(truth, arima([0] * p, [0] * q, differences=d), d > 0)


def seasonal_arma(rng):
    shape = {"differences": 1, "seasonal_differences": int(rng.integers(2)), "period": 4}
    truth = arima(stable(rng, 1), stable(rng, 1), seasonal_ar=stable(rng, 1), seasonal_ma=stable(rng, 1), **shape)
    return Case(truth, arima([0], [0], seasonal_ar=[0], seasonal_ma=[0], **shape), True)


def noisy_autoregression(rng):
    hint = autoregressive([0, 0], 1, observation_cov=1)
    return Case(
        autoregressive(stable(rng, 2), 1, observation_cov=noise(rng)), hint, True, {"observation_offset": "full"}
    )


def factor(rng):
    truth = gm.LinearDynamicalSystem(
        transition=rng.uniform(0.3, 0.95),
        observation=rng.standard_normal((3, 1)),
        process_cov=1,
        observation_cov=rng.uniform(0.05, 1, 3),
        initial_cov="stationary",
    )
    hint = truth.replace(transition=0.5, observation=np.ones((3, 1)), observation_cov=1)
    learn = {"transition": "full", "observation": "full", "observation_cov": "diagonal", "observation_offset": "full"}
    return Case(truth, hint, True, learn, rng.choice(["fit", "fit_em"]))


def two_walks(rng):
    roots = rng.standard_normal((2, 2, 2))
    Q, R = roots @ roots.swapaxes(1, 2)
    truth = gm.LinearDynamicalSystem(
        transition=1, observation=np.eye(2), process_cov=Q, observation_cov=R, initial_cov="diffuse"
    )
    learn = {"process_cov": "full", "observation_cov": "full"}
    return Case(truth, truth.replace(process_cov=1, observation_cov=1), True, learn, "fit_em")


def level_by_em(rng):
    return level(rng)._replace(learn={"process_cov": "full", "observation_cov": "full"}, fitter="fit_em")


def built_trend(rng):
    def build(p):
        return local_linear_trend(np.exp(p[0]), np.exp(p[1]), observation_cov=np.exp(p[2]))

    return trend(rng)._replace(fitter="fit_mle", build=build)


def built_autoregression(rng):
    def build(p):
        return autoregressive([p[0]], np.exp(p[1])).replace(transition_offset=p[2])

    return Case(build([rng.uniform(-0.9, 0.95), 0, 1]), None, True, None, "fit_mle", build)


KINDS = [
    *(level, trend, structural, cycle, arma, seasonal_arma, noisy_autoregression),
    *(factor, two_walks, level_by_em, built_trend, built_autoregression),
]
COUNT = 300 if os.environ.get("GAUSSGM_SWEEP") == "full" else len(KINDS)


def drawn(seed):
    """The case, its y, and the same y in other units."""
    rng = np.random.default_rng(seed)
    case = KINDS[seed % len(KINDS)](rng)
    y = case.truth.simulate(int(rng.integers(40, 200)), rng)[1].copy()
    y[rng.random(y.shape) < rng.choice([0, 0.15])] = np.nan
    scale, origin = 10 ** rng.uniform(-10, 12), case.level * rng.choice([0, 1e3, 1e6])
    return case, y, scale, scale * (y + origin)


def fitted(case, y):
    if case.fitter == "fit_mle":
        return gm.fit_mle(case.build, [0, 0, 0], y)
    return getattr(gm, case.fitter)(case.hint, y, learn=case.learn)


def tries(value, unit):
    return [value * factor for factor in FACTORS] + [value + unit * step for step in STEPS]


def is_valid(kind, value):
    if kind in ("stationary", "invertible"):
        return np.abs(np.roots([1, *(value if kind == "invertible" else -value)])).max() < 1
    return value.min() >= 0 and (kind != "damping" or value < 1)


def neighbours(case, fit, scale):
    """Functions that each make the fitted system with one parameter changed."""
    if case.build:
        for i, value in enumerate(fit.parameters):
            for other in tries(value, 1) + tries(value, scale):
                yield lambda i=i, other=other: case.build(np.where(np.arange(3) == i, other, fit.parameters))
        return
    hints = parameters_of(case.hint) if case.fitter == "fit" else []
    for hint, (name, _, _, kind, value, _) in zip(hints, parameters_of(fit.system)):
        for index in (i for i in np.ndindex(value.shape) if hint.usual and (kind != "variance" or hint.value[i])):
            for other in tries(value[index], scale**2 if kind == "variance" else 1):
                changed = value.copy()
                changed[index] = other
                if is_valid(kind, changed):
                    yield lambda values={name: changed}: with_parameters(fit.system, values)
    for name, structure in (case.learn or {}).items():
        value, power = getattr(fit.system, name), 2 if name.endswith("_cov") else name != "transition"
        for index in (i for i in np.ndindex(value.shape) if structure == "full" or i[0] == i[1]):
            for other in tries(value[index], scale**power):
                changed = value.copy()
                changed[index] = changed[index[::-1] if power == 2 else index] = other
                yield lambda values={name: changed}: fit.system.replace(**values)


def best_gain(case, fit, y, scale):
    best = -np.inf
    for make in neighbours(case, fit, scale):
        try:
            with np.errstate(all="ignore"):
                best = max(best, gm.kalman_filter(make(), y).log_likelihood)
        except gm.ModelError:
            continue
    return best - fit.log_likelihood


def test_converged_is_true_only_at_a_maximum_and_nearly_always():
    converged = 0
    for seed in range(COUNT):
        case, y, scale, moved = drawn(seed)
        plain, fit = fitted(case, y), fitted(case, moved)
        assert fit.log_likelihood == pytest.approx(gm.kalman_filter(fit.system, moved).log_likelihood, abs=1e-6), seed
        assert not fit.converged or -1 < best_gain(case, fit, moved, scale) < 1e-3, seed
        if case.fitter != "fit_mle":  # its start is in the user's units, so it may climb another peak
            ours, theirs = (gm.forecast(f.system, data, 1).observations for f, data in ((plain, y), (fit, moved)))
            np.testing.assert_allclose(theirs.var / scale**2, ours.var, rtol=5e-3, err_msg=f"seed {seed}")
        converged += fit.converged
    assert converged >= 0.98 * COUNT
