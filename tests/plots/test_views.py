"""Each view puts each value in its right place."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator

import plicca
from plicca import datasets, plots
from plicca.geometry import icosphere
from plicca.plots.surfaces import rasterise

RANDOM = np.random.default_rng(0).normal(size=(6, 7, 7))
SYMMETRIC = RANDOM + RANDOM.swapaxes(1, 2)


@pytest.mark.parametrize(
    ("example", "known", "expected"),
    [
        (np.ones(5), {}, plots.TableView),
        (np.ones(148), {"names": [f"r{j}" for j in range(148)]}, plots.TableView),
        (np.ones(148), {"names": range(148)}, plots.TableView),
        (np.ones(40), {"names": np.cumsum([99, 1] * 20)}, plots.TableView),
        (pd.Series(np.ones(50), np.linspace(1800, 900, 50).astype(str)), {}, plots.CurveView),
        (np.ones(50), {"times": np.arange(50)}, plots.CurveView),
        (np.ones(6940), {}, plots.VertexView),
        (RANDOM[0], {}, plots.ImageView),
        (RANDOM[..., :3], {}, plots.ImageView),
        (np.ones(7), {"mask": np.eye(7)}, plots.ImageView),
        (RANDOM, {}, plots.VolumeView),
        (np.ones((RANDOM > 0).sum()), {"mask": RANDOM > 0}, plots.VolumeView),
        (SYMMETRIC[0], {}, plots.MatrixView),
        (SYMMETRIC, {"times": np.arange(6)}, plots.MatrixView),
        (np.ones(12), {"mesh": icosphere(1)}, plots.SurfaceView),
        (np.ones((2, 3, 4, 5)), {}, plots.VertexView),
    ],
)
def test_the_view_suits_y(example, known, expected):
    view = plots.choose_view(example, **known, label="Quantity")
    assert type(view) is expected and view.label == "Quantity"
    assert plots.draw(example, view=view).get_xlabel()


def test_the_view_takes_what_the_model_knows(device):
    quick = {"n_latents": 2, "penalty": 0.1, "cv": 2, "device": device, "random_state": 0}
    data = datasets.make_spd_curves(30, n_covariates=5, n_informative=2, n_times=3, random_state=0)
    curves = plicca.RiemannianCCA(times=[0, 2, 7], **quick).fit(data.X, data.y)
    assert list(plots.choose_view(curves).times) == [0, 2, 7]

    basis = plicca.SurfaceBasis(*icosphere(2), n_components=4, cache=None, device=device)
    maps = np.random.default_rng(0).normal(size=(30, 42))
    surface = plicca.SparseCCA(reducer=FrozenEstimator(basis.fit(maps)), **quick).fit(data.X, maps)
    assert isinstance(plots.choose_view(surface), plots.SurfaceView)


def test_a_table_names_its_strongest_columns_beside_their_values():
    values = pd.Series(np.linspace(-0.1, 0.1, 148), [f"r{j}" for j in range(148)])
    values[["r100", "r7", "r50"]] = 3, -2, 1
    ax = plots.draw(values, view=plots.TableView(list(values.index), limit=3), signed=True)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["r100", "r50", "r7"]
    assert list(ax.lines[-1].get_xdata()) == [3, 1, -2]
    assert "3 of the 148" in ax.get_ylabel()


def test_unsorted_times_are_drawn_in_order():
    line = plots.draw(torch.tensor([30.0, 10, 20]), view=plots.CurveView([3, 1, 2])).lines[-1]
    assert line.get_xydata().tolist() == [[1, 10], [2, 20], [3, 30]]


def test_matrices_over_time_are_drawn_in_order_of_time():
    matrices = np.array([3.0, 1, 2])[:, None, None] * np.ones((2, 2))
    ax = plots.draw(matrices, view=plots.MatrixView(times=[30, 10, 20]))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["10", "20", "30"]
    assert ax.images[0].get_array()[0].compressed().tolist() == [1, 1, 2, 2, 3, 3]


def test_the_diagonal_does_not_drown_a_large_matrix():
    ax = plots.draw(0.05 + 0.95 * np.eye(40), view=plots.MatrixView())
    assert ax.images[0].get_clim() == pytest.approx((-0.05, 0.05))


@given(order=st.permutations(range(3)), flips=st.tuples(*[st.booleans()] * 3))
def test_a_volume_looks_the_same_however_it_is_stored(order, flips):
    volume, affine = np.arange(120.0).reshape(4, 5, 6), np.diag([2.0, 2, 4, 1])
    volume[1, 3, 4] = 999
    expected = plots.VolumeView(affine=affine).focus(volume).picture(volume)

    stored, affine = volume.transpose(order), affine[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        stored = np.flip(stored, axis)
        affine[:, 3] += affine[:, axis] * (stored.shape[axis] - 1)
        affine[:, axis] *= -1
    picture = plots.VolumeView(affine=affine).focus(stored).picture(stored)
    np.testing.assert_array_equal(picture, expected)


def test_a_masked_volume_is_cut_through_its_peak_with_left_on_the_left():
    mask, volume = np.ones((5, 5, 5), bool), np.zeros((5, 5, 5))
    mask[0, 0], volume[4, 4, 3] = False, -1
    radiological = np.array([[-2, 0, 0, 4], [0, 2, 0, -4], [0, 0, 2, -4], [0, 0, 0, 1]])
    ax = plots.draw(volume[mask], view=plots.VolumeView(mask, radiological), signed=True)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["x = -4", "y = 4", "z = 2"]
    axial = ax.images[0].get_array()[:, -5:]
    assert axial[0, 0] == -1 and axial.mask[-1, -1] and axial.mask.sum() == 1


def test_the_nearest_triangle_wins_and_weights_interpolate():
    flat = np.array([[0, 0], [8, 0], [0, 8.0]])
    points = np.r_[np.c_[flat, np.zeros(3)], np.c_[flat, np.ones(3)]]
    for faces in ([[0, 1, 2], [3, 4, 5], [0, 0, 1]], [[5, 4, 3], [0, 1, 2]]):
        corners, weights = rasterise(points, np.array(faces))
        rows, columns = np.nonzero(corners[..., 0] >= 0)
        assert len(rows) == 45 and corners[rows, columns].min() == 3
        places = np.einsum("pc,pcd->pd", weights[rows, columns], points[corners[rows, columns]])
        np.testing.assert_allclose(places[:, :2], np.c_[columns, rows], atol=1e-12)


def test_a_large_surface_is_seen_from_both_sides_and_not_mirrored():
    vertices, faces = map(np.asarray, icosphere(57))
    view = plots.SurfaceView(vertices, faces, pixels=100)
    x, y, z = (view.picture(coordinate) for coordinate in vertices.T)
    assert len(vertices) > 32_000 and np.isfinite(x).sum() == pytest.approx(np.pi * 5000, rel=0.01)
    assert x[50, 50] < -0.99 and x[50, -50] > 0.99 and z[5, 50] > 0.8
    # From the left, the front of the head is on the viewer's left; from the right, on the right.
    assert y[50, 5] > 0.8 and y[50, -5] > 0.8


def test_two_hemispheres_get_four_shaded_pictures_with_the_mask_in_grey():
    vertices, faces = map(np.asarray, icosphere(4))
    both = np.r_[vertices - [2, 0, 0], vertices + np.array([2, 0, 0])]
    mask = np.abs(both[:, 0]) > 1.3
    view = plots.SurfaceView(both, np.r_[faces, faces + len(vertices)], mask, pixels=40)
    ax = plots.draw(np.ones(mask.sum()), view=view)
    image = ax.images[0].get_array()
    centres = image[20, ax.get_xticks().astype(int), :3]
    assert (np.ptp(centres, axis=1) == 0).tolist() == [False, True, True, False]
    assert np.ptp(image[20, 2:38, 1]) > 20


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        (plots.TableView(["a"]), "1 names, but Y has 5 columns"),
        (plots.CurveView([0, 1]), "2 times, but Y has 5 points"),
        (plots.SurfaceView(*icosphere(1)), "12 vertices, but Y has 5 values"),
        (plots.SurfaceView(np.eye(5, 3), [[1, 2, 5]]), "count them from 0"),
        (plots.VolumeView(np.ones((2, 2, 2))), "8 places inside its mask"),
        (plots.VolumeView(), "give its mask"),
        (plots.ImageView(), "reshape"),
        (plots.MatrixView(), "no square matrix"),
    ],
)
def test_a_view_of_another_y_is_refused(view, cause):
    with pytest.raises(plicca.InputError, match=cause):
        plots.draw(np.ones(5), view=view)
