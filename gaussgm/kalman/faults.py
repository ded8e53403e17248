"""The errors of a pass over y."""

from gaussgm.core.errors import ModelError
from gaussgm.kalman import row_steps
from gaussgm.kalman.moments import overflow


class SeriesError(ModelError):
    """One of the series cannot be filtered.

    Attributes:
        series: Its position.
    """

    def __init__(self, message: str, series: int = 0) -> None:
        super().__init__(message)
        self.series = series


def error_for(fault: int, t: int, series: int = 0) -> SeriesError:
    if fault == row_steps.OVERFLOW:
        return SeriesError(str(overflow()), series)
    return SeriesError(
        f"y[{t}] is impossible: the system, which has no noise there, predicts another value exactly. "
        "Give it some observation_cov or process_cov",
        series,
    )


def undecided(series: int) -> SeriesError:
    return SeriesError(
        "double precision cannot tell whether y determines the diffuse start: some of its states act almost alike "
        "over these steps. Give more data or fewer states, centre any regressors, or give initial_cov as a matrix",
        series,
    )
