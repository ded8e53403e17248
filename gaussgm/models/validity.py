"""Solving a model, with failures reported in the user's labels."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import GaussGMError, ModelError, NotPositiveDefiniteError
from gaussgm.models.information import Information, Posed
from gaussgm.sparse import solving
from gaussgm.sparse.constraints import Contradiction
from gaussgm.sparse.definiteness import NotDefinite
from gaussgm.sparse.plan import Job
from gaussgm.sparse.posterior import Posterior
from gaussgm.sparse.stiff import OutOfReach

# A marginal with up to this many rows costs little to solve, beside making it.
CHECKED_ROWS = 10_000


def in_labels(failure: NotDefinite, model: Posed) -> NotPositiveDefiniteError:
    labels = model.nodes.labels_at(np.unique(model.nodes.owner[failure.rows]))
    if failure.singular or model.problem.semidefinite:
        cause = f"J is singular: nothing determines {checks.listing(labels)}. Add a prior or a measurement that does"
    else:
        cause = (
            f"J is indefinite along {checks.listing(labels)}, so the model is not a distribution. "
            "Check the signs, raise the diagonal there or weaken those edges. "
            "To solve J x = h all the same, use gabp(model, allow_indefinite=True)"
        )
    return NotPositiveDefiniteError(cause, labels)


def contradiction(names: Sequence[Hashable]) -> ModelError:
    listed = checks.listing(names)
    cause = f"factors {listed} contradict each other" if len(names) > 1 else f"factor {listed} contradicts itself"
    return ModelError(
        f"the exact {cause}: no values meet every row that has no noise. Check the values, or allow some noise"
    )


def out_of_range(what: str) -> ModelError:
    return ModelError(f"{what} overflow float64; rescale the model")


def require_in_range(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        raise out_of_range(what)
    return values


def solved(model: Posed, job: Job | None = None) -> Posterior:
    """The model's posterior, from whichever form of it keeps the digits."""
    try:
        posterior = solving.solve(model.problem, job, model.J if isinstance(model, Information) else None)
    except NotDefinite as failure:
        raise in_labels(failure, model) from None
    except Contradiction as failure:
        raise contradiction(model.names_of_rows(failure.rows)) from None
    except OutOfReach:
        raise ModelError(
            "the model's variances overflow float64, or are too far apart to solve it accurately: their ratio is over "
            "1e45. Leave out a prior that is meant to say nothing, and give cov=0 to a factor that is meant to be exact"
        ) from None
    require_in_range(posterior.mean, "the means")
    return posterior


def solved_if_valid(model: Posed, workers: int | None = None) -> Posterior | None:
    """For operations that an invalid model allows, but that keep more digits if they know the mean."""
    try:
        return solved(model, Job(workers=workers, progress=False))
    except GaussGMError:
        return None


def _failure(model: Posed) -> NotDefinite | None:
    try:
        with suppress(Contradiction, OutOfReach, ModelError):
            solving.solve(model.problem, Job(progress=False))
    except NotDefinite as failure:
        return failure
    return None


def only_looks_indefinite(marginal: Posed, whole: Posed) -> bool:
    """Whether it is the marginal of a singular model, which it no longer shows.

    It has the rounding of all that was eliminated, and that may be far larger than its own entries.
    """
    if marginal.nodes.size > CHECKED_ROWS or marginal.problem.potential is None:
        return False
    if (failure := _failure(marginal)) is None or failure.singular:
        return False
    return whole.problem.semidefinite or ((failure := _failure(whole)) is not None and failure.singular)
