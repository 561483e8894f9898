"""Values so far out that they are all a fit would see, such as codes for missing data."""

import warnings

import torch
from torch import Tensor

from plicca.cca.tables import Columns

# Up to this many rows are wild if each has this many times the sum of squares of all the rest.
_MOST_WILD, _RATIO = 5, 9.0
# They must also lie this many times as far out as the next row, which a mere long tail seldom does.
_GAP = 10.0
# The rest must have this many rows off the centre, or the column is merely rare.
_FEWEST_OTHERS = 15
# No column with less of its sum of squares in one row can hold a wild value.
_SUSPECT_SHARE = 0.1
_DISTANT = 4.0
_ROWS_FOR_CENTRE = 11
_VALUES_AT_ONCE = 2**18

# Every warning here says this, so that refits, whose rows are numbered anew, can drop it.
WILD_PHRASE = "far outside the rest"


def warn_of_wild_covariates(x: Tensor, standardised: Tensor, columns: Columns) -> None:
    """Name a wild value of the encoded table `x` (n, P). `standardised` finds the suspects."""
    limit = (_SUSPECT_SHARE * len(x)) ** 0.5
    if largest_size(standardised) <= limit:
        return
    suspects = (standardised.amax(0).maximum(-standardised.amin(0)) > limit).nonzero()[:, 0]
    values = x[:, suspects]
    squares = (values - values.nanmedian(0).values).nan_to_num_().square_()
    counts = _count_wild(squares)
    if bool(counts.any()):
        first = int(counts.nonzero()[0])
        row, name = int(squares[:, first].argmax()), columns.membership[int(suspects[first])]
        warnings.warn(
            f"X has {float(values[row, first]):g} at row {row}, column {columns.names[name]!r}, "
            f"{WILD_PHRASE}{_others(int(counts.sum()), 'values')}, so the fit sees little else of "
            "that column. Set it to NaN if it is an error or a code, or transform the column.",
            stacklevel=5,
        )


def has_distant_row(features: Tensor) -> bool:
    """Whether some row of centred `features` (n, q) is several times as long as the usual one."""
    lengths = torch.linalg.vector_norm(features, dim=1)
    return bool(lengths.max() > _DISTANT * lengths.median())


def warn_of_wild_target(y: Tensor, names: list[str] | None) -> None:
    """Name a row of `y` (n, ...) that holds nearly all of its sum of squares."""
    flat = y.reshape(len(y), -1)
    sample = flat[:: max(len(y) // _ROWS_FOR_CENTRE, 1)][:_ROWS_FOR_CENTRE]
    blocks = flat.split(_VALUES_AT_ONCE // flat.shape[1] + 1)
    centre = sample.nanmedian(0).values
    squares = torch.cat([(block - centre).square_().nansum(1) for block in blocks])
    count = int(_count_wild(squares[:, None]))
    if count:
        row = int(squares.argmax())
        place = int((flat[row] - centre).abs().nan_to_num().argmax())
        column = repr(names[place]) if names else place
        warnings.warn(
            f"Row {row} of y is {WILD_PHRASE}{_others(count, 'rows')}, most of all with "
            f"{float(flat[row, place]):g} in column {column}, so it distorts the fit and the "
            "held-out correlations. Correct or drop it, or transform y.",
            stacklevel=5,
        )


def largest_size(values: Tensor) -> float:
    """The largest absolute value, in one pass and with no copy."""
    lowest, highest = values.aminmax()
    return float(highest.maximum(-lowest))


def _count_wild(squares: Tensor) -> Tensor:
    """The number of wild rows (k,) in each column of squared distances from the centre (n, k)."""
    largest, rows = squares.double().topk(_MOST_WILD + 1, 0)
    ordered = largest.flip(0)
    top, rest = ordered[1:], squares.double().scatter(0, rows, 0).sum(0) + ordered.cumsum(0)[:-1]
    counts = torch.arange(_MOST_WILD, 0, -1, device=squares.device)[:, None]
    wild = (top > _RATIO * rest) & (top > _GAP**2 * ordered[:-1])
    wild &= (squares > 0).sum(0) - counts >= _FEWEST_OTHERS
    return (counts * wild).amax(0)


def _others(count: int, things: str) -> str:
    return f" (one of {count} such {things})" if count > 1 else ""
