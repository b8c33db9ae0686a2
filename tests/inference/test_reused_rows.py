"""Held-out tests are robust to training rows, duplicates and rounding errors."""

from functools import partial

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from sklearn_ite import KNeighborsITE, SLearner, Target
from sklearn_ite.exceptions import DuplicateRowsWarning, OutlierWarning, OverlapWarning
from sklearn_ite.inference import (
    HeldOut,
    average_effect,
    calibration_test,
    hold_out,
    rate,
)
from sklearn_ite.metrics import doubly_robust_scorer
from sklearn_ite.policy import whom_to_treat

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(2000, 4)), RNG.binomial(1, 0.5, 2000)
Y = X[:, 0] + T + RNG.normal(size=2000)


@pytest.mark.parametrize("y", [Y, Y > 0.5], ids=["continuous", "binary"])
@pytest.mark.parametrize(
    "rows", [np.r_[999:-1:-1], np.r_[1:1000], np.r_[850:2000]], ids=len
)
def test_training_rows_are_rejected_in_any_order_or_subset(y, rows):
    model = make_pipeline(PCA(), KNeighborsITE()).fit(X[:1000], Target(T, y)[:1000])
    with pytest.raises(ValueError, match="rows that the estimator was fitted on"):
        HeldOut.from_estimator(model, X[rows], T[rows], y[rows])
    assert HeldOut.from_estimator(model, X[1000:], T[1000:], y[1000:]).ite.std() > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_values", [2, 5, 12])
def test_coincidentally_equal_rows_are_not_grouped(n_values):
    X_discrete, y = RNG.integers(n_values, size=(2000, 3)), Y > 0.5
    model = KNeighborsITE().fit(X_discrete[:1000], T[:1000], y[:1000])
    HeldOut.from_estimator(model, X_discrete[1000:], T[1000:], y[1000:])
    assert hold_out(model, X_discrete, T, y).target.groups is None


@pytest.mark.parametrize(("X", "y"), [(X, Y > 0.5), (X > 0, Y)], ids=["by X", "by y"])
def test_duplicates_are_not_split(X, y):
    rows = np.r_[:1000, :300]
    with pytest.warns(DuplicateRowsWarning, match="300 rows .* 1000 of that at 0"):
        held_out = hold_out(KNeighborsITE(), X[rows], T[rows], y[rows])
    assert not set(rows[held_out.rows]) & set(np.delete(rows, held_out.rows))


def test_the_opposite_control_is_rejected():
    arms = np.where(T, "drug", "placebo")
    model = KNeighborsITE().fit(X[:1000], arms[:1000], Y[:1000], control="placebo")
    rows = X[1000:], Target(arms[1000:], Y[1000:], control="Drug")
    for evaluate in (
        model.score,
        partial(HeldOut.from_estimator, model),
        partial(doubly_robust_scorer, model),
    ):
        with pytest.raises(ValueError, match="fitted with control='placebo'"):
            evaluate(*rows)
    assert np.isfinite(model.score(X[1000:], T[1000:], Y[1000:]))


def test_predictions_that_differ_by_rounding_are_ties():
    skewed = np.exp(X[:, :2])
    y = 3 * skewed[:, 0] + skewed[:, 0] * T / 2 + RNG.normal(size=2000)
    held_out = hold_out(SLearner(LinearRegression()), skewed, T, y)
    ite = held_out.estimator.predict(skewed)
    assert 0 < np.ptp(ite) < 1e-12
    assert rate(held_out).estimate == 0
    assert all(
        "no variation found" in repr(test(held_out))
        for test in (rate, calibration_test)
    )
    assert (
        whom_to_treat(ite, budget=0.1) == whom_to_treat(0 * ite + 1, budget=0.1)
    ).all()


def test_outlier_affects_the_average_but_not_other_subgroups():
    y, row = Y.copy(), np.flatnonzero(T)[0]
    y[row] = 9999
    with pytest.warns(OutlierWarning):
        effect = average_effect(X, T, y, propensity=0.5)
    assert effect.estimate == pytest.approx(1 + 9999 / 1000, abs=0.2)
    without_outlier = effect.retarget(subset=np.arange(2000) != row)
    assert without_outlier.estimate == pytest.approx(1, abs=0.1)


def test_column_that_almost_determines_t_gives_a_bounded_estimate():
    dose = T * RNG.integers(1, 4, 2000) * (np.arange(2000) > 6)
    with pytest.warns(OverlapWarning):
        effect = average_effect(np.c_[X, dose], T, Y)
    assert effect.interval[0] < 1 < effect.interval[1]
    assert abs(effect.estimate - 1) < Y.std()
