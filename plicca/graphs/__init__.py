"""Graphs of dependence within and among curves."""

from plicca.graphs.continuous import ContinuousGraphicalModel
from plicca.graphs.lasso import FunctionalGraphicalLasso
from plicca.graphs.solved import GraphPath

__all__ = ["ContinuousGraphicalModel", "FunctionalGraphicalLasso", "GraphPath"]
