"""What the optimiser asks of a log-likelihood."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import GaussGMError
from gaussgm.learning.charts import Chart, Plain
from gaussgm.learning.series import Group
from gaussgm.runtime import Progress
from gaussgm.runtime.blas import one_blas_thread

IMPOSSIBLE = (GaussGMError, ArithmeticError, ValueError)


class Surface(ABC):
    """A log-likelihood. Its methods raise one of `IMPOSSIBLE` where the parameters are.

    Attributes:
        count: After a value or a slope, how many numbers it is the density of.
        uses_blas: Whether holding BLAS to one thread is worth its cost.
        opaque: Whether the parameters are the user's own, so that nothing is known of how they act.
    """

    count, uses_blas, opaque = 0, True, True

    @contextlib.contextmanager
    def searching(self, show: bool = False) -> Iterator[Progress]:
        """A search tries wild values, and its matrices are so small that BLAS's threads would only spin."""
        limit = one_blas_thread() if self.uses_blas else contextlib.nullcontext()
        with Progress("likelihood evaluations", show=show) as bar, np.errstate(all="ignore"), limit:
            yield bar

    @abstractmethod
    def value(self, parameters: Floats) -> float: ...

    def slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        """The value at the coordinates x, and its slope along each column of `basis`, which `step` resolves."""
        ahead, behind = ([self.value(chart.parameters(x + move)) for move in h * basis.T] for h in (step, -step))
        return self.value(chart.parameters(x)), np.subtract(ahead, behind) / (2 * step)

    def rough_slopes(self, chart: Chart, x: Floats, basis: Floats, step: float) -> tuple[float, Floats]:
        """The same, where differences on one side are enough: in a climb that is near the coordinates' zero."""
        return self.slopes(chart, x, basis, step)

    def curvature(self, chart: Chart, basis: Floats, step: float) -> Floats:
        """Minus the Hessian at the chart's origin, along the columns of `basis`."""
        ahead, behind = (
            [self.slopes(chart, chart.origin + move, basis, step)[1] for move in h * basis.T] for h in (step, -step)
        )
        return np.subtract(behind, ahead) / (2 * step)

    def stationary_groups(self, parameters: Floats) -> list[Group]:
        """The series whose systems may have a stationary start, each with its system at these parameters."""
        return []

    def chart(self, parameters: Floats) -> Chart:
        return Plain(parameters)
