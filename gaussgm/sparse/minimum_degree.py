"""Approximate minimum degree ordering, the method of Amestoy, Davis and Duff.

Eliminating a variable joins its neighbours in a clique, which is kept as one list under the pivot's number. Each
variable lists its cliques first, then its plain neighbours. Variables with equal lists merge into one of more weight.
The cliques are the fronts of the factor, so their sizes and their tree come with the order.

Only the first `free` variables are eliminated. The rest are a halo, which counts in their degrees (Pellegrini, Roman
and Amestoy).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gaussgm.core.arrays import Ints
from gaussgm.runtime import inline, kernel

# weight: variables merged here; 0 once gone, and negated while in the newest clique.
# outside: 0 for an absorbed clique; above the clock, by the weight of its members outside the newest clique.
# after, before: links among variables of equal degree or, within the newest clique, of equal hash.
#   A clique's `before` is its last column in the factor.
# member, last: a chain through the variables merged here.
VERTEX = np.dtype(
    [("outside", np.int64), ("start", np.int64)]
    + [(name, np.int32) for name in ("length", "cliques", "weight", "degree", "after", "before", "member", "last")]
)
# Fields of the array that carries a run from one call to the next.
PLACED, WANTED, POOL_END, CLOCK, LOWEST, LARGEST_CLIQUE, FREE = range(7)
MEMBERS_AT_ONCE = 1_000_000
# For `dense_length`: times the average length; rows for each entry of a row; squared lengths for each entry in all.
LONG_ROW, ROWS_FOR_LENGTH, SLOW_SQUARES = 16, 4, 150


@inline
def _enqueue(vertices: Any, queues: Ints, i: int) -> None:
    vertex = vertices[i]
    first = queues[vertex.degree]
    vertex.after, vertex.before = first, -1
    if first >= 0:
        vertices[first].before = i
    queues[vertex.degree] = i


@inline
def _dequeue(vertices: Any, queues: Ints, i: int) -> None:
    vertex = vertices[i]
    if vertex.after >= 0:
        vertices[vertex.after].before = vertex.before
    if vertex.before >= 0:
        vertices[vertex.before].after = vertex.after
    else:
        queues[vertex.degree] = vertex.after


@inline
def _merge(vertices: Any, kept: int, gone: int) -> None:
    vertices[vertices[kept].last].member = gone
    vertices[kept].last = vertices[gone].last
    vertices[kept].weight += vertices[gone].weight
    vertices[gone].weight = 0


@kernel
def prepare(indptr: Ints, indices: Ints, dense_degree: int, vertices: Any, pool: Ints, queues: Ints, run: Ints) -> None:
    """Rows longer than `dense_degree` take no part: scanning them at every step would be quadratic."""
    end, free = 0, run[FREE]
    for i in range(len(vertices)):
        vertex = vertices[i]
        vertex.start = end
        for j in indices[indptr[i] : indptr[i + 1]]:
            if j != i and min(i, j) < free:
                pool[end] = j
                end += 1
        vertex.length = vertex.degree = end - vertex.start
        vertex.outside, vertex.cliques, vertex.member, vertex.last = 1, 0, -1, i
        vertex.weight = 1 if vertex.length <= dense_degree else 0
        if vertex.weight and i < free:
            _enqueue(vertices, queues, i)
            run[WANTED] += 1
    run[POOL_END], run[CLOCK] = end, 2


@inline
def _form_clique(
    vertices: Any, pool: Ints, queues: Ints, parent: Ints, p: int, column: int, end: int, free: int
) -> int:
    """Write the pivot's neighbours at the end of the pool, absorbing its cliques. Returns the new end."""
    pivot = vertices[p]
    for k in range(pivot.cliques + 1):
        if k < pivot.cliques:
            clique = vertices[pool[pivot.start + k]]
            members = pool[clique.start : clique.start + clique.length]
            clique.outside, parent[clique.before] = 0, column
        else:
            members = pool[pivot.start + pivot.cliques : pivot.start + pivot.length]
        for i in members:
            if vertices[i].weight > 0:
                vertices[i].weight = -vertices[i].weight
                if i < free:
                    _dequeue(vertices, queues, i)
                pool[end] = i
                end += 1
    return end


@inline
def _weigh_other_cliques(vertices: Any, pool: Ints, members: Ints, clock: int) -> None:
    for i in members:
        vertex = vertices[i]
        for k in range(vertex.cliques):
            clique = vertices[pool[vertex.start + k]]
            if clique.outside >= clock:
                clique.outside += vertex.weight
            elif clique.outside != 0:
                clique.outside = clock + clique.degree + vertex.weight


@inline
def _prune(vertices: Any, pool: Ints, parent: Ints, i: int, p: int, column: int, clock: int) -> tuple[int, int]:
    """Drop from i's list what clique p covers, and add p. Returns i's degree outside p, and a hash of the list."""
    vertex = vertices[i]
    start = end = vertex.start
    degree = checksum = 0
    for k in range(vertex.cliques):
        c = pool[start + k]
        if vertices[c].outside > clock:
            degree += vertices[c].outside - clock
            checksum += int(c)
            pool[end] = c
            end += 1
        else:
            vertices[c].outside, parent[vertices[c].before] = 0, column
    cliques_end = end
    for k in range(vertex.cliques, vertex.length):
        j = pool[start + k]
        if vertices[j].weight > 0:
            degree += vertices[j].weight
            checksum += int(j)
            pool[end] = j
            end += 1
    # There is room for p, because p or one of its cliques has just left the list.
    pool[end] = pool[cliques_end]
    pool[cliques_end] = pool[start]
    pool[start] = p
    vertex.cliques, vertex.length = cliques_end - start + 1, end - start + 1
    return degree, checksum


@inline
def _merge_twins(vertices: Any, pool: Ints, i: int, marks: Ints, mark: int) -> int:
    """Merge the variables with equal lists along the hash chain from i. Returns the last mark used."""
    while i >= 0 and vertices[i].after >= 0:
        vertex = vertices[i]
        if vertex.weight != 0:
            mark += 1
            for k in range(1, vertex.length):
                marks[pool[vertex.start + k]] = mark
            j = vertex.after
            while j >= 0:
                other = vertices[j]
                same = other.weight != 0 and other.length == vertex.length and other.cliques == vertex.cliques
                k = 1
                while same and k < other.length:
                    same = marks[pool[other.start + k]] == mark
                    k += 1
                if same:
                    _merge(vertices, i, j)
                j = other.after
        i = vertex.after
    return mark


@kernel
def eliminate_some(
    vertices: Any, pool: Ints, queues: Ints, chains: Ints, marks: Ints, run: Ints, tree: Ints, budget: int
) -> None:
    """Extend the order until it is whole, the pool may overflow, or `budget` clique members have been visited.

    The rows of `tree` are those of an `Elimination`.
    """
    order, parent, counts = tree[0], tree[1], tree[2]
    count, free = len(vertices), run[FREE]
    placed, end, clock, lowest = run[PLACED], run[POOL_END], run[CLOCK], run[LOWEST]
    while placed < run[WANTED] and end + count <= len(pool) and budget > 0:
        while queues[lowest] < 0:
            lowest += 1
        p = queues[lowest]
        pivot = vertices[p]
        _dequeue(vertices, queues, p)
        pivot.weight = -pivot.weight
        start = end
        members = pool[start : _form_clique(vertices, pool, queues, parent, p, placed, start, free)]
        budget -= len(members)
        _weigh_other_cliques(vertices, pool, members, clock)

        # A table no larger than the clique needs stays in cache.
        mask = 1
        while mask < 2 * len(members):
            mask = 2 * mask + 1
        clique_weight = 0
        for i in members:
            vertex = vertices[i]
            degree, checksum = _prune(vertices, pool, parent, i, p, placed, clock)
            if degree == 0 and i < free:
                _merge(vertices, p, i)
            else:
                clique_weight -= vertex.weight
                vertex.degree = min(vertex.degree, degree)
                vertex.before = (2 * checksum + (i < free)) & mask  # so a free variable has no twin in the halo
                vertex.after = chains[vertex.before]
                chains[vertex.before] = i
        mark = clock
        for i in members:
            if vertices[i].weight != 0 and chains[vertices[i].before] >= 0:
                mark = _merge_twins(vertices, pool, chains[vertices[i].before], marks, mark)
                chains[vertices[i].before] = -1
        clock += count + 1

        member, entries = p, clique_weight - pivot.weight
        while member >= 0:
            order[placed], parent[placed], counts[placed] = member, placed + 1, entries
            member, placed, entries = vertices[member].member, placed + 1, entries - 1
        parent[placed - 1], pivot.before = -1, placed - 1
        for i in members:
            vertex = vertices[i]
            if vertex.weight != 0:
                vertex.weight = -vertex.weight
                vertex.degree = min(vertex.degree + clique_weight, count - placed) - vertex.weight
                if i < free:
                    _enqueue(vertices, queues, i)
                    lowest = min(lowest, vertex.degree)
                pool[end] = i
                end += 1
        run[LARGEST_CLIQUE] = max(run[LARGEST_CLIQUE], clique_weight)
        pivot.start, pivot.length, pivot.degree, pivot.weight = start, end - start, clique_weight, 0
    run[PLACED], run[POOL_END], run[CLOCK], run[LOWEST] = placed, end, clock, lowest


def dense_length(indptr: Ints) -> int:
    """The length above which a row is left to the end. Ordering it takes time as the square of its length.

    Besides the usual 10 sqrt(n), rows far above the average are left if they would take most of the time, so long as
    they are few enough for their length that a dense block of them costs less.
    """
    lengths, entries = np.diff(indptr), int(indptr[-1])
    usual, long = max(16, int(10 * math.sqrt(len(lengths)))), LONG_ROW * entries // max(len(lengths), 1)
    longest = np.sort(lengths[lengths > long]).astype(np.int64)[::-1]
    few = longest[np.arange(len(longest)) < ROWS_FOR_LENGTH * longest]
    if few @ few < SLOW_SQUARES * entries:
        return usual
    return min(usual, int(longest[len(few)]) if len(few) < len(longest) else long)


def eliminate(
    indptr: Ints, indices: Ints, free: int, steps: float, affordable: Callable[[int], bool] = lambda clique: True
) -> tuple[Ints, bool]:
    """The rows of an `Elimination` of the free variables, and whether more of them than the order is valid.

    Dense rows go last. So does all that is left once a clique is not `affordable`, since no order of it could help.
    """
    count = len(indptr) - 1
    vertices = np.empty(count, VERTEX).view(np.recarray)
    pool = np.empty(2 * len(indices) + 2 * count, np.int32)
    queues, chains = np.full(count + 1, -1, np.int32), np.full(4 * count + 4, -1, np.int32)
    marks, run, tree = np.zeros(count, np.int64), np.zeros(7, np.int64), np.empty((3, free), np.int32)
    run[FREE] = free
    prepare.for_work(steps / 10)(indptr, indices, dense_length(indptr), vertices, pool, queues, run)
    while run[PLACED] < run[WANTED] and affordable(int(run[LARGEST_CLIQUE])):
        if run[POOL_END] + count > len(pool):
            pool = np.concatenate([pool, np.empty_like(pool)])
        eliminate_some.for_work(steps)(vertices, pool, queues, chains, marks, run, tree, MEMBERS_AT_ONCE)
    placed = int(run[PLACED])
    if placed < free:
        tree[0, placed:] = np.delete(np.arange(free), tree[0, :placed])
    return tree, placed == count
