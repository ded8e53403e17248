"""Breadth-first search, and the nested dissection built on it."""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import inline, kernel

UNSEEN = -1
SEPARATOR = -2
LEAF_SIZE = 8  # a range this short is not cut


@inline
def _search(indptr: Ints, indices: Ints, root: int, depth: Ints, queue: Ints, head: int) -> int:
    """Queue, from `head` on, every unseen vertex that `root` reaches. Returns the end of the queue."""
    queue[head] = root
    depth[root] = 0
    tail = head + 1
    while head < tail:
        i = queue[head]
        head += 1
        below = depth[i] + 1
        for k in range(indptr[i], indptr[i + 1]):
            j = indices[k]
            if depth[j] == UNSEEN:
                depth[j] = below
                queue[tail] = j
                tail += 1
    return tail


@kernel
def search_from(indptr: Ints, indices: Ints, roots: Ints, depth: Ints, order: Ints) -> int:
    """Search from each root not yet seen. Returns the number of vertices reached."""
    end = 0
    for root in roots:
        if depth[root] == UNSEEN:
            end = _search(indptr, indices, root, depth, order, end)
    return end


@inline
def _best_level(depth: Ints, queue: Ints, start: int, stop: int) -> tuple[int, int]:
    """The range of the queue that holds the level that is smallest for the balance it gives. Empty if none cuts."""
    best, best_start, best_stop = 0.0, stop, stop
    level_start = start
    for k in range(start + 1, stop):
        if depth[queue[k]] != depth[queue[k - 1]]:
            merit = float(level_start - start) * float(stop - k) / (k - level_start)
            if merit > best:
                best, best_start, best_stop = merit, level_start, k
            level_start = k
    return best_start, best_stop


@kernel
def dissect(indptr: Ints, indices: Ints, order: Ints, depth: Ints, queue: Ints, stack: Ints, pending: int) -> int:
    """Reorder the ranges of `order` on `stack`, each as two halves and then the level of a search that parts them.

    No vertex starts unseen. Stops after ranges as long in all as `order`, and returns how many are left.
    """
    budget = len(order)
    while pending > 0 and budget > 0:
        pending -= 1
        start, stop = stack[pending, 0], stack[pending, 1]
        budget -= stop - start
        for k in range(start, stop):
            depth[order[k]] = UNSEEN
        begin = end = start
        for k in range(start, stop):
            if depth[order[k]] == UNSEEN:
                begin, end = end, _search(indptr, indices, order[k], depth, queue, end)
                if LEAF_SIZE < end - begin < stop - start:
                    stack[pending, 0], stack[pending, 1] = begin, end
                    pending += 1
        if begin > start:  # several components, which need no separator
            for k in range(start, stop):
                order[k] = queue[k]
            continue
        # Search again from the far end, so that the levels are many and thin.
        for k in range(start, stop):
            depth[order[k]] = UNSEEN
        _search(indptr, indices, queue[stop - 1], depth, queue, start)
        cut_start, cut_stop = _best_level(depth, queue, start, stop)
        if cut_start == stop:
            continue
        near, separator = cut_start, stop
        for k in range(start, cut_start):
            order[k] = queue[k]
        for k in range(cut_start, cut_stop):
            i = queue[k]
            cuts = False
            for entry in range(indptr[i], indptr[i + 1]):
                cuts |= depth[indices[entry]] > depth[i]
            if cuts:
                separator -= 1
                order[separator] = i
            else:
                order[near] = i
                near += 1
        for k in range(stop - cut_stop):
            order[near + k] = queue[stop - 1 - k]
        for k in range(separator, stop):
            depth[order[k]] = SEPARATOR
        for begin, end in ((start, near), (near, separator)):
            if end - begin > LEAF_SIZE:
                stack[pending, 0], stack[pending, 1] = begin, end
                pending += 1
    return pending
