"""The likelihood of a lone ARIMA template on a series with no gaps, as that of its differences."""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.learning.arma_search import ArmaSearch
from gaussgm.learning.free_systems import FreeSystems, Problem
from gaussgm.learning.freedom import HELD
from gaussgm.learning.series import Group, is_rounding
from gaussgm.models.recipes import Recipe
from gaussgm.runtime import Progress

POLYNOMIALS = "ar", "ma", "seasonal_ar", "seasonal_ma"


def differences(recipe: Recipe, groups: list[Group]) -> Floats | None:
    """None unless the system and its series suit."""
    (group, *others), given = groups, recipe.arguments
    if others or group.lengths is not None or recipe.template is None or recipe.template.name != "arima":
        return None
    plain = recipe.keywords.keys() <= {"observation_cov", "name", "state_names"}
    if not plain or np.count_nonzero(recipe.keywords["observation_cov"]) or not given["var"] > 0:
        return None
    y, period = group.y[:, 0], given["period"] or 0
    for lag in [1] * given["differences"] + [period] * given["seasonal_differences"]:
        y = y[lag:] - y[:-lag]
    p, q, P, Q = (len(given[name]) for name in POLYNOMIALS)
    return y if len(y) > 2 * max(p + period * P, q + period * Q, 1) and not np.isnan(group.y).any() else None


def search_of(recipe: Recipe, y: Floats) -> ArmaSearch:
    given = recipe.arguments
    return ArmaSearch(y, [len(given[name]) for name in POLYNOMIALS], given["period"] or 0)


def coefficients_of(recipe: Recipe) -> Floats:
    return np.concatenate([recipe.arguments[name] for name in POLYNOMIALS])


class Found(NamedTuple):
    parameters: Floats
    level: float
    seen: int
    iterations: int
    converged: bool
    search: ArmaSearch


def searched_alone(groups: list[Group], max_iter: int, progress: bool) -> Found | None:
    """The best point that the compiled search finds with every parameter free. None if it does not suit."""
    recipe = groups[0].system._recipe
    if (y := differences(recipe, groups)) is None:
        return None
    search = search_of(recipe, y)
    with Progress("likelihood evaluations", show=progress) as bar:
        peak = search.peaks(coefficients_of(recipe), max_iter, bar)[0]
    level, squares, _ = search.evaluated(peak.coefficients, 0.0, False)
    if not math.isfinite(level) or is_rounding(level, len(y), groups):
        return None
    parameters = np.array([*peak.coefficients.tolist(), squares / len(y)])
    return Found(
        parameters, level, len(y), peak.iterations, peak.iterations < max_iter and search.confirms(peak), search
    )


class Differenced(FreeSystems):
    """Where that would lose digits, as near a unit root, the Kalman filter takes over."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        return differences(problem.freedom.system._recipe, problem.groups) is not None

    def __init__(self, problem: Problem, search: ArmaSearch | None = None) -> None:
        super().__init__(problem)
        recipe, slots = self.freedom.system._recipe, {block.name: block.slots.ravel() for block in self.freedom.blocks}
        self._differences = y = np.asarray(differences(recipe, problem.groups))
        self._search, self.seen = search or search_of(recipe, y), len(y)
        self._entries = np.append(coefficients_of(recipe), recipe.arguments["var"])
        each = [slots.get(name, [HELD] * np.size(recipe.arguments[name])) for name in (*POLYNOMIALS, "var")]
        self._free = np.concatenate(each) > HELD

    def _evaluated(self, parameters: Floats, slopes: bool) -> tuple[float, Floats]:
        self.freedom.require_valid(parameters)
        self._entries[self._free] = parameters
        if not (var := float(self._entries[-1])) > 0:
            raise ModelError("with no noise, y is impossible")
        value, squares, gradient = self._search.evaluated(self._entries[:-1], var, slopes)
        self.count, self.squares = self.seen, squares / var
        return value, gradient

    def value(self, parameters: Floats) -> float:
        return super().value(parameters) if math.isnan(value := self._evaluated(parameters, False)[0]) else value

    def gradient(self, parameters: Floats, silent: bool = False) -> tuple[float, Floats]:
        value, slopes = self._evaluated(parameters, True)
        if math.isnan(value):
            return super().gradient(parameters)
        return value, np.append(slopes, (self.squares - self.count) / (2 * self._entries[-1]))[self._free]

    def state(self, parameters: Floats, number: int) -> Floats:
        return super().state(parameters, number) if number else self._differences

    def faint(self, parameters: Floats) -> Floats:
        return parameters / self.seen
