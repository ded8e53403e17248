"""The clique tree's arrays, and the calls that drive its kernels. Variables and pieces are known by number."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.dense import pairs
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques import bundling, careful, potentials, reading

# A variable with no components, for rows that have no entries.
NOTHING = 1
# What a change costs each kernel when it runs as Python.
STEPS_A_CHANGE = 300
# Reading through this many fronts is quick. Once longer paths have been walked several times over, for about what
# eliminating one costs, the variables that were read move to the root.
SHORT_PATH, WALKS_BEFORE_MOVING = 32, 8
_NO_READING = np.empty((1, 0))


class InDoubt(Exception):
    """The tree cannot tell a pivot from rounding, and is of no further use. One with these `layers` can."""

    def __init__(self, layers: int) -> None:
        self.layers = layers


class TooLarge(Exception):
    """The tree would outgrow its limit."""


class Leftover(NamedTuple):
    """What eliminating one connected set of variables leaves."""

    front: int
    scope: list[int]
    rows: Floats  # [A z]
    lows: Floats | None  # their low parts
    variances: Floats
    potential: Floats | None  # [J h centre]
    constant: float
    determined: int  # how many of the eliminated components were
    indefinite: bool


def _without_rounding(J: Floats, W: Floats) -> Floats:
    """From the upper triangles of J and its weights. J becomes flat along directions where only rounding is left.

    Elsewhere it is lowered in its last bits, lest rounding make a singular model definite once other factors join it.
    """
    J, W = (np.triu(upper) + np.triu(upper, 1).T for upper in (J - ROUNDING * W, W))
    roots = np.sqrt(np.where(W.diagonal() > 0, W.diagonal(), 1.0))
    units = np.outer(roots, roots)
    values, vectors = np.linalg.eigh(J / units)
    real = np.abs(values) > CANCELLED * np.maximum((W / units @ vectors * vectors).sum(0), 1.0)
    if real.sum() >= np.count_nonzero(J.any(0)):
        return np.asarray(J)
    half = (vectors[:, real] * values[real]) @ vectors[:, real].T * units / 2
    return np.asarray(half + half.T)


class CliqueTree:
    """Changes only mark the tree. `_solve` eliminates afresh what they touched.

    Args:
        layers: 0 to work in floats, which serve mild models. See `careful` for the others.
        limit: On the numbers that it may hold.
    """

    def __init__(self, *, layers: int, limit: float = np.inf) -> None:
        self.layers, self._limit, self._walked = layers, limit, 0
        self._hold(np.zeros(4 * b.FIRST_BLOCK, np.int64))
        self._cells[b.END], self._cells[b.LAYERS] = b.FIRST_BLOCK, layers
        self._hold_variables(np.zeros((64, b.VARIABLE_FIELDS), np.int64))
        self._unused, self._free, self._size = NOTHING + 1, list[int](), 0

    def _hold(self, cells: Ints) -> None:
        self._cells, self._numbers = cells, cells.view(np.float64)
        self._cell, self._number = cells.data, self._numbers.data  # these are quicker to index from Python

    def _hold_variables(self, variables: Ints) -> None:
        self._variables, self._variable = variables, variables.data

    def _grow(self) -> None:
        if len(self._cells) > self._limit:
            raise TooLarge
        cells, end = np.empty(2 * len(self._cells), np.int64), self._cell[b.END]
        cells[:end] = self._cells[:end]
        self._hold(cells)

    def _claim(self, count: int) -> int:
        first, self._unused = self._unused, self._unused + count
        if self._unused >= len(self._variables):
            self._hold_variables(np.pad(self._variables, ((0, self._unused), (0, 0))))
        return first

    def number_variables(self, dims: Ints) -> Ints:
        reused = [self._free.pop() for _ in range(min(len(dims), len(self._free)))]
        first = self._claim(len(dims) - len(reused))
        numbers = np.append(np.array(reused, np.int64), np.arange(first, self._unused))
        self._variables[numbers, b.DIM] = dims
        self._size += int(dims.sum())
        return numbers

    def add_pieces(
        self, scopes: Ints, rows: Floats, extra: Floats, starts: Ints, is_potential: Ints, constants: Floats
    ) -> Ints:
        """From flat arrays of [A z] and variances, or of [J h] and centres. `starts[k]` says where the k-th begins."""
        add, pieces = b.add_pieces.for_work(len(rows) + 30 * len(constants)), -is_potential.astype(np.int64)
        while len(pieces) and pieces[-1] <= 0:
            add(self._cells, self._numbers, self._variables, scopes, rows, extra, starts, pieces)
            if pieces[-1] <= 0:
                self._grow()
        self._numbers[pieces + b.EVIDENCE] = constants
        return pieces

    def _withdraw(self, blocks: list[int]) -> None:
        b.withdraw.for_work(len(blocks))(self._cells, np.array(blocks, np.int64))

    def _touch(self, chosen: Ints, tier: int) -> None:
        b.touch.for_work(5 * len(chosen))(self._cells, self._variables, chosen, tier)

    def _solve(self, wanted: int = 0, out: Floats = _NO_READING, trusting: bool = False, tier: int = b.RECENT) -> int:
        """Eliminate what has changed, and read the first `wanted` ASKED. Returns what `reading.read` does."""
        steps = STEPS_A_CHANGE * (self._cell[b.LOOSE_VARIABLES] + 1)
        while True:
            solve = reading.solve.for_work(steps)
            status = solve(self._cells, self._numbers, self._variables, tier, wanted, out, trusting)
            if status >= 0 or status < b.IN_DOUBT:
                return status
            self._resolve(status, steps)
            steps = max(steps, self._cell[b.WORK])

    def _resolve(self, status: int, steps: int) -> None:
        """Do what `reading.solve` stopped for."""
        if status == b.UNFILLED:
            fill = potentials.eliminate_carefully.for_work(self._cell[b.WORK])
            status = fill(self._cells, self._numbers, self._variables)
        if status == b.IN_DOUBT:
            raise InDoubt(careful.WITNESSED if self.layers else 1)
        if status == b.NO_ROOM:
            self._grow()
        while status == b.CROWDED and bundling.bundle.for_work(steps)(self._cells, self._variables):
            self._grow()

    def _read_again(self, wanted: int, out: Floats, fronts: int) -> int:
        """After a reading that was unsure, or that went through many fronts. Returns the status that then holds."""
        self._walked += max(fronts - SHORT_PATH, 0)
        if fronts != b.UNSURE and (fronts < 0 or wanted > 2 or self._walked < WALKS_BEFORE_MOVING * fronts):
            return fronts
        # At the root, nothing has to cancel for a variable to be read.
        self._touch(self._variables[:wanted, b.ASKED].copy(), b.RECENT)
        self._walked = 0
        return self._solve(wanted, out, trusting=True)

    def failed_variables(self) -> Ints:
        """Those with a pivot that is not definite, or else those with one that is not determined."""
        used = np.flatnonzero(self._variables[:, b.DIM])
        fronts, indefinite, undetermined = self._variables[used, b.FRONT], list[int](), list[int]()
        for front in np.unique(fronts[fronts > 0]).tolist():
            pivots = self._members(front)[: self._cell[front + b.PIVOTS]]
            owners = np.repeat(pivots, self._variables[pivots, b.DIM])
            variances = self._numbers[b.variances_start(self._cells, front) :][: len(owners)]
            indefinite += owners[variances < 0].tolist()
            undetermined += owners[variances == np.inf].tolist()
        return np.unique(np.array(indefinite or undetermined + used[fronts == 0].tolist(), np.int64))

    # Forgetting

    def _members(self, block: int) -> list[int]:
        start = block + b.HEADER
        return self._cell[start : start + b.MEMBER * self._cell[block + b.COUNT] : b.MEMBER].tolist()

    def eliminate_first(self, gone: list[int], *, only: bool = False) -> list[Leftover]:
        """Put these variables below all others. With `only` the others are left out, and the tree is of no more use."""
        chosen = np.array(gone)
        self._touch(chosen, b.GONE)
        self._cells[b.FORGETTING] = 1
        self._solve(tier=b.GONE if only else b.RECENT)
        return [
            self._leftover(front)
            for front in dict.fromkeys(self._variables[chosen, b.FRONT].tolist())
            if b.is_leftover(self._cells, front)
        ]

    def _lows(self, piece: int) -> Floats:
        """A view of the low parts of its rows, in a tree that has layers."""
        return b.rows_of(self._cells, self._numbers, piece)[:, self._cell[piece + b.SIZE] + 1 :]

    def _rows_left(self, front: int) -> tuple[Floats, Floats | None, Floats]:
        """Exact rows come first, at the scale that they were given."""
        cells, numbers, layers = self._cells, self._numbers, self.layers
        size, width = self._cell[front + b.SIZE], self._cell[front + b.WIDTH]
        variances = numbers[b.variances_start(cells, front) :][:size]
        said = width + np.flatnonzero(variances[width:] < np.inf)
        if not layers:
            return b.rows_of(cells, numbers, front)[said, width : size + 1], None, variances[said]
        long = careful.triangle_of(cells, numbers, front, 0)[:, width : size + 1]
        rows, lows, variances = long[2 * said], long[2 * said + 1], variances[said]
        if self._cell[front + b.EXACT]:
            said = width + np.flatnonzero(cells[careful.tail(cells, front, layers + 1) :][width:size] >= 0)
            long = careful.triangle_of(cells, numbers, front, layers)[:, width : size + 1]
            leads: Any = np.exp(numbers[careful.tail(cells, front, layers) + said, None])
            high, low = pairs.times((long[2 * said], long[2 * said + 1]), (leads, 0.0))
            rows, lows, variances = np.vstack([high, rows]), np.vstack([low, lows]), np.pad(variances, (len(said), 0))
        return rows, lows, variances

    def _leftover(self, front: int) -> Leftover:
        cell, potential = self._cell, None
        size, width = cell[front + b.SIZE], cell[front + b.WIDTH]
        if cell[front + b.POTENTIAL] and width < size:
            M = potentials.matrix_of(self._cells, self._numbers, front)[2 * width : 2 * size : 2]
            W = potentials.weights_of(self._cells, self._numbers, front)[:, width:]
            potential = np.column_stack([_without_rounding(M[:, width:size], W[1 + width :]), M[:, size], W[0]])
        scope, evidence = self._members(front)[cell[front + b.PIVOTS] :], float(self._numbers[front + b.EVIDENCE])
        counts = cell[front + b.DETERMINED], cell[front + b.INDEFINITE] > 0
        return Leftover(front, scope, *self._rows_left(front), potential, evidence, *counts)

    def _pieces_under(self, front: int) -> Iterator[int]:
        cell, waiting = self._cell, [front]
        while waiting:
            child = cell[waiting.pop() + b.CHILD]
            while child:
                if cell[child + b.SERIAL]:
                    yield child
                else:
                    waiting.append(child)
                child = cell[child + b.SIBLING]

    def _drop(self, gone: list[int], leftovers: list[Leftover]) -> None:
        """Remove variables that have just been eliminated first, with their pieces."""
        self._withdraw([leftover.front for leftover in leftovers])
        for v in gone:
            self._size -= int(self._variables[v, b.DIM])
            self._variables[v, b.DIM] = self._variables[v, b.FRONT] = 0
        self._free += gone
