import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score, learning_curve, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from sklearn_ite import Target, TLearner
from sklearn_ite.datasets import make_simulation
from sklearn_ite.exceptions import CovariateWarning
from sklearn_ite.metrics import r_loss_scorer
from sklearn_ite.model_selection import TreatmentKFold

Y = [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("t", "control"),
    [
        ([0.0, 1.0, 1.0, 0.0], None),
        (["0", " 1", "1.0", "0 "], None),
        (["False", "TRUE", "true", "false"], None),
        (pd.Series([False, True, True, False], dtype="boolean"), None),
        (pd.Categorical([0, 1, 1, 0], categories=[1, 0]), None),
        (pl.Series([0, 1, 1, 0], dtype=pl.UInt8), None),
        (np.array([[0], [1], [1], [0]]), None),
        (["Placebo ", "drug", "DRUG", "placebo"], "placebo"),
        (["None", "drug", "drug", "none"], "None"),
        ([2, 1, 1, 2], 2),
        ([1, 0, 0, 1], 1),
    ],
)
def test_all_formats_of_t_are_parsed(t, control):
    assert Target(t, Y, control=control).t.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"t": ["a", "b", "a", "b"]}, "Name the untreated arm"),
        ({"t": ["a", "b", "a", "b"], "control": "c"}, "not among the values"),
        ({"t": ["a", "b", "c", "b"]}, "3 distinct values"),
        ({"t": ["a", "b", " ", "b"], "control": "a"}, "t is missing"),
        ({"t": ["a", "NA", "a", "NA"], "control": "a"}, "t is missing"),
        ({"y": ["yes", "no", "maybe", "no"]}, "y holds 'yes'"),
        ({"y": [1e200, 0, 0, 0]}, "past 1e100"),
        ({"y": np.ones((4, 2))}, "one value per row"),
        ({"propensity": [1.5, 0.5, 0.5, 0.5]}, "between 0 and 1"),
        ({"randomized": [0, 1, 2, 1]}, "mask"),
        ({"sample_weight": [1, -1, 1, 1]}, "negative"),
        ({"sample_weight": [1, 1]}, "sample_weight has 2 rows"),
        ({"groups": ["a", None, "b", "b"]}, "groups is missing"),
        ({"y": pd.Series(Y), "groups": pd.Series(Y)[::-1]}, "index of groups"),
    ],
)
def test_errors_name_the_cause(columns, message):
    with pytest.raises(ValueError, match=message):
        Target(**{"t": [0, 1, 0, 1], "y": Y, **columns})


def test_rows_stay_aligned():
    rows = np.arange(40)
    target = Target(
        rows % 2,
        pd.Series(rows, index=rows + 100),
        propensity=(rows + 1) / 50,
        randomized=rows % 3 == 0,
        sample_weight=rows + 1,
        groups=rows // 4,
    )
    _, test_indices, _, subset = train_test_split(rows, target, random_state=0)
    assert_array_equal(np.asarray(subset), test_indices)
    assert_array_equal(subset.t, test_indices % 2)
    assert_array_equal(subset.propensity, (test_indices + 1) / 50)
    assert_array_equal(subset.randomized, test_indices % 3 == 0)
    assert_array_equal(subset.sample_weight, test_indices + 1)
    assert_array_equal(subset.groups, test_indices // 4)
    assert_array_equal(subset.index, test_indices + 100)


def test_slicing_preserves_the_outcome_type():
    assert not Target([0, 1, 0], [0, 1, 2])[:2].binary


def test_a_column_given_twice_must_agree():
    target = Target([0, 1, 0, 1], Y, groups=list("abba"), sample_weight=[1, 2, 3, 4])
    assert target[1:].with_columns(groups=list("bba")).groups.tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="given twice"):
        target.with_columns(sample_weight=[4, 3, 2, 1])


def test_a_target_works_with_scikit_learn_utilities():
    data = make_simulation("wide", n_samples=600, n_features=6, random_state=0)
    X, target = data.X, Target(data.t, data.y)
    model = TLearner(LinearRegression()).fit(X, target)
    importance = permutation_importance(
        model, X, target, scoring=r_loss_scorer, n_repeats=1, random_state=0
    )
    assert importance.importances_mean.argmax() == 0
    assert np.all(np.diff(partial_dependence(model, X, [0])["average"]) > 0)
    _, _, scores = learning_curve(
        model, X, target, train_sizes=[1.0], cv=TreatmentKFold(2)
    )
    expected = cross_val_score(model, X, target, cv=TreatmentKFold(2))
    assert scores[0] == pytest.approx(expected)
    levels = np.digitize(X[:, :1], [-0.5, 0.5])
    encoded = make_pipeline(TargetEncoder(), model).fit(levels, target)
    assert np.all(np.diff(encoded.predict([[0], [1], [2]])) > 0)


def test_a_target_is_rejected_as_t():
    target = Target([0, 1, 0, 1], [1, 1, 0, 0])
    with pytest.raises(TypeError, match=r"target\.t"):
        TLearner().fit(np.eye(4), target, target.y)


@pytest.mark.parametrize("column", [{"propensity": 0.5}, {"randomized": True}])
def test_unrouted_scorer_metadata_is_rejected(column):
    with pytest.raises(ValueError, match="Put it in the Target"):
        TLearner().fit(np.eye(4), Target([0, 1, 0, 1], Y), **column)


def test_a_pipeline_may_reset_the_index_of_a_fold():
    data = make_simulation(n_samples=60, random_state=0)
    scaler = StandardScaler().set_output(transform="pandas")
    model = make_pipeline(SimpleImputer(), scaler, TLearner(LinearRegression()))
    X, target = pd.DataFrame(data.X), Target(pd.Series(data.t), pd.Series(data.y))
    scores = cross_val_score(model, X, target, cv=TreatmentKFold(2))
    assert np.isfinite(scores).all()


def test_leakage_of_t_or_y_into_x_is_reported():
    data = make_simulation(n_samples=60, random_state=0)
    X = pd.DataFrame(data.X).add_prefix("x")
    with pytest.raises(ValueError, match="Column 'arm' of X determines the treatment"):
        TLearner().fit(X.assign(arm=2 - data.t), data.t, data.y)
    with pytest.warns(CovariateWarning, match="Column 'result' of X equals y"):
        TLearner().fit(X.assign(result=data.y), data.t, data.y)
