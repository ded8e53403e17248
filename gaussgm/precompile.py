"""Filling the kernel cache ahead of time, by running a small job of each kind."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from gaussgm import clustering, templates
from gaussgm.analysis.diagnostics import diagnose
from gaussgm.engines.bp.calls import gabp, gabp_m
from gaussgm.engines.convergent import convergent_gabp
from gaussgm.engines.exact import exact
from gaussgm.engines.feedback import fmp
from gaussgm.engines.online import OnlineFactorGraph
from gaussgm.kalman.estimates import kalman_filter, kalman_smoother
from gaussgm.kalman.online import OnlineKalmanFilter
from gaussgm.learning.expectation_maximisation import fit_em
from gaussgm.learning.maximum_likelihood import fit
from gaussgm.models.graphs import GaussianGraph
from gaussgm.runtime import Team, compiling_everything
from gaussgm.sparse.dissection import Dissection


def _grid(side: int, dim: int = 1) -> GaussianGraph:
    J = templates.grid((side, side), 0.2).J
    return GaussianGraph.from_information(1.0, sparse.kron(J, np.eye(dim) + 0.1), dims=dim)


def _exact() -> object:
    large = exact(_grid(150))
    Dissection(_grid(50).J).order(Team(1))  # only a solid mesh of some size would ask for this
    return large.var, large.solve(np.ones((150**2, 3))), exact(_grid(10, 2)).var


def _stiff() -> object:
    factors = _grid(10).to_factors()
    factors.add_measurement({0: 1, 1: -1}, 0, cov=0)
    factors.add_measurements(np.eye(100), 0, cov=np.tile(np.eye(2) + 0.5, (50, 1, 1)))
    result = exact(factors)
    return result.var, result.solve(result.mean), result.sample(1, rng=0)


def _scalar_messages() -> object:
    graph = _grid(10)
    return gabp(graph), gabp(graph, schedule="sequential"), convergent_gabp(graph).var, fmp(graph), diagnose(graph)


def _block_messages() -> object:
    graph = _grid(10)
    choices = clustering.by_coupling(graph, 5), clustering.to_forest(graph)
    return [gabp_m(graph, clusters) for clusters in choices], [gabp(_grid(80, dim)) for dim in (2, 3, 4)]


def _factor_messages() -> object:
    graph = _grid(10)
    return gabp(graph, schedule="residual"), gabp(graph.to_factors(), init="priors")


def _kalman() -> object:
    system = templates.constant_velocity(2, 1.0, 1.0, observation_cov=np.eye(2) + 0.5)
    y = system.simulate(20, rng=0)[1]
    return kalman_filter(system, y).whitened_innovations, kalman_smoother(system, y).sample(1, rng=0)


def _fitting() -> object:
    level = templates.local_level(1.0, observation_cov=1.0)
    y = level.simulate(30, rng=0)[1]
    return fit(level, y), fit(templates.arima([0], [0]), y), fit_em(level, y)


def _tracking() -> object:
    tracker = OnlineKalmanFilter(templates.constant_velocity(2, 1.0, 1.0, observation_cov=1.0), lag=2)
    for _ in range(8):
        tracker.update([0.0, 1.0], observation_cov=1.0)
        tracker.predict()
    return tracker.smoothed


def _online_graph() -> object:
    live = OnlineFactorGraph()
    live.add_variables(range(3), 2)
    live.add_measurements(np.eye(6), 0, cov=1)
    for _ in range(40):
        live.add_measurement({0: 1, 1: -1}, np.ones(2), cov=np.eye(2) + 0.5)
        live[1]
    live.forget(0)
    live.forget(2)
    live.add_prior(1, 0, cov=0)
    live.add_potential(1, J=1)
    return live.log_evidence


JOBS: dict[str, Callable[[], object]] = {
    "exact inference": _exact,
    "stiff and exact factors": _stiff,
    "belief propagation": _scalar_messages,
    "supernodes and vector nodes": _block_messages,
    "textbook factor messages": _factor_messages,
    "online factor graphs": _online_graph,
    "Kalman filtering and smoothing": _kalman,
    "fitting": _fitting,
    "tracking": _tracking,
}


def compile_all() -> Iterator[str]:
    """Yields the name of each kind of job, then compiles it."""
    with compiling_everything():
        for name, job in JOBS.items():
            yield name
            job()
