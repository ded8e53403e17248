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
from gaussgm.engines.marginals import Marginals
from gaussgm.files import label_codec
from gaussgm.gaussian import Gaussian
from gaussgm.models.node_blocks import components, other_form, padded_rows
from gaussgm.models.nodes import Nodes

Messages: TypeAlias = Mapping[tuple[Hashable, Hashable], Gaussian]
Table: TypeAlias = tuple[list[str], list[list[str]]]
Texts: TypeAlias = Callable[[Iterable[Hashable]], list[str]]
Write: TypeAlias = Callable[[float], str]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _information(result: Marginals) -> tuple[Floats, Floats]:
    """Each node's h and J. They are NaN for one that is known exactly."""
    nodes = result._nodes
    h, J = other_form(nodes, result.mean, result._blocks)
    for position in np.unique(nodes.owner[np.isnan(h)]).tolist():  # an improper belief may have only this form
        with suppress(NotPositiveDefiniteError):
            h[nodes.span(position)], nodes.block(J, position)[:] = result._marginal(position)._information_form()
    return h, J


def _table(layout: Nodes, names: dict[str, list[str]], numbers: dict[str, Floats], J: Floats, write: Write) -> Table:
    """A row for each component of the layout, whose nodes have `names`, and blocks J."""
    columns = {key: [texts[owner] for owner in layout.owner.tolist()] for key, texts in names.items()}
    if layout.all_scalar:
        numbers["J"] = J
    else:
        columns["component"] = list(map(str, components(layout).tolist()))
        numbers |= {f"J_{k}": column for k, column in enumerate(padded_rows(layout, J, layout.dims.max()).T)}
    columns |= {key: [write(x) if x == x else "" for x in (values + 0.0).tolist()] for key, values in numbers.items()}
    return list(columns), list(map(list, zip(*columns.values())))


def _of_marginals(result: Marginals, texts_of: Texts, write: Write) -> Table:
    h, J = _information(result)
    numbers = {"mean": result.mean, "variance": result.var, "h": h}
    return _table(result._nodes, {"node": texts_of(result)}, numbers, J, write)


def _of_messages(messages: Messages, texts_of: Texts, write: Write) -> Table:
    labels, sent = list(dict.fromkeys(label for key in messages for label in key)), list(messages.values())
    texts = dict(zip(labels, texts_of(labels)))
    names = {end: [texts[key[k]] for key in messages] for k, end in enumerate(("sender", "receiver"))}
    h, J = np.array([x for one in sent for x in one.h]), np.array([x for one in sent for x in one.J.flat])
    return _table(Nodes(range(len(sent)), [one.dim for one in sent]), names, {"h": h}, J, write)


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
    nodes, entries = result._nodes, []
    mean, cov, h, J = map(_listed, (result.mean, result._blocks, *_information(result)))
    places = zip(nodes.offsets.tolist(), nodes.dims.tolist(), nodes.block_offsets.tolist())
    for label, (start, dim, block) in zip(nodes.labels, places):
        own, rows = slice(start, start + dim), [slice(k, k + dim) for k in range(block, block + dim * dim, dim)]
        entry = {"node": label_codec.encode(label), "mean": mean[own], "cov": [cov[row] for row in rows]}
        entries.append(entry | {"h": h[own], "J": [J[row] for row in rows]})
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
