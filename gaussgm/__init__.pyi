from . import clustering, plot, templates
from . import results as results
from . import typing as typing
from .analysis.comparison import compare
from .analysis.diagnostics import diagnose
from .analysis.unrolling import computation_tree
from .analysis.walks import walk_sums
from .core.errors import ConvergenceError, GaussGMError, ModelError, NotPositiveDefiniteError
from .drawing.explorer.page import explore
from .drawing.graphviz import draw, to_pydot
from .engines.bp.calls import gabp, gabp_m, gabp_steps
from .engines.bp.trace import trace
from .engines.convergent import convergent_gabp
from .engines.exact import exact
from .engines.feedback import fmp
from .engines.marginals import Marginals
from .engines.online import OnlineFactorGraph
from .files.persistence import load, save
from .gaussian import Gaussian
from .kalman.estimates import forecast, kalman_filter, kalman_smoother
from .kalman.online import OnlineKalmanFilter
from .kalman.steady import steady_state
from .learning.covariance_selection import fit_graph
from .learning.expectation_maximisation import fit_em
from .learning.maximum_likelihood import fit, fit_mle
from .models.dynamical_system import LinearDynamicalSystem
from .models.graphs import FactorGraph, GaussianGraph

__version__: str

__all__ = [
    "ConvergenceError",
    "FactorGraph",
    "GaussGMError",
    "Gaussian",
    "GaussianGraph",
    "LinearDynamicalSystem",
    "Marginals",
    "ModelError",
    "NotPositiveDefiniteError",
    "OnlineFactorGraph",
    "OnlineKalmanFilter",
    "clustering",
    "compare",
    "computation_tree",
    "convergent_gabp",
    "diagnose",
    "draw",
    "exact",
    "explore",
    "fit",
    "fit_em",
    "fit_graph",
    "fit_mle",
    "fmp",
    "forecast",
    "gabp",
    "gabp_m",
    "gabp_steps",
    "kalman_filter",
    "kalman_smoother",
    "load",
    "plot",
    "save",
    "steady_state",
    "templates",
    "to_pydot",
    "trace",
    "walk_sums",
]
