"""The covariances that the filter of a constant system settles to, by Newton's method (Hewer, 1971).

A filter with a fixed gain K has errors that follow e' = A (I - K C) e + v - A K w. Their stationary covariance P gives
a better gain, K = P C' inv(C P C' + R), and so on. Every P is a sum of squares, so no noise need be invertible.
"""

from dataclasses import dataclass

import numpy as np

from gaussgm.core.arrays import Bools, Floats, read_only
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import CANCELLED
from gaussgm.dense import small
from gaussgm.kalman.faults import SeriesError
from gaussgm.kalman.passes import Passes
from gaussgm.kalman.start import Start
from gaussgm.models import stationary
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.system_parts import Parts

# Far from the answer a round at least halves P, so these cross the whole range of float64.
MOST_ROUNDS = 2100
# A change in the deviations that is below this, and has stopped shrinking, is rounding.
STALLED = 1e-5
# Steps for each state that the filter may take to see them all. Slow cycles look alike over few steps.
STEPS_TO_SEE = (4, 64, 1024)


@dataclass(frozen=True, eq=False)
class SteadyState:
    """The result of `steady_state`.

    Attributes:
        gain: K, of shape (d, p): the filtered mean is the predicted one plus K times the innovation.
        predicted_cov: Of x[t] given y[0..t-1].
        filtered_cov: Of x[t] given y[0..t].
        innovation_cov: Of y[t] given y[0..t-1].
    """

    gain: Floats
    predicted_cov: Floats
    filtered_cov: Floats
    innovation_cov: Floats


def steady_state(system: LinearDynamicalSystem) -> SteadyState:
    """What the Kalman filter settles to on a long series without gaps. Offsets and inputs may vary with time.

    Every mode of the transition that does not die away must be observed. The start then makes no difference, unless
    it says that an unstable state without noise is known exactly.

    Returns:
        The `gain`, `predicted_cov`, `filtered_cov` and `innovation_cov`.

    Examples:
        >>> from gaussgm import templates
        >>> steady_state(templates.local_level(1, observation_cov=2)).gain.round(9)
        array([[0.5]])
    """
    matrices = "transition", "process_cov", "noise_gain", "observation", "observation_cov"
    for name in require_system(system)._varying(matrices):
        raise ModelError(f"{name} varies with time, so the system has no steady state")
    A, C, R, (p, d) = system.transition, system.observation, system.observation_cov, system.observation.shape
    noise, errors = small.square_root(system.process_cov), small.square_root(R)
    noise = noise if system.noise_gain is None else system.noise_gain @ noise
    first, kept = _stable_gain(A, noise, C, R), _lasting_doubt(A, noise)
    S, K = np.zeros((d, d)), np.zeros((d, p))
    if kept.any():
        block, C_kept = np.ix_(kept, kept), C[:, kept]
        first = first if kept.all() else _stable_gain(A[block], noise[kept], C_kept, R)
        S[block], K[kept] = _newton(A[block], noise[kept], C_kept, errors, first)
    roots = S, np.hstack([S - K @ (C @ S), K @ errors]), np.hstack([C @ S, errors])
    return SteadyState(read_only(K), *(read_only(root @ root.T) for root in roots))


def _radius(A: Floats) -> float:
    return float(np.abs(np.linalg.eigvals(A)).max())


def _better_gain(S: Floats, C: Floats, errors: Floats, K: Floats) -> Floats:
    """The regression of x on y, where P = S S'. It stays at K for any combination of y that has no variance."""
    sources = np.hstack([C @ S, errors])
    scale = np.linalg.norm(np.hstack([np.abs(C) @ np.abs(S), errors]), axis=1)
    scale[scale == 0] = 1
    left = np.hstack([S, np.zeros((len(S), len(errors)))]) - K @ sources
    return np.asarray(K + left @ np.linalg.pinv(sources / scale[:, None], CANCELLED) / scale)


def _stable_gain(A: Floats, noise: Floats, C: Floats, R: Floats) -> Floats:
    """One under which errors die away. Any gain of a filter that began diffuse is such, if there is one at all."""
    (p, d), R = C.shape, np.diag(np.where(R.diagonal() > 0, R.diagonal(), 1.0))
    parts = Parts(*(part[None].copy() for part in (A, np.zeros(d), noise @ noise.T, C, np.zeros(p), R)))
    start = Start.of_law(np.zeros(d), np.diag(np.full(d, np.inf)))
    for steps in STEPS_TO_SEE:
        try:
            last = Passes(parts, start, np.zeros((steps * d + 1, p))).filter(predicted=True, origin=steps * d)
        except SeriesError:
            continue
        K = _better_gain(last.roots(np.zeros(1, np.int64))[0], C, np.sqrt(R), np.zeros((d, p)))
        if _radius(A - A @ K @ C) < stationary.LARGEST_RADIUS:
            return K
        if np.isinf(last.cov).any():
            break
    raise ModelError(
        "the system has no steady state: y does not show, or shows too faintly for double precision, some direction "
        "of the state that does not die away. Its variance grows for ever, or stays as it began"
    )


def _lasting_doubt(A: Floats, noise: Floats) -> Bools:
    """The states that noise or instability reaches. The others, such as fixed seasons, end up known exactly."""
    from scipy.sparse.csgraph import connected_components

    count, groups = connected_components(A != 0, connection="strong")
    kept = np.asarray(noise.any(1))
    for own in (groups == group for group in range(count)):
        kept[own] |= _radius(A[np.ix_(own, own)]) > 1 + CANCELLED
    for _ in range(len(A)):
        kept |= A[:, kept].any(1)
    return kept


def _newton(A: Floats, noise: Floats, C: Floats, errors: Floats, K: Floats) -> tuple[Floats, Floats]:
    """A root of the predicted covariance, and the gain."""
    deviations, change = np.full(len(A), np.inf), np.inf
    unchecked = A / max(_radius(A), 1)  # how errors would spread with no gain: the size of what the gain cancels
    for _ in range(MOST_ROUNDS):
        sources = np.hstack([noise, A @ K @ errors])
        S = stationary.root(A - A @ K @ C, sources, stationary.reach(unchecked, sources))
        K, before, earlier = _better_gain(S, C, errors, K), deviations, change
        deviations = np.linalg.norm(S, axis=1)
        stuck = _radius(A - A @ K @ C) >= stationary.LARGEST_RADIUS
        # Some deviations are only rounding. Under a unit root of a moving average, some only tend to 0.
        sizes = deviations + (1 if stuck else STALLED) * stationary.reach(unchecked, np.diag(deviations))
        change = (np.abs(before - deviations) / np.where(sizes > 0, sizes, 1)).max()
        if change <= CANCELLED or (change < STALLED and (stuck or change >= earlier)):
            return S, K
        if stuck:
            break
    raise ModelError(
        "the filter settles too slowly for double precision to find where: some state has almost no process noise "
        "beside the noise of its sensors. Give it more, or none"
    )
