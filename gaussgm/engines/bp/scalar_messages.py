"""The message `rule` when every node is a scalar and every factor an edge.

Messages are stored by receiver, in CSR order. The message from j to i is Q = gain * J_ij and v = gain * z_j\\i, where
gain = -J_ij / P_j\\i. Each row of h, v, z and mean belongs to one right-hand side.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import DEFINITE, INDEFINITE, SINGULAR, positive_pivot
from gaussgm.runtime import inline, kernel

# Nodes whose edges stay in cache from the pass over precisions to the pass over means.
NODES_PER_PASS = 512


class Edges(NamedTuple):
    indptr: Ints
    sender: Ints
    reverse: Ints
    coupling: Floats
    diagonal: Floats
    h: Floats


class Iterate(NamedTuple):
    Q: Floats
    P: Floats
    status: Ints
    v: Floats
    z: Floats
    mean: Floats


@inline
def _judge(pivot: float, diagonal: float) -> int:
    return DEFINITE if positive_pivot(pivot, diagonal) else INDEFINITE if positive_pivot(-pivot, diagonal) else SINGULAR


@inline
def _next_precisions(
    edges: Edges, old: Iterate, new: Iterate, gain: Floats, damping: float, start: int, stop: int
) -> float:
    change = 0.0
    for i in range(start, stop):
        total = edges.diagonal[i]
        for e in range(edges.indptr[i], edges.indptr[i + 1]):
            factor = -edges.coupling[e] / (old.P[edges.sender[e]] - old.Q[edges.reverse[e]])
            gain[e] = factor
            message = factor * edges.coupling[e]
            if damping > 0.0:
                message += damping * (old.Q[e] - message)
            new.Q[e] = message
            total += message
        new.P[i] = total
        new.status[i] = _judge(total, edges.diagonal[i])
        change = max(change, abs((total - old.P[i]) / total))
    return change


@kernel
def sweep(
    edges: Edges,
    old: Iterate,
    new: Iterate,
    gain: Floats,
    weight: Floats,
    damping: float,
    settled: bool,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """One synchronous iteration for nodes start..stop. Returns the residual of `old`, and the change in precision.

    Once `settled`, Q, P and the gains stay as they are.
    """
    residual = checksum = change = 0.0
    for first in range(start, stop, NODES_PER_PASS):
        last = min(first + NODES_PER_PASS, stop)
        if not settled:
            change = max(change, _next_precisions(edges, old, new, gain, damping, first, last))
        for c in range(len(edges.h)):
            h, v, z, mean = edges.h[c], old.v[c], old.z[c], old.mean[c]
            new_v, new_z, new_mean = new.v[c], new.z[c], new.mean[c]
            for i in range(first, last):
                total, error = h[i], edges.diagonal[i] * mean[i] - h[i]
                for e in range(edges.indptr[i], edges.indptr[i + 1]):
                    j = edges.sender[e]
                    message = gain[e] * (z[j] - v[edges.reverse[e]])
                    if damping > 0.0:
                        message += damping * (v[e] - message)
                    new_v[e] = message
                    total += message
                    error += edges.coupling[e] * mean[j]
                new_z[i], new_mean[i] = total, total / new.P[i]
                error = abs(error) * weight[i]
                residual = max(residual, error)
                checksum += error
    return math.inf if math.isnan(checksum) else residual, change


@kernel
def send_in_order(edges: Edges, now: Iterate, gain: Floats, order: Ints, damping: float, settled: bool) -> None:
    """Send these messages one after another, each seeing those before it."""
    for e in order:
        back, j = edges.reverse[e], edges.sender[e]
        i = edges.sender[back]
        if not settled:
            cavity = now.P[j] - now.Q[back]
            now.status[j] = max(now.status[j], _judge(cavity, edges.diagonal[j]))
            gain[e] = -edges.coupling[e] / cavity
            step = (1.0 - damping) * (gain[e] * edges.coupling[e] - now.Q[e])
            now.Q[e] += step
            now.P[i] += step
        for c in range(len(edges.h)):
            step = (1.0 - damping) * (gain[e] * (now.z[c, j] - now.v[c, back]) - now.v[c, e])
            now.v[c, e] += step
            now.z[c, i] += step


@kernel
def gather(edges: Edges, now: Iterate) -> None:
    """Sum the messages into beliefs afresh."""
    for i in range(len(edges.diagonal)):
        total = edges.diagonal[i]
        for e in range(edges.indptr[i], edges.indptr[i + 1]):
            total += now.Q[e]
        now.P[i] = total
        now.status[i] = max(now.status[i], _judge(total, edges.diagonal[i]))
        for c in range(len(edges.h)):
            total = edges.h[c, i]
            for e in range(edges.indptr[i], edges.indptr[i + 1]):
                total += now.v[c, e]
            now.z[c, i], now.mean[c, i] = total, total / now.P[i]
