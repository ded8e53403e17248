"""Fitting by EM, which is sure-footed far from a maximum, and finishing by the optimiser, which is quick near one."""

from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, read_only
from gaussgm.core.errors import ModelError
from gaussgm.learning.ascent import Ascent
from gaussgm.learning.em_step import Expectation
from gaussgm.learning.free_systems import FreeSystems, Problem
from gaussgm.learning.freedom import Learn
from gaussgm.learning.results import EMFit
from gaussgm.learning.series import Data, SomeSystems, grouped
from gaussgm.learning.starts import Start
from gaussgm.learning.surface import IMPOSSIBLE
from gaussgm.runtime import Progress

# A start whose innovations' variance is out by more than this factor is first brought to the scale of the data.
WORST_MISFIT = 1e3
# After its first iterations, EM is crawling once it gains less than this for each parameter.
FIRST_ITERATIONS, CRAWL = 10, 0.01


def _iterate(
    surface: FreeSystems, start: Floats, history: list[float], max_iter: int, least: float, bar: Progress
) -> Floats:
    """EM's own iterations. A step that loses, as one that ignores a stationary start may, ends them."""
    if len(history) > max_iter:
        return start
    expectation = Expectation(surface, start)
    while len(history) <= max_iter:
        try:
            following = Expectation(surface, expectation.maximised())
        except IMPOSSIBLE:
            break
        if not (gain := following.level - history[-1]) > least:
            break
        expectation = following
        history.append(following.level)
        bar.advance()
        if len(history) > FIRST_ITERATIONS and (gain < CRAWL * len(start) or 2 * len(history) > max_iter):
            break
    return expectation.parameters


def fit_em(
    system: SomeSystems,
    y: Data,
    learn: Learn = ("process_cov", "observation_cov"),
    *,
    tol: float = 1e-9,
    max_iter: int = 1000,
    progress: bool = True,
) -> EMFit[SomeSystems]:
    """Fit some of a system's keywords by expectation-maximisation. The likelihood never falls.

    Once EM has slowed to a crawl, quasi-Newton steps finish the climb.

    Args:
        system: Where to start, and the values of everything else. A variance that starts at zero stays there.
        y: One series, which may have gaps; or many, which share the parameters.
        learn: Any of transition, control, transition_offset, process_cov, observation, observation_offset,
            observation_cov, initial_mean and initial_cov, each constant in time. A list learns them in full. A dict
            gives each "full", "diagonal", "scalar" or a boolean mask of its free entries.
        tol: EM hands over at once if an iteration gains less than this, per observed number.
        max_iter: The most iterations to run, of both kinds. See `converged` in the result.
        progress: Whether slow work shows a bar.

    Returns:
        The fitted `system`, and the log-likelihood after each iteration.

    Examples:
        >>> from gaussgm.templates import local_level
        >>> fitted = fit_em(local_level(0, observation_cov=1), [0, 2, 4, 6], learn=["transition_offset"])
        >>> fitted.system.transition_offset.round(6)
        array([2.])
    """
    max_iter, tol = checks.as_count(max_iter, "max_iter"), checks.as_number(tol, "tol", 0)
    if learn is None:
        raise ModelError("learn is None; expected a list or a dict of keywords")
    surface = FreeSystems(problem := Problem(system, grouped(system, y), learn, (), templates=False))
    with surface.searching(progress) as bar:
        start = Start(surface)
        history = [start.level]
        if max_iter and not 1 / WORST_MISFIT < start.misfit < WORST_MISFIT:
            start.adapt()
            history += [start.level] * (start.level > history[0])
        parameters = _iterate(surface, start.parameters, history, max_iter, tol * surface.seen, bar)
        converged = False
        if len(history) <= max_iter:
            ascent = Ascent(surface, parameters, history[-1], surface.count, bar)
            converged = ascent.run(max_iter + 1 - len(history))
            parameters, history = ascent.parameters, history + ascent.history
    fitted: Any = problem.fitted(parameters)
    return EMFit(fitted, history[-1], converged, read_only(np.array(history)))
