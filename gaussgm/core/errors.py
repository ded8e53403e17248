"""The exceptions that gaussgm raises."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np


class GaussGMError(Exception):
    """Base class of every gaussgm error."""


class ModelError(GaussGMError, ValueError):
    """A model, an argument or a file is malformed."""


class NotPositiveDefiniteError(GaussGMError, np.linalg.LinAlgError):
    """A matrix that must be positive definite is singular or indefinite.

    Attributes:
        nodes: The labels of the nodes in the offending direction.
    """

    def __init__(self, message: str, nodes: Iterable[Hashable] = ()) -> None:
        super().__init__(message)
        self.nodes = list(nodes)


class ConvergenceError(GaussGMError):
    """An iteration failed to converge.

    Attributes:
        result: The last iterate.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
