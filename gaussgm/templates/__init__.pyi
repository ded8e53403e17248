from .chains import hmm, kalman, kalman_factors
from .graphs import chain, cycle, diabetes, grid, random_precision
from .systems import (
    arima,
    autoregressive,
    constant_velocity,
    continuous,
    damped_cycle,
    local_level,
    local_linear_trend,
    regression,
    seasonal,
)

__all__ = [
    "arima",
    "autoregressive",
    "chain",
    "constant_velocity",
    "continuous",
    "cycle",
    "damped_cycle",
    "diabetes",
    "grid",
    "hmm",
    "kalman",
    "kalman_factors",
    "local_level",
    "local_linear_trend",
    "random_precision",
    "regression",
    "seasonal",
]
