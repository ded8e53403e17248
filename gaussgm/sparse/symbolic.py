"""The structure of a sparse Cholesky factor. Columns are numbered in the order of elimination."""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import kernel
from gaussgm.sparse.fronts import Fronts

# Wider supernodes are cut, so that the serial part of a front stays small. So are those that are wide for their height,
# since a panel stores, and inversion computes, both triangles of its square part.
MAX_WIDTH, NARROW, ROWS_A_COLUMN = 384, 32, 5
# What storing a zero, multiplying by it, and visiting a front cost, against passing one entry to a parent.
ZERO_COST, PRODUCT_COST, FRONT_COST = 6.0, 0.06, 600.0
# Stacks 0 and 1 are the trunk's. This one holds what the subtrees pass to the trunk, and the tasks' own follow it.
ROOTS = 2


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
def postorder(parent: Ints, width: Ints, size: Ints, place: Ints, work: Ints) -> None:
    """Give each column a `place` such that supernodes and their subtrees are contiguous.

    `width` is a supernode's at its last column, and 0 at the others. `size` comes in as ones, and gets the subtrees'.
    """
    top, children_end, own_end = work[0], work[1], work[2]
    count = len(parent)
    for k in range(count):
        if parent[k] >= 0:
            size[parent[k]] += size[k]
    top[count], children_end[count] = count, count  # the roots' parent
    for k in range(count - 1, -1, -1):
        home = top[parent[k] if parent[k] >= 0 else count]
        if width[k]:
            own_end[k], children_end[k] = children_end[home], children_end[home] - width[k]
            children_end[home] -= size[k]
            home = k
        own_end[home] -= 1
        top[k], place[k] = home, own_end[home]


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


@kernel
def merge_columns(parent: Ints, counts: Ints, width: Ints, zeros: Ints) -> None:
    """Merge each supernode into its parent if the zeros that it must then store cost less than a front of its own.

    `width` comes in as ones, and leaves as `postorder` takes it. `zeros` comes in as zeros.
    """
    for k in range(len(parent)):
        above = parent[k]
        if above >= 0 and width[k] + width[above] <= min(MAX_WIDTH, NARROW + counts[above] // ROWS_A_COLUMN):
            height, size = int(counts[k]) - 1, int(width[above]) + int(counts[above]) - 1
            stored = zeros[k] + width[k] * (size - height)
            if size == height or stored * (ZERO_COST + size * PRODUCT_COST) <= height * height + FRONT_COST:
                zeros[above] += stored
                width[above] += width[k]
                width[k] = 0


@kernel
def front_rows(fronts: Fronts, supernode: Ints, parent: Ints, work: Ints) -> None:
    """Fill in the `rows` below each supernode, ascending, and where each lies `in_parent`."""
    indptr, indices, order, rank, first, row_start, rows, in_parent = fronts[:8]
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
def plan_tasks(parent: Ints, work: Ints, limit: int, below: Ints, task: Ints, stack: Ints, links: Ints) -> int:
    """Pack whole subtrees into tasks 1, 2, ... of consecutive supernodes. Those above are task 0. Returns the count.

    Each task has two stacks. A parent and its children use different ones, so nothing on them is ever moved.
    `links` gets each supernode's first child and next sibling.
    """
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
        stack[s] = 2 * task[s] + (ROOTS if task[s] else 0)
        if parent[s] >= 0:
            stack[s] = stack[s] + 1 - stack[parent[s]] % 2 if task[s] == task[parent[s]] else ROOTS
            links[1, s], links[0, parent[s]] = links[0, parent[s]], s
    return tasks


@kernel
def plan_stacks(sizes: Ints, stack: Ints, links: Ints, place: Ints, top: Ints, peak: Ints) -> None:
    """Place something of each size on its supernode's stack, where it stays until the parent has used it."""
    for s in range(len(sizes)):
        place[s] = top[stack[s]]
        top[stack[s]] += sizes[s]
        peak[stack[s]] = max(peak[stack[s]], top[stack[s]])
        c = links[0, s]
        while c >= 0:
            if stack[c] != ROOTS:
                top[stack[c]] = min(top[stack[c]], place[c])
            c = links[1, c]
