"""Warm-started moves along the penalty of the block graphical lasso."""

from collections.abc import Iterator

import torch
from torch import Tensor

from plicca.solvers.glasso import GlassoProblem
from plicca.solvers.glasso_descent import Solution


def crossings(earlier: Solution, later: Solution) -> Tensor:
    """The penalty (p, p) at which each pair would become an edge, were its pull linear."""
    if earlier.penalty == later.penalty:
        return later.pull
    slope = (earlier.pull - later.pull) / (earlier.penalty - later.penalty)
    # A pull that falls nearly as fast as the penalty gives no usable crossing.
    return later.penalty + (later.pull - later.penalty) / (1 - slope).clamp_min(0.1)


def solve_for_edges(
    problem: GlassoProblem, n_edges: int, slack: float = 0.0, max_solves: int = 40
) -> tuple[Solution, Tensor]:
    """A solution with `n_edges` edges, give or take the share `slack`, and its `crossings`.

    Where edges tie, or too few pairs are correlated, it is the nearest one with fewer edges.
    """
    latest = sparser = problem.empty()
    n_edges = min(n_edges, int((problem.norms > 0).sum()) // 2)
    entries, too_low = problem.norms, 0.0
    for attempt in range(max_solves):
        if abs(latest.n_edges - n_edges) <= slack * n_edges:
            return latest, entries
        if sparser.penalty - too_low < 1e-7 * sparser.penalty:
            break
        penalty = _penalty_for(entries, n_edges)
        # Every third late attempt bisects, so that poor guesses cannot stall the search.
        if not too_low < penalty < sparser.penalty or (attempt > 5 and attempt % 3 == 0):
            # Halving the penalty could give a complete graph, which is slow; so creep at first.
            creep = sparser.penalty * (1 - 1e-4 * 2**attempt)
            penalty = max((too_low + sparser.penalty) / 2, creep)
        earlier, latest = latest, problem.solve(penalty, latest)
        entries = crossings(earlier, latest)
        if latest.n_edges > n_edges:
            too_low = penalty
        else:
            sparser = latest
    return sparser, entries


def follow_path(
    problem: GlassoProblem, penalties: int | list[float], density: float
) -> Iterator[tuple[Solution, Tensor]]:
    """Solutions at falling `penalties`, each with the pairs' entry penalties (p, p) so far.

    A count of penalties spaces them so that the edges grow quadratically to about `density`.
    """
    latest = problem.empty()
    forecast = entries = problem.norms
    entered = torch.zeros_like(entries, dtype=torch.bool)
    n_pairs = int((problem.norms > 0).sum()) // 2
    listed = sorted(penalties, reverse=True) if isinstance(penalties, list) else None
    count = len(penalties) if isinstance(penalties, list) else penalties
    for step in range(count):
        if listed is not None:
            penalty = listed[step]
        elif step == 0 or n_pairs == 0:
            penalty = latest.penalty
        else:
            wanted = max(1, round(density * n_pairs * (step / (count - 1)) ** 2))
            guess = _penalty_for(forecast, wanted)
            penalty = min(max(guess, latest.penalty / 4), latest.penalty * (1 - 1e-4))
        earlier, latest = latest, problem.solve(penalty, latest)
        forecast = crossings(earlier, latest)
        edges = latest.pull > penalty
        fresh = torch.where(edges, forecast.clamp_max(earlier.penalty), latest.pull)
        entries, entered = torch.where(entered, entries, fresh), entered | edges
        yield latest, entries


def _penalty_for(entries: Tensor, n_edges: int) -> float:
    """Halfway between the entry of the last edge wanted and that of the next."""
    return float(entries.triu(1).flatten().topk(n_edges + 1).values[-2:].clamp_min(0).mean())
