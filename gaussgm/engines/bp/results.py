"""What belief propagation returns."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.clustering.partition import Partition, describe
from gaussgm.core import checks, display
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, read_only
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.dense import small
from gaussgm.dense.blocks import DEFINITE
from gaussgm.engines.bp.driver import Propagation, Repetition
from gaussgm.engines.bp.factor_beliefs import FactorBeliefs
from gaussgm.engines.bp.messages import Messages
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.engines.marginals import Marginals
from gaussgm.engines.refinement import precise_log_density
from gaussgm.gaussian import Gaussian
from gaussgm.models.nodes import Nodes


def engine_name(nodes: Nodes) -> str:
    return "GaBP-m" if isinstance(nodes, Partition) else "GaBP"


class History(NamedTuple):
    """One entry for each iteration, from the first on.

    Attributes:
        residual: max |J mean - h|, with row i divided by sqrt(J_ii) unless `residual_tol` was given.
        precision_change: The largest relative change in a node's precision.
    """

    residual: Floats
    precision_change: Floats


class IterativeMarginals(Marginals):
    """Marginals from an iteration.

    Attributes:
        converged: Whether the stopping rule held. False for an iterate that was asked for by number.
        iterations: How many were run.
    """

    converged: bool
    iterations: int
    _record: tuple[Sequence[float], Sequence[float]]
    _repetition: Repetition | None = None

    @property
    def history(self) -> History:
        """The residual and the change in precision after each iteration. A large run is repeated to find them."""
        if self._repetition is not None:
            self._record, self._repetition = (self._repetition.residuals(), self._record[1]), None
        return History(
            *(read_only(np.array(values[len(values) - self.iterations :], float)) for values in self._record)
        )

    def _outcome(self) -> str:
        if self.converged:
            return f"converged in {display.counted(self.iterations, 'iteration')}"
        return f"iterate {self.iterations}, not tested or not converged"


class BeliefMarginals(IterativeMarginals):
    """The result of `gabp`: one iterate, with its messages."""

    def __init__(self, run: Propagation, *, converged: bool, copy: bool = False, means: bool = True) -> None:
        beliefs, anchor = deepcopy(run.iterate()) if copy else run.iterate()
        if not means:
            beliefs = beliefs._replace(v=beliefs.v[:0].copy(), z=beliefs.z[:0].copy(), mean=beliefs.mean[:0].copy())
        self._wiring, self._model = run.wiring, run.wiring.model
        self._directory, self._ports_sent = run.senders, run.sent
        self._beliefs, self._anchor = beliefs, anchor
        self.converged, self.iterations = converged, run.iteration
        self._record, self._repetition = (run.residuals[:], run.changes[:]), run.repetition
        mean = self._beliefs.mean[0] if len(beliefs.mean) else np.zeros(run.wiring.nodes.size)
        exact = converged and not run.worst and run.precisions_tested and run.wiring.leaves_first is not None
        super().__init__(run.wiring.nodes, mean, exact_variances=exact)

    def _origin(self) -> str:
        return f"{engine_name(self._nodes)}, {self._outcome()}"

    def _compute_blocks(self) -> Floats:
        return self._beliefs.cov

    def _belief(self, position: int) -> tuple[Floats, Floats]:
        return self._beliefs.z[0, self._nodes.span(position)], self._nodes.block(self._beliefs.P, position)

    def _marginal(self, position: int) -> Gaussian:
        proper = self._beliefs.status[position] == DEFINITE
        return Gaussian._of(super()._marginal(position)._moments if proper else None, self._belief(position))

    @cached_property
    def messages(self) -> Messages:
        """Every message to a node, by `(sender, receiver)`. It has `to_frame()`."""
        return Messages(self._directory, self._beliefs, self._anchor)

    def message(self, i: Hashable, j: Hashable) -> Gaussian:
        """The message from `i` to `j`, which are nodes or the names of factors.

        Returns:
            Between two nodes, the paper's message in x_j, with v_ij as `h` and Q_ij as `J`. From or to a factor, the
            textbook's, which includes the factor's own diagonal block and h.
        """
        return self.messages._between(i, j)

    def cavity(self, i: Hashable, j: Hashable) -> Gaussian:
        """Node `i`'s belief without the message from the node or factor `j`.

        Returns:
            What many courses call the message from i to j.
        """
        return self.messages._cavity(self._directory.find(j, i))

    def _senders(self, label: Hashable) -> list[Hashable]:
        return list(self._directory.to(self._nodes.position(label)))

    def _factor_names(self, sender: Hashable) -> list[Hashable]:
        return list(self._directory.factors_named(sender))

    def _sent(self) -> list[tuple[Hashable, Hashable]] | None:
        """The keys of the messages that this iteration sent, in turn; or None if it sent them all at once."""
        return None if self._ports_sent is None else list(map(self._directory.key, self._ports_sent.tolist()))

    def _own(self, label: Hashable) -> Gaussian:
        """What a node holds beside the messages of its `_senders`."""
        position, (h, J) = self._nodes.position(label), self._directory.unsent
        return Gaussian._of(information=(h[self._nodes.span(position)], self._nodes.block(J, position)))

    def _times_own(self, label: Hashable, heard: Mapping[Hashable, "BeliefMarginals"]) -> Gaussian:
        """A node's own potential times the messages from some senders, each as it was in the iterate given."""
        parts = {sender: iterate.message(sender, label) for sender, iterate in heard.items()}
        h, J = (np.sum(terms, 0) for terms in zip(*((p.h, p.J) for p in (self._own(label), *parts.values()))))
        if self._anchor is None or self._model.factors is not None:
            return Gaussian._of(information=(h, J))
        # That h cancels. At the exact means, the potential's slope is the pull of all its edges.
        nodes, mean = self._nodes, self._anchor.point + self._anchor.step
        position = nodes.position(label)
        centre, slope = mean[nodes.span(position)], np.zeros(len(h))
        for name, sender in self._directory.to(position).items():
            if name in heard and (anchor := heard[name]._anchor) and anchor.departure:
                slope += self.messages._stored(sender.port, anchor.departure)[0]
            else:
                other = nodes.position(name)
                slope += self._model.block(position, other) @ mean[nodes.span(other)]
                slope += parts[name]._slope_at(centre) if name in heard else 0
        return Gaussian._of(None, (slope + J @ centre, J), (centre, slope))

    def _potential(self, sender: Hashable, receiver: Hashable) -> tuple[list[Hashable], Floats, Floats]:
        """The nodes of the edge or factor behind a message, and its own h and J on them."""
        found = self._directory.find(sender, receiver)
        return self._nodes.labels_at(np.array(found.scope)), *self._directory.potential(found)

    @cached_property
    def _log_volume(self) -> float:
        if self._beliefs.status.any():
            node = describe(self._nodes, int(self._beliefs.status.argmax()))
            raise NotPositiveDefiniteError(f"the belief of {node} is improper, so there is no Bethe approximation")
        return (self._nodes.size * LOG_2PI - FactorBeliefs(self._wiring, self._beliefs).logdet()) / 2

    @property
    def log_partition(self) -> float:
        """The Bethe approximation of the log of the integral of exp(-x'Jx/2 + h'x). It is exact on a forest."""
        return self._log_volume + float((self._model.h + self._model.gradient(self._mean)) @ self._mean) / 2

    @property
    def log_evidence(self) -> float:
        """The same for the product of all the factors, with their constants."""
        if self._anchor is None:
            return self._log_volume + self._model.log_density(self._mean)
        point, step, departure = self._anchor
        offset = step if departure is None else step + departure.mean[0]
        return self._log_volume + precise_log_density(self._model, point, offset)

    def _shared_ring(self, positions: Ints) -> list[int]:
        """The ports of a factor that joins all these nodes."""
        wiring, wanted = self._wiring, set(positions.tolist())
        first = positions[(wiring.ports.indptr[positions + 1] - wiring.ports.indptr[positions]).argmin()]
        for port in range(*wiring.ports.indptr[first : first + 2]):
            if wiring.senders[port] in wanted or wiring.senders[port] >= len(self._nodes):
                ring = wiring.ring(port)
                if wanted <= set(map(wiring.receiver, ring)):
                    return ring
        raise ModelError(
            "belief propagation has a joint law only inside one node or supernode, or across one edge or factor, "
            f"which {checks.listing(self._nodes.labels_at(positions))} are not. Use exact(model).joint, or cluster them"
        )

    def _covariance(self, rows: Ints) -> Floats:
        nodes = self._nodes
        positions = np.unique(nodes.owner[rows])
        ring = [] if len(positions) == 1 else self._shared_ring(positions)
        scope = np.array([self._wiring.receiver(port) for port in ring]) if ring else positions
        scope_rows = nodes.rows(scope)
        J, start = self._wiring.factor_block(ring[0], scope_rows) if ring else np.zeros((len(scope_rows),) * 2), 0
        for k, position in enumerate(scope):
            own = slice(start, start := start + nodes.dims[position])
            J[own, own] = nodes.block(self._beliefs.P, position) - (
                self.messages._as_in_paper(ring[k])[1] if ring else 0
            )
        cov = small.inverse(J, "the joint precision of this iterate", "these nodes have no joint law")
        chosen = np.argsort(scope_rows)[np.searchsorted(np.sort(scope_rows), rows)]
        return cov[np.ix_(chosen, chosen)]


def earlier_run(init: object) -> tuple[Wiring, Beliefs, Floats]:
    """Its wiring and messages, and what rounding has left out of their v."""
    source = getattr(init, "clusters", init)
    if not isinstance(source, BeliefMarginals):
        found = repr(init) if isinstance(init, str) else f"a {type(init).__name__}"
        raise ModelError(f'init is {found}; expected "priors", a dict of messages, or a result of gabp or gabp_m')
    wiring, beliefs = source._wiring, source._beliefs
    if source._anchor is None:
        return wiring, beliefs, np.zeros(beliefs.v.shape[1])
    point, step, departure = source._anchor
    lost = wiring.mean_messages(beliefs.Q, point, step, less=beliefs.v[0])
    return wiring, beliefs, lost if departure is None else lost + departure.v[0]
