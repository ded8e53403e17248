"""What public functions take, for users' annotations. `gaussgm.results` has what they return."""

from gaussgm.core.arrays import Floats, Seed
from gaussgm.core.types import ArrayLike, Clusters, FilePath, Label, Labels, MatrixLike, SparseMatrix, Terms, Values
from gaussgm.models.information import Model

__all__ = [
    "ArrayLike",
    "Clusters",
    "FilePath",
    "Floats",
    "Label",
    "Labels",
    "MatrixLike",
    "Model",
    "Seed",
    "SparseMatrix",
    "Terms",
    "Values",
]
