"""Models as documents: nested dicts and lists whose leaves may be arrays. `docs/files.md` specifies them."""

from collections.abc import Callable
from typing import Any

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.engines.online import OnlineFactorGraph
from gaussgm.files import factor_documents, graph_documents, system_documents
from gaussgm.files.source import excerpt
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.graphs import FactorGraph, GaussianGraph

FORMAT, VERSION = "gaussgm", 2

AnyModel = GaussianGraph | FactorGraph | LinearDynamicalSystem


def encode(model: AnyModel, *, compact: bool) -> dict[str, Any]:
    if isinstance(model, GaussianGraph):
        kind, body = "graph", graph_documents.encode(model)
    elif isinstance(model, FactorGraph):
        kind = "online_factor_graph" if isinstance(model, OnlineFactorGraph) else "factor_graph"
        body = factor_documents.encode(model, compact=compact)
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
        "graph": graph_documents.decode,
        "factor_graph": lambda body: factor_documents.decode(body, version, file_bytes),
        "online_factor_graph": lambda body: OnlineFactorGraph(factor_documents.decode(body, version, file_bytes)),
        "dynamical_system": system_documents.decode,
    }
    if type(kind) is not str or kind not in decoders:
        raise ModelError(f'"kind" is {excerpt(kind)}; expected one of {checks.listing(list(decoders))}')
    return decoders[kind](document)
