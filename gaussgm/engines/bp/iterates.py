"""Iterates that are asked for by number, with their digits.

Far from the origin, rounding a stiff factor into h and J moves every mean. But the mean messages are linear in h, so
their departures from those of the exact means obey the same rule with h = 0. A run that loses digits is repeated
on these.
"""

import numpy as np

from gaussgm.core.arrays import Floats, run_numbers
from gaussgm.core.errors import ConvergenceError
from gaussgm.core.tolerances import ROUNDING
from gaussgm.engines.bp.driver import Anchor, Propagation
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.definiteness import LEAST_CURVATURE, TOO_STIFF
from gaussgm.engines.refinement import ACCURACY, precise_gradient
from gaussgm.engines.sweeps import USE_EXACT
from gaussgm.models.information import Information
from gaussgm.models.validity import solved_if_valid

# A variance this many times 1 / J_ii magnifies rounding by more than measuring from the exact means would add to it.
HARMLESS_INFLATION = 100


class Departures(Propagation):
    """A run that starts as `plain` did, measured from the exact means."""

    def __init__(self, plain: Propagation, centre: Anchor) -> None:
        super().__init__(
            plain.wiring,
            np.zeros_like(plain.h),
            schedule=plain.unused_schedule,
            damping=plain.damping,
            weight=plain.weight,
            workers=plain.workers,
        )
        self.centre, self._first, self.start = centre, plain.start, self._depart

    def _depart(self, beliefs: Beliefs) -> None:
        if self._first is not None:
            self._first(beliefs)
        beliefs.v[0] -= self.wiring.mean_messages(beliefs.Q, self.centre.point, self.centre.step)

    def iterate(self) -> tuple[Beliefs, Anchor]:
        moved, nodes, (point, step, _) = self.messages.view(), self.wiring.nodes, self.centre
        z = np.where(nodes.block_diagonals(moved.P) == 0, 0.0, moved.z + nodes.block_diagonal(moved.P) @ point)
        v = moved.v + self.wiring.mean_messages(moved.Q, point, step)
        return moved._replace(v=v, z=z, mean=point + (step + moved.mean)), Anchor(point, step, moved)


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _error_in_shares(model: Information) -> float:
    """In standard deviations, for a factor's message. That is a difference of the stiffest terms in J's diagonal."""
    A, z, variances, *_ = model.problem
    rows = run_numbers(A.indptr)
    with np.errstate(all="ignore"):
        return ROUNDING * _largest(z[rows] * np.sqrt(variances[rows]) * model.diagonal[A.indices] / A.data**2)


def repetition_for_digits(run: Propagation) -> Departures | None:
    """A run to take this one's place, from iterate 0, if this iterate has lost digits that the model has.

    Raises:
        ConvergenceError: If the variances have lost theirs too.
    """
    model = run.wiring.model
    if model.source is None:
        return None
    beliefs = run.messages.view()
    with np.errstate(all="ignore"):
        inflation = _largest(model.nodes.block_diagonals(beliefs.cov) * model.diagonal)
        error = ROUNDING * _largest(beliefs.mean / model.scale) * (inflation * model.nodes.size) ** 0.5
    too_stiff = inflation * LEAST_CURVATURE > 1
    lost = inflation > HARMLESS_INFLATION and error > ACCURACY
    if not run.wiring.textbook and model.factors is not None:
        lost = lost or _error_in_shares(model) > ACCURACY
    if not too_stiff and (isinstance(run, Departures) or not lost):
        return None
    if (posterior := solved_if_valid(model, run.workers)) is None:
        return None  # an improper model has iterates, but no means to measure them from
    if too_stiff:
        raise ConvergenceError(f"the model is valid, but {TOO_STIFF}", advice=USE_EXACT)
    return Departures(run, Anchor(posterior.mean, posterior.solve(precise_gradient(model, posterior.mean)[None])[0]))
