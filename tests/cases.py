"""Models that several test files use."""

import numpy as np
from naive import DenseSystem, spans
from scipy import io, sparse

import gaussgm as gm

CLUSTERS = [[0, 1], [2, 3], [4, 5]]
AWKWARD_LABELS = ["a:b", "node", '"', "<b>", "\\N", "é", (1, "x"), 1, "1", "=1+1", "$x$", "a&amp;b", "{|}", "end\\"]

# name: (walk radius, log det), computed independently from the files
MATRICES = {
    "nos4": (1.19866722, -157.6750605),
    "mesh3e1": (0.79088478, 402.1593833),
    "494_bus": (0.99997467, 1628.406033),
    "gr_30_30": (0.99231715, 1762.520923),
    "bcsstk08": (1.96530936, 14650.23003),
    "1138_bus": (0.99999592, 4240.821185),
    "Trefethen_2000": (0.86010871, 17227.85572),
    "bcsstk16": (2.82814814, 96826.29285),
    "fv1": (0.85409020, 11293.30698),
    "bodyy4": (0.99535015, 40667.22858),
}


def real_matrix(data, name):
    J = sparse.csr_array(io.mmread(data / "matrices" / f"{name}.mtx"))
    h = np.random.default_rng(0).standard_normal(J.shape[0]) * np.sqrt(J.diagonal())
    return h, J


def homework(r, h=(1.0, 2.0, 3.0, 4.0)):
    return gm.GaussianGraph.from_information(h, [[1, -r, r, r], [-r, 1, r, 0], [r, r, 1, r], [r, 0, r, 1]])


def random_model(rng, count=6, max_dim=1, *, density=0.5, tree=False, margin=None, sparse_blocks=False):
    """(graph, h, J, dims). Diagonally dominant; or, with `margin`, just that far from singular."""
    dims = rng.integers(1, max_dim + 1, count)
    rows, size = spans(dims), dims.sum()
    J = np.zeros((size, size))
    for i in range(count):
        neighbours = [rng.integers(i)] if tree and i else [j for j in range(i) if rng.random() < density]
        for j in [*neighbours, i]:
            block = rng.standard_normal((dims[i], dims[j]))
            J[np.ix_(rows[i], rows[j])] = block * (rng.random(block.shape) < 0.4) if sparse_blocks else block
    J = np.tril(J, -1) + np.tril(J, -1).T
    J += np.diag(np.abs(J).sum(1) * 1.2 + 0.3) if margin is None else (margin - np.linalg.eigvalsh(J)[0]) * np.eye(size)
    h = rng.standard_normal(size)
    return gm.GaussianGraph.from_information(h, J, dims=dims), h, J, dims


def awkward_graph():
    chain = gm.templates.cycle(len(AWKWARD_LABELS), 0.3, h=np.arange(len(AWKWARD_LABELS)))
    return gm.GaussianGraph.from_information(chain.h, chain.J, labels=AWKWARD_LABELS)


def pose_graph(count, edges, anchored=True):
    graph = gm.FactorGraph()
    graph.add_variables(range(count), 2)
    if anchored:
        graph.add_prior(0, [0, 0], cov=1e-4)
    for i, j, offset, information in edges:
        graph.add_measurement({i: -1, j: 1}, offset, precision=information)
    return graph


ENGINES = {
    "exact": gm.exact,
    "gabp": gm.gabp,
    "synchronous": lambda model: gm.gabp(model, schedule="synchronous"),
    "gabp_m": lambda model: gm.gabp_m(model, gm.clustering.contiguous(model, 2)),
    "convergent": gm.convergent_gabp,
    "convergent_m": lambda model: gm.convergent_gabp(model, gm.clustering.contiguous(model, 2)),
    "fmp": gm.fmp,
    "fmp_1": lambda model: gm.fmp(model, 1),
}


def random_system(rng, steps, d, p, *, singular=False, initial_cov=None):
    """(system, its dense twin), with every part different at every step."""

    def covariances(size, rank):
        root = rng.standard_normal((steps, size, rank))
        return root @ root.swapaxes(1, 2) + (0 if rank < size else 0.1 * np.eye(size))

    noises = d - 1 if singular and d > 1 else d
    A, C = rng.standard_normal((steps, d, d)) / np.sqrt(d), rng.standard_normal((steps, p, d))
    gain, Q, R = (
        rng.standard_normal((steps, d, noises)) + 2 * np.eye(d, noises),
        covariances(noises, noises),
        covariances(p, p - singular),
    )
    control, inputs = rng.standard_normal((steps, d, 2)), rng.standard_normal((steps, 2))
    drift, offset, mean, cov = (
        rng.standard_normal((steps, d)),
        rng.standard_normal((steps, p)),
        rng.standard_normal(d),
        covariances(d, noises)[0],
    )
    system = gm.LinearDynamicalSystem(
        transition=A,
        observation=C,
        process_cov=Q,
        observation_cov=R,
        noise_gain=gain,
        control=control,
        inputs=inputs,
        transition_offset=drift,
        observation_offset=offset,
        initial_mean=mean,
        initial_cov=cov if initial_cov is None else initial_cov,
    )
    shift = np.einsum("tij,tj->ti", control, inputs) + drift
    start = cov if initial_cov is None or isinstance(initial_cov, str) else initial_cov
    return system, DenseSystem(steps, mean, start, A, shift, gain @ Q @ gain.swapaxes(1, 2), C, offset, R)


def with_gaps(y, rng, share=0.25):
    return np.where(rng.random(y.shape) < share, np.nan, y)
