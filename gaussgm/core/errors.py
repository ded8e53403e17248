"""The exceptions that gaussgm raises."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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


class Remedy(NamedTuple):
    """Something to try: a function of `gaussgm`, and its options. "clusters" is a size for `by_coupling`.

    "gabp_m" without that option means the clusters that were given.
    """

    call: str
    options: Mapping[str, Any] = {}
    note: str = ""


Spelling = Callable[[Remedy], str]


def as_call(remedy: Remedy) -> str:
    arguments = [
        f"clustering.by_coupling(model, {value})" if name == "clusters" else f"{name}={value!r}"
        for name, value in remedy.options.items()
    ]
    if remedy.call == "gabp_m" and "clusters" not in remedy.options:
        arguments.insert(0, "clusters")
    return f"{remedy.call}({', '.join(['model', *arguments])})"


def advised(text: str, advice: Sequence[Remedy], spell: Spelling = as_call) -> str:
    """The text, and then what to try."""
    choices = [spell(remedy) + f", which {remedy.note}" * bool(remedy.note) for remedy in advice]
    if len(choices) > 1:
        choices[-1] = f"or {choices[-1]}"
    return f"{text}. Try {'; '.join(choices)}" if choices else text


class ConvergenceError(GaussGMError):
    """An iteration failed to converge.

    Attributes:
        cause: What went wrong.
        result: The last iterate.
        advice: What to try, best first. Each has the name of a function as `call`, and its `options`.
    """

    def __init__(self, cause: str, result: Any = None, advice: Sequence[Remedy] = ()) -> None:
        super().__init__(advised(cause, advice))
        self.cause, self.result, self.advice = cause, result, tuple(advice)

    def worded(self, spell: Spelling) -> str:
        """The message, with each remedy as `spell` writes it."""
        return advised(self.cause, self.advice, spell)
