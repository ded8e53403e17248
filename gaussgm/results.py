"""What public functions return, for users' annotations and `isinstance`. Only the package constructs these."""

from gaussgm.analysis.bounds import Constants
from gaussgm.analysis.comparison import Comparison
from gaussgm.analysis.diagnostics import Diagnosis
from gaussgm.analysis.pruning import PruningStep, PruningSteps
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.drawing.explorer.page import Page
from gaussgm.drawing.graphviz import Drawing
from gaussgm.engines.bp.clustered import ClusteredMarginals
from gaussgm.engines.bp.messages import Messages
from gaussgm.engines.bp.results import BeliefMarginals, History, IterativeMarginals
from gaussgm.engines.bp.trace import Trace
from gaussgm.engines.convergent import ConvergentMarginals
from gaussgm.engines.exact import ExactMarginals
from gaussgm.engines.feedback import FeedbackMarginals
from gaussgm.engines.marginals import Marginals
from gaussgm.kalman.many import Many, ManyFiltered, ManyForecasts, ManySmoothed, ManyTrajectories
from gaussgm.kalman.online import Innovation
from gaussgm.kalman.results import Estimates, FilteredStates, Forecast, SmoothedStates
from gaussgm.kalman.steady import SteadyState
from gaussgm.kalman.trajectory import Trajectory
from gaussgm.learning.covariance_selection import GraphFit
from gaussgm.learning.results import EMFit, MLEFit

__all__ = [
    "BeliefMarginals",
    "ClusteredMarginals",
    "Comparison",
    "ComputationTree",
    "Constants",
    "ConvergentMarginals",
    "Diagnosis",
    "Drawing",
    "EMFit",
    "Estimates",
    "ExactMarginals",
    "FeedbackMarginals",
    "FilteredStates",
    "Forecast",
    "GraphFit",
    "History",
    "Innovation",
    "IterativeMarginals",
    "MLEFit",
    "Many",
    "ManyFiltered",
    "ManyForecasts",
    "ManySmoothed",
    "ManyTrajectories",
    "Marginals",
    "Messages",
    "Page",
    "PruningStep",
    "PruningSteps",
    "SmoothedStates",
    "SteadyState",
    "Trace",
    "Trajectory",
]
