"""A dynamical system as a graph, built for all steps at once."""

from collections.abc import Hashable
from itertools import repeat

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats, Ints
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.core.labels import index_labels
from gaussgm.core.types import ArrayLike
from gaussgm.models import measurements
from gaussgm.models.batches import EMPTY, Batch, Kind, dense_batch
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.graphs import FactorGraph, GaussianGraph
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.observations import align


class _Chain:
    """The factors of a system over `nodes`, among which `states` are x[0], x[1], ..."""

    def __init__(
        self, system: LinearDynamicalSystem, nodes: Nodes, states: Ints, jitter: float, *, needs_J: bool
    ) -> None:
        self._system, self._nodes, self._states, self._needs_J = system, nodes, states, needs_J
        self._parts, self._jitter = system._parts(len(states)), checks.as_number(jitter, "jitter", 0)

    def _factors(self, scopes: Ints, blocks: list[Floats], cov: Floats, name: str, kept: Bools | None = None) -> Batch:
        """One factor for each row of `scopes`, from the blocks of [A z]. Rows that are not `kept` are left out."""
        count, size = len(scopes), cov.shape[-1]
        if not count:
            return EMPTY
        rows = np.concatenate([np.broadcast_to(block, (count, size, block.shape[-1])) for block in blocks], 2)
        cov, kept = cov + self._jitter * np.eye(size), np.ones((count, size), bool) if kept is None else kept
        if not kept.all():
            # With unit noise of its own, a row that is left out does not touch the others.
            rows[~kept] = 0
            cov = np.where(kept[:, :, None] & kept[:, None, :], cov, np.eye(size))
        noise = measurements.independent(cov, name)
        if self._needs_J and not noise.variances.all():
            where = f"{name}[{np.argmin(noise.variances.all(1))}]" if len(cov) > 1 else name
            raise NotPositiveDefiniteError(
                f"{where} is singular, so the system has no information form. "
                "Use kalman_smoother, or exact on kalman_factors, which need none; or pass jitter="
            )
        heights, scopes = kept.sum(1)[kept.any(1)], scopes[kept.any(1)]
        kinds, sizes = np.full(len(scopes), Kind.MEASUREMENT), np.full(len(scopes), scopes.shape[1])
        flat, variances = noise.applied(rows)[kept].ravel(), np.broadcast_to(noise.variances, kept.shape)[kept]
        return dense_batch(self._nodes, kinds, heights, np.zeros(len(scopes)), sizes, scopes.ravel(), flat, variances)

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


def _posterior(
    system: LinearDynamicalSystem, y: ArrayLike, jitter: float, *, needs_J: bool
) -> tuple[Nodes, list[Batch]]:
    system, seen = align(system, y)
    values = seen.values
    nodes = Nodes(range(len(values)), system.state_dim)
    chain = _Chain(system, nodes, np.arange(len(values)), jitter, needs_J=needs_J)
    return nodes, [chain.prior(), chain.transitions(), chain.evidence(values)]


def _graph(nodes: Nodes, batches: list[Batch]) -> GaussianGraph:
    return GaussianGraph._of(Information.of_factors(FactorRows(nodes, {}, Batch.joined(batches))))


def kalman(system: LinearDynamicalSystem, y: ArrayLike, *, jitter: float = 0.0) -> GaussianGraph:
    """The posterior of the states given `y`, as a chain with nodes 0..T-1.

    Singular noise has no information form. `jitter` is added to the diagonal of every covariance.
    """
    return _graph(*_posterior(system, y, jitter, needs_J=True))


def kalman_factors(system: LinearDynamicalSystem, y: ArrayLike, *, jitter: float = 0.0) -> FactorGraph:
    """As `kalman`, with factors "prior", ("transition", t) and ("observation", t).

    Singular noise gives exact factors. A diffuse start has no prior, and a step at which all of y is missing has no
    observation.
    """
    nodes, (prior, transitions, evidence) = _posterior(system, y, jitter, needs_J=False)
    names: list[Hashable] = ["prior"] * len(prior.heights)
    names += [*zip(repeat("transition"), range(len(nodes) - 1)), *zip(repeat("observation"), evidence.scopes.tolist())]
    return FactorGraph._of(
        FactorRows(nodes, index_labels(names, "names"), Batch.joined([prior, transitions, evidence]))
    )


def hmm(system: LinearDynamicalSystem, steps: int, *, jitter: float = 0.0) -> GaussianGraph:
    """The joint graph of states and observations, "x0", "y0", "x1", ..., before any evidence."""
    steps, dims = checks.as_count(steps, "steps"), [require_system(system).state_dim, system.observation_dim]
    nodes = Nodes([f"{kind}{t}" for t in range(steps) for kind in "xy"], np.tile(dims, steps))
    states = 2 * np.arange(steps)
    chain = _Chain(system, nodes, states, jitter, needs_J=True)
    return _graph(nodes, [chain.prior(), chain.transitions(), chain.emissions(states + 1)])
