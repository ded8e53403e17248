"""A product of linear-Gaussian factors, as arrays."""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Sparse


class Potential(NamedTuple):
    """exp(-(x - centre)' J (x - centre) / 2 + h'(x - centre)). J is symmetric and canonical, and may be indefinite."""

    J: Sparse
    h: Floats
    centre: Floats


class Problem(NamedTuple):
    """exp(constant) * potential(x) * the product over rows k of the density N(z_k; A_k x, variances_k).

    A is canonical. Variances are finite, and 0 makes a row exact. `semidefinite` says that J is known to be so,
    whatever rounding has made of its entries.
    """

    A: Sparse
    z: Floats
    variances: Floats
    potential: Potential | None = None
    constant: float = 0.0
    semidefinite: bool = False
