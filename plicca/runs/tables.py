"""The tables of a canonical model's results."""

from typing import Any

import numpy as np
import pandas as pd

from plicca.cca.tables import Columns


def numbered_columns(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `values` (rows, k), as `name` with _1, _2 and so on."""
    return {f"{name}_{mode}": column for mode, column in enumerate(np.asarray(values).T, 1)}


def scores(ids: list[str], x_scores: Any, y_scores: Any) -> pd.DataFrame:
    """Each subject's scores on either side, where that side was given."""
    sides = {"x_score": x_scores, "y_score": y_scores}
    columns: dict[str, Any] = {"id": ids}
    for name, values in sides.items():
        columns |= {} if values is None else numbered_columns(name, values)
    return pd.DataFrame(columns)


def weights(model: Any, covariates: pd.DataFrame, resamples: Any) -> pd.DataFrame:
    """A row for each covariate, or for each level of a categorical one."""
    owner = Columns.of(covariates, "X").membership
    columns = {
        "variable": list(model.x_names_),
        "column": covariates.columns[owner],
        "selected": model.selected_[owner],
    }
    if resamples is not None:
        columns["selection_frequency"] = resamples.selection_frequency[owner]
    for name in ("weight", "loading"):
        columns |= numbered_columns(name, getattr(model, f"x_{name}s_"))
        if resamples is not None:
            interval = getattr(resamples, f"x_{name}s_interval")
            columns |= numbered_columns(f"{name}_low", interval[..., 0])
            columns |= numbered_columns(f"{name}_high", interval[..., 1])
    return pd.DataFrame(columns)


def modes(metrics: dict[str, Any]) -> pd.DataFrame:
    """A row for each mode sought."""
    low, high = np.asarray(metrics["cv_intervals"]).T
    columns = {
        "mode": np.arange(len(low)) + 1,
        "correlation": metrics["correlations"],
        "correlation_low": low,
        "correlation_high": high,
        "p_value": metrics["p_values"],
        "test_correlation": metrics.get("test_correlations"),
        "linear_correlation": metrics["linear_correlations"],
        "in_sample_correlation": metrics["in_sample_correlations"],
    }
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


def learning_curve(curve: Any) -> pd.DataFrame:
    """A row for each number of training rows."""
    correlations = numbered_columns("correlation", curve.correlations)
    errors = numbered_columns("standard_error", curve.standard_errors)
    return pd.DataFrame({"n_training": curve.sizes, **correlations, **errors})
