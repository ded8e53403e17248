"""The structure of a sparse Cholesky factor. Columns are numbered in the order of elimination."""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import inline, kernel

# Wider supernodes are cut, so that the serial part of a front stays small.
MAX_WIDTH = 256


@kernel
def elimination_tree(indptr: Ints, indices: Ints, order: Ints, rank: Ints, parent: Ints, ancestor: Ints) -> None:
    for k in range(len(order)):
        parent[k] = ancestor[k] = -1
        for entry in range(indptr[order[k]], indptr[order[k] + 1]):
            j = rank[indices[entry]]
            while 0 <= j < k:
                above = ancestor[j]
                ancestor[j] = k
                if above < 0:
                    parent[j] = k
                j = above


@kernel
def postorder(parent: Ints, size: Ints, place: Ints, free_end: Ints) -> None:
    """Give each column a `place` such that subtrees are contiguous. `size` comes in as ones, and gets their sizes."""
    count = len(parent)
    for k in range(count):
        if parent[k] >= 0:
            size[parent[k]] += size[k]
    roots_end = count
    for k in range(count - 1, -1, -1):
        if parent[k] < 0:
            place[k] = roots_end - 1
            roots_end -= size[k]
        else:
            place[k] = free_end[parent[k]] - 1
            free_end[parent[k]] -= size[k]
        free_end[k] = place[k]


@kernel
def column_counts(
    indptr: Ints, indices: Ints, order: Ints, rank: Ints, parent: Ints, size: Ints, counts: Ints, work: Ints
) -> None:
    """Entries in each column of a postordered factor, by the method of Gilbert, Ng and Peyton.

    Row i of the factor is a subtree. Adding 1 at each of its leaves, and taking 1 where consecutive leaves meet and
    above i, makes the sum over a column's descendants count the rows that hold it.
    """
    last_leaf, last_seen, merged = work[0], work[1], work[2]
    count = len(order)
    for k in range(count):
        last_leaf[k] = last_seen[k] = -1
        merged[k] = k
        counts[k] = 1 if size[k] == 1 else 0
    for k in range(count):
        first = k - size[k] + 1
        for entry in range(indptr[order[k]], indptr[order[k] + 1]):
            i = rank[indices[entry]]
            if i <= k:
                continue
            if last_seen[i] < first:
                counts[k] += 1
                meeting = last_leaf[i]
                if meeting >= 0:
                    while merged[meeting] != meeting:
                        merged[meeting] = merged[merged[meeting]]
                        meeting = merged[meeting]
                    counts[meeting] -= 1
                last_leaf[i] = k
            last_seen[i] = k
        if parent[k] >= 0:
            merged[k] = parent[k]
            counts[parent[k]] += counts[k] - 1


@inline
def _worth_merging(width: int, height: int, entries: int) -> bool:
    """Whether a front with this many true entries should store the zeros among them."""
    stored = width * height + width * (width + 1) // 2
    share = 0.5 if width <= 4 else 0.3 if width <= 16 else 0.12 if width <= 64 else 0.06
    return width <= MAX_WIDTH and stored - entries <= share * stored


@kernel
def find_supernodes(parent: Ints, counts: Ints, first: Ints) -> int:
    """Group runs of columns that form a path in the tree. Fills `first` from its end, and returns where it starts."""
    k = len(parent) - 1
    slot = k + 1
    first[slot] = k + 1
    while k >= 0:
        top, height, entries = k, int(counts[k]) - 1, int(counts[k])
        while k > 0 and k <= parent[k - 1] <= top and _worth_merging(top - k + 2, height, entries + int(counts[k - 1])):
            k -= 1
            entries += int(counts[k])
        slot -= 1
        first[slot] = k
        k -= 1
    return slot


@kernel
def front_rows(
    indptr: Ints,
    indices: Ints,
    order: Ints,
    rank: Ints,
    first: Ints,
    supernode: Ints,
    parent: Ints,
    row_start: Ints,
    rows: Ints,
    in_parent: Ints,
    work: Ints,
) -> None:
    """List the rows below each supernode, ascending, and where each lies in the parent's front."""
    filled, latest = work[0], work[1]
    for s in range(len(parent)):
        filled[s], latest[s] = 0, -1
    for i in range(len(order)):
        home = supernode[i]
        for entry in range(indptr[order[i]], indptr[order[i] + 1]):
            s = supernode[min(rank[indices[entry]], i)]
            while s != home and latest[s] != i:
                slot = row_start[s] + filled[s]
                rows[slot] = latest[s] = i
                filled[s] += 1
                s = parent[s]
                if s == home:
                    in_parent[slot] = i - first[s]
                else:
                    in_parent[slot] = first[s + 1] - first[s] + filled[s] - (1 if latest[s] == i else 0)


@kernel
def plan_tasks(parent: Ints, work: Ints, limit: int, task: Ints, below: Ints) -> int:
    """Pack whole subtrees into tasks 1, 2, ... of consecutive supernodes. Those above are task 0. Returns the count."""
    for s in range(len(parent)):
        below[s] += work[s]
        if parent[s] >= 0:
            below[parent[s]] += below[s]
    tasks, load = 1, limit
    for s in range(len(parent) - 1, -1, -1):
        if below[s] > limit:
            task[s], load = 0, limit
        elif parent[s] >= 0 and task[parent[s]] > 0:
            task[s] = task[parent[s]]
        else:
            if load + below[s] > limit:
                tasks, load = tasks + 1, 0
            task[s] = tasks - 1
            load += below[s]
    return tasks


@kernel
def plan_stacks(
    parent: Ints,
    row_start: Ints,
    task: Ints,
    child: Ints,
    sibling: Ints,
    stack: Ints,
    place: Ints,
    top: Ints,
    peak: Ints,
) -> None:
    """Link children, and place each supernode's update matrix on one of its task's two stacks.

    A parent and its children use different stacks, so nothing is ever moved.
    """
    for s in range(len(parent) - 1, -1, -1):
        stack[s] = 2 * task[s]
        if parent[s] >= 0:
            stack[s] += 1 - stack[parent[s]] % 2
            sibling[s] = child[parent[s]]
            child[parent[s]] = s
    for s in range(len(parent)):
        place[s] = top[stack[s]]
        top[stack[s]] += (row_start[s + 1] - row_start[s]) ** 2
        peak[stack[s]] = max(peak[stack[s]], top[stack[s]])
        c = child[s]
        while c >= 0:
            if task[c] == task[s]:
                top[stack[c]] = min(top[stack[c]], place[c])
            c = sibling[c]
