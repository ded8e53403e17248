"""A Markov graph in a saved file."""

from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.files import label_codec
from gaussgm.files.fields import fields, sparse_entries, sparse_matrix, symmetric_matrix, vector, whole_numbers
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information
from gaussgm.sparse import patterns
from gaussgm.sparse.problem import Potential, Problem

DENSE_ROWS = 20


def _encode_source(source: Problem) -> dict[str, Any]:
    document = {"A": sparse_entries(source.A), "z": source.z, "variances": source.variances}
    if (potential := source.potential) is not None:
        document["potential"] = {
            "J": sparse_entries(sparse.triu(potential.J)),
            "h": potential.h,
            "centre": potential.centre,
        }
    return document | {"constant": float(source.constant)} | ({"semidefinite": True} if source.semidefinite else {})


def _decode_source(document: Any, model: Information) -> Problem | None:
    """If someone has edited h or J, those are the model, and what they were made from no longer counts."""
    fields(document, "source", ("A", "z", "variances", "constant", "checksum"), ("potential", "semidefinite"))
    if checks.as_number(document["checksum"], "checksum") != model.checksum():
        return None
    size, z, potential = model.nodes.size, vector(document["z"], "z"), None
    variances = vector(document["variances"], "variances", len(z))
    if (variances <= 0).any():
        raise ModelError("the variances of a graph's source must be positive")
    if "potential" in document:
        parts = fields(document["potential"], "potential", ("J", "h", "centre"))
        potential = Potential(
            symmetric_matrix(parts["J"], "J", size), *(vector(parts[k], k, size) for k in ("h", "centre"))
        )
    A, constant = sparse_matrix(document["A"], "A", len(z), size), checks.as_number(document["constant"], "constant")
    return Problem(A, z, variances, potential, constant, document.get("semidefinite") is True)


def encode(graph: GaussianGraph) -> dict[str, Any]:
    model, document = graph._snapshot(), dict[str, Any]()
    if not isinstance(model.nodes.labels, range):
        document["labels"] = label_codec.encode_all(model.nodes.labels)
    if not model.nodes.all_scalar:
        document["dims"] = np.array(model.nodes.dims)
    upper, small = sparse.triu(model.J), 0 < model.nodes.size <= DENSE_ROWS
    document |= {"h": model.h, "J": patterns.mirrored(upper).toarray() if small else sparse_entries(upper)}
    if len(graph._added_edges):
        document["edge_order"] = graph._added_edges.ravel()
    if model.source is not None:
        document["source"] = _encode_source(model.source) | {"checksum": model.checksum()}
    return document


def decode(document: dict[str, Any]) -> GaussianGraph:
    fields(document, "the model", ("J",), ("h", "labels", "dims", "edge_order", "source"))
    h, J = document.get("h", 0), document["J"]
    if type(J) is dict:
        J = symmetric_matrix(J, "J", len(h := vector(h, 'h, which gives the size of a sparse "J",')))
    labels = label_codec.decode_all(document["labels"], "labels") if "labels" in document else None
    dims = whole_numbers(document["dims"], "dims", 1, 2**31) if "dims" in document else None
    model = GaussianGraph.from_information(h, J, labels=labels, dims=dims)._snapshot()
    ends = whole_numbers(document.get("edge_order", []), "edge_order", 0, len(model.nodes))
    pairs = ends[: len(ends) // 2 * 2].reshape(-1, 2)
    found = patterns.look_up(model.adjacency, pairs.min(1), pairs.max(1)) if len(ends) else ends
    if len(ends) % 2 or (found < 0).any() or len(np.unique(found)) < len(found):
        raise ModelError("edge_order must list the two ends of edges of J, each edge once")
    source = _decode_source(document["source"], model) if "source" in document else None
    return GaussianGraph._of(Information(model.nodes, model.h, model.J, source=source), pairs)
