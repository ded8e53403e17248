"""Moved to `gaussgm.models.graphs`."""

from gaussgm.models.graphs import GaussianGraph

__all__ = ["GaussianGraph"]
