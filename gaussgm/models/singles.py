"""Factors that are added one at a time. Each is a plain tuple of plain parts, as arrays take too long to make.

It holds its variables' labels, its height, its numbers as bytes, its log constant and its form. The numbers are the
dense [A z] and then the variances, or [J h] and then the centre.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Final, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, ranges
from gaussgm.models.batches import Batch, Kind, dense_batch
from gaussgm.models.nodes import Nodes

Single: TypeAlias = tuple[Sequence[Hashable], int, bytearray, float, int]
NOISY, EXACT, POTENTIAL = range(3)  # EXACT if any row is
NUMBERS: Final = 2  # places in the tuple
FORM: Final = 4
FLOAT_BYTES = 8
joined = bytearray().join


def of_rows(labels: Iterable[Hashable], rows: Floats, variances: Floats, constant: float) -> Single:
    form = EXACT if 0 in variances.tolist() else NOISY
    return tuple(labels), len(rows), joined((rows.tobytes(), variances.tobytes())), constant, form


def of_potential(labels: Iterable[Hashable], rows: Floats, centre: Floats) -> Single:
    return tuple(labels), len(rows), joined((rows.tobytes(), centre.tobytes())), 0.0, POTENTIAL


def as_batch(nodes: Nodes, singles: Sequence[Single]) -> Batch:
    scopes, counts, numbers, constants, forms = zip(*singles)
    members = np.fromiter(map(nodes.position, chain.from_iterable(scopes)), np.int64)
    sizes, lengths = (np.fromiter(map(len, parts), np.int64) for parts in (scopes, numbers))
    heights, is_potential = np.array(counts), np.array(forms) == POTENTIAL
    flat, last = np.frombuffer(joined(numbers)), ranges(lengths.cumsum() // FLOAT_BYTES - heights, heights)
    kinds, centred = np.where(is_potential, Kind.POTENTIAL, Kind.MEASUREMENT), np.repeat(is_potential, heights)
    rows, variances = np.delete(flat, last), np.where(centred, np.inf, flat[last])
    batch = dense_batch(nodes, kinds, heights, np.array(constants), sizes, members, rows, variances)
    return batch._replace(centres=np.where(centred, flat[last], 0.0))
