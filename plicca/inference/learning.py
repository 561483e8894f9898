"""Held-out correlation against sample size."""

from typing import Any

from plicca.core.random import RandomState
from plicca.inference.results import LearningCurve


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    confounds: Any = None,
    sizes: Any = (0.2, 0.4, 0.6, 0.8, 1.0),
    random_state: RandomState = None,
    *,
    times: Any = None,
    cv: Any = 5,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> LearningCurve:
    """Held-out correlation against sample size."""
    raise NotImplementedError
