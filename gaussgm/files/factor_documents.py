"""A factor graph's factors in a saved file: one by one to be read and typed, or as flat arrays for size."""

from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, pointers
from gaussgm.core.errors import GaussGMError, ModelError
from gaussgm.core.labels import index_labels
from gaussgm.files import label_codec
from gaussgm.files.fields import entries, fields, whole_numbers
from gaussgm.files.source import FREE_ENTRIES, FREE_ROWS
from gaussgm.models import measurements
from gaussgm.models.batches import EMPTY, Batch, Kind
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.graphs import FactorGraph
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns

MEASURED = -1
KEYS = ("heights", "constants", "scope_sizes", "scopes", "widths", "targets", "joint_rows", "columns", "values")


def _whitened(rows: FactorRows) -> FactorRows:
    """With unit noise, and each density's constant in `constants`."""
    batch, measured = rows.batch, rows.joint_rows == MEASURED
    variances = np.where(measured, batch.variances, 1.0)
    if rows.constant or batch.centres.any() or not (0 < variances.min(initial=1) <= variances.max(initial=1) < np.inf):
        raise ModelError("this format cannot hold singular noise, sparse priors or a constant")
    scale, factor = 1 / np.sqrt(variances), np.repeat(np.arange(len(batch.kinds)), batch.heights)
    constants = batch.constants - np.bincount(factor, measured * (LOG_2PI + np.log(variances)), len(batch.kinds)) / 2
    values = batch.values * np.repeat(scale, batch.widths)
    return FactorRows(
        rows.nodes, rows.names, batch._replace(constants=constants, targets=batch.targets * scale, values=values)
    )


def _listed(rows: FactorRows) -> list[dict[str, Any]]:
    nodes, batch, factors = rows.nodes, rows.batch, []
    for name, k in rows.names.items():
        scope, own = batch.scopes[slice(*rows.scope_starts[k : k + 2])], np.arange(*rows.row_starts[k : k + 2])
        block, labels = (
            patterns.dense_block(rows.matrix, own, nodes.rows(scope)),
            label_codec.encode_all(nodes.labels_at(scope)),
        )
        if batch.kinds[k] == Kind.MEASUREMENT:
            terms = list(zip(labels, np.split(block, np.cumsum(nodes.dims[scope]), axis=1)))
            factor = {"terms": terms, "z": batch.targets[own], "log_constant": batch.constants[k]}
        else:
            factor = {"variables": labels, "h": batch.targets[own], "J": block}
        factors.append({"name": label_codec.encode(name)} | factor)
    return factors


def encode(graph: FactorGraph, *, compact: bool) -> dict[str, Any]:
    rows = _whitened(graph._rows())
    arrays = {key: rows.joint_rows if key == "joint_rows" else getattr(rows.batch, key) for key in KEYS}
    factors: Any = {"names": label_codec.encode_all(list(rows.names))} | arrays if compact else _listed(rows)
    return {
        "variables": label_codec.encode_all(rows.nodes.labels),
        "dims": np.array(rows.nodes.dims),
        "factors": factors,
    }


class _Budget:
    """Scalars stand for whole matrices, so a short file could ask for any amount of memory."""

    def __init__(self, file_bytes: int) -> None:
        self._left = FREE_ENTRIES + 16 * file_bytes

    def spend(self, height: int, width: int) -> None:
        self._left -= height * (height + width)
        if self._left < 0:
            raise ModelError("the factors imply far more numbers than the file holds; build so large a model in Python")


def _add(graph: FactorGraph, factor: Any, budget: _Budget) -> None:
    name = label_codec.decode(factor.get("name")) if type(factor) is dict else None
    if type(factor) is dict and "terms" not in factor:
        fields(factor, "it", ("variables", "J"), ("name", "h"))
        labels = label_codec.decode_all(factor["variables"], "variables")
        budget.spend(sum(map(graph.dim, labels)), 1)
        graph.add_potential(labels, h=factor.get("h", 0), J=factor["J"], name=name)
        return
    fields(factor, "it", ("terms", "z"), ("name", "cov", "precision", "log_constant"))
    pairs = [entries(pair, "a term") for pair in entries(factor["terms"], "terms")]
    terms = {label_codec.decode(pair[0]): pair[1] for pair in pairs if len(pair) == 2}
    if len(terms) != len(pairs):
        raise ModelError("terms must be [label, matrix] pairs, each with a label of its own")
    z = checks.as_vector(factor["z"], "z")
    budget.spend(len(z), sum(map(graph.dim, terms)))
    if "log_constant" not in factor:
        graph.add_measurement(terms, z, cov=factor.get("cov"), precision=factor.get("precision"), name=name)
    elif "cov" in factor or "precision" in factor or not len(z):
        raise ModelError(
            "log_constant goes with a z that is not empty and already has unit noise, so with no cov or precision"
        )
    else:
        rows = measurements.measurement_rows(terms, z, graph.dim, "terms")
        constant = checks.as_number(factor["log_constant"], "log_constant") + len(z) * LOG_2PI / 2
        graph._add_single(Kind.MEASUREMENT, terms, rows, np.ones(len(z)), constant, name)


def _from_arrays(nodes: Nodes, stored: Any) -> FactorGraph:
    """Kernels check no bounds, so every index is checked here."""
    fields(stored, "factors", ("names", *KEYS))
    names = label_codec.decode_all(stored["names"], "names")
    targets, values = checks.as_vector(stored["targets"], "targets"), checks.as_vector(stored["values"], "values")
    heights = whole_numbers(stored["heights"], "heights", 1, len(targets) + 1, len(names))
    sizes = whole_numbers(stored["scope_sizes"], "scope_sizes", 0, len(nodes) + 1, len(names))
    widths = whole_numbers(stored["widths"], "widths", 0, len(values) + 1, len(targets))
    if heights.sum() != len(targets) or widths.sum() != len(values):
        raise ModelError("heights and widths do not add up to the lengths of targets and values")
    scopes = whole_numbers(stored["scopes"], "scopes", 0, len(nodes), int(sizes.sum()))
    joint_rows = whole_numbers(stored["joint_rows"], "joint_rows", MEASURED, nodes.size, len(targets))
    columns = whole_numbers(stored["columns"], "columns", 0, nodes.size, len(values))
    factor = np.repeat(np.arange(len(names)), heights)
    members = patterns.from_entries(
        np.ones(len(scopes)), np.repeat(np.arange(len(names)), sizes), scopes, (len(names), len(nodes))
    )
    potential = joint_rows != MEASURED
    touched = (
        np.append(np.repeat(factor, widths), factor[potential]),
        nodes.owner[np.append(columns, joint_rows[potential])],
    )
    if members.nnz != len(scopes) or (patterns.look_up(members, *touched) < 0).any():
        raise ModelError("a factor has entries outside its scope, or names a variable twice")
    constants = checks.as_vector(stored["constants"], "constants", len(names))
    kinds = np.where(potential[pointers(heights)[:-1]], Kind.POTENTIAL, Kind.MEASUREMENT)
    if (
        not np.array_equal(joint_rows[potential], nodes.rows(scopes[np.repeat(kinds == Kind.POTENTIAL, sizes)]))
        or (potential != (kinds == Kind.POTENTIAL)[factor]).any()
    ):
        raise ModelError("a potential must have one row for each component of its scope")
    constants += (kinds == Kind.MEASUREMENT) * heights * LOG_2PI / 2
    variances, centres = np.where(potential, np.inf, 1.0), np.zeros(len(targets))
    batch = Batch(kinds, heights, constants, sizes, scopes, widths, targets, variances, centres, columns, values)
    graph = FactorGraph._of(FactorRows(nodes, index_labels(names, "names"), batch))
    row = np.repeat(np.arange(len(widths)), widths)
    entry = np.flatnonzero(potential[row])
    listed = np.column_stack([factor[row[entry]], joint_rows[row[entry]], columns[entry], values[entry]])
    mirrored = listed[:, [0, 2, 1, 3]]
    if (listed[np.lexsort(listed.T)] != mirrored[np.lexsort(mirrored.T)]).any():
        raise ModelError("a potential's J is not symmetric")
    return graph


def decode(document: dict[str, Any], file_bytes: int) -> FactorGraph:
    fields(document, "the model", ("variables", "factors"), ("dims",))
    labels = label_codec.decode_all(document["variables"], "variables")
    dims = whole_numbers(document.get("dims", np.ones(len(labels))), "dims", 1, 2**31, len(labels))
    if dims.sum() > file_bytes + FREE_ROWS:
        raise ModelError(f"dims add up to {dims.sum():,}, far more than the file has numbers for")
    nodes = Nodes(labels, dims)
    if type(document["factors"]) is dict:
        return _from_arrays(nodes, document["factors"])
    graph, budget = FactorGraph._of(FactorRows(nodes, {}, EMPTY)), _Budget(file_bytes)
    for k, factor in enumerate(entries(document["factors"], "factors")):
        try:
            _add(graph, factor, budget)
        except (GaussGMError, KeyError) as error:
            raise ModelError(f"factors[{k}]: {error.args[0]}") from None
    return graph
