import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from plicca.core import spectral
from plicca.core.errors import InputError
from plicca.core.grids import as_times, quadrature_weights

CPU = torch.device("cpu")


def gram(shape, device="cpu"):
    factor = torch.from_numpy(np.random.default_rng(0).normal(size=shape)).to(device)
    return factor @ factor.mT


def test_functions_of_a_matrix_agree_with_scipy(strict_device):
    matrices = gram((2, 4, 9), strict_device)
    first = matrices[0].cpu().numpy()
    logarithm, root = spectral.spectral(matrices, torch.log), spectral.matrix_power(matrices, 0.5)
    np.testing.assert_allclose(logarithm[0].cpu(), scipy.linalg.logm(first), atol=1e-10)
    np.testing.assert_allclose(root[0].cpu(), scipy.linalg.sqrtm(first), atol=1e-10)


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
def test_the_inverse_of_a_singular_matrix_is_taken_on_its_range(scale):
    matrix = scale * gram((5, 2))
    expected = np.linalg.pinv(matrix.numpy(), rcond=1e-10, hermitian=True)
    np.testing.assert_allclose(spectral.matrix_power(matrix, -1), expected, rtol=1e-7)


def test_a_long_batch_is_decomposed_in_parts(monkeypatch):
    monkeypatch.setattr(spectral, "_MOST_MATRICES", 4)
    matrices = gram((3, 5, 3, 3))
    torch.testing.assert_close(spectral.compose(*spectral.eigh(matrices)), matrices)


def test_threads_share_a_batch_of_small_matrices(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    matrices = gram((2, 250, 16, 20))
    values, vectors = spectral.eigh(matrices)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrices), atol=1e-10)
    np.testing.assert_allclose(vectors * values[..., None, :] @ vectors.mT, matrices, atol=1e-10)


def test_symmetrize():
    assert spectral.symmetrize(torch.tensor([[1.0, 4], [0, 3]])).tolist() == [[1, 2], [2, 3]]


@given(st.lists(st.integers(-999, 999), min_size=1, max_size=12, unique=True))
def test_weights_follow_their_times_in_any_order_and_unit(times):
    grid = as_times(times, len(times), CPU)
    weights = quadrature_weights(grid)
    assert (weights > 0).all()
    assert float(weights.sum()) == pytest.approx(1)
    torch.testing.assert_close(quadrature_weights(grid.sort().values), weights[grid.argsort()])
    torch.testing.assert_close(quadrature_weights(5 - 1e6 * grid), weights)


def test_weights_integrate(strict_device):
    even = as_times(None, 400, torch.device(strict_device))
    np.testing.assert_allclose(quadrature_weights(even).cpu(), 1 / 400)
    uneven = even**2
    assert float(quadrature_weights(uneven) @ uneven**2) == pytest.approx(1 / 3, abs=3e-3)


@pytest.mark.parametrize(
    ("times", "cause"), [([0, 1], "3 points"), ([0, 2, 2], "2 more than"), ([0, np.nan, 1], "NaN")]
)
def test_wrong_times_are_refused(times, cause):
    with pytest.raises(InputError, match=cause):
        as_times(times, 3, CPU)
