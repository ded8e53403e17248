"""Pictures in Matplotlib (the `plot` extra), without Graphviz. Each function takes and returns `ax`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gaussgm.analysis.pruning import PruningStep
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike, Clusters, Label, Values
from gaussgm.drawing.axes import axes, band, legend, pyplot, time_axis
from gaussgm.drawing.geometry import geometry_of
from gaussgm.drawing.marks import NEUTRAL
from gaussgm.drawing.options import Colors, Drawable, EdgeLabels, scene_of
from gaussgm.drawing.series import components, diagnostics
from gaussgm.engines.bp.results import IterativeMarginals
from gaussgm.engines.marginals import Marginals
from gaussgm.gaussian import Gaussian
from gaussgm.kalman.trajectory import Trajectory

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["components", "convergence", "diagnostics", "ellipse", "graph", "marginals", "trajectory", "tree"]

NAMED_TICKS = 40


def graph(
    model: Drawable,
    ax: "Axes | None" = None,
    *,
    clusters: Clusters | None = None,
    around: Label = None,
    hops: int = 2,
    pos: Values | None = None,
    edge_labels: EdgeLabels = None,
    colors: Colors = None,
) -> "Axes":
    """Draw a graph, a factor graph or an engine's result, with the options and marks of `to_pydot`.

    Returns:
        The axes. Their data coordinates are those of `pos`.
    """
    scene = scene_of(model, clusters, around, hops, edge_labels, colors)
    pyplot()
    from gaussgm.drawing import canvas

    return cast("Axes", canvas.show(scene, geometry_of(scene, pos), ax))


def tree(x: ComputationTree | PruningStep, ax: "Axes | None" = None, *, edge_labels: EdgeLabels = None) -> "Axes":
    """Draw a computation tree, or one of its pruning steps, in layers.

    Returns:
        The axes.
    """
    if not isinstance(x, ComputationTree | PruningStep):
        raise ModelError(
            f"x is a {type(x).__name__}; expected a result of computation_tree, or one of its pruning steps"
        )
    return graph(x, ax, edge_labels=edge_labels)


def _outline(mean: Floats, cov: Floats, width: float) -> Floats:
    """The points at this Mahalanobis distance. In standard units they are (cos t, cos(t - a)), where cos a = r."""
    angles, std = np.linspace(0, 2 * np.pi, 121), np.sqrt(np.diag(cov))
    lag = np.arccos(np.clip(cov[0, 1] / std[0] / std[1], -1, 1)) if std.all() else 0
    return np.asarray(mean[:, None] + width * std[:, None] * np.cos([angles, angles - lag]))


def ellipse(
    gaussian: Gaussian,
    ax: "Axes | None" = None,
    *,
    components: tuple[int, int] = (0, 1),
    width: float | Sequence[float] = 2.0,
    **style: object,
) -> "Axes":
    """A contour of the density of two components, with a dot at their mean.

    Args:
        gaussian: It may be singular, and is then a line or a point.
        ax: Where to draw.
        components: Which to draw across and up.
        width: The contour's distance from the mean, in standard deviations; or several. It holds 1 - exp(-width² / 2)
            of the probability: 86% at 2, and 95% at 2.45.
        **style: For the contour's line, such as `color` or `label`.

    Returns:
        The axes.
    """
    if not isinstance(gaussian, Gaussian):
        raise ModelError(f"gaussian is a {type(gaussian).__name__}; expected a Gaussian, such as result.joint([a, b])")
    if gaussian.dim < 2 or np.shape(components) != (2,):
        raise ModelError(f"an ellipse needs two components; this has {gaussian.dim}, and components is {components!r}")
    plane, widths = gaussian.marginal(list(components)), checks.as_vector(width, "width")
    if not np.isfinite(plane.cov).all() or not len(widths) or widths.min() <= 0:
        raise ModelError("an ellipse needs finite variances and a positive width")
    ax, look = axes(ax, (4.4, 4)), dict[str, Any](style)
    for distance in widths:
        outline = _outline(plane.mean, plane.cov, distance)
        (line,) = ax.plot(*outline, **look)
        ax.fill(*outline, color=line.get_color(), alpha=0.1, linewidth=0)
        look = {key: value for key, value in look.items() if key not in ("label", "c")} | {"color": line.get_color()}
    ax.scatter(plane.mean[0], plane.mean[1], color=line.get_color(), s=12)
    return ax


def _named(results: Any, kind: type, expected: str) -> dict[Any, Any]:
    named = results if isinstance(results, dict) else {None: results}
    if not named or not all(isinstance(result, kind) for result in named.values()):
        raise ModelError(f"expected {expected}, or a dict from names to such results")
    return named


def convergence(results: IterativeMarginals | Mapping[Any, IterativeMarginals], ax: "Axes | None" = None) -> "Axes":
    """The residual by iteration, on a log scale, for one result or a dict of them.

    For one result, the change in the precisions is drawn too.

    Returns:
        The axes.
    """
    named, ax = _named(results, IterativeMarginals, "the result of an iterative engine"), axes(ax)
    curves = {name: result.history.residual for name, result in named.items()}
    if list(named) == [None]:
        curves = dict(zip(("residual", "change in precision"), named[None].history))
    lines = [
        ax.plot(np.arange(len(values)) + 1, np.where(values > 0, values, np.nan), ".-")[0] for values in curves.values()
    ]
    ax.set(xlabel="iteration", ylabel="" if list(named) == [None] else "residual")
    if any((values > 0).any() for values in curves.values()):
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    legend(ax, lines, list(curves))
    return ax


def marginals(results: Marginals | Mapping[Any, Marginals], ax: "Axes | None" = None, *, width: float = 2.0) -> "Axes":
    """Each component's mean, with `width` standard deviations either side, for one result or a dict of them.

    Returns:
        The axes.
    """
    named, ax = _named(results, Marginals, "the result of an engine"), axes(ax)
    nodes, handles = next(iter(named.values()))._nodes, []
    if any(list(result) != list(nodes.labels) or len(result.mean) != nodes.size for result in named.values()):
        raise ModelError("the results have different nodes; expected results for the same model")
    x = np.arange(nodes.size)
    for k, result in enumerate(named.values()):
        if nodes.size <= NAMED_TICKS:
            shift = 0.5 * (k - (len(named) - 1) / 2) / len(named)
            handles.append(ax.errorbar(x + shift, result.mean, width * result.std, fmt="o", capsize=3))
        else:
            handles.append(band(ax, x, result.mean, width * result.std))
    if nodes.size <= NAMED_TICKS:
        pairs = zip(display.label_texts(nodes.labels), nodes.dims.tolist())
        texts = [display.printable(text) + (f"[{k}]" if dim > 1 else "") for text, dim in pairs for k in range(dim)]
        ax.set_xticks(x, texts, parse_math=False, rotation=90 if sum(map(len, texts)) > 60 else 0)
    ax.set(xlabel="node" if nodes.size <= NAMED_TICKS else "component", ylabel=f"mean ± {width:g} sd")
    legend(ax, handles, list(named))
    return ax


def trajectory(
    states: Trajectory,
    ax: "Axes | None" = None,
    *,
    component: int | tuple[int, int] = 0,
    y: ArrayLike | None = None,
    width: float = 2.0,
) -> "Axes":
    """Filtered, smoothed or forecast values, with `width` standard deviations around them.

    Args:
        states: A result of `kalman_filter` or `kalman_smoother`, or a part of a forecast.
        ax: Where to draw.
        component: One, to draw against time; or two, to draw a path in the plane with ellipses.
        y: Observations to show as dots: a value, or a pair, for each step.
        width: In standard deviations.

    Returns:
        The axes.
    """
    if not isinstance(states, Trajectory):
        raise ModelError(
            f"states is a {type(states).__name__}; expected a Kalman result, or .states or .observations of a forecast"
        )
    chosen, ax = np.atleast_1d(component), axes(ax)
    if len(chosen) not in (1, 2) or chosen.dtype.kind != "i" or np.abs(chosen + 0.5).max() > states.mean.shape[1]:
        raise ModelError(f"component is {component!r}; expected one or two numbers below {states.mean.shape[1]}")
    times = time_axis(ax, states._times) if len(chosen) == 1 else None
    if y is not None:
        seen = checks.as_floats(y, "y")
        if seen.size != len(states) * len(chosen):
            raise ModelError(f"y has shape {seen.shape}; expected ({len(states)}, {len(chosen)})")
        ax.plot(*(seen.T if len(chosen) == 2 else (times, seen.ravel())), ".", color=NEUTRAL, markersize=3)
    if len(chosen) == 1:
        band(ax, times, states.mean[:, chosen[0]], width * states.std[:, chosen[0]])
        return ax
    known = np.isfinite(states.var[:, chosen]).all(1)
    mean, cov = states.mean[np.ix_(known, chosen)], states.cov[np.ix_(known, chosen, chosen)]
    (line,) = ax.plot(*mean.T)
    for t in range(0, len(mean), 1 + len(mean) // 40):
        ax.fill(*_outline(mean[t], cov[t], width), color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set_aspect("equal", "datalim")
    return ax
