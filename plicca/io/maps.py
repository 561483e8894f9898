"""Maps, such as loadings and traversals, in the format that came in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.files import atomic
from plicca.io.cifti import cifti_axis
from plicca.io.spaces import Space


def write_npy(maps: np.ndarray, stem: str) -> list[Path]:
    """Write `maps` as they are."""
    with atomic(path := Path(f"{stem}.npy")) as partial:
        np.save(partial, maps)
    return [path]


def write_in_space(
    space: Space, maps: np.ndarray, stem: str, names: Sequence[str], signed: bool | None
) -> list[Path]:
    """Write `maps` (k, *grid): in one file where the format holds several, else one for each."""
    if space.kind in ("array", "table"):
        return write_npy(maps, stem)
    single = maps.astype(np.float32)
    if space.kind in _BUILDERS:
        with atomic(path := Path(stem + space.suffix)) as partial:
            _BUILDERS[space.kind](space, single, names).to_filename(partial)
        return [path]
    safe = ["".join(c if c.isalnum() or c in "+-." else "_" for c in name) for name in names]
    if len(set(safe)) < len(safe):
        safe = [f"{index + 1}_{name}" for index, name in enumerate(safe)]
    paths = [Path(f"{stem}_{name}{space.suffix}") for name in safe]
    if space.kind == "curv":
        from nibabel.freesurfer import write_morph_data

        for path, values in zip(paths, single, strict=True):
            with atomic(path) as partial:
                write_morph_data(partial, values, fnum=space.details["faces"])
        return paths
    from PIL import Image

    exact = space.suffix != ".png" and len(space.grid) == 2
    for path, pixels in zip(paths, single if exact else _pixels(space, maps, signed), strict=True):
        with atomic(path) as partial:
            Image.fromarray(pixels).save(partial)
    # Pixels are rounded, so the numbers themselves go beside them.
    return paths if exact else paths + write_npy(maps, stem)


def _pixels(space: Space, maps: np.ndarray, signed: bool | None) -> np.ndarray:
    top = space.details["top"]
    maps = np.nan_to_num(maps)
    largest = np.abs(maps).max()
    if signed or (signed is None and (largest <= 1 or maps.min() < -largest / 2)):
        maps = top * (1 + maps / (largest or 1)) / 2
    return np.clip(np.round(maps), 0, top).astype(np.uint8 if top == 255 else np.uint16)


def _as_volumes(maps: np.ndarray) -> np.ndarray:
    return maps[0] if len(maps) == 1 else np.moveaxis(maps, 0, -1)


def _nifti(space: Space, maps: np.ndarray, names: Sequence[str]) -> Any:
    import nibabel

    # NIfTI-1 keeps its sizes in 16 bits.
    kind = nibabel.Nifti1Image if max(maps.shape) < 2**15 else nibabel.Nifti2Image
    image = kind(_as_volumes(maps), space.affine)
    image.set_sform(space.affine, code=space.details["code"])
    image.set_qform(space.affine, code=space.details["code"])
    image.header.set_xyzt_units("mm")
    return image


def _mgh(space: Space, maps: np.ndarray, names: Sequence[str]) -> Any:
    import nibabel

    return nibabel.MGHImage(_as_volumes(maps), space.affine)


def _gifti(space: Space, maps: np.ndarray, names: Sequence[str]) -> Any:
    from nibabel import gifti

    arrays = [
        gifti.GiftiDataArray(values, meta={"Name": name})
        for values, name in zip(maps, names, strict=True)
    ]
    structure = {"AnatomicalStructurePrimary": space.structure} if space.structure else {}
    return gifti.GiftiImage(meta=gifti.GiftiMetaData(structure), darrays=arrays)


def _cifti(space: Space, maps: np.ndarray, names: Sequence[str]) -> Any:
    from nibabel import cifti2

    axes = (cifti2.ScalarAxis(list(names)), cifti_axis(space))
    image = cifti2.Cifti2Image(maps, header=axes)
    dense = space.suffix == ".dscalar.nii"
    image.nifti_header.set_intent("ConnDenseScalar" if dense else "ConnParcelScalr")
    return image


_BUILDERS = {"nifti": _nifti, "mgh": _mgh, "gifti": _gifti, "cifti": _cifti}
