"""Bringing a hint to the origin and the scale of the data, so that a fit does not depend on either."""

import contextlib
import copy
import math
from collections.abc import Iterator

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import CANCELLED
from gaussgm.learning.arma_search import BANDS, ArmaSearch
from gaussgm.learning.free_systems import FreeSystems
from gaussgm.learning.freedom import HELD, Block, is_tied
from gaussgm.learning.lines import DEEP
from gaussgm.learning.series import NO_MAXIMUM, is_rounding
from gaussgm.learning.surface import IMPOSSIBLE
from gaussgm.runtime import Progress

# One round is exact if every noise is scaled. More are needed only beside a noise that is held.
MOST_SCALINGS = 8
# A smaller fall in the squared innovations may be the rounding of a far offset.
LEAST_FALL = 1e-8
# Peaks of a part's coefficients are distinct if one differs by this much. So many are tried, after so many iterations.
APART, MOST_PEAKS, MOST_ITERATIONS = 0.1, 3, 50
# A trend or a noise can take what an autoregression beside it would explain better, so it also starts this much lower.
QUIETER = 1e-2, 1e-5
# Or it may be best as a slow drift, a cycle or a zigzag. So it starts in each band too, with this share of its noise.
NARROW, DAMPINGS = 0.1, [[0.5], [0.95], [0.995]]


def _peaks(series: Floats, blocks: list[Block], period: int) -> list[Floats]:
    """Distinct peaks of one template's polynomials, as if its stationary `series` were seen. The highest is first."""
    counts = [0] * 4
    for block in blocks:
        counts[2 * ("seasonal_" in block.name.rpartition(".")[2]) + (block.kind == "invertible")] = block.value.size
    if len(series) <= 2 * (max(counts[:2]) + period * max(counts[2:])):
        return []
    best, *rest = ArmaSearch(series, counts, period).peaks(
        np.zeros(sum(counts)), MOST_ITERATIONS, Progress("", show=False)
    )
    peaks = [best.coefficients] * (best.level > -math.inf)
    for peak in sorted(rest, key=lambda peak: -peak.level):
        if peak.level > best.level - DEEP and all(np.abs(peak.coefficients - known).max() > APART for known in peaks):
            peaks.append(peak.coefficients)
    return peaks


class Start:
    """`parameters` only ever gain. `level` is their log-likelihood, and `misfit` their mean squared innovation."""

    def __init__(self, surface: FreeSystems) -> None:
        self._surface, self._freedom = surface, surface.freedom
        self.parameters, self.level = surface.freedom.hint, surface.value(surface.freedom.hint)
        if not surface.count:
            raise ModelError("there is nothing to fit: y has no more numbers than the diffuse start takes up")
        self._count, self.misfit = surface.count, surface.squares / surface.count

    def offer(self, parameters: Floats) -> bool:
        try:
            level = self._surface.value(parameters)
        except IMPOSSIBLE:
            return False
        if gains := level > self.level:
            self.parameters, self.level = parameters, level
            self.misfit = self._surface.squares / self._count
        return gains

    def adapt(self) -> None:
        by_sensor = self._by_sensor()
        self._locate_and_scale()
        if by_sensor is not None:
            best = self.parameters, self.level, self.misfit
            self.level = -math.inf
            if self.offer(by_sensor):
                self._locate_and_scale()
            if self.level < best[1]:
                self.parameters, self.level, self.misfit = best

    def rivals(self) -> Iterator["Start"]:
        """Other starts, for AR and MA coefficients and for damping."""
        for parameters in self._alternatives():
            rival = copy.copy(self)
            rival.level = -math.inf
            with contextlib.suppress(*IMPOSSIBLE):
                if (parameters != self.parameters).any() and rival.offer(parameters):
                    rival._locate_and_scale()
                    yield rival

    def _alternatives(self) -> Iterator[Floats]:
        polynomials = [block for block in self._freedom.blocks if block.kind in ("stationary", "invertible")]
        parts, noises = {block.part for block in polynomials}, [b for b in self._freedom.blocks if b.kind == "variance"]
        others = [k for block in noises if block.part not in parts for k in block.places]
        for quiet in [1.0, *QUIETER * bool(others)] if polynomials else ():
            guess = self.parameters.copy()
            guess[others] *= quiet
            with contextlib.suppress(*IMPOSSIBLE):
                yield from self._with_peaks(guess, polynomials)[: MOST_PEAKS if quiet == 1 else 1]
        for block in self._freedom.blocks:
            own = [k for noise in noises if noise.part == block.part for k in noise.places]
            if block.kind == "damping":
                shapes = DAMPINGS
            elif block.kind == "stationary" and others and HELD not in block.slots:
                shapes = [[-a for a in band] + [0] * (block.value.size - len(band)) for band in BANDS]
            else:
                continue
            for shape in (shape for shape in shapes if len(shape) == block.value.size):
                guess = self.parameters.copy()
                guess[block.places] = shape
                guess[own] *= NARROW
                yield guess

    def _with_peaks(self, guess: Floats, polynomials: list[Block]) -> list[Floats]:
        """The guess with every part at its highest peak, and then with one part at a time at its others."""
        found = [guess.copy()]
        for name, (states, _, recipe) in self._freedom.system._recipe.components.items():
            if blocks := [block for block in polynomials if block.part == name and HELD not in block.slots]:
                series, places = self._surface.state(guess, states.start), [k for b in blocks for k in b.places]
                for rank, peak in enumerate(_peaks(series, blocks, recipe.arguments.get("period") or 1)):
                    found += [found[0].copy()] * (rank > 0)
                    for parameters in found[-1:] if rank else found:
                        parameters[places] = peak
        return found

    def _locate_and_scale(self) -> None:
        with contextlib.suppress(*IMPOSSIBLE):  # an offset that nothing determines may be sent out of reach
            self._locate()
        powers = self._powers()
        if not powers.any():
            return
        for _ in range(MOST_SCALINGS):
            # Without noise at all the likelihood is finite again, so a perfect fit is approached and not reached.
            factor = math.sqrt(self.misfit) or CANCELLED**2
            if not self.offer(self.parameters * factor**powers) or 0.5 < self.misfit < 2:
                break
        if is_rounding(self.level, self._count, self._surface.problem.groups):
            raise ModelError(NO_MAXIMUM)

    def _locate(self) -> None:
        """The log-likelihood is quadratic in offsets and means, so Newton's step is exact at any distance."""
        places, surface = self._freedom.of_kind("location"), self._surface
        if not places:
            return
        reach = max(np.nanmax(np.abs(group.y), initial=0) for group in surface.problem.groups)
        reach = max(reach, np.abs(self.parameters[places]).max()) or 1.0
        slopes, steps = surface.gradient(self.parameters)[1][places], np.eye(len(self.parameters))[places] * reach
        curvature = np.array([slopes - surface.gradient(self.parameters + step)[1][places] for step in steps]) / reach
        units = np.sqrt(np.abs(curvature.diagonal()))
        units[units == 0] = 1
        inverse = np.linalg.pinv(curvature / np.outer(units, units), math.sqrt(CANCELLED)) / np.outer(units, units)
        for _ in range(2):  # the second step mends the rounding of the first
            moved = self.parameters.copy()
            moved[places] += inverse @ slopes
            # Only the squares change. Beside the rest of the log-likelihood they may be too small to show.
            level, misfit = surface.value(moved), surface.squares / self._count
            if not misfit < self.misfit * (1 - LEAST_FALL):
                return
            self.parameters, self.level, self.misfit = moved, level, misfit
            slopes = surface.gradient(moved)[1][places]

    def _loadings_are_free(self) -> bool:
        """Whether it is the sensors, and not the states, that take on the units of y."""
        slots = self._freedom.slots("observation")
        return slots is not None and not self._freedom.system.observation[slots == HELD].any()

    def _powers(self) -> Floats:
        """The power of y's unit that each parameter carries, but for those that `_locate` has set."""
        powers = np.zeros(len(self.parameters))
        if not self._loadings_are_free():
            powers[self._freedom.variances + self._freedom.covariances] = 2
            return powers
        for block in self._freedom.blocks:
            powers[block.places] = {"observation": 1, "observation_cov": 2}.get(block.name, 0)
        return powers

    def _by_sensor(self) -> Floats | None:
        """The parameters with each sensor in units of its own, if its loadings and its noise are free to scale."""
        loadings, noise = self._freedom.slots("observation"), self._freedom.slots("observation_cov")
        if loadings is None or noise is None or not noise.ndim or len(noise) < 2 or not self._loadings_are_free():
            return None
        own, free = noise.diagonal() if noise.ndim > 1 else noise, loadings > HELD
        if HELD in own or is_tied(own) or is_tied(loadings):
            return None
        y = np.ma.masked_invalid(np.concatenate([group.y for group in self._surface.problem.groups]))
        spread = y.std(0).filled(0)
        hint, moved = self.parameters, self.parameters.copy()
        size = np.sqrt(hint[own] + np.square(np.where(free, hint[loadings], 0)).sum(1))
        factors = np.where(spread > 0, spread / size, 1)[:, None]
        for slots, factor in (
            (loadings, factors),
            (noise, factors * factors.T if noise.ndim > 1 else factors[:, 0] ** 2),
        ):
            moved[slots[slots > HELD]] = (hint[slots] * factor)[slots > HELD]
        return moved
