"""Merging nodes into supernodes, and ways to choose them. Each chooser returns a list of lists of labels."""

from gaussgm.clustering.choosers import by_coupling, contiguous, random, to_forest
from gaussgm.clustering.partition import merge

__all__ = ["by_coupling", "contiguous", "merge", "random", "to_forest"]
