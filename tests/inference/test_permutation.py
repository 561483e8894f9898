import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from plicca import InputError, RiemannianCCA, SparseCCA, permutation_test
from plicca.datasets import make_spd_curves, make_study

NULL = {"n": 120, "p": 4, "q": 3, "correlations": ()}
FAMILIES = {**NULL, "n": 240, "family_sizes": (4,), "family_share": 0.9}
UNEQUAL = {**FAMILIES, "family_sizes": (1, 1, 3, 9), "size_effect": 0.5}
SITES = {**NULL, "n_sites": 4, "site_effect": 1.5, "site_spread": 0.4}
STUDY = make_study(150, 8, 6, correlations=(0.9, 0.75), random_state=0)


def rejections(model, design, given, n_studies):
    count = 0
    for seed in range(n_studies):
        study = make_study(**design, random_state=seed)
        known = {
            "groups": study.families,
            "blocks": study.sites,
            "confounds": study.sites.astype(str),
        }
        extra = {name: known[name] for name in given}
        test = permutation_test(
            model, study.X, study.Y, **extra, n_permutations=99, random_state=seed
        )
        count += test.p_values[-1] <= 0.05
    return count


@pytest.mark.parametrize(
    ("design", "given", "mode"),
    [
        (NULL, [], 1),
        (FAMILIES, ["groups"], 1),
        (UNEQUAL, ["groups"], 1),
        (SITES, ["confounds"], 1),
        (SITES, ["blocks"], 1),
        ({**NULL, "p": 20, "correlations": (0.95,)}, [], 2),
    ],
)
def test_false_positives_are_rare(classical, design, given, mode):
    # A test at the 5% level passes this 99.7% of the time.
    assert rejections(classical(mode), design, given, 40) <= 6


@pytest.mark.parametrize("design", [FAMILIES, SITES])
def test_ignoring_families_or_sites_gives_false_positives(classical, design):
    assert rejections(classical(), design, [], 20) >= 7


def test_planted_modes_are_found_and_no_others(strict_device):
    model = SparseCCA(3, device=strict_device)
    test = permutation_test(model, STUDY.X, STUDY.Y, random_state=0)
    assert test.p_values[0] == test.p_values[1] == 0.001
    assert test.p_values[2] > 0.05
    np.testing.assert_allclose(test.correlations[:2], STUDY.correlations, atol=0.15)
    assert not hasattr(model, "x_weights_")


def test_both_modes_of_matrix_curves_are_found(device):
    curves = make_spd_curves(300, n_covariates=40, n_times=5, random_state=0)
    model = RiemannianCCA(device=device)
    test = permutation_test(model, curves.X, curves.y, times=curves.times, random_state=0)
    assert (test.p_values < 0.01).all()


def test_no_fit_scores_a_family_that_it_saw_and_fits_are_few(spy):
    study = make_study(300, 4, 3, family_sizes=(1, 2, 5), random_state=0)
    X = spy.numbered(study.X)
    permutation_test(spy.model, X, study.Y, study.families, times=[0, 1, 3], random_state=0)
    assert len(spy.fits) == spy.model.cv - 1
    assert all(fit.times == [0, 1, 3] and fit.groups is not None for fit in spy.fits)
    for seen, scored in spy.scored:
        assert not set(study.families[seen]) & set(study.families[scored])
        assert len(seen) + len(scored) == len(X)
    for earlier, later in zip(spy.fits, spy.fits[1:], strict=False):
        assert set(earlier.rows) < set(later.rows)


def test_a_covariate_that_sets_the_size_of_groups_can_still_be_found(classical):
    rng = np.random.default_rng(0)
    patient = np.arange(120) % 2
    groups = np.repeat(np.arange(120), 1 + 3 * patient)
    X = np.column_stack([patient[groups], rng.normal(size=len(groups))])
    Y = rng.normal(size=(120, 3))[groups] + 1.5 * X[:, :1]
    assert permutation_test(classical(), X, Y, groups, random_state=0).p_values[0] < 0.01


def test_a_mode_within_a_few_large_groups_is_found(classical):
    rng = np.random.default_rng(0)
    groups = np.arange(480) // 20
    X, Y = rng.normal(size=(2, 480, 3))
    Y += X + rng.normal(size=(24, 3))[groups]
    assert permutation_test(classical(), X, Y, groups, random_state=0).p_values[0] < 0.01


def test_an_empty_model_has_no_mode(device):
    test = permutation_test(SparseCCA(penalty=10.0, device=device), STUDY.X, STUDY.Y)
    assert test.p_values.tolist() == [1, 1]
    assert test.correlations.tolist() == [0, 0]


def test_the_result_depends_on_the_seed_alone(classical):
    study = make_study(**SITES, random_state=1)
    sites = study.sites.astype(str)

    def run(X=study.X, Y=study.Y, blocks=sites, **extra):
        test = permutation_test(classical(2), X, Y, blocks=blocks, random_state=3, **extra)
        return np.r_[test.correlations, test.p_values]

    expected = run()
    assert 0.001 < expected[2] <= expected[3]
    frames = pd.DataFrame(study.X), pd.DataFrame(study.Y)[::-1], pd.Series(sites).sample(frac=1)
    np.testing.assert_allclose(run(*frames), expected)
    np.testing.assert_allclose(run(torch.tensor(study.X), torch.tensor(study.Y)), expected)
    np.testing.assert_allclose(run(study.X.tolist(), study.Y * 1e6 + 5), expected)
    with joblib.parallel_config(backend="threading"):
        np.testing.assert_allclose(run(n_jobs=2), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cv", [KFold(3), list(KFold(3).split(STUDY.X)), "sites"])
def test_any_cv_missing_values_and_rare_categories_work(device, cv):
    X = pd.DataFrame(STUDY.X).mask(np.eye(150, 8, dtype=bool))
    X["hand"] = ["left"] + ["right"] * 148 + ["both"]
    confounds = pd.DataFrame({"site": list("abc") * 49 + list("def"), "age": np.arange(150.0)})
    model = SparseCCA(1, n_latents=6, cv=cv, device=device)
    assert permutation_test(model, X, STUDY.Y, confounds=confounds, random_state=0).p_values < 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confounds": STUDY.X}, "confounds leave nothing of X"),
        ({"groups": np.arange(150) % 4}, "too few groups"),
        ({"blocks": np.arange(150)}, "blocks allow no permutation"),
        ({"groups": np.arange(150) // 3, "blocks": np.arange(150) // 3}, "allow no permutation"),
        ({"groups": np.arange(150) // 2, "blocks": np.arange(150) % 2}, "row 1 in another block"),
        ({"blocks": np.arange(10)}, "blocks has shape"),
        ({"confounds": np.random.default_rng(1).normal(size=(150, 80))}, "nothing to test"),
        ({"n_permutations": 0}, "n_permutations"),
        ({"y": STUDY.Y[:100]}, "y has 100 rows"),
        ({"y": np.where(np.arange(150)[:, None] == 140, np.nan, STUDY.Y)}, "NaN at row 140"),
        ({"model": Ridge()}, "not Ridge"),
    ],
)
def test_refusals_come_before_any_fit(spy, arguments, message):
    with pytest.raises(InputError, match=message):
        permutation_test(**{"model": spy.model, "X": STUDY.X, "y": STUDY.Y, **arguments})
    assert not spy.fits


def test_multiple_sclerosis_shows_in_tracts_though_only_patients_come_back(real_data, device):
    folder = real_data("dti-tracts")
    people, profiles = pd.read_csv(folder / "covariates.csv"), np.load(folder / "profiles.npz")
    whole = np.isfinite(profiles["cca"]).all(1)
    people, Y = people[whole], profiles["cca"][whole]
    model = SparseCCA(1, device=device)
    test = permutation_test(model, people[["case", "sex"]], Y, people["ID"], random_state=0)
    assert test.p_values[0] < 0.01
