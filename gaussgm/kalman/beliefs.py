"""What the tracker believes of one state, and the two steps from one belief to the next.

A belief is never changed, so a step that is refused, gated or interrupted leaves nothing to undo. It is a law in
covariance form while `quick_steps` accepts that, and in row form otherwise.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.dense import small
from gaussgm.gaussian import Gaussian
from gaussgm.kalman import quick_steps
from gaussgm.kalman.running import Rows, memory_for_rows
from gaussgm.kalman.schedule import Move, View
from gaussgm.kalman.start import Start
from gaussgm.kalman.workspace import memory_for
from gaussgm.models import system_parts
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import STEP_AXES, Parts

# The row form tries to hand back after this many steps, so a change of form costs little beside the steps between.
STEPS_IN_ROWS = 8
# An h = J mean that is this far outside the range of a singular J, against its own size, is no rounding.
OUT_OF_RANGE = 1e-6
NO_OVERRIDES: Mapping[str, Any] = {}


class RuledOut(ModelError):
    """An observation is infinitely far from its prediction."""


Belief: TypeAlias = Floats | Rows


def moments_of(belief: Belief) -> tuple[Floats, Floats]:
    return belief.law() if isinstance(belief, Rows) else (belief[0], belief[1:-1])


def log_likelihood_of(belief: Belief) -> float:
    return belief.log_likelihood if isinstance(belief, Rows) else float(belief[-1, 0])


def is_lost(belief: Belief) -> bool:
    return isinstance(belief, Rows) and belief.is_lost


def start_of(belief: Belief) -> Start:
    if isinstance(belief, Rows):
        return belief.start()
    return Start(belief[0], np.asarray(np.linalg.cholesky(belief[1:-1])), np.zeros(belief.shape[1], bool))


def seen_through(belief: Belief, view: View) -> tuple[Floats, Floats]:
    """The mean and cov of an observation."""
    C, offset, R = view
    if isinstance(belief, Rows):
        mean, cov = belief.moments().through(C[None], offset[None], R[None])
        return mean[0], cov[0]
    return C @ belief[0] + offset, small.symmetric_part(C @ belief[1:-1] @ C.T + R)


def typical_parts(system: LinearDynamicalSystem) -> Parts:
    """The largest that each entry ever is."""
    largest = {name: np.abs(system._values[name]).max(0, initial=0) for name in system._varying(list(STEP_AXES))}
    return system_parts.sliced(system._values | largest, slice(1), slice(1))


class Stepper:
    """Takes each step in the quickest form that is right. `overrides` are what the user gave, not yet checked."""

    def __init__(self, typical: Parts) -> None:
        """`typical` parts give the row form the scales on which it chooses pivots."""
        self._typical, d = typical, typical.observation.shape[2]
        self._shape, self._work = (d + 2, d), 200 + 3 * d**3
        self._make_room(typical.observation.shape[1])

    def __reduce__(self) -> tuple[type, tuple[Parts]]:
        return Stepper, (self._typical,)

    def _make_room(self, sensors: int) -> None:
        self._floats, self._indices = memory_for(quick_steps.take_work, self._shape[1], sensors, sensors)
        self._row_memory, self._sensors = memory_for_rows(self._shape[1], sensors), sensors

    def begin(self, start: Start, log_likelihood: float = 0.0) -> Belief:
        law = None if start.diffuse.any() else self._if_sound(start.mean, start.root @ start.root.T, log_likelihood)
        return Rows.of(start, self._typical, log_likelihood, self._row_memory) if law is None else law

    def begin_from(self, law: Gaussian, log_likelihood: float) -> Belief:
        """A component of infinite variance, or a direction of no precision, is diffuse."""
        d = self._shape[1]
        if not isinstance(law, Gaussian):
            raise ModelError(f"state is a {type(law).__name__}; expected a Gaussian, as from Gaussian.from_moments")
        if law.dim != d:
            raise ModelError(f"state has dimension {law.dim}; expected {d}")
        try:
            mean, cov = law.mean, law.cov
        except NotPositiveDefiniteError:
            return self._begin_improper(law.h, law.J, log_likelihood)
        if np.isinf(cov).sum() > np.isinf(law.var).sum():
            raise ModelError(
                "state has infinite covariances, which do not say what is known of the differences between those "
                "components. Give it as Gaussian.from_information(h, J), in which J may be singular"
            )
        sound = self._if_sound(mean, cov, log_likelihood)
        return self.begin(Start.of_law(mean, cov), log_likelihood) if sound is None else sound

    def _begin_improper(self, h: Floats, J: Floats, log_likelihood: float) -> Belief:
        """Start from nothing, and observe rows with unit noise: J = C'C and h = C'y."""
        checks.require_semidefinite(J, "the J of state")
        C, scale, d = small.square_root(J).T.copy(), checks.unit_diagonal(J)[1], len(h)
        y = np.asarray(np.linalg.lstsq((C / scale).T, h / scale, rcond=None)[0])
        if (np.abs(y @ C - h) > OUT_OF_RANGE * scale * np.linalg.norm(y)).any():
            raise ModelError("the h of state pulls in a direction in which its J is zero, so it is no law")
        flat = self.begin(Start(np.zeros(d), np.zeros((d, 0)), np.ones(d, bool)))
        rows = self.update(flat, (C, np.zeros(d), np.eye(d)), y)[0]
        assert isinstance(rows, Rows)
        rows.earlier = log_likelihood - rows.log_likelihood
        return rows

    def _if_sound(self, mean: Floats, cov: Floats, log_likelihood: float) -> Floats | None:
        law = np.zeros(self._shape)
        law[0], law[1:-1], law[-1, 0] = mean, cov, log_likelihood
        return law if quick_steps.is_sound.for_work(self._work)(law, np.sqrt(cov.diagonal()), self._floats) else None

    def require_valid(self, equation: tuple[Floats, Floats, Floats], overrides: Mapping[str, Any]) -> None:
        if overrides:
            spare = np.empty_like(equation[2])
            if not quick_steps.is_plain.for_work(self._work)(*equation, spare):
                system_parts.converted(overrides)

    def _in_rows(self, belief: Belief) -> Rows:
        if isinstance(belief, Rows):
            return belief
        return Rows.of(start_of(belief), self._typical, log_likelihood_of(belief), self._row_memory)

    def _handed_back(self, rows: Rows) -> Belief:
        law = None if rows.age % STEPS_IN_ROWS or not rows.is_determined else self._if_sound(*rows.law(), 0.0)
        if law is None:
            return rows
        law[-1, 0] = log_likelihood_of(rows)
        return law

    def predict(self, belief: Belief, move: Move, overrides: Mapping[str, Any] = NO_OVERRIDES) -> Belief:
        A, shift, Q = move.transition, move.shift, move.cov
        if type(belief) is np.ndarray:
            after, run = np.empty(self._shape), quick_steps.predict.for_work(self._work)
            if run(belief, after, A, shift, Q, bool(overrides), self._floats, self._indices):
                return after
        self.require_valid((A, shift, Q), overrides)
        return self._handed_back(self._in_rows(belief).predicted(move, self._row_memory))

    def update(
        self, belief: Belief, view: View, y: Floats, overrides: Mapping[str, Any] = NO_OVERRIDES
    ) -> tuple[Belief, int, float]:
        """Also returns how many readings had a variance that was finite and not 0, and their squared distance.

        Raises:
            RuledOut: If y is impossible.
        """
        C, offset, R = view
        if len(y) > self._sensors:
            self._make_room(len(y))
        if type(belief) is np.ndarray:
            after, run = np.empty(self._shape), quick_steps.update.for_work(self._work)
            count, squares = run(belief, after, C, offset, R, y, bool(overrides), self._floats, self._indices)
            if count != quick_steps.REFUSED:
                return after, count, squares
        checks.require_finite(y, "y", allow_nan=True)
        self.require_valid(view, overrides)
        rows, count, squares = self._in_rows(belief).updated(view, y, self._row_memory)
        if rows is None:
            raise RuledOut(
                "y is impossible: the system has no noise there and predicts another value exactly, or y is so far "
                "off that its distance overflows float64. Give it some observation_cov, or pass gate= to ignore it"
            )
        return self._handed_back(rows), count, squares
