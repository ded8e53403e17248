"""Multifrontal Cholesky and selected inversion, over a range of supernodes.

The work on a large front is a sequence of stages, and each stage is `parts` pieces that can run at once.
"""

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import set_diagonal, solve_by_blas
from gaussgm.dense.panels import ADD, SET, TRIANGLE_LIMIT, UPPER, factor_rows, product, solve_rows
from gaussgm.runtime import inline, kernel, matrix_at
from gaussgm.sparse.fronts import (
    ALL_STAGES,
    Fronts,
    Step,
    exchange_entries,
    exchange_squares,
    front_shape,
    number_columns,
)
from gaussgm.sparse.pulling import Pulls, pull

FACTOR_STAGES = 4
INVERSE_STAGES = 5


@inline
def _share(count: int, part: int, parts: int) -> tuple[int, int]:
    if parts == 1:
        return 0, count
    return count * part // parts, count * (part + 1) // parts


@kernel
def factor(
    fronts: Fronts, pulls: Pulls, values: Floats, panels: Floats, arena: Floats, tile: Floats, local: Ints, step: Step
) -> int:
    """Factor supernodes begin..end. Returns the first column whose pivot fails, or -1.

    A front F sums the matrix's entries and the children's updates. Then F11 = U11' U11, F12 = U11' U12, and its own
    update is F22 - U12' U12. Only large fronts, which pass nothing up, are done in stages.
    """
    begin, end, stage, part, parts = step
    whole = stage == ALL_STAGES
    for s in range(begin, end):
        width, height = front_shape(fronts, s)
        size, passed, large = width + height, pulls.passed[s], pulls.large[s]
        panel = matrix_at(panels, fronts.panel_start[s], width, size)
        if stage <= 1:
            number_columns(fronts, s, local)
        if stage <= 0:
            start, stop = _share(width, part, parts)
            for entry in range(fronts.panel_start[s] + start * size, fronts.panel_start[s] + stop * size):
                panels[entry] = 0.0
            exchange_entries(fronts, values, s, panel, start, stop, local, True)
            if not large:
                exchange_squares(fronts, arena, s, panel, 0, 0, start, stop, True)
        if (whole or stage == 1) and large:
            start, stop = _share(size - width // 3, part, parts)  # the first columns are short
            pull(fronts, pulls, panels, s, panel, start + width // 3 * (part > 0), stop + width // 3, local, tile)
        narrow = whole and width <= TRIANGLE_LIMIT
        if whole or (stage == 2 and part == 0):
            failed = factor_rows(panel[:, : width + height * narrow])
            if failed >= 0:
                return int(fronts.first[s] + failed)
        if (whole or stage == 3) and not narrow:
            start, stop = _share(height, part, parts)
            solve_by_blas(panel[:, :], panel[:, width + start : width + stop], True)
        if passed:
            square, rows = matrix_at(arena, fronts.square_start[s], passed, height), panel[:, width : width + passed]
            product(square[:, :passed], rows.T, rows, -1.0, SET | UPPER)
            if passed < height:
                product(square[:, passed:], rows.T, panel[:, width + passed :], -1.0, SET)
            exchange_squares(fronts, arena, s, square, width, width, 0, passed, True)
    return -1


@kernel
def invert(
    fronts: Fronts, panels: Floats, arena: Floats, spare: Floats, local: Ints, inverse: Floats, step: Step
) -> int:
    """The Takahashi recurrences for supernodes end..begin. Of each symmetric pair of entries in the matrix's pattern,
    `inverse` gets the one in the row that is eliminated first.

    With R = inv(U11') and Y = R' U12: Z12 = -Y Z22 and Z11 = R' R - Y Z21.
    """
    begin, end, stage, part, parts = step
    whole = stage == ALL_STAGES
    for s in range(end - 1, begin - 1, -1):
        width, height = front_shape(fronts, s)
        size = width + height
        panel = matrix_at(panels, fronts.panel_start[s], width, size)
        square = matrix_at(arena, fronts.square_start[s], height, height)
        top = matrix_at(spare, 0, width, size)  # [Z11 Z12]
        root = matrix_at(spare, width * size, width, width)[:, :]
        gain = matrix_at(spare, width * (size + width), width, height)
        left = matrix_at(spare, 2 * width * size, height, width)  # Z21
        start, stop = _share(height, part, parts)
        if whole or (stage == 0 and part == 0):
            set_diagonal(root, 1.0)
            solve_rows(panel[:, :width], root, True)
        if whole or stage == 1:
            product(gain[:, start:stop], root.T, panel[:, width + start : width + stop], 1.0, SET)
        if whole or stage == 2:
            product(top[:, width + start : width + stop], gain[:, :], square[:, start:stop], -1.0, SET)
            for i in range(start, stop):
                for k in range(width):
                    left[i, k] = top[k, width + i]
        low, high = _share(width, part, parts)
        if whole or stage == 3:
            own = top[low:high, :width]
            product(own, root[low:, low:high].T, root[low:, :], 1.0, SET)
            product(own, gain[low:high, :], left[:, :], -1.0, ADD)
            number_columns(fronts, s, local)
            exchange_entries(fronts, inverse, s, top, low, high, local, False)
        if (whole or stage == 4) and fronts.child[s] >= 0:
            exchange_squares(fronts, arena, s, top, 0, 0, low, high, False)
            exchange_squares(fronts, arena, s, left, width, 0, start, stop, False)
            exchange_squares(fronts, arena, s, square, width, width, start, stop, False)
    return -1
