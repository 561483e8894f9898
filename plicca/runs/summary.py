"""What a run prints. Users' names are printed as they are, never read as markup."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

_MOST_VARIABLES = 12


def say(text: str) -> None:
    """Print a line of results."""
    print(text, flush=True)


def print_table(table: pd.DataFrame, style: str = ".3f") -> None:
    """Print `table` with its numbers in `style`, and blanks for what was not computed."""
    say(table.to_string(index=False, na_rep="", float_format=lambda value: format(value, style)))


def print_summary(metrics: Mapping[str, Any], folder: Path) -> None:
    """The short table at the end of a run."""
    dropped = f", {metrics['n_dropped']} dropped (see dropped.csv)" if metrics["n_dropped"] else ""
    units = f"rows in {metrics['n_groups']} groups" if metrics.get("n_groups") else "subjects"
    say(f"\n{metrics['model']}: {metrics['n_subjects']} {units}{dropped}")
    if "cv_intervals" in metrics:
        _print_modes(metrics)
    elif "graphs" in metrics:
        print_table(pd.DataFrame(metrics["graphs"]).rename(columns=_spaced), ".3g")
    else:
        figures = {key: value for key, value in metrics.items() if isinstance(value, float)}
        for key, value in figures.items():
            say(f"{_spaced(key)}: {value:.4g}")
    say(f"\nResults are in {folder}; open {folder / 'report.html'}")


def _print_modes(metrics: Mapping[str, Any]) -> None:
    if missing := metrics["missing"]:
        counts = _some([f"{name} {count}" for name, count in missing.items()])
        say(f"Missing values in X, imputed within folds: {sum(missing.values())} ({counts})")
    found, sought = metrics["n_components"], len(metrics["correlations"])
    p_values = metrics["p_values"]
    intervals = [f"{low:.2f} to {high:.2f}" for low, high in metrics["cv_intervals"][:found]]
    modes = {
        "mode": range(1, sought + 1),
        "held-out r": metrics["correlations"],
        "95% interval": intervals + ["not found"] * (sought - found),
        "p-value": p_values and [f"{value:.3g}" for value in p_values],
        "test-set r": metrics.get("test_correlations"),
        "linear r": metrics["linear_correlations"],
        "in-sample r": metrics["in_sample_correlations"],
    }
    say("")
    print_table(pd.DataFrame({name: column for name, column in modes.items() if column}))
    _print_variables(metrics)
    if "test_correlations" in metrics:
        error = metrics["test_reconstruction_error"]
        say(
            f"\nOn {metrics['n_test']} test subjects: sum of correlations "
            f"{sum(metrics['test_correlations']):.3f}, reconstruction error {error:.3g}, "
            f"F1 of the selection {metrics['selection_f1']:.2f}"
        )


def _print_variables(metrics: Mapping[str, Any]) -> None:
    selected, frequency = metrics["selected"], metrics["selection_frequency"]
    say(f"\nSelected {len(selected)} of {metrics['n_covariates']} variables: {_some(selected)}")
    rows = [
        {"variable": name, **{f"weight {k}": weight for k, weight in enumerate(weights, 1)}}
        for name, weights in metrics["weights"].items()
    ]
    if rows:
        print_table(pd.DataFrame(rows[:_MOST_VARIABLES]))
    if frequency:
        ranked = sorted(frequency, key=frequency.get, reverse=True)
        shares = _some([f"{name} {frequency[name]:.0%}" for name in ranked if frequency[name]])
        say(f"Selection frequency in {metrics['n_resamples']} resamples: {shares}")
    else:
        say("For selection frequencies, give inference.n_resamples=100; each resample costs a fit.")


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_VARIABLES
    return ", ".join(items[:_MOST_VARIABLES]) + f" and {more} more" * (more > 0) or "none"


def _spaced(name: str) -> str:
    return name.removeprefix("n_").replace("_", " ")


def by_reason(dropped: list[tuple[str, str]]) -> dict[str, list[str]]:
    """The IDs of the subjects dropped for each reason."""
    grouped: dict[str, list[str]] = {}
    for subject, reason in dropped:
        grouped.setdefault(reason, []).append(subject)
    return grouped
