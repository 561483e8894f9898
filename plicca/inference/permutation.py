"""The test of each mode on held-out rows."""

from typing import Any

from plicca.core.random import RandomState
from plicca.inference.results import PermutationResult


def permutation_test(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    blocks: Any = None,
    confounds: Any = None,
    n_permutations: int = 999,
    random_state: RandomState = None,
    *,
    times: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> PermutationResult:
    """The test of each mode on held-out rows."""
    raise NotImplementedError
