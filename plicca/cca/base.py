"""What every canonical model shares: fitting around its own latents, and all that follows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from plicca.cca.confounds import Confounds
from plicca.cca.heldout import HeldOut, centre_within, correlate
from plicca.cca.posthoc import Form, latent_basis, post_hoc_cca
from plicca.cca.study import Study
from plicca.cca.tables import align_rows, require_rows
from plicca.core.arrays import as_numpy, as_tensor, like, require_finite
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.folds import Split
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number
from plicca.core.state import Saved

# Y's loadings are computed on this many of its values at a time.
_VALUES_AT_ONCE = 2**22


@dataclass
class LatentFit:
    """What a subclass learned on all rows.

    `latents` (n, d) is `_to_latents(study.whole.features)`; they need be neither centred nor white.
    `weights` (P, d) is B, their regression on `study.whole.x`. `tuning` has equal-length columns,
    one row for each setting tried, among them "score".
    """

    latents: Tensor
    weights: Tensor
    held_out: HeldOut
    penalty: float
    tuning: dict[str, np.ndarray]
    form: Form = "cca"


@dataclass
class CanonicalMaps(Saved):
    """The linear maps around a subclass's d latents, of which r are kept, for k modes."""

    mean: Tensor  # (d,)
    basis: Tensor  # (d, r): to white latents that start with the modes
    patterns: Tensor  # (r, d): and back
    regression: Tensor  # (P, d): B
    x_weights: Tensor  # (P, k)
    y_weights: Tensor  # (d, k)


class CanonicalModel(Estimator):
    """A few covariates X, paired with patterns of a target Y through its latents.

    A subclass gives `_fit_latents`, `_to_latents` and `_from_latents`, and takes the arguments
    declared here. docs/canonical-models.md lists the fitted attributes.
    """

    n_components: int
    cv: Any
    harmonize: bool
    random_state: RandomState
    verbose: bool | int

    # A network must train, and a model be usable anywhere, whatever mode the caller is in.
    @torch.inference_mode(False)
    def fit(
        self, X: Any, y: Any, groups: Any = None, confounds: Any = None, times: Any = None
    ) -> Self:
        """Fit to covariates `X` (n, p) and a target `y` (n, ...).

        Rows with one label in `groups` stay together in every split. `confounds` (n, c), numeric
        or categorical, are removed from both views. `times` go to a first stage that takes them.
        """
        self._forget_fit()
        self._check_settings()
        study = self._study(X, y, groups, confounds, times)
        splits = study.split(self.cv)
        study.check_variation()
        try:
            self._finish(study, self._fit_latents(study, splits))
        except BaseException:
            self._forget_fit()
            raise
        return self

    def transform(self, X: Any, y: Any = None, confounds: Any = None) -> Any:
        """The scores (n, n_components) of `X`, or with `y` the pair of both views' scores."""
        if y is not None:
            x_scores, y_scores, _ = self._paired_scores(X, y, confounds)
            return like(x_scores, X), like(y_scores, y)
        return like(self._covariates(X, confounds)[0] @ self._maps_.x_weights, X)

    def fit_transform(
        self, X: Any, y: Any, groups: Any = None, confounds: Any = None, times: Any = None
    ) -> Any:
        """Fit, and give both views' scores of the training rows."""
        return self.fit(X, y, groups, confounds, times).transform(X, y, confounds)

    def encode(self, y: Any, confounds: Any = None) -> Any:
        """White latents (n, n_latents_) of `y`, which start with the modes found."""
        return like(self._centred_latents(y, confounds) @ self._maps_.basis, y)

    def decode(self, latents: Any) -> Any:
        """Y in its own shape and units for `latents` (n, n_latents_), at average confounds."""
        check_is_fitted(self)
        values = as_tensor(latents, "latents", self._maps_.mean.device)
        if values.ndim != 2 or values.shape[1] != self.n_latents_:
            raise InputError(
                f"latents has shape {tuple(values.shape)}; give (n, {self.n_latents_}), "
                "as encode does."
            )
        require_finite(values, "latents")
        features = self._from_latents(values @ self._maps_.patterns + self._maps_.mean)
        return like(self._preparation_.restore(features), latents)

    def predict(self, X: Any, confounds: Any = None) -> Any:
        """The Y expected for these covariates, with the effect of `confounds` put back."""
        x, read = self._covariates(X, confounds)
        return like(self._restore(x @ self._maps_.regression, read), X)

    def traverse(self, mode: int = 0, steps: Any = (-2, 0, 2), kind: str = "pattern") -> Any:
        """Y (len(steps), ...) along a mode, at `steps` standard deviations and average confounds.

        "pattern" is the change in Y that goes with the mode. "weights" moves along the canonical
        direction itself, where the model is linear. Either way the mode's score equals the step.
        """
        check_is_fitted(self)
        check_choice("kind", kind, ("pattern", "weights"))
        if self.n_components_ == 0:
            raise InputError(
                "The model is empty: it selected no column, so it has no mode to show."
            )
        check_number("mode", mode, maximum=self.n_components_ - 1, integer=True)
        distances = as_tensor(steps, "steps", self._maps_.mean.device).reshape(-1, 1)
        require_finite(distances, "steps")
        if kind == "pattern":
            return like(self._restore(distances * self._maps_.patterns[mode]), steps)
        direction = self._feature_weights(self._maps_.y_weights)[:, mode]
        features = distances * direction / direction.square().sum()
        return like(self._preparation_.restore(features), steps)

    def correlations(self, X: Any, y: Any, confounds: Any = None) -> Any:
        """The correlation (n_components,) of each pair of scores on these rows.

        The scores of a site that `fit` never saw are centred on that site's own mean, so that
        its offset cannot pass for a mode.
        """
        x_scores, y_scores, read = self._paired_scores(X, y, confounds)
        if len(x_scores) < 2:
            raise InputError("X and y have one row, and a correlation needs at least two.")
        if read is not None and read.sites is not None:
            unseen = torch.where(read.sites >= read.n_sites, read.sites, -1)
            x_scores, y_scores = centre_within(torch.stack([x_scores, y_scores]), unseen)
        return like(correlate(x_scores, y_scores), X)

    def score(self, X: Any, y: Any, confounds: Any = None) -> float:
        """The sum of `correlations`."""
        return float(self.correlations(X, y, confounds).sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    # What subclasses give.

    def _fit_latents(self, study: Study, splits: list[Split]) -> LatentFit:
        """Tune on `splits` through `study.prepare(train)`, then fit on `study.whole`."""
        raise NotImplementedError

    def _to_latents(self, features: Tensor) -> Tensor:
        """Float64 latents (n, d) of features (n, q) that are centred and free of confounds."""
        raise NotImplementedError

    def _from_latents(self, latents: Tensor) -> Tensor:
        """Float64 features (n, q) of latents (n, d)."""
        raise NotImplementedError

    def _typical_features(self, latents: Tensor) -> Tensor:
        """`_from_latents` for latents that were made up, and not encoded from some Y."""
        return self._from_latents(latents)

    def _reducer(self) -> Any:
        """The estimator that is the first stage of Y, or None to flatten it."""
        return getattr(self, "reducer", None)

    def _feature_weights(self, y_weights: Tensor) -> Tensor:
        """The weights (q, k) on features that equal `y_weights` (d, k) on latents."""
        raise InputError(
            f"kind='weights' needs a linear model, and {type(self).__name__} is not; "
            "use kind='pattern'."
        )

    def _check_settings(self) -> None:
        """Refuse bad arguments. Subclasses add their own."""
        check_number("n_components", self.n_components, minimum=1, integer=True)
        check_choice("harmonize", self.harmonize, (False, True))

    # What subclasses use.

    def _study(self, X: Any, y: Any, groups: Any, confounds: Any, times: Any = None) -> Study:
        """The checked inputs of a fit with this model's settings."""
        return Study(
            X,
            y,
            groups,
            confounds,
            times,
            reducer=self._reducer(),
            harmonize=self.harmonize,
            device=self._device,
            rng=make_rng(self.random_state),
        )

    def _finish(self, study: Study, fit: LatentFit) -> None:
        """Set every shared fitted attribute. It only rebinds, so a shallow copy may call it."""
        x, latents, weights = study.whole.x, fit.latents.double(), fit.weights.double()
        if not bool(latents.sum().isfinite() & weights.sum().isfinite()):
            raise FloatingPointError("The fit diverged: its latents or weights are not finite.")
        mean = latents.mean(0)
        latents = latents - mean
        covariance = latents.T @ latents / len(latents)
        # One row is kept even if none is selected, so that there is something to reduce over.
        used = weights.any(1).index_fill_(0, weights.abs().sum(1).argmax(), True)
        chosen = x.gather(1, used.nonzero().T.expand(len(x), -1))
        modes = post_hoc_cca(chosen, latents, weights[used], self.n_components, fit.form)
        x_weights = weights.new_zeros(len(weights), self.n_components)
        x_weights[used] = modes.x_weights
        found = modes.correlations > 0
        basis = latent_basis(covariance, modes.y_weights[:, found])
        self._preparation_ = study.whole.preparation(study)
        self._maps_ = CanonicalMaps(
            mean, basis, basis.T @ covariance, weights, x_weights, modes.y_weights
        )
        self._name_columns(study)
        self.n_components_, self.n_latents_ = int(found.sum()), basis.shape[1]
        self.penalty_, self.tuning_ = float(fit.penalty), fit.tuning
        self.x_weights_ = as_numpy(x_weights)
        self.selected_ = np.bincount(study.x_columns.membership, self.x_weights_.any(1)) > 0
        self.x_loadings_ = as_numpy((modes.x_weights.T @ chosen.T @ x).T / len(x))
        self.y_loadings_ = as_numpy(_target_loadings(study, latents @ modes.y_weights))
        self.train_correlations_ = as_numpy(modes.correlations)
        intervals = fit.held_out.intervals_for(modes.correlations)
        self.cv_correlations_ = as_numpy(fit.held_out.correlations.double().where(found, 0))
        self.cv_intervals_ = as_numpy(intervals.where(found[:, None], 0))

    def _covariates(self, X: Any, confounds: Any) -> tuple[Tensor, Confounds | None]:
        """Standardised X (n, P) of new rows, and their confounds as `_restore` takes them."""
        check_is_fitted(self)
        X, confounds = align_rows(X=X, confounds=confounds)
        read = self._preparation_.read_confounds(confounds)
        return self._preparation_.covariates(X, read), read

    def _views(self, X: Any, y: Any, confounds: Any) -> tuple[Tensor, Tensor, Confounds | None]:
        """Standardised X (n, P), features (n, q) and confounds of new rows, matched by index."""
        X, y, confounds = align_rows(X=X, y=y, confounds=confounds)
        x, read = self._covariates(X, confounds)
        features = self._preparation_.features(y, read)
        require_rows("y", len(features), "X", len(x))
        return x, features, read

    def _restore(self, centred: Tensor, confounds: Confounds | None = None) -> Tensor:
        """A typical Y (n, ...) for a subclass's latents (n, d) less their mean."""
        features = self._typical_features(centred + self._maps_.mean)
        return self._preparation_.restore(features, confounds)

    def _centred_latents(self, y: Any, confounds: Any) -> Tensor:
        check_is_fitted(self)
        y, confounds = align_rows(y=y, confounds=confounds)
        features = self._preparation_.features(y, self._preparation_.read_confounds(confounds))
        return self._to_latents(features) - self._maps_.mean

    def _paired_scores(
        self, X: Any, y: Any, confounds: Any
    ) -> tuple[Tensor, Tensor, Confounds | None]:
        x, features, read = self._views(X, y, confounds)
        latents = self._to_latents(features) - self._maps_.mean
        return x @ self._maps_.x_weights, latents @ self._maps_.y_weights, read

    def _name_columns(self, study: Study) -> None:
        columns = study.x_columns
        self.n_features_in_, self.n_imputed_ = columns.count, study.n_imputed
        if columns.labels is not None:
            self.feature_names_in_ = np.array(columns.labels, dtype=object)
        self.x_names_ = np.array(columns.level_names, dtype=object)
        self.y_names_ = None if study.y_names is None else np.array(study.y_names, dtype=object)


def _target_loadings(study: Study, scores: Tensor) -> Tensor:
    """The correlation (*Y's shape, k) of each value of Y, less confounds, with `scores` (n, k)."""
    loadings = []
    for part in study.y.reshape(study.n_rows, -1).split(_VALUES_AT_ONCE // study.n_rows + 1, 1):
        _, residuals, spread = study.whole.adjusted(part)
        seen = (~(part if bool(part.sum().isnan()) else part[:, :1]).isnan()).to(scores)
        counts = seen.sum(0).clamp_min(1)[:, None]
        score_squares = seen.T @ scores.square() - (seen.T @ scores).square() / counts
        scale = spread[:, None] * (study.n_rows * score_squares).sqrt()
        loadings.append(torch.where(scale > 0, residuals.T @ scores / scale, 0))
    return torch.cat(loadings).clamp(-1, 1).reshape(*study.y.shape[1:], -1)
