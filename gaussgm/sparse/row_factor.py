"""A `Problem` eliminated by the row rule: the drivers of `row_fronts` and `row_solves`."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import ParamSpec

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Bools, Floats, Ints, pointers, run_numbers
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense import pairs
from gaussgm.runtime import LANES, Progress, Team, aligned_rows, kernel
from gaussgm.sparse import row_fronts, row_solves
from gaussgm.sparse.plan import Job, Task
from gaussgm.sparse.problem import Potential, Problem
from gaussgm.sparse.residuals import long_residual

# Work is counted in entries updated. A rotation costs as much as ROTATION_WORK of them before it updates any.
ROTATION_WORK = 40
STEPS_PER_WORK = 2.0
PIECE_WORK = 200_000_000  # between chances to hear Ctrl-C
THREADED_WORK = 3_000_000
STEPS_PER_ENTRY = 40

P = ParamSpec("P")
Piece = tuple[int, int, int, int]  # fronts begin..end, or one part of the parts of a single front


class RowFactor:
    """U (x - centre) = z + noise with variances D, for x in the plan's order. So Cov = inv(U) D inv(U)'.

    The job's plan must join the columns of each row, and no row may be empty. Nothing is refused: D is inf where the
    problem leaves a variable free, and a repeated exact row is dropped whether or not it agrees.

    Attributes:
        variances: D.
        exact: Which rows of U are combinations of the problem's exact rows.
        dropped: The exact rows of the problem that earlier ones imply.
        log_leads: The log of the determinant that takes the other exact rows to those of U.
    """

    def __init__(self, problem: Problem, job: Job) -> None:
        plan = job.plan
        assert plan is not None
        self.plan, self._workers, self._progress = plan, job.workers, job.progress
        fronts, size, potential = plan.fronts, problem.A.shape[1], problem.potential
        self.centre = np.zeros(size) if potential is None else potential.centre
        self._sizes = np.diff(fronts.first) + np.diff(fronts.row_start).astype(np.int64)
        self._panels, self.variances = np.zeros(2 * fronts.panel_start[-1]), np.full(size, np.inf)
        self._terms, self.log_leads = np.zeros((len(self._sizes), 2)), 0.0
        self.log_evidence, self.dropped = problem.constant, np.zeros(0, np.int64)

        z = pairs.lengthened(problem.z)
        if self.centre.any():
            z = long_residual(problem.z, problem.A, pairs.lengthened(self.centre))
        noisy = self._sorted(problem, z, problem.variances > 0)[0]
        rows = np.diff(noisy.front_start) + self._sizes
        self._done = pointers(rows * self._sizes * (self._sizes + 3 * ROTATION_WORK) // 4 + ROTATION_WORK)

        store = self._store()
        if not problem.variances.all():
            self._eliminate_exact(*self._sorted(problem, z, problem.variances == 0), store)
        self.exact: Bools = self.variances == 0
        self._walk("factoring", partial(self._version(row_fronts.eliminate_noisy), fronts, noisy, store))
        self.log_evidence += float(self._terms.sum())
        if potential is not None:
            self._absorb(potential, store)

    # Walking the tree

    def _store(self) -> row_fronts.Store:
        arena, passed = np.empty(2 * self.plan.arena_size), np.empty(2 * len(self.plan.fronts.rows))
        return row_fronts.Store(self._panels, self.variances, arena, passed, self._terms)

    def _version(self, function: kernel[P, None]) -> Callable[P, None]:
        return function.for_work(STEPS_PER_WORK * self._done[-1])

    def _pieces(self, task: Task) -> Iterator[Piece]:
        begin, done = task.begin, self._done
        while begin < task.end:
            end = min(max(int(np.searchsorted(done, done[begin] + PIECE_WORK)) - 1, begin + 1), task.end)
            parts = -(-int(done[end] - done[begin]) // PIECE_WORK)
            yield from ((begin, end, part, parts) for part in range(parts))
            begin = end

    def _walk(self, description: str, run: Callable[[Floats, int, int, int, int], None], down: bool = False) -> None:
        """Call run(spare, *piece) for every piece, children first unless going down."""
        stopped = list[bool]()

        def perform(task: Task) -> None:
            spare = aligned_rows(1, row_fronts.spare_size(int(self._sizes[task.begin : task.end].max())))[0]
            pieces = list(self._pieces(task))
            if down:
                twice = [(begin, end, part + parts, parts) for begin, end, part, parts in pieces if parts > 1]
                pieces = sorted(pieces + twice, key=lambda piece: (-piece[0], piece[2]))
            try:
                for begin, end, part, parts in pieces:
                    if not stopped:
                        run(spare, begin, end, part, parts)
                        bar.advance((self._done[end] - self._done[begin]) / parts * (part < parts))
            except BaseException:
                stopped.append(True)
                raise

        team = Team(self._workers, large=self._done[-1] > THREADED_WORK)
        with team, Progress(description, float(self._done[-1]), show=self._progress) as bar:
            for wave in self.plan.waves(down=down):
                team.map(perform, wave)

    # Factoring

    def _sorted(self, problem: Problem, z: Floats, chosen: Bools) -> tuple[row_fronts.Rows, Ints]:
        """The chosen rows by front, and their numbers."""
        fronts, A, numbers = self.plan.fronts, problem.A, np.flatnonzero(chosen)
        ranks = fronts.rank.take(A.indices)
        leads = np.minimum.reduceat(ranks, A.indptr[:-1]).take(numbers) if A.nnz else numbers
        leads, numbers = np.divmod(np.sort(leads.astype(np.int64) * len(chosen) + numbers), max(len(chosen), 1))
        indptr = pointers(np.diff(A.indptr).take(numbers))
        rows = row_fronts.Rows(
            indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]), z.reshape(-1, 2).take(numbers, 0).ravel(),
            problem.variances.take(numbers), leads, np.searchsorted(leads, fronts.first),
        )  # fmt: skip
        row_fronts.gather_rows.for_work(5 * indptr[-1])(fronts, A.indptr, ranks, A.data, numbers, rows)
        return rows, numbers

    def _eliminate_exact(self, rows: row_fronts.Rows, numbers: Ints, store: row_fronts.Store) -> None:
        fronts, dropped = self.plan.fronts, np.zeros(numbers.max() + 2, bool)
        last_bits = rows.values * np.random.default_rng(1973).uniform(-EPSILON, EPSILON, (2, len(rows.values)))
        passed = np.empty(len(fronts.rows), np.int64)
        shadows = row_fronts.Shadows(last_bits, numbers, dropped, np.empty_like(store.arena), passed)
        eliminate = self._version(row_fronts.eliminate_exact)

        def run(spare: Floats, begin: int, end: int, part: int, parts: int) -> None:
            if part == 0:
                eliminate(fronts, rows, store, shadows, spare, np.empty(self.plan.largest_front, np.int64), begin, end)

        self._walk("constraints", run)
        self.dropped, self.log_leads = np.flatnonzero(dropped[1:]), -float(self._terms.sum())

    def _absorb(self, potential: Potential, store: row_fronts.Store) -> None:
        values, self._terms[:] = self.plan.values_of(potential.J), 0
        assert values is not None
        absorb = self._version(row_fronts.absorb_potential)
        self._walk("factoring", partial(absorb, self.plan.fronts, values, np.ascontiguousarray(potential.h), store))
        self.log_evidence += math.fsum(self._terms.ravel()) if np.isfinite(self._terms).all() else math.nan

    # Reading the factor

    @property
    def z(self) -> Floats:
        """A long vector."""
        fronts = self.plan.fronts
        front = run_numbers(fronts.first)
        size, local = self._sizes[front], np.arange(len(front)) - fronts.first[front]
        high = 2 * (fronts.panel_start[front] + local * size) + local
        return np.asarray(self._panels[np.column_stack([high, high + size]).ravel()])

    def _substitute(self, x: Floats, team: Team, *, forward: bool) -> None:
        """The columns of the long x, in the plan's order, become inv(U) x, or inv(U') x going forward."""
        fronts, lanes = self.plan.fronts, x.shape[1] // LANES
        function = row_solves.substitute_forward if forward else row_solves.substitute_back
        substitute = function.for_work(STEPS_PER_ENTRY * lanes * fronts.panel_start[-1])
        for wave in self.plan.waves(down=not forward):
            team.map(lambda task: substitute(fronts, self._panels, x, task.begin, task.end), wave)

    def back_substituted(self, *vectors: Floats) -> Floats:
        """inv(U) b for each long b in the plan's order. Its shape is (vectors, variables in the model's order, 2)."""
        x = pairs.zeros(len(self.variances), len(vectors))
        x[:, : len(vectors)] = np.transpose(vectors)
        with self.plan.team(self._workers) as team:
            self._substitute(x, team, forward=False)
        return x.reshape(-1, 2, x.shape[1]).take(self.plan.fronts.rank, 0)[..., : len(vectors)].transpose(2, 0, 1)

    def _through(self, vectors: Floats, *, forward: bool) -> Floats:
        fronts, out = self.plan.fronts, np.empty(vectors.shape)

        def run(start: int) -> None:
            piece = vectors[start : start + 2 * LANES].T
            x, count = pairs.zeros(*piece.shape), piece.shape[1]
            x[::2, :count] = piece[fronts.order] if forward else piece * np.sqrt(self.variances)[:, None]
            if forward:
                self._substitute(x, Team(1), forward=True)  # subtrees add to the same rows, so they take turns
                x *= np.repeat(self.variances, 2)[:, None]  # this rounds no more than D itself is rounded
            self._substitute(x, Team(1), forward=False)
            out[start : start + count] = x[2 * fronts.rank, :count].T
            bar.advance(count)

        team = Team(self._workers, large=len(vectors) * len(self._panels) > THREADED_WORK)
        with team, Progress("solving", len(vectors), show=self._progress) as bar:
            team.map(run, range(0, len(vectors), 2 * LANES))
        return out

    def solve(self, vectors: Floats) -> Floats:
        """Cov b for each row b."""
        return self._through(vectors, forward=True)

    def colour(self, noise: Floats) -> Floats:
        """Turn rows of white noise into rows with covariance Cov."""
        return self._through(noise, forward=False)

    def log_widths(self) -> Floats:
        """log sqrt(2 pi D), for each row of U that is not exact."""
        return np.asarray(LOG_2PI + np.log(self.variances[~self.exact])) / 2

    def logdet(self) -> float:
        """log det J. Each exact row must define a variable, with a coefficient of 1, and J is that of the others."""
        return -float(np.log(self.variances[~self.exact]).sum()) + 2 * self.log_leads

    def selected_inverse(self) -> Floats:
        """Cov on the plan's pattern. One of each symmetric pair of entries is filled in, and the other is zero."""
        inverse = np.zeros(self.plan.pattern.nnz)
        spread = partial(self._version(row_solves.spread), self.plan.fronts, self._store(), inverse)
        self._walk("variances", spread, down=True)
        return inverse
