"""Factoring a model's J, with failures reported in the user's labels."""

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.sparse.cholesky import Cholesky
from gaussgm.sparse.definiteness import NotDefinite, factor_and_solve


def in_labels(failure: NotDefinite, nodes: Nodes) -> NotPositiveDefiniteError:
    labels = nodes.labels_at(np.unique(nodes.owner[failure.rows]))
    if failure.singular:
        cause = f"J is singular: nothing determines {checks.listing(labels)}. Add a prior or a measurement that does"
    else:
        cause = (
            f"J is indefinite along {checks.listing(labels)}, so the model is not a distribution. "
            "Check the signs, raise the diagonal there or weaken those edges. "
            "To solve J x = h all the same, use gabp(model, allow_indefinite=True)"
        )
    return NotPositiveDefiniteError(cause, labels)


def require_in_range(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        raise ModelError(f"{what} overflow float64; rescale the model")
    return values


def factorise(
    model: Information, matrix: Sparse | None = None, workers: int | None = None, progress: bool = True
) -> tuple[Cholesky, Floats]:
    """The factor and the mean. `matrix` is J with extra stored zeros, if any."""
    try:
        factor, mean = factor_and_solve(
            model.J if matrix is None else matrix, model.diagonal, model.h, workers, progress
        )
    except NotDefinite as failure:
        raise in_labels(failure, model.nodes) from None
    return factor, require_in_range(mean, "the means")
