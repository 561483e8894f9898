import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from plicca import SparseCCA
from plicca.cca.principal import principal_axes, principal_scores
from plicca.cca.study import Study
from plicca.datasets import make_study

TRAIN = np.arange(90)


@pytest.fixture
def data():
    study = make_study(120, 6, 4, correlations=(0.8,), n_sites=3, site_effect=2, random_state=0)
    motion = np.random.default_rng(1).normal(size=120)
    confounds = pd.DataFrame({"motion": motion, "site": np.array(list("abc"))[study.sites]})
    return study.X + motion[:, None], study.Y - motion[:, None], confounds


def study_of(X, Y, confounds, groups=None, **settings):
    rng = np.random.default_rng(0)
    return Study(X, Y, groups, confounds, device=torch.device("cpu"), rng=rng, **settings)


def test_removal_is_a_regression_on_the_training_rows(data):
    X, Y, confounds = data
    fold, design = study_of(*data).prepare(TRAIN), pd.get_dummies(confounds)
    x, y = (v - LinearRegression().fit(design[:90], v[:90]).predict(design) for v in (X, Y))
    assert_allclose(fold.x, x / x[:90].std(0), atol=1e-9)
    assert_allclose(fold.features, y, atol=1e-9)


@pytest.mark.parametrize("with_confounds", [False, True])
def test_the_shared_gram_matrix_gives_a_folds_own_scores(data, with_confounds):
    X, Y, confounds = data
    confounds.loc[115:, "site"] = "unseen"
    wide = 50 + np.c_[Y, np.random.default_rng(2).normal(size=(120, 200))]
    fold = study_of(X, wide, confounds if with_confounds else None).prepare(TRAIN)
    assert_allclose(fold.gram(), fold.features @ fold.features.T, atol=1e-9)
    _, axes = principal_axes(fold.features[TRAIN], 6, np.random.default_rng(0))
    scores = principal_scores(fold.gram(), torch.tensor(TRAIN), 6)
    assert_allclose(scores, fold.features @ axes, atol=1e-9)


def test_held_out_rows_do_not_reach_the_training_rows(data):
    X, Y, confounds = data
    X[::7, 0] = np.nan
    before = study_of(*data, harmonize=True).prepare(TRAIN)
    scale = np.where(np.arange(120) < 90, 1, 50)[:, None]
    changed = confounds.assign(motion=confounds.motion * scale[:, 0])
    after = study_of(X * scale, Y * scale, changed, harmonize=True).prepare(TRAIN)
    assert_allclose(after.x[:90], before.x[:90], atol=1e-12)
    assert_allclose(after.features[:90], before.features[:90], atol=1e-12)


def test_gaps_are_filled_with_what_the_confounds_predict(data):
    X, Y, confounds = data
    X[::7, 0] = np.nan
    seen, design = ~np.isnan(X[:, 0]), pd.get_dummies(confounds)
    expected = np.nan_to_num(
        X[:, 0] - LinearRegression().fit(design[seen], X[seen, 0]).predict(design)
    )
    assert_allclose(study_of(X, Y, confounds).whole.x[:, 0], expected / expected.std(), atol=1e-5)


def test_harmonizing_evens_out_the_sites_variances(data):
    X, Y, confounds = data
    loud = (confounds.site == "a").to_numpy()
    Y = np.where(loud[:, None], 2.5, 1) * np.random.default_rng(0).normal(size=Y.shape)
    plain, even = (study_of(X, Y, confounds, harmonize=h).whole.features for h in (False, True))
    assert plain[loud].std() > 2 * plain[~loud].std()
    assert even[loud].std() < 1.25 * even[~loud].std()


def test_a_column_that_the_confounds_explain_gets_no_weight(data):
    X, Y, confounds = data
    model = SparseCCA(penalty=0).fit(np.c_[X, 3 * confounds.motion], Y, confounds=confounds)
    assert model.selected_.tolist() == [True] * 6 + [False]


def test_traversals_are_at_average_confounds_and_predictions_at_the_given_ones(data, strict_device):
    X, Y, confounds = data
    model = SparseCCA(n_latents=4, penalty=0, device=strict_device).fit(X, Y, confounds=confounds)
    assert_allclose(model.traverse(0, [0])[0], Y.mean(0), atol=1e-9)
    design = np.c_[X, pd.get_dummies(confounds, dtype=float)]
    expected = LinearRegression().fit(design, Y).predict(design)
    assert_allclose(model.predict(X, confounds), expected, atol=1e-8)


def test_an_unseen_site_counts_as_average_and_cannot_make_a_correlation(data):
    X, Y, confounds = data
    model = SparseCCA(1, random_state=0).fit(X, Y, confounds=confounds[["site"]])
    rng = np.random.default_rng(0)
    offsets = np.repeat([[-20], [20]], 200, 0)
    new_X, new_Y = rng.normal(size=(400, 6)) + offsets, rng.normal(size=(400, 4)) + offsets
    new = pd.DataFrame({"site": np.repeat(["y", "z"], 200)})
    with pytest.warns(UserWarning, match="never saw, such as 'y'"):
        assert abs(model.score(new_X, new_Y, new)) < 0.15
        assert_allclose(model.transform(X.mean(0)[None], confounds=new[:1]), 0, atol=1e-9)


def test_a_site_absent_from_a_fold_is_treated_like_an_unseen_one(data):
    X, Y, confounds = data
    known = (confounds.site != "c").to_numpy()
    fold = study_of(X, Y, confounds[["site"]]).prepare(np.flatnonzero(known))
    assert_allclose(fold.features[~known], Y[~known] - Y[known].mean(0), atol=1e-9)


def test_leaving_sites_out_keeps_groups_from_both_sides(data):
    groups = np.r_[0, 0, 1:119]
    splits = study_of(*data, groups).split("sites")
    assert [set(data[2].site[test]) for _, test in splits] == [{"a"}, {"b"}, {"c"}]
    assert_array_equal([len(train) for train, _ in splits], [79, 79, 80])
