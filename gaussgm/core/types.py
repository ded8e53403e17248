"""What public functions take. `gaussgm.typing` exports these."""

from collections.abc import Hashable, Iterable, Mapping
from os import PathLike
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike as ArrayLike


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix, in any format."""

    def tocsr(self) -> Any: ...


MatrixLike: TypeAlias = ArrayLike | SparseMatrix
Label: TypeAlias = Hashable
Labels: TypeAlias = Iterable[Label]
# The key of a Mapping is invariant, so Label there would refuse a dict[str, ...].
Terms: TypeAlias = Mapping[Any, MatrixLike]
Values: TypeAlias = Mapping[Any, ArrayLike]
Clusters: TypeAlias = Iterable[Labels] | Mapping[Any, Labels]
FilePath: TypeAlias = str | PathLike[str]
