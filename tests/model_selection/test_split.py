import numpy as np
import pytest

from sklearn_ite import Target
from sklearn_ite.model_selection import TreatmentKFold


def test_folds_partition_sorted_rows_and_stratify_rare_ones():
    rows = np.arange(200)
    target = Target(rows < 10, rows % 40 == 39)
    folds = list(TreatmentKFold().split(rows, target))
    assert sorted(np.concatenate([test for _, test in folds])) == list(rows)
    for train, test in folds:
        assert sorted([*train, *test]) == list(rows)
        assert (len(test), target.t[test].sum(), target.y[test].sum()) == (40, 2, 1)


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_not_split_and_every_fold_has_both_arms(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(12), rng.integers(2, 9, size=12))
    t = (groups == 0) | (np.isin(groups, [1, 2, 3]) & (np.arange(len(groups)) % 2 == 0))
    y, splitter = rng.normal(size=len(t)), TreatmentKFold(4, random_state=seed)
    target_splits = splitter.split(y, Target(t, y, groups=groups))
    argument_splits = splitter.split(y, Target(t, y), groups)
    for (train, test), (_, expected) in zip(
        target_splits, argument_splits, strict=True
    ):
        assert not set(groups[train]) & set(groups[test])
        assert set(t[test]) == {False, True}
        assert list(test) == list(expected)


def test_errors_name_the_cause():
    rows = np.arange(20)
    with pytest.raises(ValueError, match="at least 5 treated rows, but there are 3"):
        next(TreatmentKFold().split(rows, Target(rows < 3, rows)))
    with pytest.raises(ValueError, match="groups with control rows"):
        next(TreatmentKFold().split(rows, Target(rows % 2, rows), rows // 10))
    with pytest.raises(ValueError, match=r"Target\(t, y\)"):
        next(TreatmentKFold().split(rows, rows))


@pytest.mark.parametrize("seed", range(10))
def test_every_fold_has_weight_in_both_arms(seed):
    rows = np.arange(24)
    t, groups = rows % 2, rows // 2
    weights = (t == 0) | np.isin(groups, [3, 8])
    target = Target(t, rows, groups=groups, sample_weight=weights)
    for _, test in TreatmentKFold(2, random_state=seed).split(rows, target):
        assert set(t[test][weights[test]]) == {0, 1}
