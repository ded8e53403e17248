"""A system's arrays as a function of its free parameters, and the chain rule back through it.

Every entry of a keyword is a sum of terms, each a constant times at most two parameters: a seasonal polynomial
multiplies a plain one, and all else is linear. So the templates are called only to find those terms.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, transposed
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense import small
from gaussgm.kalman.gradient import Gradient
from gaussgm.kalman.start import Start
from gaussgm.learning.freedom import HELD, Block, Freedom
from gaussgm.models import stationary, system_parts
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.parameters import values_with
from gaussgm.models.system_parts import Parts

ONE = -1  # the place of a parameter that is always 1


class Terms(NamedTuple):
    """keyword.flat[entries] += weights * parameters[first] * parameters[second]"""

    entries: Ints
    weights: Floats
    first: Ints
    second: Ints


def _direct_terms(block: Block, shape: tuple[int, ...]) -> Terms:
    """Of a block that is a keyword itself. A scalar or flat covariance stands for a diagonal."""
    slots = block.slots
    if slots.ndim < len(shape):
        slots = np.where(np.eye(shape[0], dtype=bool), slots, HELD)
    entries = np.flatnonzero(slots > HELD)
    return Terms(entries, np.ones(len(entries)), slots.ravel()[entries], np.full(len(entries), ONE))


def _template_terms(freedom: Freedom, system: LinearDynamicalSystem, base: Any) -> Iterator[tuple[str, Terms]]:
    blocks = [block for block in freedom.blocks if block.part]
    sizes = np.ones(len(freedom.hint) + 1)
    sizes[freedom.variances] = freedom.hint[freedom.variances]  # a held variance beside it must not swamp it
    linear: dict[tuple[str, int], Floats] = {}

    def probe(keywords: set[str], first: int, second: int) -> Iterator[tuple[str, Terms]]:
        at = np.zeros(len(sizes))
        at[[first, second]] = sizes[[first, second]]
        values = values_with(system, {block.name: block.filled(at) for block in blocks})
        for name in keywords:
            change = (values[name] - base[name]).ravel()
            if second == ONE:
                linear[name, first] = change
            else:
                change = change - linear[name, first] - linear[name, second]
            entries = change.nonzero()[0]
            places = np.full(len(entries), first), np.full(len(entries), second)
            yield name, Terms(entries, change[entries] / sizes[first] / sizes[second], *places)

    for block in blocks:
        for place in block.places:
            yield from probe(set(block.keywords), place, ONE)
    for one, other in combinations(blocks, 2):
        if (one.part, one.kind) == (other.part, other.kind) and one.kind in ("stationary", "invertible"):
            for pair in product(one.places, other.places):
                yield from probe(set(one.keywords), *pair)


def _stationary_root(A: Floats, gain: Floats, noise: Floats) -> Floats:
    if (root := stationary.plain_root(A, gain @ noise @ gain.T)) is not None:
        return root
    if not np.abs(np.linalg.eigvals(A)).max() < stationary.LARGEST_RADIUS:
        raise ModelError("the transition is not stable, so there is no stationary start")
    return stationary.root(A, gain @ small.square_root(noise))


def _adjoint_sum(A: Floats, G: Floats) -> Floats:
    """The sum of A'^k G A^k, by doubling."""
    for _ in range(stationary.MOST_DOUBLINGS):
        G, A = G + A.T @ G @ A, A @ A
        if np.abs(A).max() ** 2 < EPSILON**2:
            break
    return G


class Arrays(NamedTuple):
    parts: Parts
    start: Start
    values: dict[str, Any]  # the keywords, at full shape


class Matrices:
    """For one system, lined up with its y.

    Attributes:
        wanted: The costly parts of the likelihood's gradient that `pulled` reads.
    """

    def __init__(self, freedom: Freedom, system: LinearDynamicalSystem, steps: int) -> None:
        self._system, self._moves, self._views = system, slice(max(steps - 1, 0)), slice(steps)
        zeros = np.zeros(len(freedom.hint))
        templated = {block.name: block.filled(zeros) for block in freedom.blocks if block.part}
        self._base = dict(values_with(system, templated) if templated else system._values)
        self._given = start = system._recipe.start
        self._base |= {"initial_mean": start.mean, "initial_cov": start.cov}
        found = defaultdict(list)
        for name, terms in _template_terms(freedom, system, self._base):
            found[name].append(terms)
        for block in (block for block in freedom.blocks if not block.part):
            shape, held = self._base[block.name].shape, block.filled(zeros)
            self._base[block.name] = held if held.shape == shape else system_parts.square(held, block.name, shape[0])
            found[block.name].append(_direct_terms(block, shape))
        self._terms = {name: Terms(*map(np.concatenate, zip(*terms))) for name, terms in found.items()}
        self.wanted = [name for name in ("transition", "observation") if name in found]
        if any(block.name == "observation_cov" and block.has_covariances for block in freedom.blocks):
            self.wanted.append("observation_cov")
        self._start, self._settling = Start.of(system), np.flatnonzero(start.stationary)
        self._block = np.ix_(self._settling, self._settling)
        self._settler = None  # the system whose first step gives the stationary start, if that is another
        if len(self._settling) and system._settling is not system._recipe:
            self._settler = Matrices(freedom, LinearDynamicalSystem._of(system._settling), 2)
        # The last start is kept, as most parameters do not move it.
        moving = ("initial_mean", "initial_cov", *system_parts.MOVING * bool(len(self._settling)))
        places = [places for name in moving if name in found for places in self._terms[name][2:]]
        self._starting = np.concatenate([[ONE], *places])
        self._latest = b"", self._start

    def at(self, parameters: Floats) -> Arrays:
        values, factors = self._base.copy(), np.concatenate([parameters, [1.0]])
        for name, (entries, weights, first, second) in self._terms.items():
            base = values[name]
            added = np.bincount(entries, weights * factors[first] * factors[second], base.size)
            values[name] = base + added.reshape(base.shape)
        key, start = self._latest
        if self._settler:
            start = self._settler.at(parameters).start
        elif (fresh := factors[self._starting].tobytes()) != key:
            self._latest = _, start = fresh, self._start_at(values)
        return Arrays(system_parts.sliced(values, self._moves, self._views), start, values)

    def _start_at(self, values: dict[str, Any]) -> Start:
        mean, root, diffuse = values["initial_mean"], self._start.root, self._start.diffuse
        if "initial_cov" in self._terms:
            return Start.of_law(mean, values["initial_cov"])
        if len(own := self._settling):
            A, noise, shift = (_first(values, name) for name in ("transition", "process_cov", "transition_offset"))
            A, root = A[self._block], root.copy()
            if values["noise_gain"] is None:
                gain, noise = np.eye(len(own)), noise[self._block]
            else:
                gain = _first(values, "noise_gain")[own]
            root[own, -len(own) :] = _stationary_root(A, gain, noise)
            if shift[own].any():
                settled = np.zeros(len(mean))
                settled[own] = stationary.mean(A, shift[own])
                mean = np.where(self._given.has_mean | ~self._given.stationary, mean, settled)
        return Start(mean, root, diffuse)

    def moves(self, name: str) -> bool:
        return name in self._terms

    def slopes_of_product(self, name: str, parameters: Floats, x: Floats) -> Floats:
        """How each row of a matrix, at its first step, times x moves with each parameter."""
        height, factors = self._base[name].shape[-2], np.concatenate([parameters, [1.0]])
        entries, weights, first, second = (
            field[self._terms[name].entries < height * len(x)] for field in self._terms[name]
        )
        (rows, columns), slopes = np.divmod(entries, len(x)), np.zeros((height, len(factors)))
        np.add.at(slopes, (rows, first), weights * x[columns] * factors[second])
        np.add.at(slopes, (rows, second), weights * x[columns] * factors[first])
        return slopes[:, :-1]

    def pulled(self, parameters: Floats, arrays: Arrays, gradient: Gradient) -> Floats:
        """The gradient in the parameters, from that in the arrays."""
        slopes, factors = self._by_keyword(arrays, gradient), np.concatenate([parameters, [1.0]])
        total = np.zeros(len(factors))
        for name, (entries, weights, first, second) in self._terms.items():
            flat = slopes[name].ravel()  # it ends with y, and the keyword may go on
            shares = weights * flat.take(entries, mode="clip") * (entries < len(flat)) if len(flat) else 0 * weights
            np.add.at(total, first, shares * factors[second])
            np.add.at(total, second, shares * factors[first])
        if self._settler:
            settled = self._settler.at(parameters)
            at_start = Gradient._make([*map(np.zeros_like, settled.parts), *gradient[-2:]])
            total[:-1] += self._settler.pulled(parameters, settled, at_start)
        return total[:-1]

    def _by_keyword(self, arrays: Arrays, gradient: Gradient) -> dict[str, Floats]:
        values, slopes = arrays.values, gradient._asdict()
        slopes |= {"observation_offset": gradient.offset.sum(0), "transition_offset": gradient.shift.sum(0)}
        if self._settler:
            slopes["initial_mean"] = np.zeros_like(gradient.initial_mean)  # the settler counts it
        elif len(self._settling):
            self._through_stationary_start(arrays, slopes)
        if "control" in self._terms:
            slopes["control"] = gradient.shift.T @ values["inputs"][self._moves]
        if values["noise_gain"] is not None:
            gain, noise = (system_parts.stack(values, name, self._moves) for name in ("noise_gain", "process_cov"))
            pushed = slopes["process_cov"] @ gain
            for name, slope in (("noise_gain", 2 * pushed @ noise), ("process_cov", transposed(gain) @ pushed)):
                slopes[name] = slope if values[name].ndim > 2 else slope.sum(0)
        return slopes

    def _through_stationary_start(self, arrays: Arrays, slopes: dict[str, Floats]) -> None:
        """P = A P A' + Q and m = A m + shift pass their slopes on through L = A' L A + dP and l = A' l + dm."""
        own, block = self._settling, self._block
        root = arrays.start.root[own, -len(own) :]
        A = _first(arrays.values, "transition")[block]
        adjoint = _adjoint_sum(A, slopes["initial_cov"][block])
        slopes["process_cov"][0][block] += adjoint
        if "transition" in self._terms or "transition_offset" in self._terms:
            slopes["transition"][0][block] += 2 * adjoint @ A @ root @ root.T
            shift = _first(arrays.values, "transition_offset")[own]
            if shift.any() or "transition_offset" in self._terms:
                pull = stationary.mean(A.T, np.where(self._given.has_mean, 0.0, slopes["initial_mean"])[own])
                slopes["transition"][0][block] += np.outer(pull, stationary.mean(A, shift))
                slopes["transition_offset"][own] += pull


def _first(values: dict[str, Any], name: str) -> Floats:
    first: Floats = system_parts.stack(values, name, slice(1))[0]
    return first
