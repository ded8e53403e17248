"""One multivariate Gaussian, in covariance form, information form or both."""

from typing import Any, Self

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Seed, diagonals, read_only, transposed
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.core.intervals import central_interval
from gaussgm.core.labels import align
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.core.types import ArrayLike, MatrixLike
from gaussgm.dense import small

Form = tuple[Floats, Floats]

# Inverting a matrix whose condition, free of units, is below this keeps twelve digits.
WELL_CONDITIONED = 1e4
# A value this many standard deviations from those that a singular law allows is off by the rounding of a covariance.
OFF_SUPPORT = 1e-6


class Gaussian:
    """An immutable Gaussian with density proportional to exp(-x'Jx/2 + h'x).

    It may hold a message (J indefinite) or a degenerate law (cov singular). Asking for a form that does not exist
    raises `NotPositiveDefiniteError`.

    Examples:
        >>> g = Gaussian.from_information([2.0], [[4.0]])
        >>> g.mean, g.var
        (array([0.5]), array([0.25]))
    """

    __slots__ = ("_anchor", "_given_moments", "_information", "_moments")
    _moments: Form | None
    _information: Form | None
    _given_moments: bool
    # A point c and h - J c there. Far from the origin h has lost digits of the mean, and this has not.
    _anchor: Form | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("use Gaussian.from_moments(mean, cov) or Gaussian.from_information(h, J)")

    @classmethod
    def _of(cls, moments: Form | None = None, information: Form | None = None, anchor: Form | None = None) -> Self:
        """From arrays that are known to be valid, and that nothing will change."""
        gaussian = object.__new__(cls)
        gaussian._moments, gaussian._information = moments, information
        gaussian._given_moments, gaussian._anchor = moments is not None, anchor
        return gaussian

    @classmethod
    def from_moments(cls, mean: ArrayLike, cov: MatrixLike) -> Self:
        """From a mean and a covariance, which may be singular. A scalar `cov` is s*I and a flat one is a diagonal."""
        mean, cov, _ = align(mean, cov, None, None, ("mean", "cov"))
        mean, cov = checks.as_vector_and_symmetric(mean, cov, ("mean", "cov"))
        checks.require_semidefinite(cov, "cov")
        return cls._of((mean, cov))

    @classmethod
    def from_information(cls, h: ArrayLike, J: MatrixLike) -> Self:
        """From a potential vector and a symmetric precision matrix, which need not be definite."""
        h, J, _ = align(h, J, None, None, ("h", "J"))
        return cls._of(information=checks.as_vector_and_symmetric(h, J, ("h", "J")))

    def _moment_form(self) -> Form:
        if self._moments is None:
            cov = small.inverse(self.J, "J", "this Gaussian has no mean or covariance; read .h and .J")
            centre, slope = self._anchored()
            self._moments = centre + cov @ slope, cov
        return self._moments

    def _information_form(self) -> Form:
        if self._information is None:
            J = small.inverse(self._finite_cov(), "cov", "this Gaussian has no information form; read .mean and .cov")
            self._information = J @ self.mean, J
        return self._information

    def _anchored(self) -> Form:
        if self._given_moments:
            return self.mean, np.zeros(self.dim)
        return self._anchor or (np.zeros(self.dim), self.h)

    def _slope_at(self, x: Floats) -> Floats:
        """h - J x."""
        centre, slope = self._anchored()
        return slope - self.J @ (x - centre)

    def _finite_cov(self) -> Floats:
        if not np.isfinite(self.cov).all():
            raise NotPositiveDefiniteError(
                f"components {np.flatnonzero(np.isinf(self.var)).tolist()} have infinite variance: the observations "
                "do not determine them yet. Take .marginal() of the others"
            )
        return self.cov

    @property
    def dim(self) -> int:
        """The number of components."""
        return len((self._moments or self._information_form())[0])

    @property
    def mean(self) -> Floats:
        """Shape (dim,)."""
        return read_only(self._moment_form()[0])

    @property
    def cov(self) -> Floats:
        """Shape (dim, dim)."""
        return read_only(self._moment_form()[1])

    @property
    def var(self) -> Floats:
        """The diagonal of `cov`."""
        return self._moment_form()[1].diagonal()

    @property
    def std(self) -> Floats:
        """The square root of `var`."""
        return read_only(np.sqrt(self.var))

    @property
    def h(self) -> Floats:
        """The potential vector, J @ mean."""
        return read_only(self._information_form()[0])

    @property
    def J(self) -> Floats:
        """The precision matrix, inv(cov)."""
        return read_only(self._information_form()[1])

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds each component with this probability.

        Returns:
            `(lower, upper)`, each of shape (dim,).
        """
        return central_interval(self.mean, self.std, level)

    def _indices(self, indices: Any) -> Ints:
        chosen = np.arange(self.dim)[indices] if isinstance(indices, slice) else np.atleast_1d(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise ModelError(f"indices is {indices!r}; expected whole numbers")
        if ((chosen < -self.dim) | (chosen >= self.dim)).any():
            raise ModelError(f"indices is {indices!r}; expected numbers below the dimension, {self.dim}")
        positions: Ints = chosen.astype(np.int64) % max(self.dim, 1)
        if len(set(positions.tolist())) < len(positions):
            raise ModelError(f"indices is {indices!r}; expected no repeats")
        return positions

    def marginal(self, indices: ArrayLike | slice) -> "Gaussian":
        """The law of these components, in this order."""
        kept = self._indices(indices)
        return Gaussian._of((self.mean[kept], self.cov[np.ix_(kept, kept)]))

    def condition(self, indices: ArrayLike | slice, values: ArrayLike) -> "Gaussian":
        """The law of the other components, given the values of these."""
        given = self._indices(indices)
        values = checks.as_vector(values, "values", len(given))
        rest = np.setdiff1d(np.arange(self.dim), given)
        if self._given_moments:
            return self._conditioned_moments(given, values, rest)
        point, J = self._anchored()[0].copy(), self.J[np.ix_(rest, rest)]
        point[given] = values
        slope = self._slope_at(point)[rest]
        return Gaussian._of(None, (slope + J @ point[rest], J), (point[rest], slope))

    def _conditioned_moments(self, given: Ints, values: Floats, rest: Ints) -> "Gaussian":
        """With x = mean + S u for a standard Gaussian u, the values fix some directions of u and leave the others."""
        root, shift = small.square_root(self._finite_cov()), values - self.mean[given]
        scale = np.where(self.std[given] > 0, self.std[given], 1.0)
        left, lengths, directions = np.linalg.svd(root[given] / scale[:, None])
        rank = np.count_nonzero(np.square(lengths) > ROUNDING * self.dim)
        u = (left[:, :rank].T @ (shift / scale) / lengths[:rank]) @ directions[:rank]
        rounding = CANCELLED * (np.abs(values) + np.abs(self.mean[given]))
        slack = rounding + self.std[given] * (OFF_SUPPORT + np.linalg.norm(rounding / scale * (self.std[given] > 0)))
        if rank < len(given) and (np.abs(root[given] @ u - shift) > slack).any():
            raise ModelError(f"values {values.tolist()} are impossible: the singular covariance rules them out")
        free = root[rest] @ directions[rank:].T
        return Gaussian._of((self.mean[rest] + root[rest] @ u, free @ free.T))

    def transform(self, A: MatrixLike, offset: ArrayLike = 0, *, cov: MatrixLike = 0) -> "Gaussian":
        """The law of A x + offset + noise, for independent noise with covariance `cov`."""
        A = checks.as_matrix(A, "A", None, self.dim)
        offset, noise = checks.as_vector(offset, "offset", len(A)), checks.as_covariance(cov, "cov", len(A))
        root = A @ small.square_root(self._finite_cov())
        return Gaussian._of((A @ self.mean + offset, root @ root.T + noise))

    def _same_dim(self, other: "Gaussian") -> None:
        if not isinstance(other, Gaussian):
            raise ModelError(f"other is a {type(other).__name__}; expected a Gaussian")
        if other.dim != self.dim:
            raise ModelError(f"the Gaussians have dimensions {self.dim} and {other.dim}; expected the same")

    def _combine(self, other: "Gaussian", sign: int) -> "Gaussian":
        self._same_dim(other)
        h, J = self.h + sign * other.h, self.J + sign * other.J
        ours, theirs = self._anchored()[0], other._anchored()[0]
        centre = np.where(np.abs(other.J.diagonal()) > np.abs(self.J.diagonal()), theirs, ours)
        anchor = centre, self._slope_at(centre) + sign * other._slope_at(centre)
        pairs = [(self, other), (other, self)] if sign > 0 else [(self, other)]
        pairs = [(base, factor) for base, factor in pairs if base._given_moments and self.dim > 1]
        moments = None
        if pairs and (worst := _condition(checks.unit_diagonal(J)[0])) > WELL_CONDITIONED:
            for base, factor in pairs:
                moments, worst = base._updated(factor, sign, worst) or (moments, worst)
        return Gaussian._of(moments, (h, J), anchor)

    def _updated(self, factor: "Gaussian", sign: int, limit: float) -> tuple[Form, float] | None:
        """The moments of a product without inverting cov = S S', and their condition, if that is below `limit`.

        The new cov is S inv(I + S'JS) S', and the mean moves by that times h - J mean, for the factor's h and J.
        """
        root = small.square_root(self.cov)
        if factor._given_moments:  # its J has lost digits that its whitener has not
            whitener = factor._whitener()
            seen = whitener @ root
            curvature, slope = seen.T @ seen, whitener @ (factor.mean - self.mean) @ seen
        else:
            curvature, slope = root.T @ factor.J @ root, factor._slope_at(self.mean) @ root
        values, vectors = np.linalg.eigh(np.eye(self.dim) + sign * curvature)
        if not values[0] * limit > max(values[-1], 1):
            return None
        half = vectors / np.sqrt(values)
        root = root @ half
        mean = self.mean + sign * root @ (slope @ half)
        return (mean, root @ root.T), max(values[-1], 1) / values[0]

    def __mul__(self, other: "Gaussian") -> "Gaussian":
        """The product of densities: h and J add."""
        return self._combine(other, 1) if isinstance(other, Gaussian) else NotImplemented

    def __truediv__(self, other: "Gaussian") -> "Gaussian":
        """The quotient of densities: h and J subtract."""
        return self._combine(other, -1) if isinstance(other, Gaussian) else NotImplemented

    def _whitener(self) -> Floats:
        return small.inverse_root(self._finite_cov(), "cov", "this Gaussian has no density")

    def logpdf(self, x: ArrayLike) -> float | Floats:
        """The log density at a point, or at each row of an array of points."""
        points = checks.as_array(x, "x")
        if self.dim == 1 and points.shape[-1:] != (1,):
            points = points[..., None]
        elif points.shape == (self.dim, 1) and self.dim > 1:
            points = points.ravel()
        if points.shape[-1:] != (self.dim,):
            raise ModelError(f"x has shape {points.shape}; expected {self.dim} entries along the last axis")
        whitener = self._whitener()
        squares = np.square((points - self.mean) @ whitener.T).sum(-1)
        densities: Floats = -(squares + self.dim * LOG_2PI + small.root_logdet(whitener)) / 2
        return densities

    def entropy(self) -> float:
        """The differential entropy, in nats."""
        return float(self.dim * (1 + LOG_2PI) + small.root_logdet(self._whitener())) / 2

    def kl(self, other: "Gaussian") -> float:
        """The Kullback-Leibler divergence KL(self || other), in nats."""
        self._same_dim(other)
        return float(divergences(self.mean, self._finite_cov(), other.mean, other._finite_cov()))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` draws, as rows."""
        noise = np.random.default_rng(rng).standard_normal((checks.as_count(n, "n"), self.dim))
        return self.mean + noise @ small.square_root(self._finite_cov()).T

    def __repr__(self) -> str:
        try:
            names, arrays = ("mean", "cov"), self._moment_form()
        except NotPositiveDefiniteError:
            names, arrays = ("h", "J"), self._information_form()
        texts = [
            " ".join(np.array2string(array, precision=6, separator=", ", threshold=36).split()) for array in arrays
        ]
        return f"Gaussian({names[0]}={texts[0]}, {names[1]}={texts[1]})"


def _condition(matrix: Floats) -> float:
    """Of a positive-definite matrix; 0 for one that rounding has left, or that is, not so."""
    lowest, highest = np.linalg.eigvalsh(matrix)[[0, -1]]
    return float(highest / lowest) if lowest > ROUNDING * len(matrix) else 0.0


def divergences(mean: Floats, cov: Floats, other_mean: Floats, other_cov: Floats) -> Floats:
    """KL(first || other) for stacks of Gaussians."""
    whitener = small.inverse_root(other_cov, "the second covariance", "the divergence is infinite")
    small.inverse_root(cov, "the first covariance", "the divergence is infinite")
    # As a sum of terms that are each small when the two are close, it keeps its digits and its sign.
    root = whitener @ np.linalg.cholesky(cov)
    excess = np.square(diagonals(root)) - 1
    spread = (excess - 2 * np.log(diagonals(root))).clip(0).sum(-1) + np.square(np.tril(root, -1)).sum((-1, -2))
    shift = (mean - other_mean)[..., None, :] @ transposed(whitener)
    total: Floats = (spread + np.square(shift).sum((-1, -2))) / 2
    return total
