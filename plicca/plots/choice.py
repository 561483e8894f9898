"""Choosing the view that suits a model's Y."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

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
    is_model = hasattr(model, "decode")
    example = as_array(model.decode(np.zeros((1, model.n_latents_)))[0] if is_model else model)
    if names is None and example.ndim == 1:
        names = model.index if isinstance(model, pd.Series) else getattr(model, "y_names_", None)
    view = _view(example, getattr(model, "manifold", None), names, times, mask, affine, mesh)
    return view if label is None else replace(view, label=label)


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
    if names is None:
        return TableView() if example.size <= _MOST_UNNAMED_COLUMNS else VertexView("Column of Y")
    return TableView([str(name) for name in names])


def _is_connectivity(example: np.ndarray) -> bool:
    if example.ndim not in (2, 3) or example.shape[-1] != example.shape[-2]:
        return False
    symmetric = np.abs(example - example.swapaxes(-1, -2)).max() <= 1e-6 * np.abs(example).max()
    return bool(symmetric and example.any())
