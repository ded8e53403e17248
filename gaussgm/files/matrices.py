"""Matrices and vectors in the files of other programs."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.types import FilePath
from gaussgm.files import labelled, matrix_market
from gaussgm.files.source import FREE_ROWS, parse_json, reading, text_of
from gaussgm.models.nodes import Nodes

SUFFIXES = (".mtx", ".mtx.gz", ".csv", ".tsv", ".txt", ".npy", ".npz", ".mat")


class Matrix(NamedTuple):
    values: Any
    labels: list[Hashable] | None = None
    vectors: dict[str, Any] = {}  # noqa: RUF012 (never changed). Those of "h" and "mean" that came with it.


def _read_npy(file: BinaryIO) -> dict[str, Any]:
    return {"array": np.lib.format.read_array(file)}


def _read_npz(file: BinaryIO) -> dict[str, Any]:
    arrays = np.lib.npyio.NpzFile(file)
    return {"array": sparse.load_npz(file.name)} if {"format", "shape", "data"} <= set(arrays) else dict(arrays)


def _read_mat(file: BinaryIO) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        return {name: value for name, value in loadmat(file).items() if not name.startswith("__")}
    except NotImplementedError:
        raise ValueError("it has MATLAB's version 7.3. Save it with '-v7'") from None


BINARY: dict[str, Callable[[BinaryIO], dict[str, Any]]] = {".npy": _read_npy, ".npz": _read_npz, ".mat": _read_mat}


def _variables(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            return BINARY[path.suffix.lower()](file)
        except Exception as error:  # on a damaged file these readers raise all sorts
            raise ModelError(f"not a usable {path.suffix} file: {error}") from None


def _choose(variables: dict[str, Any], name: str, kind: str) -> Any:
    """The variable with this name, or else the only "matrix" or "vector"."""
    if name in variables or len(variables) == 1:
        return variables.get(name, next(iter(variables.values())))
    long_axes = 2 if kind == "matrix" else 1
    found = [
        value
        for value in variables.values()
        if sum(side > 1 for side in np.shape(value)) == long_axes and value.dtype.kind in "biufc"
    ]
    if len(found) != 1:
        raise ModelError(
            f"the file holds {checks.listing(list(variables)) or 'nothing'}; expected one {kind}, or one named {name}"
        )
    return found[0]


def _is_matrix_market(path: Path, text: str) -> bool:
    return path.name.lower().endswith((".mtx", ".mtx.gz")) or text[:14].lower() == "%%matrixmarket"


def read_matrix(path: Path, name: str) -> Matrix:
    """`name` says which to take from a file that holds several."""
    if not path.name.lower().endswith(SUFFIXES):
        raise ModelError(f"expected a name that ends in .json, {', '.join(SUFFIXES)}")
    if path.suffix.lower() not in BINARY:
        text = text_of(path)
        return Matrix(matrix_market.read(text)) if _is_matrix_market(path, text) else Matrix(*labelled.matrix(text))
    variables = _variables(path)
    values = _choose(variables, name, "matrix")
    if sparse.issparse(values) and max(values.shape) > 2 * values.data.size + FREE_ROWS:
        raise ModelError(f"the file claims {max(values.shape):,} rows or columns, far more than its entries can fill")
    return Matrix(
        values, None, {key: variables[key] for key in ("h", "mean") if variables.get(key, values) is not values}
    )


def read_vector(source: FilePath, nodes: Nodes, name: str) -> Floats:
    with reading(source) as path:
        if path.suffix.lower() in BINARY:
            values = _choose(_variables(path), name, "vector")
        elif _is_matrix_market(path, text := text_of(path)):
            values = matrix_market.read(text)
        elif path.suffix.lower() == ".json":
            return checks.as_vector(parse_json(text), name, nodes.size)
        else:
            return labelled.vector(text, nodes, name)
        return as_column(values, nodes, name)


def as_column(values: Any, nodes: Nodes, name: str) -> Floats:
    """The shape is checked first, as a sparse matrix given by mistake might not fit in memory as a dense one."""
    shape = np.shape(values)
    if shape not in ((nodes.size,), (nodes.size, 1), (1, nodes.size)):
        raise ModelError(f"{name} is {' by '.join(map(str, shape)) or 'one number'}; expected {nodes.size} by 1")
    return checks.as_vector(values, name, nodes.size)
