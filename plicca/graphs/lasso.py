"""The graph of dependence among several curves of each subject."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from plicca.core.arrays import as_numpy, as_tensor
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.progress import progress
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number
from plicca.graphs.copies import without_copies
from plicca.graphs.edges import edge_table, joined
from plicca.graphs.factors import Factors, from_covariance, from_curves
from plicca.graphs.gaps import refine_nodes
from plicca.graphs.nodes import Nodes, describe_nodes, read_curves, read_sizes, require_room
from plicca.graphs.operator import correlation_matrix
from plicca.graphs.prepared import Prepared, prepare
from plicca.graphs.solved import GraphOperators, GraphPath, strengths
from plicca.graphs.stability import select_stable_size
from plicca.solvers.glasso import GlassoProblem
from plicca.solvers.glasso_admm import admm, distant_gap
from plicca.solvers.glasso_descent import Solution
from plicca.solvers.glasso_path import follow_path, solve_for_edges

_FEWEST_TO_TUNE = 8


class FunctionalGraphicalLasso(Estimator):
    """Which of each subject's curves depend on each other, given all the others.

    Minimises tr(QR) − log det Q + penalty · Σ_{i≠j} ‖Q_ij‖_F, where R is the block correlation
    operator (Waghmare 2023, chapter 4). Nodes i and j are joined where Q_ij is not zero.

    Parameters
    ----------
    penalty : a number, or "auto" for stability selection.
    ridge : a typical node's ridge as a share of its variance; "auto" chooses it from the data.
    n_edges : the number of edges wanted, in place of a penalty.
    balance : the factor by which a node's ridge may differ, so that all keep as many dimensions.
    gaps : "pairwise" takes the projected pairwise covariance as it is; "refine" starts from each
        node's own, and fills the gaps from the rest of the curve.
    n_subsamples : the subsamples of stability selection.
    max_mean_degree : the densest graph that stability selection considers.
    solver : "proximal", or the much slower "admm" as a cross-check.
    tol : the most by which the objective may exceed its minimum.
    max_iter : the most steps for one penalty.

    Attributes
    ----------
    strength_ : (nodes, nodes) Frobenius norms of the blocks of Q.
    adjacency_ : (nodes, nodes) bool, with a false diagonal.
    edge_probabilities_ : (nodes, nodes) the share of subsamples with each edge, where stability
        selection ran, else None.
    capped_ : whether `max_mean_degree`, and not the data, set the number of edges.
    penalty_, ridge_ : the settings used. Given back, they reproduce the fit.
    gap_, n_iter_ : a bound on the objective's excess, and the steps of the last solve.
    correlation_, precision_ : R and Q (points, points), node after node; built on each access.
    node_names_ : the nodes' names, as text.
    """

    def __init__(
        self,
        penalty: float | str = "auto",
        ridge: float | str = "auto",
        *,
        n_edges: int | None = None,
        balance: float = 4.0,
        gaps: str = "refine",
        n_subsamples: int = 20,
        max_mean_degree: float = 8.0,
        solver: str = "proximal",
        tol: float = 1e-5,
        max_iter: int = 2000,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.n_edges = n_edges
        self.balance = balance
        self.gaps = gaps
        self.n_subsamples = n_subsamples
        self.max_mean_degree = max_mean_degree
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        curves: Any,
        y: None = None,
        *,
        times: Any = None,
        gram: Any = None,
        node_names: Any = None,
    ) -> Self:
        """Fit curves (n, nodes, times), or a dict from each node's name to its (n, times).

        Gaps are NaN. Coefficients in an orthonormal basis go in like values on an even grid; for
        another basis, `gram` holds its inner products. `times` and `gram` may be dicts by name.
        """
        self._forget_fit()
        return self._fit(*self._read(curves, times, gram, node_names, self._by_stability))

    def fit_covariance(
        self,
        covariance: Any,
        sizes: Any,
        *,
        n_samples: int | None = None,
        times: Any = None,
        gram: Any = None,
        node_names: Any = None,
    ) -> Self:
        """Fit a covariance (points, points) whose nodes follow each other, with `sizes` points.

        It needs a `penalty` or `n_edges`, and `n_samples` unless the `ridge` is given.
        """
        self._forget_fit()
        self._check_settings()
        check_number("n_samples", n_samples, minimum=_FEWEST_TO_TUNE, integer=True, also=[None])
        if self._by_stability:
            raise InputError("Stability selection needs the curves; give a penalty or n_edges.")
        if self.ridge == "auto" and n_samples is None:
            raise InputError("ridge='auto' needs the number of curves; give n_samples or a ridge.")
        matrix = as_tensor(covariance, "covariance", self._device)
        listed = read_sizes(sizes, len(matrix) if matrix.ndim else 0)
        nodes = describe_nodes(listed, node_names, times, gram, self._device)
        require_room(listed, len(matrix), self._device)
        return self._fit(from_covariance(matrix, n_samples), nodes)

    def path(
        self,
        curves: Any,
        penalties: Any = 10,
        *,
        density: float = 0.3,
        times: Any = None,
        gram: Any = None,
        node_names: Any = None,
    ) -> GraphPath:
        """The graphs at a list of `penalties`, each started from the last; the model is unchanged.

        A whole number asks for that many, from no edge to about `density` of all pairs.
        """
        check_number("density", density, maximum=1)
        if np.ndim(penalties) == 0:
            check_number("penalties", penalties, minimum=2, integer=True)
        else:
            penalties = as_tensor(penalties, "penalties", self._device).flatten().tolist()
            for penalty in penalties or [None]:
                check_number("penalties", penalty)
        factors, nodes = self._read(curves, times, gram, node_names, False)
        prepared = prepare(factors, nodes, self.ridge, self.balance)
        sizes, steps = nodes.sizes, []
        total = penalties if np.ndim(penalties) == 0 else len(penalties)
        problem = self._problem(prepared)
        with progress("Following the path", total, self.verbose) as advance:
            for solution, entries in follow_path(problem, penalties, density):  # noqa: B007
                self._warn_if_short(problem, solution)
                steps.append((solution.penalty, as_numpy(strengths(solution, sizes)), solution.gap))
                advance()
        used, norms, gaps = (np.array(column) for column in zip(*steps, strict=True))
        return GraphPath(
            used, norms, joined(norms), gaps, as_numpy(entries), prepared.ridge, nodes.names
        )

    def edges(self) -> pd.DataFrame:
        """The edges, strongest first: `first`, `second`, `strength`, and `probability` if known."""
        return edge_table(self)

    @property
    def correlation_(self) -> np.ndarray:
        return self._operators_.correlation().cpu().numpy()

    @property
    def precision_(self) -> np.ndarray:
        return self._operators_.precision().cpu().numpy()

    @property
    def _by_stability(self) -> bool:
        return self.penalty == "auto" and self.n_edges is None

    def _check_settings(self) -> None:
        check_number("penalty", self.penalty, also=["auto"])
        check_number("ridge", self.ridge, also=["auto"])
        check_number("n_edges", self.n_edges, integer=True, also=[None])
        check_number("balance", self.balance, minimum=1)
        check_number("n_subsamples", self.n_subsamples, minimum=2, integer=True)
        check_number("max_mean_degree", self.max_mean_degree)
        check_choice("gaps", self.gaps, ("refine", "pairwise"))
        check_choice("solver", self.solver, ("proximal", "admm"))
        check_number("tol", self.tol)
        check_number("max_iter", self.max_iter, minimum=1, integer=True)
        if self.penalty != "auto" and self.n_edges is not None:
            raise InputError("Both penalty and n_edges are given; leave out one of them.")

    def _read(
        self, curves: Any, times: Any, gram: Any, names: Any, subsampled: bool
    ) -> tuple[Factors, Nodes]:
        self._check_settings()
        if isinstance(curves, Mapping) and names is not None:
            raise InputError("The keys of curves already name the nodes; leave out node_names.")
        values, sizes, keys = read_curves(curves, self._device)
        nodes = describe_nodes(sizes, keys or names, times, gram, self._device)
        values = without_copies(values, stacklevel=3)
        fewest = _FEWEST_TO_TUNE if subsampled or self.ridge == "auto" else 2
        if len(values) < fewest:
            raise InputError(
                f"Too few curves: there are {len(values)} at each node, and these settings need "
                f"{fewest}; give more subjects, along the first axis of curves."
            )
        require_room(sizes, len(values), self._device)
        if self.gaps == "refine" and values.isnan().any():
            return refine_nodes(values, sizes, nodes.names), nodes
        return from_curves(values), nodes

    def _problem(self, prepared: Prepared) -> GlassoProblem:
        return GlassoProblem(correlation_matrix(prepared.whitened), self.tol, self.max_iter)

    def _fit(self, factors: Factors, nodes: Nodes) -> Self:
        n_edges, probabilities, n_pairs = self.n_edges, None, math.comb(len(nodes.sizes), 2)
        if n_edges is not None and n_edges > n_pairs:
            raise InputError(f"n_edges is {n_edges}, but there are only {n_pairs} pairs of nodes.")
        rng = make_rng(self.random_state)
        prepared = prepare(factors, nodes, self.ridge, self.balance)
        capped = False
        if self._by_stability:
            n_edges, probabilities, capped = select_stable_size(
                prepared, self.balance, self.max_mean_degree, self.n_subsamples, rng, self.verbose
            )
        with progress("Solving", 1, self.verbose):
            problem = self._problem(prepared)
            solution = self._solve(problem, n_edges)
        self._warn_if_short(problem, solution)
        if self.n_edges not in (None, solution.n_edges):
            warnings.warn(
                f"No penalty gives exactly {self.n_edges} edges, because edges tie or nodes are "
                f"flat; the graph has {solution.n_edges}.",
                stacklevel=3,
            )
        if capped:
            warnings.warn(
                f"The cap max_mean_degree={self.max_mean_degree:g}, not the data, set the number "
                f"of edges ({solution.n_edges}): the data support more. Compare groups by which "
                "edges they have, not by how many, or raise max_mean_degree.",
                stacklevel=3,
            )
        self.capped_ = capped
        self.strength_ = as_numpy(strengths(solution, nodes.sizes))
        self.adjacency_ = joined(self.strength_)
        self.edge_probabilities_ = None if probabilities is None else as_numpy(probabilities)
        self.penalty_, self.ridge_ = solution.penalty, prepared.ridge
        self.gap_, self.n_iter_ = solution.gap, solution.n_iter
        self.node_names_, self.n_samples_ = nodes.names, factors.n_samples
        self._operators_ = GraphOperators.of(
            nodes.sizes, prepared.operator.bases, prepared.whitened, solution.precision
        )
        return self

    def _solve(self, problem: GlassoProblem, n_edges: int | None) -> Solution:
        if n_edges is None:
            penalty = float(self.penalty)
            if self.solver == "proximal":
                return problem.solve(penalty)
        else:
            solution = solve_for_edges(problem, n_edges)[0]
            if self.solver == "proximal":
                return solution
            penalty = solution.penalty
        return admm(problem.correlation, penalty, self.tol, self.max_iter)

    def _warn_if_short(self, problem: GlassoProblem, solution: Solution) -> None:
        if math.isinf(solution.gap):
            solution.gap = distant_gap(problem.correlation, solution)
        if solution.gap > self.tol:
            warnings.warn(
                f"The graphical lasso stopped after {solution.n_iter} steps at penalty "
                f"{solution.penalty:.4g}, with an optimality gap of at most {solution.gap:.2g} "
                f"(tol={self.tol:g}); raise max_iter, the penalty or the ridge.",
                ConvergenceWarning,
                stacklevel=4,
            )
