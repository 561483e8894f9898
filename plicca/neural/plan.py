"""What is tried in training, and for how long."""

from dataclasses import dataclass
from typing import NamedTuple

# A tenth less error in Y is worth 0.005 of correlation in each mode.
WORTH_OF_ERROR = 0.05


class Setting(NamedTuple):
    """One way to train. Without `modes_train`, the modes stay put while the rest learns."""

    regression_weight: float
    noise: float
    modes_train: bool = True


@dataclass(frozen=True)
class Plan:
    """`voters` lists for each fold the folds that may judge it.

    `started` says whether the encoder adds to a closed-form start, `from_scratch` whether some
    network has none, and `row_size` is about how
    many values one member computes for one row.
    """

    settings: list[Setting]
    voters: list[list[int]]
    started: bool
    beta: float
    learning_rate: float
    batch_size: int
    steps_per_check: int
    most_checks: int
    from_scratch: bool
    row_size: int
    seed: int
