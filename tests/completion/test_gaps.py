import numpy as np
import torch

from plicca import Curves
from plicca.completion.batches import make_batches
from plicca.completion.gaps import GapInverse
from plicca.completion.likelihood import Sums, cheapest_inverse, invert


def test_sums_from_the_gaps_are_those_from_the_visits(strict_device):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 30)
    values = np.where(rng.random((40, 30)) < 0.15, np.nan, rng.normal(size=(40, 30)))
    values[0] = 1
    batches = make_batches(Curves.from_array(values, grid), grid, torch.device(strict_device))
    batch = max(batches, key=lambda batch: len(batch.values))
    roots, tensor = rng.normal(size=(2, 2, 30, 10)), batch.values.new_tensor
    covariance, doubt = tensor(roots @ roots.swapaxes(-1, -2))
    noise, mean = tensor([0.1, 2]), tensor(rng.normal(size=(2, 30)))
    training = tensor(rng.integers(2, size=(2, 41)))
    quick, results = cheapest_inverse(batch, covariance, noise), []
    assert isinstance(quick, GapInverse)
    for inverse in (quick, invert(batch, covariance, noise)):
        sums = Sums.zero(training, 30)
        sums.add_mean_terms(batch, inverse)
        sums.add_residual_terms(batch, inverse, mean, doubt)
        results.append(vars(sums))
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-8)
    assert not isinstance(cheapest_inverse(batch, covariance, 1e-6 * noise), GapInverse)
