import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plicca
from plicca import InputError, RiemannianCCA, SparseCCA
from plicca.cca.tangent import TangentSpace
from plicca.datasets import make_spd_curves
from plicca.geometry import SPD

DATA = make_spd_curves(200, n_covariates=20, n_informative=4, n_times=6, random_state=0)


@pytest.fixture(scope="module")
def model(device):
    return RiemannianCCA(random_state=0, device=device).fit(DATA.X, DATA.y)


def plain_curves(n=120, n_times=12):
    rng = np.random.default_rng(0)
    X, times = rng.normal(size=(n, 6)), np.linspace(0, 1, n_times)
    scores = rng.normal(size=(n, 3)) + 3 * X[:, 1:2] * [0, 1, 0]
    curves = scores @ np.cos(np.pi * np.outer(range(3), times))
    return X, curves + 0.1 * rng.normal(size=curves.shape)


def test_the_planted_modes_are_found(model):
    test = DATA.sample(1000, 1)
    assert_allclose(model.correlations(test.X, test.y), DATA.correlations, atol=0.05)
    assert model.selected_[np.linalg.norm(DATA.x_weights, axis=1) > 0.3].all()
    assert model.selected_[~DATA.support].sum() <= 2


def test_scores_are_inner_products_with_the_canonical_functions(model):
    logs = SPD().log(torch.from_numpy(model.mean_), torch.from_numpy(DATA.y)).numpy()
    inverse = np.linalg.inv(model.mean_)
    products = np.einsum("ntij,ktji->nk", inverse @ logs, inverse @ model.canonical_functions_) / 6
    assert_allclose(products, model.transform(DATA.X, DATA.y)[1], atol=1e-6)


def test_congruence_changes_nothing_but_the_matrices(model, strict_device):
    mixing = np.random.default_rng(0).normal(size=(3, 3)) * [[100], [1], [0.01]]
    curves = mixing @ DATA.y @ mixing.T
    mixed = RiemannianCCA(random_state=0, device=strict_device).fit(DATA.X, curves)
    assert_array_equal(mixed.selected_, model.selected_)
    assert_allclose(mixed.cv_correlations_, model.cv_correlations_, atol=1e-6)
    assert_allclose(mixed.transform(DATA.X, curves), model.transform(DATA.X, DATA.y), atol=1e-6)
    back = np.linalg.inv(mixing)
    for kind in ("pattern", "weights"):
        path = model.traverse(1, [-3, 3], kind)
        assert np.linalg.eigvalsh(path).min() > 0
        assert_allclose(back @ mixed.traverse(1, [-3, 3], kind) @ back.T, path, 1e-5, 1e-5)


def test_no_fold_takes_its_mean_from_held_out_rows(monkeypatch):
    seen, fit = [], TangentSpace.fit_transform

    def watched(self, curves, times=None):
        seen.append(len(curves))
        return fit(self, curves, times)

    monkeypatch.setattr(TangentSpace, "fit_transform", watched)
    RiemannianCCA(n_latents=3, cv=4).fit(DATA.X, DATA.y)
    assert sorted(seen) == [150, 150, 150, 150, 200]


def test_confounds_are_removed_in_the_tangent_space():
    rng = np.random.default_rng(0)
    site = rng.normal(size=(200, 1))
    X, curves = rng.normal(size=(200, 5)) + site, DATA.y * np.exp(site)[..., None, None]
    assert RiemannianCCA(1, random_state=0).fit(X, curves).cv_correlations_[0] > 0.6
    adjusted = RiemannianCCA(1, random_state=0).fit(X, curves, confounds=site)
    assert abs(adjusted.cv_correlations_[0]) < 0.2
    assert np.linalg.eigvalsh(adjusted.predict(X, confounds=10 * site)).min() > 0


def test_plain_curves_on_an_even_grid_are_sparse_cca():
    X, curves = plain_curves()
    riemannian = RiemannianCCA(1, manifold="euclidean", random_state=0).fit(X, curves)
    plain = SparseCCA(1, random_state=0).fit(X, curves)
    assert_allclose(riemannian.transform(X, curves), plain.transform(X, curves), atol=1e-7)


def test_the_order_of_an_uneven_grid_does_not_matter():
    times, order = np.array([0, 1, 2, 5, 9, 20]), [3, 0, 5, 1, 4, 2]
    first = RiemannianCCA(times=times, random_state=0).fit(DATA.X, DATA.y)
    second = RiemannianCCA(random_state=0).fit(DATA.X, DATA.y[:, order], times=times[order])
    assert_allclose(second.canonical_functions_, first.canonical_functions_[:, order], atol=1e-5)
    assert_array_equal(second.times_, times[order])


@pytest.mark.parametrize("case", ["static", "vectors", "directions", "curves of directions"])
def test_special_cases(case, device):
    X, curves = plain_curves()
    vectors = curves.reshape(120, 4, 3) / 5 + [0, 0, 2]
    unit = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    manifold, y = {
        "static": ("spd", vectors.mT @ vectors + np.eye(3)),
        "vectors": ("euclidean", vectors),
        "directions": ("sphere", unit[:, 0]),
        "curves of directions": ("sphere", unit),
    }[case]
    fitted = RiemannianCCA(1, manifold=manifold, random_state=0, device=device).fit(X, y)
    assert fitted.selected_[1]
    assert fitted.cv_correlations_[0] > 0.7
    path = fitted.traverse(0, [-1, 0, 1])
    assert_allclose(path[1], fitted.mean_, atol=1e-6)
    assert_allclose(fitted.encode(path)[:, 0], [-1, 0, 1], atol=1e-6)


def test_gaps_are_filled_by_completion(tmp_path, strict_device):
    X, curves = plain_curves()
    gappy = curves.copy()
    gappy[::3, :4] = gappy[1::3, -4:] = np.nan
    settings = {"manifold": "euclidean", "cv": 2, "random_state": 0, "device": strict_device}
    whole, filled = (RiemannianCCA(1, **settings).fit(X, y) for y in (curves, gappy))
    assert filled.cv_correlations_[0] > whole.cv_correlations_[0] - 0.02
    assert np.isfinite(filled.y_loadings_).all()
    filled.save(tmp_path / "model.safetensors")
    loaded = plicca.load(tmp_path / "model.safetensors", device=strict_device)
    assert_allclose(loaded.encode(gappy[:1]), filled.encode(gappy)[:1], atol=1e-8)
    with pytest.raises(InputError, match=r"gap at subject 0, time 0.*fill_gaps=True"):
        whole.encode(gappy)


def test_a_single_gap_may_fall_in_a_held_out_fold():
    X, curves = plain_curves(40, 6)
    curves[7, 2] = np.nan
    fitted = RiemannianCCA(1, manifold="euclidean", cv=2, random_state=0).fit(X, curves)
    assert fitted.cv_correlations_[0] > 0.8


def test_a_singular_matrix_is_named_by_the_users_row():
    curves = DATA.y.copy()
    curves[133, 4] = 1
    with pytest.raises(InputError, match="y is not positive definite at subject 133, time 4"):
        RiemannianCCA().fit(DATA.X, curves)


def test_tract_profiles_with_gaps_change_over_follow_up(real_data):
    folder = real_data("dti-tracts")
    profiles, table = (
        np.load(folder / "profiles.npz")["rcst"],
        pd.read_csv(folder / "covariates.csv"),
    )
    assert np.isnan(profiles).any(1).sum() == 125
    fitted = RiemannianCCA(1, manifold="euclidean", cv=3, random_state=0)
    fitted.fit(table[["case", "sex", "visit.time"]], profiles, groups=table["ID"])
    assert fitted.selected_[2]
    assert fitted.cv_correlations_[0] > 0.15
    assert np.isfinite(fitted.traverse(0)).all()
