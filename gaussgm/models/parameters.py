"""The parameters of the templates that made a system, and the same system with other values for them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.recipes import Recipe, numbered

# Kinds that say what the model is, more than how well it fits. They are fitted only on request.
STRUCTURAL = ("period", "free")


class Parameter(NamedTuple):
    """An argument of a template.

    Attributes:
        name: The argument's, with its part's in front in a sum: "seasonal.var".
        part: The name of its part; empty for `observation_cov`, which belongs to the whole system.
        argument: Its keyword in the template.
        kind: What keeps it valid. "variance": each entry at least 0. "covariance": a semidefinite matrix.
            "stationary", "invertible": the coefficients of an AR or an MA polynomial. "damping": in [0, 1).
            "period": at least 2. "free": anything. The noise covariances are linear in the first two kinds.
        value: Shaped as the argument is.
        keywords: The keywords of the system that it moves.
    """

    name: str
    part: str
    argument: str
    kind: str
    value: Floats
    keywords: tuple[str, ...]

    @property
    def usual(self) -> bool:
        return self.kind not in STRUCTURAL


def leaves(recipe: Recipe, hidden: Collection[str] = ()) -> Iterator[tuple[Recipe, set[str]]]:
    """Each recipe that is no sum, with the keywords in which it has been overruled."""
    covered = {*hidden, *recipe.keywords}
    if not recipe.terms:
        yield recipe, covered
    for term in recipe.terms:
        yield from leaves(term, covered)


def prefixes(recipe: Recipe) -> list[tuple[str, str]]:
    """For each leaf, its name and what goes in front of its parameters' names."""
    names = numbered([leaf.name for leaf, _ in leaves(recipe)])
    return [(name, f"{name}." if recipe.terms else "") for name in names]


def _noise(name: str, part: str, argument: str, value: Floats, keywords: tuple[str, ...]) -> Parameter:
    return Parameter(name, part, argument, "covariance" if value.ndim == 2 else "variance", value, keywords)


def _observation_noise(recipe: Recipe) -> Floats:
    """The whole `observation_cov`, with the fewest axes that its terms allow: a scalar stays one variance."""
    if "observation_cov" in recipe.keywords:
        noise: Floats = recipe.given["observation_cov"]
        return noise.reshape(()) if noise.size == 1 and noise.ndim < 3 else noise
    axes, total = max(_observation_noise(term).ndim for term in recipe.terms), recipe.values["observation_cov"]
    return np.array(total[0, 0] if axes == 0 else total.diagonal() if axes == 1 else total)


def parameters_of(system: LinearDynamicalSystem) -> list[Parameter]:
    """Those that still act, in the order of the parts, and then `observation_cov`. Matrices alone have none."""
    recipe, found = system._recipe, []
    for (leaf, covered), (part, prefix) in zip(leaves(recipe), prefixes(recipe)):
        for argument, (kind, *moved) in leaf.template.parameters.items() if leaf.template else ():
            value, keywords = np.array(leaf.arguments[argument], float), tuple(k for k in moved if k not in covered)
            if value.size and keywords and kind == "variance":
                found.append(_noise(prefix + argument, part, argument, value, keywords))
            elif value.size and keywords:
                found.append(Parameter(prefix + argument, part, argument, kind, value, keywords))
    if any(leaf.template for leaf, _ in leaves(recipe)) and not system._varying(["observation_cov"]):
        found.append(_noise("observation_cov", "", "observation_cov", _observation_noise(recipe), ("observation_cov",)))
    return found


def with_parameters(system: LinearDynamicalSystem, values: Mapping[str, Any]) -> LinearDynamicalSystem:
    """The system with new values, by name, which must be valid for their kinds."""
    return LinearDynamicalSystem._of(_recipe_with(system, values))


def values_with(system: LinearDynamicalSystem, values: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of its two equations alone, at full shape, for any values at all."""
    return _recipe_with(system, values).values


def _recipe_with(system: LinearDynamicalSystem, values: Mapping[str, Any]) -> Recipe:
    """Parts that no value touches are not rebuilt."""
    remaining = iter(prefixes(system._recipe))

    def rebuilt(recipe: Recipe) -> Recipe:
        if recipe.terms:
            return replace(recipe, terms=tuple(map(rebuilt, recipe.terms)))
        _, prefix = next(remaining)
        named = [name for name in recipe.arguments if prefix + name in values]
        if recipe.template is None or not named:
            return recipe
        arguments = recipe.arguments | {name: np.array(values[prefix + name], float) for name in named}
        return Recipe(recipe.keywords, recipe.template, arguments)

    recipe = rebuilt(system._recipe)
    if "observation_cov" in values:
        return recipe.with_keywords({"observation_cov": np.array(values["observation_cov"], float)})
    return recipe
