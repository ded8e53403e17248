"""What the command line prints: marginals and messages as a text table, CSV or JSON, and a tree's outline."""

import csv
import io
import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.core import display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.dense import small
from gaussgm.dense.blocks import DEFINITE
from gaussgm.engines.marginals import Marginals
from gaussgm.files import label_codec
from gaussgm.gaussian import Gaussian

Messages: TypeAlias = Mapping[tuple[Hashable, Hashable], Gaussian]
Table: TypeAlias = tuple[list[str], list[list[str]]]
Texts: TypeAlias = Callable[[Iterable[Hashable]], list[str]]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _information(result: Marginals) -> tuple[Floats, Floats]:
    """Each component's h, and its row of its node's J, padded with NaN. A node that is known exactly has neither."""
    nodes = result._nodes
    h, J = np.full(nodes.size, np.nan), np.full((nodes.size, nodes.dims.max(initial=1)), np.nan)
    for positions, rows, entries in nodes.by_dimension():
        covs = result._blocks[entries]
        proper = np.asarray(np.isfinite(covs).all((1, 2)))
        proper[proper] = small.definiteness(covs[proper]) == DEFINITE
        blocks, known = small.inverse(covs[proper], "a covariance", "it has no information form"), rows[proper]
        h[known], J[known, : rows.shape[1]] = (blocks @ result.mean[known, None])[..., 0], blocks
        for label, own in zip(nodes.labels_at(positions[~proper]), rows[~proper]):
            with suppress(NotPositiveDefiniteError):
                h[own], J[own, : len(own)] = result[label].h, result[label].J
    return h, J


def _table(names: dict[str, list[str]], numbers: dict[str, Floats], J: Floats, write: Callable[[float], str]) -> Table:
    numbers = numbers | ({"J": J[:, 0]} if J.shape[1] == 1 else {f"J_{k}": column for k, column in enumerate(J.T)})
    columns = {key: texts for key, texts in names.items() if key != "component" or J.shape[1] > 1}
    columns |= {key: [write(x) if x == x else "" for x in (values + 0.0).tolist()] for key, values in numbers.items()}
    return list(columns), list(map(list, zip(*columns.values())))


def _of_marginals(result: Marginals, texts_of: Texts, write: Callable[[float], str]) -> Table:
    nodes, (h, J), texts = result._nodes, _information(result), texts_of(result)
    names = {
        "node": [texts[owner] for owner in nodes.owner.tolist()],
        "component": list(map(str, (np.arange(nodes.size) - nodes.offsets[nodes.owner]).tolist())),
    }
    return _table(names, {"mean": result.mean, "variance": result.var, "h": h}, J, write)


def _of_messages(messages: Messages, texts_of: Texts, write: Callable[[float], str]) -> Table:
    labels = list(dict.fromkeys(label for key in messages for label in key))
    texts = dict(zip(labels, texts_of(labels)))
    rows = [(*key, k, *row) for key, sent in messages.items() for k, row in enumerate(zip(sent.h, sent.J))]
    J = np.full((len(rows), max((len(row[4]) for row in rows), default=1)), np.nan)
    for padded, row in zip(J, rows):
        padded[: len(row[4])] = row[4]
    names = {key: [texts[row[k]] for row in rows] for k, key in enumerate(("sender", "receiver"))}
    return _table(names | {"component": [str(row[2]) for row in rows]}, {"h": np.array([r[3] for r in rows])}, J, write)


def as_text(result: Marginals, messages: Messages | None = None) -> str:
    def texts_of(labels: Iterable[Hashable]) -> list[str]:
        return list(map(display.printable, display.label_texts(labels)))

    text = f"{result._headline()}\n{display.text_table(*_of_marginals(result, texts_of, '{:.9g}'.format))}\n"
    if messages is not None:
        table = display.text_table(*_of_messages(messages, texts_of, "{:.9g}".format))
        text += f"\n{display.counted(len(messages), 'message')}\n{table}\n"
    return text


def _cell_texts(labels: Iterable[Hashable]) -> list[str]:
    """A spreadsheet runs a cell that starts like a formula, even in quotes. An apostrophe marks it as text."""
    labels = list(labels)
    return [
        f"'{text}" if isinstance(label, str) and text.lstrip(" ").startswith(FORMULA_STARTS) else text
        for label, text in zip(labels, display.label_texts(labels))
    ]


def as_csv(result: Marginals, messages: Messages | None = None) -> str:
    """A file holds one table, so messages take the place of the marginals."""
    header, rows = (
        _of_marginals(result, _cell_texts, repr) if messages is None else _of_messages(messages, _cell_texts, repr)
    )
    out = io.StringIO()
    csv.writer(out).writerows([header, *rows])
    return out.getvalue()


def _listed(values: Floats) -> list[float | None]:
    """JSON has no infinity and no NaN."""
    return [x if math.isfinite(x) else None for x in values.ravel().tolist()]


def as_json(result: Marginals, messages: Messages | None = None) -> str:
    nodes, (h, J) = result._nodes, _information(result)
    mean, potentials, precisions, blocks = map(_listed, (result.mean, h, J, result._blocks))
    entries, width = [], J.shape[1]
    for label, start, dim, block in zip(
        nodes.labels, nodes.offsets.tolist(), nodes.dims.tolist(), nodes.block_offsets.tolist()
    ):
        own = slice(start, start + dim)
        cov = [blocks[block + k * dim : block + (k + 1) * dim] for k in range(dim)]
        precision = [precisions[row * width : row * width + dim] for row in range(start, start + dim)]
        entries.append(
            {"node": label_codec.encode(label), "mean": mean[own], "cov": cov, "h": potentials[own], "J": precision}
        )
    document = {"exact_variances": result.exact_variances, "iterations": getattr(result, "iterations", None)}
    document["marginals"] = entries
    if messages is not None:
        document["messages"] = [
            dict(zip(("sender", "receiver"), map(label_codec.encode, key)))
            | {"h": _listed(sent.h), "J": list(map(_listed, sent.J))}
            for key, sent in messages.items()
        ]
    return json.dumps(document) + "\n"


FORMATS = {"text": as_text, "csv": as_csv, "json": as_json}


def outline(tree: ComputationTree) -> str:
    texts, children = display.label_texts(tree.references), [list[int]() for _ in range(tree.size)]
    for child, parent in enumerate(tree.parents.tolist()[1:], 1):
        children[parent].append(child)
    lines, waiting = [], [(0, "", "")]
    while waiting:
        node, branch, indent = waiting.pop()
        lines.append(branch + display.printable(texts[node]))
        for k, child in enumerate(reversed(children[node])):
            waiting.append((child, indent + ("|- " if k else "`- "), indent + ("|  " if k else "   ")))
    return "\n".join(lines)
