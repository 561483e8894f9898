"""Real longitudinal tables: predict one hidden visit of each held-out subject."""

import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold
from statsmodels.datasets import fertility, grunfeld

from benchmarks.common import data_folder, print_table
from plicca import CovarianceCompletion, Curves


def tables():
    bone = pd.read_csv(data_folder("bone-density") / "spnbmd.csv")
    yield "bone density by age", Curves.from_long(bone.idnum, bone.age, bone.spnbmd)
    folder = data_folder("dti-tracts")
    scans, profiles = pd.read_csv(folder / "covariates.csv"), np.load(folder / "profiles.npz")
    yield "PASAT score by day", Curves.from_long(scans.ID, scans["visit.time"], scans.pasat)
    anisotropy = np.nanmean(profiles["cca"], 1)
    yield "callosal anisotropy by day", Curves.from_long(scans.ID, scans["visit.time"], anisotropy)
    yield "tract profiles, first scans", Curves.from_array(profiles["rcst"][scans.visit == 1])
    firms = grunfeld.load_pandas().data
    yield "investment of 11 firms", Curves.from_long(firms.firm, firms.year, firms.invest)
    rates = fertility.load_pandas().data.loc[:, "1960":"2011"].to_numpy()
    starts = np.random.default_rng(0).integers(-5, 45, (len(rates), 1))
    years = np.arange(rates.shape[1])
    kept = (years >= starts) & (years < starts + 13) & ((years - starts) % 3 == 0)
    yield "fertility, 12-year fragments", Curves.from_array(np.where(kept, rates, np.nan), years)


def hidden_visits(curves, seed, **settings):
    """Rows of error, standard deviation and the baseline's error, over five folds of subjects."""
    rng, rows = np.random.default_rng(seed), []
    folds = rng.permutation(len(curves)) % 5
    for fold in range(5):
        model = CovarianceCompletion(random_state=seed, **settings).fit(curves[folds != fold])
        test = curves[(folds == fold) & (curves.counts() > 1)]
        hidden = test.counts().cumsum() - 1 - rng.integers(test.counts())
        shown = test.keep(np.delete(np.arange(len(test.time)), hidden))
        means, deviations = model.predict(shown, return_std=True)
        offsets = shown.value - np.interp(shown.time, model.grid_, model.mean_)
        baselines = model.mean_ + (np.bincount(shown.subject, offsets) / shown.counts())[:, None]
        for visit, *predictions in zip(hidden, means, deviations, baselines, strict=True):
            mean, sd, baseline = (np.interp(test.time[visit], model.grid_, x) for x in predictions)
            rows.append((mean - test.value[visit], sd, baseline - test.value[visit]))
    return rows


def hidden_visits_table(repeats=3):
    def row(name, curves):
        cells = []
        for settings in ({"method": "truncated"}, {}):
            runs = [hidden_visits(curves, seed, **settings) for seed in range(repeats)]
            error, deviation, baseline = np.concatenate(runs).T
            covered = np.mean(abs(error) < 1.96 * deviation)
            cells += [f"{np.mean(error**2) ** 0.5:.3g}", f"{covered:.1%}"]
        return [name, len(error) // repeats, f"{np.mean(baseline**2) ** 0.5:.3g}", *cells]

    header = ["table", "hidden visits", "mean + offset", "truncated", "covers", "default", "covers"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        print_table(header, (row(*table) for table in tables()))


def tracts_table():
    """Give whole profiles the gaps that other profiles have, and fill them."""
    folder = data_folder("dti-tracts")
    people = pd.read_csv(folder / "covariates.csv").ID.to_numpy()
    profiles, rng = np.load(folder / "profiles.npz")["rcst"], np.random.default_rng(0)
    gaps = np.isnan(profiles)
    patterns, errors = gaps[gaps.any(1)], []
    for train, test in GroupKFold(5).split(profiles, groups=people):
        model = CovarianceCompletion(random_state=0).fit(profiles[train])
        whole = profiles[test[~gaps[test].any(1)]]
        hidden = rng.choice(patterns, len(whole))
        shown = np.where(hidden, np.nan, whole)
        mean, deviation = model.predict(shown, return_std=True)
        nearest = pd.DataFrame(shown).bfill(axis=1).to_numpy()
        parts = (model.mean_ - whole, nearest - whole, mean - whole, deviation)
        errors.append([part[hidden] for part in parts])
    *misses, deviation = np.concatenate(errors, 1)
    covered = f"{np.mean(abs(misses[-1]) < 1.96 * deviation):.1%}"
    row = [len(deviation), *(f"{np.mean(miss**2) ** 0.5:.3f}" for miss in misses), covered]
    print_table(["hidden values", "mean curve", "nearest value", "default", "covers"], [row])
