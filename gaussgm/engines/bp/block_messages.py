"""The message `rule` for nodes of any size and factors over any number of them.

Nodes hold the diagonal blocks of J and all of h; a factor holds off-diagonal blocks F. A port is where a factor meets a
node, and covers just the rows of that node that the factor touches. The ports of one factor form a ring. With `a` a
port and `o` the others in its ring,

    gain = inv(cavities_o + F_oo) F_oa        Q_a = -F_oa' gain        v_a = -gain' cavity potentials_o

An edge is a ring of two, for which F_oo is zero. Each row of h, v, z and mean belongs to one right-hand side.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import (
    DEFINITE,
    SINGULAR,
    add_multiple,
    apply_rows,
    cholesky,
    copy,
    invert_symmetric,
    solve_factored,
)
from gaussgm.engines.bp.rule import receive_potential, receive_precision, send_potential, send_precision, take_cavity
from gaussgm.runtime import Size, copy_entries, helper, inline, kernel, matrix_at, on_lanes, size_of, viewer

# Working from a node's inverse loses digits as the square of its condition. Past this, it is solved with instead.
DELICATE_CONDITION = 1e3
# What summing a node's messages can leave on its diagonal, against its own block.
SUM_ROUNDING = 1e-14


class Ports(NamedTuple):
    offsets: Ints  # for each node: its rows,
    block_start: Ints  # its square blocks,
    indptr: Ints  # and its ports
    receiver: Ints  # for each port: its node,
    following: Ints  # the next in its ring,
    row_start: Ints  # its `rows` and vectors,
    square_start: Ints  # its square matrices,
    coupling_start: Ints  # and its F_oa and gain
    rows: Ints  # counted within the node
    coupling: Floats
    blocks: Floats
    h: Floats


class State(NamedTuple):
    Q: Floats
    P: Floats
    status: Ints
    v: Floats
    z: Floats
    mean: Floats
    cov: Floats
    cavity_P: Floats
    cavity_z: Floats
    gain: Floats
    delicate: Ints
    factor: Floats  # of each delicate node
    diagonal: Floats  # of P, when it was last gathered


class Workspace(NamedTuple):
    """One thread's scratch space."""

    elimination: Floats
    operand: Floats  # a matrix that is put together to be solved with


# `uniform` is d when every factor is an edge, and every node and port has d rows. Otherwise it is 0.


@inline
def _dim(ports: Ports, i: int, uniform: Size) -> int:
    return size_of(uniform) or int(ports.offsets[i + 1] - ports.offsets[i])


@inline
def _height(ports: Ports, p: int, uniform: Size) -> int:
    return size_of(uniform) or int(ports.row_start[p + 1] - ports.row_start[p])


@viewer
def _node_block(ports: Ports, storage: Floats, i: int, uniform: Size) -> Floats:
    dim = _dim(ports, i, uniform)
    return matrix_at(storage, ports.block_start[i], dim, dim)


@viewer
def _port_block(ports: Ports, storage: Floats, p: int, uniform: Size) -> Floats:
    height = _height(ports, p, uniform)
    return matrix_at(storage, ports.square_start[p], height, height)


@viewer
def _coupling_block(ports: Ports, storage: Floats, p: int, uniform: Size) -> Floats:
    height = _height(ports, p, uniform)
    others = size_of(uniform) or (ports.coupling_start[p + 1] - ports.coupling_start[p]) // height
    return matrix_at(storage, ports.coupling_start[p], others, height)


@viewer
def _rows(ports: Ports, p: int) -> Ints:
    return ports.rows[ports.row_start[p] : ports.row_start[p + 1]]


@viewer
def _node_vector(ports: Ports, storage: Floats, c: int, i: int, uniform: Size) -> Floats:
    return matrix_at(storage, c * storage.shape[1] + ports.offsets[i], 1, _dim(ports, i, uniform))


@viewer
def _port_vector(ports: Ports, storage: Floats, c: int, p: int, uniform: Size) -> Floats:
    return matrix_at(storage, c * storage.shape[1] + ports.row_start[p], 1, _height(ports, p, uniform))


@inline
def _index_in_port(ports: Ports, p: int, row: int) -> int:
    a = min(row, _height(ports, p, 0) - 1)
    while _rows(ports, p)[a] != row:
        a -= 1
    return a


@kernel
def fill_couplings(
    ports: Ports, senders: Ints, indptr: Ints, columns: Ints, values: Floats, entry_senders: Ints, port_of: Ints
) -> None:
    """Copy the off-diagonal entries of J, each of which belongs to the factor `entry_senders`, into every F_oa."""
    for i in range(len(ports.offsets) - 1):
        for p in range(ports.indptr[i], ports.indptr[i + 1]):
            port_of[senders[p]] = p
        for row in range(ports.offsets[i], ports.offsets[i + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                p, column = port_of[entry_senders[entry]], columns[entry]
                other, place = ports.following[p], 0
                while not ports.offsets[ports.receiver[other]] <= column < ports.offsets[ports.receiver[other] + 1]:
                    place += _height(ports, other, 0)
                    other = ports.following[other]
                place += _index_in_port(ports, other, column - ports.offsets[ports.receiver[other]])
                place = place * _height(ports, p, 0) + _index_in_port(ports, p, row - ports.offsets[i])
                ports.coupling[ports.coupling_start[p] + place] = values[entry]


@inline
def _receive_precision(ports: Ports, state: State, p: int, sign: float, uniform: Size) -> None:
    P = _node_block(ports, state.P, ports.receiver[p], uniform)
    receive_precision(P, _port_block(ports, state.Q, p, uniform), _rows(ports, p), sign)


@inline
def _receive_potential(ports: Ports, state: State, p: int, c: int, sign: float, uniform: Size) -> None:
    z = _node_vector(ports, state.z, c, ports.receiver[p], uniform)
    receive_potential(z, _port_vector(ports, state.v, c, p, uniform), _rows(ports, p), sign)


@inline
def _invert_belief(ports: Ports, state: State, i: int, work: Workspace, uniform: Size) -> None:
    P, cov = _node_block(ports, state.P, i, uniform), _node_block(ports, state.cov, i, uniform)
    state.status[i] = max(state.status[i], invert_symmetric(P, cov, work.elimination))
    state.delicate[i] = 0
    for a in range(len(P)):
        if state.status[i] == DEFINITE and cov[a, a] * P[a, a] > DELICATE_CONDITION:
            state.delicate[i] = 1
    if state.delicate[i]:
        factor = _node_block(ports, state.factor, i, uniform)
        copy(factor, P)
        if cholesky(factor) >= 0:
            state.status[i], state.delicate[i] = SINGULAR, 0


@inline
def _precision_change(ports: Ports, state: State, i: int, uniform: Size) -> float:
    """Messages only ever fall, in the order of definite matrices, so the diagonal bounds every entry's change.

    Against the variance rather than the entry itself, it also shows what a node's weakest direction feels.
    """
    own, P = _node_block(ports, ports.blocks, i, uniform), _node_block(ports, state.P, i, uniform)
    cov, before = _node_block(ports, state.cov, i, uniform), _node_vector(ports, state.diagonal, 0, i, uniform)
    change = 0.0
    for a in range(len(P)):
        moved, before[0, a] = abs(P[a, a] - before[0, a]), P[a, a]
        if moved > 0.0:
            change = max(change, moved / abs(P[a, a]), (moved - SUM_ROUNDING * abs(own[a, a])) * abs(cov[a, a]))
    return change


@helper
def _eliminate_other_rows(P: Floats, kept: Ints, out: Floats, spare: Floats) -> None:
    """The Schur complement of a definite P on the ascending rows `kept`."""
    copy(spare, P)
    passed = 0
    for k in range(len(P)):
        if passed < len(kept) and kept[passed] == k:
            passed += 1
            continue
        for a in range(len(P)):
            if a != k and spare[a, k] != 0.0:
                add_multiple(spare[a], -spare[a, k] / spare[k, k], spare[k], len(P))
    for a in range(len(kept)):
        for b in range(len(kept)):
            out[a, b] = 0.5 * (spare[kept[a], kept[b]] + spare[kept[b], kept[a]])


@inline
def _cavity_precision(ports: Ports, state: State, p: int, work: Workspace, uniform: Size) -> None:
    """The belief on the port's rows, without the port's message."""
    i, rows = ports.receiver[p], _rows(ports, p)
    P, cavity = _node_block(ports, state.P, i, uniform), _port_block(ports, state.cavity_P, p, uniform)
    whole = len(cavity) == len(P)
    if not whole and state.delicate[i]:
        _eliminate_other_rows(P, rows, cavity, matrix_at(work.operand, 0, len(P), len(P)))
    elif not whole:
        cov, part = _node_block(ports, state.cov, i, uniform), matrix_at(work.operand, 0, len(cavity), len(cavity))
        for a in range(len(cavity)):
            for b in range(len(cavity)):
                part[a, b] = cov[rows[a], rows[b]]
        invert_symmetric(part, cavity, work.elimination)
    take_cavity(cavity, P if whole else cavity, _port_block(ports, state.Q, p, uniform))


@helper
def _ring_matrix(ports: Ports, state: State, p: int, out: Floats) -> None:
    """cavities_o + F_oo. In each port's own F, the ports after it in the ring come first."""
    other, start = ports.following[p], 0
    while other != p:
        stop = start + _height(ports, other, 0)
        later = _coupling_block(ports, ports.coupling, other, 0)
        copy(out[start:stop, start:stop], _port_block(ports, state.cavity_P, other, 0))
        copy(out[stop:, start:stop], later)
        copy(out[start:stop, stop:], later.T)
        other, start = ports.following[other], stop


@inline
def _send_precision(ports: Ports, state: State, p: int, damping: float, work: Workspace, uniform: Size) -> None:
    F, gain = _coupling_block(ports, ports.coupling, p, uniform), _coupling_block(ports, state.gain, p, uniform)
    if size_of(uniform) or ports.following[ports.following[p]] == p:
        cavity = _port_block(ports, state.cavity_P, ports.following[p], uniform)
    else:
        cavity = matrix_at(work.operand, 0, len(F), len(F))
        _ring_matrix(ports, state, p, cavity)
    status = send_precision(_port_block(ports, state.Q, p, uniform), gain, cavity, F, damping, work.elimination)
    state.status[ports.receiver[p]] = max(state.status[ports.receiver[p]], status)


@inline
def _solve_mean(ports: Ports, state: State, i: int, c: int, uniform: Size) -> None:
    mean, z = _node_vector(ports, state.mean, c, i, uniform), _node_vector(ports, state.z, c, i, uniform)
    if state.delicate[i]:
        copy(mean, z)
        solve_factored(_node_block(ports, state.factor, i, uniform), matrix_at(mean, 0, mean.shape[1], 1))
    else:
        apply_rows(mean, z, _node_block(ports, state.cov, i, uniform), 1.0, 0.0)


@inline
def _cavity_potential(ports: Ports, state: State, p: int, c: int, uniform: Size) -> None:
    """On part of a node, the belief's potential is its precision there times its mean."""
    i, rows, height = ports.receiver[p], _rows(ports, p), _height(ports, p, uniform)
    out, v = _port_vector(ports, state.cavity_z, c, p, uniform), _port_vector(ports, state.v, c, p, uniform)
    if height == _dim(ports, i, uniform):
        take_cavity(out, _node_vector(ports, state.z, c, i, uniform), v)
        return
    cavity, Q = _port_block(ports, state.cavity_P, p, uniform), _port_block(ports, state.Q, p, uniform)
    mean = _node_vector(ports, state.mean, c, i, uniform)
    for a in range(height):
        total = -v[0, a]
        for b in range(height):
            total += (cavity[a, b] + Q[a, b]) * mean[0, rows[b]]
        out[0, a] = total


@inline
def _send_potential(ports: Ports, state: State, p: int, c: int, damping: float, uniform: Size) -> None:
    v = _port_vector(ports, state.v, c, p, uniform)
    other, start, kept = ports.following[p], ports.coupling_start[p], damping
    while other != p:
        cavity = _port_vector(ports, state.cavity_z, c, other, uniform)
        send_potential(v, matrix_at(state.gain, start, cavity.shape[1], v.shape[1]), cavity, damping, kept)
        other, start, kept = (
            p if size_of(uniform) else ports.following[other],
            start + cavity.shape[1] * v.shape[1],
            1.0,
        )


@kernel
@on_lanes
def send_all(
    ports: Ports, state: State, damping: float, settled: bool, work: Workspace, uniform: Size, start: int, stop: int
) -> None:
    """Send every message to nodes start..stop, from the cavities as they stand."""
    for p in range(ports.indptr[start], ports.indptr[stop]):
        if not settled:
            _send_precision(ports, state, p, damping, work, uniform)
        for c in range(len(ports.h)):
            _send_potential(ports, state, p, c, damping, uniform)


@kernel
def gather(ports: Ports, state: State, settled: bool, work: Workspace, uniform: Size, start: int, stop: int) -> float:
    """Sum the messages of nodes start..stop into beliefs, and take their cavities. Returns the change in precision."""
    change = 0.0
    for i in range(start, stop):
        if not settled:
            copy_entries(_node_block(ports, state.P, i, uniform), _node_block(ports, ports.blocks, i, uniform))
            for p in range(ports.indptr[i], ports.indptr[i + 1]):
                _receive_precision(ports, state, p, 1.0, uniform)
            _invert_belief(ports, state, i, work, uniform)
            change = max(change, _precision_change(ports, state, i, uniform))
            for p in range(ports.indptr[i], ports.indptr[i + 1]):
                _cavity_precision(ports, state, p, work, uniform)
        for c in range(len(ports.h)):
            copy(_node_vector(ports, state.z, c, i, uniform), _node_vector(ports, ports.h, c, i, uniform))
            for p in range(ports.indptr[i], ports.indptr[i + 1]):
                _receive_potential(ports, state, p, c, 1.0, uniform)
            _solve_mean(ports, state, i, c, uniform)
            for p in range(ports.indptr[i], ports.indptr[i + 1]):
                _cavity_potential(ports, state, p, c, uniform)
    return change


@kernel
@on_lanes
def send_in_order(
    ports: Ports, state: State, order: Ints, stale: Ints, damping: float, settled: bool, work: Workspace, uniform: Size
) -> None:
    """Send these messages one after another. A node's inverse is `stale` until a port on part of its rows needs it."""
    for p in order:
        other = ports.following[p]
        while other != p:
            j = ports.receiver[other]
            if stale[j] and _height(ports, other, uniform) < _dim(ports, j, uniform):
                stale[j] = 0
                if not settled:
                    _invert_belief(ports, state, j, work, uniform)
                for c in range(len(ports.h)):
                    _solve_mean(ports, state, j, c, uniform)
            if not settled:
                _cavity_precision(ports, state, other, work, uniform)
            for c in range(len(ports.h)):
                _cavity_potential(ports, state, other, c, uniform)
            other = ports.following[other]
        stale[ports.receiver[p]] = 1
        if not settled:
            _receive_precision(ports, state, p, -1.0, uniform)
            _send_precision(ports, state, p, damping, work, uniform)
            _receive_precision(ports, state, p, 1.0, uniform)
        for c in range(len(ports.h)):
            _receive_potential(ports, state, p, c, -1.0, uniform)
            _send_potential(ports, state, p, c, damping, uniform)
            _receive_potential(ports, state, p, c, 1.0, uniform)


@kernel
def residual(
    indptr: Ints, indices: Ints, values: Floats, h: Floats, mean: Floats, weight: Floats, start: int, stop: int
) -> float:
    """max weight * |J mean - h| over rows start..stop; inf if any is NaN."""
    worst = 0.0
    for c in range(len(h)):
        x = mean[c]
        for row in range(start, stop):
            total = -h[c, row]
            for entry in range(indptr[row], indptr[row + 1]):
                total += values[entry] * x[indices[entry]]
            if math.isnan(total):
                return math.inf
            worst = max(worst, abs(total) * weight[row])
    return worst
