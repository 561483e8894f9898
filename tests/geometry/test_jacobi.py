import numpy as np
import pytest
import torch

from plicca.core.spectral import compose
from plicca.geometry.jacobi import unordered_eigh


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("m", [2, 3, 4])
def test_rotations_agree_with_lapack(m, dtype, strict_device):
    noise = np.random.default_rng(0).normal(size=(2, 1000, m, m))
    noise[0, :4] = [np.zeros((m, m)), np.eye(m), np.ones((m, m)), np.eye(m) + 1e-9]
    matrices = torch.from_numpy(noise + noise.mT).to(strict_device, dtype)
    values, vectors = unordered_eigh(matrices)
    close = {"atol": 200 * torch.finfo(dtype).eps, "rtol": 0}
    torch.testing.assert_close(values.sort().values, torch.linalg.eigvalsh(matrices), **close)
    torch.testing.assert_close(compose(values, vectors), matrices, **close)
    torch.testing.assert_close(vectors @ vectors.mT @ matrices, matrices, **close)
