"""The edges of a graph: as a mask, a count and a table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted


def joined(strengths: np.ndarray, threshold: float = 0.0) -> np.ndarray:
    """Where `strengths` (..., p, p) exceed `threshold`, off the diagonal."""
    return (strengths > threshold) & ~np.eye(strengths.shape[-1], dtype=bool)


def count_edges(model: Any) -> int:
    """The number of edges of a fitted model."""
    return int(model.adjacency_.sum()) // 2


def edge_table(model: Any) -> pd.DataFrame:
    """One row for each edge, strongest first, with its probability where the model has one."""
    check_is_fitted(model)
    pairs = np.nonzero(np.triu(model.adjacency_))
    first, second = (model.node_names_[nodes] for nodes in pairs)
    table = pd.DataFrame({"first": first, "second": second, "strength": model.strength_[pairs]})
    if getattr(model, "edge_probabilities_", None) is not None:
        table["probability"] = model.edge_probabilities_[pairs]
    return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)
