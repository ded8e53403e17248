"""Fitting a dynamical system by EM.

Both of the system's equations are regressions. The E step finds the moments of each one's current residual; the M step
regresses that on whatever is being learned, which corrects the coefficients and leaves the new noise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, read_only, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.kalman.passes import Passes
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.observations import align
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import Progress

STATE_EQUATION = ("transition", "control", "transition_offset", "process_cov")
OBSERVATION_EQUATION = ("observation", "observation_offset", "observation_cov")
LEARNABLE = (*STATE_EQUATION, *OBSERVATION_EQUATION, "initial_mean", "initial_cov")


@dataclass(frozen=True, eq=False)
class EMFit:
    """The result of `fit_em`.

    Attributes:
        system: The fitted system.
        log_likelihood: Its log-likelihood.
        converged: Whether the likelihood stopped rising within `max_iter` iterations.
        log_likelihoods: That of the starting system, then after each iteration.
    """

    system: LinearDynamicalSystem
    log_likelihood: float
    converged: bool
    log_likelihoods: Floats

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        iterations = len(self.log_likelihoods) - 1
        return f"EMFit(log-likelihood {self.log_likelihood:.8g}, {outcome} after {iterations} iterations)"


class _Residual(NamedTuple):
    """An equation's residual e and its state x, given y: means by step, and covariances summed over steps."""

    mean: Floats
    cov: Floats
    with_state: Floats
    state_mean: Floats
    state_cov: Floats


def _summed(matrices: Floats, covariances: Floats) -> Floats:
    """The covariances, summed early if the same matrix acts on them all."""
    return covariances if len(matrices) > 1 else covariances.sum(0, keepdims=True)


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0] if len(matrices) > 1 else vectors @ matrices[0].T


def _state_residual(parts: Parts, mean: Floats, cov: Floats, cross: Floats) -> _Residual:
    A = parts.transition
    before, cross = _summed(A, cov[:-1]), _summed(A, cross)
    with_state = transposed(cross) - A @ before
    total = cov[1:].sum(0) - (A @ cross + with_state @ transposed(A)).sum(0)
    return _Residual(
        mean[1:] - _applied(A, mean[:-1]) - parts.shift, total, with_state.sum(0), mean[:-1], before.sum(0)
    )


def _observation_residual(parts: Parts, y: Floats, mean: Floats, cov: Floats) -> _Residual:
    """Over the steps at which anything is seen. A missing component's residual is regressed on the others'."""
    seen, R = ~np.isnan(y), parts.observation_cov[0]
    errors = np.where(seen, y - _applied(parts.observation, mean) - parts.offset, 0.0)
    total, with_state = np.zeros_like(R), np.zeros(parts.observation.shape[1:])
    order = np.lexsort(seen.T)
    for steps in np.split(order, 1 + np.flatnonzero(np.diff(seen[order], axis=0).any(1))):
        present = seen[steps[0]]
        if present.any():
            fill = np.diag(present).astype(float)
            if not present.all():
                fill[np.ix_(~present, present)] = R[np.ix_(~present, present)] @ small.pseudo_inverse(
                    R[np.ix_(present, present)]
                )
            C = fill @ (parts.observation[steps] if len(parts.observation) > 1 else parts.observation)
            product = C @ _summed(C, cov[steps])
            errors[steps] = errors[steps] @ fill.T
            total += (product @ transposed(C)).sum(0) + len(steps) * (R - fill @ R @ fill.T)
            with_state -= product.sum(0)
    used = seen.any(1)
    return _Residual(errors[used], total, with_state, mean[used], cov[used].sum(0))


def _maximise(system: LinearDynamicalSystem, residual: _Residual, names: list[str], noise: str) -> dict[str, Floats]:
    count, d = residual.state_mean.shape
    regressors = {
        "control": system.inputs,
        "transition_offset": np.ones((count, 1)),
        "observation_offset": np.ones((count, 1)),
    }
    columns = {name: regressors.get(name, residual.state_mean)[:count] for name in names if name != noise}  # type: ignore[index]
    squares, changes = residual.cov + residual.mean.T @ residual.mean, {}
    if columns:
        design, targets = np.hstack(list(columns.values())), residual.mean
        if names[0] in ("transition", "observation"):
            # The states' uncertainty enters as d more rows. Normal equations would lose it beside a large mean.
            root = small.square_root(residual.state_cov).T
            design = np.vstack([design, np.pad(root, [(0, 0), (0, design.shape[1] - d)])])
            targets = np.vstack([targets, root @ small.pseudo_inverse(residual.state_cov) @ residual.with_state.T])
        units = np.where(design.any(0), np.linalg.norm(design, axis=0), 1.0)
        correction = (np.linalg.lstsq(design / units, targets, rcond=1e-13)[0] / units[:, None]).T
        left = targets - design @ correction.T
        squares = residual.cov - targets[count:].T @ targets[count:] + left.T @ left
        pieces = np.split(correction, np.cumsum([part.shape[1] for part in columns.values()]), axis=1)
        for name, piece in zip(columns, pieces):
            changes[name] = getattr(system, name) + piece.reshape(getattr(system, name).shape)
    if noise in names:
        if noise == "process_cov" and system.noise_gain is not None:
            inverse = np.linalg.pinv(system.noise_gain)
            squares = inverse @ squares @ inverse.T
        # A variance of zero is a fixed point of EM, which rounding must not move.
        alive = getattr(system, noise).diagonal() > 0
        root = small.square_root(small.symmetric_part(squares / count)) * alive[:, None]
        changes[noise] = root @ root.T
    return changes


def _checked_names(system: LinearDynamicalSystem, learn: Any) -> list[str]:
    names = [learn] if isinstance(learn, str) else list(learn)
    if not names or not all(name in LEARNABLE for name in names):
        raise ModelError(f"learn is {learn!r}; expected some of {', '.join(LEARNABLE)}")
    for equation, noise in (
        (STATE_EQUATION, ["process_cov", "noise_gain"]),
        (OBSERVATION_EQUATION, ["observation_cov"]),
    ):
        wanted = [name for name in equation if name in names]
        varying = system._varying(wanted + noise) if wanted else []
        if varying:
            raise ModelError(f"EM cannot learn {wanted[0]} while {varying[0]} varies with time; use fit_mle")
    if "control" in names and system.control is None:
        raise ModelError("learn has control, but the system has none to start from")
    if (
        "process_cov" in names
        and system.noise_gain is not None
        and np.linalg.matrix_rank(system.noise_gain) < len(system.process_cov)
    ):
        raise ModelError("the columns of noise_gain are dependent, so the data cannot determine process_cov")
    if not isinstance(system.initial_cov, np.ndarray):
        stationary = not system._start[1].any()
        tied = [name for name in names if name.startswith("initial") or (stationary and name in STATE_EQUATION)]
        if tied:
            kind = "stationary" if stationary else "diffuse"
            raise ModelError(
                f"EM cannot learn {tied[0]} under a {kind} start; give initial_cov as a matrix, or use fit_mle"
            )
    return [name for name in LEARNABLE if name in names]


def _has_converged(history: list[float], threshold: float) -> bool:
    """EM's gains shrink geometrically, so small ones prove nothing: what counts is the sum of those still to come."""
    gains = np.abs(np.diff(history[-5:]))
    if len(gains) < 4:
        return False
    if gains[-2:].max() <= 2e-15 * abs(history[-1]):
        return True
    return bool((gains[1:] * gains[:-1] < threshold * (gains[:-1] - gains[1:])).all())


def fit_em(
    system: LinearDynamicalSystem,
    y: Any,
    learn: Any = ("process_cov", "observation_cov"),
    *,
    tol: float = 1e-9,
    max_iter: int = 1000,
    progress: bool = True,
) -> EMFit:
    """Fit some of a system's keywords by expectation-maximisation. The likelihood never falls.

    Args:
        system: Where to start, and the values of everything else. A variance that starts at zero stays there.
        y: The observations, which may have gaps.
        learn: Any of transition, control, transition_offset, process_cov, observation, observation_offset,
            observation_cov, initial_mean and initial_cov. Each is learned as a full matrix or vector, constant in time.
        tol: Stop when the log-likelihood is projected to rise by less than this, per observed number.
        max_iter: The most iterations to run. See `converged` in the result.
        progress: Whether slow work shows a bar.
    """
    values, names = align(system, y)[1].values, _checked_names(system, learn)
    seen, max_iter = int(np.count_nonzero(~np.isnan(values))), checks.as_count(max_iter, "max_iter")
    moving, observing = (
        [name for name in names if name in equation] for equation in (STATE_EQUATION, OBSERVATION_EQUATION)
    )
    if len(values) < 2 or not seen:
        raise ModelError("y needs at least two steps, and some observed number, to learn from")
    history: list[float] = []
    threshold = checks.as_number(tol, "tol", 0) * seen
    with Progress("EM", max_iter, show=progress) as bar:
        while True:
            run = Passes.of(system, values)
            moments = run.smooth(cross=bool(moving))
            history.append(float(moments.log_likelihoods[0]))
            converged = _has_converged(history, threshold)
            if converged or len(history) > max_iter:
                return EMFit(system, history[-1], converged, read_only(np.array(history)))
            mean, cov = moments.states()
            if np.isinf(cov[:1]).any():
                raise ModelError(
                    "y does not determine the diffuse start, so EM has no posterior; give initial_cov as a matrix"
                )
            changes = dict[str, Floats]()
            if moving:
                residual = _state_residual(run.parts, mean, cov, moments.cross_cov[:-1])
                changes |= _maximise(system, residual, moving, "process_cov")
            if observing:
                changes |= _maximise(
                    system, _observation_residual(run.parts, values, mean, cov), observing, "observation_cov"
                )
            if "initial_mean" in names:
                changes["initial_mean"] = mean[0]
            if "initial_cov" in names:
                miss = mean[0] - changes.get("initial_mean", system.initial_mean)
                changes["initial_cov"] = cov[0] + np.outer(miss, miss)
            system = system.replace(**changes)
            bar.advance()
