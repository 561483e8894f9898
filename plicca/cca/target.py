"""The target Y: its checks, and the first stage that maps it to flat features and back."""

import math
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor

from plicca.cca.confounds import Rows
from plicca.cca.streamed import MOST_VALUES_IN_MEMORY, StreamedSubspace
from plicca.core.arrays import as_tensor, precision_of, require_finite
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.state import Saved


def read_target(y: Any, device: torch.device, *, allow_nan: bool) -> Tensor:
    """Y as a tensor (n, ...). Single precision stays so, since images can be large."""
    if y is None:
        raise InputError("y is None; give the target, one row per subject.")
    if isinstance(y, np.memmap) and _would_be_copied(y):
        from plicca.io import DataSettings, store

        y = store.gather(y, len(y), DataSettings())
    values = as_tensor(y, "y", device, precision_of(y))
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"y has shape {tuple(values.shape)}; give one row per subject.")
    require_finite(values, "y", allow_nan=allow_nan)
    return values


@dataclass
class FirstStage(Saved):
    """Y (n, *shape) to features (n, q) and back: by a fitted `reducer`, or else by flattening."""

    shape: tuple[int, ...]
    reducer: Any = None
    reduced_shape: tuple[int, ...] = ()

    @classmethod
    def fit(
        cls, y: Tensor, rows: Rows, reducer: Any, times: Any, seed: int, gram: Tensor | None
    ) -> tuple["FirstStage", Tensor]:
        """The stage fitted on `rows` with a clone of `reducer`, and the features of all rows.

        `gram` is that of a streamed `y`, if it has one.
        """
        stage = cls(tuple(y.shape[1:]))
        if reducer is None:
            return stage, stage.features(y)
        stage.reducer = clone(reducer, safe=False)
        if isinstance(reducer, FrozenEstimator):
            return stage, stage._flat(stage.reducer.transform(stage._given(y)), y)
        if hasattr(reducer, "get_params"):
            unseeded = {
                name: seed
                for name, value in reducer.get_params().items()
                if name.rpartition("__")[2] == "random_state" and value is None
            }
            stage.reducer.set_params(**unseeded)
        takes_times = times is not None and "times" in signature(reducer.fit).parameters
        extra = {"times": times} if takes_times else {}
        if isinstance(reducer, StreamedSubspace):
            if gram is not None and isinstance(rows, slice):
                stage.reducer.fit_gram(y, gram)
            else:
                stage.reducer.fit(y, rows if isinstance(rows, Tensor) else None)
        elif isinstance(reducer, Estimator) and hasattr(reducer, "fit_transform"):
            return stage, stage._fit_transform(y, rows, extra)
        else:
            stage.reducer.fit(stage._given(y[rows]), **extra)
        return stage, stage._flat(stage.reducer.transform(stage._given(y)), y)

    def features(self, y: Tensor) -> Tensor:
        """(n, q), which may share memory with `y`."""
        if y.shape[1:] != self.shape and not y[0].numel() == math.prod(self.shape) == 1:
            raise InputError(
                f"y has shape {tuple(y.shape)}, but the model was fitted with rows of shape "
                f"{self.shape}; give an array of such rows."
            )
        if self.reducer is None:
            return y.reshape(len(y), -1)
        return _as_features(self.reducer.transform(self._given(y)), y).reshape(len(y), -1)

    def restore(self, features: Tensor) -> Tensor:
        """(n, *shape) for features (n, q)."""
        if self.reducer is not None:
            reduced = features.reshape(len(features), *self.reduced_shape)
            given = reduced if self._takes_tensors else reduced.cpu().numpy()
            features = as_tensor(self.reducer.inverse_transform(given), "y", features.device)
        return features.reshape(len(features), *self.shape)

    def _fit_transform(self, y: Tensor, rows: Rows, extra: dict[str, Any]) -> Tensor:
        """plicca's own reducers give the features of their training rows for free."""
        seen = self._flat(self.reducer.fit_transform(y[rows], **extra), y)
        if isinstance(rows, slice):
            return seen
        features = seen.new_empty(len(y), seen.shape[1]).index_copy_(0, rows, seen)
        others = torch.ones(len(y), dtype=torch.bool, device=y.device).index_fill_(0, rows, False)
        if bool(others.any()):
            features[others] = self.features(y[others])
        return features

    @property
    def _takes_tensors(self) -> bool:
        frozen = isinstance(self.reducer, FrozenEstimator)
        return isinstance(self.reducer.estimator if frozen else self.reducer, Estimator)

    def _given(self, y: Tensor) -> Any:
        if self._takes_tensors:
            return y
        first = self.reducer
        while isinstance(first, FrozenEstimator | Pipeline):
            first = first.estimator if isinstance(first, FrozenEstimator) else first.steps[0][1]
        # scikit-learn's own transformers take only tables, and may work in place.
        from_sklearn = type(first).__module__.startswith("sklearn.")
        flatten = from_sklearn and not isinstance(first, FunctionTransformer)
        return (y.reshape(len(y), -1) if flatten else y).to("cpu", torch.float64, copy=True).numpy()

    def _flat(self, reduced: Any, y: Tensor) -> Tensor:
        features = _as_features(reduced, y)
        self.reduced_shape = tuple(features.shape[1:])
        return features.reshape(len(features), -1)


def check_reducer(reducer: Any) -> None:
    """Refuse a first stage that cannot map both ways."""
    methods = ("fit", "transform", "inverse_transform")
    if reducer is not None and not all(hasattr(reducer, method) for method in methods):
        raise InputError(
            f"reducer must be an estimator with transform and inverse_transform, not {reducer!r}."
        )


def _would_be_copied(y: np.memmap) -> bool:
    """Whether a large mapped array must be rewritten as floats, for torch to read it in place."""
    readable = y.dtype in (np.float32, np.float64) or y.dtype.kind not in "biuf"
    return y.size > MOST_VALUES_IN_MEMORY and y.flags.c_contiguous and not readable


def _as_features(reduced: Any, y: Tensor) -> Tensor:
    features = as_tensor(reduced, "The reducer's output", y.device)
    require_finite(features, "The reducer's output")
    return features
