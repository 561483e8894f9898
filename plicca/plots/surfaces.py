"""Values on a triangle mesh, shaded and seen from two sides.

The mesh is projected once, to the triangle and the weights under each pixel. Each picture after
that is one look-up, whatever the number of vertices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from plicca.core.errors import InputError
from plicca.plots import style
from plicca.plots.pictures import PictureView, side_by_side, unmask
from plicca.plots.style import as_array
from plicca.plots.views import require_count

_LIGHT = np.array([-0.3, -0.4, 0.866])  # from the viewer's upper left, as (right, down, towards)
_UNMEASURED = (0.6, 0.6, 0.6)


class _Projection(NamedTuple):
    corners: np.ndarray  # (h, w, 3) vertices of the nearest triangle, or -1 off the mesh
    weights: np.ndarray  # (h, w, 3) barycentric
    brightness: np.ndarray  # (h, w)
    centres: list[float]
    names: list[str]


@dataclass(eq=False)
class SurfaceView(PictureView):
    """Values at `vertices` `(v, 3)` of triangles `faces` `(f, 3)`, or at those inside `mask`.

    Vertices outside the mask, such as the medial wall, are grey. A mesh in two pieces, such as two
    hemispheres, has each seen from both sides. `pixels` is the length of one such picture.
    """

    vertices: Any
    faces: Any
    mask: Any = None
    pixels: int = 360

    def picture(self, values: np.ndarray) -> np.ndarray:
        values = unmask(values.ravel(), self.mask)
        require_count("vertices", len(self.vertices), len(values), "values")
        corners, weights = self._projection[:2]
        return np.einsum("hwc,hwc->hw", np.append(values, np.nan)[corners], weights)

    def annotate(self, ax: Axes, values: np.ndarray) -> None:
        style.label_axes(ax, "Seen from", "")
        ax.set_xticks(self._projection.centres, self._projection.names)
        ax.set_yticks([])

    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = None
    ) -> Sequence[Artist]:
        picture = self.picture(values)
        image = scale.to_rgba(np.nan_to_num(picture))
        image[np.isnan(picture), :3] = _UNMEASURED
        image[..., :3] *= self._projection.brightness[..., None]
        image[..., 3] = self._projection.corners[..., 0] >= 0
        image = (255 * image).astype(np.uint8)
        return [ax.imshow(image, interpolation="bilinear", aspect=ax.get_aspect(), origin="upper")]

    @cached_property
    def _projection(self) -> _Projection:
        vertices, faces = as_array(self.vertices), as_array(self.faces).astype(np.intp)
        shaped = vertices.shape[1:] == faces.shape[1:] == (3,) and len(faces) > 0
        if not shaped or faces.min() < 0 or faces.max() >= len(vertices):
            raise InputError(
                "A mesh is vertices of shape (v, 3) and faces of shape (f, 3) that count them from "
                f"0, but these have shapes {vertices.shape} and {faces.shape}."
            )
        normals = _normals(vertices, faces)
        pieces = _pieces(len(vertices), faces)
        extent = np.max([np.ptp(vertices[piece.ravel()], axis=0) for piece in pieces], axis=0)
        # Brains are seen along x; a mesh that is much thinner along another axis, along that.
        towards = 0 if extent[0] <= 1.5 * extent.min() else int(extent.argmin())
        across, up = (axis for axis in range(3) if axis != towards)
        zoom = self.pixels / (extent[[across, up]].max() or 1.0)
        tiles, names = [], []
        for piece in pieces:
            for side in (-1, 1):
                camera = np.zeros((3, 3))
                camera[up, 1], camera[towards, 2] = -1, side
                camera[:, 0] = np.cross(camera[:, 2], camera[:, 1])
                corners, weights = rasterise(vertices @ camera * zoom, piece)
                facing = np.einsum("hwc,hwcd->hwd", weights, (normals @ camera)[corners])
                tiles.append((corners, weights, 0.4 + 0.6 * np.abs(facing @ _LIGHT)))
                sides = (
                    ("left", "right")
                    if towards == 0
                    else ("−" + "xyz"[towards], "+" + "xyz"[towards])
                )
                names.append(sides[side > 0])
        corners, centres = side_by_side([tile[0] for tile in tiles], fill=-1)
        weights, brightness = (side_by_side([tile[k] for tile in tiles], 0)[0] for k in (1, 2))
        return _Projection(corners, weights, brightness.clip(max=1), centres, names)


def _normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    first, second, third = vertices[faces.T]
    normals = np.zeros_like(vertices)
    np.add.at(normals, faces, np.cross(second - first, third - first)[:, None])
    length = np.linalg.norm(normals, axis=1, keepdims=True)
    return normals / np.where(length > 0, length, 1)


def _pieces(n_vertices: int, faces: np.ndarray) -> list[np.ndarray]:
    """The faces of each of two separate pieces, or else all faces as one."""
    edges = (faces[:, :2].ravel(), faces[:, 1:].ravel())
    links = coo_array((np.ones(len(edges[0])), edges), shape=(n_vertices, n_vertices))
    piece = connected_components(links, directed=False)[1][faces[:, 0]]
    found = np.unique(piece)
    return [faces[piece == one] for one in found] if len(found) == 2 else [faces]


def rasterise(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners `(h, w, 3)` of the nearest triangle at each pixel (or -1), and their weights.

    `points` `(v, 3)` are in pixels: to the right, down, and towards the viewer.
    """
    triangles = points[faces]
    flat = triangles[..., :2] - triangles[..., :2].min(axis=(0, 1))
    width, height = flat.max(axis=(0, 1)).astype(int) + 1
    low = np.ceil(flat.min(axis=1)).astype(int)
    span = np.floor(flat.max(axis=1)).astype(int) - low + 1
    side_1, side_2 = flat[:, 1] - flat[:, 0], flat[:, 2] - flat[:, 0]
    area = _cross(side_1, side_2)

    # Every pixel in the bounding box of every triangle is a candidate.
    counts = span.prod(axis=1) * (np.abs(area) > 1e-12)
    face = np.repeat(np.arange(len(faces)), counts)
    within = np.arange(len(face)) - np.repeat(counts.cumsum() - counts, counts)
    pixel = low[face] + np.stack(np.divmod(within, span[face, 0])[::-1], axis=1)
    offset = pixel - flat[face, 0]
    second, third = _cross(offset, side_2[face]), _cross(side_1[face], offset)
    weights = np.stack([area[face] - second - third, second, third], axis=1) / area[face, None]
    inside = (weights > -1e-9).all(axis=1)
    face, weights, place = face[inside], weights[inside], pixel[inside] @ [1, width]

    nearest_first = np.argsort(-(weights * triangles[face, :, 2]).sum(axis=1))
    covered, first = np.unique(place[nearest_first], return_index=True)
    corner_image, weight_image = np.full((height * width, 3), -1), np.zeros((height * width, 3))
    corner_image[covered] = faces[face[nearest_first[first]]]
    weight_image[covered] = weights[nearest_first[first]]
    return corner_image.reshape(height, width, 3), weight_image.reshape(height, width, 3)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]
