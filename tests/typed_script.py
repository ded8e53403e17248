"""A user's program, which strict mypy must accept. Each `type: ignore` marks a mistake that it must catch."""

from typing import assert_type

import numpy as np

import gaussgm as gm
from gaussgm.results import BeliefMarginals, ComputationTree, ExactMarginals, Forecast, SmoothedStates
from gaussgm.typing import ArrayLike, Floats, Label, Model


def spread(model: Model, label: Label) -> Floats:
    result = gm.exact(model)
    assert_type(result, ExactMarginals)
    return result[label].std


def level(y: ArrayLike) -> tuple[SmoothedStates, Forecast]:
    system = gm.templates.local_level(1, observation_cov=2.0)
    return gm.kalman_smoother(system, y), gm.forecast(system, y, 3)


def mistakes(graph: gm.GaussianGraph) -> None:
    gm.exact("a file")  # type: ignore[arg-type]
    gm.gabp(graph, dampening=0.5)  # type: ignore[call-arg]
    print(gm.exact(graph).iterations)  # type: ignore[attr-defined]


graph = gm.GaussianGraph.from_information([1.0, 2.0], np.array([[2.0, 1.0], [1.0, 2.0]]), labels=["a", "b"])
beliefs: BeliefMarginals = gm.gabp(graph, damping=0.1)
message: gm.Gaussian = beliefs.message("a", "b")
tree: ComputationTree = gm.computation_tree(graph, "a", layers=3)

factors = gm.FactorGraph()
factors.add_variable("x", 2)
factors.add_prior("x", [0, 0], cov=1)
factors.add_measurement({"x": [[1.0, -1.0]]}, 0.5, cov=0.1)
evidence: float = gm.exact(factors).log_evidence

smoothed, ahead = level([1.0, 2.0, np.nan, 4.0])
assert_type(smoothed[0], gm.Gaussian)
assert_type(smoothed.log_likelihood, float)
print(spread(factors, "x"), ahead.observations.mean)
