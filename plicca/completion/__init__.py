"""Covariances of curves that are seen only in fragments."""

from plicca.completion.alternatives import (
    complete_with,
    contraction_shapes,
    entry_range,
    is_unique,
)
from plicca.completion.canonical import complete, extend_stationary
from plicca.completion.curves import Curves
from plicca.completion.estimator import CovarianceCompletion

__all__ = [
    "CovarianceCompletion",
    "Curves",
    "complete",
    "complete_with",
    "contraction_shapes",
    "entry_range",
    "extend_stationary",
    "is_unique",
]
