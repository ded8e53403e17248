"""A factor graph in a saved file. In JSON its factors come one by one, to be read and typed."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.core.errors import GaussGMError, ModelError
from gaussgm.core.labels import index_labels
from gaussgm.files import factor_arrays, label_codec
from gaussgm.files import fields as read
from gaussgm.files.fields import entries, fields
from gaussgm.files.source import FREE_ENTRIES, FREE_ROWS
from gaussgm.models import batches, measurements, singles
from gaussgm.models.batches import Kind
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.graphs import FactorGraph
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.problem import Problem

DENSE_ENTRIES = 400  # a factor with more than this is listed by its entries
LISTED_FACTORS = 10_000  # nobody reads more than this, and flat arrays are ten times quicker


def _in_json(variances: Floats) -> list[float | None]:
    return [None if variance == np.inf else variance for variance in variances.tolist()]


def _listed(rows: FactorRows, k: int) -> dict[str, Any]:
    nodes, batch = rows.nodes, rows.batch
    scope, own = batch.scopes[slice(*rows.scope_starts[k : k + 2])], np.arange(*rows.row_starts[k : k + 2])
    columns, labels = nodes.rows(scope), label_codec.encode_all(nodes.labels_at(scope))
    small = len(own) * len(columns) <= DENSE_ENTRIES
    block = patterns.dense_block(rows.matrix, own, columns) if small else rows.matrix[own][:, columns]
    factor: dict[str, Any] = {"variables": labels}
    if batch.kinds[k] == Kind.POTENTIAL:
        factor |= {"h": batch.targets[own], "J": block if small else read.sparse_entries(sparse.triu(block))}
        factor |= {"centre": batch.centres[own]} if batch.centres[own].any() else {}
    else:
        if small:
            factor = {"terms": list(zip(labels, np.split(block, np.cumsum(nodes.dims[scope]), axis=1)))}
        else:
            factor["A"] = read.sparse_entries(block)
        factor |= {"z": batch.targets[own], "variances": _in_json(batch.variances[own])}
    return factor | ({"constant": batch.constants[k]} if batch.constants[k] else {})


def encode(graph: FactorGraph, *, compact: bool) -> dict[str, Any]:
    rows = graph._rows()
    document = {"variables": label_codec.encode_all(rows.nodes.labels), "dims": np.array(rows.nodes.dims)}
    if compact or len(rows.names) > LISTED_FACTORS:
        variances = rows.batch.variances
        document["factors"] = factor_arrays.encode(rows) | ({} if compact else {"variances": _in_json(variances)})
    else:
        document["factors"] = [{"name": label_codec.encode(name)} | _listed(rows, k) for name, k in rows.names.items()]
    if rows.groups:
        document["groups"] = [[label_codec.encode(name), count] for name, count in rows.groups.items()]
    return document | ({"constant": float(rows.constant)} if rows.constant else {})


class _Reader:
    """Adds listed factors to a graph. Scalars stand for whole matrices, so it counts the numbers that they imply."""

    def __init__(self, empty: FactorRows, factors: list[Any], file_bytes: int) -> None:
        self.graph, self._nodes = FactorGraph._of(empty), empty.nodes
        self._named = {name for f in factors if type(f) is dict and type(name := f.get("name")) is str}
        self._entries_left = FREE_ENTRIES + 16 * file_bytes

    def _spend(self, entries: int) -> None:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise ModelError("the factors imply far more numbers than the file holds; build so large a model in Python")

    def add(self, factor: Any) -> None:
        keys = factor if type(factor) is dict else {}
        name, constant = label_codec.decode(keys.get("name")), checks.as_number(keys.get("constant", 0), "constant")
        if name is None:  # one typed in above those that were saved must not take their names
            while (name := self.graph._store.default_name()) in self._named:
                self.graph._store.use_default_name()
        if "terms" in keys:
            self._add_terms(factor, constant, name)
            return
        required, optional = (("A", "z", "variances"), ()) if "A" in keys else (("J",), ("h", "centre"))
        fields(factor, "it", ("variables", *required), ("name", "constant", *optional))
        labels = label_codec.decode_all(factor["variables"], "variables")
        size = sum(map(self.graph.dim, index_labels(labels, "variables")))
        self._spend(size if type(factor[required[0]]) is dict else size**2)
        if "J" in keys and type(factor["J"]) is not dict and not constant and "centre" not in keys:
            self.graph.add_potential(labels, h=factor.get("h", 0), J=factor["J"], name=name)
        else:
            self._add_matrix(factor, labels, size, constant, name)

    def _add_matrix(
        self, factor: dict[str, Any], labels: list[Hashable], size: int, constant: float, name: Hashable
    ) -> None:
        scope = np.fromiter(map(self._nodes.position, labels), np.int64)
        if "A" in factor:
            z = read.vector(factor["z"], "z")
            A, variances = (
                read.sparse_matrix(factor["A"], "A", len(z), size),
                read.variances(factor["variances"], len(z)),
            )
            problem = Problem(A, z, variances, None, constant)
        else:
            J = factor["J"]
            J = (
                read.symmetric_matrix(J, "J", size)
                if type(J) is dict
                else checks.as_sparse(checks.as_symmetric(J, "J", size), "J")
            )
            h, centre = (checks.as_vector(factor.get(key, 0), key, size) for key in ("h", "centre"))
            problem = densities.of_potential(h, J, centre, constant)
        batch = batches.one_factor(scope, self._nodes.rows(scope), problem)
        if not len(batch.targets):
            raise ModelError("it is empty")
        self.graph._store.extend([name], batch, {})

    def _add_terms(self, factor: dict[str, Any], constant: float, name: Hashable) -> None:
        noise = next((key for key in ("variances", "log_constant", "precision") if key in factor), "cov")
        fields(factor, "it", ("terms", "z", noise), ("name", "constant") if noise == "variances" else ("name",))
        pairs = [entries(pair, "a term") for pair in entries(factor["terms"], "terms")]
        terms = {label_codec.decode(pair[0]): pair[1] for pair in pairs if len(pair) == 2}
        if len(terms) != len(pairs):
            raise ModelError("terms must be [label, matrix] pairs, each with a label of its own")
        z = checks.as_vector(factor["z"], "z")
        self._spend(len(z) * (len(z) + sum(map(self.graph.dim, terms))))
        if noise in ("cov", "precision") or not len(z):
            self.graph.add_measurement(terms, z, cov=factor.get("cov"), precision=factor.get("precision"), name=name)
            return
        if noise == "log_constant":  # version 1 divided each measurement by its noise
            constant = checks.as_number(factor[noise], noise) + len(z) * LOG_2PI / 2
        variances = read.variances(factor.get("variances", np.ones(len(z))), len(z))
        rows = measurements.measurement_rows(terms, z, self.graph.dim, "terms")
        self.graph._add_single(singles.of_rows(terms, rows, variances, constant), name)


def _groups(listed: Any) -> dict[Hashable, int]:
    pairs = [entries(pair, "a group") for pair in entries(listed, "groups")]
    if any(len(pair) != 2 for pair in pairs):
        raise ModelError("groups must be [name, count] pairs")
    counts = read.whole_numbers([pair[1] for pair in pairs], "the counts of groups", 0, 2**31)
    return dict(zip((label_codec.decode(pair[0]) for pair in pairs), counts.tolist()))


def _implied_groups(names: Iterable[Hashable], limit: int) -> dict[Hashable, int]:
    """Version 1 did not say which factors were added together, but they are named (name, 0), (name, 1), ..."""
    numbered = (name for name in names if type(name) is tuple and len(name) == 2 and type(name[1]) is int)
    return {stem: k + 1 for stem, k in sorted(numbered, key=lambda name: name[1]) if 0 <= k < limit}


def decode(document: dict[str, Any], version: int, file_bytes: int) -> FactorGraph:
    fields(document, "the model", ("variables", "factors"), ("dims", "groups", "constant"))
    labels = label_codec.decode_all(document["variables"], "variables")
    dims = read.whole_numbers(document.get("dims", np.ones(len(labels))), "dims", 1, 2**31, len(labels))
    if dims.sum() > file_bytes + FREE_ROWS:
        raise ModelError(f"dims add up to {dims.sum():,}, far more than the file has numbers for")
    nodes = Nodes(labels, dims)
    if type(document["factors"]) is dict:
        names, batch = factor_arrays.decode(nodes, document["factors"], version)
    else:
        listed = entries(document["factors"], "factors")
        reader = _Reader(FactorRows(nodes, {}, batches.EMPTY), listed, file_bytes)
        for k, factor in enumerate(listed):
            try:
                reader.add(factor)
            except (GaussGMError, KeyError) as error:
                raise ModelError(f"factors[{k}]: {error.args[0]}") from None
        names, batch = dict(reader.graph._rows().names), reader.graph._rows().batch
    groups = (_implied_groups(names, FREE_ROWS + len(names)) if version == 1 else {}) | _groups(
        document.get("groups", [])
    )
    return FactorGraph._of(
        FactorRows(nodes, names, batch, groups, checks.as_number(document.get("constant", 0), "constant"))
    )
