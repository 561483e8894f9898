import numpy as np
import pytest
import torch

from plicca.cca.principal import principal_axes


def centred(n, q, decay=0.8):
    rng = np.random.default_rng(0)
    rank = min(n, q, 60)
    data = rng.normal(size=(n, rank)) * decay ** np.arange(rank) @ rng.normal(size=(rank, q))
    return torch.from_numpy(data - data.mean(0))


@pytest.mark.parametrize("shape", [(50, 8), (8, 50), (30, 1)])
def test_axes_are_the_singular_vectors(shape, strict_device):
    data = centred(*shape)
    variances, axes = principal_axes(data.to(strict_device), 5, np.random.default_rng(0))
    _, values, vectors = np.linalg.svd(data.numpy(), full_matrices=False)
    np.testing.assert_allclose(variances.cpu(), values[:5] ** 2 / shape[0])
    np.testing.assert_allclose(
        abs(vectors[:5] @ axes.cpu().numpy()), np.eye(len(variances)), atol=1e-9
    )


def test_subspace_iteration_finds_the_leading_axes(monkeypatch, strict_device):
    data = centred(300, 400).to(strict_device)
    exact = principal_axes(data, 4, np.random.default_rng(0))
    monkeypatch.setattr("plicca.cca.principal._EXACT_SIDE", 0)
    iterated = principal_axes(data, 4, np.random.default_rng(0))
    torch.testing.assert_close(iterated, exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(40, 10), (10, 40)])
def test_null_directions_are_dropped(dtype, shape):
    data = (centred(shape[0], 3) @ centred(shape[1], 3).T).to(dtype)
    variances, axes = principal_axes(data, 8, np.random.default_rng(0))
    assert (variances.shape, axes.shape, axes.dtype) == ((3,), (shape[1], 3), dtype)
    assert principal_axes(data * 0, 8, np.random.default_rng(0))[1].shape == (shape[1], 0)


def test_scores_keep_their_signs_when_columns_are_rotated():
    data, rng = centred(40, 10), np.random.default_rng(0)
    turned = data @ torch.linalg.qr(centred(30, 10)[:10]).Q
    scores = [part @ principal_axes(part, 4, rng)[1] for part in (data, turned)]
    torch.testing.assert_close(*scores)
