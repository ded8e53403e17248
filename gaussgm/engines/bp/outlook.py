"""What synchronous belief propagation will do on a model, and what repairs it.

The precisions do not depend on h and only ever fall, so running them shows whether they settle. The mean messages then
follow v <- A v + constant, and converge if and only if every eigenvalue of A is inside the unit circle. Damping d moves
an eigenvalue to d + (1 - d) times itself, so some damping works if and only if every real part is below 1.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gaussgm.clustering.partition import Partition
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import Remedy
from gaussgm.engines.bp import schedules
from gaussgm.engines.bp.driver import Propagation, Rule
from gaussgm.engines.bp.factor_beliefs import FactorBeliefs, inverses
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.feedback_nodes import on_cycles
from gaussgm.runtime import Progress
from gaussgm.sparse import definiteness, densities, patterns

Spectrum = NDArray[np.complex128]

OTHER_ENGINES = (
    Remedy("convergent_gabp", note="always converges"),
    Remedy("gabp_m", {"clusters": 25}),
    Remedy("fmp"),
    Remedy("exact"),
)
# Up to this many entries of J, the outlook takes a fraction of a second.
QUICK_WORK = 10_000
# Up to this order, finding every eigenvalue is as quick as Arnoldi's method.
DENSE_ORDER = 400
# Products with A, for one radius. Arnoldi's method needs more only where the outermost eigenvalues crowd a circle.
PRODUCTS, BASIS = 1200, 24
RADIUS_TOLERANCE = 1e-6
# An eigenvalue that a damping leaves outside the circle joins those that the next is chosen for, this many times.
ATTEMPTS = 5
DAMPINGS = np.concatenate([np.arange(1, 20) / 20, 1 - np.outer(10.0 ** -np.arange(2, 7), [3, 2, 1, 0.5]).ravel()])


def _growth_rate(step: Callable[[Floats], Floats], x: Floats) -> float:
    logs = []
    for _ in range(PRODUCTS // 2):
        x = step(x)
        if not (length := float(np.linalg.norm(x))):
            return 0.0
        logs.append(math.log(length))
        x /= length
    return math.exp(np.mean(logs[len(logs) // 2 :]))


class MeanIteration:
    """A, on the messages that lie on or between cycles, free of units. The others only add eigenvalues of zero.

    With C a factor's covariance, a port's next message is M times the sum over the other ports of C_ao cavity_z_o.
    """

    def __init__(self, run: Propagation) -> None:
        wiring, beliefs = run.wiring, run.messages.view()
        nodes, layout, factors = wiring.nodes, wiring.layout, FactorBeliefs(wiring, beliefs)
        place = np.argsort(factors.order)
        C = patterns.submatrix(factors.factors.block_diagonal(inverses(factors.factors, factors.K)), place)
        M, slots = layout.block_diagonal(factors.M), np.arange(layout.size)
        gather = patterns.from_entries(np.ones(layout.size), wiring.model_rows, slots, (nodes.size, layout.size))
        core = on_cycles(wiring.graph)
        kept = np.flatnonzero((core[wiring.senders] & core[wiring.receivers])[layout.owner])
        unit = wiring.model.scale[wiring.model_rows[kept]]
        onward = densities.scaled_rows((M @ patterns.split_blocks(C, layout.offsets)[1])[kept], unit)
        self._from_beliefs = onward @ (M @ (gather.T @ nodes.block_diagonal(beliefs.cov)))
        self._gather, self._returned = (part[:, kept].multiply(1 / unit).tocsr() for part in (gather, onward))
        self.order = len(kept)

    def __call__(self, v: Floats) -> Floats:
        return np.asarray(self._from_beliefs @ (self._gather @ v) - self._returned @ v)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return np.linalg.eigvals(self(np.eye(self.order))).astype(complex)

    def outermost(self, damping: float) -> tuple[float, Spectrum]:
        """The spectral radius with this damping, and those eigenvalues of A that finding it has shown."""
        from scipy.sparse import linalg

        if self.order <= DENSE_ORDER:
            return float(np.abs(damping + (1 - damping) * self._spectrum).max(initial=0)), self._spectrum
        start = definiteness.probe(self.order)
        with Progress("mean radius") as bar:

            def step(v: Floats) -> Floats:
                bar.advance()
                return damping * v + (1 - damping) * self(v) if damping else self(v)

            # On a graph without odd cycles the eigenvalues come in opposite pairs, so one alone would not converge.
            operator, restarts = linalg.LinearOperator((self.order,) * 2, step, dtype=float), PRODUCTS // BASIS
            try:
                found = linalg.eigs(
                    operator, 2, v0=start, ncv=BASIS, maxiter=restarts, tol=RADIUS_TOLERANCE, return_eigenvectors=False
                )
            except linalg.ArpackError:
                return _growth_rate(step, start), np.zeros(0, complex)
        return float(np.abs(found).max()), (found - damping) / (1 - damping)


class Outlook:
    """Each figure is computed on first use. `curvature` is that of J, and sets the precisions' rounding."""

    def __init__(self, wiring: Wiring, curvature: float, workers: int | None = None) -> None:
        self._wiring, self._rule, self._workers = wiring, Rule(curvature=curvature), workers
        self._call = "gabp_m" if isinstance(wiring.nodes, Partition) else "gabp"

    @cached_property
    def _precisions(self) -> tuple[Propagation, bool]:
        with Propagation(self._wiring, np.zeros((0, self._wiring.nodes.size)), workers=self._workers) as run:
            run.prefer_two_passes()
            return run, run.converge(self._rule, progress=True) is None

    @property
    def variances_converge(self) -> bool | None:
        run, converged = self._precisions
        return converged or (False if run.worst else None)

    @cached_property
    def _means(self) -> MeanIteration:
        return MeanIteration(self._precisions[0])

    @cached_property
    def _undamped(self) -> tuple[float, Spectrum]:
        return self._means.outermost(0.0)

    @cached_property
    def mean_radius(self) -> float:
        if not self.variances_converge:
            return math.inf
        return 0.0 if self._wiring.leaves_first is not None else self._undamped[0]

    @cached_property
    def _best(self) -> tuple[float | None, float]:
        """A damping, and the radius that it gives."""
        if not 1 <= self.mean_radius < math.inf:
            return 0.0 if self.mean_radius < 1 else None, self.mean_radius
        known, damping = self._undamped[1], 0.0
        for _ in range(ATTEMPTS):
            if (known.real >= 1).any():
                break
            choices = DAMPINGS[damping < DAMPINGS]
            if self._means.order > DENSE_ORDER:  # the eigenvalues not seen yet may be anywhere inside the circle
                choices = choices[choices >= (1 + damping) / 2]
            if not len(choices):
                break
            radii = np.abs(choices[:, None] + (1 - choices[:, None]) * known).max(1, initial=0)
            damping = round(
                float(choices[radii.argmin() if self._means.order <= DENSE_ORDER else (radii < 1).argmax()]), 9
            )
            radius, found = self._means.outermost(damping)
            if radius < 1:
                return damping, radius
            known = np.append(known, found)
        return None, math.inf

    @property
    def damping(self) -> float | None:
        return self._best[0]

    def _sequential_converges(self) -> bool:
        model = self._wiring.model
        h = definiteness.probe(model.nodes.size) / model.scale
        order = schedules.choose(self._wiring, "sequential", None, complete=True)
        with Propagation(self._wiring, h[None], schedule=order) as run:
            return run.converge(self._rule, progress=True) is None

    @property
    def plain_run(self) -> tuple[Remedy, ...]:
        """The default options, if they are all that is needed."""
        return (Remedy(self._call, note="converges with the default options"),) if self.damping == 0 else ()

    @cached_property
    def repairs(self) -> tuple[Remedy, ...]:
        """Options with which `gabp` converges, where the defaults fail and any are known."""
        damping, radius = self._best
        if damping is None:
            helps = self.variances_converge and self._sequential_converges()
            return (Remedy(self._call, {"schedule": "sequential"}),) if helps else ()
        options: dict[str, float] = {"damping": damping} if damping else {}
        needed = 2 * math.log(self._rule.tol) / math.log(radius) if radius else 0
        if needed > self._rule.max_iter:
            options["max_iter"] = 10 ** math.ceil(math.log10(needed))
        return (Remedy(self._call, options),) if options else ()
