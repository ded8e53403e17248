"""The plan of a factorisation: its fronts, their storage and the tasks that compute them. It depends on no values."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, pointers, run_numbers
from gaussgm.runtime import Progress, Team
from gaussgm.sparse import patterns, symbolic
from gaussgm.sparse.fronts import ALL_STAGES, Fronts
from gaussgm.sparse.ordering import Elimination, choose_elimination

# Work is counted in multiply-adds, plus a charge for each entry that a front moves and for the front itself.
ENTRY_WORK, FRONT_WORK = 30, 2000
SUBTREE_TASKS = 24
TASK_WORK = (20_000_000, 10_000_000_000)  # enough to repay a thread; little enough to hear Ctrl-C
SHARED_FRONT_WORK = 40_000_000
TILE_ROWS = 256
THREADED_ENTRIES = 20_000


class Task(NamedTuple):
    """Supernodes begin..end, or one front that is shared out in several parts."""

    begin: int
    end: int
    parts: int
    work: int
    spare: int  # scratch entries that inverting it needs

    def perform(self, run: Callable[["Task", int, int], int], stages: int, team: Team, bar: Progress) -> int:
        """Call run(task, stage, part) once for the whole, or stage by stage across the team. -1 means no failure."""
        if self.parts == 1 or stages == 1:
            failed = run(self, ALL_STAGES, 0)
        else:
            for stage in range(stages):
                failed = max(team.map(partial(run, self, stage), range(self.parts)))
                if failed >= 0:
                    break
        bar.advance(self.work)
        return failed


class Plan(NamedTuple):
    pattern: Sparse
    fronts: Fronts
    subtree_sizes: Ints  # of each column
    subtrees: list[Task]  # independent of each other, heaviest first
    trunk: list[Task]  # above them, in order
    arena_size: int
    largest_front: int
    work: int

    def team(self, workers: int | None) -> Team:
        return Team(workers, large=self.pattern.nnz > THREADED_ENTRIES)

    def upwards(self, run: Callable[[Task, int, int], int], stages: int, team: Team, progress: bool) -> int:
        """Perform every task, children first. Returns the column that failed, or -1."""
        with team, Progress("factoring", self.work, show=progress) as bar:
            failed = max(team.map(lambda task: task.perform(run, stages, team, bar), self.subtrees), default=-1)
            for task in self.trunk:
                if failed < 0:
                    failed = task.perform(run, stages, team, bar)
        return failed

    def values_of(self, matrix: Sparse) -> Floats | None:
        """The matrix's value at each entry of the pattern, or None if it has an entry elsewhere."""
        pattern = self.pattern
        if matrix.shape != pattern.shape or matrix.nnz > pattern.nnz:
            return None
        if np.array_equal(matrix.indptr, pattern.indptr) and np.array_equal(matrix.indices, pattern.indices):
            return np.asarray(matrix.data)
        places, values = patterns.look_up(pattern, run_numbers(matrix.indptr), matrix.indices), np.zeros(pattern.nnz)
        values[places] = matrix.data
        return values if places.min(initial=0) >= 0 else None


def analyse(pattern: Sparse, workers: int | None = None) -> Plan:
    """Plan for any values on a canonical symmetric pattern with a full diagonal. Stored zeros count as entries."""
    with Team(workers, large=pattern.nnz > THREADED_ENTRIES) as team:
        return plan_fronts(pattern, choose_elimination(pattern, team))


def plan_fronts(pattern: Sparse, elimination: Elimination) -> Plan:
    order, rank, column_parent, subtree_sizes, counts = elimination
    steps = 3 * pattern.nnz
    first = np.empty(len(order) + 1, np.int32)
    first = first[symbolic.find_supernodes.for_work(steps)(column_parent, counts, first) :].copy()
    count, supernode = len(first) - 1, run_numbers(first)
    last = first[1:] - 1
    parent = np.append(supernode, np.int32(-1))[column_parent[last]]
    width, height = np.diff(first).astype(np.int64), counts[last].astype(np.int64) - 1
    size = width + height

    row_start = pointers(height)
    rows, in_parent = np.empty((2, row_start[-1]), np.int32)
    symbolic.front_rows.for_work(steps)(
        pattern.indptr, pattern.indices, order, rank, first, supernode, parent, row_start, rows, in_parent,
        np.empty((2, count), np.int32),
    )  # fmt: skip

    work = (width + ENTRY_WORK) * size * size + FRONT_WORK
    done = pointers(work)
    limit = min(max(int(done[-1]) // SUBTREE_TASKS, TASK_WORK[0]), TASK_WORK[1])
    task, stack = np.empty((2, count), np.int32)
    tasks = symbolic.plan_tasks.for_work(steps)(parent, work, limit, task, np.zeros(count, np.int64))
    child, sibling = np.full((2, count), -1, np.int32)
    place, (top, peak) = np.empty(count, np.int64), np.zeros((2, 2 * tasks), np.int64)
    symbolic.plan_stacks.for_work(steps)(parent, row_start, task, child, sibling, stack, place, top, peak)
    stack_start = pointers(peak)
    fronts = Fronts(
        pattern.indptr, pattern.indices, order, rank, first, row_start, rows, in_parent, child, sibling,
        pointers(width * size), place + stack_start[stack],
    )  # fmt: skip

    shared = (task == 0) & (work > SHARED_FRONT_WORK)
    starts = np.ones(count, bool)
    starts[1:] = (task[1:] != task[:-1]) | shared[1:] | shared[:-1]
    begins = np.flatnonzero(starts)
    spares = np.maximum.reduceat(2 * width * size, begins).tolist()
    subtrees: list[Task] = []
    trunk: list[Task] = []
    for begin, end, spare in zip(begins.tolist(), [*begins[1:].tolist(), count], spares):
        parts = 2 * (int(height[begin]) // (2 * TILE_ROWS) + 1) if shared[begin] else 1
        (subtrees if task[begin] else trunk).append(Task(begin, end, parts, int(done[end] - done[begin]), spare))
    subtrees.sort(key=lambda task: -task.work)
    return Plan(
        pattern, fronts, subtree_sizes, subtrees, trunk, int(stack_start[-1]), int(size.max(initial=0)), int(done[-1])
    )
