"""All the factors of a graph as flat arrays, which is how an archive holds them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Bools, Ints, pointers
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import index_labels
from gaussgm.files import label_codec
from gaussgm.files.fields import fields, variances, vector, whole_numbers
from gaussgm.models.batches import Batch, Kind, potentials_apart
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns

# The keys that hold the field of `Batch` with the same name.
ARRAYS = ("heights", "constants", "scope_sizes", "scopes", "widths", "targets", "columns", "values")
SINCE_VERSION_2 = ("variances", "centres")


def encode(rows: FactorRows) -> dict[str, Any]:
    document = {"names": label_codec.encode_all(list(rows.names)), "potentials": rows.batch.kinds == Kind.POTENTIAL}
    return document | {key: getattr(rows.batch, key) for key in ARRAYS + SINCE_VERSION_2}


def _require_consistent(nodes: Nodes, batch: Batch, potentials: Bools) -> None:
    """Kernels check no bounds, so every index is checked here."""
    numbers = np.arange(len(potentials))
    owner, factor = np.repeat(numbers, batch.scope_sizes), np.repeat(numbers, batch.heights)
    row = np.repeat(np.arange(len(factor)), batch.widths)
    members = patterns.from_entries(np.ones(len(owner)), owner, batch.scopes, (len(numbers), len(nodes)))
    if members.nnz != len(owner) or (patterns.look_up(members, factor[row], nodes.owner[batch.columns]) < 0).any():
        raise ModelError("a factor has entries outside its scope, or names a variable twice")
    of_J = potentials[factor]
    if (np.bincount(owner, nodes.dims[batch.scopes], len(numbers)) != batch.heights)[potentials].any():
        raise ModelError("a potential must have one row for each component of its scope")
    if np.isfinite(batch.variances[of_J]).any() or batch.centres[~of_J].any():
        raise ModelError("only a measurement has finite variances, and only a potential has centres")
    checks.symmetrised_sparse(potentials_apart(nodes, batch, potentials), "the potentials' J", str)


def _from_version_1(stored: dict[str, Any], heights: Ints) -> dict[str, Any]:
    """Its measurements were divided by their noise, and their constants were those of the whole density."""
    of_J = vector(stored["joint_rows"], "joint_rows", int(heights.sum())) >= 0
    potentials = of_J[pointers(heights)[:-1]]
    constants = vector(stored["constants"], "constants", len(heights)) + ~potentials * heights * LOG_2PI / 2
    noise = {"variances": np.where(of_J, np.inf, 1.0), "centres": np.zeros(len(of_J))}
    return stored | noise | {"potentials": potentials, "constants": constants}


def decode(nodes: Nodes, stored: Any, version: int) -> tuple[dict[Hashable, int], Batch]:
    versioned = ("joint_rows",) if version == 1 else ("potentials", *SINCE_VERSION_2)
    fields(stored, "factors", ("names", *ARRAYS, *versioned))
    names = label_codec.decode_all(stored["names"], "names")
    targets, values = vector(stored["targets"], "targets"), vector(stored["values"], "values")
    heights = whole_numbers(stored["heights"], "heights", 1, len(targets) + 1, len(names))
    sizes = whole_numbers(stored["scope_sizes"], "scope_sizes", 0, len(nodes) + 1, len(names))
    widths = whole_numbers(stored["widths"], "widths", 0, len(values) + 1, len(targets))
    if heights.sum() != len(targets) or widths.sum() != len(values):
        raise ModelError("heights and widths do not add up to the lengths of targets and values")
    stored = _from_version_1(stored, heights) if version == 1 else stored
    potentials = whole_numbers(stored["potentials"], "potentials", 0, 2, len(names)) == 1
    batch = Batch(
        kinds=np.where(potentials, Kind.POTENTIAL, Kind.MEASUREMENT),
        heights=heights,
        constants=vector(stored["constants"], "constants", len(names)),
        scope_sizes=sizes,
        scopes=whole_numbers(stored["scopes"], "scopes", 0, len(nodes), int(sizes.sum())),
        widths=widths,
        targets=targets,
        variances=variances(stored["variances"], len(targets)),
        centres=vector(stored["centres"], "centres", len(targets)),
        columns=whole_numbers(stored["columns"], "columns", 0, nodes.size, len(values)),
        values=values,
    )
    _require_consistent(nodes, batch, potentials)
    return index_labels(names, "names"), batch
