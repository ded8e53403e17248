"""Moved to `gaussgm.models.graphs`."""

from gaussgm.models.graphs import FactorGraph

__all__ = ["FactorGraph"]
