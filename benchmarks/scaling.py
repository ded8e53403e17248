"""How every public call grows with its input, on awkward shapes: python -m benchmarks.scaling [NODES].

Prints the seconds at 100 nodes, at NODES and at ten times that. Growth much above 10 deserves a look.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery
from benchmarks.timing import timed
from gaussgm import cli


def shuffled_grid(count, rng):
    side = int(count**0.5)
    order = rng.permutation(side * side)
    first, second = gallery.grid_edges((side, side))
    J = gallery.laplacian(order[first], order[second], side * side, 1.0, rng)
    return gm.GaussianGraph.from_information(1, J, labels=[f"n{k}" for k in order])


def hubs(count, rng):
    leaves = np.arange(10, count)
    first, second = np.concatenate([leaves % 5, 5 + leaves // 7 % 5]), np.tile(leaves, 2)
    J = gallery.laplacian(first, second, count, 1.0, rng)
    return gm.GaussianGraph.from_information(1, J + sparse.diags_array(J.diagonal()))


def mixed_triangles(count, rng):
    """Many components, of three nodes with 1, 2 and 3 variables."""
    J = sparse.kron(sparse.eye_array(count // 3), np.eye(6) + 0.1)
    return gm.GaussianGraph.from_information(1, J, dims=np.tile([1, 2, 3], count // 3))


def graph_calls(graph, folder):
    nodes, exact, beliefs = graph.nodes, gm.exact(graph), gm.gabp(graph)
    clusters, edges, factors = gm.clustering.by_coupling(graph, 4), graph.edges[::100], graph.to_factors()
    gm.save(graph, folder / "model.npz")

    def command(*arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert cli.main([arguments[0], str(folder / "model.npz"), *arguments[1:]]) == 0

    def round_trip(model, name):
        gm.save(model, folder / name)
        gm.load(folder / name)

    return {
        "exact": lambda: gm.exact(graph).var,
        "gabp": lambda: gm.gabp(graph).var,
        "gabp, random": lambda: gm.gabp(graph, schedule="random", rng=0),
        "gabp, warm": lambda: gm.gabp(graph, init=beliefs),
        "gabp_m": lambda: gm.gabp_m(graph, clusters).var,
        "convergent_gabp": lambda: gm.convergent_gabp(graph).var,
        "fmp(5)": lambda: gm.fmp(graph, 5).var,
        "every marginal": lambda: [marginal.var for marginal in exact.values()],
        "exact joints, 1% of edges": lambda: [exact.joint(list(edge)) for edge in edges],
        "BP joints and messages, 1% of edges": lambda: [
            (beliefs.joint(list(edge)), beliefs.message(*edge)) for edge in edges
        ],
        "sample(10)": lambda: exact.sample(10),
        "to_frame": exact.to_frame,
        "compare": lambda: gm.compare(beliefs, exact),
        "condition": lambda: graph.condition(dict.fromkeys(nodes[::3], 1.0)),
        "marginal": lambda: graph.marginal([node for k, node in enumerate(nodes) if k % 4 or k < 10]),
        "observe": lambda: graph.observe({nodes[0]: 1}, 1, cov=1),
        "split, edges, is_separated": lambda: (graph.split(), graph.edges, graph.is_separated(*nodes[:3])),
        "NetworkX, both ways": lambda: gm.GaussianGraph.from_networkx(graph.to_networkx()).J,
        "to_factors and back": lambda: graph.to_factors().to_graph(),
        "by_coupling, merge": lambda: gm.clustering.merge(graph, gm.clustering.by_coupling(graph, 16)),
        "to_forest": lambda: gm.clustering.to_forest(graph),
        "diagnose": lambda: str(gm.diagnose(graph)),
        "bounds": lambda: (report := gm.diagnose(graph)).iteration_bound(1e-6) + report.covariance_bound(nodes[0]),
        "root_marginal": lambda: gm.computation_tree(graph, nodes[0], layers=30).root_marginal(),
        "save, load .npz": lambda: round_trip(graph, "copy.npz"),
        "save, load .json": lambda: round_trip(graph, "copy.json"),
        "save, load factors": lambda: round_trip(factors, "factors.npz"),
        "gaussgm infer": lambda: command("infer", "--format", "csv"),
    }


def series_calls(steps):
    system = gm.templates.constant_velocity(
        2, np.random.default_rng(0).uniform(0.5, 1, steps + 9), 1, observation_cov=1
    )
    steady = gm.templates.local_linear_trend(1, 0, observation_cov=1) + gm.templates.seasonal(7, 2)
    y = system.simulate(steps, 0)[1]
    smoothed = gm.kalman_smoother(system, y)
    sums = sparse.diags_array([1.0, 1.0, 3.0], offsets=[-2, -1, 0], shape=(steps, steps))

    def wide_factors():
        graph = gm.FactorGraph()
        graph.add_variables(range(steps))
        graph.add_measurements(sums, y[:, 0], cov=1)
        gm.gabp(graph, iterations=10)

    return {
        "simulate": lambda: system.simulate(steps, 0),
        "kalman_filter, innovations": lambda: gm.kalman_filter(system, y).innovations,
        "kalman_smoother": lambda: gm.kalman_smoother(system, y),
        "cross_cov, observations": lambda: ((result := gm.kalman_smoother(system, y)).cross_cov, result.observations),
        "smoother, noiseless states": lambda: gm.kalman_smoother(steady, y[:, 0]),
        "posterior sample(4)": lambda: smoothed.sample(4, 0),
        "forecast": lambda: gm.forecast(system, y, 10),
        "templates.kalman, gabp": lambda: gm.gabp(gm.templates.kalman(system, y)),
        "kalman_factors, exact": lambda: gm.exact(gm.templates.kalman_factors(system, y)).log_evidence,
        "hmm": lambda: gm.templates.hmm(system, steps),
        "factors of three, gabp": wide_factors,
    }


def main(size):
    with tempfile.TemporaryDirectory() as folder:
        groups = {
            shape.__name__: lambda count, shape=shape: graph_calls(shape(count, np.random.default_rng(0)), Path(folder))
            for shape in (shuffled_grid, hubs, mixed_triangles)
        }
        for group, calls in (groups | {"series": series_calls}).items():
            # The first round only compiles.
            rounds = [
                {name: timed(call) for name, call in calls(count).items()} for count in (size, 100, size, 10 * size)
            ]
            print(group)
            for name in rounds[0]:
                small, large, larger = (seconds[name] for seconds in rounds[1:])
                print(f"  {name:36} {small:8.4f} {large:8.3f} {larger:8.3f}  x{larger / large:.0f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
