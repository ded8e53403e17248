"""The `gaussgm` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gaussgm as gm
from gaussgm.clustering.partition import clustered
from gaussgm.core import display
from gaussgm.core.errors import Remedy
from gaussgm.engines.bp.schedules import NAMES
from gaussgm.files import matrices, persistence, report
from gaussgm.files.atomic import replacing, suffix_of
from gaussgm.files.labelled import LabelFinder
from gaussgm.models.information import Model, snapshot

NO_CONVERGENCE, BAD_INPUT, INTERRUPTED = 1, 2, 130
PRINTED_TREE_NODES = 2000

BP_OPTIONS = ("schedule", "damping", "tol", "residual_tol", "max_iter")
# Each engine, and the options that it takes.
ENGINES: dict[str, tuple[Any, tuple[str, ...]]] = {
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
""",
    "diagnose": """\
  gaussgm diagnose examples/diabetes.json --clusters 2
""",
    "tree": """\
  gaussgm tree examples/homework.csv --root a --layers 4
  gaussgm tree examples/homework.csv --root a --layers 4 --output tree.dot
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


def _load(arguments: argparse.Namespace) -> tuple[Model, Any]:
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
    return model, persistence.load_clusters(arguments.clusters, snapshot(model).nodes)


def _require_separate_output(arguments: argparse.Namespace) -> None:
    output = getattr(arguments, "output", None)
    for source in (arguments.model, arguments.h, arguments.mean, arguments.clusters):
        if output and source and os.path.isfile(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise gm.ModelError(f"--output {output} would overwrite an input; choose another name")


def _infer(arguments: argparse.Namespace) -> None:
    name = arguments.engine or ("gabp-m" if arguments.clusters else "exact")
    engine, allowed = ENGINES[name]
    options = {
        key: value for key in ("clusters", "feedback", *BP_OPTIONS) if (value := getattr(arguments, key)) is not None
    }
    for key in options.keys() - set(allowed):
        takers = " or ".join(other for other, (_, keys) in ENGINES.items() if key in keys)
        raise gm.ModelError(f"--{key.replace('_', '-')} is for --engine {takers}, not {name}")
    if name == "gabp-m" and "clusters" not in options:
        raise gm.ModelError("--engine gabp-m needs --clusters SIZE or --clusters FILE")
    suffix = suffix_of(arguments.output or "out.txt", ".txt")
    form = arguments.format or {".csv": "csv", ".json": "json", ".txt": "text"}.get(suffix)
    if form is None:
        raise gm.ModelError(
            f"--output {arguments.output}: expected a name that ends in .csv, .json or .txt, or --format"
        )
    model, clusters = _load(arguments)
    result = engine(model, **options | ({} if clusters is None else {"clusters": clusters}))
    text = report.FORMATS[form](result)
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


def _outline(tree: Any) -> str:
    texts, children = display.label_texts(tree.references), [[] for _ in range(tree.size)]  # type: ignore[var-annotated]
    for child, parent in enumerate(tree.parents.tolist()[1:], 1):
        children[parent].append(child)
    lines, waiting = [], [(0, "", "")]
    while waiting:
        node, branch, indent = waiting.pop()
        lines.append(branch + display.printable(texts[node]))
        for k, child in enumerate(reversed(children[node])):
            waiting.append((child, indent + ("|- " if k else "`- "), indent + ("|  " if k else "   ")))
    return "\n".join(lines)


def _tree(arguments: argparse.Namespace) -> None:
    model, clusters = _load(arguments)
    root = LabelFinder(clustered(model, clusters)[0].nodes).label(arguments.root, "--root")
    tree = gm.computation_tree(model, root, layers=arguments.layers, clusters=clusters)
    if arguments.output and Path(arguments.output).suffix.lower() in (".json", ".npz"):
        gm.save(tree.graph, arguments.output)
    elif arguments.output:
        gm.draw(tree, arguments.output)
    elif not tree._is_larger_than(PRINTED_TREE_NODES):
        print(_outline(tree))
    print(f"{tree}\npositive definite: {'yes' if tree.is_positive_definite else 'no'}")
    print(f"root marginal: {tree.root_marginal()}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gaussgm",
        description="Marginals of Gaussian graphical models.",
        epilog=f"examples:\n{''.join(EXAMPLES.values())}\nexit status: 0, 1 for no convergence, 2 for bad input",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gaussgm {gm.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"examples:\n{EXAMPLES[name]}",
            formatter_class=parser.formatter_class,
        )
        sub.set_defaults(run=run)
        sub.add_argument(
            "model", metavar="MODEL", help=f"a saved model (.json, .npz) or a matrix ({', '.join(matrices.SUFFIXES)})"
        )
        sub.add_argument("--h", metavar="FILE", help="the potential vector")
        sub.add_argument("--covariance", action="store_true", help="the matrix is a covariance, not a precision")
        sub.add_argument("--mean", metavar="FILE", help="the mean, with --covariance")
        sub.add_argument(
            "--clusters", metavar="SIZE|FILE", help="merge strongly coupled nodes up to SIZE, or as FILE lists them"
        )
        return sub

    infer = command("infer", _infer, "print each node's mean and variance, and its h and J")
    infer.add_argument("--engine", choices=ENGINES, help="default: exact, or gabp-m with --clusters")
    infer.add_argument("--output", metavar="FILE", help="write to a .csv, .json or .txt file")
    infer.add_argument("--format", choices=report.FORMATS, help="default: by the name of the output, or text")
    infer.add_argument("--schedule", choices=NAMES, help="the order of the messages (default: auto)")
    infer.add_argument("--damping", type=float, metavar="X", help="the weight of the old message (default: 0)")
    infer.add_argument("--tol", type=float, metavar="X", help="the relative tolerance (default: 1e-9)")
    infer.add_argument(
        "--residual-tol", type=float, metavar="X", help="stop at max |J mean - h| <= X, as the paper does"
    )
    infer.add_argument("--max-iter", type=int, metavar="N", help="default: 10000")
    infer.add_argument("--feedback", type=int, metavar="N", help="feedback nodes for fmp (default: enough to be exact)")
    command("diagnose", _diagnose, "say whether belief propagation is guaranteed to converge")
    tree = command("tree", _tree, "unroll a computation tree")
    tree.add_argument("--root", required=True, metavar="R", help="a node's label, or a supernode's name")
    tree.add_argument("--layers", required=True, type=int, metavar="N", help="counting the root")
    tree.add_argument(
        "--output",
        metavar="FILE",
        help="a picture (.svg, .png, .pdf), DOT text (.dot) or the tree as a model (.json, .npz)",
    )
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
