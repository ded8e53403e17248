"""Seeded systems that are hard on a Kalman filter, and a judge of its answers."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import precise
from scipy.linalg import block_diag

import gaussgm as gm

TOLERANCE = 1e-6


def _transition(rng, d):
    kind = rng.choice(["dense", "unstable", "integrators", "companion", "close modes", "blocks"])
    if kind == "integrators":
        return np.eye(d) + rng.choice([1, 0.1, 7.3]) * np.eye(d, k=1)
    if kind == "companion":
        roots = rng.choice([1, 0, -1, *rng.uniform(-1, 1, 5)], d)
        return np.column_stack([-np.poly(roots)[1:], np.eye(d, d - 1)])
    if kind == "close modes":  # nearly unobservable
        return np.diag(rng.uniform(0.7, 1.05) + 10 ** rng.uniform(-5, -1) * rng.standard_normal(d))
    if kind == "blocks" and d > 2:
        angle = 2 * np.pi / rng.choice([4, 7, 12, 52.18])
        return block_diag([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], _transition(rng, d - 2))
    A = rng.standard_normal((d, d))
    return A * (rng.uniform(1, 1.4) if kind == "unstable" else rng.uniform(0.3, 1)) / np.abs(np.linalg.eigvals(A)).max()


def _start(rng, A):
    d, stable = len(A), np.abs(np.linalg.eigvals(A)).max() < 0.999
    kind, root = (
        rng.choice(["diffuse", "diffuse", "partly", "vague", "known", "plain", "stationary"]),
        rng.random((d, d)),
    )
    if kind == "diffuse" or (kind == "stationary" and stable):
        return str(kind)
    if kind == "partly":
        return np.diag(rng.choice([np.inf, 1, 0], d))
    if kind == "vague":
        return np.diag(10 ** rng.uniform(0, 30, d))
    return np.zeros((d, d)) if kind == "known" else root @ root.T + 0.1 * np.eye(d)


def hard_system(seed):
    """The keywords of a system, and y."""
    rng = np.random.default_rng(seed)
    d, p, steps = rng.integers(1, 6), rng.integers(1, 4), rng.integers(8, 40)
    A, C = _transition(rng, d), rng.standard_normal((p, d))
    if rng.random() < 0.3:
        C = np.eye(d)[rng.integers(d, size=p)]
    elif rng.random() < 0.3:
        C[:, rng.integers(d)] *= 10 ** rng.uniform(-7, -2)
    G = np.eye(d) if rng.random() < 0.5 else rng.standard_normal((d, rng.integers(1, d + 1)))
    q = 10 ** (rng.uniform(-1, 1, G.shape[1]) * rng.choice([1, 1, 8])) * (rng.random(G.shape[1]) > 0.25)
    root = np.eye(p) if rng.random() < 0.6 else np.eye(p) + rng.standard_normal((p, p))
    root *= (10 ** (rng.uniform(-1, 1, p) * rng.choice([1, 1, 5])))[:, None]
    if rng.random() < 0.3:
        root[rng.integers(p)] = 0
    gap = rng.integers(20, 150) * (rng.random() < 0.4)
    seen = np.insert(rng.random((steps, p)) > rng.choice([0, 0.2]), [rng.integers(steps)] * gap, False, 0)
    start, mean = _start(rng, A), rng.standard_normal(d)
    x, y = mean.copy(), np.empty(seen.shape)
    if not isinstance(start, str):
        x += rng.standard_normal(d) * (start.diagonal() > 0)
    held, C = rng.random() < 0.7, C * (1 + rng.standard_normal((len(y), p, d)) * (rng.random() < 0.15))
    pushes = np.zeros((len(y), d))
    for t in range(len(y)):
        y[t] = C[t] @ x + root @ rng.standard_normal(p)
        pushes[t] = -A @ x if held and np.abs(x).max() > 100 else 0  # a controller, which keeps y's digits
        x = A @ x + pushes[t] + G @ (np.sqrt(q) * rng.standard_normal(len(q)))
    spread = rng.choice([0, 8])
    units, sensors = 10 ** rng.uniform(-spread, spread, d), 10 ** rng.uniform(-spread, spread, p)
    keywords = {
        "transition": A * (units[:, None] / units),
        "observation": (C[0] if (C[0] == C).all() else C) * sensors[:, None] / units,
        "noise_gain": G * units[:, None],
        "process_cov": np.diag(q),
        "observation_cov": root @ root.T * np.outer(sensors, sensors),
        "initial_cov": start if isinstance(start, str) else start * np.outer(units, units),
        "initial_mean": mean * units,
        "transition_offset": pushes * units if pushes.any() else np.zeros(d),
    }
    return keywords, np.where(seen, y * sensors, np.nan)


def partly_determined(seed):
    """A sum of parts that last or fade, of which one is there twice or is never seen, after a gap."""
    rng = np.random.default_rng(seed)

    def part():
        angle, rate = 2 * np.pi / rng.choice([5.31, 7.17, 12.43]), rng.choice([1, 1, 0.9, 0.4])
        cycle = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        return np.array([[[rate]], [[1, 1], [0, rate]], rate * cycle, [[rate, 1], [0, 0]]][rng.integers(4)], float)

    parts = [part() for _ in range(rng.integers(2, 4))]
    rows = [np.eye(len(A))[0] * rng.uniform(0.5, 2) for A in parts]
    if rng.random() < 0.6:
        parts, rows = [*parts, parts[0]], [*rows, rows[0]]
    else:
        rows[0] = 0 * rows[0]
    A, C = block_diag(*parts), np.concatenate(rows)
    units = 2.0 ** (rng.integers(-25, 26, len(A)) * rng.integers(2))
    y = np.insert(rng.standard_normal(20), [rng.choice([0, 0, 1, 2])] * rng.integers(20, 120), np.nan)
    keywords = {"transition": A * (units[:, None] / units), "observation": C / units, "process_cov": np.diag(units**2)}
    return keywords | {"observation_cov": np.eye(1), "initial_cov": "diffuse"}, y[:, None]


def fading(seed):
    """A sum of parts that fade at their own rates, whose diffuse start is determined only after a gap."""
    rng = np.random.default_rng(seed)

    def part(first):
        angle, rate = 2 * np.pi / rng.uniform(3, 14), 1 if first and rng.random() < 0.7 else rng.uniform(0.3, 1)
        cycle = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        trend = [[1, 1], [0, rate]] if first else [[rate, 1], [0, 0.7 * rate]]
        return np.array([[[rate]], trend, rate * cycle, [[rate, 1], [0, 0]]][rng.integers(4)], float)

    parts = [part(k == 0) for k in range(rng.integers(2, 4))]
    A, C = block_diag(*parts), np.concatenate([np.eye(len(A))[0] * rng.uniform(0.5, 2) for A in parts])
    units = 2.0 ** (rng.integers(-25, 26, len(A)) * rng.integers(2))
    y = np.insert(rng.standard_normal(14), [rng.integers(4)] * rng.integers(20, 120), np.nan)
    keywords = {"transition": A * (units[:, None] / units), "observation": C / units, "process_cov": np.diag(units**2)}
    return keywords | {"observation_cov": np.eye(1), "initial_cov": "diffuse"}, y[:, None]


def reference(keywords, y):
    """A flat prior must stay vague after a stable system has shrunk it over a long gap."""
    if np.isnan(y).sum() < 20 or not (
        isinstance(keywords["initial_cov"], str) or np.isinf(keywords["initial_cov"]).any()
    ):
        return precise.system(y, **keywords)
    ten = precise.mp.mpf(10)
    with precise.mp.workdps(2000), mock.patch.multiple(precise, VAGUE=ten**700, UNBOUNDED=ten**309):
        return precise.system(y, **keywords)


def nudged(keywords, y, seed):
    """The same, with each number moved by one ulp."""
    rng = np.random.default_rng(seed)

    def nudge(name, value):
        if isinstance(value, str):
            return value
        signs = rng.choice([-1.0, 1.0], value.shape)
        signs = np.triu(signs) + np.triu(signs, 1).T if name.endswith("_cov") else signs
        return np.where((value != 0) & np.isfinite(value), np.nextafter(value, signs * np.inf), value)

    return {name: nudge(name, value) for name, value in keywords.items()}, nudge("y", y)


def error_of(found, truth):
    """The worst of a mean's error in deviations and a variance's relative error. inf must match inf."""
    if (np.isinf(found.var) != np.isinf(truth.var)).any():
        return np.inf
    finite = np.isfinite(truth.var)
    var, mean = np.where(finite, truth.var, 0), np.where(finite, truth.mean, 0)
    # A state that is known exactly has no deviation. Its mean is held to ten digits, and its deviation to eleven.
    std, size = np.sqrt(np.abs(var)), np.maximum(np.abs(mean).max(0), 1e-140)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.maximum(
            np.abs(found.mean - mean) / np.where(var > 0, std, 1e-4 * size),
            np.abs(found.var - var) / np.where(var > 0, var, 1e-16 * size**2),
        )
    return errors[finite].max(initial=0)


def errors_against(truth, filtered, smoothed, log_likelihood):
    shortfall = abs(log_likelihood - truth.log_likelihood) / max(1, abs(truth.log_likelihood))
    return np.array([error_of(filtered, truth.filtered), error_of(smoothed, truth.smoothed), shortfall])


def sensitivity(keywords, y, truth):
    """The most that the truth moves when the input does by one ulp, in six tries."""
    others = (reference(changed, series) for changed, series in (nudged(keywords, y, k) for k in range(6)))
    return np.max([errors_against(truth, t.filtered, t.smoothed, t.log_likelihood) for t in others], 0)


def _tracked(system, y, truth):
    """The tracker's states, and its last window in place of the end of the true smoothed states."""
    tracker, states = gm.OnlineKalmanFilter(system, lag=5), []
    for t, row in enumerate(y):
        if t:
            tracker.predict()
        tracker.update(row)
        states.append(tracker.state)
    window, smoothed = tracker.smoothed, SimpleNamespace(mean=truth.smoothed.mean.copy(), var=truth.smoothed.var.copy())
    smoothed.mean[-6:], smoothed.var[-6:] = window.mean, window.var
    filtered = SimpleNamespace(mean=np.array([law.mean for law in states]), var=np.array([law.var for law in states]))
    return filtered, smoothed, tracker.log_likelihood


def our_errors(keywords, y, truth, online=False):
    """Of the filter, the smoother and the log-likelihood. None if they say that rank cannot be decided."""
    system = gm.LinearDynamicalSystem(**keywords)
    try:
        if online:
            return errors_against(truth, *_tracked(system, y, truth))
        filtered, smoothed = gm.kalman_filter(system, y), gm.kalman_smoother(system, y)
    except gm.ModelError as error:
        if "cannot tell" in str(error):
            return None
        raise
    return errors_against(truth, filtered, smoothed, smoothed.log_likelihood)


def outcome(keywords, y):
    """For the passes and the tracker: "right", "undecided" (in rank), "sensitive" (to one ulp of input) or "wrong"."""
    truth = reference(keywords, y)
    errors = [our_errors(keywords, y, truth, online) for online in (False, True)]
    if any(own is None for own in errors):
        return "undecided"
    errors = np.max(errors, 0)
    if (errors <= TOLERANCE).all():
        return "right"
    return "sensitive" if ((errors <= TOLERANCE) | (sensitivity(keywords, y, truth) > TOLERANCE)).all() else "wrong"
