"""Curves on a manifold as rows of numbers, through the tangent space along their mean."""

from typing import Any, Self

import torch
from torch import Tensor

from plicca.completion import CovarianceCompletion
from plicca.core.arrays import as_numpy, as_tensor, precision_of, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.grids import as_times, quadrature_weights
from plicca.core.settings import check_choice
from plicca.geometry import MANIFOLDS
from plicca.geometry.manifold import subjects_per_block

# Single-precision input with more entries than this is not copied to double precision.
_LARGE = 2**25
_SHAPES = {
    "spd": "(n, m, m) or (n, times, m, m)",
    "sphere": "(n, k) or (n, times, k)",
    "euclidean": "(n, times) or (n, times, k)",
}


class TangentSpace(Estimator):
    """The first stage of the Riemannian models. It gives tensors on its device.

    A curve's row holds the coordinates of its logarithms along the Fréchet mean, weighted so that
    the dot product of two rows is the mean over time of the metric. Errors call the input `name`.
    """

    def __init__(
        self,
        manifold: str = "spd",
        *,
        name: str = "curves",
        fill_gaps: bool = False,
        device: Device = "auto",
        random_state: int | None = None,
    ) -> None:
        self.manifold = manifold
        self.name = name
        self.fill_gaps = fill_gaps
        self.device = device
        self.random_state = random_state

    def fit(self, curves: Any, times: Any = None) -> Self:
        """Learn the mean, and how to fill the gaps of Euclidean curves."""
        self.fit_transform(curves, times)
        return self

    def fit_transform(self, curves: Any, times: Any = None) -> Tensor:
        """Fit, and give the centred rows (n, times × dimension)."""
        check_choice("manifold", self.manifold, MANIFOLDS)
        check_choice("fill_gaps", self.fill_gaps, (False, True))
        values = self._read(curves)
        points = self._points(values)
        if len(points) < 2:
            raise InputError(f"{self.name} has one subject, but components need at least two.")
        self.shape_ = tuple(values.shape[1:])
        self.times_ = as_times(times, points.shape[1], points.device)
        self.completions_ = []
        if self.manifold == "euclidean" and (self.fill_gaps or bool(points.sum().isnan())):
            # Observed values are all kept in the curves, so they all count in filling the gaps.
            self.completions_ = [
                CovarianceCompletion(
                    outliers="keep", device=self.device, random_state=self.random_state
                ).fit(channel, times=as_numpy(self.times_))
                for channel in points.unbind(2)
            ]
        self.mean_, coordinates = MANIFOLDS[self.manifold].linearise(self._filled(points))
        # Mixed precisions would make copies in double precision, even in place.
        return coordinates.mul_(self._root_weights.to(coordinates.dtype)).flatten(1)

    def transform(self, curves: Any, times: Any = None, axes: Tensor | None = None) -> Tensor:
        """Rows, or their products with `axes`. `times` may give the grid in another order."""
        values = self._read(curves)
        if values.shape[1:] != self.shape_:
            raise InputError(
                f"{self.name} has shape {tuple(values.shape)}, but each subject had shape "
                f"{self.shape_} in fit; keep the first axis for subjects, even for one."
            )
        points = self._points(values)
        if times is not None:
            points = points[:, _matching_order(times, self.times_)]
        parts = []
        for block in self._filled(points).split(8 * subjects_per_block(points)):
            coordinates = MANIFOLDS[self.manifold].log_coordinates(self.mean_, block.double())
            rows = coordinates.mul_(self._root_weights).flatten(1)
            parts.append(rows if axes is None else rows @ axes)
        return torch.cat(parts)

    def inverse_transform(self, rows: Tensor) -> Tensor:
        """The curves on the manifold, in the user's shape."""
        points = MANIFOLDS[self.manifold].exp_coordinates(self.mean_, self._coordinates(rows))
        return points.reshape(len(rows), *self.shape_)

    def fields(self, rows: Tensor) -> Tensor:
        """The tangent vectors along the mean that `rows` stand for, in the user's shape."""
        tangents = MANIFOLDS[self.manifold].from_coordinates(self.mean_, self._coordinates(rows))
        return tangents.reshape(len(rows), *self.shape_)

    @property
    def mean_curve(self) -> Tensor:
        """The mean in the user's shape."""
        return self.mean_.reshape(self.shape_)

    @property
    def _root_weights(self) -> Tensor:
        return quadrature_weights(self.times_).sqrt().unsqueeze(1)

    def _coordinates(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (len(self.times_), -1)) / self._root_weights

    def _read(self, curves: Any) -> Tensor:
        values = as_tensor(curves, self.name, self._device, precision_of(curves))
        return values if values.numel() > _LARGE else values.double()

    def _points(self, values: Tensor) -> Tensor:
        """Checked points (n, times, *point shape), with one time for static data."""
        geometry, flat = MANIFOLDS[self.manifold], self.manifold == "euclidean"
        time_axes = values.ndim - 1 - geometry.point_ndim
        if time_axes < 0 or (time_axes > 1 and not flat) or values.numel() == 0:
            raise InputError(
                f"{self.name} has shape {tuple(values.shape)}, but manifold={self.manifold!r} "
                f"takes {_SHAPES[self.manifold]}; reshape it or choose another manifold."
            )
        require_finite(values, self.name, allow_nan=flat)
        if flat:
            return values.reshape(*values.shape[:2], -1)
        points = values if time_axes else values.unsqueeze(1)
        geometry.check(points, self.name)
        return points

    def _filled(self, points: Tensor) -> Tensor:
        """`points` with each gap at its expected value, given the subject's other values."""
        if self.manifold != "euclidean" or not bool(points.sum().isnan()):
            return points
        if not self.completions_:
            subject, time, _ = points.isnan().nonzero()[0].tolist()
            raise InputError(
                f"{self.name} has a gap at subject {subject}, time {time}, but the curves in fit "
                "had none; fit with fill_gaps=True."
            )
        channels = zip(self.completions_, points.unbind(2), strict=True)
        expected = torch.stack([model.predict(channel) for model, channel in channels], 2)
        return torch.where(points.isnan(), expected, points)


def _matching_order(times: Any, fitted: Tensor) -> Tensor:
    """Where each of the fitted times stands among `times`."""
    given, order = as_times(times, len(fitted), fitted.device).sort()
    ranks = fitted.argsort().argsort()
    if not torch.allclose(given[ranks], fitted, rtol=1e-6, atol=1e-9 * float(fitted.abs().max())):
        raise InputError("times is not the grid of fit; interpolate the curves onto times_.")
    return order[ranks]
