"""Tests, intervals and learning curves for any canonical model."""

from plicca.inference.learning import learning_curve
from plicca.inference.permutation import permutation_test
from plicca.inference.resampling import bootstrap
from plicca.inference.results import BootstrapResult, LearningCurve, PermutationResult

__all__ = [
    "BootstrapResult",
    "LearningCurve",
    "PermutationResult",
    "bootstrap",
    "learning_curve",
    "permutation_test",
]
