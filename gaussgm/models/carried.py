"""A snapshot's source as attributes of a NetworkX graph. They are text and numbers, which its writers all take."""

import json
import zlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussgm.models.information import Information
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.problem import Potential, Problem

if TYPE_CHECKING:
    import networkx


def _seal(model: Information, text: str) -> str:
    return str(zlib.crc32(text.encode(), model.checksum()))


def attach(G: "networkx.Graph[Any]", model: Information) -> None:
    """Give G, whose nodes are in the model's order, what its h and J do not hold."""
    if (source := model.source) is None:
        return
    A = source.A.tocoo()
    arrays = [source.z, source.variances, A.data, A.row, A.col]
    if (potential := source.potential) is not None:
        J = potential.J.tocoo()
        arrays += [potential.h, potential.centre, J.data, J.row, J.col]
    text = json.dumps([source.constant, source.semidefinite, *(array.tolist() for array in arrays)])
    G.graph.update(gaussgm_source=text, gaussgm_checksum=_seal(model, text))
    for position, data in enumerate(G.nodes.values()):
        data["gaussgm_order"] = position


def restored(model: Information, G: "networkx.Graph[Any]") -> Information:
    """The model of G's h and J, with its source. If anything has been edited, h and J alone are the model."""
    text, nodes, size = G.graph.get("gaussgm_source"), model.nodes, model.nodes.size
    positions = [data.get("gaussgm_order") for data in G.nodes.values()]
    if not isinstance(text, str) or not all(isinstance(position, int) for position in positions):
        return model
    order = np.argsort(positions)
    if G.graph.get("gaussgm_checksum") != _seal(model.restricted(order), text):
        return model
    constant, semidefinite, *lists = json.loads(text)
    z, variances, values, rows, columns, *rest = map(np.array, lists)
    source = Problem(patterns.from_entries(values, rows, columns, (len(z), size)), z, variances, None, constant)
    if rest:
        h, centre, values, rows, columns = rest
        J = patterns.from_entries(values, rows, columns, (size, size))
        source = source._replace(potential=Potential(J, h, centre), semidefinite=semidefinite)
    return replace(model, source=densities.widened(source, nodes.rows(order), size))
