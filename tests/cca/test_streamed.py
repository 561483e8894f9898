import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import plicca
from plicca.cca import principal, streamed, study, target
from plicca.inference.subjects import rows_of
from plicca.io import DataSettings, store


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


def test_few_rows_give_the_exact_axes(monkeypatch, strict_device):
    monkeypatch.setattr(principal, "_VALUES_AT_ONCE", 3000)
    seen = low_rank(40)[1]
    y = torch.from_numpy(seen).to(strict_device)
    stage = streamed.StreamedSubspace(9, device=strict_device)
    scores = stage.fit_gram(y, principal.row_gram(y)).transform(y).cpu().numpy()
    expected = PCA(9, svd_solver="full").fit_transform(seen.astype(float))
    assert_allclose(np.abs(scores), np.abs(expected), atol=1e-3)


def test_a_folds_scores_learn_nothing_from_its_held_out_rows(monkeypatch, strict_device):
    monkeypatch.setattr(study, "MOST_VALUES_IN_MEMORY", 1000)
    X, y = low_rank(40)
    changed = np.r_[y[:30], 2 * y[30:]]
    first, second = (
        plicca.SparseCCA(device=strict_device)._study(X, own, None, None).prepare(np.arange(30))
        for own in (y, changed)
    )
    assert_allclose(first.features[:30].cpu(), second.features[:30].cpu(), atol=1e-6)


@pytest.mark.parametrize("dtype", ["int16", "float16", ">f4"])
def test_a_mapped_y_of_another_type_is_rewritten_in_single_precision(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(target, "MOST_VALUES_IN_MEMORY", 100)
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 100)
    y = low_rank(20, 30)[1].astype(dtype).reshape(20, 5, 6)
    np.save(tmp_path / "y.npy", y)
    mapped = np.load(tmp_path / "y.npy", mmap_mode="r")
    read = target.read_target(mapped, torch.device("cpu"), allow_nan=False)
    assert read.dtype == torch.float32 and (read.numpy() == y).all()


def test_inference_keeps_parts_of_a_mapped_y_on_disk(tmp_path, monkeypatch, device):
    X, y = low_rank(80, 30)
    model = plicca.SparseCCA(1, device=device, random_state=0)
    expected = plicca.permutation_test(model, X, y, random_state=0)
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 100)
    np.save(tmp_path / "y.npy", y)
    mapped = np.load(tmp_path / "y.npy", mmap_mode="r")
    assert isinstance(rows_of(mapped, np.array([0, 2, 2, -1])).base, np.memmap)
    nameless = store.gather(mapped, len(y), DataSettings())
    found = plicca.permutation_test(model, X, nameless, random_state=0, n_jobs=2)
    assert_allclose(found.correlations, expected.correlations)


@pytest.mark.parametrize("rows_for_gram", [0, 300])
@pytest.mark.parametrize("name", ["SparseCCA", "ConditionalVAE"])
def test_a_memory_mapped_y_is_streamed_to_the_same_result(
    name, rows_for_gram, tmp_path, monkeypatch, device
):
    monkeypatch.setattr(principal, "_MOST_ROWS_FOR_GRAM", rows_for_gram)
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
