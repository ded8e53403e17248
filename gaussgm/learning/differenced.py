"""The likelihood of a lone ARIMA template on a series with no gaps, as that of its differences."""

import math
from typing import Any

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.learning.arma import ArmaLikelihood
from gaussgm.learning.charts import Numbers
from gaussgm.learning.free_systems import FreeSystems, Problem

# For phi and for theta: the plain and the seasonal argument, and the sign with which their product enters.
POLYNOMIALS = (("ar", "seasonal_ar", -1.0), ("ma", "seasonal_ma", 1.0))


def _order(arguments: dict[str, Any]) -> int:
    period = arguments["period"] or 0
    return max(1, *(len(arguments[plain]) + period * len(arguments[seasonal]) for plain, seasonal, _ in POLYNOMIALS))


class Differenced(FreeSystems):
    """Where that would lose digits, as near a unit root, the Kalman filter takes over."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        (group, *others), recipe = problem.groups, problem.freedom.system._recipe
        if others or group.lengths is not None or recipe.template is None or recipe.template.name != "arima":
            return False
        given = recipe.arguments
        lost = given["differences"] + given["seasonal_differences"] * (given["period"] or 0)
        plain = recipe.keywords.keys() <= {"observation_cov", "name", "state_names"}
        exact = plain and not group.system.observation_cov.any() and given["var"] > 0
        return bool(exact and len(group.y) - lost > 2 * _order(given) and not np.isnan(group.y).any())

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        arguments = problem.freedom.system._recipe.arguments
        self._period, y = arguments["period"] or 0, np.diff(problem.groups[0].y[:, 0], arguments["differences"])
        for _ in range(arguments["seasonal_differences"]):
            y = y[self._period :] - y[: -self._period]
        self._differences, self.seen = np.ascontiguousarray(y), len(y)
        self._likelihood = ArmaLikelihood(self._differences, _order(arguments))
        # The arguments' entries in one list, and which of them the parameters fill.
        self._entries: Numbers = []
        self._spans: dict[str, slice] = {}
        self._free: list[int] = []
        slots = {block.name: block.slots.ravel().tolist() for block in problem.freedom.blocks}
        for name in ("ar", "ma", "seasonal_ar", "seasonal_ma", "var"):
            first = len(self._entries)
            self._entries += np.ravel(arguments[name]).tolist()
            self._spans[name] = slice(first, len(self._entries))
            self._free += [first + k for k, slot in enumerate(slots.get(name, ())) if slot >= 0]

    def _filled(self, parameters: Floats) -> Numbers:
        self.freedom.require_valid(parameters)
        entries = self._entries.copy()
        for place, value in zip(self._free, parameters.tolist()):
            entries[place] = value
        return entries

    def _product(self, entries: Numbers, plain: str, seasonal: str, sign: float) -> Numbers:
        near, far = entries[self._spans[plain]], entries[self._spans[seasonal]]
        lags = near + [0.0] * (self._period * len(far))
        for j, b in enumerate(far, 1):
            lags[j * self._period - 1] += b
            for i, a in enumerate(near):
                lags[j * self._period + i] += sign * a * b
        return lags

    def _evaluate(self, entries: Numbers, slopes: bool) -> tuple[float, Floats]:
        phi, theta = (self._product(entries, *polynomial) for polynomial in POLYNOMIALS)
        if not entries[-1] > 0:
            raise ModelError("with no noise, y is impossible")
        return self._likelihood(phi, theta, entries[-1], slopes)

    def value(self, parameters: Floats) -> float:
        value, _ = self._evaluate(self._filled(parameters), False)
        self.count, self.squares = self.seen, self._likelihood.squares
        return super().value(parameters) if math.isnan(value) else value

    def gradient(self, parameters: Floats, silent: bool = False) -> tuple[float, Floats]:
        entries = self._filled(parameters)
        value, rows = self._evaluate(entries, True)
        if math.isnan(value):
            return super().gradient(parameters)
        *by_lag, (by_var, *_) = rows.tolist()
        slopes, period = [by_var] * len(entries), self._period
        for (plain, seasonal, sign), g in zip(POLYNOMIALS, by_lag):
            near, far = entries[self._spans[plain]], entries[self._spans[seasonal]]
            slopes[self._spans[plain]] = g[: len(near)]
            for j, b in enumerate(far):
                lag, place = (j + 1) * period, self._spans[seasonal].start + j
                slopes[place] = g[lag - 1]
                for i, a in enumerate(near):
                    slopes[self._spans[plain].start + i] += sign * b * g[lag + i]
                    slopes[place] += sign * a * g[lag + i]
        return value, np.array([slopes[place] for place in self._free])

    def state(self, parameters: Floats, number: int) -> Floats:
        return super().state(parameters, number) if number else self._differences

    def faint(self, parameters: Floats) -> Floats:
        return parameters / self.seen
