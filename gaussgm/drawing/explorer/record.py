"""The numbers of the page, taken from the engine's iterates and written as text. The scripts compute none.

A *sum* is what a node knows at some moment: its own h and J, and the messages that it had then. With all of them it is
a belief. With one sender left out it is what the next message to that sender is made from. Each message lists its sums
and each sum its messages, so following them back from a belief spells out that node's computation tree.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.drawing import wording
from gaussgm.drawing.results import Network, belief_text, component_names
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.gaussian import Gaussian

Data: TypeAlias = dict[str, Any]  # a part of the page's JSON
Key: TypeAlias = tuple[Hashable, Hashable]  # a sender and a receiver
Input: TypeAlias = tuple[int, int]  # a message's number, and the iteration that sent it

DIGITS = 4
NOBODY = object()  # whom a belief leaves out. Anything that users can type might be a label.


def _cells(values: Floats) -> list[list[str]]:
    """A matrix, or a vector as a column."""
    return [[wording.number(value, DIGITS) for value in row] for row in values.reshape(len(values), -1).tolist()]


def _form(h: Floats, J: Floats) -> Data:
    return {"J": _cells(J), "h": _cells(h)}


def _both_forms(gaussian: Gaussian) -> Data:
    form = _form(gaussian.h, gaussian.J)
    if not (np.isfinite(gaussian.h).all() and (gaussian.J.diagonal() > 0).all()):
        return form | ({} if gaussian.h.any() or gaussian.J.any() else {"silent": True})
    try:
        pairs = zip(gaussian.mean.tolist(), gaussian.std.tolist())
        means = [[wording.number(mean, wording.digits_for(mean, std) + 1)] for mean, std in pairs]
        return form | {"mean": means, "cov": _cells(gaussian.cov)}
    except NotPositiveDefiniteError:
        return form


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"about {str(number)[0]}e{len(str(number)) - 1}"


class _Tree(NamedTuple):
    size: int | None  # its nodes, if they are known
    indefinite: bool


def _joined(trees: Sequence[_Tree]) -> _Tree:
    sizes = [tree.size for tree in trees]
    return _Tree(None if None in sizes else sum(filter(None, sizes)), any(tree.indefinite for tree in trees))


class Messages:
    """Each message's value at each iterate, and the sums that it was made from.

    Attributes:
        listed: The engine's messages into the nodes shown; then the replies of variables to factors.
        sums: Those that any message or belief is made from.
        beliefs: For each node, the number of its sum at each iterate.
    """

    def __init__(self, network: Network, start: BeliefMarginals) -> None:
        self._scene, self._senders, self._start = network.scene, network.senders, start
        self._place = {vertex.label: k for k, vertex in enumerate(self._scene.vertices)}
        self._keys = [(sender, node) for node, senders in self._senders.items() for sender in senders]
        self._number = {key: k for k, key in enumerate(self._keys)}
        self._own = {node: start._own(node) for node in self._senders}
        self._reads: list[list[Key]] = []  # for each message, the node and the sender left out of each of its sums
        self.listed = [self._described(sender, node) | self._rule(sender, node) for sender, node in self._keys]
        joining = {label for label, k in self._place.items() if len(self._scene.scopes().get(k, ())) > 1}
        replies = [(node, sender) for sender, node in self._keys if sender in joining]
        self._reply = {key: len(self.listed) + k for k, key in enumerate(replies)}
        self.listed += [self._described(*key) for key in replies]
        self.sums: list[Data] = []
        self.beliefs: list[list[int]] = [[] for _ in self._senders]
        self._before = self._now = start
        self._sum_numbers: dict[tuple[Key, tuple[Input, ...]], int] = {}
        self._trees: list[_Tree] = []  # below each sum
        self._last_sent = [0] * len(self._keys)

    def name(self, label: Hashable) -> str:
        if label not in self._place:
            return wording.joint_name(self._start._factor_names(label) or [label])
        vertex = self._scene.vertices[self._place[label]]
        return vertex.note if vertex.role == "factor" else vertex.text

    def _described(self, sender: Hashable, receiver: Hashable) -> Data:
        name = f"{self.name(sender)} \u2192 {self.name(receiver)}"
        return {"from": self._place.get(sender), "to": self._place[receiver], "name": name, "values": []}

    def _rule(self, sender: Hashable, receiver: Hashable) -> Data:
        """The blocks of the sender's potential, cut into the receiver's rows and the others."""
        self._reads.append([])
        if sender not in self._place:
            return {}
        labels, h, J = self._start._potential(sender, receiver)
        others, is_edge = [label for label in labels if label != receiver], sender in self._start
        if not self._senders.keys() >= set(others):
            return {}
        self._reads[-1] = [(node, receiver if is_edge else sender) for node in others]
        mine = np.repeat([label == receiver for label in labels], [self._own[label].dim for label in labels])
        rule: Data = {"gone": list(map(self.name, others))}
        if others:
            rule["across"] = _cells(J[mine][:, ~mine])
        if others and not is_edge:
            rule |= {key: _form(h[rows], J[rows][:, rows]) for key, rows in (("own", mine), ("others", ~mine))}
        return {"rule": rule}

    def _inputs(self, node: Hashable, without: Hashable) -> list[int]:
        return [self._number[sender, node] for sender in self._senders[node] if sender != without]

    def _below(self, k: int, sent: int) -> _Tree:
        made = self.listed[k]["values"][sent].get("sums", None if sent else [])
        return _Tree(None, False) if made is None else _joined([self._trees[number] for number in made])

    def _sum(self, node: Hashable, without: Hashable, inputs: tuple[Input, ...]) -> int:
        number = self._sum_numbers.setdefault(((node, without), inputs), len(self.sums))
        if number < len(self.sums):
            return number
        now = self._now
        total = now._times_own(
            node, {self._keys[k][0]: now if n == now.iterations else self._before for k, n in inputs}
        )
        entry: Data = {"node": self._place[node], "inputs": inputs, "total": _both_forms(total)}
        # In a Markov graph the sums are the pivots of the tree's J.
        negative = self._start._model.factors is None and "mean" not in entry["total"]
        self._trees.append(tree := _joined([_Tree(1, negative), *(self._below(*key) for key in inputs)]))
        entry |= {"negative": True} if negative else {}
        if without is NOBODY:
            entry |= {"size": tree.size and _count(tree.size), "indefinite": tree.indefinite}
        elif (node, without) in self._reply:
            entry["reply"] = self._reply[node, without]
        self.sums.append(entry)
        return number

    def own_forms(self) -> list[Data | None]:
        return [_form(own.h, own.J) if own.h.any() or own.J.any() else None for own in self._own.values()]

    def _turns(self, sent: list[Key] | None) -> dict[int, list[int]]:
        """When each message was sent within an iteration, last sends in order. One variable's factor is never news."""
        turns: dict[int, list[int]] = {}
        for turn, k in enumerate(map(self._number.get, self._keys if sent is None else sent)):
            if k is not None and (self._reads[k] or "rule" not in self.listed[k]):
                turns[k] = [*turns.pop(k, []), 0 if sent is None else turn]
        return turns

    def _explain(self, k: int, n: int, turns: dict[int, list[int]]) -> None:
        """Nothing is said of a message that read a value which was overwritten within the iteration."""
        turn, value = turns[k][-1], self.listed[k]["values"][n]
        value |= {"turn": 2 * turn + 1, "once": len(turns[k]) == 1}
        inputs = [self._inputs(*read) for read in self._reads[k]]
        if "rule" not in self.listed[k] or any(
            turns[j][0] < turn < turns[j][-1] for group in inputs for j in group if j in turns
        ):
            return
        value["sums"] = []
        for read, group in zip(self._reads[k], inputs):
            dated = tuple((j, n if j in turns and turns[j][-1] < turn else self._last_sent[j]) for j in group)
            value["sums"].append(number := self._sum(*read, dated))
            if read in self._reply:
                reply = self.sums[number]["total"] | {"sums": [number], "turn": 2 * turn}
                self.listed[self._reply[read]]["values"][n] = reply

    def add(self, iterate: BeliefMarginals) -> None:
        """A message that this iteration did not send has None for its value."""
        n, self._before, self._now = iterate.iterations, self._now, iterate
        turns = self._turns(iterate._sent()) if n else {}
        for message in self.listed:
            message["values"].append(None)
        for k in turns if n else range(len(self._keys)):
            self.listed[k]["values"][n] = _both_forms(iterate.message(*self._keys[k]))
        for k in turns:
            self._explain(k, n, turns)
        for k in turns:
            self._last_sent[k] = n
        for node, numbers in zip(self._senders, self.beliefs):
            numbers.append(self._sum(node, NOBODY, tuple((k, self._last_sent[k]) for k in self._inputs(node, NOBODY))))


def _plotted(value: float) -> float | None:
    return float(f"{value:.4g}") if abs(value) < 1e300 else None


def _mean_text(value: float, std: float) -> str:
    """To a ten-thousandth of a standard deviation, so that a column lines up wherever the origin is."""
    if not math.isfinite(value):
        return "none"
    places = DIGITS - round(math.log10(std))
    if 0 <= places <= 8 and abs(value) < 10.0 ** (15 - places):
        return f"{round(value, places) + 0.0:.{places}f}"
    return wording.number(value, DIGITS if abs(value) > 1e15 * std else wording.digits_for(value, std) + 1)


class Beliefs:
    """The mean and variance of each component at each iterate, against the `exact` ones.

    Attributes:
        rows: One for each component of the nodes shown.
        notes: For each node, what is written beside it at each iterate.
    """

    def __init__(self, network: Network, start: BeliefMarginals, exact: tuple[Floats, Floats]) -> None:
        labels, self._narrow = network.senders, network.scene.hemmed_in
        self.notes: dict[Hashable, list[str]] = {label: [] for label in labels}
        self.rows: list[Data] = []
        self._exact: list[tuple[int, float, float]] = []
        for k, position in enumerate(map(start._nodes.position, labels)):
            for row, name in enumerate(component_names(start._nodes, position), start._nodes.offsets[position]):
                mean, var = float(exact[0][row]), float(exact[1][row])
                self._exact.append((row, mean, var))
                texts = [_mean_text(mean, var**0.5), wording.number(var, DIGITS)]
                series: Data = {key: [] for key in ("means", "variances", "errors", "ratios")}
                self.rows.append({"vertex": k, "name": name, "exact": texts} | series)

    def add(self, iterate: BeliefMarginals) -> None:
        for label, notes in self.notes.items():
            notes.append(belief_text(iterate, label, narrow=self._narrow))
        for entry, (row, true_mean, true_var) in zip(self.rows, self._exact):
            mean, var = float(iterate.mean[row]), float(iterate.var[row])
            known = math.isfinite(var)
            entry["means"].append(_mean_text(mean, true_var**0.5) if known else "none")
            entry["variances"].append(wording.number(var, DIGITS) if known else "none")
            entry["errors"].append(_plotted((mean - true_mean) / true_var**0.5) if known else None)
            entry["ratios"].append(_plotted(var / true_var))
