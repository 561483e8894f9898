"""The graph of dependence among the parts of one curve or image."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor

from plicca.core.arrays import as_numpy, as_tensor, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.grids import times_of
from plicca.core.progress import progress
from plicca.core.random import RandomState
from plicca.core.settings import check_choice, check_number
from plicca.graphs.amplitudes import even_amplitudes, shrink
from plicca.graphs.copies import without_copies
from plicca.graphs.edges import edge_table, joined
from plicca.graphs.factors import Factors, from_covariance, from_curves
from plicca.graphs.gaps import pairwise_error, refine
from plicca.graphs.memory import require_memory
from plicca.graphs.operator import BlockOperator, split_blocks
from plicca.graphs.partitions import Partition, make_partition
from plicca.graphs.precision import choose_ridge, choose_threshold, precision_norms

# The factor, its decomposition and their working copies.
_BYTES_PER_VALUE = 96


class ContinuousGraphicalModel(Estimator):
    """Which parts of a curve or an image depend on each other, given all the rest.

    The domain is cut into cells, and two cells are joined where their block of the inverse
    correlation operator is large (Waghmare 2023, chapter 3).

    Parameters
    ----------
    n_cells : the number of equal cells; for images also a pair (down, across).
    cells : any other partition, as the number of each point's cell, or −1 for none.
    ridge : a typical cell's ridge as a share of its variance; "auto" is cross-validated.
    threshold : the strength above which cells are joined; "auto" finds one above chance.
    balance : the factor by which a cell's ridge may differ, so that all keep as many dimensions.
    gaps : "pairwise" takes the projected pairwise covariance as it is; "refine" improves it by EM.

    Attributes
    ----------
    strength_ : (cells, cells) operator norms of the precision's blocks, each scaled by its two
        diagonal blocks into a partial correlation between 0 and 1.
    precision_norms_ : the same norms before scaling.
    adjacency_ : (cells, cells) bool, with a false diagonal.
    ridge_, threshold_ : the settings used.
    chance_ : the strength that sampling noise alone may reach.
    cells_ : the cell of each point, in the grid's shape.
    boundaries_ : (cells + 1,) where the cells are equal intervals, else None.
    node_names_ : a name for each cell.
    """

    def __init__(
        self,
        n_cells: int | tuple[int, int] = 20,
        *,
        cells: Any = None,
        ridge: float | str = "auto",
        threshold: float | str = "auto",
        balance: float = 100.0,
        gaps: str = "refine",
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.n_cells = n_cells
        self.cells = cells
        self.ridge = ridge
        self.threshold = threshold
        self.balance = balance
        self.gaps = gaps
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, curves: Any, y: None = None, *, times: Any = None) -> Self:
        """Fit curves (n, times) or images (n, h, w), with NaN in their gaps.

        `times` default to a frame's column labels if those are numbers or dates, else to [0, 1].
        For images, they are a pair: the places of the rows, and of the columns.
        """
        self._start()
        shape = tuple(getattr(curves, "shape", ()))
        problem, remedy = f"curves of shape {shape}", "use a coarser grid"
        require_memory(_BYTES_PER_VALUE * math.prod(shape), self._device, problem, remedy)
        values = as_tensor(curves, "curves", self._device)
        if values.ndim not in (2, 3) or not values.numel():
            raise InputError(
                f"curves has shape {tuple(values.shape)}; give (n, times), or (n, h, w) for images."
            )
        require_finite(values, "curves", allow_nan=True)
        grid, points = tuple(values.shape[1:]), without_copies(values.flatten(1), stacklevel=2)
        partition = self._partition(grid, times_of(curves, times), len(points), len(points))
        inside = partition.labels.flatten() >= 0
        points = points.masked_fill(~inside, 0)
        factors = self._factors(points)
        least_ridge = pairwise_error(factors) if self.gaps == "pairwise" else 0.0
        if uneven := even_amplitudes(factors.rows, least_ridge):
            points = shrink(points, uneven[0])
            factors = replace(self._factors(points), kurtosis=uneven[1])
        self._fit(factors, partition, points.nanmean(0).nan_to_num())
        if isinstance(curves, pd.DataFrame):
            self.feature_names_in_ = np.array([str(name) for name in curves], dtype=object)
        return self

    def fit_covariance(
        self, covariance: Any, *, n_samples: int | None = None, times: Any = None
    ) -> Self:
        """Fit a covariance (times, times), or (h, w, h, w) for images.

        `n_samples` is the number of curves behind it. Without it, the covariance is taken as exact.
        """
        self._start()
        check_number("n_samples", n_samples, minimum=2, integer=True, also=[None])
        matrix = as_tensor(covariance, "covariance", self._device)
        shape = tuple(matrix.shape[: matrix.ndim // 2])
        if matrix.ndim not in (2, 4) or matrix.shape != shape * 2 or not matrix.numel():
            raise InputError(
                f"covariance has shape {tuple(matrix.shape)}; give (times, times), or (h, w, h, w)."
            )
        n_points = math.prod(shape)
        partition = self._partition(shape, times, n_samples, n_points)
        factors = from_covariance(matrix.reshape(n_points, n_points), n_samples)
        self._fit(factors, partition, matrix.new_zeros(n_points))
        return self

    def fit_resolutions(
        self, curves: Any, n_cells: Iterable[Any] = (10, 20, 40), *, times: Any = None
    ) -> list[Self]:
        """A fitted copy of this model for each number of cells, for `plots.plot_resolutions`."""
        models = [clone(self).set_params(n_cells=count, cells=None) for count in n_cells]
        return [model.fit(curves, times=times) for model in models]

    def edges(self) -> pd.DataFrame:
        """The edges, strongest first: the columns are `first`, `second` and `strength`."""
        return edge_table(self)

    def _start(self) -> None:
        self._forget_fit()
        check_number("ridge", self.ridge, minimum=1e-14, also=["auto"])
        check_number("threshold", self.threshold, also=["auto"])
        check_choice("gaps", self.gaps, ("refine", "pairwise"))
        check_number("balance", self.balance, minimum=1)

    def _factors(self, points: Tensor) -> Factors:
        factors = from_curves(points)
        if factors.share_seen < 1 and self.gaps == "refine":
            return refine(points, factors)
        return factors

    def _partition(
        self, shape: tuple[int, ...], times: Any, n_samples: int | None, n_rows: int
    ) -> Partition:
        partition = make_partition(shape, times, self.n_cells, self.cells, self._device)
        n_cells = partition.n_cells
        if n_samples is not None and n_samples <= max(n_cells, 3):
            fewer = f", or use at most {n_samples - 1} cells" if n_samples > 3 else ""
            raise InputError(
                f"Too few curves for this resolution: {n_samples} curves cannot tell {n_cells} "
                f"cells apart; give more than {max(n_cells, 3)} curves{fewer} (n_cells)."
            )
        size = int(torch.bincount(partition.labels[partition.labels >= 0]).max())
        needed = _BYTES_PER_VALUE * n_cells * size * n_rows + 64 * n_cells**2
        problem = f"{n_rows:,} curves in {n_cells:,} cells of up to {size:,} points"
        require_memory(needed, self._device, problem, "use a coarser grid")
        return partition

    def _fit(self, factors: Factors, partition: Partition, mean: Tensor) -> None:
        labels, weights = partition.labels.flatten(), partition.weights.flatten()
        gap_error, factors = pairwise_error(factors), factors.reduced()
        # A sum may have been fixed with or without quadrature weights.
        level = _lost_level(
            factors.rows, mean, [(labels >= 0).to(weights), weights * (labels >= 0)]
        )

        def operator_of(factor: Tensor) -> BlockOperator:
            weighted = torch.cat([factor, level]) * weights.sqrt()
            return BlockOperator.of(split_blocks(weighted, labels, partition.n_cells))

        with progress("Inverting the correlation", 2, self.verbose) as advance:
            operator = operator_of(factors.estimate)
            if self.ridge == "auto":
                tuning = operator if factors.rows is factors.estimate else operator_of(factors.rows)
                ridge = choose_ridge(tuning, factors.n_samples, self.balance)
                if self.gaps == "pairwise":
                    ridge = max(ridge, gap_error * partition.n_cells / len(labels))
            else:
                ridge = float(self.ridge)
            advance()
            norms = precision_norms(operator, operator.ridges(ridge, self.balance), factors)
        self.ridge_, self.chance_ = ridge, norms.chance
        automatic = self.threshold == "auto"
        self.threshold_ = choose_threshold(norms) if automatic else float(self.threshold)
        self.strength_, self.precision_norms_ = as_numpy(norms.scaled), as_numpy(norms.raw)
        self.adjacency_ = joined(self.strength_, self.threshold_)
        self.cells_ = as_numpy(partition.labels)
        self.boundaries_ = None if partition.boundaries is None else as_numpy(partition.boundaries)
        self.node_names_ = _cell_names(partition.n_cells, self.boundaries_)
        self.n_samples_ = factors.n_samples
        if norms.chance > 0.75:
            warnings.warn(
                f"Too few curves for this resolution: with {factors.n_samples} curves, chance "
                f"alone gives strengths of {min(norms.chance, 1):.2f} out of 1, so edges will be "
                "missed; use more curves, fewer cells or a larger ridge.",
                stacklevel=3,
            )


def _lost_level(factor: Tensor, mean: Tensor, sums: list[Tensor]) -> Tensor:
    """A row (1, points) that gives normalised curves their free level back, else (0, points).

    Where every curve has the same sum, any two cells determine each other given the rest.
    """
    for weights in sums:
        terms = factor * weights
        if terms.sum(1).norm() < 0.02 * terms.norm():
            # Dividing by the sum took away a multiple of the mean; subtracting it, a constant.
            divided = (mean @ weights).abs() > terms.norm()
            level = (mean if divided else torch.ones_like(mean)) * (terms != 0).any(0)
            return (level * (terms.norm() / (level * weights).norm()))[None]
    return factor[:0]


def _cell_names(n_cells: int, boundaries: np.ndarray | None) -> np.ndarray:
    if boundaries is None:
        return np.array([f"cell {cell}" for cell in range(n_cells)], dtype=object)
    places = max(0, 1 - int(np.floor(np.log10(boundaries[1] - boundaries[0]))))
    ends = [f"{end:z.{places}f}" for end in boundaries]
    return np.array([f"{ends[cell]} to {ends[cell + 1]}" for cell in range(n_cells)], dtype=object)
