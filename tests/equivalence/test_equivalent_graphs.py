import networkx as nx
import numpy as np
from equivalent import SPARSE, UNITS, USUAL, computes_nothing, equivalent, sixteenths
from problems import (
    LOOPS,
    SCALARS,
    VECTORS,
    covariance,
    factor_graph,
    information,
    marginals_back,
    markov_graph,
    measurement,
)

import gaussgm as gm

computes_nothing("GaussianGraph.copy", "GaussianGraph.dim", "GaussianGraph.nodes")
computes_nothing(*(f"FactorGraph.{name}" for name in ("copy", "dim", "factors", "scope", "variables", "add_variables")))
computes_nothing("OnlineFactorGraph.add_variable", "OnlineFactorGraph.add_variables")
# These take no data: their numbers are fixed, or are correlations.
computes_nothing("chain", "cycle", "grid", "diabetes", "random_precision")


def solved(model, x, nodes=None):
    return marginals_back(gm.exact(model), x, nodes)


@equivalent([*USUAL, *SPARSE])
def test_structure(change):
    graph, x = markov_graph(change)
    return {
        "J": x.precision_back(graph.J),
        "h": x.point_back(gm.exact(graph).solve(graph.h)),
        "block": graph.block(*x.named([0, 1])) * x.scale[0] * x.scale[1],
        "edges": sorted(sorted(x.nodes_back(edge)) for edge in graph.edges),
        "neighbors": sorted(x.nodes_back(graph.neighbors(x.labels[1]))),
        "separated": [graph.is_separated(*x.named([0, 4]), given=x.named(given)) for given in ([1], [1, 2])],
        "partial correlations": graph.partial_correlations().toarray()[np.ix_(x.places, x.places)],
    }


@equivalent([*USUAL, *SPARSE])
def test_exact(change):
    graph, x = markov_graph(change, VECTORS)
    result = gm.exact(graph)
    draws = x.point_back(result.sample(4000, rng=0))
    return {
        "marginals": marginals_back(result, x),
        "flat": [x.point_back(result.mean), x.var_back(result.var), x.step_back(result.std)],
        "table": x.point_back(result.to_frame()["mean"]),
        "joint": x.part(4, 0).law_back(result.joint(x.named([4, 0]))),
        "logdet": result.logdet + 2 * x.log_scale,
        "draws fit": np.abs(draws.mean(0) - x.point_back(result.mean)) < 0.06,
    }


@equivalent(["rescale", "reorder", "json"])
def test_log_partition(change):
    graph, x = markov_graph(change, VECTORS)
    return {"log_partition": gm.exact(graph).log_partition - x.log_scale}


@equivalent()
def test_graph_operations(change):
    graph, x = markov_graph(change, VECTORS)
    terms, value, cov, _ = measurement(change, x, [0, 3])
    renamed = gm.GaussianGraph.from_networkx(nx.convert_node_labels_to_integers(graph.to_networkx()))
    return {
        "condition": solved(graph.condition({x.labels[2]: x.part(2).point([1, 2, 3])}), x, [0, 1, 3, 4, 5]),
        "marginal": solved(graph.marginal(x.named([4, 0, 1])), x, [0, 1, 4]),
        "observe": solved(graph.observe(terms, value, cov=cov), x),
        "split": x.point_back(gm.exact(graph.split()).mean),
        "to_factors": solved(graph.to_factors(), x),
        "networkx": x.point_back(gm.exact(renamed).mean),
    }


@equivalent(UNITS)
def test_a_graph_built_by_hand(change):
    x, graph = change.axis(VECTORS), gm.GaussianGraph()
    h, J = x.information(*information(change.rng, VECTORS, LOOPS))
    rows = [x.places[span] for span in x.spans]
    for i in x.order:
        graph.add_node(x.labels[i], h=h[rows[i]], J=J[np.ix_(rows[i], rows[i])])
    for i, j in LOOPS:
        graph.add_edge(x.labels[i], x.labels[j], J=J[np.ix_(rows[i], rows[j])])
    return {"marginals": solved(graph, x)}


@equivalent(UNITS)
def test_a_graph_from_moments(change):
    x, (h, J) = change.axis(SCALARS), information(change.rng, SCALARS, LOOPS)
    graph = gm.GaussianGraph.from_moments(x.point(h), x.cov(np.linalg.inv(J)), labels=x.new_labels)
    return {"marginals": solved(graph, x), "edges": len(graph.edges)}


@equivalent([*UNITS, "pandas+reorder"])
def test_a_graph_from_data(change):
    x = change.axis(4, reorder="pandas" in change)
    table = change.table(x.point(sixteenths(change.rng.normal(size=(32, 4)))), x.new_labels)
    fit = gm.fit_graph(table, [x.named([i, (i + 1) % 4]) for i in range(4)])
    return {
        "from_data": solved(gm.GaussianGraph.from_data(table), x),
        "fit_graph": solved(fit.graph, x),
        "test": [fit.deviance, fit.dof, fit.p_value],
    }


@equivalent()
def test_factors(change):
    graph, x, log_scale = factor_graph(change, scopes=[*LOOPS, (0, 3, 5)])
    result = gm.exact(graph)
    answers = {
        "marginals": marginals_back(result, x),
        "log_evidence": result.log_evidence + log_scale,
        "residuals": [graph.residuals(result)[scope] for scope in LOOPS],
        "to_graph": solved(graph.to_graph(), x),
    }
    graph.remove_factor((0, 2))
    return answers | {"remove_factor": solved(graph, x)}


@equivalent([*UNITS, *SPARSE, "json"])
def test_each_kind_of_factor(change):
    graph, x, _ = factor_graph(change)
    rng, child, parent, z = change.rng, x.part(0), x.part(2), change.axis(4)
    A, noise = sixteenths(rng.normal(size=(2, 3))), covariance(rng, 2)
    graph.add_conditional(
        x.labels[0],
        {x.labels[2]: child.matrix(A, parent)},
        offset=child.offset([1, 2], A, parent),
        precision=child.precision(noise),
    )
    h, J = x.part(4, 1).information(np.ones(3), covariance(rng, 3))
    graph.add_potential(x.named([4, 1]), h=h, J=change.matrix(J))
    A = sixteenths(rng.normal(size=(4, 10))) * (rng.random((4, 10)) < 0.3) + np.eye(4, 10)
    graph.add_measurements(change.matrix(z.matrix(A, x)), z.step(1 + A @ x.origin), cov=z.cov(np.eye(4)).diagonal())
    return {"marginals": solved(change.model(graph), x)}


@equivalent()
def test_tight_factors(change):
    graph, x, log_scale = factor_graph(change, scopes=LOOPS[:4], tightness=2.0**-40)
    result = gm.exact(graph)
    return {"marginals": marginals_back(result, x), "log_evidence": result.log_evidence + log_scale}


@equivalent()
def test_evidence_survives_conversion(change):
    graph, _, log_scale = factor_graph(change)
    return {"log_evidence": gm.exact(graph.to_graph().to_factors()).log_evidence + log_scale}


@equivalent()
def test_factor_operations(change):
    graph, x, log_scale = factor_graph(change)
    given, kept = graph.condition({x.labels[2]: x.part(2).point([1, 2, 3])}), graph.marginal(x.named([4, 0, 1]))
    return {
        "condition": solved(given, x, [0, 1, 3, 4, 5]),
        "marginal": solved(kept, x, [0, 1, 4]),
        "log_evidence": log_scale
        + np.add([gm.exact(given).log_evidence, gm.exact(kept).log_evidence], [x.part(2).log_scale, 0]),
    }


@equivalent()
def test_online_factors(change):
    answers = {}
    for tightness in (1.0, 2.0**-40, 0.0):
        graph, x, _ = factor_graph(change, scopes=LOOPS[:5], tightness=tightness)
        live, (terms, value, cov, z) = gm.OnlineFactorGraph(graph), measurement(change, x, [0, 5])
        live.add_measurement(terms, value, cov=cov)
        live.remove_factor((1, 3))
        live.forget(x.named([1, 5]))
        joint = x.part(4, 0).law_back(live.joint(x.named([4, 0]))).ravel()
        graph.remove_factor((1, 3))
        gain = live.log_evidence - gm.exact(graph).log_evidence + z.log_scale
        answers[tightness] = [*marginals_back(live, x, [2, 3]), *joint, gain]
    return answers
