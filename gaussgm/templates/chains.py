"""A dynamical system as a graph, built for all steps at once."""

from collections.abc import Hashable
from itertools import repeat
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Bools, Floats, Ints
from gaussgm.models import measurements
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.factor_rows import EMPTY, Batch, FactorRows, dense_batch
from gaussgm.models.graphs import FactorGraph, GaussianGraph
from gaussgm.models.nodes import Nodes
from gaussgm.models.system_parts import Observations

SINGULAR = "the system has no information form. Use kalman_smoother, which needs none, or pass jitter="


class _Chain:
    """The factors of a system over `nodes`, among which `states` are x[0], x[1], ..."""

    def __init__(self, system: LinearDynamicalSystem, nodes: Nodes, states: Ints, jitter: float) -> None:
        self._system, self._nodes, self._states = system, nodes, states
        self._parts, self._jitter = system._parts(len(states)), checks.as_number(jitter, "jitter", 0)

    def _factors(self, scopes: Ints, blocks: list[Floats], cov: Floats, name: str, kept: Bools | None = None) -> Batch:
        """One factor for each row of `scopes`, from the blocks of [A z]. Rows that are not `kept` are left out."""
        count, size = len(scopes), cov.shape[-1]
        if not count:
            return EMPTY
        rows = measurements.side_by_side(blocks, count, size)
        cov, heights = cov + self._jitter * np.eye(size), np.full(count, size)
        if kept is None or kept.all():
            constants = measurements.whiten(rows, cov, name, SINGULAR)
        else:
            # With unit noise of its own, a row that is left out does not touch the others.
            rows[~kept], heights = 0, kept.sum(1)
            cov = np.where(kept[:, :, None] & kept[:, None, :], cov, np.eye(size))
            constants = measurements.whiten(rows, cov, name, SINGULAR) + (size - heights) * LOG_2PI / 2
            rows, scopes, constants, heights = (
                rows[kept],
                scopes[heights > 0],
                constants[heights > 0],
                heights[heights > 0],
            )
        sizes = np.full(len(scopes), scopes.shape[1])
        return dense_batch(self._nodes.offsets, sizes, scopes.ravel(), heights, rows.ravel(), constants)

    def prior(self) -> Batch:
        cov, diffuse = self._system._start
        blocks = [np.eye(len(cov)), self._system.initial_mean[:, None]]
        return self._factors(self._states[:1, None], blocks, cov[None], "initial_cov", ~diffuse[None])

    def transitions(self) -> Batch:
        parts, scopes = self._parts, np.column_stack([self._states[:-1], self._states[1:]])
        blocks = [-parts.transition, np.eye(self._system.state_dim), parts.shift[..., None]]
        return self._factors(
            scopes, blocks, parts.process_cov, "process_cov" if self._system.noise_gain is None else "the process noise"
        )

    def evidence(self, y: Floats) -> Batch:
        parts = self._parts
        blocks = [parts.observation, (y - parts.offset)[..., None]]
        return self._factors(self._states[:, None], blocks, parts.observation_cov, "observation_cov", ~np.isnan(y))

    def emissions(self, observed: Ints) -> Batch:
        parts = self._parts
        blocks = [-parts.observation, np.eye(self._system.observation_dim), parts.offset[..., None]]
        return self._factors(
            np.column_stack([self._states, observed]), blocks, parts.observation_cov, "observation_cov"
        )


def _posterior(system: LinearDynamicalSystem, y: Any, jitter: float) -> tuple[Nodes, list[Batch]]:
    values = Observations.of(y, require_system(system).observation_dim).values
    nodes = Nodes(range(len(values)), system.state_dim)
    chain = _Chain(system, nodes, np.arange(len(values)), jitter)
    return nodes, [chain.prior(), chain.transitions(), chain.evidence(values)]


def _graph(nodes: Nodes, batches: list[Batch]) -> GaussianGraph:
    return GaussianGraph._of(FactorRows(nodes, {}, Batch.joined(batches)).assemble())


def kalman(system: LinearDynamicalSystem, y: Any, *, jitter: float = 0.0) -> GaussianGraph:
    """The posterior of the states given `y`, as a chain with nodes 0..T-1.

    Singular noise has no information form. `jitter` is added to the diagonal of every covariance.
    """
    return _graph(*_posterior(system, y, jitter))


def kalman_factors(system: LinearDynamicalSystem, y: Any, *, jitter: float = 0.0) -> FactorGraph:
    """As `kalman`, with factors "prior", ("transition", t) and ("observation", t).

    A diffuse start has no prior, and a step at which all of y is missing has no observation.
    """
    nodes, (prior, transitions, evidence) = _posterior(system, y, jitter)
    names: list[Hashable] = ["prior"] * len(prior.heights)
    names += [*zip(repeat("transition"), range(len(nodes) - 1)), *zip(repeat("observation"), evidence.scopes.tolist())]
    return FactorGraph._of(nodes, names, Batch.joined([prior, transitions, evidence]))


def hmm(system: LinearDynamicalSystem, steps: int, *, jitter: float = 0.0) -> GaussianGraph:
    """The joint graph of states and observations, "x0", "y0", "x1", ..., before any evidence."""
    steps, dims = checks.as_count(steps, "steps"), [require_system(system).state_dim, system.observation_dim]
    nodes = Nodes([f"{kind}{t}" for t in range(steps) for kind in "xy"], np.tile(dims, steps))
    states = 2 * np.arange(steps)
    chain = _Chain(system, nodes, states, jitter)
    return _graph(nodes, [chain.prior(), chain.transitions(), chain.emissions(states + 1)])
