"""`save` and `load`, and the other files that the command line reads."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from gaussgm.clustering.partition import Partition
from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike, FilePath
from gaussgm.files import archive, documents, label_codec, labelled, matrices
from gaussgm.files.atomic import replacing, suffix_of
from gaussgm.files.documents import AnyModel
from gaussgm.files.source import FREE_ENTRIES, parse_json, reading, text_of
from gaussgm.models import tables
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes


def _json_text(document: dict[str, Any]) -> str:
    """One line for each key, and for each row of a matrix or entry of a list of factors."""

    def line(value: Any) -> str:
        return json.dumps(value, default=lambda array: array.tolist(), allow_nan=False)

    def block(key: str, value: Any) -> str:
        listed = key in ("factors", "parts") and type(value) is list
        if (listed or (isinstance(value, np.ndarray) and value.ndim > 1)) and len(value):
            return "[\n    " + ",\n    ".join(map(line, value)) + "\n  ]"
        return line(value)

    return "{\n" + ",\n".join(f'  "{key}": {block(key, value)}' for key, value in document.items()) + "\n}\n"


def save(model: AnyModel, path: FilePath) -> None:
    """Save a model as `.json`, to read and edit, or as `.npz`, for size and speed.

    Numbers are kept bit for bit, and labels keep their types. If saving fails, an existing file is left whole.
    """
    suffix = suffix_of(path, ".json") if isinstance(path, str | os.PathLike) else None
    document = documents.encode(model, compact=suffix == ".npz")
    if suffix not in (".json", ".npz"):
        raise ModelError(f"{path}: expected a name that ends in .json or .npz")
    with replacing(path) as file:
        if suffix == ".npz":
            archive.write(document, file)
        else:
            file.write(_json_text(document).encode())


def _with_h(graph: GaussianGraph, h: Floats) -> GaussianGraph:
    model = graph._snapshot()
    return GaussianGraph._of(Information(model.nodes, h, model.J), graph._added_edges)


def is_saved_model(path: Path) -> bool:
    """Whether `save` might have written this file. Any other holds a matrix."""
    return path.suffix.lower() == ".json" or (path.suffix.lower() == ".npz" and archive.is_saved_model(path))


def _read_model(path: Path) -> AnyModel:
    if path.suffix.lower() == ".npz":
        return documents.decode(*archive.read(path))
    text = text_of(path)
    return documents.decode(parse_json(text), len(text))


def _read_matrix(path: Path, covariance: bool) -> GaussianGraph:
    """The matrix and the vector that came with it, checked. They sit in J and h, whichever form they are in."""
    found = matrices.read_matrix(path, "cov" if covariance else "J")
    graph = GaussianGraph.from_information(0, found.values, labels=found.labels)
    if covariance and len(graph) ** 2 > FREE_ENTRIES + found.values.size:
        raise ModelError(f"a covariance is inverted as a dense matrix, and {len(graph):,} rows are too many")
    name, other = ("mean", "h") if covariance else ("h", "mean")
    if name in found.vectors:
        return _with_h(graph, matrices.as_column(found.vectors[name], graph._snapshot().nodes, name))
    if other in found.vectors:
        raise ModelError(f"the file holds {other!r}. {_FORMS}")
    return graph


_FORMS = "A precision matrix goes with h, and a covariance (covariance=True, or --covariance) with a mean"


def load(
    path: FilePath,
    h: FilePath | ArrayLike | None = None,
    *,
    covariance: bool = False,
    mean: FilePath | ArrayLike | None = None,
) -> AnyModel:
    """Load what `save` wrote, or a matrix from `.mtx`, `.mtx.gz`, `.csv`, `.tsv`, `.txt`, `.npy`, `.npz` or `.mat`.

    Args:
        path: The file.
        h: A graph's potential vector, or a file that holds it. A matrix alone has h = 0.
        covariance: Whether the matrix is a covariance rather than a precision.
        mean: With `covariance`, the mean, or a file that holds it. By default 0.

    Returns:
        The model that was saved, or a `GaussianGraph` for a matrix.

    Raises:
        ModelError: If a file is malformed or ambiguous. The message names the file, the place and the cause.
    """
    name, vector, misplaced = ("mean", mean, h) if covariance else ("h", h, mean)
    if misplaced is not None:
        raise ModelError(f"{'h' if covariance else 'a mean'} was given. {_FORMS}")
    with reading(path) as file:
        if not is_saved_model(file):
            model: AnyModel = _read_matrix(file, covariance)
        elif covariance:
            raise ModelError("the file holds a whole model; only a matrix can be read as a covariance")
        else:
            model = _read_model(file)
        if not isinstance(model, GaussianGraph):
            if vector is not None:
                raise ModelError(f"the file holds a {type(model).__name__}, which takes no separate h")
            return model
    nodes = model._snapshot().nodes
    if isinstance(vector, str | os.PathLike):
        model = _with_h(model, matrices.read_vector(vector, nodes, name))
    elif vector is not None:
        model = _with_h(model, checks.as_vector(tables.in_node_order(vector, nodes, name), name, nodes.size))
    return GaussianGraph.from_moments(model.h, model.J, labels=nodes.labels) if covariance else model


def load_clusters(source: FilePath, nodes: Nodes) -> Any:
    with reading(source) as path:
        text = text_of(path)
        if path.suffix.lower() != ".json":
            clusters = labelled.clusters(text, nodes)
        elif type(clusters := parse_json(text)) is dict:
            clusters = {name: label_codec.decode_all(group, name) for name, group in clusters.items()}
        elif type(clusters) is list:
            clusters = [label_codec.decode_all(group, f"cluster {k}") for k, group in enumerate(clusters)]
        Partition.of(nodes, clusters)  # so that an error names the file
        return clusters
