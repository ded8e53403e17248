"""Slow and obvious twins of the library's algorithms. They use NumPy alone."""

import decimal

import numpy as np


def spans(dims):
    ends = np.cumsum(dims)
    return [np.arange(end - dim, end) for dim, end in zip(dims, ends)]


def algorithm_1(h, J, clusters, damping=0.0, order=None):
    """The paper's Algorithm 1. Yields (P, z, Q, v) for iterates 0, 1, ...; `order` sends messages one at a time."""
    count = len(clusters)
    block = {(i, j): J[np.ix_(clusters[i], clusters[j])] for i in range(count) for j in range(count)}
    edges = [(i, j) for i, j in block if i != j and block[i, j].any()]
    Q = {(i, j): np.zeros_like(block[j, j]) for i, j in edges}
    v = {(i, j): np.zeros(len(clusters[j])) for i, j in edges}

    def belief(i):
        senders = [k for k, j in edges if j == i]
        return block[i, i] + sum(Q[k, i] for k in senders), h[clusters[i]] + sum(v[k, i] for k in senders)

    def message(i, j):
        P, z = belief(i)
        gain = -block[j, i] @ np.linalg.inv(P - Q[j, i])
        new = gain @ block[i, j], gain @ (z - v[j, i])
        return (1 - damping) * new[0] + damping * Q[i, j], (1 - damping) * new[1] + damping * v[i, j]

    while True:
        P, z = zip(*map(belief, range(count)))
        yield P, z, dict(Q), dict(v)
        if order is None:
            for edge, new in [(edge, message(*edge)) for edge in edges]:
                Q[edge], v[edge] = new
        else:
            for edge in order:
                Q[edge], v[edge] = message(*edge)


def factor_propagation(h, blocks, factors, dims):
    """Synchronous messages from factors {scope: off-diagonal blocks over all the rows}. Yields (means, covariances)."""
    rows = spans(dims)
    Q = {(scope, i): np.zeros_like(blocks[i]) for scope in factors for i in scope}
    v = {(scope, i): np.zeros(dims[i]) for scope, i in Q}
    while True:
        P = [blocks[i] + sum(Q[key] for key in Q if key[1] == i) for i in range(len(dims))]
        z = [h[rows[i]] + sum(v[key] for key in v if key[1] == i) for i in range(len(dims))]
        yield np.concatenate([np.linalg.solve(*pair) for pair in zip(P, z)]), list(map(np.linalg.inv, P))
        new = {}
        for scope, i in Q:
            full, potential = factors[scope].copy(), np.zeros(len(h))
            for j in scope:
                full[np.ix_(rows[j], rows[j])], potential[rows[j]] = P[j] - Q[scope, j], z[j] - v[scope, j]
            others = np.concatenate([rows[j] for j in scope if j != i])
            gain = -full[np.ix_(rows[i], others)] @ np.linalg.inv(full[np.ix_(others, others)])
            new[scope, i] = gain @ full[np.ix_(others, rows[i])], gain @ potential[others]
        for key, message in new.items():
            Q[key], v[key] = message


def unroll(neighbours, root, layers):
    """(reference, parent) for each node of a computation tree."""
    tree, layer = [(root, -1)], [0]
    for _ in range(layers - 1):
        start = len(tree)
        for k in layer:
            node, parent = tree[k]
            tree += [(other, k) for other in neighbours[node] if parent < 0 or other != tree[parent][0]]
        layer = range(start, len(tree))
    return tree


class DenseSystem:
    """The joint law of all states and observations of a dynamical system whose every part is given for every step."""

    def __init__(self, steps, mean, cov, A, shift, Q, C, offset, R):
        d, p = len(mean), C.shape[1]
        means, loading = [mean], np.eye(steps * d)
        noise = np.zeros((steps * d, steps * d))
        noise[:d, :d] = cov
        observe, R_all = np.zeros((steps * p, steps * d)), np.zeros((steps * p, steps * p))
        for t in range(steps):
            now, later, seen = slice(t * d, (t + 1) * d), slice((t + 1) * d, (t + 2) * d), slice(t * p, (t + 1) * p)
            observe[seen, now], R_all[seen, seen] = C[t], R[t]
            if t + 1 < steps:
                means.append(A[t] @ means[-1] + shift[t])
                loading[later] += A[t] @ loading[now]
                noise[later, later] = Q[t]
        self.d, self.p, self.steps, self.observe, self.start_loading = d, p, steps, observe, loading[:, :d]
        self.x_mean, self.x_cov = np.concatenate(means), loading @ noise @ loading.T
        self.y_mean = observe @ self.x_mean + offset[:steps].ravel()
        self.y_cov = observe @ self.x_cov @ observe.T + R_all

    def posterior(self, y, upto=None, diffuse=False):
        """Means (T, d), covariances (T, d, T, d) and the log-likelihood, given y[:upto]. `diffuse` adds a flat x[0]."""
        flat = y.ravel()
        seen = np.flatnonzero(~np.isnan(flat[: None if upto is None else upto * self.p]))
        S, error = self.y_cov[np.ix_(seen, seen)], (flat - self.y_mean)[seen]
        precision = np.linalg.inv(S)
        gain = self.x_cov @ self.observe[seen].T @ precision
        mean, cov = self.x_mean + gain @ error, self.x_cov - gain @ S @ gain.T
        log_likelihood = -(np.linalg.slogdet(2 * np.pi * S)[1] + error @ precision @ error) / 2
        if diffuse:
            X = self.observe[seen] @ self.start_loading
            information, effect = X.T @ precision @ X, self.start_loading - gain @ X
            start = np.linalg.solve(information, X.T @ precision @ error)
            mean, cov = mean + effect @ start, cov + effect @ np.linalg.solve(information, effect.T)
            log_likelihood += (start @ information @ start - np.linalg.slogdet(information / (2 * np.pi))[1]) / 2
        return mean.reshape(self.steps, self.d), cov.reshape(self.steps, self.d, self.steps, self.d), log_likelihood


def long_precision_variances(A, seen):
    """Smoothed variances in 100 digits. The prior and all noises are I, and state 0 is observed at the steps `seen`."""
    with decimal.localcontext(prec=100):
        A, identity = (np.vectorize(decimal.Decimal)(matrix) for matrix in (A, np.eye(len(A))))
        P, steps = identity, []
        for observed in seen:
            precision = int(observed) / (P[0, 0] + 1)
            L = A @ (identity - np.outer(P[0] * precision, identity[0]))
            steps.append((P, L, precision))
            P = A @ P @ L.T + identity
            P = (P + P.T) / 2
        N, variances = 0 * identity, []
        for P, L, precision in reversed(steps):
            N = L.T @ N @ L
            N[0, 0] += precision
            variances.append(np.diagonal(P - P @ N @ P))
    return np.array(variances[::-1], float)


def textbook_propagation(factors, dims, damping=0.0):
    """Sum-product on factors {name: (scope, h, J)}. Yields {(name, variable): (h, J)}, until an integral diverges.

    Factors over one variable have spoken at the start. In each iteration every variable speaks, and then every factor.
    """
    flat = [(np.zeros(dim), np.zeros((dim, dim))) for dim in dims]
    messages = {(f, i): (h, J) if len(scope) == 1 else flat[i] for f, (scope, h, J) in factors.items() for i in scope}
    while True:
        yield dict(messages)
        new = {}
        for f, i in messages:
            scope, h, J = factors[f]
            h, J, rows = h.copy(), J.copy(), dict(zip(scope, spans([dims[j] for j in scope])))
            for (g, j), (v, Q) in messages.items():
                if g != f and j != i and j in scope:
                    h[rows[j]] += v
                    J[np.ix_(rows[j], rows[j])] += Q
            own, others = rows[i], np.setdiff1d(np.arange(len(h)), rows[i])
            if len(others) and np.linalg.cond(J[np.ix_(others, others)]) > 1e8:
                return
            gain = J[np.ix_(own, others)] @ np.linalg.inv(J[np.ix_(others, others)])
            fresh = h[own] - gain @ h[others], J[np.ix_(own, own)] - gain @ J[np.ix_(others, own)]
            new[f, i] = tuple((1 - damping) * a + damping * b for a, b in zip(fresh, messages[f, i]))
        messages = new
