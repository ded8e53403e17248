"""Pictures in Matplotlib (the `plot` extra), without Graphviz. Each function takes and returns `ax`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gaussgm.analysis.pruning import PruningStep
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.drawing import layout
from gaussgm.drawing.axes import axes, band, legend, time_axis
from gaussgm.drawing.scene import INK, MARK, NEUTRAL, Scene, scene_of
from gaussgm.engines.bp.results import IterativeMarginals
from gaussgm.engines.marginals import Marginals
from gaussgm.kalman.trajectory import Trajectory

__all__ = ["convergence", "graph", "marginals", "trajectory", "tree"]

NAMED_TICKS = 40


def _show(scene: Scene, positions: Floats, ax: Any) -> Any:
    low, high = (positions.min(0) - 0.9, positions.max(0) + 0.9) if len(positions) else (np.zeros(2), np.ones(2))
    longest = scene.longest_text
    ax = axes(ax, tuple(np.clip((high - low) * max(0.65, 0.11 * longest), 2, 16)))
    from matplotlib.patches import FancyBboxPatch

    points_per_unit = (ax.get_window_extent().size * 72 / ax.figure.dpi / (high - low)).min()
    font = float(np.clip(points_per_unit / max(2.4, 0.6 * longest + 1), 3, 11))
    for text, members in scene.boxes:
        corner, size = positions[members].min(0), np.ptp(positions[members], axis=0)
        ax.add_patch(
            FancyBboxPatch(
                corner, size[0], size[1], boxstyle="round,pad=0.45,rounding_size=0.2", fill=False, color=NEUTRAL
            )
        )
        above = positions[members, 1].mean() >= positions[:, 1].mean()  # the outer side, where no edges run
        place = corner[0] - 0.4, corner[1] + (size[1] + 0.5 if above else -0.5)
        ax.text(*place, text, color=NEUTRAL, size=font, va="bottom" if above else "top", parse_math=False)
    for link in scene.links:
        ends = positions[[link.first, link.second]].T
        ax.plot(
            *ends, color=link.colour, linewidth=link.width * font / 11, linestyle="--" if link.dashed else "-", zorder=1
        )
    for vertex, position in zip(scene.vertices, positions):
        factor, marked = vertex.role == "factor", vertex.role in ("parent", "removed")
        box = {
            "boxstyle": "square,pad=0.2" if factor else "circle,pad=0.3" if len(vertex.text) <= 2 else "round,pad=0.4",
            "facecolor": vertex.fill,
            "edgecolor": MARK if marked else INK,
            "linewidth": {"parent": 2.5, "removed": 1.5}.get(vertex.role, 0.8),
            "linestyle": "--" if vertex.role == "removed" else "-",
        }
        style = {"color": "white" if factor else INK, "size": font * (0.7 if factor else 1), "bbox": box}
        ax.text(*position, vertex.text, ha="center", va="center", parse_math=False, **style)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    return ax


def graph(
    model: Any,
    ax: Any = None,
    *,
    clusters: Any = None,
    around: Any = None,
    hops: int = 2,
    pos: Mapping[Any, Any] | None = None,
) -> Any:
    """Draw a graph or a factor graph, with the options and colours of `to_pydot`.

    `pos` gives every label, and every factor's name, an (x, y); neighbours look best about 1 apart.
    """
    scene = scene_of(model, clusters, around, hops)
    if pos is None:
        return _show(scene, layout.positions_for(scene), ax)
    return _show(scene, np.array([checks.as_vector(pos[v.label], f"pos[{v.label!r}]", 2) for v in scene.vertices]), ax)


def tree(x: ComputationTree | PruningStep, ax: Any = None) -> Any:
    """Draw a computation tree, or one of its pruning steps, in layers."""
    if not isinstance(x, ComputationTree | PruningStep):
        raise ModelError(
            f"x is a {type(x).__name__}; expected a result of computation_tree, or one of its pruning steps"
        )
    return graph(x, ax)


def _named(results: Any, kind: type, expected: str) -> dict[Any, Any]:
    named = results if isinstance(results, dict) else {None: results}
    if not named or not all(isinstance(result, kind) for result in named.values()):
        raise ModelError(f"expected {expected}, or a dict from names to such results")
    return named


def convergence(results: Any, ax: Any = None) -> Any:
    """The residual by iteration, on a log scale, for one result or a dict of them.

    For one result, the change in the precisions is drawn too.
    """
    named, ax = _named(results, IterativeMarginals, "the result of an iterative engine"), axes(ax)
    curves = {name: result.history.residual for name, result in named.items()}
    if list(named) == [None]:
        curves = {"residual": results.history.residual, "change in precision": results.history.precision_change}
    lines = [
        ax.plot(np.arange(len(values)) + 1, np.where(values > 0, values, np.nan), ".-")[0] for values in curves.values()
    ]
    ax.set(xlabel="iteration", ylabel="" if list(named) == [None] else "residual")
    if any((values > 0).any() for values in curves.values()):
        ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    legend(ax, lines, list(curves))
    return ax


def marginals(results: Any, ax: Any = None, *, width: float = 2.0) -> Any:
    """Each component's mean, with `width` standard deviations either side, for one result or a dict of them."""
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
    states: Trajectory, ax: Any = None, *, component: int | tuple[int, int] = 0, y: Any = None, width: float = 2.0
) -> Any:
    """Filtered, smoothed or forecast values, with `width` standard deviations around them.

    Args:
        states: A result of `kalman_filter` or `kalman_smoother`, or a part of a forecast.
        ax: Where to draw.
        component: One, to draw against time; or two, to draw a path in the plane with ellipses.
        y: Observations to show as dots: a value, or a pair, for each step.
        width: In standard deviations.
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
    angles = np.linspace(0, 2 * np.pi, 60)
    for t in range(0, len(mean), 1 + len(mean) // 40):
        values, vectors = np.linalg.eigh(cov[t])
        outline = mean[t, :, None] + width * (vectors * np.sqrt(values.clip(0))) @ [np.cos(angles), np.sin(angles)]
        ax.fill(*outline, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set_aspect("equal", "datalim")
    return ax
