"""Splitting the law of x[0] into a moderate covariance and the unknowns that `kernels.kalman_steps` describes."""

import numpy as np

from gaussgm.arrays import Floats
from gaussgm.kernels import kalman_steps, state_scales
from gaussgm.kernels.kalman_steps import Belief, Parts
from gaussgm.linalg import small
from gaussgm.models.dynamical_system import LinearDynamicalSystem

# A prior variance this many times a state's noise stays in the covariance. Beyond it, digits would be lost.
VAGUE = 1e3
# What an unknown leaves in the covariance, against the state's noise. Started from exactly zero, the filter of an
# unstable noiseless state would never gain, and its loadings would grow without bound.
SEED = 1e-8


def first_belief(system: LinearDynamicalSystem, parts: Parts, data_sets: int) -> Belief:
    d = system.state_dim
    noise, sensitivity = np.full(d, np.inf), np.zeros(d)
    work = parts.transition.size + parts.observation.size + d**3
    state_scales.measure.for_work(4 * work)(parts, noise, sensitivity, np.zeros((d, d)))
    cov, diffuse = system._start
    loadings, variances = np.eye(d)[diffuse], [np.inf] * int(diffuse.sum())
    if (cov.diagonal() > VAGUE * noise).any():
        root = small.square_root(cov)
        size = (np.square(root) / noise[:, None]).max(0)
        vague = size > VAGUE
        kept = np.where(vague, SEED / np.maximum(size, VAGUE), 1.0)
        cov, loadings = (root * kept) @ root.T, np.vstack([root.T[vague], loadings])
        variances = [*(1 - kept[vague]), *variances]
    k = len(loadings)
    start, totals = np.eye(k, k + data_sets + 1), np.zeros(4)
    start[:, -1], totals[kalman_steps.UNKNOWNS], totals[kalman_steps.UNRESOLVED] = variances, k, -1
    means: Floats = np.empty((data_sets + k, d))
    means[:data_sets], means[data_sets:] = system._values["initial_mean"], loadings
    # Flat plus anything is still flat, so the seed changes nothing.
    return Belief(means, cov + np.diag(SEED * noise * diffuse), start, totals, sensitivity)
