import numpy as np
import pytest

from plicca import InputError, learning_curve
from plicca.datasets import make_study

STUDY = make_study(400, 15, 3, correlations=(0.7,), family_sizes=(1, 2, 4), random_state=0)


def test_the_curve_rises_towards_the_true_correlation(classical, strict_device):
    curve = learning_curve(classical(2), STUDY.X, STUDY.Y, sizes=[1.0, 25, 0.3], random_state=0)
    assert curve.sizes.tolist() == [25, 96, 320]
    assert curve.fold_correlations.shape == (3, 5, 2)
    assert (np.diff(curve.correlations[:, 0]) > 0).all()
    np.testing.assert_allclose(curve.correlations[-1], [0.7, 0], atol=0.12)
    assert (curve.standard_errors > 0).all()


def test_subsets_are_nested_whole_families_that_are_never_scored(spy):
    X, families = spy.numbered(STUDY.X), STUDY.families
    curve = learning_curve(spy.model, X, STUDY.Y, families, cv=2, random_state=0)
    assert len(curve.sizes) == 5
    for seen, scored in spy.scored:
        assert np.isin(families, families[seen]).sum() == len(seen)
        assert not set(families[seen]) & set(families[scored])
    for smaller, larger in zip(spy.fits, spy.fits[2:], strict=False):
        assert set(smaller.rows) < set(larger.rows)


def test_a_small_study_starts_at_a_size_that_can_be_fitted(classical):
    curve = learning_curve(classical(), STUDY.X[:48, :3], STUDY.Y[:48], cv=2, random_state=0)
    assert curve.sizes.tolist() == [20, 21, 22, 23, 24]


def test_confounds_are_removed_at_every_size(classical):
    study = make_study(300, 4, 3, correlations=(), n_sites=3, site_effect=3, random_state=0)
    arguments = {"sizes": [0.5, 1.0], "cv": 2, "random_state": 0}
    sites = study.sites.astype(str)
    assert learning_curve(classical(), study.X, study.Y, **arguments).correlations.min() > 0.7
    curve = learning_curve(classical(), study.X, study.Y, confounds=sites, **arguments)
    assert np.abs(curve.correlations).max() < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": []}, "sizes is empty"),
        ({"sizes": [1.5]}, "share in sizes"),
        ({"sizes": [1000]}, "from 1 to 320"),
        ({"sizes": [3]}, "refit on 3 of the rows"),
        ({"cv": 400}, "fewer folds"),
    ],
)
def test_refusals(classical, arguments, message):
    with pytest.raises(InputError, match=message):
        learning_curve(classical(), STUDY.X, STUDY.Y, **arguments)
