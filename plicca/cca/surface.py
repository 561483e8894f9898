"""Maps on a surface, expanded in its Laplace–Beltrami eigenfunctions."""

import hashlib
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from plicca.core.arrays import as_numpy, as_tensor, like, precision_of, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.files import PathLike, atomic
from plicca.core.progress import progress
from plicca.core.random import RandomState
from plicca.core.settings import check_number
from plicca.geometry.harmonics import lowest_eigenpairs
from plicca.geometry.meshes import as_mask, as_mesh, laplace_beltrami

# Part of every key, so that files from another version of the computation are not reused.
_CACHE_FORMAT = 1
_SUBJECTS_AT_ONCE = 256


class _Spectrum(NamedTuple):
    eigenvalues: np.ndarray  # (k,)
    functions: np.ndarray  # (k, vertices), zero outside the mask
    shares: np.ndarray  # (vertices,) of the area, zero outside the mask


# The last spectrum used, by its key. It makes a refit free.
_recent: dict[str, _Spectrum] = {}


class SurfaceBasis(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """Reduces maps (n, vertices) to their coefficients on the smoothest functions of a mesh.

    The functions are orthonormal on average over the area, so coefficients have the units of the
    maps. `fit` learns only the mean map; the basis is computed once for a mesh, and is stored and
    applied in single precision.

    Parameters
    ----------
    vertices, faces : The mesh, (v, 3) and (f, 3). It may have several parts, such as hemispheres.
    n_components : How many functions to keep; at most one for each vertex in the mask.
    mask : (v,), False for the vertices to leave out, such as the medial wall. Their values may be
        NaN, and they come back as their mean, or 0 if that is not finite.
    cache : A folder for computed bases, or None to write no file. "auto" is `$PLICCA_CACHE`, or
        else `plicca` in the user's cache folder.

    Attributes
    ----------
    eigenvalues_ : (n_components_,), ascending, in inverse squared units of `vertices`.
    components_ : (n_components_, v) eigenfunctions.
    mean_ : (v,)

    Examples
    --------
    >>> from plicca.geometry import icosphere
    >>> vertices, faces = icosphere(8)
    >>> basis = SurfaceBasis(vertices, faces, n_components=9, cache=None).fit()
    >>> basis.eigenvalues_.round().tolist()
    [0.0, 2.0, 2.0, 2.0, 6.0, 6.0, 6.0, 6.0, 6.0]
    """

    def __init__(
        self,
        vertices: Any,
        faces: Any,
        n_components: int = 1000,
        mask: Any = None,
        cache: PathLike | None = "auto",
        *,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.vertices = vertices
        self.faces = faces
        self.n_components = n_components
        self.mask = mask
        self.cache = cache
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, maps: Any = None, y: None = None) -> Self:
        """Find the basis, and the mean of `maps` (n, v), which is zero if there are none."""
        self._forget_fit()
        check_number("n_components", self.n_components, minimum=1, integer=True)
        vertices, faces = as_mesh(self.vertices, self.faces)
        mask = as_mask(self.mask, len(vertices))
        device = self._device
        mean = torch.zeros(len(vertices), dtype=torch.float64, device=device)
        if maps is not None:
            values = _read_maps(maps, torch.from_numpy(mask).to(device))
            mean = values.mean(0).double().nan_to_num(0, 0, 0)
        spectrum = self._spectrum(vertices, faces, mask)
        self._functions_ = torch.from_numpy(spectrum.functions).to(device)
        self._shares_, self._mean_ = torch.from_numpy(spectrum.shares).to(device), mean
        self.eigenvalues_, self.mean_ = spectrum.eigenvalues.copy(), as_numpy(mean)
        self.n_components_ = len(self.eigenvalues_)
        return self

    @property
    def components_(self) -> np.ndarray:
        return as_numpy(self._functions_)

    def transform(self, maps: Any) -> Any:
        """Coefficients (n, n_components_) of the maps less their mean."""
        check_is_fitted(self)
        outside, shares = self._shares_ == 0, self._shares_.float()
        values = _read_maps(maps, ~outside)
        mean = self._mean_.to(values.dtype)
        coefficients = [
            (part - mean).float().masked_fill_(outside, 0).mul_(shares) @ self._functions_.T
            for part in values.split(_SUBJECTS_AT_ONCE)
        ]
        return like(torch.cat(coefficients).double(), maps)

    def inverse_transform(self, coefficients: Any) -> Any:
        """The maps (n, v) that have these coefficients."""
        check_is_fitted(self)
        values = as_tensor(coefficients, "coefficients", self._mean_.device, torch.float32)
        if values.shape[1:] != (self.n_components_,):
            raise InputError(
                f"coefficients has shape {tuple(values.shape)}; give (n, {self.n_components_})."
            )
        require_finite(values, "coefficients")
        return like((values @ self._functions_).double().add_(self._mean_), coefficients)

    def _spectrum(self, vertices: np.ndarray, faces: np.ndarray, mask: np.ndarray) -> _Spectrum:
        count = min(self.n_components, int(mask.sum()))
        key = _digest(np.array([_CACHE_FORMAT, count, len(vertices)]), vertices, faces, mask)
        folder = _cache_folder(self.cache)
        file = folder / f"surface-{key}.safetensors" if folder else None
        spectrum = _recent.get(key) or (_read(file) if file else None)
        computed = spectrum is None
        if spectrum is None:
            spectrum = _compute(vertices, faces, mask, count, self.verbose)
        if file and (computed or not os.path.exists(file)):  # noqa: PTH110 (Path.exists may raise)
            _write(file, spectrum)
        _recent.clear()
        _recent[key] = spectrum
        return spectrum


def _read_maps(maps: Any, mask: Tensor) -> Tensor:
    values = as_tensor(maps, "maps", mask.device, precision_of(maps))
    if values.shape[1:] != mask.shape or len(values) == 0:
        raise InputError(
            f"The mesh has {len(mask)} vertices, but the maps have shape {tuple(values.shape)}; "
            "give the mesh on which they were sampled, and one row for each subject."
        )
    if not bool(values.sum(0)[mask].isfinite().all()):
        require_finite(values.masked_fill(~mask, 0), "maps, within the mask,")
    return values


def _compute(
    vertices: np.ndarray, faces: np.ndarray, mask: np.ndarray, count: int, verbose: bool
) -> _Spectrum:
    stiffness, mass = laplace_beltrami(vertices, faces, mask)
    with progress("Surface basis", count, verbose) as advance:
        eigenvalues, rows = lowest_eigenpairs(stiffness, mass, count, advance)
    shares = np.zeros(len(mask))
    shares[mask] = mass / mass.sum()
    rows *= (shares[mask] ** -0.5).astype(np.float32)
    rows *= np.where(rows.max(1) >= -rows.min(1), 1, -1).astype(np.float32)[:, None]
    functions = np.zeros((count, len(mask)), dtype=np.float32)
    for function, row in zip(functions, rows, strict=True):
        function[mask] = row
    return _Spectrum(eigenvalues, functions, shares)


def _cache_folder(cache: PathLike | None) -> Path | None:
    if cache is None:
        return None
    if not isinstance(cache, str | os.PathLike):
        raise InputError(f"cache must be 'auto', a folder or None, not {cache!r}.")
    if cache == "auto":
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "plicca")
        cache = os.environ.get("PLICCA_CACHE") or usual
    return Path(cache).expanduser()


def _digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def _seal(file: Path, spectrum: _Spectrum) -> np.ndarray:
    """Ties a file's contents to its name."""
    name = np.frombuffer(file.name.encode(), dtype=np.uint8)
    return np.frombuffer(_digest(name, *spectrum).encode(), dtype=np.uint8)


def _read(file: Path) -> _Spectrum | None:
    """The cached spectrum, or None if the file is missing or damaged."""
    try:
        stored = load_file(file)
        spectrum = _Spectrum(*(stored[name] for name in _Spectrum._fields))
        return spectrum if np.array_equal(stored["seal"], _seal(file, spectrum)) else None
    except (KeyError, OSError, SafetensorError):
        return None


def _write(file: Path, spectrum: _Spectrum) -> None:
    try:
        with atomic(file) as partial:
            save_file({**spectrum._asdict(), "seal": _seal(file, spectrum)}, partial)
    except (OSError, SafetensorError) as error:
        warnings.warn(
            f"The surface basis could not be cached in {file.parent} ({error}); "
            "give another folder as cache=, or None.",
            stacklevel=4,
        )
