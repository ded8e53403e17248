"""High-precision references for small graphs and systems, from raw arrays. Nothing here imports gaussgm.

Inputs are taken as exact, and may hold `mp.mpf` numbers. The formulas are the textbook's, made safe by digits alone:
"no information" is a variance of 1e200. Answers are rounded to float64, with a variance of inf where nothing
determines a component. `precise_log_*` keeps every digit, for differences.
"""

from types import SimpleNamespace

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 640  # a product of two vague variances still leaves 240 digits after the point
VAGUE = mp.mpf(10) ** 200
UNBOUNDED = mp.mpf(10) ** 100  # a variance above this holds a share of VAGUE
NOTHING = mp.mpf(10) ** -150  # a variance below this is rounding
ZERO, ONE = mp.mpf(0), mp.mpf(1)
LOG_2PI = mp.log(2 * mp.pi)


def numbers(values):
    """An object array of high-precision numbers."""
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    return np.array([mp.mpf(value) for value in values.ravel().tolist()], object).reshape(values.shape)


def floats(values):
    values = np.asarray(values, object)
    rounded = np.array([float(value) for value in values.ravel()]).reshape(values.shape)
    return np.where(np.abs(rounded) < float(NOTHING), 0.0, rounded)


def _covariances(values):
    rounded = floats(values)
    return np.where(np.abs(rounded) > float(UNBOUNDED), np.copysign(np.inf, rounded), rounded)


def _laws(mean, cov, **more):
    cov = _covariances(cov)
    return SimpleNamespace(mean=floats(mean), cov=cov, var=np.diagonal(cov, axis1=-2, axis2=-1), **more)


def _zeros(*shape):
    return np.full(shape, ZERO, object)


def _square(value, size):
    """A scalar is a multiple of the identity, and a flat array a diagonal."""
    value = numbers(value)
    if value.ndim >= 2:
        return value
    matrix = _zeros(size, size)
    np.fill_diagonal(matrix, value)
    return matrix


def _times(A, B):
    """A @ B, skipping the zeros of A."""
    product = _zeros(len(A), *B.shape[1:])
    for i, row in enumerate(A):
        used = row.nonzero()[0]
        if len(used):
            weights, picked = row[used].tolist(), B[used].T.tolist()
            product[i] = mp.fdot(weights, picked) if B.ndim == 1 else [mp.fdot(weights, line) for line in picked]
    return product


def _sandwich(A, P):
    """A P A' for a symmetric P."""
    return _times(A, _times(A, P).T)


def _ldl(S):
    """S = L diag(D) L', skipping zeros. A pivot of zero has a zero column, as in any covariance."""
    S, L = S.copy(), _square(1, len(S))
    for k in range(len(S)):
        below = k + 1 + S[k + 1 :, k].nonzero()[0]
        if abs(S[k, k]) > NOTHING / VAGUE and len(below):
            L[below, k] = S[below, k] / S[k, k]
            S[np.ix_(below, below)] -= np.outer(L[below, k], S[k, below])
    return L, S.diagonal().copy()


def _forward(L, B):
    """inv(L) B for a unit lower-triangular L."""
    B = B.copy()
    for i in range(1, len(L)):
        B[i] = B[i] - _times(L[i : i + 1, :i], B[:i])[0]
    return B


def _inverse(S):
    """inv(S) and log |det S| of a symmetric matrix."""
    L, D = _ldl(S)
    half = _forward(L, _square(1, len(S))) / D[:, None]
    return _forward(L.T[::-1, ::-1], half[::-1])[::-1], mp.log(abs(mp.fprod(D)))


def _condition(mean, cov, row, value, variance):
    """Take in row x = value + noise. Gives the new law, and (error, its variance, gain) unless the row was known."""
    spread = _times(row[None], cov)[0]
    error, total = value - mp.fdot(row, mean), mp.fdot(row, spread) + variance
    if abs(total) < NOTHING:
        return mean, cov, None
    gain = spread / total
    return mean + gain * error, cov - np.outer(gain, spread), (error, total, gain)


def _log_density(error, variance):
    return -(LOG_2PI + mp.log(abs(variance)) + error**2 / variance) / 2


def graph(h, J, evidence=None):
    """`factor_graph` of the one potential exp(h'x - x'Jx / 2). Its `log_evidence` is the log partition function."""
    return factor_graph(len(h), potentials=[(range(len(h)), h, J)], evidence=evidence)


def factor_graph(size, measurements=(), potentials=(), evidence=None, weighted=()):
    """`mean`, `cov`, `var` and `log_evidence` (the log integral of the product of the factors) of `size` numbers.

    Args:
        size: How many scalar components there are.
        measurements: (columns, A, z, cov) for N(z; A x[columns], cov). cov may be singular; an exact row that
            earlier ones imply is skipped, whether or not it agrees with them.
        potentials: (columns, h, J) for exp(h'x - x'Jx / 2), which may be indefinite.
        evidence: {column: value}. These columns stay in the answer, with variance 0.
        weighted: (columns, A, z, precision), normalised by the product of the precision's non-zero eigenvalues.
    """
    h, J, log_evidence, exact = _zeros(size), _square(1 / VAGUE, size), ZERO, []

    def add(columns, shift, precision):
        h[list(columns)] += shift
        J[np.ix_(list(columns), list(columns))] += precision

    def rows_of(columns, A, z, noise):
        z = numbers(z).ravel()
        return numbers(A).reshape(len(z), len(columns)), z, _square(noise, len(z))

    for columns, shift, precision in potentials:
        add(columns, numbers(shift).ravel(), _square(precision, len(columns)))
    for columns, *rest in weighted:
        A, z, W = rows_of(columns, *rest)
        rank = np.linalg.matrix_rank(floats(W))
        add(columns, A.T @ (W @ z), A.T @ W @ A)
        kept = sorted(mp.eigsy(mp.matrix(W.tolist()), eigvals_only=True), reverse=True)[:rank]
        log_evidence += (mp.log(mp.fprod(kept)) - rank * LOG_2PI - z @ W @ z) / 2
    for columns, *rest in measurements:
        A, z, cov = rows_of(columns, *rest)
        L, D = _ldl(cov)
        for row, value, variance in zip(_forward(L, A), _forward(L, z), D):
            if abs(variance) < NOTHING:
                exact.append((columns, row, value))
            else:
                add(columns, row * (value / variance), np.outer(row, row / variance))
                log_evidence += _log_density(value, variance)
    exact += [([column], [ONE], mp.mpf(float(value))) for column, value in (evidence or {}).items()]

    cov, log_det = _inverse(J)
    mean = _times(h[None], cov)[0]
    log_evidence += (size * LOG_2PI - log_det + mp.fdot(h, mean)) / 2
    for columns, entries, value in exact:
        row = _zeros(size)
        row[list(columns)] = entries
        mean, cov, news = _condition(mean, cov, row, value, ZERO)
        log_evidence += _log_density(*news[:2]) if news else 0
    return _laws(mean, cov, log_evidence=float(log_evidence), precise_log_evidence=log_evidence)


def _stationary_cov(A, Q):
    """The sum of A^k Q A'^k, by doubling."""
    for _ in range(80):
        if max(abs(entry) for entry in A.ravel()) < NOTHING:
            return Q
        Q, A = Q + _sandwich(A, Q), _times(A, A)
    raise ValueError("the transition is not stable")


def _by_step(value, axes):
    return (lambda t: value[t]) if value.ndim > axes else (lambda t: value)


def _start(initial_mean, initial_cov, stationary, A, shift, Q):
    d = len(A)
    if isinstance(initial_cov, str):
        stationary = np.full(d, initial_cov == "stationary")
        initial_cov = {"diffuse": np.inf, "stationary": 0}[initial_cov]
    cov = _square(initial_cov, d)
    cov[cov == mp.inf] = VAGUE
    mean = _zeros(d) + numbers(0 if initial_mean is None else initial_mean)
    if np.any(stationary):
        block = np.ix_(stationary, stationary)
        cov[block] = _stationary_cov(A[block], Q[block])
        if initial_mean is None:
            gap = mp.matrix((_square(1, d) - A)[block].tolist())
            mean[stationary] = list(mp.lu_solve(gap, shift[stationary].tolist()))
    return mean, cov


def system(
    y,
    *,
    transition,
    observation,
    process_cov,
    observation_cov,
    initial_cov,
    initial_mean=None,
    noise_gain=None,
    transition_offset=0,
    observation_offset=0,
    stationary=None,
    smooth=True,
):
    """Filter and smooth y, where NaN is missing. To forecast, append rows of NaN and read `observations`.

    The keywords are LinearDynamicalSystem's; 3-D matrices and 2-D offsets vary with time. `initial_cov` is "diffuse",
    "stationary" or a covariance with inf for each diffuse state; `stationary` masks the states that start so instead.
    The likelihood integrates over a flat prior on those diffuse directions that y determines.

    Returns:
        `log_likelihood`, `precise_log_likelihood`, and the laws (`mean`, `cov`, `var`, by step) `predicted`,
        `filtered` and `expected` (y[t] given the past). With `smooth`, also `smoothed`, `observations` (with fresh
        noise), `filled` (y itself) and the array `cross_cov`, Cov(x[t], x[t+1]).
    """
    y = np.asarray(y, float).reshape(len(y), -1)
    p, C = y.shape[1], numbers(observation)
    d = np.shape(transition)[-1] if np.ndim(transition) else C.shape[-1] if C.ndim else p
    A, C = _by_step(_square(transition, d), 2), _by_step(C[None] if C.ndim == 1 else _square(C, d), 2)
    if noise_gain is None:
        Q = _square(process_cov, d)
    else:
        G = numbers(noise_gain)
        G = G[:, None] if G.ndim == 1 else _square(G, d)
        Q = G @ _square(process_cov, G.shape[-1]) @ G.swapaxes(-1, -2)
    Q, R = _by_step(Q, 2), _by_step(_square(observation_cov, p), 2)
    shift = _by_step(_zeros(d) + numbers(transition_offset), 1)
    offset = _by_step(_zeros(p) + numbers(observation_offset), 1)

    def sensed(t, mean, cov):
        return _times(C(t), mean) + offset(t), _sandwich(C(t), cov) + R(t)

    def decorrelated(t):
        """The sensors' order, seen first, and L, D of their noise; the seen rows and values under inv(L)."""
        order, seen = np.argsort(np.isnan(y[t]), kind="stable"), np.flatnonzero(~np.isnan(y[t]))
        L, D = _ldl(R(t)[np.ix_(order, order)])
        head = L[: len(seen), : len(seen)]
        return order, L, D, _forward(head, C(t)[seen]), _forward(head, numbers(y[t, seen]) - offset(t)[seen])

    def filled(t, mean, cov):
        order, L, D, rows, values = decorrelated(t)
        known, unknown, back = L[:, : len(rows)], L[:, len(rows) :], np.argsort(order)
        slope = C(t)[order] - _times(known, rows)
        centre = _times(slope, mean) + offset(t)[order] + _times(known, values)
        return centre[back], (_sandwich(slope, cov) + _times(unknown * D[len(rows) :], unknown.T))[np.ix_(back, back)]

    def stacked(laws):
        return _laws(*zip(*laws))

    mean, cov = _start(initial_mean, initial_cov, stationary, A(0), shift(0), Q(0))
    predicted, filtered, updates, log_likelihood = [], [], [], ZERO
    for t in range(len(y)):
        if t:
            mean, cov = _times(A(t - 1), mean) + shift(t - 1), _sandwich(A(t - 1), cov) + Q(t - 1)
        predicted.append((mean, cov))
        updates.append([])
        _, _, D, rows, values = decorrelated(t)
        for row, value, variance in zip(rows, values, D):
            mean, cov, news = _condition(mean, cov, row, value, variance)
            if news:
                updates[t].append((row, *news))
                log_likelihood += _log_density(*news[:2]) + (
                    (LOG_2PI + mp.log(VAGUE)) / 2 if news[1] > UNBOUNDED else 0
                )
        filtered.append((mean, cov))
    result = SimpleNamespace(
        log_likelihood=float(log_likelihood),
        precise_log_likelihood=log_likelihood,
        predicted=stacked(predicted),
        filtered=stacked(filtered),
        expected=stacked([sensed(t, *law) for t, law in enumerate(predicted)]),
    )
    if smooth:
        smoothed, cross = _smooth(A, predicted, filtered, updates)
        result.smoothed, result.cross_cov = stacked(smoothed), _covariances(cross).reshape(-1, d, d)
        result.observations = stacked([sensed(t, *law) for t, law in enumerate(smoothed)])
        result.filled = stacked([filled(t, *law) for t, law in enumerate(smoothed)])
    return result


def _smooth(A, predicted, filtered, updates):
    """The backward pass in r and N, the gradient and curvature of the later data's log density."""
    d = len(predicted[0][0])
    r, N, smoothed, cross = _zeros(d), _zeros(d, d), [], []
    for t in reversed(range(len(predicted))):
        for row, error, variance, gain in reversed(updates[t]):
            pulled = _times(gain[None], N)[0]
            half = np.outer(row, pulled - row * ((1 / variance + mp.fdot(gain, pulled)) / 2))
            r, N = r + row * (error / variance - mp.fdot(gain, r)), N - half - half.T
        mean, cov = predicted[t]
        kept = _square(1, d) - _times(N, cov)
        smoothed.append((mean + _times(cov, r), _times(cov, kept)))
        if t:
            cross.append(_times(_times(A(t - 1), filtered[t - 1][1]).T, kept))
            r, N = _times(A(t - 1).T, r), _sandwich(A(t - 1).T, N)
    return smoothed[::-1], cross[::-1]
