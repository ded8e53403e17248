"""The `gaussgm` command."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import gaussgm as gm
from gaussgm import precompile
from gaussgm.clustering.partition import Partition
from gaussgm.core import display
from gaussgm.core.errors import Remedy
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.engines.bp.schedules import NAMES
from gaussgm.files import matrices, persistence, report
from gaussgm.files.atomic import replacing, suffix_of
from gaussgm.files.labelled import LabelFinder
from gaussgm.models.information import Model, posed

NO_CONVERGENCE, BAD_INPUT, INTERRUPTED = 1, 2, 130
PRINTED_TREE_NODES = 2000

RUN_OPTIONS, STOP_OPTIONS = ("schedule", "damping", "init", "rng"), ("tol", "residual_tol", "max_iter")
BP_OPTIONS = (*RUN_OPTIONS, *STOP_OPTIONS, "iterations", "messages")
# Each engine, and the options that it takes.
ENGINES: dict[str, tuple[Callable[..., gm.Marginals], tuple[str, ...]]] = {
    "exact": (gm.exact, ()),
    "gabp": (gm.gabp, BP_OPTIONS),
    "gabp-m": (gm.gabp_m, ("clusters", *BP_OPTIONS)),
    "convergent": (gm.convergent_gabp, ("clusters",)),
    "fmp": (gm.fmp, ("feedback",)),
}

EXAMPLES = {
    "infer": """\
  gaussgm infer examples/diabetes.json
  gaussgm infer examples/diabetes.json --engine gabp-m --clusters 2
  gaussgm infer examples/homework.csv --h examples/homework-h.csv --engine gabp --output marginals.csv
  gaussgm infer examples/homework.csv --h examples/homework-h.csv --iterations 2 --messages
""",
    "diagnose": """\
  gaussgm diagnose examples/diabetes.json --clusters 2
""",
    "tree": """\
  gaussgm tree examples/homework.csv --root a --layers 4
  gaussgm tree examples/homework.csv --root a --layers 4 --output tree.dot
""",
    "draw": """\
  gaussgm draw examples/diabetes.json --clusters 2 --output graph.dot
  gaussgm draw examples/homework.csv --h examples/homework-h.csv --iterations 2 --output messages.dot
""",
    "explore": """\
  gaussgm explore examples/homework.csv --h examples/homework-h.csv --root b --output page.html
""",
}


def _as_command(remedy: Remedy) -> str:
    """The library's advice, in the words of the command line."""
    engine = next((name for name, (call, _) in ENGINES.items() if call.__name__ == remedy.call), None)
    options = [
        f" without --{name}" if value is None else f" --{name.replace('_', '-')} {value}"
        for name, value in remedy.options.items()
    ]
    return f"`gaussgm {remedy.call}`" if engine is None else f"--engine {engine}{''.join(options)}"


def _load(arguments: argparse.Namespace) -> tuple[Model, Clusters | None]:
    model = gm.load(arguments.model, arguments.h, covariance=arguments.covariance, mean=arguments.mean)
    if isinstance(model, gm.LinearDynamicalSystem):
        raise gm.ModelError(
            f"{arguments.model} holds a dynamical system, which needs observations. In Python, use kalman_smoother, "
            "or save templates.kalman(system, y)"
        )
    if arguments.clusters is None:
        return model, None
    if arguments.clusters.removeprefix("-").isdecimal():
        return model, gm.clustering.by_coupling(model, int(arguments.clusters))
    return model, persistence.load_clusters(arguments.clusters, posed(model).nodes)


def _given(arguments: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(arguments, key, None)) is not None}


def _labels(arguments: argparse.Namespace, model: Model, clusters: Clusters | None, *keys: str) -> dict[str, Any]:
    """The nodes, or with clusters the supernodes, that these options name."""
    nodes = posed(model).nodes
    finder = LabelFinder(nodes if clusters is None else Partition.of(nodes, clusters))
    return {key: finder.label(text, f"--{key}") for key, text in _given(arguments, *keys).items()}


def _require_separate_output(arguments: argparse.Namespace) -> None:
    output = getattr(arguments, "output", None)
    for source in _given(arguments, "model", "h", "mean", "clusters").values():
        if output and os.path.isfile(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise gm.ModelError(f"--output {output} would overwrite an input; choose another name")


def _engine(arguments: argparse.Namespace) -> Callable[[Model, Clusters | None], gm.Marginals]:
    """The engine that the options ask for, checked before any file is read."""
    options = _given(arguments, "clusters", "feedback", *BP_OPTIONS)
    implied = "gabp-m" if "clusters" in options else "gabp" if options.keys() & {"iterations", "messages"} else "exact"
    engine, allowed = ENGINES[name := arguments.engine or implied]
    for key in sorted(options.keys() - set(allowed)):
        takers = " or ".join(other for other, (_, keys) in ENGINES.items() if key in keys)
        raise gm.ModelError(
            f"--{'seed' if key == 'rng' else key.replace('_', '-')} is for --engine {takers}, not {name}"
        )
    if name == "gabp-m" and "clusters" not in options:
        raise gm.ModelError("--engine gabp-m needs --clusters SIZE or --clusters FILE")
    for key in options.keys() & STOP_OPTIONS if "iterations" in options else ():
        raise gm.ModelError(f"--iterations runs exactly that many, so --{key.replace('_', '-')} would do nothing")
    options.pop("messages", None)
    options |= {"tol": None} if options.get("tol") == "none" else {}
    return lambda model, clusters: engine(model, **options | ({} if clusters is None else {"clusters": clusters}))


def _infer(arguments: argparse.Namespace) -> None:
    engine = _engine(arguments)
    suffix = suffix_of(arguments.output or "out.txt", ".txt")
    form = arguments.format or {".csv": "csv", ".json": "json", ".txt": "text"}.get(suffix)
    if form is None:
        raise gm.ModelError(
            f"--output {arguments.output}: expected a name that ends in .csv, .json or .txt, or --format"
        )
    result = engine(*_load(arguments))
    text = report.FORMATS[form](result, cast(BeliefMarginals, result).messages if arguments.messages else None)
    if arguments.output:
        with replacing(arguments.output) as file:
            file.write(text.encode(errors="backslashreplace"))
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
    if arguments.output or form != "text":
        print(result._headline(), file=sys.stderr)
    if not (arguments.h or arguments.mean or result.mean.any() or persistence.is_saved_model(Path(arguments.model))):
        print(
            f"With no {'--mean,' if arguments.covariance else '--h, h is 0 and so'} every mean is 0.", file=sys.stderr
        )


def _diagnose(arguments: argparse.Namespace) -> None:
    print(gm.diagnose(*_load(arguments))._report(_as_command))


def _tree(arguments: argparse.Namespace) -> None:
    model, clusters = _load(arguments)
    root = _labels(arguments, model, clusters, "root")["root"]
    tree = gm.computation_tree(model, root, layers=arguments.layers, clusters=clusters)
    if arguments.output and Path(arguments.output).suffix.lower() in (".json", ".npz"):
        gm.save(tree.graph, arguments.output)
    elif arguments.output:
        gm.draw(tree, arguments.output)
    elif not tree._is_larger_than(PRINTED_TREE_NODES):
        print(report.outline(tree))
    print(f"{tree}\npositive definite: {'yes' if tree.is_positive_definite else 'no'}")
    print(f"root marginal: {tree.root_marginal()}")


def _draw(arguments: argparse.Namespace) -> None:
    engine = _engine(arguments) if _given(arguments, "engine", *BP_OPTIONS) else None
    model, clusters = _load(arguments)
    x = model if engine is None else engine(model, clusters)
    shows_supernodes = arguments.edge_labels is None and isinstance(getattr(x, "clusters", None), BeliefMarginals)
    options = _given(arguments, "hops", "edge_labels")
    options["clusters"] = clusters if engine is None else None  # a result knows its own
    options |= _labels(arguments, model, clusters if shows_supernodes else None, "around")
    if arguments.output:
        gm.draw(x, arguments.output, **options)
    else:
        sys.stdout.write(gm.to_pydot(x, **options).to_string())


def _explore(arguments: argparse.Namespace) -> None:
    model, clusters = _load(arguments)
    options = _given(arguments, "iterations", "hops", *RUN_OPTIONS) | _labels(
        arguments, model, clusters, "root", "around"
    )
    gm.explore(model, arguments.output, clusters=clusters, **options)
    print(f"Open {display.printable(arguments.output)} in a browser.", file=sys.stderr)


def _compile(_: argparse.Namespace) -> None:
    start = time.perf_counter()
    for name in precompile.compile_all():
        print(f"Compiling {name}", flush=True)
    print(f"Done in {time.perf_counter() - start:.0f} s.")


# argparse names these in its errors: "invalid seed value".
def tolerance(text: str) -> float | str:
    return text if text == "none" else float(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def _add_run_options(command: argparse.ArgumentParser, iterations: str) -> None:
    command.add_argument("--iterations", type=int, metavar="N", help=iterations)
    command.add_argument("--schedule", choices=NAMES, help="the order of the messages (default: auto)")
    command.add_argument("--damping", type=float, metavar="X", help="the weight of the old message (default: 0)")
    command.add_argument("--init", choices=["priors"], help="start a factor graph as textbooks do")
    command.add_argument("--seed", dest="rng", type=seed, metavar="N", help="for the random schedule")


def _add_part_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--around", metavar="NODE", help="show only the part near this node")
    command.add_argument("--hops", type=int, metavar="N", help="how far that part reaches (default: 2)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gaussgm",
        description="Marginals of Gaussian graphical models.",
        epilog=f"examples:\n{''.join(EXAMPLES.values())}\nexit status: 0, 1 for no convergence, 2 for bad input",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gaussgm {gm.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        epilog, style = f"examples:\n{EXAMPLES[name]}", parser.formatter_class
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=style)
        sub.set_defaults(run=run)
        kinds = f"a saved model (.json, .npz) or a matrix ({', '.join(matrices.SUFFIXES)})"
        sub.add_argument("model", metavar="MODEL", help=kinds)
        sub.add_argument("--h", metavar="FILE", help="the potential vector")
        sub.add_argument("--covariance", action="store_true", help="the matrix is a covariance, not a precision")
        sub.add_argument("--mean", metavar="FILE", help="the mean, with --covariance")
        sub.add_argument("--clusters", metavar="SIZE|FILE", help="merge strongly coupled nodes, or as FILE lists them")
        return sub

    infer = command("infer", _infer, "print each node's mean and variance, and its h and J")
    infer.add_argument("--engine", choices=ENGINES, help="default: exact, or what the other options need")
    infer.add_argument("--output", metavar="FILE", help="write to a .csv, .json or .txt file")
    infer.add_argument("--format", choices=report.FORMATS, help="default: by the name of the output, or text")
    infer.add_argument("--messages", action="store_const", const=True, help="print each message's h and J too")
    _add_run_options(infer, "run exactly N iterations of belief propagation")
    infer.add_argument("--tol", type=tolerance, metavar="X|none", help="the relative tolerance (default: 1e-9)")
    infer.add_argument("--residual-tol", type=float, metavar="X", help="stop at max |J mean - h| <= X")
    infer.add_argument("--max-iter", type=int, metavar="N", help="default: 10000")
    infer.add_argument("--feedback", type=int, metavar="N", help="feedback nodes for fmp (default: enough to be exact)")

    command("diagnose", _diagnose, "say whether belief propagation converges, and what would repair it")

    tree = command("tree", _tree, "unroll a computation tree")
    tree.add_argument("--root", required=True, metavar="R", help="a node's label, or a supernode's name")
    tree.add_argument("--layers", required=True, type=int, metavar="N", help="counting the root")
    tree.add_argument("--output", metavar="FILE", help="a picture (.svg, .png, .pdf, .dot) or a model (.json, .npz)")

    draw = command("draw", _draw, "draw the graph, or an engine's beliefs and messages on it")
    draw.add_argument("--output", metavar="FILE", help=".svg, .png, .pdf or .dot (default: print DOT)")
    draw.add_argument("--edge-labels", nargs="?", const="correlation", choices=["correlation", "J"], help="label edges")
    _add_part_options(draw)
    draw.add_argument("--engine", choices=ENGINES, help="show this engine's result")
    _add_run_options(draw, "show iterate N of belief propagation")

    explore = command("explore", _explore, "write a page that plays belief propagation beside its computation tree")
    explore.add_argument("--output", required=True, metavar="FILE", help="the .html file")
    explore.add_argument("--root", metavar="R", help="the first root: a node's label, or a supernode's name")
    _add_part_options(explore)
    _add_run_options(explore, "the last iterate (default: 10)")

    summary = "compile every engine now, so that no later job waits for it"
    commands.add_parser("compile", help=summary, description=summary).set_defaults(run=_compile)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_separate_output(arguments)
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (gm.GaussGMError, OSError, MemoryError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        if isinstance(error, gm.ConvergenceError):
            message = error.worded(_as_command)
        print(f"gaussgm: {display.printable(message or 'out of memory')}", file=sys.stderr)
        return NO_CONVERGENCE if isinstance(error, gm.ConvergenceError) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
