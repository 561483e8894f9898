"""Selection frequencies and intervals from refits on resampled subjects."""

from typing import Any

from plicca.core.random import RandomState
from plicca.inference.results import BootstrapResult


def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    confounds: Any = None,
    n_resamples: int = 200,
    random_state: RandomState = None,
    *,
    times: Any = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> BootstrapResult:
    """Selection frequencies and intervals from refits on resampled subjects."""
    raise NotImplementedError
