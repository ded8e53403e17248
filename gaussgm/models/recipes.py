"""How a dynamical system was made: from matrices, from a template, or as a sum.

A system keeps its recipe, so that whatever is derived, such as a stationary start, is derived again when a keyword, a
parameter or the dates change.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import as_labels
from gaussgm.models import labelled_parts, stacking, system_parts
from gaussgm.models.system_parts import STEP_AXES, Dated, dated_like, undated

SIZED_BY_OTHERS = ("observation_cov", "observation_offset", "transition_offset")


def numbered(names: list[str]) -> list[str]:
    """The names made distinct: "seasonal", "seasonal_2", ..."""
    distinct: list[str] = []
    for name in names:
        candidates = (f"{name}_{k}" for k in count(2) if f"{name}_{k}" not in names)
        distinct.append(next(text for text in chain([name], candidates) if text not in distinct))
    return distinct


class Template(NamedTuple):
    """A family of systems.

    Attributes:
        name: That of its public function.
        formula: From checked arguments to keywords. It may add "stationary", a mask of the states that start so.
        parameters: For each argument that can be fitted, its kind and then the keywords that it moves.
        by_step: The keywords that vary with time if an argument does.
        settling: From checked arguments to changes that keep the stationary law, and let the first step show it.
    """

    name: str
    formula: Callable[..., dict[str, Any]]
    parameters: dict[str, tuple[str, ...]]
    by_step: tuple[str, ...] = ()
    settling: Callable[..., dict[str, Any]] | None = None


class Start(NamedTuple):
    """What is said of x[0], by state. The rest follows from the state equation."""

    mean: Floats
    has_mean: Bools
    cov: Floats  # inf on the diagonal for a diffuse state, and zero for a stationary one
    stationary: Bools


class Component(NamedTuple):
    """A term of a sum."""

    states: slice
    offset: Floats  # its share of observation_offset
    recipe: "Recipe"


@dataclass(frozen=True, eq=False)
class Recipe:
    """A template's matrices, or the sum of some terms, or neither; and then `keywords`, which have the last word.

    Attributes:
        keywords: As `system_parts.converted` gives them.
        template: The template, if there is one.
        arguments: Its checked arguments.
        terms: The recipes that are added, if this is a sum.
    """

    keywords: dict[str, Any]
    template: Template | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    terms: tuple["Recipe", ...] = ()

    @cached_property
    def matrices(self) -> dict[str, Any]:
        """The template's keywords. Those that vary with time are on the dates of the argument that does."""
        if self.template is None:
            return {}
        if not self.template.by_step:
            return self.template.formula(**self.arguments)
        made = self.template.formula(**{name: undated(value) for name, value in self.arguments.items()})
        for dated in (value for value in self.arguments.values() if isinstance(value, Dated)):
            made |= {name: Dated(made[name], dated.times) for name in self.template.by_step}
        return made

    def with_keywords(self, keywords: dict[str, Any]) -> "Recipe":
        """With these too, which are converted already. The template's work is not done again."""
        recipe = Recipe(self.keywords | keywords, self.template, self.arguments, self.terms)
        vars(recipe)["matrices"] = self.matrices
        return recipe

    def replaced(self, keywords: dict[str, Any]) -> "Recipe":
        """With some of the user's keywords. A Series for a part with one entry has a number for each step."""
        if self.sensor_names or self.input_names or any(map(checks.is_pandas, keywords.values())):
            states = keywords.get("state_names") if "state_names" in keywords else self._named_states
            known: dict[str, Any] = {"state_names": None if states is None else as_labels(states, "state_names")}
            keywords = keywords | ({} if states is None or "state_names" not in keywords else known)
            known |= {"sensor_names": self.sensor_names, "input_names": self.input_names}
            keywords = labelled_parts.matched(keywords, known)
        series = {
            name: value
            for name, value in keywords.items()
            if name in SIZED_BY_OTHERS and checks.is_pandas(value) and value.ndim == 1 and len(value) > 1
        }
        if series:
            sized = self.replaced(keywords | dict.fromkeys(series, 0.0)).values
            by_step = [name for name in series if sized[name].size == 1]
            keywords = keywords | {
                name: dated_like(checks.as_array(series[name], name), series[name]) for name in by_step
            }
        return self.with_keywords(system_parts.converted(keywords))

    def plus(self, other: "Recipe") -> "Recipe":
        """The sum, kept flat unless a side is a sum with keywords of its own."""
        sides = (side.terms if side.terms and not side.keywords else (side,) for side in (self, other))
        return Recipe({}, terms=sum(sides, ()))

    @cached_property
    def given(self) -> dict[str, Any]:
        """Every keyword that has a value, not yet at full shape."""
        base = stacking.stacked([term.values for term in self.terms]) if self.terms else self.matrices
        return {name: undated(value) for name, value in (base | self.keywords).items() if value is not None}

    @cached_property
    def values(self) -> dict[str, Any]:
        """The keywords of the two equations, at full shape."""
        return system_parts.full_shapes(self.given)

    @property
    def state_dim(self) -> int:
        return int(self.values["transition"].shape[-1])

    @cached_property
    def start(self) -> Start:
        d, given = self.state_dim, self.given
        if not self.terms and "initial_mean" not in given and self.start_word == "diffuse":  # the usual case, sooner
            cov = np.zeros((d, d))
            cov.ravel()[:: d + 1] = np.inf
            return Start(np.zeros(d), np.zeros(d, bool), cov, np.zeros(d, bool))
        if self.terms:
            means, have_means, covs, masks = zip(*(term.start for term in self.terms))
            mean, has_mean, stationary = np.concatenate(means), np.concatenate(have_means), np.concatenate(masks)
            cov = stacking.block_diagonal(covs)
        else:
            mean, has_mean = np.zeros(d), np.zeros(d, bool)
        if "initial_mean" in self.keywords or not has_mean.any():
            mean, has_mean = given.get("initial_mean", 0.0), np.full(d, "initial_mean" in given)
        if word := self.start_word:
            cov, stationary = np.array(np.inf if word == "diffuse" else 0.0), np.full(d, word == "stationary")
        elif "initial_cov" in given:
            mask = 0.0 if "initial_cov" in self.keywords else given.get("stationary", 0.0)
            cov, stationary = given["initial_cov"], checks.as_vector(mask, "the template's start", d) != 0
        cov = system_parts.square(cov, "initial_cov", d)
        return Start(checks.as_vector(mean, "initial_mean", d), has_mean, cov, stationary)

    @property
    def start_word(self) -> str | None:
        """The word for the start, if every state was given the same one."""
        if "initial_cov" in self.given:
            return self.given["initial_cov"] if isinstance(self.given["initial_cov"], str) else None
        words = {term.start_word for term in self.terms}
        return words.pop() if len(words) == 1 else None

    def for_settling(self) -> "Recipe":
        """With each template's `settling` changes, unless its state equation was overruled. Itself if there is none."""
        if not self.keywords.keys().isdisjoint(("transition", "process_cov", "noise_gain", "transition_offset")):
            return self
        if self.template and self.template.settling and (changes := self.template.settling(**self.arguments)):
            return replace(self, arguments=self.arguments | changes)
        terms = tuple(term.for_settling() for term in self.terms)
        return self if terms == self.terms else replace(self, terms=terms)

    # Names

    @property
    def name(self) -> str:
        return str(self.keywords.get("name") or (self.template.name if self.template else "system"))

    @property
    def _splits(self) -> bool:
        """Whether it is a sum whose terms still account for its states."""
        return sum(term.state_dim for term in self.terms) == self.state_dim

    def _components(self, first: int) -> Iterator[Component]:
        if not self._splits or self.keywords.get("name"):
            yield Component(slice(first, first + self.state_dim), self.values["observation_offset"], self)
            return
        for term in self.terms:
            for component in term._components(first):
                own = "observation_offset" not in self.keywords and component.offset.any()
                yield component if own else component._replace(offset=np.zeros(1))
            first += term.state_dim

    @cached_property
    def components(self) -> dict[str, Component]:
        """The terms of a sum, and of the unnamed sums within it."""
        found = list(self._components(0))
        return dict(zip(numbered([component.recipe.name for component in found]), found))

    @cached_property
    def state_names(self) -> tuple[Hashable, ...]:
        """A term's own names for its states, with its name in front if another term uses any of them."""
        names = self.given.get("state_names", ())
        if len(names) == self.state_dim:
            return tuple(names)
        if not self._splits:
            return tuple(f"x{k}" for k in range(self.state_dim))
        components = Recipe({}, terms=self.terms).components
        uses = Counter(name for component in components.values() for name in component.recipe.state_names)
        return tuple(
            f"{part}.{name}" if any(uses[own] > 1 for own in component.recipe.state_names) else name
            for part, component in components.items()
            for name in component.recipe.state_names
        )

    @property
    def _named_states(self) -> tuple[Hashable, ...] | None:
        return self.state_names if self.terms else (self.matrices | self.keywords).get("state_names")

    @cached_property
    def sensor_names(self) -> tuple[Hashable, ...] | None:
        """Those on the rows of `observation`, if it was a table. They are matched to the columns of y."""
        if "observation" in self.keywords or not self.terms:
            return self.keywords.get("sensor_names")
        named = [term.sensor_names for term in self.terms if term.sensor_names]
        first = named[0] if named else None
        for names in (names for names in named if labelled_parts.order_of(names, first)):
            raise ModelError(
                f"the systems have their sensors in different orders, {list(first or ())} and {list(names)}; give "
                "the rows of observation in the same order"
            )
        return first

    @property
    def input_names(self) -> tuple[Hashable, ...] | None:
        """Those on the columns of `control` or `inputs`. Inputs that come later are matched to them."""
        own = self.keywords.get("input_names")
        return own or sum((term.input_names or () for term in self.terms), ()) or None

    # Time

    def sources(self, keyword: str) -> set[str]:
        """The templates' arguments that may make a keyword vary with time."""
        if keyword in self.keywords:
            return set()
        if self.template and keyword in self.template.by_step:
            return self.arguments.keys() & {"X", "dt"}
        return {name for term in self.terms for name in term.sources(keyword)}

    def dated(self, hidden: Collection[str] = ()) -> Iterator[tuple[str, Dated]]:
        """The keywords that came on a pandas index, but for the `hidden` ones and those that were replaced."""
        timed = self.matrices if self.template and self.template.by_step else {}
        for name, value in (timed | self.keywords).items():
            if isinstance(value, Dated) and name not in hidden:
                yield name, value
        for term in self.terms:
            yield from term.dated({*hidden, *self.keywords})

    def looked_up(self, rows: Callable[[str, Dated, bool], Floats], hidden: Collection[str] = ()) -> "Recipe":
        """With each `Dated` turned into `rows(its name, it, whether it describes the moves between steps)`."""
        if not any(self.dated(hidden)):
            return self

        def plain(values: dict[str, Any], skipped: Collection[str]) -> dict[str, Any]:
            return values | {
                name: rows(name, value, name in system_parts.MOVING if name in STEP_AXES else moving)
                for name, value in values.items()
                if isinstance(value, Dated) and name not in skipped
            }

        covered = {*hidden, *self.keywords}
        made = [name for name in (self.template.by_step if self.template else ()) if name not in covered]
        moving = any(name in system_parts.MOVING for name in made)
        terms = tuple(term.looked_up(rows, covered) for term in self.terms)
        arguments = plain(self.arguments, () if made else self.arguments)
        return Recipe(plain(self.keywords, hidden), self.template, arguments, terms)
