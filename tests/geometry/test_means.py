import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from torch.testing import assert_close

from plicca.geometry import SPD, Sphere


def spread_out(n, m, spread, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, m, m))
    return torch.matrix_exp(torch.from_numpy(noise + noise.mT) * spread / np.sqrt(2 * m))


@pytest.mark.parametrize(("m", "spread"), [(1, 1), (3, 0.3), (3, 1.2), (10, 0.8), (30, 0.6)])
def test_mean_and_tangent_vectors_agree_with_pyriemann(m, spread):
    tangentspace = pytest.importorskip("pyriemann.tangentspace")
    points = spread_out(60, m, spread) + spread_out(1, m, 1, seed=1) / 10
    peer = tangentspace.TangentSpace()
    vectors = peer.fit_transform(points.numpy())
    mean, coordinates = SPD().linearise(points)
    np.testing.assert_allclose(mean, peer.reference_, atol=1e-6, rtol=0)
    np.testing.assert_allclose(coordinates, vectors, atol=1e-6, rtol=0)


def test_commuting_matrices_have_their_geometric_mean():
    logs = torch.from_numpy(np.random.default_rng(0).exponential(2, size=(20, 4)))
    assert_close(
        SPD().mean(logs.exp().diag_embed()), logs.mean(0).exp().diag(), rtol=1e-6, atol=1e-9
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n", "spread"), [(3, 4), (40, 4), (40, 0)])
def test_extreme_spreads_converge(n, spread):
    points = spread_out(n, 4, spread)
    assert SPD().log_coordinates(SPD().mean(points), points).mean(0).norm() < 1e-6


def test_regions_may_have_very_different_units():
    points = spread_out(40, 5, 0.7)
    units = torch.tensor([1e3, 1e-6, 1, 1e5, 1e-2], dtype=torch.float64)
    mean, coordinates = SPD().linearise(points)
    scaled_mean, scaled = SPD().linearise(points * units * units[:, None])
    assert_close(scaled_mean / units / units[:, None], mean, atol=1e-6, rtol=0)
    assert_close(scaled @ scaled.T, coordinates @ coordinates.T, atol=1e-5, rtol=0)


def test_an_unconverged_mean_says_so(monkeypatch):
    monkeypatch.setattr("plicca.geometry.spd_mean._MOST_STEPS", 1)
    monkeypatch.setattr("plicca.geometry.sphere._MOST_STEPS", 1)
    points = spread_out(10, 4, 4)
    with pytest.warns(ConvergenceWarning, match="still moving by"):
        SPD().mean(points)
    with pytest.warns(ConvergenceWarning, match="still moving by"):
        Sphere().mean(points[:, 0] / points[:, 0].norm(dim=1, keepdim=True))


def test_antipodes_are_half_a_turn_apart():
    poles = torch.tensor([[0.0, 1, 0], [0, -1, 0]], dtype=torch.float64)
    assert_close(Sphere().distance(poles, Sphere().mean(poles)).tolist(), [np.pi / 2] * 2)
