import numpy as np
import pytest

from plicca import InputError
from plicca.datasets import make_study


def test_the_population_is_as_stated():
    study = make_study(40_000, 7, 6, correlations=(0.9, 0.4), random_state=0)
    cross = study.x_loadings * study.correlations @ study.y_loadings.T
    expected = np.block([[np.eye(7), cross], [cross.T, np.eye(6)]])
    np.testing.assert_allclose(np.cov(study.X.T, study.Y.T), expected, atol=0.03)


def test_families_share_effects_within_each_view_and_lie_in_one_site():
    study = make_study(
        20_000,
        1,
        1,
        correlations=(),
        family_sizes=(2,),
        family_share=0.6,
        n_sites=3,
        random_state=0,
    )
    twins = np.column_stack([study.X.reshape(-1, 2), study.Y.reshape(-1, 2)])
    expected = np.kron(np.eye(2), [[1, 0.6], [0.6, 1]])
    np.testing.assert_allclose(np.corrcoef(twins.T), expected, atol=0.04)
    assert (study.sites[::2] == study.sites[1::2]).all()


def test_modes_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="lower n_active"):
        make_study(q=5, correlations=(0.5, 0.5))
