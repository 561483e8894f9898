import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, MultiTaskLasso
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, ShuffleSplit
from statsmodels.multivariate.cancorr import CanCorr

import plicca
from plicca import SparseCCA
from plicca.datasets import make_study


@pytest.fixture(scope="module")
def study():
    study = make_study(200, 12, 6, correlations=(0.85, 0.6), random_state=0)
    return study.X, study.Y @ np.random.default_rng(0).normal(size=(6, 6))


def test_no_penalty_is_classical_cca(study, device):
    X, Y = study
    model = SparseCCA(6, n_latents=6, penalty=0, device=device).fit(X, Y)
    classical = CanCorr(Y, X)
    assert_allclose(model.correlations(X, Y), classical.cancorr, atol=1e-10)
    scores = (X - X.mean(0)) @ classical.x_cancoef * np.sqrt(len(X))
    assert_allclose(np.abs(model.transform(X)), np.abs(scores), atol=1e-8)
    assert_allclose(model.predict(X), LinearRegression().fit(X, Y).predict(X), atol=1e-8)
    assert_allclose(model.decode(model.encode(Y)), Y, atol=1e-8)


def test_classical_cca_takes_columns_of_y_in_any_units(study):
    X, Y = study
    model = SparseCCA(6, n_latents=6, penalty=0).fit(X, Y * np.geomspace(1e-5, 1e5, 6))
    assert_allclose(model.train_correlations_, CanCorr(Y, X).cancorr, atol=1e-8)


@pytest.mark.parametrize("n_extra", [0, 300])
def test_the_plain_estimator_is_scikit_learns_lasso(study, n_extra, strict_device):
    X, Y = np.c_[study[0], np.random.default_rng(1).normal(size=(200, n_extra))], study[1]
    model = SparseCCA(2, n_latents=4, penalty=0.15, refit=False, device=strict_device).fit(X, Y)
    pca = PCA(4).fit(Y)
    scores = pca.transform(Y)
    standard = (X - X.mean(0)) / X.std(0)
    lasso = MultiTaskLasso(0.15, tol=1e-12).fit(standard, scores / scores.std(0))
    assert_array_equal(model.selected_, lasso.coef_.any(0))
    expected = pca.inverse_transform(lasso.predict(standard) * scores.std(0))
    assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(("p", "q", "gaps"), [(12, 6, 0), (300, 6, 0), (12, 60, 9), (300, 60, 9)])
def test_held_out_figures_equal_those_of_separate_fits(p, q, gaps):
    study = make_study(103, p, q, correlations=(0.9, 0.8), random_state=0)
    X, Y = study.X, study.Y * np.linspace(3, 1, q) ** 3
    X[:gaps, 0] = np.nan
    folds = KFold(4, shuffle=True, random_state=0)
    model = SparseCCA(2, n_latents=5, penalty=0.2, refit=False, cv=folds)
    pooled = []
    for train, test in folds.split(X):
        scores = np.array(model.fit(X[train], Y[train]).transform(X[test], Y[test]))
        pooled.append(scores - scores.mean(1, keepdims=True))
    expected = np.corrcoef(*np.concatenate(pooled, 1).mT).diagonal(2)
    assert_allclose(model.fit(X, Y).cv_correlations_, expected, atol=3e-3)


def test_pruning_finds_the_support_where_the_lasso_adds_noise():
    study = make_study(300, 150, 8, correlations=(0.9, 0.7), n_active=4, random_state=0)
    pruned, plain = (
        SparseCCA(refit=r, random_state=0).fit(study.X, study.Y) for r in (True, False)
    )
    assert pruned.selected_[:8].all() and pruned.selected_.sum() <= 9 < plain.selected_.sum()


def test_noise_is_left_empty_and_a_weak_mode_is_found():
    def sizes(correlations):
        studies = (make_study(300, correlations=correlations, random_state=s) for s in range(10))
        return np.array(
            [SparseCCA(1, random_state=0).fit(s.X, s.Y).selected_.sum() for s in studies]
        )

    assert (sizes(()) > 0).sum() <= 1
    assert (sizes((0.4,)) > 0).sum() >= 8


def test_a_factor_of_little_variance_is_found_by_cca_and_passed_over_by_pls():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(400, 5)), rng.normal(size=(400, 20))
    Y[:, 0], Y[:, 19] = 5 * (Y[:, 0] + X[:, 0]), (Y[:, 19] + 4 * X[:, 1]) / 400
    cca, pls = (SparseCCA(whiten=whiten, random_state=0).fit(X, Y) for whiten in (True, False))
    assert np.abs(cca.x_weights_).argmax(0).tolist() == [1, 0] and cca.cv_correlations_[0] > 0.95
    assert pls.x_weights_[:, 0].argmax() == 0


def test_columns_that_matter_only_jointly_are_found():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(500, 10)), rng.normal(size=(500, 3))
    Y[:, 0] += 2 * X[:, 1]
    X[:, 1] = X[:, 0] + X[:, 1] / 30
    assert SparseCCA(1, random_state=0).fit(X, Y).cv_correlations_[0] > 0.85


@pytest.mark.parametrize(("n_components", "groups"), [(50, None), (1, [0, 1] * 30)])
def test_a_plain_mode_survives_too_many_components_or_two_groups(n_components, groups):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(60, 8)), rng.normal(size=(60, 40))
    Y[:, 0] += 5 * X[:, 0]
    assert SparseCCA(n_components, random_state=0).fit(X, Y, groups).cv_correlations_[0] > 0.8


def test_a_perfect_relation(study):
    X = study[0]
    model = SparseCCA(random_state=0).fit(X, X[:, :2] @ [[1, 2], [3, 4]])
    assert np.flatnonzero(model.selected_).tolist() == [0, 1]
    assert_allclose(model.cv_correlations_, 1, atol=1e-5)


def test_the_weights_traversal_follows_the_canonical_direction(study):
    X, Y = study
    model = SparseCCA(random_state=0).fit(X, Y)
    direction = LinearRegression().fit(Y, model.transform(X, Y)[1][:, 0]).coef_
    moved = model.traverse(0, [2], kind="weights")[0] - Y.mean(0)
    assert_allclose(moved, 2 * direction / (direction @ direction), atol=1e-8)


def test_a_category_of_two_levels_acts_as_its_indicator(study):
    X, Y = pd.DataFrame(study[0]), study[1]
    X[0] = X[0] > 0
    model = SparseCCA(n_latents=6, penalty=0.1, refit=False)
    expected = model.fit(X, Y).predict(X)
    X[0] = X[0].astype("category")
    assert_allclose(model.fit(X, Y).predict(X), expected, atol=1e-5)


def test_frames_of_y_are_matched_by_index_and_name(study):
    X, Y = pd.DataFrame(study[0]), pd.DataFrame(study[1], columns=list("abcdef"))
    model = SparseCCA(random_state=0).fit(X, Y[::-1])
    assert list(model.y_names_) == list("abcdef")
    assert_array_equal(model.x_weights_, SparseCCA(random_state=0).fit(*study).x_weights_)
    assert model.score(X, Y.iloc[::-1, ::-1]) == model.score(X, Y)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_targets_of_any_shape_in_single_precision(study, shape):
    X, Y = study[0], study[1][:, : int(np.prod(shape))].reshape(-1, *shape).astype(np.float32)
    model = SparseCCA(random_state=0).fit(X, Y)
    assert model.predict(X).shape == Y.shape and model.y_loadings_.shape == (*shape, 2)


@pytest.mark.parametrize(
    "cv",
    [
        LeaveOneOut(),
        ShuffleSplit(3, test_size=0.4, random_state=0),
        ShuffleSplit(1, test_size=0.4, random_state=0),
        2,
    ],
)
def test_any_splitter_gives_sound_figures(cv):
    n_rows = 50 if isinstance(cv, LeaveOneOut) else 150
    study = make_study(n_rows, 5, 3, correlations=(0.9,), random_state=0)
    model = SparseCCA(1, cv=cv, random_state=0).fit(study.X, study.Y)
    assert 0.75 < model.cv_correlations_[0] < 0.96


def test_a_reducer_is_refitted_in_each_fold_unless_frozen(study, tmp_path):
    X, Y, fits = *study, []

    class Counting(PCA):
        def fit(self, X, y=None, times=None):
            fits.append((len(X), times))
            return super().fit(X)

        def transform(self, X):
            return super().transform(X.reshape(len(X), -1))

    SparseCCA(reducer=Counting(4), cv=4).fit(X, Y, times=3)
    assert sorted(fits) == [(150, 3)] * 4 + [(200, 3)]
    frozen = FrozenEstimator(Counting(4).fit(Y))
    SparseCCA(reducer=frozen).fit(X, Y)
    assert len(fits) == 6

    model = SparseCCA(reducer=PCA(4)).fit(X, Y.reshape(-1, 2, 3))
    model.save(tmp_path / "model")
    assert_allclose(plicca.load(tmp_path / "model").traverse(0, [1]), model.traverse(0, [1]))


def test_it_works_in_scikit_learns_search(study):
    search = GridSearchCV(SparseCCA(n_latents=6), {"penalty": [0.1, 5.0]}, cv=2).fit(*study)
    assert search.best_params_ == {"penalty": 0.1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty": -1}, "penalty must be"),
        ({"n_latents": 0.5}, "n_latents must be"),
        ({"reducer": "pca"}, "reducer must be"),
        ({"cv": "sites"}, "categorical column of sites"),
        ({"harmonize": True}, "categorical column of sites"),
    ],
)
def test_bad_settings_are_refused(study, settings, message):
    with pytest.raises(ValueError, match=message):
        SparseCCA(**settings).fit(*study)


def test_bad_tables_are_refused(study):
    X, Y = pd.DataFrame(study[0]), study[1]
    with pytest.raises(ValueError, match="'id' of X has 200 categories"):
        SparseCCA().fit(X.assign(id=[f"s{i}" for i in range(200)]), Y)
    with pytest.raises(ValueError, match="more than one column named '0'"):
        SparseCCA().fit(X[[0, 0]], Y)
    with pytest.raises(ValueError, match="y is constant"):
        SparseCCA().fit(X, np.full(200, 0.1))
    with pytest.raises(ValueError, match="fit any X perfectly"):
        SparseCCA(n_latents=11).fit(X[:12], X[:12].to_numpy())


def test_mice_with_more_genes_than_rows(real_data):
    genes, lipids = (pd.read_csv(real_data("nutrimouse") / f"{n}.csv") for n in ("gene", "lipid"))
    model = SparseCCA(random_state=0).fit(genes, lipids)
    assert 0.6 < model.cv_correlations_[0] < 0.99 and 0 < model.selected_.sum() < 80


def test_one_group_can_be_held_out_alone(study):
    X, Y = study
    sites = np.arange(len(X)) // 50
    cv = [(np.flatnonzero(sites < 3), np.flatnonzero(sites == 3))]
    model = SparseCCA(1, cv=cv, random_state=0).fit(X, Y, groups=sites)
    lower, upper = model.cv_intervals_[0]
    assert 0.4 < lower < model.cv_correlations_[0] < upper


def test_dicts_are_matched_by_name_and_index_as_frames_are(device):
    data = make_study(80, 4, 3, correlations=[0.9], random_state=0)
    X, y = pd.DataFrame(data.X, columns=list("abcd")), pd.DataFrame(data.Y)
    motion = pd.Series(data.X[:, 0] + data.Y[:, 0])
    model = SparseCCA(1, device=device, random_state=0)
    expected = model.fit(X, y, confounds=motion).score(X, y, motion)
    model.fit(X.to_dict("series"), y, confounds={"motion": motion[::-1]})
    assert model.x_names_.tolist() == list("abcd")
    assert_allclose(model.score(X[list("dcba")].to_dict("list"), y, motion), expected)
