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
    analysis, chordal = timed(lambda: as_chordal(partial), repeats=1)
    numeric, expected = timed(lambda: chompack.psdcompletion(chordal, reordered=False))
    ours, found = timed(lambda: complete(partial), repeats=9)
    ratios = [f"{seconds / ours:.0f}" for seconds in (analysis + numeric, numeric)]
    difference = f"{abs(found - np.array(expected)).max():.0e}"
    return [name, analysis + numeric, numeric, ours, *ratios, difference]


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
    seconds = ["chompack (s)", "its last step (s)", "plicca (s)"]
    header = ["2,000 points", *seconds, "times faster", "than the last step", "largest difference"]
    print_table(header, (completion_row(*pattern) for pattern in patterns()))
    header = ["subjects", "fit, dense fragments (s)", "fit, 6 irregular visits (s)"]
    print_table(header, map(fitting_row, (1000, 10_000, 30_000, 100_000)))


def exact_row(name, kernel):
    times, index = np.linspace(0.001, 1, 500), np.arange(500)
    truth, known = kernel(times[:, None], times), abs(index[:, None] - index) <= 50
    partial = np.where(known, truth, np.nan)
    found, order = complete(partial), np.ix_(*[np.random.default_rng(0).permutation(500)] * 2)
    inverse = np.linalg.inv(found)
    gaps = [
        found - truth,
        inverse[~known] / abs(inverse).max(),
        complete(partial[order]) - found[order],
        found - np.array(chompack.psdcompletion(as_chordal(partial), reordered=False)),
    ]
    return [name, *(f"{abs(gap).max():.0e}" for gap in gaps)]


def accuracy():
    from benchmarks import completion_real, completion_tables

    print("### Exact cases\n")
    header = ["process", "from the truth", "inverse off the band", "rows shuffled", "from chompack"]
    markov = {"Brownian": np.minimum, "Ornstein–Uhlenbeck": lambda s, t: np.exp(-3 * abs(s - t))}
    print_table(header, (exact_row(*case) for case in markov.items()))
    for design, title in [
        ("regular", "Table 1.1, regular"),
        ("sparse", "Table 1.1, sparse"),
        ("smoothed", "Table 1.2"),
    ]:
        print(f"### {title}\n")
        completion_tables.published_table(design, 60, 5 if design == "smoothed" else 17)
    print("### Number of intervals\n")
    completion_tables.intervals_table(60, 5)
    print("### Other covariances\n")
    completion_tables.other_kernels_table(5)
    print("### Hidden visits\n")
    completion_real.hidden_visits_table()
    print("### Tract profiles with gaps\n")
    completion_real.tracts_table()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "speed"]:
        {"accuracy": accuracy, "speed": speed}[part]()
