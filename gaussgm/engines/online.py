"""A factor graph that stays solved.

Its store of factors is the truth, and its tree is a cache. A call takes the tree away while it works on it, and puts it
back when it is whole again. So after Ctrl-C there is no tree, rather than a broken one, and the next call builds it.
"""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gaussgm.core.errors import GaussGMError, ModelError, NotPositiveDefiniteError
from gaussgm.core.types import Label, Labels
from gaussgm.engines.exact import ExactMarginals, exact
from gaussgm.engines.online_tree import FactorTree
from gaussgm.gaussian import Gaussian
from gaussgm.models import factor_operations
from gaussgm.models.batches import Batch
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.graphs import FactorGraph, GaussianGraph
from gaussgm.models.singles import EXACT, FORM, POTENTIAL, Single
from gaussgm.sparse.cliques.tree import InDoubt

R = TypeVar("R")


class OnlineFactorGraph(FactorGraph):
    """A `FactorGraph` that stays solved: `live[label]` is the exact marginal, after any change.

    A read costs what the changes before it touched, rather than the whole model. A variable that nothing determines
    yet raises only when it is read. A constraint that contradicts the others is refused when it is added.

    Args:
        graph: A model to start from, which is copied.

    Examples:
        >>> live = OnlineFactorGraph()
        >>> live.add_variables(["a", "b"])
        >>> live.add_prior("a", 0.0, cov=1.0)
        'f0'
        >>> live.add_measurement({"a": -1, "b": 1}, 2.0, cov=0.5)
        'f1'
        >>> live.forget("a")
        >>> live["b"]
        Gaussian(mean=[2.], cov=[[1.5]])
    """

    def __init__(self, graph: FactorGraph | GaussianGraph | None = None) -> None:
        self._lock = threading.RLock()  # reading changes the tree, and several threads may read
        super().__init__()
        if graph is None:
            return
        if not isinstance(graph, FactorGraph | GaussianGraph):
            raise ModelError(f"graph is a {type(graph).__name__}; expected a FactorGraph or a GaussianGraph")
        self._hold((graph if isinstance(graph, FactorGraph) else graph.to_factors())._store.copy())
        if self._rows().exact.any():
            self._require_consistent(self.factors)

    def _hold(self, store: FactorStore) -> None:
        self._tree: FactorTree | None = None
        self._whole: tuple[FactorRows, ExactMarginals] | None = None
        self._layers = 0
        super()._hold(store)

    def __getstate__(self) -> FactorStore:
        return self._store.copy()

    def __setstate__(self, store: FactorStore) -> None:
        self._lock = threading.RLock()
        self._hold(store)

    def _ask(self, question: Callable[..., R], *arguments: Any) -> R:
        tree, self._tree = self._tree, None
        tree = tree or FactorTree(self._store, self._layers)
        tree.enter_variables()
        while True:
            try:
                answer = question(tree, *arguments)
            except InDoubt as doubt:
                self._layers = doubt.layers
                tree, earlier = FactorTree(self._store, doubt.layers), tree
                tree.take_lows(earlier)
                continue
            except GaussGMError:
                self._tree = tree
                raise
            self._tree = tree
            return answer

    # Changes

    def _append(self, name: Hashable, factor: Single) -> None:
        with self._lock:
            tree, self._tree = self._tree, None
            try:
                self._store.append(name, factor)
                if tree:
                    tree.append(name, factor)
                self._tree = tree
                if factor[FORM] == EXACT:
                    self._require_consistent([name])
            except BaseException as error:
                self._take_back([name], name, error)
                raise

    def _extend(self, names: Sequence[Hashable], batch: Batch, groups: Mapping[Hashable, int]) -> None:
        with self._lock:
            self._store.require_unused(names)
            tree, self._tree = self._tree, None
            try:
                self._store.extend(names, batch, groups)
                if tree:
                    tree.extend(self._store.nodes(), names, batch)
                self._tree = tree
                if not batch.variances.all():
                    self._require_consistent(names)
            except BaseException as error:
                self._take_back(names, next(iter(groups or names)), error)
                raise

    def _take_back(self, names: Sequence[Hashable], group: Hashable, cause: BaseException) -> None:
        self._tree = self._tree if isinstance(cause, GaussGMError) else None
        self._remove(names, group)

    def _remove(self, names: Sequence[Hashable], group: Hashable) -> None:
        with self._lock:
            tree, self._tree = self._tree, None
            if tree:
                tree.remove(names)
            self._store.remove(names, group)
            self._tree = tree

    def _require_consistent(self, names: Sequence[Hashable]) -> None:
        """Of the latest factors, some of whose rows are exact."""
        if self._tree and not self._tree.layers:
            self._tree = None
        if self._ask(FactorTree.contradicts, names) or (self._tree and self._tree.wide):
            self._require_agreement()

    def _require_agreement(self) -> None:
        """`exact` has the last word, and names every factor that takes part."""
        try:
            self._solved_whole()
        except NotPositiveDefiniteError:
            factor_operations.require_agreement(self._rows())

    def forget(self, labels: Label | Labels) -> None:
        """Marginalise variables out, in place. What is known of the others, and `log_evidence`, do not change.

        Their factors give way to new ones over their neighbours, named ("marginal", 0), ("marginal", 1), ... Every
        other factor keeps its name. A variable that nothing determines is simply dropped.

        Args:
            labels: A label, or a list of labels.
        """
        with self._lock:
            tree = self._tree
            label = labels[0] if type(labels) is list and len(labels) == 1 else labels
            if tree and (type(label) is int or isinstance(label, Hashable)):
                self._tree = None
                pruned = tree.prune(label)
                self._tree = tree
                if pruned:
                    return
            labels = self._listed(labels, "labels")[0]
            if labels and not self._ask(self._forget_in_tree, labels):
                factors = self._rows()
                kept = factors.nodes.others(factors.nodes.positions(labels, "labels"))
                self._hold(self._store.copy(factor_operations.marginalised(factors, kept, proper=False)))

    def _forget_in_tree(self, tree: FactorTree, labels: list[Hashable]) -> bool:
        forgotten, store = tree.forget(labels), self._store
        if forgotten is None:
            return False
        (names, leftovers), made, constant = forgotten, {}, store.constant
        for scope, leftover in leftovers:
            constant += leftover.constant
            for factor in factor_operations.factors_left(leftover, scope):
                made[name := store.marginal_name()] = factor
                tree.append(name, factor)
                if leftover.lows is not None and factor[FORM] != POTENTIAL:
                    tree.set_lows(name, leftover.lows)
        store.replace(labels, names, made, constant)
        return True

    # Reading

    def _solved_whole(self) -> ExactMarginals:
        """For a model with a wide factor, which makes every change touch all of it."""
        factors = self._rows()
        if self._whole is None or self._whole[0] is not factors:
            self._whole = factors, exact(self, progress=False)
        return self._whole[1]

    def _solved_around(self, labels: list[Hashable]) -> ExactMarginals:
        """As `_solved_whole`, without any other variables that nothing determines yet."""
        factors, solve = self._rows(), self._solved_whole
        while True:
            try:
                return solve()
            except NotPositiveDefiniteError as error:
                if not (loose := [label for label in error.nodes if label not in labels]):
                    raise
            kept = factors.nodes.others(factors.nodes.positions(loose, "labels"))
            factors = factor_operations.marginalised(factors, kept, proper=False)
            solve = partial(exact, FactorGraph._of(factors), progress=False)

    def _read(self, tree: FactorTree, labels: list[Hashable], size: int) -> Gaussian:
        return self._solved_around(labels).joint(labels) if tree.wide else tree.read(labels, size)

    def __getitem__(self, label: Label) -> Gaussian:
        """The marginal of a variable.

        Raises:
            NotPositiveDefiniteError: If nothing determines it yet.
        """
        with self._lock:
            size, tree = self.dim(label), self._tree
            if tree and not tree.wide:
                self._tree = None
                law = tree.read_quickly(label, size)
                self._tree = tree
                if law:
                    return law
            return self._ask(self._read, [label], size)

    def joint(self, labels: Labels) -> Gaussian:
        """The joint law of these variables, stacked in the order given.

        Raises:
            NotPositiveDefiniteError: If any of them is not determined yet.
        """
        with self._lock:
            labels, size = self._listed(labels, "labels")
            return self._ask(self._read, labels, size) if labels else Gaussian._of((np.zeros(0), np.zeros((0, 0))))

    def _evidence(self, tree: FactorTree) -> float:
        if tree.wide:
            return self._solved_whole().log_evidence
        return tree.log_evidence() + self._store.constant

    @property
    def log_evidence(self) -> float:
        """The log of the integral of all the factors, those that were forgotten included.

        Raises:
            NotPositiveDefiniteError: If any variable is not determined yet.
        """
        with self._lock:
            return self._ask(self._evidence)
