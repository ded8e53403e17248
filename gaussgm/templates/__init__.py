"""Ready-made graphs and dynamical systems, and the graphs of a dynamical system."""

from gaussgm.templates.chains import hmm, kalman, kalman_factors
from gaussgm.templates.graphs import chain, cycle, diabetes, grid, random_precision
from gaussgm.templates.systems import autoregressive, constant_velocity, local_level, local_linear_trend, seasonal

__all__ = [
    "autoregressive",
    "chain",
    "constant_velocity",
    "cycle",
    "diabetes",
    "grid",
    "hmm",
    "kalman",
    "kalman_factors",
    "local_level",
    "local_linear_trend",
    "random_precision",
    "seasonal",
]
