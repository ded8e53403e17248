"""`explore`: one HTML page that plays belief propagation beside its computation tree."""

import html
import json
from importlib import resources
from itertools import chain, islice
from string import Template
from typing import Unpack

import numpy as np

from gaussgm.analysis.diagnostics import Diagnosis, diagnose
from gaussgm.clustering.partition import Partition, clustered
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ConvergenceError, ModelError
from gaussgm.core.types import Clusters, FilePath, Label, Values
from gaussgm.drawing import scene as scenes
from gaussgm.drawing import wording
from gaussgm.drawing.explorer import picture
from gaussgm.drawing.explorer.record import Beliefs, Data, Messages
from gaussgm.drawing.results import network_of, with_messages
from gaussgm.engines.bp.calls import gabp_steps
from gaussgm.engines.bp.options import RunOptions, require_known
from gaussgm.engines.exact import exact
from gaussgm.files.atomic import replacing, suffix_of
from gaussgm.models.information import Information, Model

# Vertices are nodes and factors. Numbers are the entries of every message's J and h, over all the iterations.
MAX_VERTICES, MAX_LINKS, MAX_ITERATIONS, MAX_NUMBERS = 100, 200, 500, 100_000
SCRIPTS = ("elements.js", "graph.js", "unroll.js", "tree.js", "beliefs.js", "arithmetic.js", "controls.js")
NOTEBOOK_HEIGHT = 860  # pixels


class Page:
    """The result of `explore`. A notebook shows it.

    Attributes:
        html: The whole page.
    """

    def __init__(self, text: str) -> None:
        self.html = text

    def _repr_html_(self) -> str:
        # A frame keeps its names, styles and keys apart from the notebook's, and from those of another page.
        style = f"width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 0"
        source = html.escape(self.html)
        frame = 'title="Belief propagation" sandbox="allow-scripts" allow="fullscreen *"'
        return f'<div><iframe {frame} style="{style}" srcdoc="{source}"></iframe></div>'

    def __repr__(self) -> str:
        return "<Page: a notebook shows it; elsewhere, give explore() a path>"


def _assembled(data: Data) -> str:
    def read(name: str) -> str:
        return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

    # With no "<" in the data, no label can end its script element.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(read("page.html")).substitute(
        style=read("page.css"), script="\n".join(map(read, SCRIPTS)), data=text
    )


def _require_small(model: Information, around: Label, hops: int, iterations: int) -> None:
    part = "Explore part of it, with around=label (or --around)" if around is None else "Ask for fewer hops"

    def refuse(size: str, limit: str, remedy: str = part) -> ModelError:
        return ModelError(f"{size} are too many to explore; the limit is {limit}. {remedy}")

    if iterations > MAX_ITERATIONS:
        raise refuse(f"{iterations:,} iterations", str(MAX_ITERATIONS), "gaussgm.trace has no limit")
    if around is None and len(model.nodes) > MAX_VERTICES:
        raise refuse(f"{len(model.nodes):,} nodes", str(MAX_VERTICES))
    scene = scenes.model_scene(model, around, hops)
    if len(scene.vertices) > MAX_VERTICES or len(scene.links) > MAX_LINKS:
        raise refuse(
            f"{len(scene.vertices)} nodes and factors with {len(scene.links)} links", f"{MAX_VERTICES} with {MAX_LINKS}"
        )
    dims = [int(model.nodes.dims[model.nodes.position(vertex.label)]) for vertex in scene.vertices[: scene.node_count]]
    numbers = (iterations + 1) * sum(dims[end] * (dims[end] + 1) for end in scene.ends.ravel() if end < len(dims))
    if numbers > MAX_NUMBERS:
        raise refuse(
            f"{numbers:,} numbers", f"{MAX_NUMBERS:,}", "Ask for fewer iterations, or for part of it, with around="
        )
    if not dims:
        raise ModelError("the model has no nodes to explore")


def _exact_moments(model: Model, partition: Partition | None, workers: int | None) -> tuple[Floats, Floats]:
    """In the order of the supernodes, if there are any."""
    result = exact(model, workers=workers)
    rows = slice(None) if partition is None else partition.original_rows
    return result.mean[rows], result.var[rows]


def _verdict(report: Diagnosis) -> str:
    """Of the synchronous, undamped iteration. It follows a comma, or is capitalised."""
    if report.is_forest:
        return "every belief becomes exact, as there is no cycle."
    if not report.variances_converge:
        return "the variances do not settle." + " Supernodes, with clusters=, may repair that." * (
            report.variances_converge is False
        )
    rate = f"{report.mean_radius:.3g} each iteration"
    if report.damping == 0:
        return f"the means become exact, with errors multiplied by about {rate}. The variances stay approximate."
    repair = "No damping repairs that." if report.damping is None else f"damping={report.damping:g} repairs that."
    return f"the variances settle, but the means diverge: errors are multiplied by about {rate}. {repair}"


def _captions(model: Information, around: Label, options: RunOptions, verdict: str) -> Data:
    schedule, damping, init = options.get("schedule", "auto"), float(options.get("damping", 0)), options.get("init")
    schedule = "given" if not isinstance(schedule, str) else "synchronous" if schedule == "auto" else schedule
    merged, altered = isinstance(model.nodes, Partition), damping or schedule != "synchronous"
    facts = [display.counted(len(model.nodes), "supernode" if merged else "node")]
    facts += [f"shown near {wording.labels([around])[0]}"] * (around is not None)
    facts += [f"{schedule} schedule", *[f"damping {damping:g}"] * bool(damping)]
    facts += [] if init is None else ["from the priors" if isinstance(init, str) else "from given messages"]
    note = "The root's belief is its exact marginal in this tree"
    if damping:
        note = "Damping also mixes in shallower trees, so the root's belief is not its marginal in this one"
    elif init is None and model.factors is not None:
        note += ', with the variables beyond it held at 0. Textbooks start from init="priors" instead'
    elif not isinstance(init, str | None):
        note += ", with the starting messages at its leaves"
    return {
        "title": f"Gaussian belief propagation{' on supernodes' * merged}",
        "summary": " \u00b7 ".join(facts),
        "verdict": verdict
        and (f"Synchronous and undamped, {verdict}" if altered else verdict[0].upper() + verdict[1:]),
        "treeNote": f"{note}.",
        "damping": [wording.number(1 - damping, 6), wording.number(damping, 6)] if damping else None,
    }


def explore(
    model: Model,
    path: FilePath | None = None,
    *,
    root: Label = None,
    iterations: int = 10,
    clusters: Clusters | None = None,
    around: Label = None,
    hops: int = 2,
    pos: Values | None = None,
    **options: Unpack[RunOptions],
) -> Page:
    """A page on which to step through belief propagation. It needs no server, network or Graphviz.

    Messages move on the graph, each belief stands beside the exact marginal, and the root's computation tree grows
    alongside. Click a node to make it the root, or a message to see the arithmetic that made it. The numbers are those
    of `trace` with the same options. A run that diverges is shown for as long as it can go on.

    Args:
        model: A `GaussianGraph` or a `FactorGraph`. The part shown may have 100 nodes and factors, and 200 links.
        path: An .html file to write.
        root: The first root; by default `around`, or the first node.
        iterations: The last iterate to show, up to 500.
        clusters: Supernodes to pass messages between, as for `gabp_m`. `root` and `around` then name supernodes.
        around: Show only the part near this node. The messages are still those of the whole model.
        hops: How many edges away that part reaches.
        pos: An (x, y) for each node.
        **options: Those of `gabp_steps`, such as `damping=0.3` or `init="priors"`.

    Returns:
        The page, which a notebook shows.

    Examples:
        >>> from gaussgm import templates
        >>> explore(templates.cycle(4, 0.4, h=[1, 2, 3, 4]), root=2, iterations=6)
        <Page: a notebook shows it; elsewhere, give explore() a path>
    """
    require_known(options, RunOptions, "explore")
    if path is not None and suffix_of(path, ".html") not in (".html", ".htm"):
        raise ModelError(f"{path}: expected a name that ends in .html")
    iterations, hops = checks.as_count(iterations, "iterations"), checks.as_count(hops, "hops")
    information, partition = clustered(model, clusters)
    clusters = None if partition is None else partition.members()  # they may have been an iterator
    _require_small(information, around, hops, iterations)
    truth = _exact_moments(model, partition, options.get("workers"))
    iterates = filter(None, map(with_messages, gabp_steps(model, clusters, **options)))
    start = next(iterates)
    network = network_of(start, around, hops)
    shown, chosen = list(network.senders), around if root is None else root
    if chosen is not None and information.nodes.labels[information.nodes.position(chosen)] not in shown:
        raise ModelError(f"the root {root!r} is more than hops={hops} from {around!r}")
    messages, beliefs = Messages(network, start), Beliefs(network, start, truth)
    data: Data = {"root": 0 if chosen is None else shown.index(chosen)}
    try:
        for iterate in chain([start], islice(iterates, iterations)):
            messages.add(iterate)
            beliefs.add(iterate)
            data["last"] = iterate.iterations
    except ConvergenceError as error:
        data["stopped"] = f"There is no iteration {data['last'] + 1}. {error.cause}."
    # A large model would keep the page waiting, and the verdict does not cover a start that leaves beliefs flat.
    judged = around is None and np.isfinite(iterate.var).all()
    data |= _captions(information, around, options, _verdict(diagnose(model, clusters)) if judged else "")
    data |= picture.graph_of(network.scene, messages, beliefs, pos)
    data |= {"sums": messages.sums, "own": messages.own_forms(), "beliefs": messages.beliefs, "rows": beliefs.rows}
    page = Page(_assembled(data))
    if path is not None:
        with replacing(path) as file:
            file.write(page.html.encode())
    return page
