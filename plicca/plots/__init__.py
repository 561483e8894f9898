"""Figures, as functions that take and return matplotlib axes."""

from plicca.plots.choice import choose_view
from plicca.plots.pictures import ImageView, MatrixView, VolumeView
from plicca.plots.surfaces import SurfaceView
from plicca.plots.targets import draw, save_traversal, traversal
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
    "draw",
    "save_traversal",
    "traversal",
]
