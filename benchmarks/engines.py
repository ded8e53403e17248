"""Rewrite the table in docs/engines.md from the matrices in $GAUSSGM_DATA: python -m benchmarks.engines."""

import os
import re
from pathlib import Path

import numpy as np

import gaussgm as gm
from benchmarks.timing import duration, timed

PAGE = Path(__file__).parents[1] / "docs" / "engines.md"
ENGINES = {
    "gabp": gm.gabp,
    "gabp_m": lambda graph: gm.gabp_m(graph, gm.clustering.by_coupling(graph, 25)),
    "convergent_gabp": gm.convergent_gabp,
    "fmp": lambda graph: gm.fmp(graph, 10),
}


def seconds(engine, graph):
    return min(timed(lambda: engine(graph).var) for _ in range(4))


def cell(engine, graph, exact, exact_seconds):
    try:
        result = engine(graph)
    except gm.ConvergenceError:
        return "fails"
    return (
        f"{result.iterations}, {seconds(engine, graph) / exact_seconds:.1f}x, {gm.compare(result, exact).mean_kl:.2g}"
    )


def table():
    yield f"| Matrix | Rows | `exact` | {' | '.join(f'`{name}`' for name in ENGINES)} |"
    yield "|---|--:|--:|" + "---|" * len(ENGINES)
    models = {path.stem: gm.load(path).J for path in Path(os.environ["GAUSSGM_DATA"], "matrices").glob("*.mtx")}
    for name, J in sorted(models.items(), key=lambda item: item[1].shape):
        h = np.random.default_rng(0).standard_normal(J.shape[0]) * np.sqrt(J.diagonal())
        graph = gm.GaussianGraph.from_information(h, J)
        exact, exact_seconds = gm.exact(graph), seconds(gm.exact, graph)
        cells = [cell(engine, graph, exact, exact_seconds) for engine in ENGINES.values()]
        yield f"| {name} | {len(h):,} | {duration(exact_seconds)} | {' | '.join(cells)} |"


if __name__ == "__main__":
    list(table())  # compiles every kernel that the timed round needs
    text = "\n".join(table())
    PAGE.write_text(re.sub(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)", f"\n{text}\n\n", PAGE.read_text()))
    print(text)
