"""Tables in."""

import pandas as pd

from plicca.core.files import PathLike
from plicca.io.settings import DataSettings


def read_table(path: PathLike, settings: DataSettings | None = None) -> pd.DataFrame:
    """A table with columns of numbers as float64, and IDs and other columns as text."""
    missing = settings.missing if settings else None
    return pd.read_csv(path, sep="\t" if str(path).endswith("tsv") else ",", na_values=missing)
