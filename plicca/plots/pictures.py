"""Views that show Y in colour: images, volumes and matrices."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator
from nibabel import orientations

from plicca.core.errors import InputError
from plicca.plots import style
from plicca.plots.style import AS_TEXT, as_array
from plicca.plots.views import View, require_count

_FEW_REGIONS = 12


def side_by_side(tiles: Sequence[np.ndarray], fill: Any = np.nan) -> tuple[np.ndarray, list[float]]:
    """Tiles `(h, w, ...)` in one row with gaps, and the column at each one's centre."""
    height = max(len(tile) for tile in tiles)
    gap = max(1, round(0.05 * height))
    width = sum(tile.shape[1] + gap for tile in tiles) - gap
    row = np.full((height, width, *tiles[0].shape[2:]), fill, dtype=tiles[0].dtype)
    left, centres = 0, []
    for tile in tiles:
        top = (height - len(tile)) // 2
        row[top : top + len(tile), left : left + tile.shape[1]] = tile
        centres.append(left + (tile.shape[1] - 1) / 2)
        left += tile.shape[1] + gap
    return row, centres


def unmask(values: np.ndarray, mask: Any) -> np.ndarray:
    """Values given inside `mask`, or everywhere, on the whole grid with NaN outside the mask."""
    if mask is None:
        return values
    inside = as_array(mask) != 0
    if values.shape == inside.shape:
        return np.where(inside, values, np.nan)
    require_count("places inside its mask", int(inside.sum()), values.size, "values")
    whole = np.full(inside.shape, np.nan)
    whole[inside] = values.ravel()
    return whole


@dataclass(eq=False)
class PictureView(View):
    """A view that lays Y out as one image, whose colours give the values."""

    is_chart: ClassVar[bool] = False

    @abstractmethod
    def picture(self, values: np.ndarray) -> np.ndarray:
        """`values` as an image `(h, w)`, with NaN where nothing is drawn."""

    @abstractmethod
    def annotate(self, ax: Axes, values: np.ndarray) -> None:
        """Add the ticks and labels."""

    def size(self, values: np.ndarray) -> tuple[float, float]:
        height, width = self.picture(values).shape[:2]
        ratio = float(np.clip(width / height, 0.6, 5))
        return 1.9 * ratio**0.65 + 0.5, 1.9 / ratio**0.35 + 0.7

    def prepare(self, ax: Axes, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        height, width = self.picture(values).shape[:2]
        ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        ax.set_aspect("equal" if 1 / 8 < width / height < 8 else "auto")
        self.annotate(ax, values)
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0, labelsize=7)

    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = None
    ) -> Sequence[Artist]:
        colours: dict[str, Any] = {"cmap": scale.cmap, "norm": scale.norm}
        picture, aspect = self.picture(values), ax.get_aspect()
        return [
            ax.imshow(picture, aspect=aspect, interpolation="nearest", origin="upper", **colours)
        ]


@dataclass(eq=False)
class ImageView(PictureView):
    """Images `(h, w)`, channels `(h, w, c)` side by side, or the pixels inside a `mask`."""

    mask: Any = None

    def picture(self, values: np.ndarray) -> np.ndarray:
        return self._row(values)[0]

    def annotate(self, ax: Axes, values: np.ndarray) -> None:
        centres = self._row(values)[1]
        style.label_axes(ax, "Column" if len(centres) == 1 else "Channel", "Row")
        ax.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        if len(centres) == 1:
            ax.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        else:
            ax.set_xticks(centres, [str(channel) for channel in range(len(centres))])

    def _row(self, values: np.ndarray) -> tuple[np.ndarray, list[float]]:
        image = unmask(values, self.mask)
        if image.ndim not in (2, 3):
            raise InputError(f"An image has two axes, but Y has shape {image.shape}; reshape it.")
        return side_by_side(list(np.moveaxis(np.atleast_3d(image), -1, 0)))


@dataclass(eq=False)
class VolumeView(PictureView):
    """Volumes `(i, j, k)`, or the voxels inside a `mask`, as three slices through `voxel`.

    The slices pass through the pattern's peak unless `voxel` is given. With an `affine` they are
    in neurological orientation and true proportion, and labelled in millimetres.
    """

    mask: Any = None
    affine: Any = None
    voxel: tuple[int, ...] | None = None

    def focus(self, pattern: np.ndarray) -> View:
        strength = np.nan_to_num(np.abs(self._volume(pattern)), nan=-1)
        if self.voxel is not None or strength.max() <= 0:
            return self
        return replace(self, voxel=np.unravel_index(strength.argmax(), strength.shape))

    def picture(self, values: np.ndarray) -> np.ndarray:
        return side_by_side(self._slices(values)[0])[0]

    def annotate(self, ax: Axes, values: np.ndarray) -> None:
        slices, names = self._slices(values)
        along = "Slice (voxels)" if self.affine is None else "Slice (mm); left is left"
        style.label_axes(ax, along, "")
        ax.set_xticks(side_by_side(slices)[1], names)
        ax.set_yticks([])

    def _volume(self, values: np.ndarray) -> np.ndarray:
        volume = unmask(values, self.mask)
        if volume.ndim != 3:
            raise InputError(
                f"A volume has three axes, but Y has shape {volume.shape}; give its mask."
            )
        return volume

    def _slices(self, values: np.ndarray) -> tuple[list[np.ndarray], list[str]]:
        volume = self._volume(values)
        voxel = np.array(volume.shape) // 2 if self.voxel is None else np.array(self.voxel)
        affine = np.eye(4) if self.affine is None else as_array(self.affine)
        orientation = orientations.io_orientation(affine)
        place = affine[:3, :3] @ voxel + affine[:3, 3]
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        # Resampling by repetition gives square pixels, so that slices can share one image.
        for_axis = [
            (np.arange(round(size * step)) / step).astype(int).clip(max=size - 1)
            for size, step in zip(volume.shape, spacing / spacing.min(), strict=True)
        ]
        slices = []
        for axis in orientation[:, 0].argsort():
            indices = [voxel[[axis]] if other == axis else for_axis[other] for other in range(3)]
            slab = orientations.apply_orientation(volume[np.ix_(*indices)], orientation)
            slices.append(np.rot90(slab.squeeze(int(orientation[axis, 0]))))
        letters = "ijk" if self.affine is None else "xyz"
        return slices, [f"{a} = {round(at, 1):g}" for a, at in zip(letters, place, strict=True)]


@dataclass(eq=False)
class MatrixView(PictureView):
    """Connectivity `(m, m)`, or `(times, m, m)` at up to `limit` evenly spread times.

    Colours of large matrices span the entries off the diagonal, which it would otherwise drown.
    """

    names: Sequence[str] | None = None
    times: Any = None
    limit: int = 5
    label: str = field(default="Matrix entry", kw_only=True)

    def scale(self, values: np.ndarray, *, signed: bool) -> ScalarMappable:
        off_diagonal = values[..., ~np.eye(values.shape[-1], dtype=bool)]
        # A change may lie in the variances alone, so a pattern keeps its diagonal in range.
        whole = signed or values.shape[-1] <= _FEW_REGIONS or not off_diagonal.any()
        return style.colour_scale(values if whole else off_diagonal, signed=True)

    def picture(self, values: np.ndarray) -> np.ndarray:
        return self._row(values)[0]

    def annotate(self, ax: Axes, values: np.ndarray) -> None:
        regions = values.shape[-1]
        style.label_axes(ax, "Region", "Region")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True))
        if self.names is not None:
            require_count("names", len(self.names), regions, "regions")
        if self.names is not None and regions <= _FEW_REGIONS:
            names = [style.short(name, 16) for name in self.names]
            ax.set_yticks(range(regions), names, **AS_TEXT)
            if values.ndim == 2:
                ax.set_xticks(range(regions), names, rotation=90, **AS_TEXT)
        if values.ndim == 3:
            times = self._times(values)[self._shown(values)]
            ax.set_xticks(self._row(values)[1], [f"{time:.4g}" for time in times])
            ax.set_xlabel("Window" if self.times is None else "Time")

    def _times(self, values: np.ndarray) -> np.ndarray:
        times = np.arange(len(values)) if self.times is None else as_array(self.times)
        require_count("times", len(times), len(values), "matrices")
        return times

    def _shown(self, values: np.ndarray) -> np.ndarray:
        spread = np.linspace(0, len(values) - 1, min(self.limit, len(values)))
        return self._times(values).argsort()[spread.round().astype(int)]

    def _row(self, values: np.ndarray) -> tuple[np.ndarray, list[float]]:
        if values.ndim not in (2, 3) or values.shape[-1] != values.shape[-2]:
            raise InputError(
                f"Y has shape {values.shape}, which is no square matrix or curve of them."
            )
        return side_by_side([values] if values.ndim == 2 else list(values[self._shown(values)]))
