"""The synchronous message `rule` for scalars, arranged to run from cache.

Nodes are cut into strips, so that an edge stays within a strip or goes on to the next. An edge is stored once, with
both its messages, and they are updated in place. A strip needs only its neighbours' last iterate, so a front can sweep
the graph and leave several iterations done behind it:

    send(s, k)      the edges that start in strip s send, from the beliefs of strips s and s + 1 at iterate k
    receive(s, k)   once strips s - 1 and s have sent, the nodes of s move to iterate k + 1

Even and odd strips add into separate sums, so the result does not depend on the order in which strips are taken.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.engines.bp.scalar_messages import judge
from gaussgm.runtime import LANES, inline, kernel

# Edges (i, j), (i + 1, j + 1), ... are a run, and need no indices. This many repay the vector instructions.
SHORTEST_RUN = 32


class Strips(NamedTuple):
    node_start: Ints  # for each strip
    run_start: Ints
    runs: Ints  # rows of (first edge, count, i, j). The last of each strip is the rest of its edges, which are loose
    first: Ints  # for each edge: its nodes, if it is loose,
    second: Ints
    port: Ints  # the port of its message to the first,
    coupling: Floats
    gain_to_first: Floats
    gain_to_second: Floats


class Flow(NamedTuple):
    """Either the precisions (J_ii, P and Q) or the potentials (h, z and v)."""

    own: Floats
    belief: Floats
    to_first: Floats
    to_second: Floats


class Nodes(NamedTuple):
    diagonal: Floats
    P: Floats
    mean: Floats
    weight: Floats
    status: Ints
    sums: Floats  # rows: the new messages from even and odd strips, then J mean from each
    error_bits: Ints  # the last row, as integers. They order as sizes do, with NaN on top, and their maximum vectorises


@kernel
def cut(indptr: Ints, indices: Ints, order: Ints, rank: Ints, least: int, node_start: Ints) -> int:
    """Cut the nodes in this order into strips of at least `least`. Returns how many."""
    count, stop, reach = 0, 0, 0
    while stop < len(order):
        start, stop = stop, min((max(reach + 1, stop + least) + 2 * LANES - 1) & -(2 * LANES), len(order))
        for i in range(start, stop):
            for entry in range(indptr[order[i]], indptr[order[i] + 1]):
                reach = max(reach, rank[indices[entry]])
        count += 1
        node_start[count] = stop
    return count


@kernel
def list_edges(indptr: Ints, indices: Ints, order: Ints, rank: Ints, in_runs: Ints, strips: Strips) -> None:
    """Fill in each strip's edges. `in_runs` comes in zero; it is empty if the nodes are reordered, and have no runs."""
    edge = run = 0
    for s in range(len(strips.node_start) - 1):
        start, stop = strips.node_start[s], strips.node_start[s + 1]
        for i in range(start, stop if len(in_runs) else start):
            for entry in range(indptr[i], indptr[i + 1]):
                j, count = indices[entry], 0
                if j < i or in_runs[entry]:
                    continue
                while i + count < stop:  # in a stencil, the next edge is as far from the end of its row
                    found = indptr[i + count + 1] - (indptr[i + 1] - entry)
                    if found < indptr[i + count] or indices[found] != j + count:
                        break
                    strips.port[edge + count] = found
                    count += 1
                if count >= SHORTEST_RUN:
                    strips.runs[run, 0], strips.runs[run, 1], strips.runs[run, 2] = edge, count, i
                    strips.runs[run, 3] = j
                    for k in range(count):
                        in_runs[strips.port[edge + k]] = 1
                    edge, run = (edge + count + LANES - 1) & -LANES, run + 1
        strips.runs[run, 0] = edge
        for i in range(start, stop):
            for entry in range(indptr[order[i]], indptr[order[i] + 1]):
                if rank[indices[entry]] > i and not (len(in_runs) and in_runs[entry]):
                    strips.first[edge], strips.second[edge], strips.port[edge] = i, rank[indices[entry]], entry
                    edge += 1
        strips.runs[run, 1] = edge - strips.runs[run, 0]
        edge, run = (edge + LANES - 1) & -LANES, run + 1
        strips.run_start[s + 1] = run


@kernel
def copy_messages(strips: Strips, reverse: Ints, flow: Flow, by_port: Floats, outward: bool) -> None:
    """From `by_port` to the edges, or `outward` from them."""
    for run in range(strips.run_start[-1]):
        for e in range(strips.runs[run, 0], strips.runs[run, 0] + strips.runs[run, 1]):
            port = strips.port[e]
            if outward:
                by_port[port], by_port[reverse[port]] = flow.to_first[e], flow.to_second[e]
            else:
                flow.to_first[e], flow.to_second[e] = by_port[port], by_port[reverse[port]]


class Task(NamedTuple):
    precisions: bool
    damping: float
    iterations: int
    first_measured: int  # the first level whose residual is wanted


@inline
def _send_precisions(strips: Strips, flow: Flow, damping: float, e: int, i: int, j: int) -> None:
    J, Q_ji, Q_ij = strips.coupling[e], flow.to_first[e], flow.to_second[e]
    G_ji, G_ij = -J / (flow.belief[j] - Q_ij), -J / (flow.belief[i] - Q_ji)
    strips.gain_to_first[e], strips.gain_to_second[e] = G_ji, G_ij
    flow.to_first[e], flow.to_second[e] = G_ji * J + damping * (Q_ji - G_ji * J), G_ij * J + damping * (Q_ij - G_ij * J)


@inline
def _send_potentials(strips: Strips, flow: Flow, damping: float, e: int, i: int, j: int) -> None:
    v_ji, v_ij = flow.to_first[e], flow.to_second[e]
    to_i, to_j = strips.gain_to_first[e] * (flow.belief[j] - v_ij), strips.gain_to_second[e] * (flow.belief[i] - v_ji)
    flow.to_first[e], flow.to_second[e] = to_i + damping * (v_ji - to_i), to_j + damping * (v_ij - to_j)


@inline
def _send(strips: Strips, flow: Flow, nodes: Nodes, task: Task, level: int, s: int) -> None:
    """The messages of a strip, and its terms of J mean."""
    sums, products, J, mean = nodes.sums[s & 1], nodes.sums[2 + (s & 1)], strips.coupling, nodes.mean
    sending, measuring, loose = level < task.iterations, level >= task.first_measured, strips.run_start[s + 1] - 1
    for run in range(strips.run_start[s], loose):
        e, count, i, j = strips.runs[run, 0], strips.runs[run, 1], strips.runs[run, 2], strips.runs[run, 3]
        for k in range(count if task.precisions else 0):
            _send_precisions(strips, flow, task.damping, e + k, i + k, j + k)
        for k in range(count if sending and not task.precisions else 0):
            _send_potentials(strips, flow, task.damping, e + k, i + k, j + k)
        # The two ends of a run may overlap, so a loop that added to both could not be vectorised.
        for message, here, there in ((flow.to_first, i, j), (flow.to_second, j, i)):
            for k in range(count if sending else 0):
                sums[here + k] += message[e + k]
            for k in range(count if measuring else 0):
                products[here + k] += J[e + k] * mean[there + k]
    for e in range(strips.runs[loose, 0], strips.runs[loose, 0] + strips.runs[loose, 1]):
        i, j = int(strips.first[e]), int(strips.second[e])
        if task.precisions:
            _send_precisions(strips, flow, task.damping, e, i, j)
        elif sending:
            _send_potentials(strips, flow, task.damping, e, i, j)
        if sending:
            sums[i] += flow.to_first[e]
            sums[j] += flow.to_second[e]
        if measuring:
            products[i] += J[e] * mean[j]
            products[j] += J[e] * mean[i]


@inline
def _receive(flow: Flow, nodes: Nodes, task: Task, level: int, start: int, stop: int) -> int:
    """Returns the bits of the largest change in precision, or of the largest residual before this iteration."""
    even, odd, product, error = nodes.sums[0], nodes.sums[1], nodes.sums[2], nodes.sums[3]
    if task.precisions:
        for i in range(start, stop):
            total = flow.own[i] + (even[i] + odd[i])
            error[i], nodes.status[i] = abs((total - flow.belief[i]) / total), judge(total, flow.own[i])
            flow.belief[i], even[i], odd[i] = total, 0.0, 0.0
    measuring, sending = level >= task.first_measured, level < task.iterations and not task.precisions
    for i in range(start, stop if measuring else start):
        total = (product[i] + error[i]) + (nodes.diagonal[i] * nodes.mean[i] - flow.own[i])
        product[i], error[i] = 0.0, abs(total * nodes.weight[i])
    for i in range(start, stop if sending else start):
        flow.belief[i], even[i], odd[i] = flow.own[i] + (even[i] + odd[i]), 0.0, 0.0
    for i in range(start, stop if sending and level + 1 >= task.first_measured else start):
        nodes.mean[i] = flow.belief[i] / nodes.P[i]
    largest = 0
    for i in range(start, stop if measuring or task.precisions else start):
        largest = max(largest, nodes.error_bits[i])
        nodes.error_bits[i] = 0
    return largest


@kernel
def sweep(strips: Strips, flow: Flow, nodes: Nodes, task: Task, low: int, high: int, slope: int, largest: Ints) -> None:
    """Take strips low..high through a level for each entry of `largest`, which gets what `_receive` returns.

    The range narrows by a strip at each end with each level if `slope` is 1, and widens if it is -1. Narrowing ranges
    side by side are independent, and widening ones then fill the gaps between them.
    """
    count, levels = len(strips.node_start) - 1, len(largest)
    for front in range(max(low, 0), min(high, count) + 2 * levels):
        for level in range(levels):
            s, first, last = front - level, low + slope * level, high - slope * level
            if not 0 <= s < count:
                continue
            if first <= s < last:
                _send(strips, flow, nodes, task, level, s)
            if first + (slope > 0) <= s < last + (slope < 0):
                found = _receive(flow, nodes, task, level, strips.node_start[s], strips.node_start[s + 1])
                largest[level] = max(largest[level], found)
