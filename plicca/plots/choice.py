"""Choosing the view that suits a model's Y."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from plicca.plots.pictures import ImageView, MatrixView, VolumeView
from plicca.plots.style import as_array
from plicca.plots.surfaces import SurfaceView
from plicca.plots.views import CurveView, TableView, VertexView, View

_MOST_UNNAMED_COLUMNS = 30


def choose_view(
    model: Any,
    *,
    names: Sequence[str] | None = None,
    times: Any = None,
    mask: Any = None,
    affine: Any = None,
    mesh: tuple[Any, Any] | None = None,
    label: str | None = None,
) -> View:
    """The view for the Y of a fitted canonical `model`, or for one subject's Y as an array.

    Give what is known and the model does not hold: the `names` of columns or of a matrix's
    regions, the `times` of curves, the `mask` inside which the values lie (2-D, 3-D, or one entry
    for each vertex), a volume's `affine`, a `mesh` as `(vertices, faces)`, and a `label` for the
    quantity.
    """
    example = mean_target(model) if hasattr(model, "decode") else np.atleast_1d(as_array(model))
    if names is None and example.ndim == 1:
        names = model.index if isinstance(model, pd.Series) else getattr(model, "y_names_", None)
    stage = first_stage(model)
    if mesh is None and hasattr(stage, "faces"):
        mesh, mask = (stage.vertices, stage.faces), stage.mask
    manifold = getattr(stage, "manifold", None)
    if times is None and len(getattr(stage, "times_", ())) == len(example):
        times = stage.times_
    wavelengths = _numbered(names) if example.ndim == 1 else None
    if wavelengths is not None and all(known is None for known in (times, mask, mesh)):
        view: View = CurveView(wavelengths, "Column of Y")
    else:
        view = _view(example, manifold, names, times, mask, affine, mesh)
    return view if label is None else replace(view, label=label)


def first_stage(model: Any) -> Any:
    """The fitted estimator that reduces Y before the model sees it, or None."""
    stage = model._preparation_.first_stage.reducer if hasattr(model, "_preparation_") else None
    return stage.estimator if isinstance(stage, FrozenEstimator) else stage


def mean_target(model: Any) -> np.ndarray:
    """The Y at the centre of a model's latents."""
    check_is_fitted(model)
    return np.atleast_1d(as_array(model.decode(np.zeros((1, model.n_latents_))))[0])


def _numbered(names: Any) -> np.ndarray | None:
    """Column names as numbers, if they run like the wavelengths of a spectrum."""
    if names is None or len(names) <= _MOST_UNNAMED_COLUMNS:
        return None
    numbers = pd.to_numeric(pd.Index(names), errors="coerce").to_numpy(float)
    steps = np.diff(numbers) * np.sign(numbers[-1] - numbers[0])
    # An atlas's codes jump about, and 0, 1, 2 and so on only count the columns.
    steady = steps.max() < 10 * steps.min()
    counting = numbers[0] in (0, 1) and (steps == 1).all()
    return numbers if steady and not counting else None


def _view(
    example: np.ndarray,
    manifold: str | None,
    names: Any,
    times: Any,
    mask: Any,
    affine: Any,
    mesh: Any,
) -> View:
    if mesh is not None:
        return SurfaceView(mesh[0], mesh[1], mask)
    if np.ndim(mask) == 3 or (affine is not None and example.ndim == 3):
        return VolumeView(mask, affine)
    if np.ndim(mask) == 2:
        return ImageView(mask)
    if manifold == "spd" or _is_connectivity(example):
        return MatrixView(names, times)
    if times is not None or manifold is not None:
        return CurveView(times)
    if example.ndim == 2 or (example.ndim == 3 and example.shape[-1] <= 4):
        return ImageView()
    if example.ndim == 3:
        return VolumeView()
    if example.ndim > 3:
        return VertexView("Value of Y, in order")
    if names is None:
        return TableView() if example.size <= _MOST_UNNAMED_COLUMNS else VertexView("Column of Y")
    return TableView([str(name) for name in names])


def _is_connectivity(example: np.ndarray) -> bool:
    if example.ndim not in (2, 3) or example.shape[-1] != example.shape[-2]:
        return False
    symmetric = np.abs(example - example.swapaxes(-1, -2)).max() <= 1e-6 * np.abs(example).max()
    return bool(symmetric and example.any())
