"""Models that the benchmarks and the tests share."""

import numpy as np
from scipy import sparse, spatial


def laplacian(first, second, count, shift, rng):
    """A graph Laplacian with weights in [0.5, 1.5], plus shift * I."""
    weights = sparse.coo_array((rng.uniform(0.5, 1.5, len(first)), (first, second)), (count, count)).tocsr()
    weights = weights + weights.T
    matrix = sparse.csr_array(sparse.diags_array(weights.sum(1) + shift) - weights)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    matrix.sort_indices()
    return matrix


def grid_edges(shape):
    index = np.arange(np.prod(shape)).reshape(shape)
    first = np.concatenate([np.delete(index, -1, axis).ravel() for axis in range(len(shape))])
    second = np.concatenate([np.delete(index, 0, axis).ravel() for axis in range(len(shape))])
    return first, second


def grid_laplacian(shape, shift=0.1, seed=0):
    return laplacian(*grid_edges(shape), int(np.prod(shape)), shift, np.random.default_rng(seed))


def mesh_laplacian(count, dimensions=2, shift=0.1, seed=0):
    """On the Delaunay triangulation of random points, which are numbered in no useful order."""
    rng = np.random.default_rng(seed)
    starts, neighbours = spatial.Delaunay(rng.random((count, dimensions))).vertex_neighbor_vertices
    owners = np.repeat(np.arange(count), np.diff(starts))
    return laplacian(owners[owners < neighbours], neighbours[owners < neighbours], count, shift, rng)


def intel_measurements(data):
    """(pose count, [(i, j, offset, information)]) in the world frame, with the headings fixed."""
    lines = [line.split() for line in (data / "graphs" / "intel.g2o").read_text().splitlines()]
    heading = {int(line[1]): float(line[4]) for line in lines if line[0] == "VERTEX_SE2"}
    edges = []
    for line in lines:
        if line[0] == "EDGE_SE2":
            i, j, (dx, dy, _, xx, xy, _, yy, *_) = int(line[1]), int(line[2]), map(float, line[3:])
            cos, sin = np.cos(heading[i]), np.sin(heading[i])
            rotation = np.array([[cos, -sin], [sin, cos]])
            edges.append((i, j, rotation @ [dx, dy], rotation @ [[xx, xy], [xy, yy]] @ rotation.T))
    return len(heading), edges
