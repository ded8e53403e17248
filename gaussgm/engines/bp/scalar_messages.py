"""The message `rule` when every node is a scalar and every factor an edge, one message at a time.

Messages are stored by receiver, in CSR order. The message from j to i is Q = gain * J_ij and v = gain * z_j\\i, where
gain = -J_ij / P_j\\i. Each row of h, v, z and mean belongs to one right-hand side.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import DEFINITE, INDEFINITE, SINGULAR, positive_pivot
from gaussgm.runtime import inline, kernel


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
def judge(pivot: float, diagonal: float) -> int:
    return DEFINITE if positive_pivot(pivot, diagonal) else INDEFINITE if positive_pivot(-pivot, diagonal) else SINGULAR


@kernel
def send_in_order(edges: Edges, now: Iterate, gain: Floats, order: Ints, damping: float, settled: bool) -> None:
    """Send these messages one after another, each seeing those before it."""
    for e in order:
        back, j = edges.reverse[e], edges.sender[e]
        i = edges.sender[back]
        if not settled:
            cavity = now.P[j] - now.Q[back]
            now.status[j] = max(now.status[j], judge(cavity, edges.diagonal[j]))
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
        total = 0.0
        for e in range(edges.indptr[i], edges.indptr[i + 1]):
            total += now.Q[e]
        now.P[i] = total = edges.diagonal[i] + total
        now.status[i] = max(now.status[i], judge(total, edges.diagonal[i]))
        for c in range(len(edges.h)):
            total = 0.0
            for e in range(edges.indptr[i], edges.indptr[i + 1]):
                total += now.v[c, e]
            now.z[c, i] = total = edges.h[c, i] + total
            now.mean[c, i] = total / now.P[i]
