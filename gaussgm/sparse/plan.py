"""The plan of a factorisation: its fronts, their storage and the tasks that compute them. It depends on no values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, pointers, run_numbers
from gaussgm.runtime import Progress, Team
from gaussgm.sparse import patterns, symbolic
from gaussgm.sparse.elimination import Elimination, find_supernodes, inverse_permutation
from gaussgm.sparse.fronts import ALL_STAGES, Fronts, Step
from gaussgm.sparse.ordering import SECOND_METHOD_ROWS, choose_elimination
from gaussgm.sparse.pulling import Pulls, plan_pulls

# Work is counted in multiply-adds, plus a charge for each entry that a front moves and for the front itself.
ENTRY_WORK, FRONT_WORK = 30, 2000
# Smaller subtrees suit more threads, but leave a longer trunk above them, where only a large front is shared.
FEW_TASKS, MANY_TASKS, MIDDLING_TASK = 2, 24, 250_000_000
TASK_WORK = (10_000_000, 10_000_000_000)  # enough to repay a thread; little enough to hear Ctrl-C
SHARED_FRONT_WORK = 40_000_000
TILE_ROWS = 768
THREADED_ENTRIES = 20_000


class Task(NamedTuple):
    """Supernodes begin..end, or one front that is shared out in several parts."""

    begin: int
    end: int
    parts: int
    work: int
    spare: int  # scratch entries that inverting it needs

    def perform(self, run: Callable[[Step], int], stages: int, team: Team, bar: Progress) -> int:
        """Run it whole, or stage by stage across the team. -1 means no failure."""
        for stage in range(stages) if self.parts > 1 else [ALL_STAGES]:
            failed = max(team.map(run, [Step(self.begin, self.end, stage, k, self.parts) for k in range(self.parts)]))
            if failed >= 0:
                break
        bar.advance(self.work)
        return failed


class Places(NamedTuple):
    """Where something of each front's lies in an arena, and the size of that arena."""

    start: Ints
    size: int


class Plan(NamedTuple):
    pattern: Sparse
    fronts: Fronts
    subtree_sizes: Ints  # columns in each supernode's subtree
    subtrees: list[Task]  # independent of each other, heaviest first
    trunk: list[Task]  # above them, in order
    arena_size: int
    pulls: Pulls
    updates: Places  # of the rows of the squares that Cholesky passes up
    slots: Places  # of the fronts' rows in a solve
    largest_front: int
    work: int

    def team(self, workers: int | None) -> Team:
        return Team(workers, large=self.pattern.nnz > THREADED_ENTRIES)

    def waves(self, *, down: bool = False) -> list[list[Task]]:
        """Every task, children first unless going down. The tasks of one wave can run at once."""
        waves = [self.subtrees, *([task] for task in self.trunk)]
        return waves[::-1] if down else waves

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
    with Team(workers, large=pattern.shape[0] >= SECOND_METHOD_ROWS) as team:
        return plan_fronts(pattern, choose_elimination(pattern, team))


def _stacked(sizes: Ints, stack: Ints, links: Ints, tasks: int) -> Places:
    place, (top, peak) = np.empty(len(sizes), np.int64), np.zeros((2, 2 * tasks + symbolic.ROOTS), np.int64)
    symbolic.plan_stacks.for_work(3 * len(sizes))(sizes, stack, links, place, top, peak)
    starts = pointers(peak)[:-1] - peak[0] - peak[1]
    # The trunk never runs at the same time as the subtrees, so its stacks lie over theirs.
    starts[:2] = peak[symbolic.ROOTS], peak[symbolic.ROOTS] + peak[0]
    return Places(place + starts.take(stack), int((starts + peak).max()))


def plan_fronts(pattern: Sparse, elimination: Elimination) -> Plan:
    order, first, parent_column, height, subtree_sizes = find_supernodes(elimination)
    count, rank, supernode = len(first) - 1, inverse_permutation(order), run_numbers(first)
    parent = np.append(supernode, np.int32(-1)).take(parent_column)
    width, height = np.diff(first).astype(np.int64), height.astype(np.int64)
    size = width + height

    row_start = pointers(height)
    rows, in_parent = np.empty((2, row_start[-1]), np.int32)
    links, panel_start = np.full((2, count), -1, np.int32), pointers(width * size)
    fronts = Fronts(
        pattern.indptr, pattern.indices, order, rank, first, row_start, rows, in_parent, links[0], links[1],
        panel_start, np.empty(count, np.int64),
    )  # fmt: skip
    symbolic.front_rows.for_work(pattern.nnz + rows.size)(fronts, supernode, parent, np.empty((2, count), np.int32))

    work = (width + ENTRY_WORK) * size * size + FRONT_WORK
    done = pointers(work)
    total = int(done[-1])
    limit = min(max(total // MANY_TASKS, min(total // FEW_TASKS, MIDDLING_TASK), TASK_WORK[0]), TASK_WORK[1])
    task, stack = np.empty((2, count), np.int32)
    tasks = symbolic.plan_tasks.for_work(3 * count)(parent, work, limit, np.zeros(count, np.int64), task, stack, links)
    fronts.square_start[:], arena_size = _stacked(height * height, stack, links, tasks)
    pulls, pulled_work = plan_pulls(parent, size, supernode, row_start, rows)
    updates = _stacked(pulls.passed * height, stack, links, tasks)
    slots = _stacked(size, stack, links, tasks)

    shared = (task == 0) & pulls.large[:-1] & (np.maximum(work, 2 * pulled_work) > SHARED_FRONT_WORK)
    starts = np.ones(count, bool)
    starts[1:] = (task[1:] != task[:-1]) | shared[1:] | shared[:-1]
    begins = np.flatnonzero(starts)
    spares = np.maximum.reduceat(width * (2 * size + height), begins).tolist()
    subtrees: list[Task] = []
    trunk: list[Task] = []
    for begin, end, spare in zip(begins.tolist(), [*begins[1:].tolist(), count], spares):
        parts = 2 * (int(size[begin]) // (2 * TILE_ROWS) + 1) if shared[begin] else 1
        (subtrees if task[begin] else trunk).append(Task(begin, end, parts, int(done[end] - done[begin]), spare))
    subtrees.sort(key=lambda task: -task.work)
    largest = int(size.max(initial=0))
    return Plan(pattern, fronts, subtree_sizes, subtrees, trunk, arena_size, pulls, updates, slots, largest, total)


@dataclass
class Job:
    """How to solve, and the latest plan.

    Attributes:
        wanted: The rows and columns, in row-major order, of covariances that the selected inverse must hold.
    """

    wanted: tuple[Ints, Ints] | None = None
    plan: Plan | None = None
    workers: int | None = None
    progress: bool = True

    def planned(self, matrix: Sparse) -> tuple[Sparse, Plan]:
        """The matrix, which has a full diagonal, on the pattern of a plan that suits it: the latest, if that does."""
        if self.wanted is not None:
            matrix = patterns.with_entries(matrix, *self.wanted)
        values = None if self.plan is None else self.plan.values_of(matrix)
        if self.plan is None or values is None:
            self.plan = analyse(matrix, self.workers)
            return matrix, self.plan
        if values is not matrix.data:
            matrix = type(matrix)((values, self.plan.pattern.indices, self.plan.pattern.indptr), matrix.shape)
        return matrix, self.plan
