"""The linear-Gaussian state-space model."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Bools, Floats, Seed, read_only
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike, MatrixLike
from gaussgm.dense import small
from gaussgm.models import recurrence, stationary, system_parts, time_index
from gaussgm.models.recipes import Recipe
from gaussgm.models.system_parts import MOVING, OBSERVING, STEP_AXES, Dated, Parts

InitialCov: TypeAlias = ArrayLike | Literal["diffuse", "stationary"]


class LinearDynamicalSystem:
    """An immutable linear-Gaussian state-space model. Every keyword reads back as an attribute.

        x[0]   ~ N(initial_mean, initial_cov)
        x[t+1] = transition x[t] + control inputs[t] + transition_offset + noise_gain v[t],   v ~ N(0, process_cov)
        y[t]   = observation x[t] + observation_offset + w[t],                                w ~ N(0, observation_cov)

    A scalar matrix is a multiple of the identity, and a flat covariance is a diagonal. Any covariance may be singular.
    A 3-D matrix or a 2-D offset varies with time: entry t acts on x[t], and it may be longer than needed. `inputs` has
    a row for each step. A pandas object that varies with time is matched to the index of y by label.

    `initial_cov` may be "diffuse" (zero information) or "stationary", and inf on its diagonal makes one state diffuse.
    `initial_mean` is by default zero, or the stationary mean. `a + b` stacks the states and adds the observations.

    Examples:
        >>> walk = LinearDynamicalSystem(transition=1, observation=1, process_cov=0.1, observation_cov=1, initial_cov=4)
        >>> x, y = walk.simulate(50, rng=0)
        >>> y.shape
        (50, 1)
    """

    transition: Floats
    observation: Floats
    process_cov: Floats
    observation_cov: Floats
    initial_mean: Floats
    noise_gain: Floats | None
    control: Floats | None
    inputs: Floats | None
    transition_offset: Floats
    observation_offset: Floats
    state_dim: int
    observation_dim: int
    _recipe: Recipe
    _values: dict[str, Any]
    _stationary: Bools  # the states that start from their stationary law

    def __init__(
        self,
        *,
        transition: MatrixLike,
        observation: MatrixLike,
        process_cov: MatrixLike,
        observation_cov: MatrixLike,
        initial_cov: InitialCov,
        initial_mean: ArrayLike | None = None,
        noise_gain: MatrixLike | None = None,
        control: MatrixLike | None = None,
        inputs: ArrayLike | None = None,
        transition_offset: ArrayLike | None = None,
        observation_offset: ArrayLike | None = None,
        name: str | None = None,
        state_names: Iterable[Hashable] | None = None,
    ) -> None:
        required = {
            "transition": transition,
            "observation": observation,
            "process_cov": process_cov,
            "observation_cov": observation_cov,
            "initial_cov": initial_cov,
        }
        optional = {
            "initial_mean": initial_mean,
            "noise_gain": noise_gain,
            "control": control,
            "inputs": inputs,
            "transition_offset": transition_offset,
            "observation_offset": observation_offset,
            "name": name,
            "state_names": state_names,
        }
        given = required | {keyword: value for keyword, value in optional.items() if value is not None}
        self._follow(Recipe({}).replaced(given))

    @classmethod
    def _of(cls, recipe: Recipe) -> "LinearDynamicalSystem":
        system = object.__new__(cls)
        system._follow(recipe)
        return system

    @classmethod
    def _deferred(cls, recipe: Recipe) -> "LinearDynamicalSystem":
        """For a recipe with one sensor that cannot be wrong. A fit may never need its matrices."""
        system = object.__new__(cls)
        vars(system).update(_recipe=recipe, observation_dim=1)
        return system

    def _follow(self, recipe: Recipe) -> None:
        start, (p, d) = recipe.start, recipe.values["observation"].shape[-2:]
        values = recipe.values | {"initial_mean": start.mean}
        vars(self).update(_recipe=recipe, _values=values, _stationary=start.stationary, state_dim=d, observation_dim=p)
        if recipe.keywords.get("state_names") is not None and len(recipe.keywords["state_names"]) != d:
            raise ModelError(f"state_names has {len(recipe.keywords['state_names'])} names; expected {d}")
        if recipe.sensor_names and len(recipe.sensor_names) != p:
            raise ModelError(f"observation names {len(recipe.sensor_names)} sensors; expected {p}")
        if np.count_nonzero(start.stationary):
            A, shift = self._stationary_transition(), self._first("transition_offset")[start.stationary]
            if shift.any():
                settled = np.zeros(d)
                settled[start.stationary] = stationary.mean(A, shift)
                values["initial_mean"] = np.where(start.has_mean, start.mean, settled)

    @cached_property
    def _settling(self) -> Recipe:
        """The recipe whose first step gives the stationary law."""
        return self._recipe.for_settling()

    def _stationary_transition(self) -> Floats:
        """The first step's transition among the stationary states, which must be stable and driven by no others."""
        if not all(len(self._settling.values[name]) for name in self._varying(MOVING)):
            raise ModelError('a "stationary" start is that of the first step, and there is none')
        rows = self._first("transition")[self._stationary]
        advice = 'Give initial_cov as "diffuse" or a covariance'
        if rows[:, ~self._stationary].any():
            raise ModelError(f'states with a "stationary" start depend, through transition, on others. {advice}')
        A: Floats = rows[:, self._stationary]
        radius = np.abs(np.linalg.eigvals(A)).max()
        if radius >= stationary.LARGEST_RADIUS:
            raise ModelError(
                f'initial_cov is "stationary", but transition has an eigenvalue of size {radius:.6g}; '
                f"expected less than 1. {advice}, or give a unit root of an arima as differences="
            )
        return A

    def __getattr__(self, name: str) -> Any:
        if "_recipe" in vars(self) and "_values" not in vars(self):
            self._follow(self._recipe)
            return getattr(self, name)
        values = vars(self).get("_values", {})
        if name not in values:
            raise AttributeError(f"LinearDynamicalSystem has no attribute {name!r}")
        return None if values[name] is None else read_only(values[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a LinearDynamicalSystem is immutable; use system.replace({name}=...)")

    @property
    def initial_cov(self) -> Floats | str:
        """The word that every state was given; or else the matrix, with inf on the diagonal for a diffuse state."""
        word = self._recipe.start_word
        return word or read_only(self._start[0] + np.diag(np.where(self._start[1], np.inf, 0)))

    @property
    def name(self) -> str:
        """What it is called as a part of a sum. By default, the name of its template."""
        return self._recipe.name

    @property
    def state_names(self) -> list[Hashable]:
        """A name for each state. In a sum, names that would clash have their part's name in front."""
        return list(self._recipe.state_names)

    @property
    def parts(self) -> dict[str, slice]:
        """The states of each part of a sum, by the part's name. A system that is no sum is its own only part."""
        return {name: component.states for name, component in self._recipe.components.items()}

    def replace(self, **changes: MatrixLike | Iterable[Hashable] | None) -> "LinearDynamicalSystem":
        """Change some keywords.

        Returns:
            A new system. What was derived, such as a stationary start, is derived afresh; names and parts stay.
        """
        return self._of(self._recipe.replaced(changes))

    # What engines read

    @cached_property
    def _dated(self) -> list[tuple[str, Dated]]:
        return list(self._recipe.dated())

    def _require_one_calendar(self) -> None:
        """With no index to match them to, dated parts go by position, which needs them to be in step."""
        for name, part in self._dated:
            time_index.require_in_order(part.times, name)
            if not time_index.start_alike(part.times, self._dated[0][1].times):
                raise ModelError(
                    f"the indexes of {self._dated[0][0]} and {name} differ, and there is no y with an index to match "
                    "them to. Give y as a pandas object, or give the parts the same labels"
                )

    def _varying(self, names: Sequence[str]) -> list[str]:
        values = self._values
        return [name for name in names if values[name] is not None and values[name].ndim > STEP_AXES[name]]

    def _require_steps(self, names: Sequence[str], steps: int) -> None:
        for name in self._varying(names):
            if len(self._values[name]) < steps:
                covered = display.counted(len(self._values[name]), "step")
                source = "".join(f" (from {argument})" for argument in self._recipe.sources(name))
                raise ModelError(f"{name}{source} covers {covered}; expected at least {steps:,}")

    def _first(self, name: str) -> Floats:
        first: Floats = system_parts.stack(self._settling.values, name, slice(1))[0]
        return first

    def _sliced_parts(self, moves: slice, views: slice) -> Parts:
        return system_parts.sliced(self._values, moves, views)

    def _parts(self, steps: int) -> Parts:
        """What acts on x[0..steps-1]."""
        moves = max(steps - 1, 0)
        self._require_one_calendar()
        self._require_steps(MOVING, moves)
        self._require_steps(OBSERVING, steps)
        if moves:
            self._require_inputs()
        return self._sliced_parts(slice(moves), slice(steps))

    def _require_inputs(self) -> None:
        if self._values["control"] is not None and self._values["inputs"] is None:
            raise ModelError("the system has control but no inputs; give inputs=, with a row for each step")

    @cached_property
    def _stationary_root(self) -> Floats:
        """A root of the stationary states' covariance, with rows of zeros for the others."""
        chosen = np.flatnonzero(self._stationary)
        root = np.zeros((self.state_dim, len(chosen)))
        if len(chosen):
            block, noise = np.ix_(chosen, chosen), self._first("process_cov")
            if self._values["noise_gain"] is None:
                noise_root = small.square_root(noise[block])
            else:
                noise_root = self._first("noise_gain")[chosen] @ small.square_root(noise)
            root[chosen] = stationary.root(self._first("transition")[block], noise_root)
        return root

    @cached_property
    def _start(self) -> tuple[Floats, Bools]:
        """The covariance of x[0], and which components are diffuse instead."""
        cov, root = self._recipe.start.cov, self._stationary_root
        return np.where(cov == np.inf, 0.0, cov) + root @ root.T, cov.diagonal() == np.inf

    @cached_property
    def _start_root(self) -> Floats:
        """An S with S S' = `_start[0]`. It keeps small directions that a stationary covariance loses to rounding."""
        given = ~(self._stationary | self._start[1])
        root = np.zeros((self.state_dim, given.sum()))
        if given.any():
            cov = self._start[0][given][:, given]
            independent = np.count_nonzero(cov) == np.count_nonzero(cov.diagonal())
            root[given] = np.sqrt(cov) if independent else small.square_root(cov)
        return np.hstack([root, self._stationary_root])

    def _draw(self, steps: int, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """States and observations, of shape (steps, draws, dimension)."""
        root = self._start_root if self._stationary.any() else small.square_root(self._start[0])
        return recurrence.draw(self._parts(steps), self.initial_mean, root, steps, draws, rng)

    def simulate(self, steps: int, rng: Seed = None) -> tuple[Floats, Floats]:
        """Draw from the system. A diffuse state starts at its `initial_mean`.

        Returns:
            The states, of shape (steps, d), and the observations, of shape (steps, p).
        """
        x, y = self._draw(checks.as_count(steps, "steps"), 1, np.random.default_rng(rng))
        return x[:, 0], y[:, 0]

    def __add__(self, other: "LinearDynamicalSystem") -> "LinearDynamicalSystem":
        if not isinstance(other, LinearDynamicalSystem):
            return NotImplemented
        return self._of(self._recipe.plus(other._recipe))

    def __radd__(self, other: int) -> "LinearDynamicalSystem":
        """`sum(parts)` starts from 0."""
        return self if type(other) is int and other == 0 else NotImplemented

    def __repr__(self) -> str:
        word, varying = self._recipe.start_word, self._varying(list(STEP_AXES))
        notes = [display.counted(self.state_dim, "state"), display.counted(self.observation_dim, "observation")]
        if word or np.isinf(self._recipe.start.cov).any():
            notes.append(f"{word or ('diffuse' if self._start[1].all() else 'partly diffuse')} start")
        made = "" if list(self.parts) == ["system"] else f"{display.printable(' + '.join(self.parts))}: "
        return f"LinearDynamicalSystem({made}{', '.join(notes)}{'; time-varying ' * bool(varying)}{', '.join(varying)})"

    def _repr_html_(self) -> str:
        shown = [name for name in STEP_AXES if name in self._recipe.given] + ["initial_mean", "initial_cov"]
        values = {name: getattr(self, name) for name in shown}
        rows = [
            [name, value if isinstance(value, str) else display.numbers_text(value)] for name, value in values.items()
        ]
        return display.html_table(repr(self), ["keyword", "value"], rows, len(rows))


def require_system(system: Any) -> LinearDynamicalSystem:
    if not isinstance(system, LinearDynamicalSystem):
        raise ModelError(f"system is a {type(system).__name__}; expected a LinearDynamicalSystem")
    return system
