import numpy as np
import pytest

from plicca.datasets import make_network, make_process


def test_k3_is_the_moving_integral_of_brownian_motion():
    brownian = make_process("K2", 1, 200)
    lags = brownian.times[:, None] - brownian.times
    window = (np.sign(lags.round(9)) + np.sign((0.5 - lags).round(9))) / 2 / 200
    expected = window @ brownian.covariance @ window.T
    np.testing.assert_allclose(make_process("K3", 1, 200).covariance, expected, atol=2e-4)


def test_k5_interpolates_eleven_values():
    process = make_process("K5", 1, 50)
    knots = np.arange(11)
    hats = np.array([np.interp(process.times, knots / 10, unit) for unit in np.eye(11)])
    expected = hats.T @ 0.3 ** np.abs(knots[:, None] - knots) @ hats
    np.testing.assert_allclose(process.covariance, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "joined"),
    [
        ("K1", [3, 5]),
        ("K2", [3, 5]),
        ("K3", [3, 5, 13, 14, 15]),
        ("K4", [0, 3, 5, 15, 16, 19]),
        ("K5", [2, 3, 5, 6, 7]),
    ],
)
def test_draws_have_the_covariance_and_the_graph(kernel, joined):
    process = make_process(kernel, 20_000, 15, random_state=0)
    error = np.cov(process.curves.T) - process.covariance
    assert np.abs(error).max() < 0.05 * process.covariance.max()
    assert list(np.flatnonzero(process.adjacency(20)[4])) == joined


@pytest.mark.parametrize("setup", [1, 2, 3])
def test_the_precision_of_a_network_has_its_graph(setup):
    network = make_network(setup, 30_000, 6, 11, random_state=0)
    curves = network.curves - network.curves.mean(0)
    white = np.hstack([np.linalg.svd(curves[:, j], False)[0][:, :10] for j in range(6)])
    norms = np.sqrt((np.linalg.inv(white.T @ white).reshape(6, 10, 6, 10) ** 2).sum((1, 3)))
    apart = ~network.adjacency & ~np.eye(6, dtype=bool)
    assert norms[network.adjacency].min() > 1.3 * norms[apart].max()
