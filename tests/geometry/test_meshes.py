import numpy as np
import pytest
from scipy import linalg, sparse

from plicca import InputError
from plicca.geometry import icosphere
from plicca.geometry.harmonics import lowest_eigenpairs
from plicca.geometry.meshes import as_mask, as_mesh, laplace_beltrami


def operator(vertices, faces, mask=None):
    return laplace_beltrami(*as_mesh(vertices, faces), as_mask(mask, len(vertices)))


@pytest.mark.parametrize("frequency", [1, 2, 7])
def test_icosphere_is_closed_and_faces_outwards(frequency):
    vertices, faces = icosphere(frequency)
    assert vertices.shape == (10 * frequency**2 + 2, 3)
    np.testing.assert_allclose(np.linalg.norm(vertices, axis=1), 1)
    edges = {(a, b) for face in faces for a, b in zip(face, np.roll(face, 1), strict=True)}
    assert len(edges) == 60 * frequency**2
    assert edges == {(b, a) for a, b in edges}
    assert (np.linalg.det(vertices[faces]) > 0).all()


def test_weights_of_a_right_triangle_are_half_cotangents():
    stiffness, mass = operator([[0, 0, 0], [2, 0, 0], [0, 1, 0]], [[0, 1, 2]])
    np.testing.assert_allclose(
        stiffness.toarray(), [[1.25, -0.25, -1], [-0.25, 0.25, 0], [-1, 0, 1]]
    )
    np.testing.assert_allclose(mass, 1 / 3)


@pytest.mark.parametrize("case", ["sphere", "twins", "islands"])
def test_slicing_misses_no_eigenpair(case):
    vertices, faces = icosphere(9 if case == "twins" else 13)
    mask = None
    if case == "twins":
        vertices, faces = np.r_[vertices, vertices + 3], np.r_[faces, faces + len(vertices)]
    if case == "islands":
        mask = (vertices[:, 2] < 0.7) | (np.arange(len(vertices)) % 10 == 0)
    stiffness, mass = operator(vertices, faces, mask)
    values, rows = lowest_eigenpairs(stiffness, mass, 220, lambda found: None)
    scale = sparse.diags_array(mass**-0.5)
    dense = (scale @ stiffness @ scale).toarray()
    np.testing.assert_allclose(values, linalg.eigvalsh(dense)[:220], atol=1e-8)
    np.testing.assert_allclose(rows @ rows.T, np.eye(220), atol=1e-5)
    np.testing.assert_allclose(rows @ dense, values[:, None] * rows, atol=1e-3)


def test_bad_meshes_are_named():
    vertices, faces = icosphere(2)
    with pytest.raises(InputError, match="number them from 0"):
        operator(vertices, faces + 1)
    with pytest.raises(InputError, match="three columns"):
        operator(vertices[:, :2], faces)
    with pytest.raises(InputError, match=r"degenerate triangle.* row 80"):
        operator(vertices, np.r_[faces, [[0, 0, 1]]])
    with pytest.raises(InputError, match="row 42 in no triangle"):
        operator(np.r_[vertices, [[0, 0, 0]]], faces)
    with pytest.raises(InputError, match="mask must hold"):
        operator(vertices, faces, np.arange(42))


def test_faults_under_the_mask_do_not_matter():
    vertices, faces = icosphere(2)
    mass = operator(vertices, np.r_[faces, [[0, 0, 1]]], np.arange(42) > 0)[1]
    assert mass.shape == (41,)
    assert (mass > 0).all()
