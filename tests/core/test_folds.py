import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold

from plicca.core.errors import InputError
from plicca.core.folds import as_labels, make_splits


def splits(cv, n_rows, groups=None, seed=0):
    return make_splits(cv, n_rows, groups, np.random.default_rng(seed))


@given(st.lists(st.integers(0, 12), max_size=60).map(lambda g: [0, 1, *g]), st.integers(2, 7))
def test_folds_part_the_rows_and_keep_groups_whole(labels, n_folds):
    groups = as_labels(labels, "groups", len(labels))
    made = splits(n_folds, len(labels), groups)
    assert len(made) == min(n_folds, len(set(labels)))
    assert sorted(np.concatenate([test for _, test in made])) == list(range(len(labels)))
    for train, test in made:
        assert len(train) + len(test) == len(labels)
        assert not set(groups[train]) & set(groups[test])


def test_folds_are_even_shuffled_and_fixed_by_the_seed():
    first, again, other = ([test.tolist() for _, test in splits(5, 23, seed=s)] for s in (0, 0, 1))
    assert sorted(map(len, first)) == [4, 4, 5, 5, 5]
    assert first == again != other


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_splitters_are_used_unless_they_part_a_group():
    groups = np.arange(12) % 4
    assert len(splits(GroupKFold(2), 12, groups)) == 2
    with pytest.raises(InputError, match="both sides"):
        splits(KFold(3), 12, groups)


@pytest.mark.parametrize("cv", [1, 2.5, "five", [([0], [9])], [([0, 1], [1])], [1, 2], [([0],)]])
def test_wrong_folds_are_refused(cv):
    with pytest.raises(InputError, match="cv"):
        splits(cv, 4)


def test_labels_become_codes_in_order_of_appearance():
    for labels in (["b", "a", "b"], torch.tensor([7, 2, 7]), [[1.5], [0], [1.5]], [1, "1", 1]):
        assert as_labels(labels, "groups", 3).tolist() == [0, 1, 0]
    for gap in (None, np.nan):
        with pytest.raises(InputError, match="missing at row 1"):
            as_labels(["a", gap], "groups", 2)
    with pytest.raises(InputError, match="3 rows"):
        as_labels([1, 2], "groups", 3)
    with pytest.raises(InputError, match="one group"):
        splits(2, 3, np.zeros(3, dtype=int))


def test_a_generator_of_splits_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"list\(cv\)"):
        splits(KFold(2).split(range(4)), 4)
