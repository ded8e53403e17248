"""Exact inference, and building models."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import splu

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import Row


def matrices():
    yield "1000x1000 grid", gallery.grid_laplacian((1000, 1000))
    yield "40x40x40 grid", gallery.grid_laplacian((40, 40, 40))
    yield "planar mesh, 200,000 nodes", gallery.mesh_laplacian(200_000)
    yield "solid mesh, 30,000 nodes", gallery.mesh_laplacian(30_000, 3)
    for name in ("bcsstk16", "fv1", "bodyy4") if os.environ.get("GAUSSGM_DATA") else ():
        yield name, sparse.csr_array(io.mmread(Path(os.environ["GAUSSGM_DATA"], "matrices", f"{name}.mtx")))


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

        def cholmod():
            from sksparse.cholmod import cholesky

            return [cholesky(columns)(h)]

        def ours():
            return [gm.exact(gm.GaussianGraph.from_information(h, J)).mean]

        shown = {"CHOLMOD": cholmod} if importlib.util.find_spec("sksparse") else None
        return Row(f"Exact means, {name}", ours, {"splu": superlu}, 2, shown)

    return (row(*named) for named in matrices())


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


def startup():
    def process(code):
        with tempfile.TemporaryDirectory() as empty:
            subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": empty})

    def ours():
        process("import gaussgm as gm; gm.gabp_m(gm.templates.diabetes(), [[0, 1], [2, 3], [4, 5]]).var")
        return []

    peers = {"`import scipy.sparse.linalg`": lambda: process("import scipy.sparse.linalg")}
    yield Row("A whole process for the paper's example, empty cache", ours, peers, 1 / 3)
