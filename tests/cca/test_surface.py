import numpy as np
import pytest
import torch
from sklearn.base import clone

import plicca
from plicca import InputError, SurfaceBasis
from plicca.cca import surface
from plicca.geometry import icosphere

VERTICES, FACES = icosphere(5)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PLICCA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(surface, "_recent", {})


@pytest.fixture
def computations(monkeypatch):
    calls, compute = [], surface._compute
    monkeypatch.setattr(surface, "_compute", lambda *a: calls.append(1) or compute(*a))
    return calls


def maps(n=12):
    return 2.5 + np.random.default_rng(0).normal(size=(n, len(VERTICES)))


def test_spectrum_of_a_sphere():
    vertices, faces = icosphere(20)
    basis = SurfaceBasis(3 * vertices, faces, 64).fit()
    degrees = np.sqrt(np.arange(64)).astype(int)
    np.testing.assert_allclose(basis.eigenvalues_, degrees * (degrees + 1) / 9, 0.02, 1e-9)
    polynomial = (vertices[:, 0] * vertices[:, 1] * vertices[:, 2])[None]
    energy = np.bincount(degrees, basis.transform(polynomial)[0] ** 2)
    np.testing.assert_allclose(energy, np.eye(8)[3] / 105, atol=2e-5)


def test_a_mask_gives_a_free_boundary():
    vertices, faces = icosphere(20)
    basis = SurfaceBasis(vertices, faces, 6, mask=vertices[:, 2] > -0.02).fit()
    np.testing.assert_allclose(basis.eigenvalues_, [0, 2, 2, 6, 6, 6], 0.03, 1e-9)


def test_real_thickness_on_fsaverage5():
    datasets = pytest.importorskip("nilearn.datasets")
    nibabel = pytest.importorskip("nibabel")
    files = datasets.fetch_surf_fsaverage("fsaverage5")
    vertices, faces = nibabel.load(files["pial_left"]).agg_data()
    thickness = nibabel.load(files["thick_left"]).agg_data()[None]
    cortex = thickness[0] > 0
    basis = SurfaceBasis(vertices, faces, 200, mask=cortex).fit()
    restored = basis.inverse_transform(basis.transform(thickness))
    assert np.corrcoef(restored[0, cortex], thickness[0, cortex])[0, 1] > 0.85
    assert not restored[0, ~cortex].any()


def test_a_full_basis_loses_nothing(strict_device):
    y = maps()
    basis = SurfaceBasis(VERTICES, FACES, device=strict_device).fit(y)
    assert basis.components_.shape == (252, 252)
    np.testing.assert_allclose(basis.inverse_transform(basis.transform(y)), y, atol=1e-4)
    np.testing.assert_allclose(basis.transform(y[:1]), basis.transform(y)[:1], atol=1e-6)
    assert isinstance(basis.transform(torch.from_numpy(y).float()), torch.Tensor)


def test_masked_values_are_ignored_and_others_must_be_finite():
    y, mask = maps(), VERTICES[:, 0] < 0.8
    holed = np.where(mask, y, np.nan)
    basis = SurfaceBasis(VERTICES, FACES, 20, mask=mask)
    np.testing.assert_array_equal(basis.fit_transform(y), basis.fit_transform(holed))
    assert np.isfinite(basis.inverse_transform(basis.transform(holed))).all()
    holed[3, 0] = np.nan
    with pytest.raises(InputError, match="NaN at row 3, position 0"):
        basis.transform(holed)


def test_a_wrong_vertex_count_is_named_before_any_work(computations):
    with pytest.raises(InputError, match=r"252 vertices.*\(12, 251\)"):
        SurfaceBasis(VERTICES, FACES).fit(maps()[:, 1:])
    assert not computations


def test_refits_and_new_processes_reuse_the_basis(computations, tmp_path):
    first = SurfaceBasis(VERTICES, FACES, 20).fit(maps())
    clone(first).fit(maps(5))
    surface._recent.clear()
    np.testing.assert_array_equal(clone(first).fit().components_, first.components_)
    assert len(computations) == len(list((tmp_path / "cache").iterdir())) == 1
    for other in ({"vertices": 2 * VERTICES}, {"mask": VERTICES[:, 0] < 0.8}, {"n_components": 9}):
        clone(first).set_params(**other).fit()
    assert len(computations) == 4


@pytest.mark.parametrize("damage", [lambda data: data[:500], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_cache_is_replaced(computations, tmp_path, damage):
    basis = SurfaceBasis(VERTICES, FACES, 20).fit()
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    surface._recent.clear()
    clone(basis).fit()
    assert (len(computations), file.read_bytes()) == (2, whole)


def test_the_cache_is_optional(tmp_path):
    SurfaceBasis(VERTICES, FACES, 5, cache=None).fit()
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="could not be cached"):
        assert SurfaceBasis(VERTICES, FACES, 5, cache=tmp_path / "file").fit().n_components_ == 5


def test_save_and_load(tmp_path, device):
    basis = SurfaceBasis(VERTICES, FACES, 20, device=device).fit(maps())
    basis.save(tmp_path / "basis.safetensors")
    loaded = plicca.load(tmp_path / "basis.safetensors", device=device)
    np.testing.assert_array_equal(loaded.transform(maps()), basis.transform(maps()))
