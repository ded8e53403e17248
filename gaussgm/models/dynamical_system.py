"""The linear-Gaussian state-space model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Bools, Floats, Seed, read_only, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.models import recurrence
from gaussgm.models import system_parts as parts
from gaussgm.models.system_parts import MOVING, OBSERVING, STEP_AXES, PartlyDiffuse, Parts
from gaussgm.models.validity import require_in_range

STARTS = ("diffuse", "stationary")


class LinearDynamicalSystem:
    """An immutable linear-Gaussian state-space model. Every keyword reads back as an attribute.

        x[0]   ~ N(initial_mean, initial_cov)
        x[t+1] = transition x[t] + control inputs[t] + transition_offset + noise_gain v[t],   v ~ N(0, process_cov)
        y[t]   = observation x[t] + observation_offset + w[t],                                w ~ N(0, observation_cov)

    A scalar matrix is a multiple of the identity, and a flat covariance is a diagonal. Any covariance may be singular.
    A 3-D matrix or a 2-D offset varies with time: entry t acts on x[t], and it may be longer than needed. `inputs` has
    a row for each step. `initial_cov` may be "diffuse" (zero information) or "stationary"; `initial_mean` is by default
    zero, or the stationary mean. `a + b` stacks the states and adds the observations.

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
    initial_cov: Any
    initial_mean: Floats
    noise_gain: Floats | None
    control: Floats | None
    inputs: Floats | None
    transition_offset: Floats
    observation_offset: Floats
    state_dim: int
    observation_dim: int
    _given: dict[str, Any]  # as the user gave them, so that a scalar still fits after `replace` changes a size
    _values: dict[str, Any]

    def __init__(
        self,
        *,
        transition: Any,
        observation: Any,
        process_cov: Any,
        observation_cov: Any,
        initial_cov: Any,
        initial_mean: Any = None,
        noise_gain: Any = None,
        control: Any = None,
        inputs: Any = None,
        transition_offset: Any = None,
        observation_offset: Any = None,
    ) -> None:
        given = {
            "transition": transition,
            "observation": observation,
            "process_cov": process_cov,
            "observation_cov": observation_cov,
        }
        optional = {
            "initial_mean": initial_mean,
            "noise_gain": noise_gain,
            "control": control,
            "inputs": inputs,
            "transition_offset": transition_offset,
            "observation_offset": observation_offset,
        }
        given |= {name: value for name, value in optional.items() if value is not None}
        given = {name: checks.as_array(value, name) for name, value in given.items()}
        given["initial_cov"] = (
            initial_cov if isinstance(initial_cov, str | PartlyDiffuse) else checks.as_array(initial_cov, "initial_cov")
        )
        d = parts.state_dimension(given)
        A = parts.square(given["transition"], "transition", d)
        C = parts.matrix(given["observation"], "observation", None, d)
        p = C.shape[-2]
        gain = None if noise_gain is None else parts.matrix(given["noise_gain"], "noise_gain", d, None)
        B = None if control is None else parts.matrix(given["control"], "control", d, None)
        values: dict[str, Any] = {
            "transition": A,
            "observation": C,
            "process_cov": parts.covariance(given["process_cov"], "process_cov", d if gain is None else gain.shape[-1]),
            "observation_cov": parts.covariance(given["observation_cov"], "observation_cov", p),
            "noise_gain": gain,
            "control": B,
            "inputs": None
            if inputs is None
            else parts.by_step(given["inputs"], "inputs", d if B is None else B.shape[-1]),
            "transition_offset": parts.vector(given.get("transition_offset"), "transition_offset", d),
            "observation_offset": parts.vector(given.get("observation_offset"), "observation_offset", p),
        }
        vars(self).update(_given=given, _values=values, state_dim=d, observation_dim=p)
        values["initial_cov"] = given["initial_cov"] = self._checked_start(given["initial_cov"])
        values["initial_mean"] = (
            np.zeros(d) if initial_mean is None else checks.as_vector(given["initial_mean"], "initial_mean", d)
        )
        if isinstance(initial_cov, str) and initial_cov == "stationary":
            self._require_stable()
            if initial_mean is None:
                shift = values["transition_offset"].reshape(-1, d)[0]
                values["initial_mean"] = np.linalg.solve(np.eye(d) - values["transition"].reshape(-1, d, d)[0], shift)

    def _checked_start(self, start: Any) -> Any:
        if isinstance(start, str):
            if start not in STARTS:
                raise ModelError(f"initial_cov is {start!r}; expected a covariance or one of {STARTS}")
            return start
        if isinstance(start, PartlyDiffuse):
            diffuse = checks.as_vector(start.diffuse, "initial_cov.diffuse", self.state_dim) != 0
            cov = checks.as_covariance(start.cov, "initial_cov", self.state_dim) * np.outer(~diffuse, ~diffuse)
            return PartlyDiffuse(read_only(cov), read_only(diffuse))
        return checks.as_covariance(start, "initial_cov", self.state_dim)

    def _require_stable(self) -> None:
        if not all(len(self._values[name]) for name in self._varying(MOVING)):
            raise ModelError('a "stationary" start is that of the first step, and there is none')
        radius = np.abs(
            np.linalg.eigvals(self._values["transition"].reshape(-1, self.state_dim, self.state_dim)[0])
        ).max()
        if radius >= 1 - 1e-12:
            raise ModelError(
                f'initial_cov is "stationary", but transition has an eigenvalue of size {radius:.6g}; '
                'expected less than 1. Use "diffuse" or a covariance'
            )

    def __getattr__(self, name: str) -> Any:
        values = vars(self).get("_values", {})
        if name not in values:
            raise AttributeError(f"LinearDynamicalSystem has no attribute {name!r}")
        return read_only(values[name]) if isinstance(values[name], np.ndarray) else values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a LinearDynamicalSystem is immutable; use system.replace({name}=...)")

    def replace(self, **changes: Any) -> "LinearDynamicalSystem":
        """A system with some keywords changed."""
        return LinearDynamicalSystem(**(self._given | changes))

    # What engines read

    def _varying(self, names: Sequence[str]) -> list[str]:
        values = self._values
        return [name for name in names if values[name] is not None and values[name].ndim > STEP_AXES[name]]

    def _require_steps(self, names: Sequence[str], steps: int) -> None:
        for name in self._varying(names):
            if len(self._values[name]) < steps:
                raise ModelError(
                    f"{name} covers {display.counted(len(self._values[name]), 'step')}; expected at least {steps:,}"
                )

    def _stack(self, name: str, steps: slice) -> Floats:
        """With a time axis, which has length 1 if nothing varies."""
        value: Floats = self._values[name]
        return value[steps] if value.ndim > STEP_AXES[name] else value[None]

    def _sliced_parts(self, moves: slice, views: slice) -> Parts:
        values = self._values
        shift, noise = self._stack("transition_offset", moves), self._stack("process_cov", moves)
        if values["inputs"] is not None:
            pushes = self._stack("inputs", moves)
            shift = shift + (
                pushes if values["control"] is None else (self._stack("control", moves) @ pushes[..., None])[..., 0]
            )
        if values["noise_gain"] is not None:
            gain = self._stack("noise_gain", moves)
            noise = small.symmetric_part(gain @ noise @ transposed(gain))
        seeing = (self._stack(name, views) for name in ("observation", "observation_offset", "observation_cov"))
        return Parts(
            self._stack("transition", moves), np.ascontiguousarray(shift), np.ascontiguousarray(noise), *seeing
        )

    def _parts(self, steps: int) -> Parts:
        """What acts on x[0..steps-1]."""
        moves = max(steps - 1, 0)
        self._require_steps(MOVING, moves)
        self._require_steps(OBSERVING, steps)
        if moves:
            self._require_inputs()
        return self._sliced_parts(slice(moves), slice(steps))

    def _require_inputs(self) -> None:
        if self._values["control"] is not None and self._values["inputs"] is None:
            raise ModelError("the system has control but no inputs; give inputs=, with a row for each step")

    @cached_property
    def _start(self) -> tuple[Floats, Bools]:
        """The covariance of x[0], and which components are diffuse instead."""
        start, d = self._values["initial_cov"], self.state_dim
        if isinstance(start, PartlyDiffuse):
            return start.cov, start.diffuse
        if not isinstance(start, str):
            return start, np.zeros(d, bool)
        if start == "diffuse":
            return np.zeros((d, d)), np.ones(d, bool)
        from scipy.linalg import solve_discrete_lyapunov

        A, _, noise, *_ = self._sliced_parts(slice(1), slice(0))
        root = small.square_root(small.symmetric_part(solve_discrete_lyapunov(A[0], noise[0])))
        return root @ root.T, np.zeros(d, bool)

    def _draw(self, steps: int, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """States and observations, of shape (steps, draws, dimension)."""
        A, shift, Q, C, offset, R = self._parts(steps)
        x = rng.standard_normal((steps, draws, self.state_dim))
        x[:1] = self.initial_mean + x[:1] @ small.square_root(self._start[0]).T
        x[1:] = shift[:, None] + x[1:] @ transposed(small.square_root(Q))
        recurrence.accumulate.for_work(x.size * (self.state_dim + 5))(A, x)
        require_in_range(x, "the simulated states")
        noise = rng.standard_normal((steps, draws, self.observation_dim)) @ transposed(small.square_root(R))
        return x, x @ transposed(C) + offset[:, None] + noise

    def simulate(self, steps: int, rng: Seed = None) -> tuple[Floats, Floats]:
        """Draw states (steps, d) and observations (steps, p). A diffuse component starts at its `initial_mean`."""
        x, y = self._draw(checks.as_count(steps, "steps"), 1, np.random.default_rng(rng))
        return x[:, 0], y[:, 0]

    def __add__(self, other: "LinearDynamicalSystem") -> "LinearDynamicalSystem":
        if not isinstance(other, LinearDynamicalSystem):
            return NotImplemented
        return LinearDynamicalSystem(**_sum(self, other))

    def __repr__(self) -> str:
        start, varying = self._values["initial_cov"], self._varying(list(STEP_AXES))
        notes = [display.counted(self.state_dim, "state"), display.counted(self.observation_dim, "observation")]
        notes += (
            [f"{start} start"]
            if isinstance(start, str)
            else ["partly diffuse start"] * isinstance(start, PartlyDiffuse)
        )
        return f"LinearDynamicalSystem({', '.join(notes)}{'; time-varying ' * bool(varying)}{', '.join(varying)})"

    def _repr_html_(self) -> str:
        shown = {name: self._values[name] for name in self._given}
        rows = [
            [name, display.numbers_text(value) if isinstance(value, np.ndarray) else str(value)]
            for name, value in shown.items()
        ]
        return display.html_table(repr(self), ["keyword", "value"], rows, len(rows))


def require_system(system: Any) -> LinearDynamicalSystem:
    if not isinstance(system, LinearDynamicalSystem):
        raise ModelError(f"system is a {type(system).__name__}; expected a LinearDynamicalSystem")
    return system


def _in_step(first: Floats, second: Floats, axes: int) -> tuple[Floats, Floats]:
    """Give both a time axis if either has one, as long as both can fill."""
    lengths = [len(value) for value in (first, second) if value.ndim > axes]
    if not lengths:
        return first, second
    steps = min(lengths)
    first, second = (
        value[:steps] if value.ndim > axes else np.broadcast_to(value, (steps, *value.shape))
        for value in (first, second)
    )
    return first, second


def _block_diagonal(first: Floats, second: Floats) -> Floats:
    first, second = _in_step(first, second, 2)
    rows, columns = first.shape[-2:]
    joined = np.zeros((*first.shape[:-2], rows + second.shape[-2], columns + second.shape[-1]))
    joined[..., :rows, :columns], joined[..., rows:, columns:] = first, second
    return joined


def _sum(a: LinearDynamicalSystem, b: LinearDynamicalSystem) -> dict[str, Any]:
    if a.observation_dim != b.observation_dim:
        raise ModelError(
            f"the systems have {a.observation_dim} and {b.observation_dim} observations; expected the same"
        )

    def both(name: str) -> tuple[Floats, Floats]:
        return _in_step(a._values[name], b._values[name], STEP_AXES[name])

    keywords = {name: _block_diagonal(*both(name)) for name in ("transition", "process_cov")}
    keywords |= {name: np.add(*both(name)) for name in ("observation_cov", "observation_offset")}
    keywords |= {name: np.concatenate(both(name), -1) for name in ("observation", "transition_offset")}
    if a.noise_gain is not None or b.noise_gain is not None:
        keywords["noise_gain"] = _block_diagonal(
            *(np.eye(s.state_dim) if s.noise_gain is None else s.noise_gain for s in (a, b))
        )
    driven = [s for s in (a, b) if s.control is not None or s.inputs is not None]
    if driven:
        controls = (
            np.eye(s.state_dim, s.state_dim * (s in driven)) if s.control is None else s.control for s in (a, b)
        )
        keywords["control"] = _block_diagonal(*controls)
        inputs = [s.inputs for s in driven if s.inputs is not None]
        if len(inputs) == len(driven):
            keywords["inputs"] = np.hstack([values[: min(map(len, inputs))] for values in inputs])
        elif inputs:
            raise ModelError("both systems have control, but only one has inputs; give inputs to both or to neither")
    keywords["initial_mean"] = np.concatenate([a.initial_mean, b.initial_mean])
    cov, diffuse = _block_diagonal(a._start[0], b._start[0]), np.concatenate([a._start[1], b._start[1]])
    if isinstance(a.initial_cov, str) and isinstance(b.initial_cov, str) and a.initial_cov == b.initial_cov:
        return keywords | {"initial_cov": a.initial_cov}
    return keywords | {"initial_cov": PartlyDiffuse(cov, diffuse) if diffuse.any() else cov}
