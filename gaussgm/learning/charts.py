"""Coordinates in which every point is a valid set of parameters, and a step of 1 is a moderate change.

Parameters are few, so this works on lists: NumPy's overhead would cost more than a short series' likelihood.
"""

import math

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.dense import small
from gaussgm.dense.blocks import INDEFINITE
from gaussgm.learning import polynomials
from gaussgm.learning.polynomials import EDGE
from gaussgm.models.stationary import LARGEST_RADIUS

Numbers = list[float]


class Piece:
    """Coordinates for some of the parameters. This base class leaves them as they are.

    Attributes:
        origin: The coordinates of the parameters that it was made from.
        units: A guess at each coordinate's standard error, or NaN.
        at_edge: Whether those parameters are so near to being invalid that they count as on the boundary.
    """

    at_edge = False

    def __init__(self, values: Numbers) -> None:
        self.origin, self.units = values, [math.nan] * len(values)

    def parameters(self, x: Numbers) -> Numbers:
        return x

    def pulled(self, x: Numbers, gradient: Numbers) -> Numbers:
        """The gradient in the coordinates, from that in the parameters."""
        return gradient

    def allows(self, values: Numbers) -> bool:
        return True


class Variances(Piece):
    """v = faint sinh(x)^2, where `faint` is the least variance that the data would notice.

    Above `faint`, x is half a logarithm, so scale does not matter. Below, it is a square root, so a variance of zero is
    an ordinary point and no endless plateau.
    """

    def __init__(self, values: Numbers, faint: Numbers) -> None:
        self._faint = faint
        self.origin = [math.asinh(math.sqrt(v / unit)) for v, unit in zip(values, faint)]
        self.units = [1 / math.cosh(x) for x in self.origin]

    def parameters(self, x: Numbers) -> Numbers:
        return [unit * math.sinh(at) ** 2 for at, unit in zip(x, self._faint)]

    def pulled(self, x: Numbers, gradient: Numbers) -> Numbers:
        return [g * unit * math.sinh(2 * at) for at, g, unit in zip(x, gradient, self._faint)]

    def allows(self, values: Numbers) -> bool:
        return min(values) >= 0


class Covariance(Piece):
    """The lower triangle of S K K' S, where S holds fixed scales and x is the lower triangle of K."""

    def __init__(self, values: Numbers, faint: Numbers) -> None:
        self._lower = np.tril_indices(len(faint))
        cov = self._symmetric(values)
        self._scale = np.sqrt(np.maximum(cov.diagonal(), faint))[:, None]
        self.origin = np.linalg.qr((small.square_root(cov) / self._scale).T).R.T[self._lower].tolist()
        self.units = [math.nan] * len(values)

    def _triangle(self, entries: Numbers) -> Floats:
        matrix = np.zeros((self._lower[0][-1] + 1,) * 2)
        matrix[self._lower] = entries
        return matrix

    def _symmetric(self, entries: Numbers) -> Floats:
        lower = self._triangle(entries)
        return lower + np.tril(lower, -1).T

    def parameters(self, x: Numbers) -> Numbers:
        root = self._scale * self._triangle(x)
        return list((root @ root.T)[self._lower])

    def pulled(self, x: Numbers, gradient: Numbers) -> Numbers:
        G = self._triangle(gradient)
        return list((self._scale * ((G + G.T) @ (self._scale * self._triangle(x))))[self._lower])

    def allows(self, values: Numbers) -> bool:
        return is_covariance(self._symmetric(values))


def is_covariance(matrix: Floats) -> bool:
    variances = matrix.diagonal()
    plausible = variances.min() >= 0 and not matrix[variances == 0].any()
    return bool(plausible and small.definiteness(matrix) != INDEFINITE)


class Damping(Piece):
    """damping = tanh(x)^2."""

    def __init__(self, values: Numbers, count: int) -> None:
        share = min(values[0] / LARGEST_RADIUS, LARGEST_RADIUS)
        self.origin, self.units = [math.atanh(math.sqrt(share))], [2 / math.sqrt(count)]
        self.at_edge = 1 - values[0] < 10 * (1 - EDGE)

    def parameters(self, x: Numbers) -> Numbers:
        return [LARGEST_RADIUS * math.tanh(x[0]) ** 2]

    def pulled(self, x: Numbers, gradient: Numbers) -> Numbers:
        return [gradient[0] * LARGEST_RADIUS * 2 * math.tanh(x[0]) * (1 - math.tanh(x[0]) ** 2)]

    def allows(self, values: Numbers) -> bool:
        return 0 <= values[0] < 1


class Polynomial(Piece):
    """AR coefficients (`sign` 1) or MA coefficients (-1), through their partial correlations."""

    def __init__(self, values: Numbers, sign: int, count: int) -> None:
        self._sign, partials, self.origin, self.units = sign, values.copy(), values.copy(), values.copy()
        polynomials.make_valid(values, sign, EDGE**100, partials)  # rounding may have put a root outside
        polynomials.to_coordinates(values, sign, count, self.origin, self.units)
        self.at_edge = any(1 - abs(r) < 10 * (1 - EDGE) for r in partials)

    def parameters(self, x: Numbers) -> Numbers:
        polynomials.to_coefficients(x, len(x), self._sign, values := x.copy())
        return values

    def pulled(self, x: Numbers, gradient: Numbers) -> Numbers:
        polynomials.pull_back(x, self._sign, gradient, x.copy())
        return gradient

    def allows(self, values: Numbers) -> bool:
        return polynomials.is_valid(values, self._sign)


class Chart:
    """Coordinates for all the parameters, about one point. Each piece comes with the places of its parameters."""

    def __init__(self, pieces: list[tuple[list[int], Piece]]) -> None:
        self._pieces = pieces
        self._order = np.argsort([place for places, _ in self._pieces for place in places])
        self.origin = self._joined([piece.origin for _, piece in pieces])
        self.units = self._joined([piece.units for _, piece in pieces])

    def edges(self) -> list[int]:
        """The parameters whose piece is at its edge."""
        return [place for places, piece in self._pieces if piece.at_edge for place in places]

    def _joined(self, lists: list[Numbers]) -> Floats:
        return np.array([number for numbers in lists for number in numbers])[self._order]

    def parameters(self, x: Floats) -> Floats:
        at = x.tolist()
        return self._joined([piece.parameters([at[i] for i in places]) for places, piece in self._pieces])

    def pulled(self, x: Floats, gradient: Floats) -> Floats:
        at, g = x.tolist(), gradient.tolist()
        return self._joined([piece.pulled([at[i] for i in own], [g[i] for i in own]) for own, piece in self._pieces])

    def allows(self, parameters: Floats, changed: int) -> bool:
        """Whether parameters are valid, given that they were before one changed."""
        places, piece = next(pair for pair in self._pieces if changed in pair[0])
        return piece.allows(parameters[places].tolist())


class Plain(Chart):
    """The parameters as they are."""

    def __init__(self, parameters: Floats) -> None:
        self._pieces = [(list(range(len(parameters))), Piece([]))]
        self.origin, self.units = parameters, parameters * math.nan

    def parameters(self, x: Floats) -> Floats:
        return x


class Centred(Chart):
    """A chart in which offsets follow the matrices beside them, so that A x + offset stays put at the usual x.

    Far from the origin the two are otherwise tied in a valley that is too narrow to follow.
    """

    def __init__(self, pieces: list[tuple[list[int], Piece]], following: Floats) -> None:
        """`following[i, j]` is how far offset i moves with parameter j."""
        super().__init__(pieces)
        self._offsets = np.flatnonzero(following.any(1))
        self._following, self._anchor = following[self._offsets], super().parameters(self.origin)

    def parameters(self, x: Floats) -> Floats:
        parameters = super().parameters(x)
        parameters[self._offsets] += self._following @ (parameters - self._anchor)
        return parameters

    def pulled(self, x: Floats, gradient: Floats) -> Floats:
        return super().pulled(x, gradient + gradient[self._offsets] @ self._following)
