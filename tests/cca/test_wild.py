import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from plicca import RiemannianCCA, SparseCCA, bootstrap
from plicca.cca.moments import SplitMoments
from plicca.core.folds import make_splits

WILD = "far outside the rest"


def two_modes(n=200, p=10):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, :2] @ rng.normal(size=(2, 8)) + 0.4 * rng.normal(size=(n, 8))


def alarms(X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        SparseCCA()._study(X, y, None, None).check_variation()
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("p", [10, 300])
def test_a_wild_covariate_is_named_and_spares_the_other_mode(p, device):
    X, Y = two_modes(p=p)
    X[3, 0] = 999
    with pytest.warns(UserWarning, match="X has 999 at row 3, column 'x0'"):
        model = SparseCCA(device=device, random_state=0).fit(X, Y)
    assert model.selected_[1] and model.correlations(X[4:], Y[4:])[0] > 0.9


@pytest.mark.parametrize("columns", [2, slice(None)])
def test_a_wild_row_of_y_is_named_and_the_modes_are_still_found(columns, strict_device):
    X, Y = two_modes()
    Y[3, columns] *= 9999
    with pytest.warns(UserWarning, match="Row 3 of y"):
        model = SparseCCA(device=strict_device, random_state=0).fit(X, Y)
    assert np.flatnonzero(model.selected_).tolist() == [0, 1]
    assert model.correlations(X[4:], Y[4:])[0] > 0.9
    # The held-out figure is of all rows, the wild one among them.
    assert model.cv_correlations_[0] < 0.5


def test_an_outlier_too_mild_for_a_warning_costs_no_mode(strict_device):
    X, Y = two_modes()
    X[3, 0] = 25
    model = SparseCCA(device=strict_device, random_state=0).fit(X, Y)
    assert not alarms(X, Y) and (model.correlations(X[4:], Y[4:]) > 0.9).all()


@pytest.mark.parametrize("p", [4, 300])
def test_tuning_sees_a_wild_value_drawn_in_and_the_rest_unchanged(p):
    x, z = (torch.tensor(view) for view in two_modes(100, p))
    splits = make_splits(5, 100, None, np.random.default_rng(0))
    train, test = splits[0]
    drawn_in, wild = x.clone(), x.clone()
    drawn_in[test[0], 0] = x[train, 0].mean() + 3 * x[train, 0].std(correction=0)
    wild[test[0], 0] = 999
    index = torch.arange(4).expand(5, -1)
    results = []
    for table in (drawn_in, wild):
        moments = SplitMoments(table, splits)
        latents = moments.with_latents(z, whiten=True)
        results.append(
            [moments.test.restrict(index)[0][0], latents.test_cross[0], latents.test_covariance[0]]
        )
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, atol=1e-9)


def test_repeated_codes_are_named_by_column_even_among_two_values():
    X, Y = two_modes()
    X, Y = pd.DataFrame({"sex": (X[:, 0] > 0) * 1.0, "iq": X[:, 1]}), pd.DataFrame(Y)
    X.loc[[7, 20, 90], "sex"], X.loc[1, "iq"] = -9999, np.nan
    Y.columns, Y.iloc[11, 2] = list("abcdefgh"), -9999
    of_x, of_y = alarms(X, Y)
    assert "-9999 at row 7, column 'sex'" in of_x and "one of 3" in of_x
    assert "Row 11 of y" in of_y and "-9999 in column 'c'" in of_y


def test_rare_and_skewed_columns_raise_no_alarm():
    rng = np.random.default_rng(0)
    rare = np.eye(200)[:, :3] * [1, 2, 50]
    X = np.c_[rare, rng.lognormal(size=(200, 200)), rng.binomial(2, 0.01, size=(200, 200))]
    assert not alarms(X, rng.lognormal(size=(200, 3))) and not alarms(X, rare[:, 0])


def test_refits_do_not_name_rows_by_their_own_numbers():
    X, Y = two_modes(60)
    X[3, 0] = 999
    with pytest.warns(UserWarning, match=WILD) as caught:
        bootstrap(SparseCCA(1, n_latents=2), X, Y, n_resamples=5, random_state=0)
    assert all("row 3," in str(w.message) for w in caught if WILD in str(w.message))


def test_faint_components_of_a_small_study_are_not_taken_for_wild(real_data):
    folder = real_data("nutrimouse")
    genes, lipids = (pd.read_csv(folder / f"{name}.csv") for name in ("gene", "lipid"))
    scores = []
    for seed in range(8):
        old, new = np.split(np.random.default_rng(seed).permutation(40), [28])
        model = SparseCCA(random_state=0).fit(genes.iloc[old], lipids.iloc[old])
        scores.append(model.score(genes.iloc[new], lipids.iloc[new]))
    assert np.mean(scores) > 1.3


def test_matrices_are_wild_only_if_their_logarithms_are_far_out():
    rng = np.random.default_rng(0)
    X, logarithms = rng.normal(size=(60, 3)), 3 * rng.normal(size=(60, 6))
    logarithms[5, 0] = 14
    matrices = np.exp(logarithms)[..., None] * np.eye(6)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        RiemannianCCA(1, cv=2).fit(X, matrices)
    matrices = np.exp(logarithms / 30)[..., None] * np.eye(6)
    matrices[5] *= 1000
    with pytest.warns(UserWarning, match=f"Row 5 of y is {WILD}"):
        RiemannianCCA(1, cv=2).fit(X, matrices)
