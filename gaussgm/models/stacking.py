"""The matrices of a sum of systems: the states are stacked and the observations added."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.models.system_parts import table_advice


def _in_step(values: Sequence[Floats], axes: int) -> Sequence[Floats]:
    """Give all a time axis if any has one, as long as all can fill."""
    lengths = [len(value) for value in values if value.ndim > axes]
    if not lengths:
        return values
    steps = min(lengths)
    return [value[:steps] if value.ndim > axes else np.broadcast_to(value, (steps, *value.shape)) for value in values]


def block_diagonal(blocks: Sequence[Floats]) -> Floats:
    blocks, row, column = _in_step(blocks, 2), 0, 0
    joined = np.zeros((*blocks[0].shape[:-2], sum(b.shape[-2] for b in blocks), sum(b.shape[-1] for b in blocks)))
    for block in blocks:
        height, width = block.shape[-2:]
        joined[..., row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return joined


def stacked(terms: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The keywords of the two equations, given each term's at full shape."""

    def each(name: str) -> list[Any]:
        return [term[name] for term in terms]

    sensors = [C.shape[-2] for C in each("observation")]
    if min(sensors) != max(sensors):
        tallest = each("observation")[np.argmax(sensors)]
        advice = f". {table_advice(tallest, 'observation')}" if min(sensors) == 1 and tallest.ndim == 2 else ""
        raise ModelError(f"the systems have {min(sensors)} and {max(sensors)} observations; expected the same{advice}")
    sizes = [A.shape[-1] for A in each("transition")]
    keywords = {
        "transition": block_diagonal(each("transition")),
        "process_cov": block_diagonal(each("process_cov")),
        "transition_offset": np.concatenate(_in_step(each("transition_offset"), 1), -1),
        "observation": np.concatenate(_in_step(each("observation"), 2), -1),
        "observation_cov": sum(_in_step(each("observation_cov"), 2)),
        "observation_offset": sum(_in_step(each("observation_offset"), 1)),
    }
    if any(gain is not None for gain in each("noise_gain")):
        gains = [np.eye(d) if gain is None else gain for gain, d in zip(each("noise_gain"), sizes)]
        keywords["noise_gain"] = block_diagonal(gains)
    driven = [term["control"] is not None or term["inputs"] is not None for term in terms]
    if any(driven):
        controls = [np.eye(d, d * pushed) if B is None else B for B, d, pushed in zip(each("control"), sizes, driven)]
        keywords["control"], inputs = block_diagonal(controls), [u for u in each("inputs") if u is not None]
        if len(inputs) == sum(driven):
            keywords["inputs"] = np.hstack(_in_step(inputs, 1))
        elif inputs:
            raise ModelError("both systems have control, but only one has inputs; give inputs to both or to neither")
    return keywords
