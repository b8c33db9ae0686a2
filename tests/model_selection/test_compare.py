import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import KNeighborsITE, SLearner, Target, TLearner, compare
from sklearn_ite.datasets import make_simulation
from sklearn_ite.exceptions import DuplicateRowsWarning
from sklearn_ite.metrics import doubly_robust_loss, root_pehe
from sklearn_ite.model_selection import TreatmentKFold

DATA = make_simulation("wide", n_samples=300, n_features=6, random_state=0)
TARGET = Target(DATA.t, DATA.y)


def test_losses_equal_those_of_cross_val_predict(capsys):
    model, cv = TLearner(Ridge()), TreatmentKFold(2)
    table = compare({"ridge": model}, DATA.X, DATA.t, DATA.y, cv=2, ite=DATA.ite)
    assert "2/2" in capsys.readouterr().err
    assert list(table.index) == ["ridge", "constant effect"]
    row, baseline = table.iloc[0], table.iloc[1]
    predicted = cross_val_predict(model, DATA.X, TARGET, cv=cv)
    losses = [
        doubly_robust_loss(DATA.X[test], DATA.t[test], DATA.y[test], predicted[test])
        for _, test in cv.split(DATA.X, TARGET)
    ]
    assert row.doubly_robust_loss == pytest.approx(np.mean(losses))
    assert row.root_pehe == pytest.approx(root_pehe(DATA.ite, predicted))
    assert row.gain == pytest.approx(
        baseline.doubly_robust_loss - row.doubly_robust_loss
    )
    assert 0 < row.gain_se < row.doubly_robust_loss_se
    assert row.fit_time > 0


def test_failure_is_reported_and_other_results_are_kept():
    models = [KNeighborsITE(1000), make_pipeline(StandardScaler(), KNeighborsITE())]
    with pytest.warns(FitFailedWarning, match="KNeighborsITE failed"):
        table = compare(models, DATA.X, TARGET, cv=2, scoring="pehe_nn", ite=DATA.ite)
    assert table.index[-1] == "KNeighborsITE"
    assert "of 1000 needed" in table.error.iloc[-1]
    assert table.pehe_nn.isna().tolist() == [False, False, True]
    assert table.error["KNeighborsITE_2"] == ""


def test_one_seed_gives_one_table_for_any_n_jobs():
    models = [TLearner(ExtraTreesRegressor(5))]
    options = {"cv": 2, "scoring": ["policy_risk", "factual_error"], "propensity": 0.5}
    first, second = (
        compare(models, DATA.X, TARGET, n_jobs=n_jobs, **options).drop(
            columns="fit_time"
        )
        for n_jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(first, second)
    assert first.factual_error.isna().to_dict() == {
        "TLearner": False,
        "constant effect": True,
    }


def test_one_arm_folds_are_rejected():
    rows = np.argsort(DATA.t)
    with pytest.raises(ValueError, match="TreatmentKFold"):
        compare([KNeighborsITE()], DATA.X[rows], TARGET[rows], cv=KFold())


def test_folds_that_cannot_be_scored_are_rejected_before_any_fit(capsys):
    groups = np.arange(300) % 16
    with pytest.raises(ValueError, match="in every test fold, needs at least 2 groups"):
        compare([KNeighborsITE()], DATA.X, groups < 8, DATA.y, groups=groups)
    assert "compare" not in capsys.readouterr().err


def simulate_trial_with_external_controls(row_count=2400):
    """The layout of Jobs, with a constant effect of 0.5."""
    rng, randomized = np.random.default_rng(0), np.arange(row_count) < row_count / 4
    X = rng.normal(size=(row_count, 2)) + 4 * ~randomized[:, None]
    t = randomized & (rng.random(row_count) < 0.5)
    y = 3 * ~randomized + 0.5 * t + rng.normal(size=row_count)
    return X, Target(t, y, randomized=randomized)


def test_policy_risk_baseline_is_the_best_single_arm_in_the_trial():
    X, target = simulate_trial_with_external_controls()
    table = compare([KNeighborsITE()], X, target, scoring="policy_risk", cv=3, ite=0.5)
    treated_mean = target.y[target.t == 1].mean()
    risk = table.policy_risk["constant effect"]  # The mean of the folds' means.
    assert risk == pytest.approx(1 - treated_mean, abs=1e-3)
    assert table.root_pehe["constant effect"] < 0.2
    assert -0.15 < table.gain["KNeighborsITE"] <= 0.05


@pytest.mark.parametrize("scoring", ["doubly_robust_loss", "r_loss", "pehe_nn"])
def test_constant_candidate_does_not_gain_over_the_baseline(scoring):
    data = make_simulation(n_samples=600, random_state=0)
    table = compare([SLearner(Ridge())], data.X, data.t, data.y, scoring=scoring, cv=2)
    assert table.gain["SLearner"] < table.gain_se["SLearner"]


def test_duplicate_rows_stay_in_one_fold():
    rng, rows = np.random.default_rng(0), np.tile(np.arange(200), 3)
    X, t, y = rng.normal(size=(200, 3)), rng.integers(2, size=200), rng.normal(size=200)
    with pytest.warns(DuplicateRowsWarning, match="400 rows"):
        table = compare([KNeighborsITE(1)], X[rows], t[rows], y[rows], scoring="r_loss")
    assert table.gain["KNeighborsITE"] < 0


def test_splitter_that_divides_clusters_is_rejected():
    with pytest.raises(ValueError, match="`cv` puts 30 clusters of `groups` in both"):
        compare(
            [KNeighborsITE()], DATA.X, TARGET, groups=np.arange(300) % 30, cv=KFold()
        )


def test_frozen_candidate_is_scored_only_if_fitted_on_other_rows():
    other_data = make_simulation("wide", n_samples=300, n_features=6, random_state=1)
    models = {
        "other rows": TLearner(Ridge()).fit(other_data.X, other_data.t, other_data.y),
        "same rows": KNeighborsITE(1).fit(DATA.X, TARGET),
    }
    frozen = {name: FrozenEstimator(model) for name, model in models.items()}
    with pytest.warns(FitFailedWarning, match="same rows failed"):
        table = compare(frozen, DATA.X, TARGET, cv=2, ite=DATA.ite)
    expected = root_pehe(DATA.ite, models["other rows"].predict(DATA.X))
    assert table.root_pehe["other rows"] == pytest.approx(expected)
    assert "was fitted on some or all of these rows" in table.error["same rows"]
