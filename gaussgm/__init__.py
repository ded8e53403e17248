"""Gaussian graphical models: exact inference, belief propagation, computation trees and Kalman smoothing."""

from gaussgm import clustering, plot, templates
from gaussgm import results as results  # not in __all__, where a star import would hide users' own names
from gaussgm import typing as typing
from gaussgm.analysis.comparison import compare
from gaussgm.analysis.diagnostics import diagnose
from gaussgm.analysis.unrolling import computation_tree
from gaussgm.analysis.walks import walk_sums
from gaussgm.core.errors import ConvergenceError, GaussGMError, ModelError, NotPositiveDefiniteError
from gaussgm.drawing.explorer.page import explore
from gaussgm.drawing.graphviz import draw, to_pydot
from gaussgm.engines.bp.calls import gabp, gabp_m, gabp_steps
from gaussgm.engines.bp.trace import trace
from gaussgm.engines.convergent import convergent_gabp
from gaussgm.engines.exact import exact
from gaussgm.engines.feedback import fmp
from gaussgm.engines.marginals import Marginals
from gaussgm.engines.online import OnlineFactorGraph
from gaussgm.files.persistence import load, save
from gaussgm.gaussian import Gaussian
from gaussgm.kalman.estimates import forecast, kalman_filter, kalman_smoother
from gaussgm.kalman.online import OnlineKalmanFilter
from gaussgm.kalman.steady import steady_state
from gaussgm.learning.covariance_selection import fit_graph
from gaussgm.learning.expectation_maximisation import fit_em
from gaussgm.learning.maximum_likelihood import fit, fit_mle
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.graphs import FactorGraph, GaussianGraph

__version__ = "0.2.0"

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
