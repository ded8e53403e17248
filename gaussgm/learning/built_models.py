"""The likelihood of whatever a user's `build` returns. Only `build` is differenced; the rest of the slope is exact."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import EPSILON
from gaussgm.engines.exact import ExactMarginals, exact
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.passes import Passes
from gaussgm.learning.banded import BandedLikelihood
from gaussgm.learning.charts import Chart
from gaussgm.learning.free_systems import PASSES_PER_PARAMETER
from gaussgm.learning.series import Group, Reach, grouped
from gaussgm.learning.surface import Surface
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.graphs import FactorGraph
from gaussgm.models.panels import Systems
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Problem

# The rounding of tr(J Cov) that a slope can bear. Beyond it, as with very tight factors, the evidence is differenced.
TRACE_ROUNDING = 1e-9
NOISES = "process_cov", "observation_cov"
GAMMA = -1  # the place of the banded likelihood's autocovariances, beside those of a `Gradient`

# For each array that differs between two models: its group, its place in a `Gradient`, and the difference.
Change = list[tuple[int, int, Floats]]


class _Reshaped(Exception):
    """Two models have arrays of different shapes or kinds, so only their likelihoods can be compared."""


class _Model(NamedTuple):
    groups: list[Group]
    gamma: Floats | None  # if the banded likelihood suits the first model, and this one differs only in its noises


def _arrays(group: Group) -> list[Floats]:
    """In the order of `Gradient`, with a time axis on each part."""
    return [*group.system._parts(group.steps), group.system.initial_mean, group.system._start[0]]


def _as_given(system: LinearDynamicalSystem) -> dict[str, Any]:
    """Its keywords, much sooner than at full shape."""
    recipe = system._recipe
    return recipe.given | {"start": recipe.start.cov} if recipe.terms else recipe.matrices | recipe.keywords


def _all_but_noises(given: dict[str, Any]) -> list[object]:
    return [
        (name, value.shape, name in NOISES or value.tobytes())
        if type(value) is np.ndarray
        else value
        if name == "initial_cov"
        else name
        for name, value in given.items()
        if value is not None
    ]


def _change(after: _Model, before: _Model) -> Change:
    if after.gamma is not None and before.gamma is not None:
        return [(0, GAMMA, after.gamma - before.gamma)]
    if len(after.groups) != len(before.groups):
        raise _Reshaped
    change = []
    for number, groups in enumerate(zip(after.groups, before.groups)):
        for k, (one, other) in enumerate(zip(*map(_arrays, groups))):
            if one.shape != other.shape:
                raise _Reshaped
            if one.tobytes() != other.tobytes():
                change.append((number, k, one - other))
    return change


def _gain(gradients: Sequence[Any], change: Change) -> float:
    """What a change adds to the log-likelihood, to first order."""
    total = 0.0
    for number, k, difference in change:
        if gradients[number][k].size != difference.size:
            raise _Reshaped
        total += gradients[number][k].ravel().dot(difference.ravel())
    return total


def _places(changes: list[Change]) -> set[int]:
    return {k for change in changes for _, k, _ in change}


class BuiltSystems(Surface):
    """Its coordinates are the parameters themselves."""

    def __init__(self, build: Callable[[Floats], Systems], start: Floats, y: Any) -> None:
        self._build, self._y = build, y
        first = build(start.copy())
        if isinstance(first, FactorGraph):
            raise ModelError("build returns a FactorGraph, which holds its own data; leave out y")
        self.groups = grouped(first, y)
        self._repeats = 2 * PASSES_PER_PARAMETER * len(start) * len(self.groups)
        system, self._banded = self.groups[0].system, None
        if BandedLikelihood.suits(self.groups) and system._values["noise_gain"] is None:
            self._banded, self._rest = BandedLikelihood(self.groups[0]), _all_but_noises(_as_given(system))
            self.uses_blas = False
        self._first = start.tobytes(), _Model(self.groups, self._gamma(system))

    def _gamma(self, system: LinearDynamicalSystem) -> Floats | None:
        if not self._banded or _all_but_noises(given := _as_given(system)) != self._rest:
            return None
        return self._banded.autocovariances(given["process_cov"], given["observation_cov"])

    @cached_property
    def _reach(self) -> Reach:
        reach = Reach(self.groups)
        for number, group in enumerate(self.groups):
            reach.require(number, group.system._parts(group.steps), group.system.initial_mean)
        return reach

    def _built(self, parameters: Floats) -> _Model:
        if parameters.tobytes() == self._first[0]:
            return self._first[1]
        system, first = self._build(parameters.copy()), self.groups[0]
        if isinstance(system, LinearDynamicalSystem):
            if system.observation_dim != first.y.shape[1]:
                raise TypeError("build must return systems with the same number of observations")
            if (gamma := self._gamma(system)) is not None or (not system._dated and len(self.groups) == 1):
                return _Model([Group(system, system, first.y, first.lengths)], gamma)
        elif not isinstance(system, Mapping):
            raise TypeError(f"build returned a {type(system).__name__}; expected a LinearDynamicalSystem")
        return _Model(grouped(system, self._y), None)

    def stationary_groups(self, parameters: Floats) -> list[Group]:
        return [] if self._banded else self._built(parameters).groups

    def _passes(self, groups: list[Group]) -> list[Passes]:
        runs = [Passes.of(group.system, group.y, group.lengths) for group in groups]
        for number, run in enumerate(runs):
            run.repeats = self._repeats
            self._reach.require(number, run.parts, run.start.mean)
        return runs

    def _by_band(self, model: _Model) -> float:
        """The log-likelihood, or NaN if it needs the filter."""
        if not self._banded or model.gamma is None:
            return math.nan
        self.count = self._banded.count
        return self._banded(model.gamma)

    def value(self, parameters: Floats) -> float:
        model = self._built(parameters)
        if math.isnan(total := self._by_band(model)):
            runs = self._passes(model.groups)
            total = sum(float(run.log_likelihoods().sum()) for run in runs)
            self.count = sum(run.count for run in runs)
        return total

    def _gradients(self, model: _Model, places: set[int]) -> tuple[float, Sequence[Any]]:
        """The log-likelihood, and for each group its gradient in the arrays at these places."""
        if self._banded and places <= {GAMMA} and not math.isnan(total := self._by_band(model)):
            return total, [{GAMMA: self._banded.slopes()}]
        if GAMMA in places:
            raise _Reshaped
        runs = self._passes(model.groups)
        values, gradients = zip(*(run.gradient({Gradient._fields[k] for k in places}) for run in runs))
        self.count = sum(run.count for run in runs)
        return sum(float(own.sum()) for own in values), gradients

    def slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        return self._differenced(x, basis, step, -step) or super().slopes(chart, x, basis, step)

    def rough_slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        return self._differenced(x, basis, step**2, 0.0) or super().slopes(chart, x, basis, step)

    def _differenced(self, x: Floats, basis: Floats, ahead: float, behind: float) -> tuple[float, Floats] | None:
        """With the arrays' change between two distances along each direction. None if their shapes change."""
        here = self._built(x)
        with contextlib.suppress(_Reshaped):
            changes = [
                _change(self._built(x + ahead * move), self._built(x + behind * move) if behind else here)
                for move in basis.T
            ]
            total, gradients = self._gradients(here, _places(changes))
            return total, np.array([_gain(gradients, change) / (ahead - behind) for change in changes])
        return None

    def curvature(self, chart: Chart, basis: Floats, step: float) -> Floats:
        """For arrays a with gradient g, the Hessian is  dg' da + g' d2a,  which needs few calls of `build`."""
        x, moves, here = chart.origin, step * basis.T, self._built(chart.origin)

        @lru_cache(2)  # no more, as a system that varies with time may be large
        def sides(*directions: int) -> tuple[_Model, _Model]:
            move = moves[list(directions)].sum(0)
            return self._built(x + move), self._built(x - move)

        @cache
        def gradients(*places: int) -> Sequence[Any]:
            return self._gradients(here, set(places))[1]

        def bend(*directions: int) -> float:
            both = [entry for side in sides(*directions) for entry in _change(side, here)]
            return _gain(gradients(*sorted(places | _places([both]))), both)

        with contextlib.suppress(_Reshaped):
            changes = [_change(*sides(i)) for i in range(len(moves))]
            hessian, own, places = np.empty((len(moves),) * 2), np.empty(len(moves)), _places(changes)
            for i in range(len(moves)):
                ahead, behind = (self._gradients(side, places)[1] for side in sides(i))
                hessian[i], own[i] = [(_gain(ahead, change) - _gain(behind, change)) / 4 for change in changes], bend(i)
            for i, j in combinations(range(len(moves)), 2):
                hessian[[i, j], [j, i]] += (bend(i, j) - own[i] - own[j]) / 2
            return -(hessian + np.diag(own)) / step**2
        return super().curvature(chart, basis, step)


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
