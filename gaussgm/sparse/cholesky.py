"""Sparse Cholesky factorisation, with solves and selected inversion."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, run_numbers
from gaussgm.runtime import Progress, Team
from gaussgm.sparse import fronts
from gaussgm.sparse.plan import Plan, Task, analyse

COLUMNS_PER_PIECE = 8
STEPS_PER_WORK = 0.03


class PivotFailure(Exception):
    """The matrix is definite on `rows[:-1]`, but not on all of `rows`."""

    def __init__(self, rows: Ints) -> None:
        self.rows = rows


class Cholesky:
    """P A P' = U'U, for a canonical symmetric matrix A. Give a `plan` to skip the analysis; A must have its pattern."""

    def __init__(
        self, matrix: Sparse, workers: int | None = None, progress: bool = True, plan: Plan | None = None
    ) -> None:
        self._workers, self._progress = workers, progress
        self.plan = plan = plan or analyse(matrix, workers)
        self._panels, arena = np.zeros(plan.fronts.panel_start[-1]), np.empty(plan.arena_size)
        factor = fronts.factor.for_work(plan.work * STEPS_PER_WORK)

        def run(task: Task, stage: int, part: int) -> int:
            return factor(plan.fronts, matrix.data, self._panels, arena, task.begin, task.end, stage, part, task.parts)

        with plan.team(workers) as team, Progress("factoring", plan.work, show=progress) as bar:
            failed = max(team.map(lambda task: task.perform(run, 0, team, bar), plan.subtrees), default=-1)
            for task in plan.trunk:
                if failed < 0:
                    failed = task.perform(run, fronts.FACTOR_STAGES, team, bar)
        if failed >= 0:
            raise PivotFailure(plan.fronts.order[failed + 1 - plan.subtree_sizes[failed] : failed + 1])

    @property
    def entries(self) -> int:
        return len(self._panels)

    def logdet(self) -> float:
        layout = self.plan.fronts
        supernode = run_numbers(layout.first)
        size = np.diff(layout.first) + np.diff(layout.row_start)
        local = np.arange(len(supernode)) - layout.first[supernode]
        return float(2 * np.log(self._panels[layout.panel_start[supernode] + local * (size[supernode] + 1)]).sum())

    def _substitute(self, x: Floats, *directions: bool) -> None:
        substitute = fronts.substitute.for_work(3 * len(x) * self.entries)

        def run(start: int) -> None:
            local = np.empty(self.plan.largest_front)
            for forward in directions:
                substitute(self.plan.fronts, self._panels, x[start : start + step], local, forward)
            bar.advance(step)

        team = Team(self._workers, large=len(x) * self.entries > 1_000_000)
        step = max(1, min(-(-len(x) // team.size), max(COLUMNS_PER_PIECE, 1_000_000 // (1 + self.entries))))
        with team, Progress("solving", len(x), show=self._progress) as bar:
            team.map(run, range(0, len(x), step))

    def solve(self, vectors: Floats) -> Floats:
        """inv(A) b for each row b."""
        x = vectors.take(self.plan.fronts.order, axis=1)
        self._substitute(x, True, False)
        return x.take(self.plan.fronts.rank, axis=1)

    def colour(self, noise: Floats) -> Floats:
        """Turn rows of white noise, which are overwritten, into rows with covariance inv(A)."""
        self._substitute(noise, False)
        return noise.take(self.plan.fronts.rank, axis=1)

    def inverse_block(self, rows: Ints) -> Floats:
        """inv(A) on any rows and the same columns."""
        size = len(self.plan.fronts.order)
        block = np.empty((len(rows), len(rows)))
        batch = max(1, 2**24 // size)
        for start in range(0, len(rows), batch):
            chosen = rows[start : start + batch]
            units = np.zeros((len(chosen), size))
            units[np.arange(len(chosen)), chosen] = 1
            block[start : start + batch] = self.solve(units)[:, rows]
        return (block + block.T) / 2

    def selected_inverse(self) -> Floats:
        """inv(A) on A's pattern. One of each symmetric pair of entries is filled in, and the other is zero."""
        plan = self.plan
        inverse, arena = np.zeros(len(plan.fronts.indices)), np.empty(plan.arena_size)
        invert = fronts.invert.for_work(plan.work * STEPS_PER_WORK)

        def perform(task: Task, spare: Floats) -> None:
            def run(task: Task, stage: int, part: int) -> int:
                return invert(
                    plan.fronts, self._panels, arena, spare, inverse, task.begin, task.end, stage, part, task.parts
                )

            task.perform(run, fronts.INVERSE_STAGES, team, bar)

        with plan.team(self._workers) as team, Progress("variances", plan.work, show=self._progress) as bar:
            trunk_spare = np.empty(max((task.spare for task in plan.trunk), default=0))
            for task in reversed(plan.trunk):
                perform(task, trunk_spare)
            team.map(lambda task: perform(task, np.empty(task.spare)), plan.subtrees)
        return inverse
