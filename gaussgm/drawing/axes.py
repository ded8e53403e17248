"""What the Matplotlib pictures share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import GaussGMError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise GaussGMError("gaussgm.plot needs Matplotlib: pip install matplotlib") from None
    return pyplot


def axes(ax: "Axes | None", size: tuple[float, float] = (6.4, 3.6)) -> "Axes":
    """The user's axes, or new ones of this size in inches."""
    return pyplot().subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def legend(ax: Any, handles: list[Any], names: list[Any]) -> None:
    if names != [None]:
        # Set afterwards, as a legend hides a name that starts with an underscore.
        for text, name in zip(ax.legend(handles, ["name"] * len(names)).get_texts(), names):
            text.set(text=str(name), parse_math=False)


def band(ax: Any, x: Any, mean: Floats, spread: Floats) -> Any:
    mean = np.where(np.isfinite(spread), mean, np.nan)
    (line,) = ax.plot(x, mean)
    ax.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.25, linewidth=0)
    return line


def time_axis(ax: Any, index: Any) -> Any:
    """Where each step goes. Labels that are neither numbers nor dates go by position, and name the ticks."""
    if isinstance(index, range):
        return index
    if hasattr(index, "to_timestamp"):
        return index.to_timestamp()
    if index.dtype.kind == "m":
        ax.set_xlabel("seconds")
        return index.total_seconds().to_numpy()
    if index.dtype.kind == "M" or index.inferred_type in ("date", "datetime"):
        return index
    if index.dtype.kind in "iuf":
        return index.to_numpy(float)

    def name(step: float, _: Any) -> str:
        label = index[int(step)] if step % 1 == 0 and 0 <= step < len(index) else ""
        text = ", ".join(map(str, label if isinstance(label, tuple) else [label])).replace(" 00:00:00", "")
        return display.printable(text).replace("$", r"\$")

    ax.locator_params("x", integer=True, nbins=6)
    ax.xaxis.set_major_formatter(name)
    return range(len(index))
