"""Which numbers of a system are free: its templates' parameters, and the entries that `learn` names."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike
from gaussgm.learning import charts, polynomials
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.parameters import Parameter, parameters_of, with_parameters

Learn: TypeAlias = Iterable[str] | Mapping[str, Literal["full", "diagonal", "scalar"] | str | ArrayLike]

STATE_EQUATION = ("transition", "control", "transition_offset", "process_cov")
OBSERVATION_EQUATION = ("observation", "observation_offset", "observation_cov")
LEARNABLE = (*STATE_EQUATION, *OBSERVATION_EQUATION, "initial_mean", "initial_cov")
# The log-likelihood is quadratic in these.
LOCATIONS = ("control", "transition_offset", "observation_offset", "initial_mean")
HELD = -1


class Block(NamedTuple):
    """A template's argument or a system's keyword.

    Attributes:
        name: As `Parameter.name`, or the keyword.
        kind: As `Parameter.kind`, or "location".
        value: What it is to start with. Held entries stay so.
        slots: For each entry, the number of the parameter that fills it, or HELD.
        part: The part whose template takes it. Empty for a keyword.
        keywords: Those that it moves.
    """

    name: str
    kind: str
    value: Floats
    slots: Ints
    part: str
    keywords: tuple[str, ...]

    @property
    def places(self) -> list[int]:
        return sorted(set(self.slots.ravel().tolist()) - {HELD})

    @property
    def has_covariances(self) -> bool:
        return self.slots.ndim == 2 and bool(np.triu(self.slots > HELD, 1).any())

    def filled(self, parameters: Floats) -> Floats:
        return np.where(self.slots == HELD, self.value, parameters[self.slots])


def is_tied(slots: Ints) -> bool:
    """Whether one parameter fills several entries."""
    free = slots[slots > HELD]
    return len(set(free.tolist())) < len(free)


def learnable_value(system: LinearDynamicalSystem, keyword: str) -> Floats:
    """The keyword's present value, which must be one constant array."""
    if keyword == "control" and system.control is None:
        raise ModelError("learn has control, but the system has none to start from")
    if keyword.startswith("initial") and np.isinf(system._recipe.start.cov.diagonal()).all():
        raise ModelError(f"cannot learn {keyword} under a diffuse start; give initial_cov as a matrix")
    if keyword == "initial_cov":
        if system._stationary.any():
            raise ModelError("cannot learn initial_cov under a stationary start; give it as a matrix")
        return system._recipe.start.cov
    if keyword != "initial_mean" and system._varying([keyword]):
        raise ModelError(f"cannot learn {keyword} while it varies with time; use fit_mle")
    return np.asarray(system._values[keyword])


def _structure(keyword: str, value: Floats, structure: Any) -> tuple[Floats, Bools]:
    """The value with that structure, and which of its entries are free."""
    words = ("full", "diagonal", "scalar") if value.ndim == 2 else ("full", "scalar")
    if isinstance(structure, str) and structure in words:
        whole = structure == "full" or value.ndim == 1
        mask: Bools = np.ones(value.shape, bool) if whole else np.eye(len(value), value.shape[1], dtype=bool)
        return np.where(mask, value, 0.0), mask
    try:
        mask = np.asarray(structure)
    except ValueError:
        mask = np.asarray(None)
    if mask.dtype != bool or mask.squeeze().shape != value.squeeze().shape or mask.ndim > value.ndim:
        raise ModelError(
            f"learn[{keyword!r}] is {structure!r}; expected one of {words}, or a boolean mask of shape {value.shape}"
        )
    mask = mask.reshape(value.shape)
    if keyword.endswith("_cov") and (mask != mask.T).any():
        raise ModelError(f"learn[{keyword!r}] is not symmetric, as the mask of a covariance must be")
    return value, mask


def _requests(learn: Learn | None) -> dict[str, Any]:
    if learn is None:
        return {}
    keywords = list(learn) if isinstance(learn, Iterable) and not isinstance(learn, str) else [learn]
    if not keywords or not all(isinstance(keyword, str) and keyword in LEARNABLE for keyword in keywords):
        raise ModelError(f"learn is {learn!r}; expected a list or a dict of some of {', '.join(LEARNABLE)}")
    return {k: learn[k] if isinstance(learn, Mapping) else "full" for k in LEARNABLE if k in keywords}


def _usable_noise(value: Floats) -> Bools:
    """The entries of a variance or a covariance that may move: zero stays zero, and diffuse stays diffuse."""
    usable: Bools = (value > 0) & (value < np.inf)
    return np.outer(usable.diagonal(), usable.diagonal()) if value.ndim == 2 else usable


class Freedom:
    """The free numbers of a system, as one vector.

    Attributes:
        system: The system, in which what is learned has its structure.
        names: One for each parameter.
        hint: Their values in `system`.
        variances: The parameters that are variances, alone or on a diagonal.
        covariances: Those off a covariance's diagonal.
    """

    def __init__(
        self, system: LinearDynamicalSystem, learn: Learn | None, fixed: Iterable[str] = (), templates: bool = True
    ) -> None:
        self.blocks: list[Block] = []
        self.names: list[str] = []
        self.variances: list[int] = []
        self.covariances: list[int] = []
        self._groups: list[tuple[str, list[int]]] = []
        self._walled: list[Block] = []  # those that no chart keeps valid
        self._hint: list[float] = []
        listed = list(fixed) if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
        self._fixed, self._fixable = listed, dict[str, None]()

        requests = _requests(learn)
        learned = {k: _structure(k, learnable_value(system, k), how) for k, how in requests.items()}
        self._learned = {keyword: value for keyword, (value, _) in learned.items()}
        self.system = self.structured(system)
        for parameter in parameters_of(self.system) if templates else ():
            if parameter.usual and parameter.name not in learned:
                self._add(parameter, np.ones(parameter.value.shape, bool), tied=False)
        for keyword, (value, mask) in learned.items():
            kind = "covariance" if keyword.endswith("_cov") else "location" if keyword in LOCATIONS else "free"
            if keyword == "initial_mean":
                mask = mask & np.isfinite(system._recipe.start.cov.diagonal())
            if keyword == "transition":  # a state that starts stationary may not depend on one that does not
                mask = mask & ~np.outer(system._stationary, ~system._stationary)
            tied = isinstance(requests[keyword], str) and requests[keyword] == "scalar"
            self._add(Parameter(keyword, "", keyword, kind, value, (keyword,)), mask, tied)
        for name in listed:
            if not isinstance(name, str) or name not in self._fixable:
                raise ModelError(f"fixed has {name!r}; expected some of {checks.listing(list(self._fixable), 20)}")
        self.hint = np.array(self._hint)

    def structured(self, system: LinearDynamicalSystem) -> LinearDynamicalSystem:
        """With the learned keywords as arrays of their own, which no template moves."""
        return system.replace(**self._learned) if self._learned else system

    def _add(self, parameter: Parameter, mask: Bools, tied: bool) -> None:
        name, part, argument, kind, value, keywords = parameter
        noise = kind in ("variance", "covariance")
        mask, slots = mask & _usable_noise(value) if noise else mask, np.full(value.shape, HELD)
        whole, before = [alias for alias in (name, part, argument) if alias], len(self.names)
        self._fixable |= dict.fromkeys(whole)
        for index in product(*map(range, value.shape)):
            if (noise and index[:1] < index[1:]) or (tied and len(self.names) > before):
                continue
            plain = tied or not index or (value.size == 1 and kind not in ("stationary", "invertible"))
            label = name if plain else f"{name}{list(index)}"
            self._fixable[label] = None
            if mask[index] and not any(alias in self._fixed for alias in (label, *whole)):
                slots[mask if tied else index] = slots[index[::-1] if noise else index] = len(self.names)
                if noise:
                    (self.variances if len(set(index)) < 2 else self.covariances).append(len(self.names))
                self.names.append(label)
                self._hint.append(float(value[mask].mean() if tied else value[index]))
        if len(self.names) > before:
            self.blocks.append(Block(name, kind, value, slots, part, keywords))
            self._group(self.blocks[-1])

    def _group(self, block: Block) -> None:
        """Sort a block's parameters into sets that one piece of a chart keeps valid."""
        free, places = block.slots > HELD, block.places
        if block.kind == "covariance":
            for members in cliques(free | (block.value != 0)):
                own = block.slots[np.ix_(members, members)][np.tril_indices(len(members))].tolist()
                if len(own) > 1 and HELD not in own and len(set(own)) == len(own):
                    self._groups.append(("covariance", own))
                    places = [place for place in places if place not in own]
                elif len(own) > 1:
                    self._walled.append(block)
            self._groups.append(("variance", [place for place in places if place in self.variances]))
            self._groups.append(("free", [place for place in places if place in self.covariances]))
        elif block.kind in ("stationary", "invertible") and not free.all():
            self._groups.append(("free", places))
            self._walled.append(block)
        else:
            self._groups.append((block.kind, places))

    def slots(self, keyword: str) -> Ints | None:
        return next((block.slots for block in self.blocks if block.name == keyword), None)

    def of_kind(self, kind: str) -> list[int]:
        return [place for group, places in self._groups if group == kind for place in places]

    def pieces(self, parameters: Floats, faint: Floats, count: int) -> list[tuple[list[int], charts.Piece]]:
        """Of a chart about these parameters, given the least of each variance that `count` numbers would notice."""

        def piece(kind: str, places: list[int]) -> charts.Piece:
            values = parameters[places].tolist()
            if kind in ("variance", "covariance"):
                floors = [float(faint[place]) for place in places if place in self.variances]
                return (charts.Variances if kind == "variance" else charts.Covariance)(values, floors)
            if kind in ("stationary", "invertible"):
                return charts.Polynomial(values, 1 if kind == "stationary" else -1, count)
            return charts.Damping(values, count) if kind == "damping" else charts.Piece(values)

        groups = [group for group in self._groups if group[0] != "variance"] + [("variance", self.of_kind("variance"))]
        return [(places, piece(kind, places)) for kind, places in groups if places]

    def require_valid(self, parameters: Floats) -> None:
        for block in self._walled:
            value = block.filled(parameters)
            if block.kind == "covariance":
                valid = charts.is_covariance(np.where(value == np.inf, 0.0, value))
            else:
                valid = polynomials.is_valid(value.tolist(), 1 if block.kind == "stationary" else -1)
            if not valid:
                wanted = "positive semidefinite" if block.kind == "covariance" else block.kind
                raise ModelError(f"{block.name} is partly held, so it must be {wanted} to start with")

    def applied(self, system: LinearDynamicalSystem, parameters: Floats) -> LinearDynamicalSystem:
        """A system of the same make, with these parameters."""
        values = {block.name: block.filled(parameters) for block in self.blocks}
        learned = {name: values.pop(name) for name in LEARNABLE if name in values and name != "observation_cov"}
        system = system.replace(**learned) if learned else system
        return with_parameters(system, values) if values else system


def cliques(joined: Bools) -> list[Ints]:
    """The connected sets of a symmetric pattern."""
    if joined.all():
        return [np.arange(len(joined))]
    if not np.triu(joined, 1).any():
        return list(np.arange(len(joined))[:, None])
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(joined)
    return [np.flatnonzero(labels == label) for label in range(count)]
