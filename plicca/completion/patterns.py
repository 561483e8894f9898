"""The cliques of a pattern of known entries, in an order in which they can be completed."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from plicca.completion.domain import intervals_of
from plicca.core.errors import InputError


@dataclass
class Step:
    """A clique: the new points `start` to `stop`, and the earlier points that it shares."""

    shared: np.ndarray
    start: int
    stop: int

    @property
    def clique(self) -> np.ndarray:
        """The shared points, then the new ones."""
        return np.concatenate([self.shared, np.arange(self.start, self.stop)])

    @property
    def behind(self) -> np.ndarray:
        """The earlier points whose covariance with the new ones is unknown."""
        return np.delete(np.arange(self.start), self.shared)


@dataclass
class Pattern:
    """A chordal pattern: a serrated one by `first`, any other by an `order` and its steps."""

    first: np.ndarray | None = None
    order: np.ndarray | None = None
    tree: list[Step] | None = None

    @property
    def steps(self) -> list[Step]:
        """The cliques, with the points numbered by their place in `order`."""
        return (self.tree or []) if self.first is None else serrated_steps(self.first)

    def original(self, points: np.ndarray) -> np.ndarray:
        """The rows of the user's matrix that these points are."""
        return points if self.order is None else self.order[points]


def serrated_steps(first: np.ndarray) -> list[Step]:
    """The intervals of a serrated domain, from left to right."""
    intervals = intervals_of(first)
    starts = [0, *(stop for _, stop in intervals[:-1])]
    return [
        Step(np.arange(left, start), start, stop)
        for (left, stop), start in zip(intervals, starts, strict=True)
    ]


def find_pattern(known: np.ndarray) -> Pattern:
    """The pattern of a (p, p) mask with a true diagonal. It must be symmetric and chordal."""
    first = known.argmax(1)
    index = np.arange(len(known))
    if (np.diff(first) >= 0).all():
        stops = np.searchsorted(first, index, side="right")
        small = index.astype(np.min_scalar_type(len(known)))
        inside = (small >= small[first, None]) & (small <= small[stops - 1, None])
        if np.array_equal(known, inside):
            return Pattern(first=first)
    if not np.array_equal(known, known.T):
        row, column = np.argwhere(known & ~known.T)[0]
        raise InputError(
            f"partial gives entry ({row}, {column}) but not ({column}, {row}); give both."
        )
    order = _most_linked_first(known)
    return Pattern(order=order, tree=_junction_steps(known[order][:, order], order))


def _most_linked_first(known: np.ndarray) -> np.ndarray:
    """Maximum cardinality search."""
    links, order = np.zeros(len(known)), np.empty(len(known), dtype=np.int64)
    for place in range(len(known)):
        order[place] = point = links.argmax()
        links += known[point]
        links[point] = -np.inf
    return order


def _junction_steps(known: np.ndarray, order: np.ndarray) -> list[Step]:
    steps: list[Step] = []
    size = -1
    for point in range(len(known)):
        earlier = np.flatnonzero(known[point, :point])
        if len(earlier) and not known[earlier[-1], earlier].all():
            cycle = order[_chordless_cycle(known[: point + 1, : point + 1])].tolist()
            raise InputError(
                f"The known entries of partial are not chordal: rows "
                f"{' - '.join(map(str, [*cycle, cycle[0]]))} form a cycle with no chord; "
                "give an entry across it, or set one of its entries to NaN."
            )
        if len(earlier) == size and earlier[-1] == point - 1:
            steps[-1].stop += 1
        else:
            steps.append(Step(earlier, point, point + 1))
        size = len(earlier) + 1
    return steps


def _chordless_cycle(known: np.ndarray) -> list[int]:
    """A cycle without a chord through the last point, which alone spoils the pattern."""
    near, far = np.flatnonzero(known[-1, :-1]), np.flatnonzero(~known[-1])
    _, labels = connected_components(csr_array(known[np.ix_(far, far)]), directed=False)
    for label in np.unique(labels):
        island = far[labels == label]
        shore = near[known[np.ix_(near, island)].any(1)]
        strangers = np.argwhere(~known[np.ix_(shore, shore)])
        if len(strangers):
            points = np.r_[shore[strangers[0]], island]
            _, previous = breadth_first_order(csr_array(known[np.ix_(points, points)]), 0)
            path = [1]
            while path[-1] != 0:
                path.append(previous[path[-1]])
            return [len(known) - 1, *points[path]]
    raise AssertionError("A pattern that is not chordal has a cycle without a chord.")
