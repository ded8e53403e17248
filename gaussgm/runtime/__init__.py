"""How kernels run: compilation, threads and progress."""

from gaussgm.runtime.compilation import helper, inline, kernel, vectorised, viewer
from gaussgm.runtime.primitives import Size, fixed_size, fortran, matrix_at, size_of
from gaussgm.runtime.progress import Progress
from gaussgm.runtime.threads import Team, split_evenly

__all__ = [
    "Progress",
    "Size",
    "Team",
    "fixed_size",
    "fortran",
    "helper",
    "inline",
    "kernel",
    "matrix_at",
    "size_of",
    "split_evenly",
    "vectorised",
    "viewer",
]
