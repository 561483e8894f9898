"""Where the values of one Y file lie: its grid, brain structure or column names."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.columns import some

# Millimetres. Affines stored in single precision differ by far less.
_AFFINE_TOLERANCE = 1e-3
BRAIN_KINDS = ("nifti", "mgh", "gifti", "cifti", "curv")


@dataclass
class Space:
    """One Y file's share of a subject's values.

    Attributes:
        kind: "table", "array", "picture" or one of `BRAIN_KINDS`.
        suffix: The ending with which maps are written.
        grid: The shape of one frame: a volume, a surface's vertices, a picture, a table's row.
        names: The names along the grid's last axis.
        affine: From voxels to millimetres.
        structure: Which part of the brain a surface is; for CIFTI, the XML of its axis.
        details: What else it takes to write such a file.
        mask: The entries of the grid that are used.
        blank: The entries, after the mask, that were NaN in every subject and count as 0.
    """

    kind: str
    suffix: str
    grid: tuple[int, ...]
    names: list[str] | None = None
    affine: np.ndarray | None = None
    structure: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    mask: np.ndarray | None = None
    blank: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one frame as a model sees it."""
        if self.mask is not None:
            return (int(self.mask.sum()),)
        return tuple(size for size in self.grid if size > 1) or (1,)

    def pick(self, frame: np.ndarray) -> np.ndarray:
        """From the grid to `shape`."""
        if self.mask is None:
            return frame.reshape(self.shape)
        return np.asarray(frame.reshape(self.grid)[self.mask])

    def spread(self, maps: np.ndarray) -> np.ndarray:
        """From (k, *shape) to (k, *grid), with zeros outside the mask."""
        if self.mask is None:
            return maps.reshape(len(maps), *self.grid)
        full = np.zeros((len(maps), *self.grid), dtype=maps.dtype)
        full[:, self.mask] = maps.reshape(len(maps), -1)
        return full

    def require_same(self, other: "Space", path: object, reference: object) -> None:
        """Refuse the file `path`, whose space is `other`, unless its values lie where ours do."""
        if difference := self._difference(other):
            raise InputError(
                f"{path} does not fit {reference}: it has {difference}; "
                "bring all files into one space."
            )

    def _difference(self, other: "Space") -> str | None:
        ours, theirs = ([size for size in s.grid if size > 1] for s in (self, other))
        if ours != theirs:
            return f"the grid {other.grid}, not {self.grid}"
        # A surface's data carry the affine of the scan that they came from, which means nothing.
        if len(ours) > 1 and self.affine is not None and other.affine is not None:
            offset = np.abs(self.affine - other.affine).max()
            if not offset <= _AFFINE_TOLERANCE:
                return f"another affine (off by up to {offset:.3g})"
        if self.structure and other.structure and self.structure != other.structure:
            if "cifti" in (self.kind, other.kind):
                return "other brain structures, vertices or parcels"
            return f"the structure {other.structure}, not {self.structure}"
        if self.names and other.names and self.names != other.names:
            differing = [b for a, b in zip(self.names, other.names, strict=False) if a != b]
            return f"other columns ({some(differing, 3)})"
        return None
