"""What the fits return."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gaussgm.core import display
from gaussgm.core.arrays import Floats, read_only
from gaussgm.core.intervals import central_interval

if TYPE_CHECKING:
    import pandas

Model = TypeVar("Model")
# A table shows every parameter up to this many.
MOST_ROWS = 60


def _outcome(converged: bool) -> str:
    return "converged" if converged else "not converged"


@dataclass(frozen=True, eq=False)
class EMFit(Generic[Model]):
    """The result of `fit_em`.

    Attributes:
        system: The fitted system, or a dict of them if one was given.
        log_likelihood: Its log-likelihood.
        converged: Whether it is a maximum: no change of one parameter, small or large, gains 0.001.
        log_likelihoods: That of the starting system, then after each iteration.
    """

    system: Model
    log_likelihood: float
    converged: bool
    log_likelihoods: Floats

    def __repr__(self) -> str:
        iterations = display.counted(len(self.log_likelihoods) - 1, "iteration")
        return f"EMFit(log-likelihood {self.log_likelihood:.8g}, {_outcome(self.converged)} after {iterations})"


class MLEFit(Generic[Model]):
    """The result of `fit` and `fit_mle`. It prints as a table.

    Attributes:
        log_likelihood: That of the fitted `system`, or a factor graph's log evidence.
        converged: Whether it is a maximum: no change of one parameter, small or large, gains 0.001.
        parameters: The estimates.
        count: How many numbers were observed, less those that went to determine a diffuse start.
    """

    def __init__(
        self,
        log_likelihood: float,
        converged: bool,
        parameters: Floats,
        count: int,
        described: Callable[[], tuple[Model, Sequence[str]]],
        errors: Callable[[], tuple[Floats, Floats]],
    ) -> None:
        """The system with its names, and the errors with their covariance, are found when first read."""
        self.log_likelihood, self.converged = float(log_likelihood), converged
        self.parameters, self.count = read_only(parameters.copy()), int(count)
        self._describe, self._measure = described, errors

    def __getstate__(self) -> dict[str, Any]:
        """The data stay behind."""
        state = vars(self) | {"_described": self._described, "_errors": self._errors}
        return {name: value for name, value in state.items() if name not in ("_describe", "_measure")}

    @cached_property
    def _described(self) -> tuple[Model, Sequence[str]]:
        return self._describe()

    @cached_property
    def _errors(self) -> tuple[Floats, Floats]:
        return self._measure()

    @property
    def system(self) -> Model:
        """The fitted system, or a dict of them; or the fitted factor graph."""
        return self._described[0]

    @property
    def model(self) -> Model:
        """Another name for `system`."""
        return self.system

    @property
    def names(self) -> list[str]:
        """One for each parameter."""
        return list(self._described[1])

    @property
    def parameter_cov(self) -> Floats:
        """The inverse of the observed information.

        The row and the column of an estimate on a boundary are NaN, and the rest is found with it held there. A
        parameter that the data do not determine has a variance of inf.
        """
        return read_only(self._errors[1])

    @property
    def std_errors(self) -> Floats:
        """The square root of the diagonal of `parameter_cov`, even where that is beyond the range of a float."""
        return read_only(self._errors[0])

    @property
    def aic(self) -> float:
        """2 k - 2 log-likelihood, for k parameters."""
        return 2 * len(self.parameters) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """k log(count) - 2 log-likelihood."""
        return len(self.parameters) * math.log(self.count) - 2 * self.log_likelihood

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Confidence intervals from the standard errors. They are symmetric, so rough for a small variance.

        Returns:
            The lower and the upper ends, in the order of `parameters`.
        """
        return central_interval(self.parameters, self.std_errors, level)

    def to_frame(self) -> "pandas.DataFrame":
        """A pandas table of `estimate` and `std_error`, indexed by the parameters' names."""
        import pandas

        columns = {"estimate": self.parameters, "std_error": self.std_errors}
        return pandas.DataFrame(columns, index=pandas.Index(self.names, name="parameter"))

    def _headline(self) -> str:
        figures = f"log-likelihood {self.log_likelihood:.8g}, AIC {self.aic:.8g}, BIC {self.bic:.8g}"
        return f"Fit to {display.counted(self.count, 'number')}, {_outcome(self.converged)}: {figures}"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        def error_text(error: float) -> str:
            return "on a boundary" if math.isnan(error) else "undetermined" if math.isinf(error) else f"{error:.5g}"

        rows = zip(self.names[:MOST_ROWS], self.parameters, self.std_errors)
        cells = [[display.printable(name), f"{value:.6g}", error_text(error)] for name, value, error in rows]
        return ["parameter", "estimate", "std error"], cells

    def __repr__(self) -> str:
        more = f"\nand {len(self.names) - MOST_ROWS:,} more" if len(self.names) > MOST_ROWS else ""
        return f"{self._headline()}\n{display.text_table(*self._table())}{more}"

    def _repr_html_(self) -> str:
        return display.html_table(self._headline(), *self._table(), len(self.names))
