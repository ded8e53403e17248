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
from gaussgm.runtime import Progress, Team
from gaussgm.sparse import definiteness, densities, patterns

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
# Arnoldi's method runs on this power of A, which spreads the outer eigenvalues and leaves fewer vectors to store.
POWER, BASIS, RESTARTS = 8, 16, 12
# On that power, so the radius has about five digits.
POWER_TOLERANCE = 1e-4
# The dampings to choose among when every eigenvalue is known, and to try in turn when they are not.
DAMPINGS = np.concatenate([np.arange(1, 20) / 20, 1 - np.outer(10.0 ** -np.arange(2, 7), [3, 2, 1, 0.5]).ravel()])
TRIED_DAMPINGS = (0.0, 0.5, 0.75, 0.9, 0.97)


def _growth_rate(step: Callable[[Floats], Floats], x: Floats, count: int) -> float:
    logs = []
    for _ in range(count):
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
    def eigenvalues(self) -> NDArray[np.complex128]:
        return np.linalg.eigvals(self(np.eye(self.order))).astype(complex)

    def radius(self) -> float:
        from scipy.sparse import linalg

        if self.order <= DENSE_ORDER:
            return float(np.abs(self.eigenvalues).max(initial=0))
        start = definiteness.probe(self.order)
        if not (rough := _growth_rate(self, start, POWER)):
            return 0.0
        with Progress("mean radius") as bar, Team(1):

            def power(v: Floats) -> Floats:
                for _ in range(POWER):
                    v = self(v) / rough
                bar.advance(POWER)
                return v

            operator = linalg.LinearOperator((self.order,) * 2, power, dtype=float)
            try:
                found = linalg.eigs(
                    operator, 1, v0=start, ncv=BASIS, maxiter=RESTARTS, tol=POWER_TOLERANCE, return_eigenvectors=False
                )
            except linalg.ArpackNoConvergence:  # the outer eigenvalues crowd a circle, as on a long cycle
                found = _growth_rate(power, start, BASIS * RESTARTS // 2)
        return rough * float(np.abs(found).max() ** (1 / POWER))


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
    def mean_radius(self) -> float:
        if not self.variances_converge:
            return math.inf
        return 0.0 if self._wiring.leaves_first is not None else self._means.radius()

    def _trial(self, damping: float, schedule: schedules.Schedule = None) -> float:
        """The factor by which the residual ends up falling in each iteration, in a run on a random h."""
        model = self._wiring.model
        h = definiteness.probe(model.nodes.size) / model.scale
        with Propagation(self._wiring, h[None], damping=damping, schedule=schedule, workers=self._workers) as run:
            converged = run.converge(self._rule, progress=True) is None
        late = run.residuals[run.iteration // 2 :]
        return 0.0 if converged else (late[-1] / late[0]) ** (1 / max(len(late) - 1, 1))

    @cached_property
    def _best(self) -> tuple[float | None, float]:
        """A damping, and the radius that it gives, which may be given as 0 if a run is known to end in time."""
        if not self.variances_converge:
            return None, math.inf
        if self._wiring.leaves_first is not None:
            return 0.0, 0.0
        if self._wiring.row_starts[-1] > DENSE_ORDER:
            trials = ((damping, self._trial(damping)) for damping in TRIED_DAMPINGS)
            return next((trial for trial in trials if trial[1] < 1), (None, math.inf))
        if self.mean_radius < 1:
            return 0.0, self.mean_radius
        radii = np.abs(DAMPINGS[:, None] + (1 - DAMPINGS[:, None]) * self._means.eigenvalues).max(1)
        return round(float(DAMPINGS[radii.argmin()]), 9) if radii.min() < 1 else None, float(radii.min())

    @property
    def damping(self) -> float | None:
        return self._best[0]

    @property
    def plain_run(self) -> tuple[Remedy, ...]:
        """The default options, if they are all that is needed."""
        return (Remedy(self._call, note="converges with the default options"),) if self.damping == 0 else ()

    @cached_property
    def repairs(self) -> tuple[Remedy, ...]:
        """Options with which `gabp` converges, where the defaults fail and any are known."""
        (damping, radius), repairs = self._best, []
        options: dict[str, float] = {"damping": damping} if damping else {}
        # Twice the iterations that the radius predicts leaves room for a slow start.
        if 0 < radius < 1 and (needed := 2 * math.log(self._rule.tol) / math.log(radius)) > self._rule.max_iter:
            options["max_iter"] = 10 ** math.ceil(math.log10(needed))
        if options:
            repairs.append(Remedy(self._call, options))
        diverges = self.variances_converge and damping != 0
        if diverges and self._trial(0.0, schedules.choose(self._wiring, "sequential", None, complete=True)) == 0:
            repairs.append(Remedy(self._call, {"schedule": "sequential"}))
        return tuple(repairs)
