import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import plicca
from plicca.cca import streamed, study


def low_rank(n=300, q=400):
    rng = np.random.default_rng(0)
    X, factors = rng.normal(size=(n, 6)), rng.normal(size=(n, 5))
    factors[:, 2] += 2 * X[:, 1]
    y = 100 + factors @ rng.normal(size=(5, q)) + 0.3 * rng.normal(size=(n, q))
    return X, y.astype(np.float32)


def test_the_span_is_that_of_the_leading_axes_of_the_rows_given(monkeypatch, strict_device):
    monkeypatch.setattr(streamed, "_VALUES_AT_ONCE", 7000)
    y = torch.from_numpy(low_rank()[1]).to(strict_device)
    rows = torch.arange(0, 300, 2, device=strict_device)
    y[1::2] = torch.nan
    stage = streamed.StreamedSubspace(5, device=strict_device, random_state=0).fit(y, rows)
    seen = y[rows].cpu().numpy()
    axes = np.linalg.svd(seen - seen.mean(0), full_matrices=False)[2][:5]
    expected = seen.mean(0) + (seen - seen.mean(0)) @ axes.T @ axes
    assert_allclose(stage.inverse_transform(stage.transform(y[rows])).cpu(), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["SparseCCA", "ConditionalVAE"])
def test_a_memory_mapped_y_is_streamed_to_the_same_result(name, tmp_path, monkeypatch, device):
    X, y = low_rank()
    settings = {"cv": 2, "device": device, "random_state": 0}
    in_memory = getattr(plicca, name)(1, **settings).fit(X, y)
    monkeypatch.setattr(study, "MOST_VALUES_IN_MEMORY", 1000)
    np.save(tmp_path / "y.npy", y)
    model = getattr(plicca, name)(1, **settings).fit(X, np.load(tmp_path / "y.npy", mmap_mode="r"))
    assert isinstance(model._preparation_.first_stage.reducer, streamed.StreamedSubspace)
    assert_allclose(model.cv_correlations_, in_memory.cv_correlations_, atol=0.01)
    assert np.corrcoef(model.y_loadings_[:, 0], in_memory.y_loadings_[:, 0])[0, 1] > 0.99
    model.save(tmp_path / "model")
    assert_allclose(plicca.load(tmp_path / "model").traverse(0), in_memory.traverse(0), atol=1.5)
