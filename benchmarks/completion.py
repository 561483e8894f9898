"""Covariance completion: `python -m benchmarks.completion [accuracy|speed]`."""

import sys

import chompack
import cvxopt
import numpy as np

from benchmarks.common import print_table, timed
from plicca import CovarianceCompletion, Curves, complete
from plicca.datasets import make_fragments

SIZE = 2000


def patterns():
    index = np.arange(SIZE)
    yield "band of width 200", abs(index[:, None] - index) <= 200
    inside = np.array([(index >= start) & (index < start + 600) for start in range(0, 1401, 100)])
    yield "15 intervals of 600", inside.T @ inside


def as_chordal(partial):
    rows, columns = np.nonzero(np.tril(~np.isnan(partial)))
    entries = cvxopt.spmatrix(partial[rows, columns], rows, columns, partial.shape)
    return chompack.cspmatrix(chompack.symbolic(entries)) + entries


def completion_row(name, known):
    times = np.linspace(0, 1, SIZE)
    lags = abs(times[:, None] - times)
    partial = np.where(known, np.exp(-3 * lags) + np.exp(-30 * lags**2), np.nan)
    chordal = as_chordal(partial)
    theirs, expected = timed(lambda: chompack.psdcompletion(chordal, reordered=False))
    ours, found = timed(lambda: complete(partial), repeats=9)
    return [name, theirs, ours, f"{theirs / ours:.0f}", f"{abs(found - expected).max():.0e}"]


def fitting_row(n):
    dense = make_fragments(n, "K3", n_intervals=9, noise=0.1, random_state=0)
    subject, time, value = make_fragments(
        n, "K3", n_intervals=9, n_times=300, n_visits=6, noise=0.1, random_state=0
    ).long()
    model = CovarianceCompletion(random_state=0)
    from_array = timed(lambda: model.fit(dense.values))[0]
    from_table = timed(lambda: model.fit(Curves.from_long(subject, time, value)))[0]
    return [f"{n:,}", from_array, from_table]


def speed():
    header = ["2,000 points", "chompack (s)", "plicca (s)", "times faster", "largest difference"]
    print_table(header, (completion_row(*pattern) for pattern in patterns()))
    header = ["subjects", "fit, dense fragments (s)", "fit, 6 irregular visits (s)"]
    print_table(header, map(fitting_row, (1000, 10_000, 30_000, 100_000)))


def accuracy():
    from benchmarks import completion_real, completion_tables

    for design, title in [
        ("regular", "Table 1.1, regular"),
        ("sparse", "Table 1.1, sparse"),
        ("smoothed", "Table 1.2"),
    ]:
        print(f"### {title}\n")
        completion_tables.published_table(design, 100, 11 if design == "smoothed" else 31)
    print("### Number of intervals\n")
    completion_tables.intervals_table(100, 11)
    print("### Other covariances\n")
    completion_tables.other_kernels_table(11)
    print("### Hidden visits\n")
    completion_real.hidden_visits_table()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "speed"]:
        {"accuracy": accuracy, "speed": speed}[part]()
