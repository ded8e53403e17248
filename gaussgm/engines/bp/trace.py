"""The first iterates of belief propagation, as tables."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.calls import gabp_steps
from gaussgm.engines.bp.clustered import ClusteredMarginals
from gaussgm.engines.bp.options import RunOptions, require_known
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.models.information import Model

if TYPE_CHECKING:
    import pandas

Iterate = BeliefMarginals | ClusteredMarginals
SHOWN_NODES = 6


def _by_iteration(tables: list["pandas.DataFrame"]) -> "pandas.DataFrame":
    """Tables with one index, stacked. `pandas.concat` with keys would take labels that are tuples for levels."""
    import pandas

    first, count = tables[0].index, len(tables)
    levels, codes = [first], [np.arange(len(first))]
    if isinstance(first, pandas.MultiIndex):
        levels, codes = list(first.levels), list(first.codes)
    index = pandas.MultiIndex(
        [pandas.RangeIndex(count), *levels],
        [np.repeat(np.arange(count), len(first)), *(np.tile(code, count) for code in codes)],
        names=["iteration", *first.names],
    )
    return pandas.concat(tables, ignore_index=True).set_axis(index)


class Trace(Sequence[Iterate], display.Tabulated):
    """The result of `trace`. `trace[n]` is iterate n, as `gabp_steps` gives it."""

    def __init__(self, iterates: list[Iterate]) -> None:
        self._iterates = iterates

    def __len__(self) -> int:
        return len(self._iterates)

    @overload
    def __getitem__(self, k: int) -> Iterate: ...

    @overload
    def __getitem__(self, k: slice) -> list[Iterate]: ...

    def __getitem__(self, k: int | slice) -> Iterate | list[Iterate]:
        return self._iterates[k]

    @property
    def beliefs(self) -> "pandas.DataFrame":
        """Each iterate's `to_frame()`, with the iteration as the first level of the index."""
        return _by_iteration([iterate.to_frame() for iterate in self])

    @property
    def messages(self) -> "pandas.DataFrame":
        """Each iterate's `messages.to_frame()`, likewise."""
        return _by_iteration([iterate.messages.to_frame() for iterate in self])

    def _headline(self) -> str:
        return f"Means (variances) of iterates 0 to {len(self) - 1}"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        nodes = self[0]._nodes
        shown = range(min(nodes.size, SHOWN_NODES))
        rows = [
            [str(k), *(f"{iterate.mean[row]:.5g} ({iterate.var[row]:.5g})" for row in shown)]
            for k, iterate in enumerate(self[: display.TABLE_ROWS])
        ]
        return ["iteration", *map(nodes.describe_row, shown)], rows

    def __repr__(self) -> str:
        cut = len(self) > display.TABLE_ROWS or self[0]._nodes.size > SHOWN_NODES
        return f"{self._headline()}\n{display.text_table(*self._table())}" + "\nand more in .beliefs" * cut


def trace(model: Model, iterations: int, clusters: Clusters | None = None, **options: Unpack[RunOptions]) -> Trace:
    """Run belief propagation for some iterations, and keep them all. The options are those of `gabp_steps`.

    Returns:
        Iterates 0 to `iterations`, with the pandas tables `beliefs` and `messages`.

    Examples:
        >>> import gaussgm as gm
        >>> beliefs = gm.trace(gm.templates.cycle(3, 0.25, h=1), 2).beliefs
        >>> beliefs["mean"].xs(0, level="node").round(3).tolist()
        [1.0, 1.714, 1.923]
    """
    require_known(options, RunOptions, "trace")
    return Trace(list(islice(gabp_steps(model, clusters, **options), checks.as_count(iterations, "iterations") + 1)))
