"""A study's checked inputs, and their preparation on the training rows of any split."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.cca.confounds import (
    Adjusted,
    Adjustment,
    ConfoundBasis,
    Confounds,
    Rows,
    adjust,
    adjust_gram,
)
from plicca.cca.heldout import other_folds
from plicca.cca.principal import at_least_one_column, gram_pays, principal_scores, row_gram
from plicca.cca.streamed import MOST_VALUES_IN_MEMORY, StreamedSubspace
from plicca.cca.tables import Columns, align_columns, align_rows, column_labels, require_rows
from plicca.cca.target import FirstStage, check_reducer, read_target
from plicca.cca.twins import with_twins_joined
from plicca.cca.wild import has_distant_row, warn_of_wild_covariates, warn_of_wild_target
from plicca.core.errors import InputError
from plicca.core.folds import Split, as_labels, make_splits
from plicca.core.random import draw_seed
from plicca.core.state import Saved

_FEWEST_ROWS = 10
_FEWEST_TRAINING_ROWS = 4


class Study:
    """The inputs of one `fit`, checked, aligned and on one device. Nothing here is fitted.

    `x` (n, P) is the encoded table with NaN for gaps, and `membership` (P,) the user's column
    behind each of its columns, or None if none is categorical. `groups` are codes or None.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        confounds: Any = None,
        times: Any = None,
        *,
        reducer: Any = None,
        harmonize: bool = False,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        check_reducer(reducer)
        X, y, groups, confounds = align_rows(X=X, y=y, groups=groups, confounds=confounds)
        self.times, self.reducer, self.harmonize = times, reducer, harmonize
        self.device, self.rng, self.seed = device, rng, draw_seed(rng)
        self.x_columns = Columns.of(X, "X")
        self.x = self.x_columns.encode(X, device)
        self.n_rows = len(self.x)
        self.y_names = column_labels(y, "y")
        self.y = read_target(y, device, allow_nan=reducer is not None)
        require_rows("y", len(self.y), "X", self.n_rows)
        if reducer is None and self.y.numel() > MOST_VALUES_IN_MEMORY:
            self.reducer = StreamedSubspace(device=device)
        if self.n_rows < _FEWEST_ROWS:
            raise InputError(
                f"X and y have {self.n_rows} rows, which is too few; give at least {_FEWEST_ROWS}."
            )
        self._given_groups = None if groups is None else as_labels(groups, "groups", self.n_rows)
        self.groups = with_twins_joined(self._given_groups, self.x, self.y)
        membership = self.x_columns.membership
        self.membership = torch.tensor(membership, device=device) if self.x_columns.levels else None
        self.n_imputed = 0
        if bool(self.x.sum().isnan()):
            first_levels = np.unique(membership, return_index=True)[1]
            self.n_imputed = int(self.x.isnan().sum(0).cpu().numpy()[first_levels].sum())
        self.confound_columns: Columns | None = None
        self.confounds: Confounds | None = None
        if confounds is not None:
            self.confound_columns = Columns.of(confounds, "confounds")
            self.confounds = Confounds.read(confounds, self.confound_columns, device)
            require_rows("confounds", len(self.confounds.values), "X", self.n_rows)
        if harmonize:
            self._require_sites("harmonize=True")

    @property
    def sites(self) -> Tensor | None:
        """Each row's site (n,), if a confound is categorical."""
        return None if self.confounds is None else self.confounds.sites

    @cached_property
    def gram(self) -> Tensor | None:
        """The inner products (n, n) of a wide Y's rows, which spare the folds all work on Y."""
        # Evening out the sites scales each column in its own way, which these cannot follow.
        plain = self.reducer is None and not self.harmonize
        usable = plain or isinstance(self.reducer, StreamedSubspace)
        return row_gram(self.y) if usable and gram_pays(self.n_rows, self.y[0].numel()) else None

    def split(self, cv: Any) -> list[Split]:
        """The splits for a model's `cv`, which may also be "sites" to leave each site out."""
        if isinstance(cv, str) and cv == "sites":
            cv = self._site_splits()
        groups = self.groups if isinstance(cv, Integral) else self._given_groups
        splits = make_splits(cv, self.n_rows, groups, self.rng)
        if self.groups is not None and groups is not self.groups:
            # A user's splitter knows nothing of twins, so those of held-out rows leave training.
            units = self.groups
            splits = [(train[~np.isin(units[train], units[test])], test) for train, test in splits]
        if not splits or any(
            len(train) < _FEWEST_TRAINING_ROWS or not len(test) for train, test in splits
        ):
            raise InputError(
                f"cv and groups leave too few rows in a split; each needs {_FEWEST_TRAINING_ROWS} "
                "training rows and a held-out one. Use more folds or smaller groups."
            )
        # A fold's figure needs other held-out rows to tune on. Where a splitter leaves none, as
        # with a single split, each half of the fold serves the other.
        return [
            part
            for split, voters in zip(splits, other_folds(splits), strict=True)
            for part in ([split] if voters else self._halves(*split))
        ]

    def prepare(self, train_rows: np.ndarray | None = None) -> "Fold":
        """All rows, prepared by what `train_rows` alone teach. Drop the result to free it."""
        if train_rows is None:
            return self.whole
        return Fold(self, torch.as_tensor(train_rows, device=self.device))

    @cached_property
    def whole(self) -> "Fold":
        """The preparation on all rows, which the finished model keeps."""
        return Fold(self, slice(None))

    def check_variation(self) -> None:
        """Refuse a study of which the confounds leave nothing, and warn of wild values."""
        if self.confounds is not None and not bool(self.whole.x.any()):
            raise InputError(
                "confounds leave nothing of X, since they explain every column; "
                "drop the confounds that repeat or determine X."
            )
        # This comes before the folds so that a reducer's errors name the user's own rows.
        if not bool(self.whole.y_adjustment.varies.any()):
            cause = "is constant" if self.confounds is None else "is all explained by confounds"
            raise InputError(f"y {cause}, so there is nothing to relate X to; check its columns.")
        warn_of_wild_covariates(self.x, self.whole.x, self.x_columns)
        # Entries of such matrices may span many orders of size, which their logarithms do not.
        curved = getattr(self.reducer, "manifold", None) == "spd"
        if not curved or has_distant_row(self.whole.features):
            warn_of_wild_target(self.y, self.y_names)

    def _require_sites(self, setting: str) -> Tensor:
        if self.sites is None:
            raise InputError(
                f"{setting} needs a categorical column of sites in confounds; "
                "give it as text or as a pandas categorical."
            )
        return self.sites

    def _halves(self, train: np.ndarray, test: np.ndarray) -> list[Split]:
        groups = None if self.groups is None else self.groups[test]
        # A lone held-out group, such as a site, is halved by rows. It stays out of training.
        if groups is not None and len(test) > 1 and (groups == groups[0]).all():
            groups = None
        return [(train, test[half]) for _, half in make_splits(2, len(test), groups, self.rng)]

    def _site_splits(self) -> list[Split]:
        sites = self._require_sites('cv="sites"').cpu().numpy()
        if sites.max() == 0:
            raise InputError('cv="sites" needs at least two sites; use a number of folds.')
        units = np.arange(self.n_rows) if self.groups is None else self.groups
        # A group that spans sites is left out of training whenever one of its rows is tested.
        return [
            (np.flatnonzero(~np.isin(units, units[sites == site])), np.flatnonzero(sites == site))
            for site in np.unique(sites)
        ]


class Fold:
    """All rows of a study, prepared on some. Each view is computed when first asked for."""

    def __init__(self, study: Study, rows: Rows) -> None:
        # The study is not kept: a cycle through `Study.whole` would delay freeing the data.
        self._x, self._y, self._rows = study.x, study.y, rows
        self._reduction = (study.reducer, study.times, study.seed)
        self._gram = study.gram
        self._harmonized = study.confounds if study.harmonize else None
        self.basis: ConfoundBasis | None = None
        self.regressors: Tensor | None = None
        if study.confounds is not None:
            self.basis = ConfoundBasis.fit(study.confounds, rows)
            self.regressors = self.basis.regressors(study.confounds)

    @property
    def x(self) -> Tensor:
        """(n, P): X imputed, free of confounds, and standardised on the training rows."""
        return self._covariates[2]

    @cached_property
    def features(self) -> Tensor:
        """(n, q): Y's features, free of confounds and centred on the training rows, not scaled."""
        reducer, rows = self._reduction[0], self._rows
        if self._gram is None or reducer is None or isinstance(rows, slice):
            return self._target[2]
        # A fold of a streamed Y needs only its scores, and not axes as long as a row.
        scores = principal_scores(adjust_gram(self._gram, rows, None), rows, reducer.n_components)
        return self.adjusted(at_least_one_column(scores)).residuals

    def gram(self) -> Tensor | None:
        """The inner products (n, n) of `features`, where those need not be formed for it."""
        if self._gram is None or self._reduction[0] is not None:
            return None
        return adjust_gram(self._gram, self._rows, self.regressors)

    @property
    def y_adjustment(self) -> Adjustment:
        """What was taken out of the features."""
        return self._target[1]

    @property
    def spreads(self) -> Tensor:
        """(q,): the standard deviations of `features` on the training rows."""
        return self._target[3]

    def adjusted(self, values: Tensor) -> Adjusted:
        """Centre any (n, k) columns and remove the confounds from them, as from the views."""
        return adjust(values, self._rows, self.regressors, self._harmonized)

    def preparation(self, study: Study) -> "Preparation":
        """What was learned, without any row."""
        return Preparation(
            study.x_columns,
            study.y_names,
            study.confound_columns,
            self.basis,
            *self._covariates[:2],
            *self._target[:2],
        )

    @cached_property
    def _covariates(self) -> tuple[Adjustment, Tensor, Tensor]:
        adjustment, residuals, spread = self.adjusted(self._x)
        scale = torch.where(spread > 0, 1 / spread, 0)
        return adjustment, scale, residuals.mul_(scale)

    @cached_property
    def _target(self) -> tuple[FirstStage, Adjustment, Tensor, Tensor]:
        stage, features = FirstStage.fit(self._y, self._rows, *self._reduction, self._gram)
        return stage, *self.adjusted(features)


@dataclass
class Preparation(Saved):
    """Everything between a user's inputs and a model's standardised X and flat features of Y."""

    x_columns: Columns
    y_names: list[str] | None
    confound_columns: Columns | None
    basis: ConfoundBasis | None
    x_adjustment: Adjustment
    x_scale: Tensor
    first_stage: FirstStage
    y_adjustment: Adjustment

    def read_confounds(self, table: Any) -> Confounds | None:
        """New rows' confounds, which are needed exactly if `fit` had some."""
        if (table is None) != (self.confound_columns is None):
            had, remedy = ("with", "pass") if table is None else ("without", "leave out")
            raise InputError(f"The model was fitted {had} confounds; {remedy} confounds= here too.")
        if self.confound_columns is None:
            return None
        confounds = Confounds.read(table, self.confound_columns, self.x_scale.device)
        _warn_of_new_levels(self.confound_columns, table)
        return confounds

    def covariates(self, X: Any, confounds: Confounds | None) -> Tensor:
        """Standardised X (n, P)."""
        values = self.x_columns.encode(X, self.x_scale.device)
        _warn_of_new_levels(self.x_columns, X)
        effects = self._effects(confounds, "X", len(values))
        return self.x_adjustment.remove(values, *effects).mul_(self.x_scale)

    def features(self, y: Any, confounds: Confounds | None) -> Tensor:
        """Flat features (n, q) of Y."""
        y = align_columns(y, self.y_names, "y")
        values = read_target(y, self.x_scale.device, allow_nan=self.first_stage.reducer is not None)
        effects = self._effects(confounds, "y", len(values))
        return self.y_adjustment.remove(self.first_stage.features(values), *effects)

    def restore(self, features: Tensor, confounds: Confounds | None = None) -> Tensor:
        """Y (n, ...) in its own units; at average confounds where none are given.

        `features` is used up.
        """
        effects = self._effects(confounds, "X", len(features))
        return self.first_stage.restore(self.y_adjustment.restore(features, *effects))

    def _effects(
        self, confounds: Confounds | None, name: str, n_rows: int
    ) -> tuple[Tensor | None, Tensor | None]:
        if confounds is None or self.basis is None:
            return None, None
        require_rows("confounds", len(confounds.values), name, n_rows)
        return self.basis.regressors(confounds), confounds.sites


def _warn_of_new_levels(columns: Columns, table: Any) -> None:
    for place, levels in columns.levels.items():
        new = sorted(set(columns.categories(table, place).dropna()) - set(levels))
        if new:
            warnings.warn(
                f"Column {columns.names[place]!r} of {columns.argument} has categories that fit "
                f"never saw, such as {new[0]!r}; they count as the average of the known ones.",
                stacklevel=5,
            )
