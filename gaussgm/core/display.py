"""Text and tables for people. Users' labels stay text."""

import html
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence, Sized
from typing import Any

import numpy as np

TABLE_ROWS = 12


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def label_texts(labels: Iterable[Hashable]) -> list[str]:
    """Labels as typed. Where two would look alike, as 1 and "1" do, the text one gets quotes."""
    labels = list(labels)
    others = {str(label) for label in labels if not isinstance(label, str)}
    return [repr(label) if isinstance(label, str) and label in others else str(label) for label in labels]


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal or a renderer shows them instead of obeying them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def numbers_text(values: Any) -> str:
    array = np.asarray(values)
    if array.size == 1:
        return f"{array.item():.6g}"
    return " ".join(np.array2string(array, threshold=9, edgeitems=2, formatter={"float": "{:.4g}".format}).split())


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    return "\n".join("  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in [header, *rows])


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    more = f"<p>and {total - len(rows):,} more</p>" if total > len(rows) else ""
    body = "".join(line(row, "td") for row in rows)
    return f"<p>{html.escape(caption)}</p><table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>{more}"


class Tabulated(Sized):
    """Prints as a headline over the first rows of a table."""

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _table(self) -> tuple[list[str], list[list[str]]]: ...

    def __repr__(self) -> str:
        header, rows = self._table()
        more = f"\nand {len(self) - len(rows):,} more" if len(self) > len(rows) else ""
        return f"{self._headline()}\n{text_table(header, rows)}{more}"

    def _repr_html_(self) -> str:
        return html_table(self._headline(), *self._table(), len(self))
