"""Solving J x = b, and testing J, by conjugate gradients with sweeps of messages as the preconditioner."""

import heapq
import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Sparse, pointers, ranges, run_numbers
from gaussgm.core.errors import ConvergenceError, Remedy
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense import small
from gaussgm.dense.blocks import INDEFINITE, SINGULAR
from gaussgm.engines import conjugate_gradients as cg
from gaussgm.engines.bp import schedules
from gaussgm.engines.bp.driver import Propagation
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import require_in_range
from gaussgm.runtime import Progress
from gaussgm.sparse import definiteness, forests, patterns
from gaussgm.sparse.definiteness import NotDefinite

# A direction with this little curvature, against its length, is tested against J itself.
FLAT = 1e-13
# The probe's residual that proves J definite. CG cannot shrink a component along a bad direction, and a random
# vector's is smaller than this about once in 1e7.
PROBE_TOLERANCE = 1e-7
# The least share of loading, enough for a long singular chain, and the inflation of a variance that calls for more.
TRACE_LOADING, SINGULAR_INFLATION = 2.0**-30, 1e10
ENTRIES_PER_CALL = 30_000_000
RESTARTS = 8
USE_EXACT = (Remedy("exact"),)


def loadings() -> Iterator[float]:
    yield 0.0
    for exponent in range(-10, 64):
        yield 2.0**exponent


def loaded(model: Information, loading: float) -> Wiring:
    """The wiring of a model whose diagonal blocks are larger by this share."""
    if loading == 0:
        return Wiring(model)
    J = checks.canonical(model.J + loading * (model.J - model.edge_blocks))
    return Wiring(Information(model.nodes, model.h, J, model.factors))


def require_definite_nodes(model: Information) -> None:
    definiteness.require_positive_diagonal(model.J, model.diagonal)
    for _, rows, entries in model.nodes.by_dimension():
        kinds = small.definiteness(model.node_blocks[entries])
        for kind in (INDEFINITE, SINGULAR):
            if (kinds == kind).any():
                raise NotDefinite(rows[kinds == kind].ravel(), singular=kind == SINGULAR)


def _rows(matrix: Sparse) -> cg.Rows:
    matrix = checks.canonical(sparse.csr_array(matrix))
    lengths = np.diff(matrix.indptr)
    padded = -(-lengths // 4) * 4
    if np.count_nonzero(np.diff(lengths)) < len(lengths) / 4 or padded.sum() > min(2 * matrix.nnz, checks.MAX_ENTRIES):
        return cg.Rows(matrix.indptr, matrix.indices, matrix.data)
    # Short rows of irregular length cost a mispredicted branch each, which is dearer than a few zeros.
    indptr = pointers(padded).astype(np.int32)
    indices, values, places = run_numbers(indptr), np.zeros(indptr[-1]), ranges(indptr[:-1], lengths)
    indices[places], values[places] = matrix.indices, matrix.data
    return cg.Rows(indptr, indices, values)


class SweepSolver:
    """Nodes go in reverse breadth-first order, which makes the sweeps exact on a forest. Raises `NotDefinite`."""

    def __init__(self, model: Information, workers: int | None = None, progress: bool = True) -> None:
        self._model, self._progress = model, progress
        adjacency, everyone = model.adjacency, np.arange(len(model.nodes))
        order = forests.breadth_first(adjacency, forests.breadth_first(adjacency, everyone)[0][::-1])[0][::-1]
        self._order = model.nodes.rows(order)
        nodes = Nodes(range(len(order)), model.nodes.dims[order])
        ordered = Information(nodes, model.h, patterns.submatrix(model.J, self._order))
        pivots = self._forward_precisions(ordered, workers)
        if nodes.all_scalar:
            roots = 1 / np.sqrt(pivots)
        else:
            roots = np.empty_like(pivots)
            for _, _, entries in nodes.by_dimension():
                roots[entries] = small.inverse_root(pivots[entries], "a pivot", "the sweeps cannot go on")
        self._whitener = whitener = nodes.block_diagonal(roots)
        lower = whitener @ sparse.tril(ordered.edge_blocks, format="csr") @ whitener.T
        excess = whitener @ nodes.block_diagonal(ordered.node_blocks - pivots) @ whitener.T
        self._parts = _rows(lower), _rows(lower.T), _rows(excess)
        self._entries = 2 * lower.nnz + excess.nnz + nodes.size
        self.residuals: list[float] = []

    def _forward_precisions(self, model: Information, workers: int | None) -> Floats:
        """D_i = (1 + loading) J_ii - sum over k < i of J_ik inv(D_k) J_ki, loaded just enough to be definite."""
        nodes, plain = model.nodes, Wiring(model)
        forward = schedules.fixed(schedules.sequential_passes(plain)[0])
        for loading in heapq.merge(loadings(), [TRACE_LOADING]):
            wiring = loaded(model, loading) if loading else plain
            with Propagation(wiring, np.zeros((0, nodes.size)), schedule=forward, workers=workers) as run:
                run.begin()
                run.step()
            beliefs = run.messages.view()
            if not run.worst and (nodes.block_diagonals(beliefs.cov) * model.diagonal < SINGULAR_INFLATION).all():
                return beliefs.P
            if loading == TRACE_LOADING:
                require_definite_nodes(self._model)  # or no loading could help
        raise NotDefinite(np.arange(model.nodes.size), singular=False)

    def _to_model(self, x: Floats) -> Floats:
        out = np.empty_like(x)
        out[self._order] = self._whitener.T @ x
        return out

    def _require_curvature(self, x: Floats) -> None:
        definiteness.require_curvature(self._model.J, x, 1 / self._model.scale)

    def _run(self, residual: Floats, target: float) -> Floats:
        """CG from zero, until the preconditioned residual's entries are within the target."""
        size = len(residual)
        vectors = cg.Vectors(np.zeros(size), residual, *np.zeros((3, size)))
        norms, limit, done = np.empty(min(1 + ENTRIES_PER_CALL // self._entries, 1000)), 50 * size + 1000, 0
        flat, momentum = FLAT, 0.0
        with Progress("conjugate gradients", show=self._progress) as bar:
            while done < limit:
                iterate = cg.iterate.for_work(60 * self._entries)
                count, status, momentum = iterate(*self._parts, vectors, momentum, target, flat, norms)
                self.residuals += norms[:count].tolist()
                done += count + (status == cg.FLAT)
                bar.advance(count)
                if status == cg.CONVERGED:
                    return self._to_model(vectors.solution)
                if status == cg.FLAT:
                    direction = self._to_model(vectors.backward)
                    self._require_curvature(direction)
                    if flat < EPSILON**2:  # only rounding makes it positive
                        raise NotDefinite.along(direction / self._model.scale, singular=True)
                    flat /= 4  # it is positive after all, so start again from here
        raise ConvergenceError(f"conjugate gradients stalled after {done:,} iterations", advice=USE_EXACT)

    def _precondition(self, b: Floats) -> Floats:
        residual: Floats = self._whitener @ b[self._order]
        cg.substitute.for_work(self._entries)(self._parts[0], residual, True)
        return residual

    def least_curvature(self) -> float:
        """The least eigenvalue of the unit-diagonal J, by a step of inverse iteration from a fixed random vector."""
        model = self._model
        x = self._run(definiteness.probe(model.nodes.size), PROBE_TOLERANCE / math.sqrt(model.nodes.size))
        # On a matrix that rounding has made barely definite, CG converges, to a solution along the null direction.
        self._require_curvature(x)
        x /= np.abs(x / model.scale).max()
        return float(x @ (model.J @ x) / np.square(x / model.scale).sum())

    def solve(self, b: Floats, relative: float, absolute: float) -> Floats:
        """To a residual, free of units, within both tolerances or at the limit that rounding sets."""
        J, scale = self._model.J, self._model.scale
        size = float(np.abs(b * scale).max(initial=0))
        x, self.residuals = np.zeros_like(b), []
        if size == 0:
            return x
        b, target, error = b / size, min(relative, absolute / size), 1.0
        residual = b
        for _ in range(RESTARTS):
            start, first = self._precondition(residual), len(self.residuals)
            norm = float(np.abs(start).max())
            x += self._run(start, norm * max(target / error, EPSILON / 16) / 4)
            self.residuals[first:] = [value * size * error / norm for value in self.residuals[first:]]
            residual, before = b - J @ x, error
            error = float(np.abs(residual * scale).max())
            self.residuals[-1] = error * size
            if error <= target or error > before / 2:
                break
        with np.errstate(over="ignore"):
            return require_in_range(x * size, "the means")
