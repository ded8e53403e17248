"""How kernels run: compilation, threads and progress."""

from gaussgm.runtime.compilation import (
    compiling_everything,
    helper,
    inline,
    kernel,
    on_lanes,
    one_signature,
    vectorised,
    viewer,
)
from gaussgm.runtime.lanes import (
    LANES,
    aligned_rows,
    copy_entries,
    largest,
    load,
    magnitudes,
    prefetch,
    splat,
    store,
    sum_of,
    transpose_tile,
    zero_within,
)
from gaussgm.runtime.primitives import Size, fixed_size, fortran, interpreted, matrix_at, size_of
from gaussgm.runtime.progress import Progress
from gaussgm.runtime.threads import Team, split_evenly

__all__ = [
    "LANES",
    "Progress",
    "Size",
    "Team",
    "aligned_rows",
    "compiling_everything",
    "copy_entries",
    "fixed_size",
    "fortran",
    "helper",
    "inline",
    "interpreted",
    "kernel",
    "largest",
    "load",
    "magnitudes",
    "matrix_at",
    "on_lanes",
    "one_signature",
    "prefetch",
    "size_of",
    "splat",
    "split_evenly",
    "store",
    "sum_of",
    "transpose_tile",
    "vectorised",
    "viewer",
    "zero_within",
]
