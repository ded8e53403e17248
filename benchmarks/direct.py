"""Exact inference, and building models."""

import importlib.util
import os
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import splu

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import Row

MATRICES = {
    "100x100 grid": lambda: gallery.grid_laplacian((100, 100)),
    "300x300 grid": lambda: gallery.grid_laplacian((300, 300)),
    "1000x1000 grid": lambda: gallery.grid_laplacian((1000, 1000)),
    "40x40x40 grid": lambda: gallery.grid_laplacian((40, 40, 40)),
    "planar mesh, 200,000 nodes": lambda: gallery.mesh_laplacian(200_000),
    "solid mesh, 30,000 nodes": lambda: gallery.mesh_laplacian(30_000, 3),
    "solid mesh, 100,000 nodes": lambda: gallery.mesh_laplacian(100_000, 3),
    "solid mesh, 200,000 nodes": lambda: gallery.mesh_laplacian(200_000, 3),
}
REAL = ("bcsstk16", "fv1", "bodyy4")
USUAL = ("1000x1000 grid", "40x40x40 grid", "planar mesh, 200,000 nodes", "solid mesh, 30,000 nodes", *REAL)


def matrices(names=USUAL):
    for name in names:
        if name in MATRICES:
            yield name, MATRICES[name]()
        elif os.environ.get("GAUSSGM_DATA"):
            yield name, sparse.csr_array(io.mmread(Path(os.environ["GAUSSGM_DATA"], "matrices", f"{name}.mtx")))


def exact_mean(h, J, **options):
    return [gm.exact(gm.GaussianGraph.from_information(h, J), **options).mean]


def cholmod_if_installed(h, J):
    columns = sparse.csc_matrix(J)

    def cholmod():
        from sksparse.cholmod import cholesky

        return [cholesky(columns)(h)]

    return {"CHOLMOD": cholmod} if importlib.util.find_spec("sksparse") else {}


def variances():
    import selinv

    def row(name, J):
        h, lower = np.ones(J.shape[0]), sparse.tril(J, format="csc")

        def ours():
            return [gm.exact(gm.GaussianGraph.from_information(h, J)).var]

        return Row(f"Exact means and variances, {name}", ours, {"selinv": lambda: [selinv.selinv(lower)]}, 2)

    return (row(*named) for named in matrices())


def means():
    def row(name, J):
        h, columns = np.random.default_rng(0).standard_normal(J.shape[0]), sparse.csc_matrix(J)

        def superlu():
            return [splu(columns, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(h)]

        return Row(f"Exact means, {name}", lambda: exact_mean(h, J), {"splu": superlu}, 2, cholmod_if_installed(h, J))

    return (row(*named) for named in matrices())


def solids():
    from pypardiso import PyPardisoSolver

    def row(name, J):
        h, upper = np.random.default_rng(0).standard_normal(J.shape[0]), sparse.csr_matrix(sparse.triu(J))

        def pardiso():
            solver = PyPardisoSolver(mtype=2)  # Cholesky; the default is LU
            mean = solver.solve(upper, h)
            solver.free_memory(everything=True)
            return [mean]

        peers = {"MKL PARDISO": pardiso} | cholmod_if_installed(h, J)
        return Row(f"Exact means against the best direct solvers, {name}", lambda: exact_mean(h, J), peers, 2)

    return (row(*named) for named in matrices(name for name in MATRICES if name.startswith("solid")))


def solves():
    from sksparse.cholmod import cholesky

    def row(name, J):
        sides = np.random.default_rng(0).standard_normal((J.shape[0], 50))
        result, factor = gm.exact(gm.GaussianGraph.from_information(0, J)), cholesky(sparse.csc_matrix(J))
        columns = np.asfortranarray(sides)  # each is given the layout that it works in
        peers = {"CHOLMOD": lambda: [factor(columns)]}
        return Row(f"`solve`, 50 right-hand sides, {name}", lambda: [result.solve(sides)], peers, 2)

    return (row(*named) for named in matrices(("300x300 grid", *USUAL[1:])))


def refactoring():
    from sksparse.cholmod import cholesky

    def row(name, J):
        h, earlier = np.ones(J.shape[0]), gm.exact(gm.GaussianGraph.from_information(0, J))
        changed = sparse.csr_array(J + sparse.diags_array(J.diagonal() / 10))
        columns, factor = sparse.csc_matrix(changed), cholesky(sparse.csc_matrix(J))

        def cholmod():
            factor.cholesky_inplace(columns)
            return [factor(h)]

        work = f"Exact means for new values, with `init=`, {name}"
        return Row(work, lambda: exact_mean(h, changed, init=earlier), {"CHOLMOD's refactorisation": cholmod}, 1)

    return (row(*named) for named in matrices(("100x100 grid", "300x300 grid", "1000x1000 grid", USUAL[3], "bodyy4")))


def poses():
    import gtsam

    def row(name, count, edges):
        identity = np.eye(2)

        def ours():
            graph = gm.FactorGraph()
            for pose in range(count):
                graph.add_variable(pose, 2)
            graph.add_prior(0, np.zeros(2), cov=1e-4)
            for i, j, offset, information in edges:
                graph.add_measurement({i: -identity, j: identity}, offset, precision=information)
            marginals = list(gm.exact(graph).values())
            return [marginal.mean for marginal in marginals], [marginal.cov for marginal in marginals]

        def peer():
            graph, unit = gtsam.GaussianFactorGraph(), gtsam.noiseModel.Unit.Create(2)
            graph.add(0, 100 * identity, np.zeros(2), unit)
            for i, j, offset, information in edges:
                noise = gtsam.noiseModel.Gaussian.Information(information)
                root = noise.R()
                graph.add(i, -root, j, root, root @ offset, unit)
            solution = graph.optimize()
            marginals = gtsam.Marginals(graph, solution)
            return [solution.at(pose) for pose in range(count)], [
                marginals.marginalCovariance(pose) for pose in range(count)
            ]

        return Row(f"Pose graph, factor by factor, every marginal: {name}", ours, {"GTSAM": peer}, 2)

    if os.environ.get("GAUSSGM_DATA"):
        yield row("intel.g2o", *gallery.intel_measurements(Path(os.environ["GAUSSGM_DATA"])))
    rng = np.random.default_rng(0)
    pairs = np.column_stack(gallery.grid_edges((70, 70))).tolist()
    yield row("70x70 lattice", 4900, [(i, j, rng.standard_normal(2), np.eye(2) + rng.random()) for i, j in pairs])


def building():
    pairs = np.column_stack(gallery.grid_edges((225, 225)))[:100_000].tolist()

    def build(graph):
        for node in range(225 * 225):
            graph.add_node(node, J=1.0)
        for u, v in pairs:
            graph.add_edge(u, v, J=-0.2)
        return graph

    def peer():
        return [build(nx.Graph()).number_of_edges()]

    def ours():
        return [(build(gm.GaussianGraph()).J.nnz - 225 * 225) / 2]

    yield Row("100,000 `add_edge` calls, their nodes, and reading J", ours, {"NetworkX": peer}, 0.5)
