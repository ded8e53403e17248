"""`exact` on stiff, exact and wide factors."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import Row


def differences(side):
    """A row x_j - x_i for each edge of a square grid."""
    first, second = gallery.grid_edges((side, side))
    unit = sparse.eye_array(side * side, format="csr")
    return unit[second] - unit[first]


def surveyed_grid(side, tight, prior):
    """Measured differences, of which a tenth have the variance `tight`, and a prior on one corner."""
    rng, A = np.random.default_rng(0), differences(side)
    variances = np.where(rng.random(A.shape[0]) < 0.1, tight, 1.0)
    z = A @ rng.integers(-99, 99, side * side) + np.sqrt(variances) * rng.standard_normal(len(variances))
    graph = gm.FactorGraph()
    graph.add_variables(range(side * side))
    graph.add_measurements(A, z, cov=variances)
    graph.add_prior(0, 0.0, cov=prior)
    return graph


def marginals(graph):
    result = gm.exact(graph)
    return [result.mean, result.var]


def as_work(function, *arguments):
    """A peer that solves another model, and so has no answers to compare."""
    return lambda: function(*arguments) and None


def stiff_grids():
    mild = {"the same grid, mild": as_work(marginals, surveyed_grid(300, 1.0, 1.0))}
    for kind, tight in (("at 1e-14", 1e-14), ("exact", 0.0)):
        graph = surveyed_grid(300, tight, 1e10)
        work = f"Means and variances, 300x300 grid with a tenth of its edges {kind} and a prior of 1e10"
        yield Row(work, lambda graph=graph: marginals(graph), mild, 1 / 5)


def stiff_poses():
    import gtsam

    def rows(name, count, edges):
        """Every tenth measurement is a million times as precise, and the first pose is known to a hundred units."""
        identity = np.eye(2)
        edges = [(i, j, z, information * (1 if k % 10 else 1e12)) for k, (i, j, z, information) in enumerate(edges)]

        def our_graph():
            graph = gm.FactorGraph()
            graph.add_variables(range(count), 2)
            graph.add_prior(0, np.zeros(2), cov=1e4)
            for i, j, offset, information in edges:
                graph.add_measurement({i: -identity, j: identity}, offset, precision=information)
            return graph

        def their_graph():
            graph, unit = gtsam.GaussianFactorGraph(), gtsam.noiseModel.Unit.Create(2)
            graph.add(0, identity / 100, np.zeros(2), unit)
            for i, j, offset, information in edges:
                noise = gtsam.noiseModel.Gaussian.Information(information)
                root = noise.R()
                graph.add(i, -root, j, root, root @ offset, unit)
            return graph

        def ours():
            laws = list(gm.exact(our_graph()).values())
            return [law.mean for law in laws], [law.cov for law in laws]

        def peer():
            tree = their_graph().eliminateMultifrontal(None, gtsam.EliminateQR)
            precisions = [tree.marginalFactor(pose, gtsam.EliminateQR).information() for pose in range(count)]
            return tree.optimize().vector(), np.linalg.inv(precisions)

        # The tolerance is for GTSAM's digits.
        yield Row(
            f"Stiff pose graph, factor by factor, every marginal: {name}", ours, {"GTSAM, QR": peer}, 2, None, 1e-4
        )
        mine, theirs = our_graph(), their_graph()
        peers = {"GTSAM, QR": lambda: [theirs.optimize(gtsam.EliminateQR).vector()]}
        yield Row(
            f"Stiff pose graph, built already, means: {name}", lambda: [gm.exact(mine).mean], peers, 2, None, 1e-4
        )

    if os.environ.get("GAUSSGM_DATA"):
        yield from rows("intel.g2o", *gallery.intel_measurements(Path(os.environ["GAUSSGM_DATA"])))
    rng = np.random.default_rng(0)
    places, pairs = rng.standard_normal((4900, 2)), np.column_stack(gallery.grid_edges((70, 70))).tolist()
    edges = [(i, j, places[j] - places[i], np.eye(2) + rng.random()) for i, j in pairs]
    yield from rows("70x70 lattice", 4900, edges)


def sum_to_zero():
    size = 1000 * 1000
    free = gm.FactorGraph()
    free.add_variables(range(size))
    free.add_potential(
        range(size), h=np.random.default_rng(0).standard_normal(size), J=gallery.grid_laplacian((1000, 1000))
    )
    constrained = free.copy()
    constrained.add_measurements(sparse.csr_array(np.ones((1, size))), [0.0], cov=0)
    with_it, without = "with a sum-to-zero constraint", "without the constraint"
    work = "Means and variances, 1000x1000 grid"
    yield Row(f"{work} {with_it}", lambda: marginals(constrained), {without: as_work(marginals, free)}, 1 / 1.5)
    yield Row(f"{work} {without}", lambda: marginals(free), {with_it: as_work(marginals, constrained)}, None)
