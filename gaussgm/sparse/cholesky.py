"""Sparse Cholesky factorisation, with solves and selected inversion."""

from functools import partial

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, run_numbers
from gaussgm.dense.blocks import whole_lanes
from gaussgm.runtime import LANES, Progress, Team
from gaussgm.runtime.lanes import aligned_rows
from gaussgm.sparse import multifrontal, substitution
from gaussgm.sparse.fronts import Step
from gaussgm.sparse.plan import Plan, Task, analyse
from gaussgm.sparse.pulling import TILE_ENTRIES

# As Python: the steps for a unit of a plan's work, and for a row of a front in a solve.
STEPS_PER_WORK, STEPS_PER_ROW = 0.007, 8
THREADED_PRODUCTS = 6_000_000
FEW_VECTORS = 2  # which would leave most lanes empty
# Vectors that go through the factor together: enough for BLAS, and few enough for the cache and for Ctrl-C.
VECTORS_AT_ONCE, ENTRIES_AT_ONCE = 64, 100_000


class PivotFailure(Exception):
    """The matrix is definite on `rows[:-1]`, but not on all of `rows`."""

    def __init__(self, rows: Ints) -> None:
        self.rows = rows


class Cholesky:
    """P A P' = U'U, for a canonical symmetric matrix A. A `plan` spares the analysis; A must have its very pattern."""

    def __init__(
        self, matrix: Sparse, workers: int | None = None, progress: bool = True, plan: Plan | None = None
    ) -> None:
        self._workers, self._progress = workers, progress
        self.plan = plan = plan or analyse(matrix, workers)
        layout = plan.fronts._replace(square_start=plan.updates.start)
        self._panels, arena = np.empty(layout.panel_start[-1]), np.empty(plan.updates.size)
        factor = multifrontal.factor.for_work(plan.work * STEPS_PER_WORK)

        def run(step: Step) -> int:
            tile = np.empty(TILE_ENTRIES if len(plan.pulls.sources) else 0)
            local = np.empty(len(layout.order) + plan.largest_front, np.int32)
            return factor(layout, plan.pulls, matrix.data, self._panels, arena, tile, local, step)

        with plan.team(workers) as team, Progress("factoring", plan.work, show=progress) as bar:
            for wave in plan.waves():
                failures = team.map(lambda task: task.perform(run, multifrontal.FACTOR_STAGES, team, bar), wave)
                if (failed := max(failures, default=-1)) >= 0:
                    s = np.searchsorted(layout.first, failed, "right") - 1
                    raise PivotFailure(layout.order[layout.first[s + 1] - plan.subtree_sizes[s] : failed + 1])

    def logdet(self) -> float:
        layout = self.plan.fronts
        supernode = run_numbers(layout.first)
        size = np.diff(layout.first) + np.diff(layout.row_start)
        local = np.arange(len(supernode)) - layout.first[supernode]
        return float(2 * np.log(self._panels[layout.panel_start[supernode] + local * (size[supernode] + 1)]).sum())

    def _substitute(self, vectors: Floats, *, forward: bool) -> Floats:
        """inv(A) b if `forward`, and otherwise inv(U) b. The result is laid out in memory as `vectors` is."""
        plan, (count, size) = self.plan, vectors.shape
        columns = vectors.T
        source = np.require(columns, np.float64, ("C", "W"))
        target = np.empty_like(source) if source is columns else source
        if few := count <= FEW_VECTORS:
            substitute = substitution.few.for_work(count * (len(self._panels) // 2 + STEPS_PER_ROW * size))
            step, arena = LANES, np.empty((count, plan.slots.size))
        else:
            rows = size + len(plan.fronts.rows)
            substitute = substitution.many.for_work(-(-count // LANES) * STEPS_PER_ROW * rows)
            step = whole_lanes(min(count, max(VECTORS_AT_ONCE, ENTRIES_AT_ONCE // (1 + size))))
            arena = aligned_rows(plan.slots.size, step)

        def run(source: Floats, up: bool, tasks: list[Task], span: tuple[int, int]) -> None:
            for task in tasks if up else reversed(tasks):
                sweep = substitution.Sweep(task.begin, task.end, *span, up)
                substitute(plan.fronts, plan.slots.start, self._panels, source, target, arena, sweep)
                bar.advance(task.work * (span[1] - span[0]))

        large = step * len(self._panels) > THREADED_PRODUCTS
        total = (1 + forward) * count * plan.work
        with Team(self._workers, large=large) as team, Progress("solving", total, show=self._progress) as bar:
            for start in range(0, count, step):
                # Threads share the subtrees, and then the trunk by halves of the vectors.
                stop = min(start + step, count)
                middle = start + (count // 2 if few else whole_lanes((stop - start) // 2))
                halves = [(start, middle), (middle, stop)] if start < middle < stop else [(start, stop)]
                subtrees = [[task] for task in plan.subtrees]
                if forward:
                    team.map(partial(run, source, True, span=(start, stop)), subtrees)
                    team.map(partial(run, source, True, plan.trunk), halves)
                team.map(partial(run, target if forward else source, False, plan.trunk), halves)
                team.map(partial(run, target if forward else source, False, span=(start, stop)), subtrees)
        return np.ascontiguousarray(target.T) if vectors.flags.c_contiguous else target.T

    def solve(self, vectors: Floats) -> Floats:
        """inv(A) b for each row b. It is quickest if they are the columns of a row-major matrix."""
        return self._substitute(vectors, forward=True)

    def colour(self, noise: Floats) -> Floats:
        """Turn rows of white noise into rows with covariance inv(A)."""
        return self._substitute(noise, forward=False)

    def selected_inverse(self) -> Floats:
        """inv(A) on A's pattern. One of each symmetric pair of entries is filled in, and the other is zero."""
        plan = self.plan
        inverse, arena = np.zeros(len(plan.fronts.indices)), np.empty(plan.arena_size)
        invert = multifrontal.invert.for_work(plan.work * STEPS_PER_WORK)

        def perform(task: Task, spare: Floats) -> None:
            def run(step: Step) -> int:
                return invert(plan.fronts, self._panels, arena, spare, np.empty_like(plan.fronts.order), inverse, step)

            task.perform(run, multifrontal.INVERSE_STAGES, team, bar)

        with plan.team(self._workers) as team, Progress("variances", plan.work, show=self._progress) as bar:
            trunk_spare = np.empty(max((task.spare for task in plan.trunk), default=0))
            for task in reversed(plan.trunk):
                perform(task, trunk_spare)
            team.map(lambda task: perform(task, np.empty(task.spare)), plan.subtrees)
        return inverse
