"""Figures, as functions that take and return matplotlib axes.

Given no axes, a function makes a new pyplot figure. Given axes, it touches nothing else.
"""

from plicca.plots.choice import choose_view
from plicca.plots.completion import plot_covariance, plot_curves
from plicca.plots.graphs import (
    plot_graph,
    plot_graphs,
    plot_log_norms,
    plot_resolutions,
    plot_strengths,
)
from plicca.plots.performance import correlations, learning_curve, scores, training, tuning
from plicca.plots.pictures import ImageView, MatrixView, VolumeView
from plicca.plots.surfaces import SurfaceView
from plicca.plots.targets import draw, reconstructions, y_loadings
from plicca.plots.traversals import save_traversal, traversal
from plicca.plots.variables import stability, x_loadings, x_weights
from plicca.plots.views import CurveView, TableView, VertexView, View

__all__ = [
    "CurveView",
    "ImageView",
    "MatrixView",
    "SurfaceView",
    "TableView",
    "VertexView",
    "View",
    "VolumeView",
    "choose_view",
    "correlations",
    "draw",
    "learning_curve",
    "plot_covariance",
    "plot_curves",
    "plot_graph",
    "plot_graphs",
    "plot_log_norms",
    "plot_resolutions",
    "plot_strengths",
    "reconstructions",
    "save_traversal",
    "scores",
    "stability",
    "training",
    "traversal",
    "tuning",
    "x_loadings",
    "x_weights",
    "y_loadings",
]
