"""Moved: use `blocks.spare_size` and `blocks.positive_pivot`."""

from gaussgm.core.tolerances import ROUNDING as ZERO_PIVOT
from gaussgm.dense.blocks import spare_size

__all__ = ["ZERO_PIVOT", "spare_size"]
