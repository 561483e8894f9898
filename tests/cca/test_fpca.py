import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import plicca
from plicca import InputError, RiemannianFPCA
from plicca.datasets import make_spd_curves


def sample(manifold, *leading, seed=0):
    values = np.random.default_rng(seed).normal(size=(*leading, 3, 8))
    if manifold == "spd":
        return values @ values.mT
    vectors = values[..., 0] + 2
    return (
        vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        if manifold == "sphere"
        else vectors
    )


@pytest.mark.parametrize("leading", [(30,), (30, 4)])
@pytest.mark.parametrize("manifold", ["spd", "sphere", "euclidean"])
def test_all_components_restore_the_curves(manifold, leading, strict_device, tmp_path):
    curves = sample(manifold, *leading)
    model = RiemannianFPCA(50, manifold, device=strict_device)
    scores = model.fit_transform(curves)
    assert_allclose(curves, sample(manifold, *leading), rtol=0)
    assert_allclose(model.transform(curves[:1]), scores[:1], atol=1e-6)
    assert_allclose(model.inverse_transform(scores), curves, atol=2e-5)
    assert_allclose(scores.T @ scores / 30, np.diag(model.explained_variance_), atol=1e-9)
    assert_allclose(model.explained_variance_ratio_.sum(), 1)
    assert model.components_.shape == (model.n_components_, *model.mean_.shape)
    model.save(tmp_path / "model.safetensors")
    loaded = plicca.load(tmp_path / "model.safetensors", device=strict_device)
    assert_allclose(loaded.transform(curves), model.transform(curves), rtol=0)


def test_scores_agree_with_pyriemann_and_pca():
    peer = pytest.importorskip("pyriemann.tangentspace").TangentSpace()
    curves = sample("spd", 50, 4)
    vectors = np.hstack([peer.fit_transform(curves[:, time]) for time in range(4)])
    expected = PCA(5).fit_transform(vectors) / 2
    assert_allclose(abs(RiemannianFPCA(5).fit_transform(curves)), abs(expected), atol=1e-6)


def test_planted_components_are_recovered():
    data = make_spd_curves(1500, n_covariates=20, n_times=8, random_state=0)
    model = RiemannianFPCA(4).fit(data.y)
    assert_allclose(model.explained_variance_, [3, 2, 1, 0.5], rtol=0.12)
    inverse = np.linalg.inv(data.mean)
    overlaps = np.einsum("ktij,ktji->k", inverse @ model.components_, inverse @ data.components) / 8
    assert_allclose(abs(overlaps), 1, atol=0.03)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_congruence_changes_no_score(scale):
    curves, mixing = sample("spd", 40, 3), scale * np.random.default_rng(1).normal(size=(3, 3))
    plain, mixed = RiemannianFPCA(4), RiemannianFPCA(4)
    scores = plain.fit_transform(curves)
    assert_allclose(mixed.fit_transform(mixing @ curves @ mixing.T), scores, atol=1e-6)
    expected = mixing @ plain.inverse_transform(scores) @ mixing.T
    assert_allclose(mixed.inverse_transform(scores) / scale**2, expected / scale**2, atol=1e-4)


def test_the_grid_does_not_matter():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(40, 3)) * [3, 2, 1]
    even, uneven = np.linspace(0, 1, 400), rng.permutation(np.linspace(0, 1, 300) ** 2)
    first, second = (
        RiemannianFPCA(3, "euclidean").fit_transform(weights @ np.vander(times, 3).T, times=times)
        for times in (even, uneven)
    )
    assert_allclose(first, second, atol=0.02)


def test_columns_and_times_in_another_order_are_aligned():
    frame, times = pd.DataFrame(sample("euclidean", 20), columns=list("abc")), np.array([0, 5, 1])
    model = RiemannianFPCA(2, "euclidean", times=times).fit(frame)
    scores = model.transform(frame)
    assert_allclose(model.transform(frame[list("cab")]), scores)
    assert_allclose(model.transform(frame.to_numpy()[:, [1, 2, 0]], times=[5, 1, 0]), scores)
    with pytest.raises(InputError, match="not the grid of fit"):
        model.transform(frame, times=[0, 1, 2])
    with pytest.raises(InputError, match="lacks the column 'c'"):
        model.transform(frame[list("ab")])


def test_large_single_precision_input_is_not_widened(monkeypatch):
    curves = torch.from_numpy(sample("spd", 40, 3)).float()
    expected = RiemannianFPCA(4).fit_transform(curves)
    monkeypatch.setattr("plicca.cca.tangent._LARGE", 0)
    model = RiemannianFPCA(4)
    torch.testing.assert_close(model.fit_transform(curves), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.transform(curves), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1, -1, 1]), "not positive definite at subject 7, time 2.*plicca.connectivity"),
        (np.array([[1, 0.1], [0.2, 1], [0.3, 0.7]]) @ [[1, 0.2, 0.3], [0.1, 1, 0.7]], "definite"),
        (np.triu(np.ones((3, 3))), "not symmetric at subject 7, time 2"),
        (np.full((3, 3), np.nan), "NaN at row 7, position 2"),
    ],
)
def test_bad_matrices_are_refused_by_place(matrix, message):
    curves = sample("spd", 10, 4)
    model = RiemannianFPCA(2).fit(curves)
    curves[7, 2] = matrix
    for method in (model.transform, model.fit):
        with pytest.raises(InputError, match=message):
            method(curves)


@pytest.mark.parametrize(
    ("manifold", "curves", "message"),
    [
        ("spd", np.ones((9, 3)), "takes \\(n, m, m\\)"),
        ("spd", np.ones((9, 20, 3)), "square matrices"),
        ("spd", np.eye(3)[None], "one subject"),
        ("sphere", np.ones((9, 3)), "not a unit vector at subject 0.*square roots"),
        ("SPD", np.ones((9, 3)), "Did you mean 'spd'"),
    ],
)
def test_wrong_kinds_of_input_are_refused(manifold, curves, message):
    with pytest.raises(InputError, match=message):
        RiemannianFPCA(2, manifold).fit(curves)
