"""Iterates that are asked for by number, with their digits.

Far from the origin, rounding a stiff factor into h and J moves every mean. But the mean messages are linear in h, so
their departures from those of the exact means obey the same rule with h = 0. A run that loses digits is repeated
on these.
"""

import numpy as np
from scipy import sparse

from gaussgm.clustering.partition import describe
from gaussgm.core.arrays import Floats
from gaussgm.core.checks import canonical
from gaussgm.core.errors import ConvergenceError
from gaussgm.core.tolerances import ROUNDING
from gaussgm.engines.bp.driver import Anchor, Propagation
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.definiteness import LEAST_CURVATURE
from gaussgm.engines.refinement import ACCURACY, precise_gradient
from gaussgm.engines.sweeps import USE_EXACT
from gaussgm.models.information import Information
from gaussgm.models.validity import solved_if_valid
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Problem

# A variance this many times 1 / J_ii magnifies rounding by more than measuring from the exact means would add to it.
HARMLESS_INFLATION = 100
# A prior with this share of J_ii is far below the rounding of J. One step of refinement removes its pull on the means.
VAGUE = 1e-20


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

    def _depart(self, beliefs: Beliefs) -> Floats:
        lost = 0.0 if self._first is None else self._first(beliefs)
        beliefs.v[0] = lost - self.wiring.mean_messages(beliefs.Q, *self.centre[:2], less=beliefs.v[0])
        return np.zeros(beliefs.v.shape[1])

    def iterate(self) -> tuple[Beliefs, Anchor]:
        moved, nodes, (point, step, _) = self.messages.view(), self.wiring.nodes, self.centre
        z = np.where(nodes.block_diagonals(moved.P) == 0, 0.0, moved.z + nodes.block_diagonal(moved.P) @ (point + step))
        v = moved.v + self.wiring.mean_messages(moved.Q, point, step)
        return moved._replace(v=v, z=z, mean=point + (step + moved.mean)), Anchor(point, step, moved)


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _vaguely_held(model: Information) -> Information:
    """Measurements that leave some direction free still have solutions to measure from. This model picks one."""
    size = model.nodes.size
    prior = Problem(canonical(sparse.eye_array(size, format="csr")), np.zeros(size), model.scale**2 / VAGUE)
    return Information.of(model.nodes, densities.product(model.problem, prior))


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
        inflations = model.nodes.block_diagonals(beliefs.cov) * model.diagonal
        inflation = _largest(inflations)
        error = ROUNDING * _largest(beliefs.mean / model.scale) * (inflation * model.nodes.size) ** 0.5
    # The textbook's first beliefs are plain sums, however vague.
    too_stiff = inflation * LEAST_CURVATURE > 1 and (run.iteration > 0 or not run.wiring.textbook)
    lost = inflation > HARMLESS_INFLATION and error > ACCURACY
    if not run.wiring.textbook and model.factors is not None:
        lost = lost or run.wiring.error_in_shares > ACCURACY
    lost = lost and not isinstance(run, Departures)
    posterior = solved_if_valid(model, run.workers) if too_stiff or lost else None
    if posterior is not None and too_stiff:
        node = describe(model.nodes, int(model.nodes.owner[np.argmax(np.abs(inflations) == inflation)]))
        raise ConvergenceError(
            f"the model is valid, but too stiff for message passing: at iteration {run.iteration}, the precision of "
            f"{node} is lost in the rounding of a tighter factor. Leave out any prior that is meant to say nothing",
            advice=USE_EXACT,
        )
    if posterior is None and lost and model.source.potential is None:
        posterior = solved_if_valid(_vaguely_held(model), run.workers)
    if posterior is None:
        return None
    return Departures(run, Anchor(posterior.mean, posterior.solve(precise_gradient(model, posterior.mean)[None])[0]))
