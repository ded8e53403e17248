"""The message rule as textbooks give it for a factor graph, and the residual schedule.

To send to a node, a factor multiplies itself by the cavities of its other nodes o, and integrates those out:

    Q_a = F_aa - F_ao inv(F_oo + cavities_o) F_oa        v_a = h_a - F_ao inv(F_oo + cavities_o) (h_o + cavity_z_o)

With F_aa and h_a left at the nodes this is `rule`. Here a cavity may be flat, and then so may the message be. What
rounding leaves of a flat message is removed, or it would grow with every iteration.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.engines.bp.block_messages import Ports, State
from gaussgm.runtime import inline, kernel, matrix_at, on_lanes


class Factors(NamedTuple):
    h: Floats  # for each port, which covers its whole node: the factor's h_a
    J: Floats  # and F_aa,
    next_v: Floats  # and the message that it would send now
    next_Q: Floats
    spare: Floats


class Queue(NamedTuple):
    """A heap of the ports."""

    heap: Ints
    place: Ints
    priority: Floats
    sent: Ints


@inline
def _product(ports: Ports, state: State, factors: Factors, p: int, M: Floats, sizes: Floats) -> None:
    """The upper triangle of [J h] for the factor times its other cavities, with p last.

    `sizes` gets the size of the terms in each diagonal entry and each entry of h, which sets their rounding.
    """
    a, start, n = p, 0, len(M)
    while start < n:
        a = ports.following[a]
        i, dim, heard = ports.receiver[a], ports.row_start[a + 1] - ports.row_start[a], a != p
        for s in range(dim):
            row, slot, square = start + s, ports.row_start[a] + s, ports.square_start[a] + s * dim
            for t in range(dim - 1, s - 1, -1):
                P, Q = state.P[ports.block_start[i] + s * dim + t], state.Q[square + t]
                M[row, start + t] = factors.J[square + t] + (P - Q if heard else 0.0)
                sizes[row, 0] = abs(factors.J[square + t]) + (abs(P) + abs(Q) if heard else 0.0)
            for t in range(n - start - dim):
                M[row, start + dim + t] = ports.coupling[ports.coupling_start[a] + t * dim + s]
            z, v = state.z[0, ports.offsets[i] + s], state.v[0, slot]
            M[row, n] = factors.h[slot] + (z - v if heard else 0.0)
            sizes[row, 1] = abs(factors.h[slot]) + (abs(z) + abs(v) if heard else 0.0)
        start += dim


@inline
def _eliminate(M: Floats, sizes: Floats, k: int) -> bool:
    """Take row k out of the later ones. Returns False, and zeroes what is rounding in it, if its pivot is zero."""
    n, pivot = len(M), M[k, k]
    if abs(pivot) <= CANCELLED * sizes[k, 0]:
        for j in range(k, n):
            if M[k, j] * M[k, j] <= CANCELLED * sizes[k, 0] * sizes[j, 0]:
                M[k, j] = 0.0
        if abs(M[k, n]) <= CANCELLED * sizes[k, 1]:
            M[k, n] = 0.0
        return False
    for i in range(k + 1, n):
        ratio = M[k, i] / pivot
        for j in range(i, n + 1):
            M[i, j] -= ratio * M[k, j]
        sizes[i, 0] += ratio * ratio * sizes[k, 0]
        sizes[i, 1] += abs(ratio) * sizes[k, 1]
    return True


@inline
def _propose(ports: Ports, state: State, factors: Factors, p: int) -> None:
    """Find a port's next message."""
    dim = ports.row_start[p + 1] - ports.row_start[p]
    others = (ports.coupling_start[p + 1] - ports.coupling_start[p]) // dim
    n = others + dim
    M, sizes = matrix_at(factors.spare, 0, n, n + 1), matrix_at(factors.spare, n * (n + 1), n, 2)
    _product(ports, state, factors, p, M, sizes)
    for k in range(others):
        if not _eliminate(M, sizes, k):
            for j in range(k, n):
                if M[k, j] != 0.0:  # flat in a direction that is coupled, so the integral does not exist
                    M[n - 1, n - 1] = math.nan
    # What is left is the message. Eliminating further shows its flat directions; it is then put together again.
    Q, v = matrix_at(factors.next_Q, ports.square_start[p], dim, dim), factors.next_v[ports.row_start[p] :]
    for s in range(dim):
        v[s] = 0.0
        for t in range(dim):
            Q[s, t] = 0.0
    for k in range(others, n):
        for i in range(k, n if _eliminate(M, sizes, k) else k + 1):
            ratio = 1.0 if i == k else M[k, i] / M[k, k]
            v[i - others] += ratio * M[k, n]
            for j in range(i, n):
                Q[i - others, j - others] += ratio * M[k, j]
                Q[j - others, i - others] = Q[i - others, j - others]


@inline
def _deliver(ports: Ports, state: State, factors: Factors, p: int, damping: float, settled: bool) -> None:
    """Replace a port's message by its next, in the belief too."""
    i = ports.receiver[p]
    for k in range(0 if settled else ports.square_start[p + 1] - ports.square_start[p]):
        old, new = state.Q[ports.square_start[p] + k], factors.next_Q[ports.square_start[p] + k]
        state.Q[ports.square_start[p] + k] = new = new + damping * (old - new)
        state.P[ports.block_start[i] + k] = (state.P[ports.block_start[i] + k] - old) + new
    for k in range(ports.row_start[p + 1] - ports.row_start[p]):
        old, new = state.v[0, ports.row_start[p] + k], factors.next_v[ports.row_start[p] + k]
        state.v[0, ports.row_start[p] + k] = new = new + damping * (old - new)
        state.z[0, ports.offsets[i] + k] = (state.z[0, ports.offsets[i] + k] - old) + new


@kernel
@on_lanes
def send(
    ports: Ports, state: State, factors: Factors, order: Ints, at_once: bool, damping: float, settled: bool
) -> None:
    """Send these messages, from the beliefs as they stand or each seeing those before it."""
    for p in order:
        _propose(ports, state, factors, p)
        if not at_once:
            _deliver(ports, state, factors, p, damping, settled)
    if at_once:
        for p in order:
            _deliver(ports, state, factors, p, damping, settled)


@inline
def _rank(ports: Ports, state: State, factors: Factors, queue: Queue, scale: Floats, p: int, settled: bool) -> None:
    """Move a port to its place in the heap: by how much more than rounding its message would change, free of units."""
    dim, priority = ports.row_start[p + 1] - ports.row_start[p], 0.0
    for s in range(dim):
        unit, slot = scale[ports.offsets[ports.receiver[p]] + s], ports.row_start[p] + s
        diagonal = ports.square_start[p] + s * (dim + 1)
        of_v = (abs(factors.next_v[slot] - state.v[0, slot]) - ROUNDING * abs(state.v[0, slot])) * unit
        of_Q = (abs(factors.next_Q[diagonal] - state.Q[diagonal]) - ROUNDING * abs(state.Q[diagonal])) * unit * unit
        priority = math.inf if math.isnan(of_v + of_Q) else max(priority, of_v, 0.0 if settled else of_Q)
    heap, k = queue.heap, queue.place[p]
    queue.priority[p] = priority
    while True:
        other = (k - 1) // 2
        if k == 0 or queue.priority[heap[other]] >= priority:
            other = 2 * k + 1
            if other + 1 < len(heap) and queue.priority[heap[other + 1]] > queue.priority[heap[other]]:
                other += 1
            if other >= len(heap) or queue.priority[heap[other]] <= priority:
                break
        heap[k], queue.place[heap[other]] = heap[other], k
        k = other
    heap[k], queue.place[p] = p, k


@kernel
@on_lanes
def send_largest(
    ports: Ports, state: State, factors: Factors, queue: Queue, scale: Floats, damping: float, settled: bool
) -> int:
    """Send the message that would change most, up to as many times as there are messages. Returns how many."""
    for p in range(len(queue.heap)):
        _propose(ports, state, factors, p)
        _rank(ports, state, factors, queue, scale, p, settled)
    for count in range(len(queue.heap)):
        queue.sent[count] = p = queue.heap[0]
        if queue.priority[p] == 0.0:
            return count
        _deliver(ports, state, factors, p, damping, settled)
        _rank(ports, state, factors, queue, scale, p, settled)
        for own in range(ports.indptr[ports.receiver[p]], ports.indptr[ports.receiver[p] + 1]):
            onward = ports.following[own]
            while own != p and onward != own:
                _propose(ports, state, factors, onward)
                _rank(ports, state, factors, queue, scale, onward, settled)
                onward = ports.following[onward]
    return len(queue.heap)
