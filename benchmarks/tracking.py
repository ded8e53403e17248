"""The tracker, one call at a time. Each side reads its mean and covariance at every step."""

import numpy as np

import gaussgm as gm
from benchmarks.state_space import random_parts
from benchmarks.timing import Row


def _filterpy(d, p):
    from filterpy.kalman import KalmanFilter

    tracker = KalmanFilter(d, p)
    tracker.x = np.zeros(d)
    return tracker


def _constant(d, p, steps, goal):
    parts = random_parts(d, p)
    system = gm.LinearDynamicalSystem(**parts, initial_cov=1)
    y = list(system.simulate(steps, 0)[1])

    def ours():
        tracker = gm.OnlineKalmanFilter(system)
        for row in y:
            tracker.predict()
            tracker.update(row)
            state = tracker.state
            law = state.mean, state.cov
        return law

    def peer():
        tracker = _filterpy(d, p)
        tracker.F, tracker.H, tracker.Q, tracker.R = parts.values()
        for row in y:
            tracker.predict()
            tracker.update(row)
            law = tracker.x, tracker.P
        return law

    return Row(f"{steps:,} online predictions and updates, d = {d}", ours, {"filterpy": peer}, goal)


def _per_step(d, p, steps, goal):
    parts = random_parts(d, p, steps)
    y = gm.LinearDynamicalSystem(**parts, initial_cov=1).simulate(steps, 0)[1]
    system, rows = gm.LinearDynamicalSystem(**random_parts(d, p), initial_cov=1), list(zip(*parts.values(), y))

    def ours():
        tracker = gm.OnlineKalmanFilter(system)
        for A, C, Q, R, row in rows:
            tracker.predict(transition=A, process_cov=Q)
            tracker.update(row, observation=C, observation_cov=R)
            state = tracker.state
            law = state.mean, state.cov
        return law

    def peer():
        tracker = _filterpy(d, p)
        for A, C, Q, R, row in rows:
            tracker.predict(F=A, Q=Q)
            tracker.update(row, R=R, H=C)
            law = tracker.x, tracker.P
        return law

    return Row(f"{steps:,} online steps, each with its own matrices, d = {d}", ours, {"filterpy": peer}, goal)


def _irregular(steps):
    """A target in the plane, seen at uneven times, with a gate against outliers."""
    from scipy.stats import chi2

    rng, gate = np.random.default_rng(0), 0.001
    gaps, limit = rng.uniform(0.05, 0.3, steps), chi2.isf(gate, 2)
    y = gm.templates.constant_velocity(2, gaps, 1.0, observation_cov=1, initial_cov=1).simulate(steps + 1, rng)[1][1:]
    rows = list(zip(gaps.tolist(), y + 50 * (rng.random((steps, 1)) < 0.02)))

    def ours():
        tracker = gm.OnlineKalmanFilter(gm.templates.constant_velocity(2, 1, 1.0, observation_cov=1, initial_cov=1))
        for dt, row in rows:
            tracker.predict(dt=dt)
            tracker.update(row, gate=gate)
            state = tracker.state
            law = state.mean, state.cov
        return law

    def peer():
        tracker = _filterpy(4, 2)
        tracker.H = H = np.eye(2, 4)
        for dt, row in rows:
            a, b, F = dt**3 / 3, dt**2 / 2, np.eye(4)
            F[0, 2] = F[1, 3] = dt
            tracker.predict(F=F, Q=np.array([[a, 0, b, 0], [0, a, 0, b], [b, 0, dt, 0], [0, b, 0, dt]]))
            error = row - H.dot(tracker.x)
            if error.dot(np.linalg.solve(H.dot(tracker.P).dot(H.T) + tracker.R, error)) <= limit:
                tracker.update(row)
            law = tracker.x, tracker.P
        return law

    return Row(f"{steps:,} online steps at uneven times, with a gate, d = 4", ours, {"filterpy": peer}, 1.5)


def online():
    yield _constant(4, 2, 5000, 2)
    yield _per_step(4, 2, 5000, 1.5)
    yield _irregular(5000)
    yield _constant(12, 4, 5000, 2)
    yield _per_step(12, 4, 5000, 1.5)
    yield _constant(48, 12, 2000, None)
