"""Labels and numbers as a picture writes them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats
from gaussgm.gaussian import Gaussian

MOST_LINES, LONGEST_LINE = 4, 14


def labels(given: Iterable[Hashable]) -> list[str]:
    """As typed, but a day needs no time of day."""
    return [display.printable(text).removesuffix(" 00:00:00") for text in display.label_texts(given)]


def factor_names(names: Sequence[Hashable]) -> list[str]:
    """("transition", 3) reads "transition 3", if its parts are plain and no other name reads the same."""

    def short(name: Hashable, typed: str) -> str:
        if not isinstance(name, tuple) or len(name) < 2 or not all(str(part).isalnum() for part in name):
            return typed
        return f"{name[0]} {', '.join(map(str, name[1:]))}"

    typed = labels(names)
    texts = list(map(short, names, typed))
    uses = Counter(texts)
    return [text if uses[text] == 1 else plain for text, plain in zip(texts, typed)]


def joint_name(names: Sequence[Hashable]) -> str:
    """Of factors that share a scope."""
    texts = factor_names(names)
    return " & ".join(texts) if len(texts) <= 3 else f"{texts[0]} & {len(texts) - 1} more"


def supernode(name: str, members: Sequence[Hashable]) -> str:
    texts = labels(members)
    if texts == [name]:
        return name
    return f"{name} {{{', '.join(texts if len(texts) <= MOST_LINES else [*texts[:2], '…', texts[-1]])}}}"


def number(value: float, digits: int = 3) -> str:
    mantissa, _, exponent = f"{value + 0.0:.{max(digits, 4) if 999 < abs(value) < 9999 else digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def block(values: Floats) -> str:
    """A small array in full, and a large one by its norm."""
    if values.size == 1:
        return number(values.item())
    if values.size > MOST_LINES:
        return f"norm {number(math.hypot(*values.ravel()))}"
    rows = [" ".join(map(number, row)) for row in np.atleast_2d(values)]
    return "[" + ("; " if len("".join(rows)) < LONGEST_LINE else ";\n").join(rows) + "]"


def information(message: Gaussian) -> str:
    return f"J {block(message.J)}\nh {block(message.h)}"


def digits_for(mean: float, std: float) -> int:
    """Enough of a mean to set it against its spread, however far it is from the origin."""
    resolved = math.isfinite(mean) and 0 < std < abs(mean)
    return min(3 + int(math.log10(abs(mean)) - math.log10(std)), 15) if resolved else 3 if std else 6


def moments(mean: Floats, var: Floats, names: Sequence[str] = ()) -> str:
    """A line of mean ± standard deviation for each component."""
    lines = [f"{number(m, digits_for(m, s))} ± {number(s)}" for m, s in zip(mean.tolist(), np.sqrt(var).tolist())]
    lines = [f"{name}: {line}" for name, line in zip(names, lines)] if len(names) == len(lines) > 1 else lines
    return "\n".join(lines if len(lines) <= MOST_LINES else [*lines[: MOST_LINES - 1], "…"])
