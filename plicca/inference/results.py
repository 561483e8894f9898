"""What the permutation test, the bootstrap and the learning curve return."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PermutationResult:
    """The test of each of the k modes sought.

    Attributes:
        correlations: (k,) on held-out rows; 0 for a mode that no fit found.
        p_values: (k,) for "there are fewer modes than this", with family-wise error controlled.
        n_permutations: the smallest p-value possible is 1 / (n_permutations + 1).
    """

    correlations: np.ndarray
    p_values: np.ndarray
    n_permutations: int


@dataclass(frozen=True)
class BootstrapResult:
    """How a fit varies over resamples. An interval has its attribute's shape, then (low, high).

    Attributes:
        selection_frequency: (p,) the share of resamples that selected each column of X.
        mode_frequency: (k,) the share of resamples that found each mode.
        x_weights_interval: for `x_weights_`.
        x_loadings_interval: for `x_loadings_`.
        y_loadings_interval: for each entry of `y_loadings_` on its own.
        y_loadings_thresholded: `y_loadings_`, with 0 wherever a band that holds for the whole of
            a mode's map at once includes 0.
        confidence: the level of the intervals and of the band.
        n_resamples: how many resamples were fitted.
    """

    selection_frequency: np.ndarray
    mode_frequency: np.ndarray
    x_weights_interval: np.ndarray
    x_loadings_interval: np.ndarray
    y_loadings_interval: np.ndarray
    y_loadings_thresholded: np.ndarray
    confidence: float
    n_resamples: int


@dataclass(frozen=True)
class LearningCurve:
    """Held-out correlation against the number of training rows.

    Attributes:
        sizes: (s,) the mean number of training rows at each step, ascending.
        correlations: (s, k) the mean over folds.
        standard_errors: (s, k) of that mean, from the spread of the folds.
        fold_correlations: (s, folds, k).
    """

    sizes: np.ndarray
    correlations: np.ndarray
    standard_errors: np.ndarray
    fold_correlations: np.ndarray
