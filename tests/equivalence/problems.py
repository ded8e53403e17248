"""Small problems, written as a change presents them."""

import numpy as np
import pandas as pd
from equivalent import sixteenths

import gaussgm as gm

SCALARS, VECTORS = (1,) * 6, (2, 1, 3, 1, 2, 1)
TREE = [(0, 1), (1, 2), (1, 3), (3, 4), (4, 5)]
LOOPS = [*TREE, (0, 2), (2, 5)]
STEPS = 12


def covariance(rng, size, rank=None):
    root = sixteenths(rng.normal(size=(size, rank or size)))
    return root @ root.T + (0 if rank else np.eye(size) / 2)


def information(rng, dims, edges):
    """A diagonally dominant (h, J) with these edges between nodes."""
    joined, owner = np.eye(len(dims), dtype=bool), np.repeat(range(len(dims)), dims)
    joined[*zip(*edges)] = True
    size = len(owner)
    J = np.triu(sixteenths(rng.uniform(0.1, 1, (size, size))) * rng.choice([-1, 1], (size, size)), 1)
    J *= joined[np.ix_(owner, owner)]
    J += J.T + np.diag(np.abs(J + J.T).sum(1) + sixteenths(rng.uniform(0.5, 1, size)))
    return sixteenths(rng.normal(size=size)), J


def markov_graph(change, dims=SCALARS, edges=LOOPS, **changeable):
    """A graph, and its axis."""
    x = change.axis(dims, **changeable)
    h, J = x.information(*information(change.rng, dims, edges))
    if "pandas" in change and max(dims) == 1:
        h, J = pd.Series(h, x.new_labels).iloc[::-1], pd.DataFrame(J, x.new_labels, x.new_labels)
        return gm.GaussianGraph.from_information(h, J, labels=x.new_labels), x
    J = J if "pandas" in change else change.matrix(J)
    return change.model(gm.GaussianGraph.from_information(h, J, labels=x.new_labels, dims=x.new_dims)), x


def measurement(change, x, nodes, size=2, tightness=1.0):
    """The terms, z and cov of a measurement of these nodes, and the axis of z."""
    z, part = change.axis([size]), x.part(*nodes)
    A = sixteenths(change.rng.uniform(0.5, 1.5, (size, len(part.rows))) * change.rng.choice([-1, 1], len(part.rows)))
    terms = {x.labels[i]: z.matrix(A[:, span], x.part(i)) for i, span in zip(nodes, part.spans)}
    value = z.step(sixteenths(change.rng.normal(size=size)) + A @ part.origin)
    return terms, value, z.cov(tightness * covariance(change.rng, size)), z


def factor_graph(change, dims=VECTORS, scopes=LOOPS, tightness=1.0, graph=None):
    """Priors and a measurement named for each scope; the axis; and what to add to the log_evidence."""
    x, graph, log_scale = change.axis(dims), gm.FactorGraph() if graph is None else graph, 0.0
    for label, dim in zip(x.new_labels, x.new_dims):
        graph.add_variable(label, dim)
    for i, dim in enumerate(dims):
        own = x.part(i)
        graph.add_prior(x.labels[i], own.point(change.rng.integers(-2, 3, dim)), cov=own.cov(np.eye(dim) / 4))
    for scope in scopes:
        terms, value, cov, z = measurement(change, x, scope, 1, tightness)
        graph.add_measurement(terms, value, cov=cov, name=scope)
        log_scale += z.log_scale
    return change.model(graph), x, log_scale


def marginals_back(result, x, nodes=None):
    """Each node's law, by label, in one flat array."""
    nodes = range(len(x.dims)) if nodes is None else nodes
    return np.concatenate([x.part(i).law_back(result[x.labels[i]]).ravel() for i in nodes])


def system(change, start="proper", *, states=3, sensors=2, singular=False, steps=STEPS, **changeable):
    """A driven system, y with gaps, the axes of x and y, and what to add to its log-likelihood."""
    rng, x, z = change.rng, change.axis(states, **changeable), change.axis(sensors, **changeable)
    A, C = rng.normal(size=(states, states)), sixteenths(rng.normal(size=(sensors, states)))
    A = sixteenths(0.7 * A / np.abs(np.linalg.eigvals(A)).max())
    gain = sixteenths(rng.normal(size=(states, states))) + 2 * np.eye(states)
    noise = np.diag(np.arange(states) >= singular) / 4
    R = covariance(rng, sensors) * np.outer(*[np.arange(sensors) >= singular] * 2)
    control, inputs = sixteenths(rng.normal(size=(states, 1))), sixteenths(rng.normal(size=(steps + 5, 1)))
    built = gm.LinearDynamicalSystem(
        transition=change.matrix(x.matrix(A, x)),
        observation=z.matrix(C, x),
        process_cov=x.cov(gain @ noise @ gain.T),
        observation_cov=change.matrix(z.cov(R)),
        control=x.step(control.T).T,
        inputs=change.table(inputs),
        transition_offset=x.offset(np.ones(states), A, x),
        observation_offset=z.offset(-np.ones(sensors), C, x),
        initial_mean=None if start == "stationary" else x.point(np.ones(states)),
        initial_cov=x.cov(covariance(rng, states)) if start == "proper" else start,
    )
    y = sixteenths(rng.normal(size=(steps, sensors)) * 2)
    y[4:6], y[[1, 8], 0] = np.nan, np.nan
    log_scale = (~np.isnan(y) * np.log(z.scale)).sum() - x.log_scale * (start == "diffuse")
    return change.model(built), change.table(z.point(y)), x, z, log_scale
