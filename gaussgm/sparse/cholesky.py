"""Sparse Cholesky factorisation, with solves and selected inversion."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, run_numbers
from gaussgm.runtime import LANES, Progress, Team
from gaussgm.sparse import fronts
from gaussgm.sparse.plan import Plan, Task, analyse

STEPS_PER_WORK = 0.03
THREADED_PRODUCTS = 2_000_000
# Vectors that go through the factor together: enough for BLAS, and few enough for the cache and for Ctrl-C.
VECTORS_AT_ONCE, ENTRIES_AT_ONCE = 32, 100_000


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
        self._panels = np.zeros(plan.fronts.panel_start[-1])
        factor, arena = fronts.factor.for_work(plan.work * STEPS_PER_WORK), np.empty(plan.arena_size)

        def run(task: Task, stage: int, part: int) -> int:
            return factor(plan.fronts, matrix.data, self._panels, arena, task.begin, task.end, stage, part, task.parts)

        failed = plan.upwards(run, fronts.FACTOR_STAGES, plan.team(workers), progress)
        if failed >= 0:
            raise PivotFailure(plan.fronts.order[failed + 1 - plan.subtree_sizes[failed] : failed + 1])

    def logdet(self) -> float:
        layout = self.plan.fronts
        supernode = run_numbers(layout.first)
        size = np.diff(layout.first) + np.diff(layout.row_start)
        local = np.arange(len(supernode)) - layout.first[supernode]
        return float(2 * np.log(self._panels[layout.panel_start[supernode] + local * (size[supernode] + 1)]).sum())

    def _substitute(self, vectors: Floats, *, forward: bool) -> Floats:
        """inv(A) b if `forward`. Otherwise inv(U) b, for b in the plan's order."""
        layout, count, entries = self.plan.fronts, len(vectors), len(self._panels)
        substitute = fronts.substitute.for_work((10 + count) * entries)
        out = np.empty(vectors.shape)

        def run(start: int) -> None:
            piece = vectors[start : start + step].T
            x = np.ascontiguousarray(piece.take(layout.order, axis=0)) if forward else piece.copy()
            spare = np.empty(self.plan.largest_front * x.shape[1])
            if forward:
                substitute(layout, self._panels, x, spare, True)
            substitute(layout, self._panels, x, spare, False)
            out[start : start + step] = x.take(layout.rank, axis=0).T
            bar.advance(step)

        large = count * entries > THREADED_PRODUCTS
        # The pieces do not depend on the threads, so neither do the bits.
        pieces = -(-count // max(VECTORS_AT_ONCE, ENTRIES_AT_ONCE // (1 + len(layout.order))))
        step = max(LANES, -(-count // max(pieces, 1 + large)))
        with Team(self._workers, large=large) as team, Progress("solving", count, show=self._progress) as bar:
            team.map(run, range(0, count, step))
        return out

    def solve(self, vectors: Floats) -> Floats:
        """inv(A) b for each row b."""
        return self._substitute(vectors, forward=True)

    def colour(self, noise: Floats) -> Floats:
        """Turn rows of white noise into rows with covariance inv(A)."""
        return self._substitute(noise, forward=False)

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
