"""Whether J is definite, and far enough from singular for message passing. Nothing larger than a node is factored.

The measure is the least eigenvalue of J once its diagonal is scaled to 1, here called its curvature. Rounding J's
entries changes a variance by about EPSILON / curvature, relatively.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from gaussgm.clustering.partition import Partition
from gaussgm.core import checks
from gaussgm.core.errors import ConvergenceError, ModelError
from gaussgm.core.tolerances import EPSILON, SEMIDEFINITE_TOLERANCE
from gaussgm.engines.sweeps import USE_EXACT, SweepSolver
from gaussgm.models.information import Information
from gaussgm.models.validity import in_labels, solved
from gaussgm.sparse import definiteness, patterns
from gaussgm.sparse.plan import Job

# Up to this many rows, eigenvalues are quicker than conjugate gradients.
DENSE_TEST_SIZE = 64
# Below this, rounding could move a variance by a thousandth.
LEAST_CURVATURE = 1000 * EPSILON
TOO_STIFF = "too stiff for message passing: its J has rounded away the vaguest information"


def _plain_curvature(model: Information) -> float:
    """A lower bound from a cheap test, which is not positive if the test shows nothing."""
    for scale in (np.ones(model.nodes.size), model.scale):
        if (margin := 1 - patterns.dominance(model.J, scale)) > SEMIDEFINITE_TOLERANCE:
            return margin
    if model.nodes.size > DENSE_TEST_SIZE:
        return 0.0
    return float(np.linalg.eigvalsh(checks.unit_diagonal(model.J.toarray())[0])[0])


@contextmanager
def judging(model: Information, original: Information) -> Iterator[None]:
    """Turn a failure of `model`'s J into the right error about the `original`, which it may be a clustering of."""
    try:
        yield
    except definiteness.NotDefinite as failure:
        if isinstance(model.nodes, Partition):
            failure = definiteness.NotDefinite(model.nodes.original_rows[failure.rows], singular=failure.singular)
        if not (failure.singular and len(original.problem.z)):
            raise in_labels(failure, original) from None
    else:
        return
    # Summing the factors into J can make it singular. Only their own rows tell whether the model is.
    verdict = "either singular or"
    with suppress(ModelError):  # too large to factor
        solved(original, Job(progress=False))
        verdict = "valid, but"
    raise ConvergenceError(f"the model is {verdict} {TOO_STIFF}", advice=USE_EXACT)


def curvature_of(
    model: Information, workers: int | None = None, progress: bool = True, solver: SweepSolver | None = None
) -> float:
    """A lower bound, or an estimate by inverse iteration. Call it while `judging`."""
    definiteness.require_positive_diagonal(model.J, model.diagonal)
    curvature = _plain_curvature(model)
    if curvature <= SEMIDEFINITE_TOLERANCE:
        curvature = (solver or SweepSolver(model, workers, progress)).least_curvature()
    if curvature < LEAST_CURVATURE:
        raise ConvergenceError(f"the model is valid, but {TOO_STIFF}", advice=USE_EXACT)
    return curvature


def require_definite(model: Information, workers: int | None = None, progress: bool = True) -> float:
    """The curvature of J.

    Raises:
        NotPositiveDefiniteError: If the model is singular or indefinite.
        ConvergenceError: If it is too stiff.
    """
    with judging(model, model):
        return curvature_of(model, workers, progress)
