"""Whether a model is a distribution, found without factoring anything larger than a node."""

import numpy as np

from gaussgm.core import checks
from gaussgm.core.tolerances import SEMIDEFINITE_TOLERANCE
from gaussgm.engines.sweeps import SweepSolver
from gaussgm.models.information import Information
from gaussgm.models.validity import in_labels
from gaussgm.sparse import definiteness, patterns

# Up to this many rows, eigenvalues are quicker than conjugate gradients.
DENSE_TEST_SIZE = 64


def plainly_definite(model: Information) -> bool:
    """Whether a cheap test shows that J is definite."""
    if any(patterns.diagonally_dominant(model.J, scale) for scale in (np.ones(model.nodes.size), model.scale)):
        return True
    if model.nodes.size > DENSE_TEST_SIZE:
        return False
    return bool(np.linalg.eigvalsh(checks.unit_diagonal(model.J.toarray())[0])[0] > SEMIDEFINITE_TOLERANCE)


def require_definite(model: Information, workers: int | None = None, progress: bool = True) -> None:
    """Raise `NotPositiveDefiniteError` unless J is definite."""
    try:
        definiteness.require_positive_diagonal(model.J, model.diagonal)
        if not plainly_definite(model):
            SweepSolver(model, workers, progress).prove_definite()
    except definiteness.NotDefinite as failure:
        raise in_labels(failure, model.nodes) from None
