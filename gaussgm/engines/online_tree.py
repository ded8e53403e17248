"""A clique tree that knows a factor graph's labels and names."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from gaussgm.core.arrays import Floats, Ints, gather_runs, pointers
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.models import pieces
from gaussgm.models.batches import Batch, Single, are_priors
from gaussgm.models.factor_operations import not_definite
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import out_of_range
from gaussgm.sparse.cliques.tree import CliqueTree, Indefinite, Leftover, Undetermined


class FactorTree:
    """The tree of some factors, which is told of each change to them.

    Attributes:
        wide: The variables of each factor that is left out, because it would make the whole tree one front.
        priors: The names of the sparse and intrinsic priors.
    """

    def __init__(self, factors: FactorRows, layers: int) -> None:
        self.cliques = CliqueTree(layers=max(layers, pieces.least_layers(factors.batch)))
        self.wide: dict[Hashable, set[Hashable]] = {}
        self.priors: set[Hashable] = set()
        self._numbers: dict[Hashable, int] = {}
        self._labels: dict[int, Hashable] = {}
        self._pieces: dict[Hashable, int | list[int]] = {}
        self._names: dict[int, Hashable] = {}
        self._has_split = False
        self.add_variables(factors.nodes.labels, factors.nodes.dims)
        self.extend(factors.nodes, list(factors.names), factors.batch)

    def take_lows(self, earlier: "FactorTree") -> None:
        """Of the factors that forgetting made, which the store has only as floats."""
        for name, piece in earlier._pieces.items() if earlier.cliques.layers else ():
            if isinstance(piece, int) and (lows := earlier.cliques.lows(piece)).any():
                self.set_lows(name, lows)

    def set_lows(self, name: Hashable, lows: Floats) -> None:
        if isinstance(piece := self._pieces.get(name), int):
            self.cliques.lows(piece)[:] = lows

    def add_variable(self, label: Hashable, dim: int) -> None:
        number = self._numbers[label] = self.cliques.add_variable(dim)
        self._labels[number] = label

    def add_variables(self, labels: Sequence[Hashable], dims: Ints) -> None:
        numbers = self.cliques.add_variables(dims).tolist()
        self._numbers.update(zip(labels, numbers))
        self._labels.update(zip(numbers, labels))

    def append(self, name: Hashable, factor: Single) -> None:
        height, given = factor.height, factor.numbers
        if len(given) > pieces.WIDE and pieces.is_wide(height, len(given) // height - 2):
            self.wide[name] = set(factor.labels)
            return
        scope = map(self._numbers.__getitem__, factor.labels)
        piece = self._pieces[name] = self.cliques.add_piece(scope, height, given, factor.is_potential, factor.constant)
        self._names[piece] = name

    def extend(self, nodes: Nodes, names: Sequence[Hashable], batch: Batch) -> None:
        if not names:
            return
        self.priors.update(names[k] for k in np.flatnonzero(are_priors(batch)).tolist())
        parts, owners = pieces.split(nodes, batch)
        wide = np.unique(owners[pieces.is_wide(parts.heights, pieces.column_counts(nodes, parts))])
        if len(wide):
            starts, kept = pointers(batch.scope_sizes), np.flatnonzero(~np.isin(owners, wide))
            for k in wide.tolist():
                self.wide[names[k]] = set(nodes.labels_at(batch.scopes[gather_runs(starts, np.array([k]))]))
            parts, owners = parts.take(kept), owners[kept]
        numbers, used = np.zeros(len(nodes), np.int64), np.unique(parts.scopes)
        numbers[used] = list(map(self._numbers.__getitem__, nodes.labels_at(used)))
        planted = pieces.plant(self.cliques, nodes, numbers, parts).tolist()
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
        self.cliques.withdraw(self._unname(names))

    def contradicts(self, names: Sequence[Hashable]) -> bool:
        """Whether the exact rows of the earlier factors rule out these, which are the latest."""
        return any(self.cliques.contradicts(piece) for piece in self._pieces_of(names)[:1])

    def _failure(self, labels: Sequence[Hashable], *, indefinite: bool) -> NotPositiveDefiniteError:
        if indefinite or not labels:
            labels = [self._labels[v] for v in self.cliques.failed_variables().tolist()]
        return not_definite(list(labels), indefinite=indefinite)

    def read(self, labels: Sequence[Hashable], size: int) -> Floats:
        """The joint covariance, with the mean as a further row."""
        try:
            return self.cliques.read([self._numbers[label] for label in labels], size)
        except OverflowError:
            raise out_of_range("the means and variances") from None
        except (Undetermined, Indefinite) as error:
            raise self._failure(labels, indefinite=isinstance(error, Indefinite)) from None

    def log_evidence(self) -> float:
        try:
            return self.cliques.log_evidence()
        except (Undetermined, Indefinite) as error:
            raise self._failure((), indefinite=isinstance(error, Indefinite)) from None

    def prune(self, label: Hashable, store: FactorStore) -> bool:
        """Forget one variable here and in the store, if that takes no elimination."""
        pruned = None if self.wide or self._has_split else self.cliques.prune(self._numbers[label])
        if pruned is None:
            return False
        piece, gone, scope, height, numbers, constant = pruned
        names, name = [], store.marginal_name()
        for old in gone:
            names.append(old_name := self._names.pop(old))
            del self._pieces[old_name]
        del self._labels[self._numbers.pop(label)]
        self._pieces[name], self._names[piece] = piece, name
        factor = Single(tuple(map(self._labels.__getitem__, scope)), height, numbers, constant)
        store.replace((label,), names, {name: factor}, store.constant)
        return True

    def forget(self, labels: Sequence[Hashable]) -> tuple[list[Hashable], list[tuple[list[Hashable], Leftover]]] | None:
        """Drop variables and their factors. Returns the names of those, and what they leave over which variables.

        Returns None, and drops nothing, if one of the factors is a sparse prior, or not a single piece of the tree.
        """
        if self.wide and any(not scope.isdisjoint(labels) for scope in self.wide.values()):
            return None
        gone, cliques = [self._numbers[label] for label in labels], self.cliques
        leftovers = cliques.eliminate_first(gone)
        if any(leftover.indefinite for leftover in leftovers):
            raise self._failure((), indefinite=True)
        names = [self._names[piece] for leftover in leftovers for piece in cliques.pieces_under(leftover.front)]
        if any(isinstance(self._pieces[name], list) or name in self.priors for name in names):
            return None
        self._unname(names)
        cliques.drop(gone, leftovers)
        for label, number in zip(labels, gone):
            del self._numbers[label], self._labels[number]
        return names, [([self._labels[v] for v in leftover.scope], leftover) for leftover in leftovers]
