"""The two kinds of graph, and the ways to make one model from another."""

from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, index_labels
from gaussgm.core.types import ArrayLike, Label, Labels, MatrixLike, Terms, Values
from gaussgm.dense import small
from gaussgm.models import carried, factor_operations, measurements, operations, priors, tables
from gaussgm.models.batches import EMPTY, Batch, pairwise_batch, sparse_batch
from gaussgm.models.factor_builder import FactorBuilder
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.pairwise import PairwiseGraph
from gaussgm.models.validity import only_looks_indefinite, solved_if_valid
from gaussgm.sparse.mild import Mild
from gaussgm.sparse.problem import Potential

if TYPE_CHECKING:
    import networkx


def _centre(model: Information) -> Floats | None:
    """A point about which potentials keep the mean's digits, or None if only the model's own rows can hold them."""
    problem = model.problem
    if not len(problem.z):
        return np.zeros(model.nodes.size) if problem.potential is None else problem.potential.centre
    posterior = solved_if_valid(model)
    return posterior.mean if isinstance(posterior, Mild) else None


def _as_potentials(nodes: Nodes, edges: Sparse, potential: Potential) -> tuple[list[Label], Batch]:
    upper = sparse.triu(edges, format="coo")
    ends = nodes.labels_at(upper.row), nodes.labels_at(upper.col)
    names: list[Label] = [*zip(repeat("node"), nodes.labels), *zip(repeat("edge"), *ends)]
    return names, pairwise_batch(nodes, upper.row, upper.col, potential)


def _as_factors(model: Information) -> FactorRows:
    nodes, problem, centre = model.nodes, model.problem, _centre(model)
    if centre is not None:
        names, batch = _as_potentials(nodes, model.adjacency, Potential(model.J, model.gradient(centre), centre))
        return FactorRows(nodes, index_labels(names, "names"), batch, constant=model.log_density(centre))
    count, names, batch = len(problem.z), [], EMPTY
    if (potential := problem.potential) is not None:
        names, batch = _as_potentials(nodes, Information(nodes, potential.h, potential.J).adjacency, potential)
    rows = sparse_batch(nodes, problem.A, problem.z, problem.variances, np.ones(count, np.int64), np.zeros(count))
    numbers = index_labels([*names, *zip(repeat("row"), range(count))], "names")
    return FactorRows(nodes, numbers, Batch.joined([batch, rows]), {"row": count}, problem.constant)


class GaussianGraph(PairwiseGraph):
    """A pairwise Markov graph with density proportional to exp(-x'Jx/2 + h'x), and nodes of any dimension.

    Examples:
        >>> g = GaussianGraph()
        >>> g.add_node("a", h=3.0, J=4.0)
        >>> g.add_node("b", h=3.0, J=3.0)
        >>> g.add_edge("a", "b", J=2.0)
        >>> g.J.toarray()
        array([[4., 2.],
               [2., 3.]])
    """

    @classmethod
    def from_information(
        cls, h: MatrixLike, J: MatrixLike, *, labels: Labels | None = None, dims: ArrayLike | None = None
    ) -> Self:
        """From a potential vector and a dense or sparse precision matrix.

        Args:
            h: A vector, or a scalar that fills one.
            J: A symmetric matrix.
            labels: One for each node. By default those of a pandas `h` or `J`, or else 0..n-1.
            dims: Each node's dimension, or one dimension for all. By default 1.

        Returns:
            The graph, with an edge wherever J has a non-zero block.

        Examples:
            >>> GaussianGraph.from_information([1, 0], [[2, -1], [-1, 2]], labels=["a", "b"]).edges
            [('a', 'b')]
        """
        vector, matrix, labels = align(h, J, labels, dims, ("h", "J"))
        vector = vector if sparse.issparse(vector) else checks.as_floats(vector, "h")
        if vector.ndim == 2 and vector.shape[0] == vector.shape[1] > 1:
            raise ModelError(f"h has shape {vector.shape}; expected a vector. Are h and J swapped? The order is (h, J)")
        matrix = checks.as_sparse(matrix, "J")
        if matrix.shape[0] != matrix.shape[1]:
            raise ModelError(f"J has shape {matrix.shape}; expected a square matrix")
        nodes = Nodes.checked(matrix.shape[0], labels, dims)
        vector = checks.as_vector(vector, "h", nodes.size)
        return cls._of(Information(nodes, vector, checks.symmetrised_sparse(matrix, "J", nodes.describe_row)))

    @classmethod
    def from_moments(
        cls,
        mean: ArrayLike,
        cov: MatrixLike,
        *,
        labels: Labels | None = None,
        dims: ArrayLike | None = None,
        tol: float = 1e-12,
    ) -> Self:
        """From a mean and a positive-definite covariance. `labels` and `dims` are as in `from_information`.

        Returns:
            The graph, in which partial correlations below `tol` are no edge.
        """
        mean, cov, labels = align(mean, cov, labels, dims, ("mean", "cov"))
        mean, cov = checks.as_vector_and_symmetric(mean, cov, ("mean", "cov"))
        J = small.inverse(cov, "cov", "there is no precision matrix. Drop a variable that the others determine")
        weak = np.abs(checks.unit_diagonal(J)[0]) < checks.as_number(tol, "tol", 0)
        J[weak & ~np.eye(len(J), dtype=bool)] = 0
        model = cls.from_information(J @ mean, J, labels=labels, dims=dims)._snapshot()
        return cls._of(replace(model, source=priors.behind_moments(mean, cov, model)))

    @classmethod
    def from_data(cls, table: ArrayLike, ddof: int = 1) -> Self:
        """From a table with a row for each case and a column for each variable.

        Returns:
            The graph of its sample mean and covariance, labelled by a pandas table's columns.
        """
        mean, cov, cases, labels = tables.sample_moments(table, ddof)
        if cases <= len(mean):
            raise ModelError(f"table has {cases} rows for {len(mean)} columns; expected more rows than columns")
        return cls.from_moments(mean, cov, labels=labels)

    @classmethod
    def from_networkx(cls, G: "networkx.Graph[Any]") -> Self:
        """From an undirected graph whose nodes have attributes "J" and, optionally, "h", and whose edges have "J".

        An edge's block has the rows of whichever of its nodes comes first in `G`, unless the edge's attribute "rows"
        names the other. A graph from `to_networkx` may be relabelled and reordered.

        Returns:
            The graph, with its nodes in the order of `G`.
        """
        if not hasattr(G, "is_directed") or G.is_directed() or G.is_multigraph():
            raise ModelError(f"G is a {type(G).__name__}; expected an undirected networkx.Graph")
        graph = cls()
        for label, data in G.nodes(data=True):
            if "J" not in data:
                raise ModelError(f'node {label!r} has no attribute "J"')
            graph.add_node(label, h=data.get("h", 0), J=data["J"])
        for u, v, data in G.edges(data=True):
            if "J" not in data:
                raise ModelError(f'the edge ({u!r}, {v!r}) has no attribute "J"')
            rows, ends = data.get("rows", u), [u, v]
            if "rows_key" in data and data["rows_key"] == rows:
                ends = [G.nodes[end].get("key", end) for end in ends]
            if rows not in ends or (u != v and ends[0] == ends[1]):
                raise ModelError(f'the edge ({u!r}, {v!r}) has "rows" {rows!r}; expected one of its two nodes')
            graph.add_edge(*((u, v) if rows == ends[0] else (v, u)), J=data["J"])
        return cls._of(carried.restored(graph._snapshot(), G), graph._added_edges)

    def to_factors(self) -> "FactorGraph":
        """The same model as a `FactorGraph`, with potentials named ("node", label) and ("edge", u, v).

        Measurements that it was made from come back as ("row", 0), ("row", 1), ... if J is singular, or too stiff to
        hold their digits.
        """
        return FactorGraph._of(_as_factors(self._snapshot()))

    def condition(self, values: Values) -> Self:
        """Hold nodes at `{label: value}`.

        Returns:
            The graph of the other nodes. Its `log_evidence` includes the density of these values.

        Examples:
            >>> GaussianGraph.from_information(0, [[2, -1], [-1, 2]]).condition({0: 3.0}).h
            array([3.])
        """
        return self._of(operations.conditioned(self._snapshot(), values))

    def marginal(self, keep: Label | Labels) -> Self:
        """Integrate out every node but these.

        Returns:
            The graph of these nodes, in this order, with the same `log_evidence`. Fill-in appears as edges.

        Examples:
            >>> GaussianGraph.from_information(0, [[2, -1], [-1, 2]]).marginal([0]).J.toarray()
            array([[1.5]])
        """
        model = self._snapshot()
        left = operations.marginalised(model, model.nodes.positions(keep, "keep"))
        if only_looks_indefinite(left, model):
            left = replace(left, source=left.problem._replace(semidefinite=True))
        return self._of(left)

    def observe(
        self, terms: Terms, y: ArrayLike, *, cov: MatrixLike | None = None, precision: MatrixLike | None = None
    ) -> Self:
        """See y = sum of C x + noise, for `terms` `{label: C}`.

        Returns:
            The posterior graph. Its `log_evidence` includes the density of y.
        """
        seen = measurements.independent_rows(terms, y, cov, precision, self.dim, "y")
        model = self._snapshot()
        return self._of(operations.observed(model, model.nodes.positions(list(terms), "terms"), *seen))

    def split(self) -> Self:
        """The graph of scalar nodes, in which a node of dimension d > 1 becomes (label, 0), ..., (label, d - 1)."""
        model = self._snapshot()
        nodes = model.nodes
        if not nodes.all_scalar:
            pairs = zip(nodes.labels, nodes.dims.tolist())
            labels = [(label, k) if dim > 1 else label for label, dim in pairs for k in range(dim)]
            nodes = Nodes.checked(nodes.size, labels, None)
        return self._of(model.rearranged(nodes))


class FactorGraph(FactorBuilder):
    """Variables, and linear-Gaussian factors over any number of them.

    Noise is given as `cov=` or `precision=`: a scalar is s*I and a flat array is a diagonal. A scalar matrix is a
    multiple of the identity. Each `add_*` of a factor takes `name=`, by default "f0", "f1", ..., and returns the name.

    Examples:
        >>> f = FactorGraph()
        >>> f.add_variables(["a", "b"])
        >>> f.add_prior("a", 0.0, cov=1.0)
        'f0'
        >>> f.add_measurement({"a": -1, "b": 1}, 2.0, cov=0.5, name="odometry")
        'odometry'
    """

    def to_graph(self) -> GaussianGraph:
        """The same density as a pairwise graph, in which each factor's variables form a clique."""
        return GaussianGraph._of(self._snapshot())

    def condition(self, values: Values) -> Self:
        """Hold variables at `{label: value}`.

        Returns:
            The factor graph of the other variables. Every factor that has one of them keeps its name. Its
            `log_evidence` is the log density of the data together with these values.

        Raises:
            ModelError: If an exact factor over these variables alone rules the values out.
        """
        factors = self._rows()
        return self._of(factor_operations.conditioned(factors, *operations.given_values(factors.nodes, values)))

    def marginal(self, keep: Label | Labels) -> Self:
        """Integrate out every variable but these.

        Returns:
            The factor graph of these variables, in this order, with the same `log_evidence`. Factors over them alone
            keep their names. The others give way to new ones, named ("marginal", 0), ("marginal", 1), ...

        Raises:
            NotPositiveDefiniteError: If these variables would not determine the others, even if they were known.
        """
        factors = self._rows()
        left = factor_operations.marginalised(factors, factors.nodes.positions(keep, "keep"))
        return self._of(replace(left, semidefinite=only_looks_indefinite(left, factors)))
