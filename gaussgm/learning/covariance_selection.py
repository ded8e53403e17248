"""The maximum-likelihood Gaussian with a given Markov graph."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats
from gaussgm.core.errors import ConvergenceError, ModelError
from gaussgm.core.labels import as_labels
from gaussgm.core.types import ArrayLike, Labels
from gaussgm.dense import small
from gaussgm.models import tables
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.nodes import Nodes
from gaussgm.runtime import Progress

# A sweep that moves no correlation by more than a few hundred roundings has settled.
TOLERANCE, MAX_SWEEPS = 1e-13, 10_000
NO_DEVIANCE = "there is no deviance. Use more cases than columns, and drop any column that others determine"


@dataclass(frozen=True, eq=False)
class GraphFit:
    """The result of `fit_graph`.

    Attributes:
        graph: The fitted model.
        deviance: Twice the log-likelihood ratio against the complete graph.
        dof: The number of missing edges.
        p_value: The chi-squared tail probability of the deviance.
    """

    graph: GaussianGraph
    deviance: float
    dof: int
    p_value: float


def _precision(correlation: Floats, joined: Bools, progress: bool) -> Floats:
    """The precision whose inverse matches the sample on the edges, by regressing each node on its neighbours."""
    cov, J = correlation.copy(), np.zeros_like(correlation)
    with Progress("fitting", show=progress) as bar:
        for _ in range(MAX_SWEEPS):
            before = cov.copy()
            for i in range(len(cov)):
                near = np.flatnonzero(joined[i])
                weights = np.linalg.solve(cov[np.ix_(near, near)], correlation[near, i])
                cov[i] = cov[:, i] = cov[:, near] @ weights
                cov[i, i] = 1
                J[i, i] = 1 / (1 - weights @ correlation[near, i])
                J[i, near] = -weights * J[i, i]
            if np.abs(cov - before).max() < TOLERANCE:
                return small.symmetric_part(J)
            bar.advance()
    raise ConvergenceError(f"the fit is still moving after {MAX_SWEEPS:,} sweeps; the columns are nearly collinear")


def fit_graph(table: ArrayLike, edges: Iterable[Labels], *, progress: bool = True) -> GraphFit:
    """The maximum-likelihood Gaussian whose Markov graph has just these edges. The graph need not be decomposable.

    Args:
        table: A row for each case and a column for each variable. A pandas table's columns are the labels.
        edges: Pairs of labels. A longer list of labels stands for all the edges among them.
        progress: Whether slow work shows a bar.

    Returns:
        The fitted graph, and a test of it against the complete graph.

    Examples:
        >>> table = np.random.default_rng(0).standard_normal((50, 3))
        >>> fit_graph(table, [(0, 1), (1, 2)]).dof
        1
    """
    from scipy.special import chdtrc

    mean, cov, cases, labels = tables.sample_moments(table, 0)
    nodes, (correlation, scale) = Nodes.checked(len(mean), labels, None), checks.unit_diagonal(cov)
    joined = np.zeros(cov.shape, bool)
    for edge in edges:
        ends = list(edge) if isinstance(edge, set | frozenset) else as_labels(edge, "an edge")
        members = nodes.positions(ends, f"the edge {edge!r}")
        if len(members) < 2:
            raise ModelError(f"the edge {edge!r} has fewer than two nodes")
        joined[np.ix_(members, members)] = True
    np.fill_diagonal(joined, False)
    sample_logdet = float(small.root_logdet(small.inverse_root(correlation, "the sample covariance", NO_DEVIANCE)))
    J = _precision(correlation, joined, progress)
    dof = (len(J) * (len(J) - 1) - int(joined.sum())) // 2
    deviance = max(cases * (-float(np.linalg.slogdet(J)[1]) - sample_logdet), 0.0) if dof else 0.0
    J /= np.outer(scale, scale)
    graph = GaussianGraph.from_information(J @ mean, J, labels=labels)
    return GraphFit(graph, deviance, dof, float(chdtrc(dof, deviance)) if dof else 1.0)
