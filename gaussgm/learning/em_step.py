"""One step of expectation-maximisation.

Both of the system's equations are regressions. The E step finds the moments of each one's current residual; the M step
regresses that on whatever is being learned, which corrects the coefficients and leaves the new noise. What has no such
formula, such as one covariance amid held ones, stays as it is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, pointers, transposed
from gaussgm.core.tolerances import CANCELLED
from gaussgm.dense import small
from gaussgm.kalman.moments import Moments
from gaussgm.learning.free_systems import FreeSystems
from gaussgm.learning.freedom import HELD, OBSERVATION_EQUATION, STATE_EQUATION, Block, cliques, is_tied
from gaussgm.learning.matrices import Arrays
from gaussgm.learning.series import Group


class Smoothed(NamedTuple):
    group: Group
    arrays: Arrays
    moments: Moments
    steps: Ints  # of each row, within its series


class Residual(NamedTuple):
    """An equation's residual e and its state x, given y: rows by step, and covariances summed over the steps."""

    mean: Floats
    state_mean: Floats
    inputs: Floats
    cov: Floats
    with_state: Floats
    state_cov: Floats

    @classmethod
    def joined(cls, residuals: list["Residual"]) -> "Residual":
        fields = list(zip(*residuals))
        return cls(*map(np.concatenate, fields[:3]), *(np.sum(field, 0) for field in fields[3:]))


def _at(stack: Floats, steps: Ints) -> Floats:
    return stack[steps] if len(stack) > 1 else stack


def _summed(matrices: Floats, covariances: Floats) -> Floats:
    """The covariances, summed early if the same matrix acts on them all."""
    return covariances if len(matrices) > 1 else covariances.sum(0, keepdims=True)


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0] if len(matrices) > 1 else vectors @ matrices[0].T


def _state_residual(smoothed: Smoothed) -> Residual:
    _, (parts, _, values), moments, steps = smoothed
    after = np.flatnonzero(steps)
    now, t = after - 1, steps[after] - 1
    A, mean = _at(parts.transition, t), moments.mean[now]
    before, cross = _summed(A, moments.cov[now]), _summed(A, moments.cross_cov[now])
    with_state = transposed(cross) - A @ before
    total = moments.cov[after].sum(0) - (A @ cross + with_state @ transposed(A)).sum(0)
    errors = moments.mean[after] - _applied(A, mean) - _at(parts.shift, t)
    inputs = mean[:, :0] if values["inputs"] is None else values["inputs"][t]
    return Residual(errors, mean, inputs, total, with_state.sum(0), before.sum(0))


def _observation_residual(smoothed: Smoothed) -> Residual:
    """Over the steps at which anything is seen. A missing component's residual is regressed on the others'."""
    group, (parts, _, _), moments, t = smoothed
    seen, R, mean = ~np.isnan(group.y), parts.observation_cov[0], moments.mean
    errors = np.where(seen, group.y - _applied(_at(parts.observation, t), mean) - _at(parts.offset, t), 0.0)
    total, with_state = np.zeros_like(R), np.zeros(parts.observation.shape[1:])
    order = np.lexsort(seen.T)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(seen[order], axis=0).any(1))):
        present = seen[rows[0]]
        if present.any():
            fill, shared = np.diag(present).astype(float), np.ix_(~present, present)
            if R[shared].any():
                fill[shared] = R[shared] @ small.pseudo_inverse(R[np.ix_(present, present)])
            C = fill @ _at(parts.observation, t[rows])
            product = C @ _summed(C, moments.cov[rows])
            errors[rows] = errors[rows] @ fill.T
            total += (product @ transposed(C)).sum(0) + len(rows) * (R - fill @ R @ fill.T)
            with_state -= product.sum(0)
    used = seen.any(1)
    return Residual(errors[used], mean[used], mean[used, :0], total, with_state, moments.cov[used].sum(0))


def _regress(residual: Residual, blocks: list[Block], parameters: Floats) -> Floats:
    """Correct the blocks' parameters in place. Returns the expected sum of squares of what is left."""
    count, d = residual.state_mean.shape
    if not blocks:
        return np.asarray(residual.cov + residual.mean.T @ residual.mean)
    ones = np.ones((count, 1))
    regressors = {"control": residual.inputs, "transition_offset": ones, "observation_offset": ones}
    design, targets = np.hstack([regressors.get(block.name, residual.state_mean) for block in blocks]), residual.mean
    if blocks[0].name not in regressors:
        # The states' uncertainty enters as d more rows. Normal equations would lose it beside a large mean.
        root = small.square_root(residual.state_cov).T
        design = np.vstack([design, np.pad(root, [(0, 0), (0, design.shape[1] - d)])])
        targets = np.vstack([targets, root @ small.pseudo_inverse(residual.state_cov) @ residual.with_state.T])
    slots = np.hstack([block.slots.reshape(targets.shape[1], -1) for block in blocks])
    shared = np.bincount(slots.ravel() + 1)[slots + 1] > 1
    free, correction = (slots > HELD) & ~shared, np.zeros(slots.shape)
    units = np.where(design.any(0), np.linalg.norm(design, axis=0), 1.0)
    patterns: dict[bytes, list[int]] = {}
    for row, pattern in enumerate(free):
        patterns.setdefault(pattern.tobytes(), []).append(row)
    for rows in patterns.values():
        if (columns := free[rows[0]]).any():
            found = np.linalg.lstsq((design / units)[:, columns], targets[:, rows], rcond=CANCELLED)[0]
            correction[np.ix_(rows, columns)] = found.T / units[columns]
    parameters[slots[free]] += correction[free]
    left = targets - design @ correction.T
    return np.asarray(residual.cov - targets[count:].T @ targets[count:] + left.T @ left)


def _set_noise(block: Block, cov: Floats, parameters: Floats) -> None:
    """To the nearest, in likelihood, that has the block's structure."""
    root = small.square_root(small.symmetric_part(cov))
    cov, free, chosen = root @ root.T, block.slots > HELD, np.zeros(cov.shape, bool)
    for members in cliques(free | (block.value != 0)):
        own = np.ix_(members, members)
        chosen[own] = free[own].all()
    counts = np.bincount(block.slots[chosen], minlength=len(parameters))
    totals = np.bincount(block.slots[chosen], cov[chosen], len(parameters))
    parameters[counts > 0] = totals[counts > 0] / counts[counts > 0]


class Expectation:
    """The posterior at some parameters."""

    def __init__(self, surface: FreeSystems, parameters: Floats) -> None:
        self.parameters, self._blocks = parameters, {block.name: block for block in surface.freedom.blocks}
        self._smoothed: list[Smoothed] = []
        for group, _, arrays in surface.arrays(parameters):
            moments = surface.passes(group, arrays).smooth(cross=not self._blocks.keys().isdisjoint(STATE_EQUATION))
            lengths = np.array([len(group.y)]) if group.lengths is None else group.lengths
            steps = np.arange(len(group.y)) - np.repeat(pointers(lengths)[:-1], lengths)
            self._smoothed.append(Smoothed(group, arrays, moments, steps))
        self.level = sum(float(smoothed.moments.log_likelihoods.sum()) for smoothed in self._smoothed)

    def maximised(self) -> Floats:
        """The next parameters. They are the same if y leaves some state undetermined."""
        parameters = self.parameters.copy()
        if not any(np.isinf(s.moments.cov[s.steps == 0]).any() for s in self._smoothed):
            self._equation(STATE_EQUATION, _state_residual, parameters)
            self._equation(OBSERVATION_EQUATION, _observation_residual, parameters)
            self._start(parameters)
        return parameters

    def _equation(
        self, keywords: tuple[str, ...], residual_of: Callable[[Smoothed], Residual], parameters: Floats
    ) -> None:
        *coefficients, noise = (self._blocks.get(name) for name in keywords)
        usable = [s for s in self._smoothed if (s.steps.any() if keywords is STATE_EQUATION else len(s.steps))]
        if not (usable and (noise or any(coefficients))):
            return
        residual = Residual.joined([residual_of(smoothed) for smoothed in usable])
        squares = _regress(residual, [block for block in coefficients if block], parameters)
        gain = usable[0].arrays.values["noise_gain"] if keywords is STATE_EQUATION else None
        if noise and gain is None:
            _set_noise(noise, squares / len(residual.mean), parameters)
        elif noise and gain is not None and gain.ndim == 2:
            inverse = np.linalg.pinv(gain)
            _set_noise(noise, inverse @ squares @ inverse.T / len(residual.mean), parameters)

    def _start(self, parameters: Floats) -> None:
        location, spread = self._blocks.get("initial_mean"), self._blocks.get("initial_cov")
        if not (location or spread):
            return
        misses = np.concatenate([s.moments.mean[s.steps == 0] - s.arrays.start.mean for s in self._smoothed])
        if location and not is_tied(location.slots):
            free: Bools = location.slots > HELD
            parameters[location.slots[free]] += misses.mean(0)[free]
            misses = misses - misses.mean(0) * free
        if spread:
            total = sum(s.moments.cov[s.steps == 0].sum(0) for s in self._smoothed)
            _set_noise(spread, (total + misses.T @ misses) / len(misses), parameters)
