"""A clique tree that knows a factor graph's labels and names."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import filterfalse, islice

import numpy as np
from numpy import empty

from gaussgm.core.arrays import Floats, Ints, gather_runs, pointers
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.gaussian import Gaussian
from gaussgm.models import pieces
from gaussgm.models.batches import Batch, are_priors
from gaussgm.models.factor_operations import not_definite
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.nodes import Nodes
from gaussgm.models.singles import FLOAT_BYTES, NOISY, POTENTIAL, Single
from gaussgm.models.validity import out_of_range
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques import elimination, reading
from gaussgm.sparse.cliques.tree import SHORT_PATH, STEPS_A_CHANGE, CliqueTree, Leftover


class FactorTree(CliqueTree):
    """The tree of a store's factors, which is told of each change to them. It finds new variables by itself.

    Attributes:
        wide: The variables of each factor that is left out, because it would make the whole tree one front.
        priors: The names of the sparse and intrinsic priors.
    """

    def __init__(self, store: FactorStore, layers: int) -> None:
        self._store, factors = store, store.rows()
        super().__init__(layers=max(layers, pieces.least_layers(factors.batch)))
        self.wide: dict[Hashable, set[Hashable]] = {}
        self.priors: set[Hashable] = set()
        self._number_of: dict[Hashable, int] = {}
        self._labels: dict[int, Hashable] = {}
        self._pieces: dict[Hashable, int | list[int]] = {}
        self._names: dict[int, Hashable] = {}
        self._has_split = False
        self._enter_all(factors.nodes.labels, factors.nodes.dims)
        self.extend(factors.nodes, list(factors.names), factors.batch)

    def take_lows(self, earlier: "FactorTree") -> None:
        """Of the factors that forgetting made, which the store has only as floats."""
        for name, piece in earlier._pieces.items() if earlier.layers else ():
            if isinstance(piece, int) and (lows := earlier._lows(piece)).any():
                self.set_lows(name, lows)

    def set_lows(self, name: Hashable, lows: Floats) -> None:
        if isinstance(piece := self._pieces.get(name), int):
            self._lows(piece)[:] = lows

    def _enter(self, label: Hashable) -> int:
        v = self._number_of[label] = self._free.pop() if self._free else self._claim(1)
        dim = self._variable[v, b.DIM] = self._store.dims[label]
        self._labels[v] = label
        self._size += dim
        return v

    def enter_variables(self) -> None:
        """Number those that have been added to the store, and that no factor has named yet."""
        dims = self._store.dims
        if missing := len(dims) - len(self._number_of):
            labels = list(islice(filterfalse(self._number_of.__contains__, reversed(dims)), missing))[::-1]
            self._enter_all(labels, np.array([dims[label] for label in labels]))

    def _enter_all(self, labels: Sequence[Hashable], dims: Ints) -> None:
        numbers = self.number_variables(dims).tolist()
        self._number_of.update(zip(labels, numbers))
        self._labels.update(zip(numbers, labels))

    def append(self, name: Hashable, factor: Single) -> None:
        labels, height, given, constant, form = factor
        if len(given) > pieces.WIDE and pieces.is_wide(height, len(given) // FLOAT_BYTES // height - 2):
            self.wide[name] = set(labels)
            return
        count = 0
        for label in labels:  # quicker than making an array of them
            self._variable[count, b.ASKED] = self._number_of.get(label) or self._enter(label)
            count += 1
        add, is_potential = b.add_piece.for_work(len(given)), form == POTENTIAL
        while not (piece := add(self._cells, self._numbers, self._variables, count, height, given, is_potential)):
            self._grow()
        if constant:
            self._numbers[piece + b.EVIDENCE] = constant
        self._pieces[name], self._names[piece] = piece, name

    def extend(self, nodes: Nodes, names: Sequence[Hashable], batch: Batch) -> None:
        if not names:
            return
        self.enter_variables()
        self.priors.update(names[k] for k in np.flatnonzero(are_priors(batch)).tolist())
        parts, owners = pieces.split(nodes, batch)
        wide = np.unique(owners[pieces.is_wide(parts.heights, pieces.column_counts(nodes, parts))])
        if len(wide):
            starts, kept = pointers(batch.scope_sizes), np.flatnonzero(~np.isin(owners, wide))
            for k in wide.tolist():
                self.wide[names[k]] = set(nodes.labels_at(batch.scopes[gather_runs(starts, np.array([k]))]))
            parts, owners = parts.take(kept), owners[kept]
        numbers, used = np.zeros(len(nodes), np.int64), np.unique(parts.scopes)
        numbers[used] = list(map(self._number_of.__getitem__, nodes.labels_at(used)))
        planted = pieces.plant(self, nodes, numbers, parts).tolist()
        named = list(map(names.__getitem__, owners.tolist()))
        self._names.update(zip(planted, named))
        self._pieces.update(zip(named, planted))
        counts = np.bincount(owners, minlength=len(names))
        starts = pointers(counts)
        for k in np.flatnonzero(counts > 1).tolist():
            self._pieces[names[k]], self._has_split = planted[starts[k] : starts[k + 1]], True

    def _pieces_of(self, names: Iterable[Hashable]) -> list[int]:
        held = [self._pieces[name] for name in names if name not in self.wide]
        return [piece for own in held for piece in ([own] if isinstance(own, int) else own)]

    def _unname(self, names: Iterable[Hashable]) -> list[int]:
        blocks = self._pieces_of(names)
        for piece in blocks:
            del self._names[piece]
        for name in names:
            del (self.wide if name in self.wide else self._pieces)[name]
            self.priors.discard(name)
        return blocks

    def remove(self, names: Sequence[Hashable]) -> None:
        self._withdraw(self._unname(names))

    def contradicts(self, names: Sequence[Hashable]) -> bool:
        """Whether the exact rows of the earlier factors rule out these, which are the latest."""
        self._cell[b.CONTRADICTED] = 0
        self._solve()
        return any(self._cell[b.CONTRADICTED] >= self._cell[piece + b.SERIAL] for piece in self._pieces_of(names)[:1])

    def _failure(self, labels: Sequence[Hashable], *, indefinite: bool) -> NotPositiveDefiniteError:
        if indefinite or not labels:
            labels = [self._labels[v] for v in self.failed_variables().tolist()]
        return not_definite(list(labels), indefinite=indefinite)

    def read_quickly(self, label: Hashable, size: int) -> Gaussian | None:
        """If one call of the kernel is all that it takes, as it mostly is. Otherwise `read` goes on from here."""
        out, loose = empty((size + 1, size)), self._cell[b.LOOSE_VARIABLES]
        self._variable[0, b.ASKED] = self._number_of.get(label, 0)  # 0 is no variable
        solve = reading.solve.for_work(STEPS_A_CHANGE * (loose + 1))
        fronts = solve(self._cells, self._numbers, self._variables, b.RECENT, 1, out, False)
        if 0 <= fronts <= SHORT_PATH:
            return Gaussian._of((out[size], out[:size]))
        if fronts == b.CROWDED:
            self._resolve(fronts, STEPS_A_CHANGE * loose)
        return None

    def read(self, labels: Sequence[Hashable], size: int) -> Gaussian:
        out, count = empty((size + 1, size)), len(labels)
        self._variables[:count, b.ASKED] = [self._number_of[label] for label in labels]
        fronts = self._solve(count, out)
        if not 0 <= fronts <= SHORT_PATH and (status := self._read_again(count, out, fronts)) < 0:
            if status == b.OVERFLOWED:
                raise out_of_range("the means and variances")
            raise self._failure(labels, indefinite=status == b.NOT_DEFINITE)
        return Gaussian._of((out[size], out[:size]))

    def log_evidence(self) -> float:
        self._solve()
        evidence, determined, indefinite = reading.totals.for_work(10)(self._cells, self._numbers)
        if indefinite or determined < self._size:
            raise self._failure((), indefinite=indefinite > 0)
        return float(evidence)

    def prune(self, label: Hashable) -> bool:
        """Forget one variable here and in the store, if it is at a leaf, as the oldest of a sliding window is."""
        if self.layers or self.wide or self._has_split:
            return False
        v, prune = self._number_of.get(label, 0), elimination.prune.for_work(STEPS_A_CHANGE)  # 0 is no variable
        piece, middle, last, height, start, end, constant = prune(self._cells, self._numbers, self._variables, v)
        if not piece:
            return False
        names, labels, store = [], [], self._store
        for old in self._cell[b.PRUNED : middle]:
            names.append(name := self._names.pop(old))
            del self._pieces[name]
        for kept in self._cell[middle:last]:
            labels.append(self._labels[kept])
        del self._number_of[label], self._labels[v]
        name = self._names[piece] = store.marginal_name()
        self._pieces[name] = piece
        self._size -= store.dims[label]
        self._free.append(v)
        store.fold(label, names, name, (labels, height, bytearray(self._number[start:end]), constant, NOISY))
        return True

    def forget(self, labels: Sequence[Hashable]) -> tuple[list[Hashable], list[tuple[list[Hashable], Leftover]]] | None:
        """Drop variables and their factors. Returns the names of those, and what they leave over which variables.

        Returns None, and drops nothing, if one of the factors is a sparse prior, or not a single piece of the tree.
        """
        if self.wide and any(not scope.isdisjoint(labels) for scope in self.wide.values()):
            return None
        gone = [self._number_of[label] for label in labels]
        leftovers = self.eliminate_first(gone)
        if any(leftover.indefinite for leftover in leftovers):
            raise self._failure((), indefinite=True)
        names = [self._names[piece] for leftover in leftovers for piece in self._pieces_under(leftover.front)]
        if any(isinstance(self._pieces[name], list) or name in self.priors for name in names):
            return None
        self._unname(names)
        self._drop(gone, leftovers)
        for label, number in zip(labels, gone):
            del self._number_of[label], self._labels[number]
        return names, [([self._labels[v] for v in leftover.scope], leftover) for leftover in leftovers]
