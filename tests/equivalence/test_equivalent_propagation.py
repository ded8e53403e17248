from itertools import islice

import numpy as np
from equivalent import USUAL, computes_nothing, equivalent
from problems import TREE, VECTORS, factor_graph, marginals_back, markov_graph

import gaussgm as gm

computes_nothing("contiguous", "random")  # by position and by chance
computes_nothing("Marginals.exact_variances", "ConvergentMarginals.exact_variances", "ClusteredMarginals.members")
computes_nothing("ComputationTree.members", "ConvergenceError.worded")

CLUSTERS = [[0, 1, 2], [3, 4], [5]]


def clusters(x):
    return [x.named(members) for members in CLUSTERS]


def message_back(message, receiver):
    """Its precision alone: h about a far origin keeps too few digits to compare."""
    return receiver.precision_back(message.J)


@equivalent()
def test_gabp(change):
    graph, x = markov_graph(change, VECTORS)
    results = {name: gm.gabp(graph, schedule=name, rng=0) for name in ("synchronous", "sequential", "random")}
    results |= {"damped": gm.gabp(graph, damping=0.3), "warm": gm.gabp(graph, init=results["random"])}
    result = results["synchronous"]
    return {name: marginals_back(result, x) for name, result in results.items()} | {
        "message": message_back(result.message(*x.named([1, 0])), x.part(0)),
        "cavity": message_back(result.cavity(*x.named([0, 1])), x.part(0)),
        "joint": x.part(1, 0).law_back(result.joint(x.named([1, 0]))),
        "interval": [x.point_back(end) for end in result.interval()],
        "outcome": [result.converged, result.iterations == len(result.history.residual)],
    }


@equivalent()
def test_gabp_on_scalars_and_trees(change):
    (loops, x), (tree, z) = markov_graph(change), markov_graph(change, VECTORS, TREE)
    return {"loops": marginals_back(gm.gabp(loops), x), "tree": marginals_back(gm.gabp(tree), z)}


@equivalent()
def test_gabp_on_factors(change):
    graph, x, _ = factor_graph(change, scopes=[(0, 1, 2), (2, 3), (3, 4, 5)], tightness=4)
    return {"marginals": marginals_back(gm.gabp(graph), x)}


@equivalent()
def test_supernodes(change):
    graph, x = markov_graph(change, VECTORS)
    result = gm.gabp_m(graph, clusters(x))
    named = dict(zip("abc", clusters(x)))
    return {
        "gabp_m": marginals_back(result, x),
        "joint": x.part(2, 0).law_back(result.joint(x.named([2, 0]))),
        "message": message_back(result.message(1, 0), x.part(0, 1, 2)),
        "cavity": message_back(result.cavity(0, 1), x.part(0, 1, 2)),
        "merge": x.part(3, 4).law_back(gm.exact(gm.clustering.merge(graph, named))["b"]),
    }


@equivalent(["rescale", "shift", "json"])
def test_choosers(change):
    graph, _ = markov_graph(change, VECTORS)
    chosen = {"by_coupling": gm.clustering.by_coupling(graph, 5), "to_forest": gm.clustering.to_forest(graph)}
    return {name: np.concatenate([[*members, -1] for members in found]) for name, found in chosen.items()}


@equivalent()
def test_convergent_gabp(change):
    graph, x = markov_graph(change, VECTORS)
    plain, clustered = gm.convergent_gabp(graph), gm.convergent_gabp(graph, clusters(x))
    return {
        "plain": marginals_back(plain, x),
        "clustered": marginals_back(clustered, x),
        "loading": [plain.loading, clustered.loading],
    }


@equivalent()
def test_fmp(change):
    graph, x, _ = factor_graph(change)
    return {"full": marginals_back(gm.fmp(graph), x), "partial": marginals_back(gm.fmp(graph, x.named([0])), x)}


@equivalent()
def test_compare(change):
    graph, x = markov_graph(change)
    comparison = gm.compare(gm.gabp(graph), gm.exact(graph))
    return {"kl": 1e3 * np.array([*(comparison.kl_by_node[label] for label in x.labels), comparison.mean_kl])}


# Messages start from zero, so the iterates rightly depend on the origin.
@equivalent([kind for kind in USUAL if "shift" not in kind])
def test_iterates_and_trees(change):
    graph, x = markov_graph(change, VECTORS)
    tree, root = gm.computation_tree(graph, x.labels[0], layers=4), x.part(0)
    steps = gm.trace(graph, 2)
    return {
        "steps": [marginals_back(step, x) for step in islice(gm.gabp_steps(graph), 3)],
        "root": root.law_back(tree.root_marginal()),
        "graph": root.law_back(gm.exact(tree.graph)[0]),
        "line": root.law_back(gm.exact(tree.line_topology())[0]),
        "pruned": [root.law_back(gm.exact(step.graph)[0]) for step in tree.pruning_steps()][-1],
        "shape": [tree.size, tree.is_positive_definite, *tree.row_extractor.shape, len(tree.parents)],
        "layers": [*tree.layer_sizes, len(tree.copies(x.labels[1]))],
        "trace": [len(steps.beliefs), len(steps.messages)],
        "bethe": [result.log_partition - x.log_scale for result in (gm.gabp(graph), gm.gabp_m(graph, clusters(x)))],
        "copies": sorted(zip(tree.depths, x.nodes_back(tree.references))),
    }


@equivalent()
def test_diagnose(change):
    report = gm.diagnose(markov_graph(change)[0])
    return {
        "verdicts": [report.positive_definite, report.is_forest, report.walk_summable],
        "radii": [report.walk_radius, report.preconditioned_radius, report.preconditioned_walk_summable],
        "outlook": [report.variances_converge, report.mean_radius, report.damping],
    }


# The paper states these in the units of J and h.
@equivalent(["reorder", "json"])
def test_bounds(change):
    graph, x = markov_graph(change)
    report = gm.diagnose(graph)
    return {
        "bounds": [report.iteration_bound(1e-6), report.covariance_bound(x.labels[0]), report.diagonally_dominant],
        "means": [report.mean_bound(3), *report.constants],
    }


@equivalent()
def test_walk_sums(change):
    graph, x = markov_graph(change, VECTORS)
    label = x.labels[0]
    sums = [gm.walk_sums(graph, label, label, 4, captured=captured) for captured in (False, True)]
    return {"sums": x.part(0).cov_back(np.reshape(sums, (2, 5, x.dims[0], -1)))}


@equivalent()
def test_textbook_messages(change):
    graph, x, _ = factor_graph(change, scopes=[(0, 1, 2), (2, 3), (3, 4, 5)], tightness=4)
    result = gm.gabp(graph, init="priors", schedule="residual")
    heard = [message.J for (_, receiver), message in result.messages.items() if receiver == x.labels[2]]
    merged = gm.gabp_m(graph, clusters(x))
    return {
        "marginals": marginals_back(result, x),
        "messages": x.part(2).precision_back(sum(heard)),
        "evidence": [result.log_evidence - gm.exact(graph).log_evidence, merged.log_evidence - result.log_evidence],
        "tables": [len(result.messages.to_frame()), len(merged.messages)],
    }
