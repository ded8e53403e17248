"""Models as documents: nested dicts and lists whose leaves may be arrays. `docs/files.md` specifies them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.files import factor_documents, label_codec, system_documents
from gaussgm.files.fields import fields, whole_numbers
from gaussgm.files.source import excerpt
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.factor_graph import FactorGraph
from gaussgm.models.markov_graph import GaussianGraph
from gaussgm.sparse import patterns

FORMAT, VERSION = "gaussgm", 2
DENSE_ROWS = 20

AnyModel = GaussianGraph | FactorGraph | LinearDynamicalSystem


def _encode_graph(graph: GaussianGraph) -> dict[str, Any]:
    model, document = graph._snapshot(), dict[str, Any]()
    if not isinstance(model.nodes.labels, range):
        document["labels"] = label_codec.encode_all(model.nodes.labels)
    if not model.nodes.all_scalar:
        document["dims"] = np.array(model.nodes.dims)
    upper = sparse.triu(model.J, format="coo")
    document["h"] = model.h
    document["J"] = (
        model.J.toarray()
        if 0 < model.nodes.size <= DENSE_ROWS
        else {"rows": upper.row, "columns": upper.col, "values": upper.data}
    )
    if len(graph._added_edges):
        document["edge_order"] = graph._added_edges.ravel()
    return document


def _decode_graph(document: dict[str, Any]) -> GaussianGraph:
    fields(document, "the model", ("J",), ("h", "labels", "dims", "edge_order"))
    h, J = document.get("h", 0), document["J"]
    if type(J) is dict:
        fields(J, "J", ("rows", "columns", "values"))
        h, values = checks.as_array(h, "h"), checks.as_vector(J["values"], "the values of J")
        if h.ndim != 1:
            raise ModelError('with a sparse "J", "h" must be a list, as it gives the size')
        rows, columns = (
            whole_numbers(J[key], f"the {key} of J", 0, len(h), len(values)) for key in ("rows", "columns")
        )
        if (rows > columns).any():
            raise ModelError(
                f"entry {np.argmax(rows > columns)} of J is below the diagonal; list only the upper triangle"
            )
        upper = patterns.from_entries(values, rows, columns, (len(h), len(h)))
        J = upper + sparse.triu(upper, 1).T
    labels = label_codec.decode_all(document["labels"], "labels") if "labels" in document else None
    dims = whole_numbers(document["dims"], "dims", 1, 2**31) if "dims" in document else None
    graph = GaussianGraph.from_information(h, J, labels=labels, dims=dims)
    if "edge_order" in document:
        ends = whole_numbers(document["edge_order"], "edge_order", 0, len(graph))
        pairs = ends[: len(ends) // 2 * 2].reshape(-1, 2)
        found = patterns.look_up(graph._snapshot().adjacency, pairs.min(1), pairs.max(1))
        if len(ends) % 2 or (found < 0).any() or len(np.unique(found)) < len(found):
            raise ModelError("edge_order must list the two ends of edges of J, each edge once")
        graph._added_edges = pairs
    return graph


def encode(model: AnyModel, *, compact: bool) -> dict[str, Any]:
    if isinstance(model, GaussianGraph):
        kind, body = "graph", _encode_graph(model)
    elif isinstance(model, FactorGraph):
        kind, body = "factor_graph", factor_documents.encode(model, compact=compact)
    elif isinstance(model, LinearDynamicalSystem):
        kind, body = "dynamical_system", system_documents.encode(model, compact=compact)
    else:
        raise ModelError(
            f"the model is a {type(model).__name__}; "
            "expected a GaussianGraph, a FactorGraph or a LinearDynamicalSystem. "
            "The order is save(model, path)"
        )
    return {"format": FORMAT, "version": VERSION, "kind": kind} | body


def decode(document: Any, file_bytes: int) -> AnyModel:
    if type(document) is not dict:
        raise ModelError(f'the file holds {excerpt(document)}; expected an object such as {{"h": [...], "J": [[...]]}}')
    # A file typed by hand may leave these out, and is then version 1 for good.
    name, version, kind = document.pop("format", FORMAT), document.pop("version", 1), document.pop("kind", "graph")
    if type(name) is not str or name != FORMAT:
        raise ModelError(f'"format" is {excerpt(name)}; expected "{FORMAT}"')
    if type(version) is not int or version < 1:
        raise ModelError(f'"version" is {excerpt(version)}; expected a whole number from 1')
    if version > VERSION:
        raise ModelError(
            f"the file has format version {excerpt(version)}, "
            f"but this gaussgm reads up to version {VERSION}; upgrade gaussgm"
        )
    decoders: dict[str, Callable[[dict[str, Any]], AnyModel]] = {
        "graph": _decode_graph,
        "factor_graph": lambda body: factor_documents.decode(body, file_bytes),
        "dynamical_system": system_documents.decode,
    }
    if type(kind) is not str or kind not in decoders:
        raise ModelError(f'"kind" is {excerpt(kind)}; expected one of {checks.listing(list(decoders))}')
    return decoders[kind](document)
