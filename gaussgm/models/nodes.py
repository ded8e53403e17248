"""The index from labels to positions, and from positions to rows of h and J."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, Sparse, block_entries, gather_runs, pointers, ranges, run_numbers
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import as_labels, index_labels


def unknown(label: Any) -> KeyError:
    return KeyError(f"no node is labelled {label!r}")


class Nodes:
    """Immutable labels and dimensions. Node i owns rows offsets[i]..offsets[i + 1].

    Default labels are a `range`, which costs nothing however long it is.
    """

    def __init__(self, labels: Sequence[Hashable], dims: Any = 1) -> None:
        self.labels = labels
        self.dims: Ints = np.broadcast_to(np.asarray(dims, np.int64), len(labels))
        self.offsets: Ints = np.arange(len(labels) + 1) * dims if isinstance(dims, int) else pointers(self.dims)
        self.size = int(self.offsets[-1])
        self.all_scalar = self.size == len(labels)

    @classmethod
    def checked(cls, size: int, labels: Any, dims: Any) -> "Nodes":
        """From users' `labels` and `dims`, for a matrix with `size` rows."""
        if dims is None or np.ndim(dims) == 0:
            dims = 1 if dims is None else checks.as_count(dims, "dims", 1)
            count, total = size // dims, size // dims * dims
        else:
            dims = np.array(dims)
            if dims.ndim != 1 or (
                dims.size and (dims.dtype.kind not in "iu" or not 1 <= dims.min() <= dims.max() <= size)
            ):
                raise ModelError(f"dims must be a list of whole numbers from 1 to {size}, one for each node")
            count, total = len(dims), int(dims.sum())
        if total != size:
            raise ModelError(f"dims cover {total} rows; expected {size}, the size of the matrix")
        if labels is None:
            return cls(range(count), dims)
        labels = as_labels(labels, "labels")
        if len(labels) != count:
            raise ModelError(f"labels has {len(labels)} entries; expected {count}, one for each node (see dims=)")
        nodes = cls(labels, dims)
        _ = nodes._positions  # indexing the labels refuses any that repeat
        return nodes

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return index_labels(self.labels, "labels")

    @cached_property
    def owner(self) -> Ints:
        """The node of each row."""
        return run_numbers(self.offsets)

    @cached_property
    def block_offsets(self) -> Ints:
        """Where each node's square block starts, when they are stored one after another."""
        return self.offsets if self.all_scalar else pointers(self.dims**2)

    def block_entries(self) -> tuple[Ints, Ints]:
        """The row and column in J of each entry of those blocks."""
        return block_entries(self.offsets[:-1], self.dims, self.offsets[:-1], self.dims)

    def block(self, blocks: Floats, position: int) -> Floats:
        dim, start = self.dims[position], self.block_offsets[position]
        return blocks[start : start + dim * dim].reshape(dim, dim)

    def block_diagonal(self, blocks: Floats) -> Sparse:
        """Those blocks as a sparse matrix."""
        columns = ranges(self.offsets[self.owner], self.dims[self.owner])
        matrix = sparse.csr_array((blocks.copy(), columns, pointers(self.dims[self.owner])), (self.size, self.size))
        return checks.canonical(matrix)

    def block_diagonals(self, blocks: Floats) -> Floats:
        if self.all_scalar:
            return blocks
        within = np.arange(self.size) - self.offsets[self.owner]
        return blocks[self.block_offsets[self.owner] + within * (self.dims[self.owner] + 1)]

    def by_dimension(self) -> Iterable[tuple[Ints, Ints, Ints]]:
        """For each dimension d: its nodes, their rows (count, d), and their block entries (count, d, d)."""
        for dim in np.unique(self.dims).tolist():
            chosen = np.flatnonzero(self.dims == dim)
            entries = self.block_offsets[chosen, None, None] + np.arange(dim * dim).reshape(dim, dim)
            yield chosen, self.offsets[chosen, None] + np.arange(dim), entries

    def find(self, label: Any) -> int | None:
        try:
            if isinstance(self.labels, range):
                position = hash(label)  # what equals a small whole number hashes to it
                return position if 0 <= position < len(self.labels) and label == position else None
            return self._positions.get(label)
        except TypeError:
            return None

    def position(self, label: Any) -> int:
        position = self.find(label)
        if position is None:
            raise unknown(label)
        return position

    def positions(self, labels: Any, name: str, *, distinct: bool = True) -> Ints:
        """For a list of labels, or one label."""
        single = self.find(labels) is not None or isinstance(labels, str) or not isinstance(labels, Iterable)
        labels = [labels] if single else as_labels(labels, name)
        found = np.array(labels) if isinstance(self.labels, range) and set(map(type, labels)) == {int} else None
        if found is None or found.min() < 0 or found.max() >= len(self):
            found = np.fromiter(map(self.position, labels), np.int64, len(labels))
        if distinct:
            index_labels(labels, name)
        return found

    def labels_at(self, positions: Ints) -> list[Hashable]:
        chosen: list[Any] = positions.tolist()
        return chosen if isinstance(self.labels, range) else list(map(self.labels.__getitem__, chosen))

    def span(self, position: int) -> slice:
        return slice(self.offsets[position], self.offsets[position + 1])

    def rows(self, positions: Ints) -> Ints:
        return positions if self.all_scalar else gather_runs(self.offsets, positions)

    def take(self, positions: Ints) -> "Nodes":
        return Nodes(self.labels_at(positions), self.dims[positions])

    def others(self, positions: Ints) -> Ints:
        return np.delete(np.arange(len(self)), positions)

    def describe_row(self, row: int) -> str:
        position = self.owner[row]
        label = repr(self.labels[position])
        return label if self.dims[position] == 1 else f"{label}[{row - self.offsets[position]}]"
