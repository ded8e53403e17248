"""Intervals of a Gaussian."""

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError


def central_interval(mean: Floats, std: Floats, level: float) -> tuple[Floats, Floats]:
    """mean -/+ z std, where a standard Gaussian is within z of zero with probability `level`."""
    from scipy.special import erfinv

    level = checks.as_number(level, "level")
    if not 0 < level < 1:
        raise ModelError(f"level is {level:g}; expected a probability between 0 and 1, such as 0.95")
    reach = 2**0.5 * erfinv(level) * std
    return mean - reach, mean + reach
