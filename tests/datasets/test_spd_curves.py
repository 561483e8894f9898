import numpy as np
import torch

from plicca.datasets import make_spd_curves
from plicca.geometry import SPD


def test_the_truth_describes_new_samples():
    data = make_spd_curves(5, n_covariates=30, n_times=6, random_state=0).sample(20000, 1)
    mean, curves, functions = map(torch.from_numpy, (data.mean, data.y, data.canonical_functions))
    logs = SPD().log_coordinates(mean, curves).flatten(1)
    scores = (logs @ SPD().to_coordinates(mean, functions).flatten(1).T / 6).numpy()
    np.testing.assert_allclose(scores, data.factors, atol=1e-8)
    cross = np.diag(data.correlations)
    expected = np.block([[np.eye(2), cross], [cross, np.eye(2)]])
    np.testing.assert_allclose(np.cov(scores.T, (data.X @ data.x_weights).T), expected, atol=0.04)
    np.testing.assert_array_equal(data.x_weights.any(1), data.support)
