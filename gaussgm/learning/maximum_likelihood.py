"""Fitting by maximum likelihood: a system's own parameters, or those of any function that builds a model."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike
from gaussgm.learning.ascent import Ascent
from gaussgm.learning.banded import Banded
from gaussgm.learning.built_models import BuiltGraphs, BuiltSystems
from gaussgm.learning.differenced import Differenced, searched_alone
from gaussgm.learning.free_systems import FreeSystems, Problem
from gaussgm.learning.freedom import Learn
from gaussgm.learning.results import MLEFit
from gaussgm.learning.series import Data, SomeSystems, grouped, is_rounding
from gaussgm.learning.starts import Start
from gaussgm.models.graphs import FactorGraph
from gaussgm.models.panels import Systems
from gaussgm.runtime import Progress

Built = TypeVar("Built", bound=Systems | FactorGraph)


def fit(
    system: SomeSystems,
    y: Data,
    *,
    fixed: Iterable[str] = (),
    learn: Learn | None = None,
    max_iter: int = 1000,
    progress: bool = True,
) -> MLEFit[SomeSystems]:
    """The maximum-likelihood parameters of the templates that made `system`, and of whatever `learn` names.

    Variances stay non-negative, autoregressions stationary and moving averages invertible. The numbers in `system` are
    only a hint, so the units of y do not matter. A variance given as 0 stays 0.

    Args:
        system: A template, a sum of them, or any system with `learn`. For a dict of series it may be a dict.
        y: One series, which may have gaps; or many, which share the parameters.
        fixed: What stays as given: a parameter ("seasonal.var"), one entry ("ar[1]"), a part or an argument's name.
        learn: A list of keywords, or a dict from a keyword to "full", "diagonal", "scalar" or a mask of free entries.
        max_iter: The most iterations to run. See `converged` in the result.
        progress: Whether slow work shows a bar.

    Returns:
        The fitted `system`, with estimates, standard errors, AIC and BIC.

    Examples:
        >>> from gaussgm.templates import local_level
        >>> fitted = fit(local_level(0, observation_cov=1), [1, 2, 3, 6])
        >>> fitted.names, fitted.parameters.round(4)
        (['observation_cov'], array([4.6667]))
    """
    max_iter = checks.as_count(max_iter, "max_iter", 1)
    groups, given = grouped(system, y), dict(system) if isinstance(system, Mapping) else system
    posed = partial(Problem, given, groups, learn, fixed, templates=True)
    found = searched_alone(groups, max_iter, progress) if learn is None and type(fixed) is tuple and not fixed else None
    if found and found.converged:
        parameters, level, count = found[:3]

        def errors() -> tuple[Floats, Floats]:
            return Ascent(
                Differenced(posed(), found.search), parameters, level, count, Progress("", show=False)
            ).errors()

        described: Any = lambda: posed().described(parameters)  # noqa: E731
        return MLEFit(level, True, parameters, count, described, errors)
    problem = posed()
    surface = next((kind for kind in (Differenced, Banded) if kind.suits(problem)), FreeSystems)(problem)
    with surface.searching(progress) as bar:
        start = Start(surface)
        start.adapt()
        if found and start.offer(found.parameters):
            rivals, max_iter = [], max_iter - found.iterations
        else:
            rivals = list(start.rivals())
        first, *others = sorted([start, *rivals], key=lambda start: -start.level)
        ascent = Ascent(surface, first.parameters, first.level, surface.count, bar)
        converged = ascent.run(max_iter, others=[(other.parameters, other.level) for other in others])
    described = partial(problem.described, ascent.parameters)
    return MLEFit(ascent.level, converged, ascent.parameters, ascent.count, described, ascent.errors)


def fit_mle(
    build: Callable[[Floats], Built],
    start: ArrayLike | Mapping[str, float],
    y: Data | None = None,
    *,
    max_iter: int = 1000,
    progress: bool = True,
) -> MLEFit[Built]:
    """Maximise a likelihood over the parameters of `build`, by a local search from `start`.

    Parameters that `build` refuses with a `ValueError`, such as a negative variance, count as impossible. The search
    is quickest when there are none: take variances as exponentials or squares.

    Args:
        build: From a vector of parameters to a system, or a dict of them; or, with no y, to a `FactorGraph`, whose
            `log_evidence` is maximised.
        start: Where to start. A dict or a pandas Series also names the parameters.
        y: One series or many, as for `fit`.
        max_iter: The most iterations to run. See `converged` in the result.
        progress: Whether slow work shows a bar.

    Returns:
        What `build` makes of the estimates, with their standard errors, AIC and BIC.

    Examples:
        >>> from gaussgm.templates import local_level
        >>> fitted = fit_mle(lambda p: local_level(0, observation_cov=p[0] ** 2), {"sd": 1}, [1, 2, 3])
        >>> fitted.names, fitted.parameters.round(4)
        (['sd'], array([1.]))
    """
    if not callable(build):
        raise ModelError(f"build is a {type(build).__name__}; expected a function. To fit a system itself, use fit")
    given: Any = start
    named = isinstance(start, Mapping) or checks.is_pandas(start)
    first = checks.as_vector(list(start.values()) if isinstance(start, Mapping) else start, "start")
    if not len(first):
        raise ModelError("there is nothing to fit: start is empty")
    names = [str(name) for name in dict(given)] if named else [f"p[{i}]" for i in range(len(first))]
    max_iter, builder = checks.as_count(max_iter, "max_iter", 1), build
    with np.errstate(all="ignore"):
        surface = BuiltGraphs(builder, first) if y is None else BuiltSystems(builder, first, y)  # type: ignore[arg-type]
    with surface.searching(progress) as bar:
        ascent = Ascent(surface, first, surface.value(first), surface.count, bar)
        converged = ascent.run(max_iter)
        if isinstance(surface, BuiltSystems) and is_rounding(ascent.level, ascent.count, surface.groups):
            converged = False  # only double precision ended the climb
        # Now, and not on first use: what `build` returns may change once this call has ended.
        errors = ascent.errors()
    model = build(ascent.parameters.copy())
    return MLEFit(ascent.level, converged, ascent.parameters, ascent.count, lambda: (model, names), lambda: errors)
