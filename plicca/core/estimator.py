"""What all of plicca's estimators share."""

import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from plicca.core.device import Device, resolve_device
from plicca.core.files import PathLike
from plicca.core.modelfile import write_model
from plicca.core.state import Saved


class Estimator(Saved, BaseEstimator):
    """A scikit-learn estimator that computes on one device and saves itself without pickle."""

    device: Device

    def save(self, path: PathLike) -> None:
        """Write the fitted model to `path`; `plicca.load` opens it."""
        check_is_fitted(self)
        write_model(self, path)

    @property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    def _forget_fit(self) -> None:
        """Drop what an earlier `fit` learned: every attribute that ends in an underscore."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
