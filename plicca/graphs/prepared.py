"""The lasso's curves as a whitened correlation operator, at a given or a chosen ridge."""

from dataclasses import dataclass

from torch import Tensor

from plicca.graphs.chance import choose_ridge
from plicca.graphs.factors import Factors
from plicca.graphs.nodes import Nodes, require_room
from plicca.graphs.operator import BlockOperator


@dataclass
class Prepared:
    """The graph comes from `operator`, `whitened` at `ridge`; settings are chosen on `tuning`."""

    operator: BlockOperator
    tuning: BlockOperator
    ridge: float
    whitened: Tensor


def prepare(factors: Factors, nodes: Nodes, ridge: float | str, balance: float) -> Prepared:
    """Decompose each node's covariance and whiten it. `ridge` is a number or "auto"."""
    tuning = operator = BlockOperator.of(nodes.blocks(factors.estimate))
    if factors.rows is not factors.estimate:
        require_room(nodes.sizes, len(factors.estimate), factors.estimate.device)
        tuning = BlockOperator.of(nodes.blocks(factors.rows))
    if ridge == "auto" and factors.n_samples is not None:
        ridge = choose_ridge(tuning, factors.n_samples, balance)
    ridge = float(ridge)
    whitened = operator.whitened(operator.ridges(ridge, balance))
    return Prepared(operator, tuning, ridge, whitened)
