"""The simulations of Waghmare (2023), section 1.10, for both estimators."""

from itertools import product

import numpy as np

from benchmarks.common import print_table
from plicca import CovarianceCompletion
from plicca.datasets import make_fragments

KERNELS = ("K1", "K2", "K3")
RANKS = {"K1": 4, "K2": 2, "K3": 2}
CELLS = list(product(KERNELS, (3, 9), (100, 500)))
# The published errors, cell by cell: median and spread on the domain, then off it.
PUBLISHED = {
    "regular": [
        (0.0901, 0.0604, 0.0318, 0.0325),
        (0.0152, 0.0099, 0.0100, 0.0112),
        (0.1781, 0.1159, 0.1980, 0.1947),
        (0.0301, 0.0197, 0.0482, 0.0465),
        (0.0058, 0.0052, 0.0007, 0.0006),
        (0.0016, 0.0013, 0.0002, 0.0001),
        (0.0128, 0.0078, 0.0013, 0.0008),
        (0.0025, 0.0017, 0.0003, 0.0002),
        (0.3657, 0.2879, 0.0231, 0.0230),
        (0.0758, 0.0604, 0.0198, 0.0119),
        (0.6543, 0.4339, 0.0463, 0.0329),
        (0.1082, 0.0764, 0.0231, 0.0098),
    ],
    "sparse": [
        (0.1395, 0.0823, 0.1489, 0.1630),
        (0.0397, 0.0182, 0.0930, 0.1136),
        (0.1729, 0.0893, 0.0749, 0.0713),
        (0.0567, 0.0310, 0.0664, 0.0633),
        (0.0046, 0.0043, 0.0010, 0.0011),
        (0.0034, 0.0028, 0.0005, 0.0005),
        (0.0068, 0.0067, 0.0009, 0.0010),
        (0.0037, 0.0035, 0.0005, 0.0006),
        (0.6279, 0.3913, 0.0420, 0.0391),
        (0.1594, 0.0943, 0.0278, 0.0220),
        (0.7780, 0.6108, 0.0569, 0.0536),
        (0.2417, 0.1508, 0.0410, 0.0266),
    ],
    "smoothed": [
        (0.0779, 0.0541, 0.0984, 0.1080),
        (0.0157, 0.0103, 0.0288, 0.0295),
        (0.1250, 0.0773, 0.1400, 0.1450),
        (0.0279, 0.0204, 0.0622, 0.0760),
        (0.0058, 0.0053, 0.0007, 0.0005),
        (0.0016, 0.0014, 0.0001, 0.0001),
        (0.0129, 0.0073, 0.0012, 0.0007),
        (0.0029, 0.0020, 0.0003, 0.0002),
        (0.0232, 0.0202, 0.0057, 0.0059),
        (0.0053, 0.0039, 0.0009, 0.0008),
        (0.0340, 0.0254, 0.0064, 0.0054),
        (0.0058, 0.0037, 0.0013, 0.0010),
    ],
}
DESIGNS = {"regular": {}, "sparse": {"n_visits": 6}, "smoothed": {"n_times": 50}}
# Covariances that the default's mixed model does not contain.
OTHER_KERNELS = {
    "Matérn 3/2": lambda s, t: (1 + 5 * abs(s - t)) * np.exp(-5 * abs(s - t)),
    "fractional Brownian, H = 0.25": lambda s, t: (s**0.5 + t**0.5 - abs(s - t) ** 0.5) / 2,
    "damped wave": lambda s, t: np.exp(-2 * abs(s - t)) * np.cos(10 * (s - t)),
    "two harmonics": lambda s, t: np.cos(6 * (s - t)) + 0.5 * np.cos(15 * (s - t)),
}


def thesis_estimate(data, kernel, design):
    partial = {"regular": "pairwise", "sparse": "reflected" if kernel == "K2" else "smooth"}
    settings = {"partial": partial.get(design, "smooth"), "rank": RANKS.get(kernel, 0.95)}
    model = CovarianceCompletion(
        method="truncated", domain=data.intervals, center=False, random_state=0, **settings
    )
    return model.fit(data.values).covariance_


def default_estimate(data):
    return CovarianceCompletion(random_state=0).fit(data.values).covariance_


def errors(estimate, data):
    """The integrated squared error on the domain and off it."""
    squares = (estimate - data.covariance) ** 2
    return (squares * data.domain).mean(), (squares * ~data.domain).mean()


def samples(replicates, n, kernel, m, **design):
    return [
        make_fragments(n, kernel, n_intervals=m, random_state=[seed, n, m], **design)
        for seed in range(replicates)
    ]


def digits(number):
    return np.format_float_positional(number, 2, fractional=False, trim="-")


def published_table(design, thesis_replicates, default_replicates):
    rows, ratios, within = [], [], []
    for (kernel, m, n), (on, on_spread, off, off_spread) in zip(
        CELLS, PUBLISHED[design], strict=True
    ):
        # The thesis ran these two cells with fewer subjects.
        size = 200 if (design, kernel, n) == ("sparse", "K2", 500) else n
        sets = samples(thesis_replicates, size, kernel, m, **DESIGNS[design])
        thesis = np.median([errors(thesis_estimate(d, kernel, design), d) for d in sets], 0)
        ours = np.median([errors(default_estimate(d), d) for d in sets[:default_replicates]], 0)
        ratios.append(ours[1] / off)
        within.append(abs(thesis - [on, off]) <= [on_spread, off_spread])
        figures = [
            f"{on:.4f} ± {on_spread:.4f}",
            *map(digits, (thesis[0], ours[0])),
            f"{off:.4f} ± {off_spread:.4f}",
            *map(digits, (thesis[1], ours[1], errors(0, sets[0])[1], ratios[-1])),
        ]
        rows.append([kernel, m, size, *figures])
    on_columns = ["on: published", "truncated", "default"]
    off_columns = ["off: published", "truncated", "default", "zeros", "default / published"]
    print_table(["kernel", "m", "n", *on_columns, *off_columns], rows)
    counts = np.sum(within, 0)
    print(
        f"Truncated is within the published spread in {counts[0]} of 12 cells on the domain and "
        f"{counts[1]} off it. Default / published: geometric mean "
        f"{np.exp(np.log(ratios).mean()):.2f}, largest {max(ratios):.2f}.\n"
    )


def intervals_table(thesis_replicates, default_replicates):
    def row(kernel, m):
        sets = samples(thesis_replicates, 100, kernel, m)
        zeros = errors(0, sets[0])
        thesis = np.array([errors(thesis_estimate(d, kernel, "regular"), d) for d in sets])
        ours = np.median([errors(default_estimate(d), d)[1] for d in sets[:default_replicates]])
        relative = np.quantile(thesis[:, 1] / thesis[:, 0] * zeros[0] / zeros[1], [0.5, 0.25, 0.75])
        spread = "{} ({} to {})".format(*map(digits, relative))
        return [kernel, m, spread, *map(digits, (np.median(thesis[:, 1]), ours, zeros[1]))]

    header = ["kernel", "m", "truncated: ratio (quartiles)", "off: truncated", "default", "zeros"]
    print_table(header, (row(kernel, m) for kernel in KERNELS for m in (2, 3, 5, 9, 17)))


def other_kernels_table(replicates):
    def row(name, design):
        sets = samples(replicates, 200, OTHER_KERNELS[name], 3, noise=0.1, **DESIGNS[design])
        thesis = np.median([errors(thesis_estimate(d, name, design), d) for d in sets], 0)
        ours = np.median([errors(default_estimate(d), d) for d in sets], 0)
        figures = (thesis[0], ours[0], thesis[1], ours[1], errors(0, sets[0])[1])
        return [name, design, *map(digits, figures)]

    header = ["kernel", "visits", "on: truncated", "default", "off: truncated", "default", "zeros"]
    print_table(header, (row(*cell) for cell in product(OTHER_KERNELS, ("regular", "sparse"))))
