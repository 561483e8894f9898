"""Proximal gradient descent for a group lasso, as a torch optimizer."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from plicca.core.errors import InputError
from plicca.solvers.shrinkage import shrink_groups


class ProximalGradient(torch.optim.Optimizer):
    """Minimises loss(B) + penalty · Σ‖bⱼ‖ over the rows bⱼ of each parameter (..., p, d).

    A step is a plain gradient step of size `lr` followed by the group shrinkage, so rows become
    exactly zero and the fixed points are exactly the solutions. It converges for `lr` up to the
    inverse of the loss's largest curvature. `lr` and `penalty` are numbers, or tensors that
    broadcast to (..., p, 1). `membership` (p,) joins rows into larger groups.

    >>> rows = torch.zeros(2, 2, requires_grad=True)
    >>> optimizer = ProximalGradient([rows], lr=1.0, penalty=1.0)
    >>> ((rows - torch.tensor([[4.0, 0.0], [0.5, 0.5]])).square().sum() / 2).backward()
    >>> optimizer.step()
    >>> rows.tolist()
    [[3.0, 0.0], [0.0, 0.0]]
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor,
        penalty: float | Tensor = 0.0,
        membership: Tensor | None = None,
    ) -> None:
        for name, value in (("lr", lr), ("penalty", penalty)):
            if float(value.min() if isinstance(value, Tensor) else value) < 0:
                raise InputError(f"{name} must not be negative.")
        super().__init__(params, {"lr": lr, "penalty": penalty, "membership": membership})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. `closure`, if given, computes the loss and its gradient first."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for rows in group["params"]:
                if rows.grad is not None:
                    moved = rows - group["lr"] * rows.grad
                    threshold = group["lr"] * group["penalty"]
                    rows.copy_(shrink_groups(moved, threshold, group["membership"]))
        return loss
