"""The laws that a pass found, with inf where the data do not determine a quantity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, at_steps, diagonals, transposed
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense import small
from gaussgm.kalman.diffuse import CLEAR
from gaussgm.kalman.long_precision import Law
from gaussgm.kalman.steps import TRUSTED

# Every entry at every step is judged, so chance must have less room than in the filter's few decisions.
CLEARLY = 16 * CLEAR


def overflow() -> ModelError:
    return ModelError(
        "the states overflow float64: the system is unstable in a direction that y does not hold in check"
    )


class Undetermined(NamedTuple):
    """The free sources, at the steps that have any."""

    steps: Ints
    sources: Floats  # (steps, diffuse states, 1 + SHADOWS, d): each, then its shadows
    doubtful: Bools

    def loadings(self, C: Floats | None = None) -> Floats:
        """Of x, or of C x, on each source, with 0 for rounding. Where that cannot be told, any that may be real is."""
        values, terms = self.sources, np.abs(self.sources[:, :, 0])
        if C is not None:
            C = transposed(at_steps(C, self.steps))
            values, terms = values @ C[:, None], terms @ np.abs(C)
        own, noise = values[:, :, 0], np.abs(values[:, :, 1:]).max(2) + EPSILON * terms
        unclear = self.doubtful[:, None, None] * terms
        return np.where(np.abs(own) > CLEARLY * noise, own, np.copysign(unclear, own))

    def mark(self, cov: Floats, left: Floats, right: Floats) -> None:
        shared = transposed(left) @ right
        cov[self.steps] = np.where(shared != 0, np.copysign(np.inf, shared), cov[self.steps])


@dataclass
class Moments:
    """The states' laws at the recorded steps, series after series.

    Attributes:
        log_likelihoods: One for each series.
        mean: Of shape (steps, d).
        cov: Of shape (steps, d, d), with inf where y does not determine it.
        cross_cov: Row t is Cov(x[t], x[t+1]), or 0 at the end of a series. It is empty unless asked for.
    """

    log_likelihoods: Floats
    mean: Floats
    cov: Floats
    cross_cov: Floats
    _rooted: Ints  # the steps in row form, at which `cov` comes in as a root
    _undetermined: Undetermined | None
    _in_row_form: Callable[[], "Moments"] | None

    def __post_init__(self) -> None:
        self._roots, self.long_laws = self.cov[self._rooted], dict[int, Law]()
        self._lost: Ints = self._rooted[:0]
        with np.errstate(over="ignore", invalid="ignore"):
            self.cov[self._rooted] = squares = small.symmetric_part(transposed(self._roots) @ self._roots)
            if not np.isfinite(self.mean.sum() + squares.sum()):
                raise overflow()
        if self._undetermined is not None:
            loadings = self._undetermined.loadings()
            self._undetermined.mark(self.cov, loadings, loadings)

    def amend(self, first: int, laws: Sequence[Law]) -> None:
        """Replace the steps from `first` on."""
        for t, law in enumerate(laws, first):
            self.long_laws[t], (self.mean[t], self.cov[t]) = law, law.rounded()

    def give_up(self, steps: Ints) -> None:
        """Say that nothing is known at these steps."""
        self._lost, self.cov[steps] = steps, np.inf

    def roots(self, steps: Ints) -> Floats:
        """An S with S S' = cov at each of these steps, but for the directions that are not determined."""
        rooted, roots = np.isin(steps, self._rooted), np.empty((len(steps), *self.cov.shape[1:]))
        roots[rooted] = transposed(self._roots[np.searchsorted(self._rooted, steps[rooted])])
        roots[~rooted] = small.square_root(self.cov[steps[~rooted]])
        return roots

    @cached_property
    def _exactly(self) -> "Moments":
        assert self._in_row_form is not None
        return self._in_row_form()

    def through(self, C: Floats, offset: Floats, R: Floats) -> tuple[Floats, Floats]:
        """The mean and cov of C x + offset + N(0, R). Each stack has one entry, or one for each step."""
        with np.errstate(invalid="ignore"):  # the steps that have inf are among those replaced
            cov = C @ self.cov @ transposed(C)
            terms = np.square(np.abs(C) @ np.sqrt(diagonals(self.cov))[..., None])[..., 0]
        loadings = self._roots @ transposed(at_steps(C, self._rooted))
        cov[self._rooted], terms[self._rooted] = transposed(loadings) @ loadings, 0.0
        cov = small.symmetric_part(cov) + R
        terms[list(self.long_laws)] = terms[self._lost] = 0.0
        if (terms > TRUSTED * diagonals(cov)).any():
            return self._exactly.through(C, offset, R)
        if self._undetermined is not None:
            loadings = self._undetermined.loadings(C)
            self._undetermined.mark(cov, loadings, loadings)
        mean, cov[self._lost] = (C @ self.mean[..., None])[..., 0] + offset, np.inf
        for t, law in self.long_laws.items():
            mean[t], cov[t] = law.through(C, offset, R, t).rounded()
        return mean, cov
