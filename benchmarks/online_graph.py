"""Adding a pose with its factors and reading its marginal, step after step."""

import os
from pathlib import Path

import numpy as np

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import Row

IDENTITY, ORIGIN, ANCHOR_VARIANCE = np.eye(2), np.zeros(2), 1e-4
MINUS_IDENTITY = -IDENTITY


def by_pose(count, edges):
    """For each pose, the edges (i, j, offset, information) that arrive with it."""
    steps = [[] for _ in range(count)]
    for edge in edges:
        steps[max(edge[:2])].append(edge)
    return steps


def measured(pairs):
    rng = np.random.default_rng(0)
    return [(i, j, rng.standard_normal(2), IDENTITY + rng.random()) for i, j in pairs]


def chain(count):
    return by_pose(count, measured(zip(range(count), range(1, count))))


def lattice(side):
    """A robot mows a field to and fro, and at each pose it sees the one beside it in the row before."""
    pose = np.arange(side * side).reshape(side, side)
    pose[1::2] = pose[1::2, ::-1]
    return by_pose(
        side * side, measured(np.sort(pose.ravel()[np.column_stack(gallery.grid_edges(pose.shape))]).tolist())
    )


def advance(live, steps, first=0, window=None):
    means, covs = [], []
    for pose, edges in enumerate(steps, first):
        live.add_variable(pose, 2)
        if not pose:
            live.add_prior(0, ORIGIN, cov=ANCHOR_VARIANCE)
        for i, j, offset, information in edges:
            live.add_measurement({i: MINUS_IDENTITY, j: IDENTITY}, offset, precision=information)
        if window and pose >= window:
            live.forget(pose - window)
        marginal = live[pose]
        means.append(marginal.mean)
        covs.append(marginal.cov)
    return means, covs


def with_gtsam(steps, window=None):
    """The model is linear, so ISAM2 is spared relinearising."""
    import gtsam

    options = gtsam.ISAM2Params()
    options.enableRelinearization, options.findUnusedFactorSlots = False, bool(window)
    solver = gtsam.IncrementalFixedLagSmoother(window - 0.5, options) if window else gtsam.ISAM2(options)
    means, covs = [], []
    for pose, edges in enumerate(steps):
        factors, guess = gtsam.NonlinearFactorGraph(), gtsam.Values()
        guess.insert(pose, ORIGIN)
        if not pose:
            factors.add(gtsam.PriorFactorPoint2(0, ORIGIN, gtsam.noiseModel.Isotropic.Variance(2, ANCHOR_VARIANCE)))
        for i, j, offset, information in edges:
            factors.add(gtsam.BetweenFactorPoint2(i, j, offset, gtsam.noiseModel.Gaussian.Information(information)))
        solver.update(factors, guess, *([{pose: float(pose)}] if window else []))
        means.append(solver.calculateEstimatePoint2(pose))
        covs.append(solver.marginalCovariance(pose))
    return means, covs


def online_graph():
    def row(name, steps, window=None):
        peer = "GTSAM IncrementalFixedLagSmoother" if window else "GTSAM ISAM2"
        return Row(
            f"Add a pose and read its marginal, {len(steps):,} times: {name}",
            lambda: advance(gm.OnlineFactorGraph(), steps, window=window),
            {peer: lambda: with_gtsam(steps, window)},
            2,
            tolerance=1e-6,
        )

    if os.environ.get("GAUSSGM_DATA"):
        yield row("intel.g2o", by_pose(*gallery.intel_measurements(Path(os.environ["GAUSSGM_DATA"]))))
    yield row("a chain", chain(5000))
    yield row("a 50x50 lattice", lattice(50))
    yield row("a window of 20", chain(5000), 20)

    steps, long = chain(2000), gm.OnlineFactorGraph()
    advance(long, chain(100_000))

    def further(live):
        start = len(live)
        advance(live, [[(start + k - 1, start + k, *edges[0][2:])] for k, edges in enumerate(steps[1000:])], start)
        return []

    short = [gm.OnlineFactorGraph() for _ in range(30)]  # a fresh one for every round
    for live in short:
        advance(live, steps[:1000])
    peers = {"The same, after 1,000": lambda: further(short.pop())}
    yield Row("1,000 more poses of a chain, after 100,000", lambda: further(long), peers, 1 / 1.5)
