"""Belief propagation, its convergent variant, and computation trees."""

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import Row


def potential(J):
    return np.random.default_rng(1).standard_normal(J.shape[0])


def directed_edges(pattern):
    """Receivers, senders, each edge's reverse, and the matrix that sums messages by receiver."""
    edges = pattern.tocoo()
    kept = np.flatnonzero(edges.row != edges.col)
    receivers, senders = edges.row[kept], edges.col[kept]
    gather = sparse.csr_array((np.ones(len(kept)), (receivers, np.arange(len(kept)))))
    return kept, senders, np.lexsort((receivers, senders)), gather


def numpy_scalar(h, J, iterations):
    kept, senders, reverse, gather = directed_edges(J)
    coupling, diagonal = J.data[kept], J.diagonal()

    def run():
        Q, v, P, z = np.zeros(len(kept)), np.zeros(len(kept)), diagonal, h
        for _ in range(iterations):
            gain = -coupling / (P[senders] - Q[reverse])
            Q, v = gain * coupling, gain * (z[senders] - v[reverse])
            P, z = diagonal + gather @ Q, h + gather @ v
        return z / P, 1 / P

    return run


def numpy_blocks(h, J, dim, iterations):
    """The paper's Algorithm 1 on stacks of blocks. Its index arrays are built outside the timing."""
    blocks = sparse.bsr_array(J, blocksize=(dim, dim))
    blocks.sort_indices()
    count = len(h) // dim
    kept, senders, reverse, gather = directed_edges(
        sparse.csr_array((np.ones(len(blocks.data)), blocks.indices, blocks.indptr))
    )
    coupling, own, h = blocks.data[kept], np.delete(blocks.data, kept, axis=0), h.reshape(count, dim, 1)

    def run():
        base = np.concatenate([own, h], axis=2)
        sides, messages, beliefs = (
            np.concatenate([coupling[reverse], h[senders]], axis=2),
            np.zeros((len(kept), dim, dim + 1)),
            base,
        )
        for _ in range(iterations):
            cavities = beliefs[senders] - messages[reverse]
            sides[..., dim] = cavities[..., dim]
            messages = -coupling @ np.linalg.solve(cavities[..., :dim], sides)
            beliefs = base + (gather @ messages.reshape(len(kept), -1)).reshape(base.shape)
        cov = np.linalg.inv(beliefs[..., :dim])
        return cov @ beliefs[..., dim:], np.diagonal(cov, axis1=1, axis2=2)

    return run


def answers(result):
    return result.mean, result.var


def scalar():
    def row(name, J):
        h = potential(J)
        iterations = gm.gabp(gm.GaussianGraph.from_information(h, J)).iterations

        def products():
            for _ in range(iterations):
                J @ h

        def ours():
            return answers(gm.gabp(gm.GaussianGraph.from_information(h, J)))

        return Row(f"`gabp`, {name}, {iterations} iterations", ours, {"as many SciPy products": products}, 1)

    yield from (row(f"{side}x{side} grid", gallery.grid_laplacian((side, side))) for side in (317, 1000, 2000))
    yield row("planar mesh of 300,000 nodes in shuffled order", gallery.mesh_laplacian(300_000))
    J = gallery.grid_laplacian((1000, 1000))
    graph = gm.GaussianGraph.from_information(potential(J), J)
    peers = {"vectorised NumPy": numpy_scalar(graph.h, J, 50)}
    yield Row(
        "50 iterations, 1000x1000 grid (1,998,000 edges)", lambda: answers(gm.gabp(graph, iterations=50)), peers, 4
    )


def vector():
    def row(side, dim):
        rng = np.random.default_rng(0)
        first, second = gallery.grid_edges((side, side))
        count, roots = side * side, np.eye(dim) + 0.3 * rng.standard_normal((len(first), dim, dim)) / np.sqrt(dim)
        ends = np.column_stack([first, second]).ravel()
        differences = sparse.bsr_array(
            (np.stack([roots, -roots], 1).reshape(-1, dim, dim), ends, 2 * np.arange(len(first) + 1))
        )
        J = sparse.csr_array(differences.T @ differences + 0.5 * sparse.eye_array(count * dim))
        J.sort_indices()
        h = potential(J)

        def ours():
            return gm.gabp(gm.GaussianGraph.from_information(h, J, dims=dim))

        iterations = ours().iterations
        work = f"`gabp`, {side}x{side} grid of {dim}-vectors, {iterations} iterations"
        return Row(work, lambda: answers(ours()), {"batched NumPy": numpy_blocks(h, J, dim, iterations)}, 4)

    yield row(200, 3)
    yield row(70, 10)
    yield paper()


def paper():
    model = gm.templates.random_precision(1000, 0.7, rng=0)
    h, J = model.h, model.J.toarray()
    clusters = [list(range(31 * k, 31 * k + (31 if k < 31 else 39))) for k in range(32)]

    def ours():
        return gm.gabp_m(gm.GaussianGraph.from_information(h, J), clusters, residual_tol=1e-6)

    # Batches need one size. The 31 small clusters share a batch, and the large one goes on its own.
    iterations, small, large = ours().iterations, slice(961), slice(961, 1000)

    def peer():
        within = J[small, small].reshape(31, 31, 31, 31).transpose(0, 2, 1, 3).copy()
        own = np.concatenate([within[range(31), range(31)], h[small].reshape(31, 31, 1)], axis=2)
        within[range(31), range(31)] = 0
        across, big_own = J[small, large].reshape(31, 31, 39), np.column_stack([J[large, large], h[large]])
        among, up, down = np.zeros((31, 31, 31, 32)), np.zeros((31, 39, 40)), np.zeros((31, 31, 32))

        def send(cavities, coupling):
            return -coupling.swapaxes(-1, -2) @ np.linalg.solve(
                cavities[..., :-1], np.concatenate([coupling, cavities[..., -1:]], -1)
            )

        beliefs, big = own, big_own
        for _ in range(iterations):
            among = send(beliefs[:, None] - among.swapaxes(0, 1), within)
            up, down = send(beliefs - down, across), send(big - up, across.swapaxes(1, 2))
            beliefs, big = own + among.sum(0) + down, big_own + up.sum(0)
        parts = [(np.linalg.inv(part[..., :-1]), part[..., -1:]) for part in (beliefs, big[None])]
        return np.concatenate([cov @ z for cov, z in parts], None), np.concatenate(
            [cov.diagonal(0, 1, 2) for cov, _ in parts], None
        )

    return Row(
        f"`gabp_m`, dense 1000x1000, 32 clusters, {iterations} iterations",
        lambda: answers(ours()),
        {"batched NumPy": peer},
        2,
    )


def supernodes():
    def row(name, J, goal):
        graph = gm.GaussianGraph.from_information(potential(J), J)
        exact, clusters = gm.exact(graph), gm.clustering.by_coupling(graph, 25)
        share = gm.compare(gm.gabp_m(graph, clusters), exact).mean_kl / gm.compare(gm.gabp(graph), exact).mean_kl
        work = f"`gabp_m` with `by_coupling(g, 25)`, 300x300 grid, {name}: {share:.2f} of the mean KL"
        peers = {"our `gabp`": lambda: answers(gm.gabp(graph))[:1]}
        return Row(
            work, lambda: answers(gm.gabp_m(graph, gm.clustering.by_coupling(graph, 25))), peers, goal, tolerance=1e-6
        )

    for shift in (1, 0.1, 0.01):
        yield row(f"Laplacian + {shift} I", gallery.grid_laplacian((300, 300), shift), 0.5 if shift < 1 else None)


def convergent():
    import pyamg

    def row(name, J):
        h, scale = potential(J), 1 / np.sqrt(J.diagonal())

        def ours():
            return [gm.convergent_gabp(gm.GaussianGraph.from_information(h, J)).mean]

        reached = np.linalg.norm(scale * (J @ ours()[0] - h)) / np.linalg.norm(scale * h)

        def jacobi():
            scaling = sparse.diags_array(scale)
            return [scale * cg(scaling @ J @ scaling, scale * h, rtol=reached)[0]]

        def multigrid():
            return [pyamg.smoothed_aggregation_solver(J).solve(h, tol=reached, accel="cg", maxiter=1000)]

        return Row(
            f"`convergent_gabp` means, {name} + 0.001 I", ours, {"SciPy CG, Jacobi": jacobi}, 2, {"PyAMG": multigrid}
        )

    yield row("1000x1000 grid", gallery.grid_laplacian((1000, 1000), 0.001))
    yield row("planar mesh, 200,000 nodes", gallery.mesh_laplacian(200_000, shift=0.001))


def trees():
    model, layers = gm.templates.grid((40, 40), 0.2, h=1), 13
    G = model.to_networkx()

    def peer():
        tree, layer = nx.Graph(), [(0, 820, None)]
        tree.add_node(0, reference=820, **G.nodes[820])
        for _ in range(layers - 1):
            below = []
            for parent, node, above in layer:
                for other, edge in G[node].items():
                    if other != above:
                        child = len(tree)
                        tree.add_node(child, reference=other, **G.nodes[other])
                        tree.add_edge(parent, child, **edge)
                        below.append((child, other, node))
            layer = below
        return [[reference for _, reference in tree.nodes(data="reference")]]

    def ours():
        tree = gm.computation_tree(model, 820, layers=layers)
        return tree.references, tree.graph

    size = gm.computation_tree(model, 820, layers=layers).size
    yield Row(f"A computation tree of {size:,} nodes, with T_n and t_n", ours, {"NetworkX": peer}, 20)
