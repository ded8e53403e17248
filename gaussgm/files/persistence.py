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
from gaussgm.files import archive, documents, label_codec, labelled, matrix_market
from gaussgm.files.atomic import replacing
from gaussgm.files.documents import AnyModel
from gaussgm.files.source import parse_json, reading, text_of
from gaussgm.models import tables
from gaussgm.models.information import Information
from gaussgm.models.markov_graph import GaussianGraph
from gaussgm.models.nodes import Nodes

MATRIX_SUFFIXES = (".mtx", ".csv", ".tsv", ".txt")
FilePath = str | os.PathLike[str]


def _json_text(document: dict[str, Any]) -> str:
    """One line for each key, and for each row of a matrix or entry of a list of factors."""

    def line(value: Any) -> str:
        return json.dumps(value, default=lambda array: array.tolist(), allow_nan=False)

    def block(key: str, value: Any) -> str:
        if (key == "factors" or (isinstance(value, np.ndarray) and value.ndim > 1)) and len(value):
            return "[\n    " + ",\n    ".join(map(line, value)) + "\n  ]"
        return line(value)

    return "{\n" + ",\n".join(f'  "{key}": {block(key, value)}' for key, value in document.items()) + "\n}\n"


def save(model: AnyModel, path: FilePath) -> None:
    """Save a model as `.json`, to read and edit, or as `.npz`, for size and speed.

    Numbers are kept bit for bit, and labels keep their types. If saving fails, an existing file is left whole.
    """
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    document = documents.encode(model, compact=suffix == ".npz")
    if suffix not in (".json", ".npz"):
        raise ModelError(f"{path}: expected a name that ends in .json or .npz")
    with replacing(path) as file:
        if suffix == ".npz":
            archive.write(document, file)
        else:
            file.write(_json_text(document).encode())


def _read_model(path: Path) -> AnyModel:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return documents.decode(*archive.read(path))
    if suffix not in (".json", *MATRIX_SUFFIXES):
        raise ModelError(f"expected a name that ends in .json, .npz, {', '.join(MATRIX_SUFFIXES)}")
    text = text_of(path)
    if suffix == ".json":
        return documents.decode(parse_json(text), len(text))
    J, labels = (matrix_market.read(text), None) if _is_matrix_market(path, text) else labelled.matrix(text)
    return GaussianGraph.from_information(0, J, labels=labels)


def _is_matrix_market(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".mtx" or text[:14].lower() == "%%matrixmarket"


def _read_vector(source: FilePath, nodes: Nodes) -> Floats:
    with reading(source) as path:
        text = text_of(path)
        values = parse_json(text) if path.suffix.lower() == ".json" else None
        if values is None and not _is_matrix_market(path, text):
            return labelled.vector(text, nodes)
        if values is None:
            values = matrix_market.read(text)
            if sorted(values.shape) != sorted((1, nodes.size)):
                raise ModelError(
                    f"the file holds a {values.shape[0]} by {values.shape[1]} matrix; expected {nodes.size} by 1"
                )
        return checks.as_vector(values, "h", nodes.size)


def load(path: FilePath, h: Any = None) -> AnyModel:
    """Load what `save` wrote, or a precision matrix from `.mtx`, `.csv`, `.tsv` or `.txt`.

    Args:
        path: The file.
        h: A graph's potential vector, or a file that holds it. A matrix alone has h = 0.

    Raises:
        ModelError: If a file is malformed or ambiguous. The message names the file, the place and the cause.
    """
    with reading(path) as file:
        model = _read_model(file)
        if h is None:
            return model
        if not isinstance(model, GaussianGraph):
            raise ModelError(f"the file holds a {type(model).__name__}, which takes no separate h")
    nodes, J = model._arrays.nodes, model._arrays.J
    if isinstance(h, str | os.PathLike):
        h = _read_vector(h, nodes)
    model._arrays = Information(nodes, checks.as_vector(tables.in_node_order(h, nodes, "h"), "h", nodes.size), J)
    return model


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
