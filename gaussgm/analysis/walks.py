"""Covariances as sums over walks (Malioutov, Johnson and Willsky, 2006).

With D the nodes' own blocks and E the edges, inv(J) = sum over k of (-inv(D) E)^k inv(D), and term k sums the walks of
length k. Belief propagation's variance has only those that return to the root of the computation tree.
"""

from collections.abc import Hashable

import numpy as np

from gaussgm.clustering.partition import clustered
from gaussgm.core import checks
from gaussgm.core.arrays import Floats, run_numbers, transposed
from gaussgm.core.errors import ModelError
from gaussgm.core.types import Clusters
from gaussgm.dense import small
from gaussgm.models.information import Information, Model
from gaussgm.models.node_blocks import components, each_block
from gaussgm.sparse import forests, patterns


def _own_inverses(model: Information) -> Floats:
    return each_block(
        model.nodes, model.node_blocks, lambda stack: small.inverse(stack, "a node's own J", "walks have no weights")
    )


def _all_walks(model: Information, target: int, length: int) -> Floats:
    """From node 0."""
    nodes = model.nodes
    inverse = nodes.block_diagonal(_own_inverses(model))
    term, sums = inverse[:, nodes.span(0)].toarray(), []
    for _ in range(length + 1):
        sums.append(term[nodes.span(target)].T.copy())
        term = -(inverse @ (model.edge_blocks @ term))
    return np.array(sums)


def _backtracking_walks(model: Information, length: int) -> Floats:
    """From node 0 to itself: the precision messages, as power series in the number of steps there and back.

    With C a cavity's covariance and S the sum of the trips J C J' to its other neighbours, C = inv(D) (I + S C).
    """
    nodes, adjacency, size = model.nodes, model.adjacency, model.nodes.dims.max()
    here, back = run_numbers(adjacency.indptr), patterns.mirror_entries(adjacency)
    within, entries = components(nodes), model.edge_blocks.tocoo()
    inverse, J = np.zeros((len(nodes), size, size)), np.zeros((len(here), size, size))
    row, column = nodes.block_entries()
    inverse[nodes.owner[row], within[row], within[column]] = _own_inverses(model)
    edge = patterns.look_up(adjacency, nodes.owner[entries.row], nodes.owner[entries.col])
    J[edge, within[entries.row], within[entries.col]] = entries.data
    # There is a cavity for each edge, of its first node without its second. The root's belief comes last.
    home = np.append(here, 0)
    others = patterns.from_entries(np.ones(len(here)), here, np.arange(len(here)), (len(nodes), len(here)))
    C, S = np.zeros((2, length // 2 + 1, len(home), size, size))
    C[0] = inverse[home]
    for n in range(1, len(C)):
        trips = J @ C[n - 1, back] @ transposed(J)
        S[n] = (others @ trips.reshape(len(here), size * size)).reshape(-1, size, size)[home]
        S[n, :-1] -= trips
        C[n] = C[0] @ np.einsum("keab,kebc->eac", S[1 : n + 1], C[:n][::-1])
    dim = nodes.dims[0]
    sums = np.zeros((length + 1, dim, dim))
    sums[::2] = C[:, -1, :dim, :dim]
    return sums


def walk_sums(
    model: Model, i: Hashable, j: Hashable, length: int, *, captured: bool = False, clusters: Clusters | None = None
) -> Floats:
    """The sum of the walks from node `i` to node `j` of each length, in the units of their covariance.

    Args:
        model: A `GaussianGraph`, or a `FactorGraph`, which is taken as its pairwise graph.
        i: Where the walks start.
        j: Where they end.
        length: The most steps.
        captured: Count only the walks that belief propagation's variance includes. `i` and `j` must be one node.
        clusters: As for `clustering.merge`, to walk among supernodes.

    Returns:
        An entry for each length from 0 to `length`, which is a block if either node is a vector. On a walk-summable
        model they add up to Cov(i, j), or with `captured` to the variance from `gabp`.

    Examples:
        >>> import gaussgm as gm
        >>> gm.walk_sums(gm.templates.cycle(3, 0.4), 0, 0, 5).round(4).tolist()
        [1.0, 0.0, 0.32, 0.128, 0.1536, 0.1024]
    """
    information, length = clustered(model, clusters)[0], checks.as_count(length, "length")
    start, end = information.nodes.position(i), information.nodes.position(j)
    if captured and start != end:
        raise ModelError(f"captured=True is about a variance, but {i!r} and {j!r} are different nodes")
    if captured and information.factors is not None and information.factors.couplings is not None:
        raise ModelError(
            "captured walks are for pairwise models, but a factor has three or more variables; use model.to_graph()"
        )
    near = forests.near(information.adjacency, start, length // 2 if start == end else length)[0]
    near = near if end in near else np.append(near, end)
    with np.errstate(over="ignore", invalid="ignore"):
        part = information.restricted(near)
        sums = _backtracking_walks(part, length) if captured else _all_walks(part, int((near == end).argmax()), length)
    if not np.isfinite(sums).all():
        raise ModelError("the sums overflow float64, since the model is not walk-summable; ask for shorter walks")
    return sums.ravel() + 0.0 if sums[0].size == 1 else sums
