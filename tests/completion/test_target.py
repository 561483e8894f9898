import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from plicca import CovarianceCompletion, Curves
from plicca.completion.batches import make_batches
from plicca.completion.target import Family, _deviance
from plicca.datasets import make_fragments


def test_the_gradient_of_the_restricted_likelihood_matches_differences():
    data = make_fragments(30, "K2", n_times=40, n_visits=3, noise=0.2, random_state=0)
    grid = np.linspace(0, 1, 9)
    batches = make_batches(Curves.from_long(*data.long()), grid, torch.device("cpu"))
    family = Family(torch.from_numpy(grid), 1.0)
    training = torch.from_numpy(np.r_[np.ones(30), 0][None])
    point = np.random.default_rng(0).normal(size=18) / 2

    def deviance(at):
        return _deviance(torch.from_numpy(at), batches, training, family)

    slopes = [(deviance(point + h)[0] - deviance(point - h)[0]) / 2e-5 for h in 1e-5 * np.eye(18)]
    assert_allclose(deviance(point)[1], slopes, atol=1e-4)


def test_a_search_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr("plicca.completion.target._MOST_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="still falling"):
        CovarianceCompletion().fit(make_fragments(30, n_times=10, random_state=0).values)
