"""A dynamical system in a saved file: its keywords, and the template or the parts that they were laid over."""

import dataclasses
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.files import index_codec, label_codec
from gaussgm.files.fields import entries, fields
from gaussgm.files.source import MAX_DIMENSION, excerpt
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.recipes import Recipe
from gaussgm.models.system_parts import NAMES, STEP_AXES, Dated, converted, undated
from gaussgm.templates import systems

REQUIRED = ("transition", "observation", "process_cov", "observation_cov", "initial_cov")
OPTIONAL = (
    *("initial_mean", "noise_gain", "control", "inputs", "transition_offset", "observation_offset"),
    *("name", *NAMES),
)
ARGUMENTS = {
    "local_level": ("level_var",),
    "local_linear_trend": ("level_var", "slope_var"),
    "seasonal": ("period", "harmonics", "var"),
    "damped_cycle": ("period", "damping", "var"),
    "regression": ("X", "var"),
    "autoregressive": ("coefficients", "var"),
    "arima": ("ar", "ma", "var", "differences", "seasonal_ar", "seasonal_ma", "seasonal_differences", "period"),
    "constant_velocity": ("dim", "dt", "acceleration_var"),
    "continuous": ("drift", "noise_density", "observation", "dt"),
}


def _encode_value(name: str, value: Any, compact: bool) -> Any:
    if isinstance(value, Dated):
        columns = {} if value.columns is None else {"columns": label_codec.encode_all(value.columns)}
        return {"index": index_codec.encode(value.times, compact=compact), "values": value.values} | columns
    if name in NAMES and value is not None:
        return label_codec.encode_all(value)
    if name == "initial_cov" and not isinstance(value, str) and np.isinf(value).any():  # JSON has no infinity
        diffuse = np.isinf(value.diagonal() if value.ndim == 2 else value)
        return {"cov": np.where(np.isinf(value), 0, value), "diffuse": np.array(diffuse)}
    return value


def _encode(recipe: Recipe, compact: bool) -> dict[str, Any]:
    def encoded(values: dict[str, Any], required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
        fields(values, "the system cannot be saved whole, as it", required, optional)
        return {name: _encode_value(name, value, compact) for name, value in values.items()}

    document: dict[str, Any] = {"parts": [_encode(term, compact) for term in recipe.terms]} if recipe.terms else {}
    if recipe.template:
        name = recipe.template.name
        document |= {"template": name, "arguments": encoded(recipe.arguments, ARGUMENTS[name])}
    return document | encoded(recipe.keywords, (), REQUIRED + OPTIONAL)


def encode(system: LinearDynamicalSystem, *, compact: bool) -> dict[str, Any]:
    return _encode(system._recipe, compact)


def _decode_value(name: str, value: Any) -> Any:
    if name in NAMES and value is not None:
        return label_codec.decode_all(value, name)
    if type(value) is not dict:
        return value
    if name == "initial_cov":
        cov = checks.as_array(fields(value, name, ("cov", "diffuse"))["cov"], name)
        infinite = np.where(checks.as_array(value["diffuse"], "initial_cov.diffuse") != 0, np.inf, 0)
        if cov.ndim and cov.shape not in (infinite.shape, 2 * infinite.shape):
            raise ModelError(f"initial_cov has shape {cov.shape}, but its diffuse has shape {infinite.shape}")
        return cov + (np.diag(infinite) if cov.ndim > infinite.ndim else infinite)
    values = checks.as_array(fields(value, name, ("index", "values"), ("columns",))["values"], name)
    index = index_codec.decode(value["index"], name)
    if values.shape[:1] != (len(index),):
        raise ModelError(f"{name} has shape {values.shape}, but its index has {len(index):,} labels")
    return Dated(values, index, label_codec.decode_all(value["columns"], "columns") if "columns" in value else None)


def _require_few_states(count: float, cause: str) -> None:
    """A scalar stands for a whole matrix, so a short file could ask for any amount of memory."""
    if count > MAX_DIMENSION:
        raise ModelError(f"{cause}; the limit in a file is {MAX_DIMENSION} states or sensors")


def _template(name: Any, given: Any) -> Recipe:
    if type(name) is not str or name not in ARGUMENTS:
        raise ModelError(f'"template" is {excerpt(name)}; expected one of {checks.listing(list(ARGUMENTS), 20)}')
    arguments = {key: _decode_value(key, value) for key, value in fields(given, "arguments", ARGUMENTS[name]).items()}

    def size(key: str) -> float:
        """A count's value, or the length of a list of coefficients."""
        value = checks.as_array(undated(arguments[key]), key) if arguments.get(key) is not None else np.zeros(())
        return abs(float(value)) if not value.ndim else value.shape[-1] * (key != "X" or value.ndim > 1)

    plain = sum(map(size, ("coefficients", "ar", "ma", "differences", "X"))) + 2 * size("dim")
    seasons = size("seasonal_differences") + max(size("seasonal_ar"), size("seasonal_ma"))
    harmonics = (2 * size("harmonics") or size("period")) * (name == "seasonal")
    _require_few_states(plain + seasons * size("period") + harmonics, f"the template {name} has too many states")
    made: Recipe = getattr(systems, name)(**arguments, initial_cov="diffuse")._recipe
    return made


def _decode(document: Any) -> Recipe:
    keys = document if type(document) is dict else {}
    if "template" in keys:
        fields(document, "the model", ("template", "arguments", "observation_cov"), REQUIRED + OPTIONAL)
        base = _template(document.pop("template"), document.pop("arguments"))
        if "initial_cov" not in base.matrices | document:
            raise ModelError("the model has no 'initial_cov'")
    elif "parts" in keys:
        fields(document, "the model", ("parts",), REQUIRED + OPTIONAL)
        base = Recipe({}, terms=tuple(map(_decode, entries(document.pop("parts"), "parts"))))
        if not base.terms:
            raise ModelError("parts is empty; expected at least one system")
        _require_few_states(sum(term.state_dim for term in base.terms), "the parts have too many states")
    else:
        fields(document, "the model", REQUIRED, OPTIONAL)
        base = Recipe({})
    keywords = converted({name: _decode_value(name, value) for name, value in document.items()})
    for name, value in keywords.items():
        shape = getattr(undated(value), "shape", ())
        step = () if name == "inputs" and len(shape) == 1 else shape[-STEP_AXES.get(name, 2) :]
        _require_few_states(max(step, default=0), f"{name} has shape {shape}")
    return dataclasses.replace(base, keywords=keywords)


def decode(document: dict[str, Any]) -> LinearDynamicalSystem:
    return LinearDynamicalSystem._of(_decode(document))
