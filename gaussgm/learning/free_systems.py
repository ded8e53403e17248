"""The likelihood of systems in their own free numbers, and where to start climbing it."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.kalman.passes import Passes
from gaussgm.learning.charts import Centred, Chart
from gaussgm.learning.freedom import HELD, Freedom, Learn, is_tied
from gaussgm.learning.matrices import Arrays, Matrices
from gaussgm.learning.series import Group, Reach
from gaussgm.learning.surface import Surface
from gaussgm.models.panels import Systems
from gaussgm.models.system_parts import NAMES

# About how many passes a fit makes for each parameter. It decides when compiling repays.
PASSES_PER_PARAMETER = 8


def _require_same_order(first: Freedom, other: Freedom) -> None:
    """The entries of an array are shared by position, so they must not stand for the same things in another order."""
    if any(block.value.size > 1 and block.kind not in ("stationary", "invertible") for block in first.blocks):
        for kind in NAMES:
            one, another = (list(getattr(freedom.system._recipe, kind) or ()) for freedom in (first, other))
            if one != another and set(one) == set(another):
                raise ModelError(
                    f"one system has the {kind.replace('_', ' ')} {one} and another {another}; a fit shares its "
                    "parameters by position, so give them in the same order"
                )


class Problem:
    """Systems whose free numbers are the same, and their series.

    Attributes:
        freedom: That of the first system, whose numbers are the hint.
        groups: Each with the system in which what is learned has its structure.
    """

    def __init__(
        self, system: Systems, groups: list[Group], learn: Learn | None, fixed: Iterable[str], templates: bool
    ) -> None:
        givens = {id(given): given for given in (system.values() if isinstance(system, Mapping) else [system])}
        self._system = system
        self._freedoms = {key: Freedom(given, learn, fixed, templates) for key, given in givens.items()}
        self.freedom, *others = self._freedoms.values()
        for other in (other for other in others if other.names != self.freedom.names):
            raise ModelError(
                f"one system has the parameters {self.freedom.names} and another {other.names}; a fit finds one set "
                "for all the series, so they must be the same"
            )
        for other in others:
            _require_same_order(self.freedom, other)
        if not self.freedom.names:
            raise ModelError(
                "there is nothing to fit: a variance of 0 stays 0, and so does whatever is fixed. Matrices that were "
                "given directly, or set by replace or fit_em, are free only if learn= names them"
            )
        self.groups = [group._replace(system=self.freedom_of(group).structured(group.system)) for group in groups]

    def freedom_of(self, group: Group) -> Freedom:
        return self._freedoms[id(group.given)]

    def fitted(self, parameters: Floats) -> Systems:
        """The user's system, or dict of them, with these parameters."""
        fitted = {key: freedom.applied(freedom.system, parameters) for key, freedom in self._freedoms.items()}
        if isinstance(self._system, Mapping):
            return {name: fitted[id(given)] for name, given in self._system.items()}
        return fitted[id(self._system)]

    def described(self, parameters: Floats) -> tuple[Systems, list[str]]:
        return self.fitted(parameters), self.freedom.names


class FreeSystems(Surface):
    """With its exact gradient. After any value, `squares` is the sum of the `count` squared whitened innovations."""

    opaque = False

    def __init__(self, problem: Problem) -> None:
        self.problem, self.freedom = problem, problem.freedom
        self.squares, self._reach = 0.0, Reach(problem.groups) if self.freedom.of_kind("location") else None
        self.seen = sum(group.y.size - int(np.isnan(group.y).sum()) for group in problem.groups)

    @cached_property
    def _matrices(self) -> list[tuple[Group, Matrices]]:
        for group in self.problem.groups:
            group.system._parts(group.steps)  # says if it does not cover y
        return [(g, Matrices(self.problem.freedom_of(g), g.system, g.steps)) for g in self.problem.groups]

    def passes(self, group: Group, arrays: Arrays) -> Passes:
        repeats = PASSES_PER_PARAMETER * len(self.freedom.names) * len(self.problem.groups)
        return Passes(arrays.parts, arrays.start, group.y, group.lengths, repeats=repeats)

    def arrays(self, parameters: Floats) -> list[tuple[Group, Matrices, Arrays]]:
        self.freedom.require_valid(parameters)
        found = [(group, matrices, matrices.at(parameters)) for group, matrices in self._matrices]
        if self._reach:
            for number, (_, _, arrays) in enumerate(found):
                self._reach.require(number, arrays.parts, arrays.start.mean)
        return found

    def value(self, parameters: Floats) -> float:
        runs = [self.passes(group, arrays) for group, _, arrays in self.arrays(parameters)]
        total = sum(float(run.log_likelihoods().sum()) for run in runs)
        self.count, self.squares = sum(run.count for run in runs), sum(run.squares for run in runs)
        return total

    def gradient(self, parameters: Floats, silent: bool = False) -> tuple[float, Floats]:
        """The value and its gradient. If `silent`, they are for data that equal their prediction."""
        total, slopes, self.count = 0.0, np.zeros(len(parameters)), 0
        for group, matrices, arrays in self.arrays(parameters):
            run = self.passes(group, arrays)
            if silent:
                run.parts = run.parts._replace(shift=0 * run.parts.shift, offset=0 * run.parts.offset)
                run.start, run.y = run.start._replace(mean=0 * run.start.mean), 0 * run.y
            values, gradient = run.gradient(matrices.wanted)
            total, slopes = total + float(values.sum()), slopes + matrices.pulled(parameters, arrays, gradient)
            self.count += run.count
        return total, slopes

    def slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        value, gradient = self.gradient(chart.parameters(x))
        return value, chart.pulled(x, gradient).dot(basis)

    def stationary_groups(self, parameters: Floats) -> list[Group]:
        groups = [group for group in self.problem.groups if group.system._stationary.any()]
        return [g._replace(system=self.problem.freedom_of(g).applied(g.system, parameters)) for g in groups]

    def state(self, parameters: Floats, number: int) -> Floats:
        """The smoothed mean of one state, in the first group."""
        return self._states(parameters)[:, number]

    def _states(self, parameters: Floats) -> Floats:
        group, matrices = self._matrices[0]
        return self.passes(group, matrices.at(parameters)).smooth().mean

    def faint(self, parameters: Floats) -> Floats:
        """For each variance, how much more of it would add 1 to log det Cov(y): the least that the data notice."""
        if not self.freedom.variances:
            return parameters
        traces = zip((-2 * self.gradient(parameters, silent=True)[1]).tolist(), parameters.tolist())
        return np.array([1 / trace if 0 < trace < math.inf else at if at > 0 else 1.0 for trace, at in traces])

    def chart(self, parameters: Floats) -> Chart:
        pieces = self.freedom.pieces(parameters, self.faint(parameters), self.seen)
        following = self._following(parameters) if self.freedom.of_kind("location") else None
        return Chart(pieces) if following is None else Centred(pieces, following)

    def _following(self, parameters: Floats) -> Floats | None:
        """How each offset must move with each parameter, to undo its effect at the states' usual value."""
        matrices, following = self._matrices[0][1], np.zeros((len(parameters),) * 2)
        for name in "transition", "observation":
            slots = self.freedom.slots(f"{name}_offset")
            if slots is not None and matrices.moves(name) and not is_tied(slots):
                slopes = matrices.slopes_of_product(name, parameters, self._states(parameters).mean(0))
                following[slots[slots > HELD]] = -slopes[slots > HELD]
        return following if following.any() else None
