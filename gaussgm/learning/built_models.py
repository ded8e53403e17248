"""The likelihood of whatever a user's `build` returns. Only `build` is differenced; the rest of the slope is exact."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import EPSILON
from gaussgm.engines.exact import ExactMarginals, exact
from gaussgm.kalman.passes import Passes
from gaussgm.learning.ascent import Surface
from gaussgm.learning.charts import Chart
from gaussgm.learning.free_systems import PASSES_PER_PARAMETER
from gaussgm.learning.series import Group, Reach, grouped
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.graphs import FactorGraph
from gaussgm.models.panels import Systems
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Problem

# The rounding of tr(J Cov) that a slope can bear. Beyond it, as with very tight factors, the evidence is differenced.
TRACE_ROUNDING = 1e-9


def _arrays(group: Group) -> list[Floats]:
    """In the order of `Gradient`, with a time axis on each part."""
    return [*group.system._parts(group.steps), group.system.initial_mean, group.system._start[0]]


class BuiltSystems(Surface):
    def __init__(self, build: Callable[[Floats], Systems], start: Floats, y: Any) -> None:
        self._build, self._y = build, y
        first = build(start.copy())
        if isinstance(first, FactorGraph):
            raise ModelError("build returns a FactorGraph, which holds its own data; leave out y")
        self.groups = grouped(first, y)
        self._reach = Reach(self.groups)
        self._repeats = 2 * PASSES_PER_PARAMETER * len(start) * len(self.groups)

    def _built(self, parameters: Floats) -> list[Group]:
        system, first = self._build(parameters.copy()), self.groups[0]
        if isinstance(system, LinearDynamicalSystem):
            if system.observation_dim != first.y.shape[1]:
                raise TypeError("build must return systems with the same number of observations")
            if not system._dated and len(self.groups) == 1:
                return [Group(system, system, first.y, first.lengths)]
        elif not isinstance(system, Mapping):
            raise TypeError(f"build returned a {type(system).__name__}; expected a LinearDynamicalSystem")
        return grouped(system, self._y)

    def _passes(self, groups: list[Group]) -> list[Passes]:
        runs = [Passes.of(group.system, group.y, group.lengths) for group in groups]
        for number, run in enumerate(runs):
            run.repeats = self._repeats
            self._reach.require(number, run.parts, run.start.mean)
        return runs

    def value(self, parameters: Floats) -> float:
        runs = self._passes(self._built(parameters))
        total = sum(float(run.log_likelihoods().sum()) for run in runs)
        self.count = sum(run.count for run in runs)
        return total

    def slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        return self._differenced(chart, x, basis, step, -step) or super().slopes(chart, x, basis, step)

    def rough_slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        return self._differenced(chart, x, basis, step**2, 0.0) or super().slopes(chart, x, basis, step)

    def _differenced(
        self, chart: Chart, x: Floats, basis: Floats, ahead: float, behind: float
    ) -> tuple[float, Floats] | None:
        """With the arrays' change between two distances along each direction. None if their shapes change."""
        groups = self._built(chart.parameters(x))
        runs, here = self._passes(groups), [_arrays(group) for group in groups]
        shapes = [[array.shape for array in arrays] for arrays in here]
        # For each group: (direction, array, change), where there is one.
        changes: list[list[tuple[int, int, Floats]]] = [[] for _ in runs]
        for direction, move in enumerate(basis.T):
            sides = [
                [_arrays(group) for group in self._built(chart.parameters(x + far * move))] if far else here
                for far in (ahead, behind)
            ]
            if any([[array.shape for array in arrays] for arrays in side] != shapes for side in sides):
                return None
            for own, after, before in zip(changes, *sides):
                pairs = enumerate(zip(after, before))
                own += [(direction, k, one - other) for k, (one, other) in pairs if one.tobytes() != other.tobytes()]
        total, slopes = 0.0, np.zeros(basis.shape[1])
        for run, own in zip(runs, changes):
            values, gradient = run.gradient({run.parts._fields[k] for _, k, _ in own if k < len(run.parts)})
            total += float(values.sum())
            for direction, k, change in own:
                slopes[direction] += np.vdot(gradient[k], change) / (ahead - behind)
        self.count = sum(run.count for run in runs)
        return total, slopes


class BuiltGraphs(Surface):
    """By Fisher's identity, the evidence has the slope of E[log of the factors], with the posterior held:

        log factors(mean) - tr(J Cov) / 2.

    The selected inverse holds every entry of Cov that this needs, so one factorisation gives the whole gradient.
    """

    def __init__(self, build: Callable[[Floats], FactorGraph], start: Floats) -> None:
        self._build = build
        first = build(start.copy())
        if not isinstance(first, FactorGraph):
            raise ModelError(
                f"build returns a {type(first).__name__}; expected a FactorGraph, or else a system and its y"
            )
        problem = self._problem(first)
        informed = np.count_nonzero(problem.potential.J.diagonal()) if problem.potential else 0
        self.count = max(len(problem.z) + informed - problem.A.shape[1], 1)
        self._earlier: ExactMarginals | None = None

    @staticmethod
    def _problem(graph: FactorGraph) -> Problem:
        return graph._rows().problem

    def _solved(self, graph: FactorGraph) -> ExactMarginals:
        self._earlier = exact(graph, init=self._earlier, progress=False)
        return self._earlier

    def value(self, parameters: Floats) -> float:
        return self._solved(self._build(parameters.copy())).log_evidence

    def slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        graph = self._build(chart.parameters(x).copy())
        posterior, slopes = self._solved(graph), []
        for move in step * basis.T:
            ahead, behind = self._build(chart.parameters(x + move)), self._build(chart.parameters(x - move))
            change = None
            if ahead._rows().nodes.labels == behind._rows().nodes.labels == graph._rows().nodes.labels:
                change = _expected_change(self._problem(ahead), self._problem(behind), posterior)
            if change is None:
                change = self._solved(ahead).log_evidence - self._solved(behind).log_evidence
            slopes.append(change / (2 * step))
        return posterior.log_evidence, np.array(slopes)


def _expected_change(ahead: Problem, behind: Problem, posterior: ExactMarginals) -> float | None:
    """Of the log of the factors, or None where this way cannot find it."""
    if not all(side.variances.all() and side.A.shape[1] == len(posterior.mean) for side in (ahead, behind)):
        return None
    J: list[Sparse] = [densities.information(side)[1] for side in (ahead, behind)]
    change, std = (J[0] - J[1]).tocoo(), posterior.std
    cov = posterior._inverse_at(change.row, change.col) if change.nnz else change.data
    if cov is None or EPSILON * (std @ abs(J[0]) @ std) / np.sqrt(len(std)) > TRACE_ROUNDING:
        return None
    at_mean = densities.log_density(ahead, posterior.mean) - densities.log_density(behind, posterior.mean)
    return at_mean - float(change.data @ cov) / 2
