from dataclasses import astuple

import joblib
import numpy as np
import pandas as pd
import pytest

from plicca import InputError, SparseCCA, bootstrap
from plicca.datasets import make_study
from plicca.inference import maps
from plicca.inference.resampling import Estimates
from plicca.inference.subjects import refit_copy

STUDY = make_study(400, 12, 8, correlations=(0.85, 0.65), random_state=0)


def holds(interval, values):
    return (interval[..., 0] <= values) & (values <= interval[..., 1])


def assert_same(first, second):
    for one, other in zip(astuple(first), astuple(second), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-8)


def test_planted_modes_are_stable_and_their_maps_are_kept(strict_device):
    model = SparseCCA(n_latents=8, device=strict_device, random_state=0).fit(STUDY.X, STUDY.Y)
    boot = bootstrap(model, STUDY.X, STUDY.Y, n_resamples=60, random_state=0)
    assert boot.selection_frequency[:6].min() > 0.95
    assert boot.selection_frequency[6:].mean() < 0.6
    assert boot.mode_frequency.tolist() == [1, 1]
    assert holds(boot.x_weights_interval, model.x_weights_).all()
    assert holds(boot.x_loadings_interval, STUDY.x_loadings).mean() > 0.8
    assert holds(boot.y_loadings_interval, STUDY.y_loadings).mean() > 0.8
    kept = np.where(STUDY.y_loadings != 0, model.y_loadings_, 0)
    np.testing.assert_array_equal(boot.y_loadings_thresholded, kept)


def test_loading_intervals_cover_the_truth(classical):
    covered = []
    for seed in range(8):
        study = make_study(150, 5, 3, correlations=(0.7,), n_active=2, random_state=seed)
        boot = bootstrap(classical(), study.X, study.Y, n_resamples=39, random_state=seed)
        covered.extend(holds(boot.x_loadings_interval, study.x_loadings))
        covered.extend(holds(boot.y_loadings_interval, study.y_loadings))
    assert np.mean(covered) >= 0.9


def test_swapped_and_flipped_modes_are_put_back():
    parts = STUDY.x_loadings, STUDY.x_loadings, STUDY.y_loadings
    reference = Estimates(np.ones(12, bool), *parts)
    shuffled = Estimates(reference.selected, *(part[:, ::-1] * [1, -1] for part in parts))
    for found, expected in zip(shuffled.matched(reference), reference, strict=True):
        np.testing.assert_array_equal(found, expected)
    only_second = Estimates(reference.selected, *(part[:, ::-1] * [-1, 0] for part in parts))
    np.testing.assert_array_equal(only_second.matched(reference).y_loadings, parts[2] * [0, 1])


def test_copies_share_a_group_and_families_are_drawn_whole(spy):
    study = make_study(90, 3, 3, family_sizes=(1, 2, 5), random_state=0)
    X = spy.numbered(study.X)
    for groups, units in [(None, np.arange(90)), (study.families, study.families)]:
        spy.fits.clear()
        bootstrap(spy.model, X, study.Y, groups, n_resamples=3, random_state=0)
        for fit in spy.fits[1:]:
            np.testing.assert_array_equal(fit.groups, units[fit.rows])
            copies = pd.Series(np.bincount(fit.rows, minlength=90)).groupby(units)
            assert (copies.nunique() == 1).all()
            assert copies.first().sum() == len(set(units))
            assert copies.first().max() > 1


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_jobs_do_not_change_the_result(device, backend):
    model = SparseCCA(n_latents=8, device=device)
    alone = bootstrap(model, STUDY.X, STUDY.Y, n_resamples=4, random_state=0)
    with joblib.parallel_config(backend=backend):
        assert_same(
            bootstrap(model, STUDY.X, STUDY.Y, n_resamples=4, random_state=0, n_jobs=2), alone
        )


def test_a_model_fitted_to_other_data_is_not_the_reference(classical):
    expected = bootstrap(classical(), STUDY.X, STUDY.Y, n_resamples=3, random_state=0)
    for X in (STUDY.X[::-1], STUDY.X[:, :5]):
        stale = classical().fit(X, STUDY.Y)
        assert_same(bootstrap(stale, STUDY.X, STUDY.Y, n_resamples=3, random_state=0), expected)


@pytest.mark.filterwarnings("error")
def test_images_confounds_and_categories_that_a_resample_lacks(classical):
    X = pd.DataFrame(STUDY.X[:, :3], columns=list("abc"))
    X.insert(0, "hand", ["both"] + ["left", "right", "right"] * 133)
    images = np.concatenate([STUDY.Y, np.ones((400, 2))], 1).reshape(400, 5, 2)
    sites = ["rare"] + list("xyz") * 133
    boot = bootstrap(classical(2), X, images, confounds=sites[::-1], n_resamples=9, random_state=0)
    assert boot.selection_frequency.shape == (4,)
    assert boot.x_weights_interval.shape == boot.x_loadings_interval.shape == (6, 2, 2)
    assert boot.y_loadings_interval.shape == (5, 2, 2, 2)
    assert (boot.x_weights_interval[3:, 0, 0] > 0).all()
    assert not boot.y_loadings_interval[4].any()
    assert not boot.y_loadings_thresholded[4].any()


def test_an_empty_model_is_a_result(device):
    boot = bootstrap(SparseCCA(penalty=10.0, device=device), STUDY.X, STUDY.Y, n_resamples=2)
    assert not any(part.any() for part in astuple(boot)[:6])


def test_maps_on_disk_and_in_pieces_give_the_same(classical, monkeypatch):
    expected = bootstrap(classical(2), STUDY.X, STUDY.Y, n_resamples=5, random_state=0)
    monkeypatch.setattr(maps, "_VALUES_IN_MEMORY", 1)
    monkeypatch.setattr(maps, "_BATCH_VALUES", 30)
    assert_same(bootstrap(classical(2), STUDY.X, STUDY.Y, n_resamples=5, random_state=0), expected)


def test_the_threshold_controls_the_chance_of_any_false_vertex():
    rng = np.random.default_rng(0)
    scale = np.exp(rng.normal(size=(100, 1)))
    # Each of 400 "modes" is a study of its own, whose true map is 0.
    estimate = scale * rng.normal(size=(100, 400))
    draws = estimate + scale * rng.normal(size=(59, 100, 400))
    used = np.ones((59, 400), dtype=bool)
    draws[:5], used[:5] = 1e3, False
    interval, thresholded = maps.summarise_maps(draws, used, estimate, 0.95)
    assert 0.02 < thresholded.any(0).mean() < 0.08
    assert holds(interval, 0).mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confounds": STUDY.X}, "confounds leave nothing of X"),
        ({"groups": np.arange(400) % 3}, "too few groups"),
        ({"n_resamples": 1}, "n_resamples"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_refusals_come_before_any_fit(spy, arguments, message):
    with pytest.raises(InputError, match=message):
        bootstrap(spy.model, STUDY.X, STUDY.Y, **arguments)
    assert not spy.fits


def test_refits_leave_the_users_checkpoints_and_screen_alone():
    class Trained(SparseCCA):
        def __init__(self, checkpoint_dir="run", n_processes=4, verbose=True, cv=5, random_state=0):
            super().__init__(cv=cv, verbose=verbose, random_state=random_state)
            self.checkpoint_dir, self.n_processes = checkpoint_dir, n_processes

    copy = refit_copy(Trained(), seed=7)
    assert (copy.checkpoint_dir, copy.n_processes, copy.verbose) == (None, 1, False)
    assert copy.random_state == 7
