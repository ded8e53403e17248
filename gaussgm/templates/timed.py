"""The parts of a system that are in continuous time, which can take a step of any length."""

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.models import parameters
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.templates.discretisation import Flow
from gaussgm.templates.formulas import DRIFTS


class Timed:
    """The other parts of a sum take their usual step, as they do beside a template that has a `dt` for each step.

    Attributes:
        flow: Of all the states. The others stand still in it.
        entries: Those of the transition that the flow decides, or None if it decides all.
        at_rest: The system with dt = 0.
        replaced: The keywords in which the templates have been overruled.
    """

    def __init__(self, system: LinearDynamicalSystem) -> None:
        d, first, stopped = system.state_dim, 0, {}
        (drift, density), entries = np.zeros((2, d, d)), np.zeros((d, d), bool)
        self.replaced: set[str] = set()
        leaves = list(parameters.leaves(system._recipe))
        for (leaf, covered), (_, prefix) in zip(leaves, parameters.prefixes(system._recipe)):
            own, first = slice(first, first + leaf.state_dim), first + leaf.state_dim
            if leaf.template and leaf.template.name in DRIFTS and first <= d:
                F, W = DRIFTS[leaf.template.name](**leaf.arguments)
                if len(F) == leaf.state_dim:
                    drift[own, own], density[own, own], entries[own, own], stopped[prefix + "dt"] = F, W, True, 0.0
                    noise = {"process_cov"} if "noise_gain" in covered else set()
                    self.replaced |= noise | covered & {"transition", "process_cov"}
        if not stopped:
            raise ModelError(
                "dt needs a system in continuous time, from templates.constant_velocity or templates.continuous. "
                "For another, give this step's transition= and process_cov="
            )
        self.flow, self.entries = Flow(drift, density), None if entries.all() else entries
        self.at_rest = parameters.with_parameters(system.replace(initial_cov=0), stopped)
