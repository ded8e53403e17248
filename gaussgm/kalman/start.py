"""Splitting the law of x[0] into a moderate covariance and the unknowns that `kernels.kalman_state` describes."""

import numpy as np

from gaussgm.dense import small
from gaussgm.kalman import kalman_state, state_scales
from gaussgm.kalman.kalman_state import Belief, Parts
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
    # Flat plus anything is still flat, so a diffuse component's seed changes nothing.
    flat = np.flatnonzero(diffuse).tolist()
    vague, variances = np.zeros((0, d)), [np.inf] * len(flat)
    if len(flat) < d and (cov.diagonal() > VAGUE * noise).any():
        root = small.square_root(cov)
        size = (np.square(root) / noise[:, None]).max(0)
        kept = np.where(size > VAGUE, SEED / np.maximum(size, VAGUE), 1.0)
        cov, vague, variances = (root * kept) @ root.T, root.T[size > VAGUE], [*(1 - kept[size > VAGUE]), *variances]
    k = len(variances)
    means, start, cov = np.zeros((data_sets + k, d)), np.zeros((k, k + data_sets + 1)), cov.copy()
    means[:data_sets], means[data_sets : data_sets + len(vague)] = system._values["initial_mean"], vague
    for row, i in enumerate(flat, data_sets + len(vague)):
        means[row, i], cov[i, i] = 1, SEED * noise[i]
    for j, variance in enumerate(variances):
        start[j, j], start[j, -1] = 1, variance
    totals = np.zeros(kalman_state.TOTALS + d)
    totals[kalman_state.UNKNOWNS], totals[kalman_state.UNRESOLVED] = k, -1
    return Belief(means, cov, start, totals, sensitivity)
