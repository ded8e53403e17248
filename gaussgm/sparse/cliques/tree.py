"""The clique tree's arrays, and the calls that drive its kernels. Variables and pieces are known by number."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.dense import pairs
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques import careful, elimination, planning, potentials, reading

# A variable with no components, for rows that have no entries.
NOTHING = 1
# What a change costs each kernel when it runs as Python.
STEPS_A_CHANGE = 300
# Reading through this many fronts is quick. Once longer paths have been walked several times over, for about what
# eliminating one costs, the variables that were read move to the root.
SHORT_PATH, WALKS_BEFORE_MOVING = 32, 8
# A leaf with more pieces than this is forgotten in the general way.
PRUNED_PIECES = 15


class InDoubt(Exception):
    """The tree cannot tell a pivot from rounding, and is of no further use. One with these `layers` can."""

    def __init__(self, layers: int) -> None:
        self.layers = layers


class TooLarge(Exception):
    """The tree would outgrow its limit."""


class Undetermined(Exception):
    """Nothing determines a variable that was read."""


class Indefinite(Exception):
    """The potentials make the model no distribution."""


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
    """Changes only mark the tree. `update` eliminates afresh what they touched.

    Args:
        layers: 0 to work in floats, which serve mild models. See `careful` for the others.
        limit: On the numbers that it may hold.
    """

    def __init__(self, *, layers: int, limit: float = np.inf) -> None:
        self.layers, self.size, self._limit = layers, 0, limit
        self._hold(np.zeros(4 * b.FIRST_BLOCK, np.int64))
        self._cells[b.END], self._cells[b.LAYERS] = b.FIRST_BLOCK, layers
        self._hold_variables(np.zeros((64, b.VARIABLE_FIELDS), np.int64))
        self._unused, self._free = NOTHING + 1, list[int]()
        self._changes = self._walked = 0
        self._gone = np.zeros(PRUNED_PIECES, np.int64)
        self._eliminate = careful.eliminate_carefully if layers else elimination.eliminate

    def _hold(self, cells: Ints) -> None:
        self._cells, self._numbers = cells, cells.view(np.float64)
        self._cell = cells.data  # gives Python's own integers, and is quicker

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

    def add_variable(self, dim: int) -> int:
        v = self._free.pop() if self._free else self._claim(1)
        self._variable[v, b.DIM] = dim
        self.size += dim
        return v

    def add_variables(self, dims: Ints) -> Ints:
        reused = [self._free.pop() for _ in range(min(len(dims), len(self._free)))]
        first = self._claim(len(dims) - len(reused))
        numbers = np.append(np.array(reused, np.int64), np.arange(first, self._unused))
        self._variables[numbers, b.DIM] = dims
        self.size += int(dims.sum())
        return numbers

    def _list(self, chosen: Iterable[int]) -> int:
        """Hand variables to a kernel, which is quicker than making an array of them. Returns their count."""
        count = 0
        for v in chosen:
            self._variable[count, b.LIST] = v
            count += 1
        return count

    def add_piece(self, scope: Iterable[int], height: int, given: Floats, is_potential: bool, constant: float) -> int:
        """Add [A z] and then its variances, or [J h] and then its centre."""
        add, count = b.add_piece.for_work(len(given)), self._list(scope)
        while not (piece := add(self._cells, self._numbers, self._variables, count, height, given, is_potential)):
            self._grow()
        if constant:
            self._numbers[piece + b.EVIDENCE] = constant
        if is_potential:
            self._eliminate = potentials.eliminate_with_potentials
        self._changes += 1
        return piece

    def add_pieces(
        self, scopes: Ints, rows: Floats, extra: Floats, starts: Ints, is_potential: Ints, constants: Floats
    ) -> Ints:
        """As `add_piece`, from flat arrays. `starts[k]` says where the k-th begins in the first three."""
        add, pieces = b.add_pieces.for_work(len(rows) + 30 * len(constants)), -is_potential.astype(np.int64)
        while len(pieces) and pieces[-1] <= 0:
            add(self._cells, self._numbers, self._variables, scopes, rows, extra, starts, pieces)
            if pieces[-1] <= 0:
                self._grow()
        self._numbers[pieces + b.EVIDENCE] = constants
        if is_potential.any():
            self._eliminate = potentials.eliminate_with_potentials
        self._changes += len(pieces)
        return pieces

    def withdraw(self, blocks: list[int]) -> None:
        b.withdraw.for_work(len(blocks))(self._cells, np.array(blocks, np.int64))
        self._changes += len(blocks)

    def _touch(self, chosen: Ints, tier: int) -> None:
        b.touch.for_work(5 * len(chosen))(self._cells, self._variables, chosen, tier)
        self._changes += len(chosen)

    def update(self, last_tier: int = b.RECENT) -> None:
        steps, variables = STEPS_A_CHANGE * self._changes, self._variables
        if not steps:
            return
        if not self.layers and self._eliminate is not elimination.eliminate:
            raise InDoubt(1)
        while status := planning.plan.for_work(steps)(self._cells, variables, last_tier):
            if status == b.NO_ROOM:
                self._grow()
            while status == b.CROWDED and planning.bundle.for_work(steps)(self._cells, variables):
                self._grow()
        steps = self._cell[b.WORK]
        while status := self._eliminate.for_work(steps)(self._cells, self._numbers, variables):
            if status == b.IN_DOUBT:
                raise InDoubt(careful.WITNESSED if self.layers else 1)
            if status == b.NO_ROOM:
                self._grow()
        self._changes = self._walked = 0

    def contradicts(self, piece: int) -> bool:
        """Update, and say whether the exact rows before this piece rule out any from it on."""
        self._cells[b.CONTRADICTED] = 0
        self.update()
        return self._cell[b.CONTRADICTED] >= self._cell[piece + b.SERIAL]

    def read(self, wanted: list[int], size: int) -> Floats:
        """The covariance of these variables, which have `size` components, with their mean as a further row."""
        self.update()
        out, trusting = np.empty((size + 1, size)), False
        while True:
            read = reading.read.for_work(STEPS_A_CHANGE * size)
            fronts = read(self._cells, self._numbers, self._variables, self._list(wanted), out, trusting)
            if 0 <= fronts <= SHORT_PATH:
                return out
            if fronts == b.NO_ROOM:
                self._grow()
                continue
            if fronts == b.OVERFLOWED:
                raise OverflowError
            if fronts in (b.UNDETERMINED, b.NOT_DEFINITE):
                raise Undetermined if fronts == b.UNDETERMINED else Indefinite
            self._walked += max(fronts - SHORT_PATH, 0)
            if fronts != b.IN_DOUBT and (trusting or len(wanted) > 2 or self._walked < WALKS_BEFORE_MOVING * fronts):
                return out
            # At the root, nothing has to cancel for a variable to be read.
            self._touch(np.array(wanted), b.RECENT)
            self.update()
            trusting = True

    def log_evidence(self) -> float:
        self.update()
        evidence, determined, indefinite = reading.totals.for_work(10)(self._cells, self._numbers)
        if indefinite or determined < self.size:
            raise Indefinite if indefinite else Undetermined
        return float(evidence)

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
        self.update(b.GONE if only else b.RECENT)
        return [
            self._leftover(front)
            for front in dict.fromkeys(self._variables[chosen, b.FRONT].tolist())
            if b.is_leftover(self._cells, front)
        ]

    def prune(self, v: int) -> tuple[int, list[int], list[int], int, Floats, float] | None:
        """Forget a variable at a leaf, as the oldest of a sliding window is, with no elimination. None if it is not.

        Returns:
            The new piece, the pieces that it replaces, and then what `add_piece` would take for it.
        """
        if self.layers:
            return None
        numbers, dim = self._numbers, self._variable[v, b.DIM]
        prune = elimination.prune.for_work(STEPS_A_CHANGE)
        piece, count, height, start, end, constant = prune(self._cells, numbers, self._variables, v, self._gone)
        if not piece:
            return None
        self.size -= dim
        self._free.append(v)
        return piece, self._gone.tolist()[:count], self._members(piece), height, numbers[start:end].copy(), constant

    def lows(self, piece: int) -> Floats:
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

    def pieces_under(self, front: int) -> Iterator[int]:
        cell, waiting = self._cell, [front]
        while waiting:
            child = cell[waiting.pop() + b.CHILD]
            while child:
                if cell[child + b.SERIAL]:
                    yield child
                else:
                    waiting.append(child)
                child = cell[child + b.SIBLING]

    def drop(self, gone: list[int], leftovers: list[Leftover]) -> None:
        """Remove variables that have just been eliminated first, with their pieces."""
        self.withdraw([leftover.front for leftover in leftovers])
        for v in gone:
            self.size -= int(self._variables[v, b.DIM])
            self._variables[v, b.DIM] = self._variables[v, b.FRONT] = 0
        self._free += gone
