"""Orders in which to send messages.

A schedule gives one iteration's ports. Or it is None, for all at once, or "residual", for the largest change first.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Literal

import numpy as np

from gaussgm.core.arrays import Ints, Seed, gather_runs
from gaussgm.core.errors import ModelError
from gaussgm.engines.bp.senders import Senders
from gaussgm.engines.bp.wiring import Wiring

Schedule = Callable[[], Ints] | Literal["residual"] | None
Pairs = Iterable[tuple[Hashable, Hashable]]

NAMES = ("auto", "synchronous", "sequential", "random", "residual")


def fixed(order: Ints) -> Schedule:
    order = order.astype(np.int32)
    return lambda: order


def _shuffled(generator: np.random.Generator, count: int) -> Ints:
    return generator.permutation(count).astype(np.int32)


def _forward_and_back(wiring: Wiring, nodes: Ints, rank: Ints) -> tuple[Ints, Ints]:
    """Messages from vertices of lower rank, for the nodes in this order; then the others, in reverse."""
    ports = gather_runs(wiring.ports.indptr, nodes)
    forward = (rank[wiring.senders] < rank[wiring.receivers])[ports]
    return ports[forward], ports[~forward][::-1]


def sequential_passes(wiring: Wiring) -> tuple[Ints, Ints]:
    count = len(wiring.nodes)
    rank = np.full(wiring.ports.shape[1], -1)
    # A wide factor sends forward to its last variable, and back to the others.
    wide = wiring.senders >= count
    np.maximum.at(rank, wiring.senders[wide], 2 * wiring.receivers[wide].astype(np.int64) - 1)
    rank[:count] = 2 * np.arange(count)
    return _forward_and_back(wiring, np.arange(count), rank)


def two_passes(wiring: Wiring, leaves_first: Ints) -> Schedule:
    """In to the roots of a forest and out again, which is exact."""
    rank = np.empty_like(leaves_first)
    rank[leaves_first] = np.arange(len(rank))
    return fixed(np.concatenate(_forward_and_back(wiring, leaves_first[leaves_first < len(wiring.nodes)], rank)))


def _listed(wiring: Wiring, pairs: Pairs, complete: bool) -> Ints:
    ports, senders = [], Senders(wiring)
    for pair in pairs:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ModelError(f"schedule has the entry {pair!r}; expected a (sender, receiver) pair")
        if senders.is_factor(pair[1]):  # a variable's message is its cavity, which is always up to date
            senders.find(pair[1], pair[0])
        elif (port := senders.find(*pair).port) >= 0:
            ports.append(port)
    order = np.array(ports, np.int64)
    unsent = np.setdiff1d(np.arange(wiring.ports.nnz), order)
    if complete and len(unsent):
        source, receiver = senders.key(unsent[0])
        raise ModelError(
            f"schedule never sends from {source!r} to {receiver!r}, so it cannot converge. "
            "List every message, or pass iterations= to run just these"
        )
    return order


def choose(wiring: Wiring, schedule: str | Pairs, rng: Seed, *, complete: bool) -> Schedule:
    """From the user's `schedule`, taking "auto" as synchronous. With `complete`, a list must hold every message."""
    if not isinstance(schedule, str) and isinstance(schedule, Iterable):
        return fixed(_listed(wiring, schedule, complete))
    if schedule not in NAMES:
        raise ModelError(f"schedule is {schedule!r}; expected one of {NAMES}, or a list of (sender, receiver) pairs")
    if schedule == "sequential":
        return fixed(np.concatenate(sequential_passes(wiring)))
    if schedule == "random":
        return partial(_shuffled, np.random.default_rng(rng), wiring.ports.nnz)
    return "residual" if schedule == "residual" else None
