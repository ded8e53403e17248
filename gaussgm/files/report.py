"""Marginals as a text table, CSV or JSON."""

import csv
import io
import json
from typing import Any

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats
from gaussgm.dense import small
from gaussgm.engines.marginals import Marginals
from gaussgm.files import label_codec

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _information(result: Marginals) -> tuple[Floats, Floats]:
    """Each component's h, and its row of its node's J, padded with NaN."""
    nodes = result._nodes
    h, J = np.empty(nodes.size), np.full((nodes.size, nodes.dims.max(initial=1)), np.nan)
    for _, rows, entries in nodes.by_dimension():
        blocks = small.inverse(result._blocks[entries], "a marginal covariance", "it has no information form")
        h[rows], J[rows, : rows.shape[1]] = (blocks @ result.mean[rows, None])[..., 0], blocks
    return h, J


def _table(result: Marginals, texts: list[str], number: Any) -> tuple[list[str], list[list[str]]]:
    nodes, (h, J) = result._nodes, _information(result)
    columns = {"node": [texts[owner] for owner in nodes.owner.tolist()]}
    if not nodes.all_scalar:
        columns["component"] = list(map(str, (np.arange(nodes.size) - nodes.offsets[nodes.owner]).tolist()))
    numbers = {"mean": result.mean, "variance": result.var, "h": h}
    numbers |= {"J": J[:, 0]} if nodes.all_scalar else {f"J_{k}": column for k, column in enumerate(J.T)}
    columns |= {
        name: [number(x) if x == x else "" for x in (values + 0.0).tolist()] for name, values in numbers.items()
    }
    return list(columns), list(map(list, zip(*columns.values())))


def as_text(result: Marginals) -> str:
    texts = list(map(display.printable, display.label_texts(result)))
    return f"{result._headline()}\n{display.text_table(*_table(result, texts, '{:.9g}'.format))}\n"


def as_csv(result: Marginals) -> str:
    # A spreadsheet runs a cell that starts like a formula, even in quotes. An apostrophe marks it as text.
    texts = [
        f"'{text}" if isinstance(label, str) and text.lstrip(" ").startswith(FORMULA_STARTS) else text
        for label, text in zip(result, display.label_texts(result))
    ]
    header, rows = _table(result, texts, repr)
    out = io.StringIO()
    csv.writer(out).writerows([header, *rows])
    return out.getvalue()


def as_json(result: Marginals) -> str:
    nodes, (h, J) = result._nodes, _information(result)
    mean, potentials, precisions, blocks = result.mean.tolist(), h.tolist(), J.tolist(), result._blocks.tolist()
    entries = []
    for label, start, dim, block in zip(
        nodes.labels, nodes.offsets.tolist(), nodes.dims.tolist(), nodes.block_offsets.tolist()
    ):
        own = slice(start, start + dim)
        cov = [blocks[block + k * dim : block + (k + 1) * dim] for k in range(dim)]
        precision = [row[:dim] for row in precisions[own]]
        entries.append(
            {"node": label_codec.encode(label), "mean": mean[own], "cov": cov, "h": potentials[own], "J": precision}
        )
    summary = {"exact_variances": result.exact_variances, "iterations": getattr(result, "iterations", None)}
    return json.dumps(summary | {"marginals": entries}) + "\n"


FORMATS = {"text": as_text, "csv": as_csv, "json": as_json}
