import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.model_selection import GridSearchCV

from sklearn_ite import CausalForest, KNeighborsITE, Target
from sklearn_ite.exceptions import OutlierWarning, OverlapWarning
from sklearn_ite.inference import ConformalITE, average_effect, hold_out, sensitivity
from sklearn_ite.metrics import doubly_robust_scorer
from sklearn_ite.model_selection import TreatmentKFold

from .. import kinds


def make_trial(n_rows=3000):
    """Return a trial with mean effect 1, in which missingness depends on X and t."""
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(n_rows, 2)), rng.random(n_rows) < 0.5
    y = pd.Series(X[:, 0] + t * (1 + 2 * X[:, 0]) + rng.normal(size=n_rows))
    return X, t, y.where(rng.random(n_rows) < expit(0.7 + X[:, 0] * (0.3 + 0.7 * t)))


def test_average_includes_rows_with_missing_outcomes():
    X, t, y = make_trial()
    observed, expected = y.notna(), 1 + 2 * X[:, 0].mean()
    effect = average_effect(X, t, y, observed=observed, propensity=0.5)
    assert abs(effect.estimate - expected) < 2 * effect.std_error < 0.17
    assert (
        average_effect(X[observed], t[observed], y[observed]).interval[0]
        > expected + 0.2
    )
    assert sensitivity(effect, benchmark=0).bounds[0] <= effect.estimate


def test_estimators_searches_and_hold_out_support_observed():
    X, t, y = make_trial(1500)
    target = Target(t, y, observed=y.notna())
    held_out = hold_out(CausalForest(50), X, target)
    assert np.abs(held_out.ite - 1 - 2 * held_out.X[:, 0]).mean() < 0.3
    grid, cv = {"n_neighbors": [1, 25]}, TreatmentKFold(2)
    search = GridSearchCV(KNeighborsITE(), grid, scoring=doubly_robust_scorer, cv=cv)
    assert search.fit(X, target).best_params_ == {"n_neighbors": 25}
    with pytest.raises(ValueError, match="each row's own outcome"):
        ConformalITE().fit(X, target)


@pytest.mark.parametrize(
    "make_study",
    [
        kinds.simulate_multi_arm_study,
        kinds.simulate_dose_study,
        kinds.simulate_instrument_study,
    ],
)
def test_every_treatment_kind_supports_observed(make_study):
    X, keywords, effects = make_study(2500)
    observed = np.random.default_rng(1).random(2500) < expit(1 + 1.2 * X[:, 1])
    keywords["y"] = np.where(observed, keywords["y"], np.nan)
    effect = average_effect(X, **keywords, observed=observed, n_repeats=1)
    assert np.all(np.abs(effect.estimate - effects.mean(axis=0)) < 3 * effect.std_error)
    assert np.all(effect.std_error < 0.13)


def test_binary_outcome_stays_bounded_and_unobserved_values_are_ignored():
    X, t, y = make_trial(300)
    labels = (y > 1).astype(object).where(y.notna(), "refused")
    from_labels, from_booleans = (
        KNeighborsITE(1).fit(X, t, outcome, observed=y.notna()).predict(X)
        for outcome in (labels, y > 1)
    )
    assert_array_equal(from_labels, from_booleans)
    assert np.abs(from_labels).max() == 1


def test_outlier_warns_and_is_included_in_the_average():
    X, t, y = make_trial(300)
    y[y[t].first_valid_index()] = 9999
    with pytest.warns(OutlierWarning, match="9999"):
        assert average_effect(X, t, y, observed=y.notna(), n_repeats=1).estimate > 25


def test_region_without_observed_outcomes_warns():
    X, t, y = make_trial(600)
    with pytest.warns(OverlapWarning, match="almost never observed"):
        effect = average_effect(X, t, y, observed=y.notna() & (X[:, 1] < 0.5))
    assert effect.extrapolated_share == pytest.approx(0.31, abs=0.08)


def test_errors_name_the_remedy():
    X, t, y = make_trial(100)
    with pytest.raises(ValueError, match="Pass observed"):
        Target(t, y)
    with pytest.raises(ValueError, match="must be False there"):
        Target(t, y, observed=np.ones(100))
    with pytest.raises(ValueError, match="index of observed"):
        Target(t, y, observed=y.notna().set_axis(range(1, 101)))
    with pytest.raises(ValueError, match="Only 0 treated rows"):
        average_effect(X, t, y, observed=y.notna() & ~t)
    with pytest.raises(ValueError, match="equals y"):
        average_effect(np.c_[X, y], t, y, observed=y.notna())
