"""What public functions take, for users' annotations. `gaussgm.results` has what they return."""

from gaussgm.core.arrays import Floats, Seed
from gaussgm.core.types import ArrayLike, Clusters, FilePath, Label, Labels, MatrixLike, SparseMatrix, Terms, Values
from gaussgm.models.dynamical_system import InitialCov
from gaussgm.models.information import Model
from gaussgm.models.panels import NamedSeries, Systems
from gaussgm.templates.discretisation import Durations

__all__ = [
    "ArrayLike",
    "Clusters",
    "Durations",
    "FilePath",
    "Floats",
    "InitialCov",
    "Label",
    "Labels",
    "MatrixLike",
    "Model",
    "NamedSeries",
    "Seed",
    "SparseMatrix",
    "Systems",
    "Terms",
    "Values",
]
