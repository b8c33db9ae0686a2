import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sklearn_ite import KNeighborsITE, RLearner, Target, TLearner
from sklearn_ite._data.regression_target import RegressionTarget
from sklearn_ite._nuisance.categorical_predictions import CategoricalPredictions
from sklearn_ite._nuisance.smoothing import smooth_outcomes
from sklearn_ite._preprocessing.pipeline import encode_study
from sklearn_ite.datasets import fetch_lalonde, fetch_nhefs, make_simulation
from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.inference import (
    average_effect,
    best_linear_projection,
    subgroup_effects,
)
from sklearn_ite.model_selection import TreatmentKFold

ZERO_REGRESSOR = DummyRegressor(strategy="constant", constant=0)


@pytest.fixture(scope="module")
def data():
    return make_simulation(n_samples=4000, random_state=1)


@pytest.fixture(scope="module")
def effect(data):
    return average_effect(data.X, data.t, data.y)


@pytest.fixture(scope="module")
def small_data():
    return make_simulation(n_samples=300, random_state=2)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_each_estimand_matches_its_population_mean(data, effect, estimand):
    e = data.propensity
    tilt = {"ate": e**0, "att": data.t, "atc": 1 - data.t, "overlap": e * (1 - e)}
    result = effect.retarget(estimand)
    truth = np.average(data.ite, weights=tilt[estimand])
    assert abs(result.estimate - truth) < 3 * result.std_error < 0.2
    assert result.extrapolated_share < 0.001


def test_known_propensities_give_inverse_weighting_and_its_t_test(small_data):
    X, t, y = small_data.X, small_data.t, small_data.y
    result = average_effect(X, t, y, propensity=0.45, outcome_model=ZERO_REGRESSOR)
    terms = y * (t / 0.45 - (1 - t) / 0.55)
    assert result.estimate == pytest.approx(terms.mean())
    assert result.std_error == pytest.approx(stats.sem(terms))
    assert_allclose(
        result.interval, stats.ttest_1samp(terms, 0).confidence_interval(), 0.05
    )
    assert_allclose(result.effective_sample_size, np.bincount(t))


def test_grouped_duplicates_do_not_narrow_the_interval(small_data):
    options = {"propensity": 0.45, "outcome_model": ZERO_REGRESSOR}
    original = average_effect(small_data.X, small_data.t, small_data.y, **options)
    rows = np.repeat(np.arange(300), 4)
    duplicates = small_data.X[rows], small_data.t[rows], small_data.y[rows]
    assert_allclose(
        average_effect(*duplicates, groups=rows, **options).interval, original.interval
    )
    assert average_effect(*duplicates, **options).std_error < 0.51 * original.std_error


def test_weights_act_like_grouped_copies(small_data):
    options = {"propensity": 0.45, "outcome_model": ZERO_REGRESSOR}
    counts = np.arange(300) % 4
    rows = np.repeat(np.arange(300), counts)
    duplicates = small_data.X[rows], small_data.t[rows], small_data.y[rows]
    weighted = average_effect(
        small_data.X, small_data.t, small_data.y, sample_weight=counts, **options
    )
    assert_allclose(
        weighted.interval, average_effect(*duplicates, groups=rows, **options).interval
    )


def test_smoothing_corrects_shrunken_outcomes(data):
    target = Target(data.t, data.y)
    truth = np.c_[data.mu0, data.mu1]
    baseline = truth.mean(axis=1, keepdims=True)
    propensity = np.c_[1 - data.propensity, data.propensity]
    shrunken = CategoricalPredictions(
        RegressionTarget.from_target(target),
        truth - 0.3 * (baseline - baseline.mean()),
        propensity,
    )
    restored = smooth_outcomes(encode_study(data.X, target), shrunken, 0)
    assert (
        np.std(restored.outcomes - truth) < 0.1 < np.std(shrunken.outcomes - truth) / 4
    )


def test_few_groups_leave_few_degrees_of_freedom(small_data):
    result = average_effect(
        small_data.X, small_data.t, small_data.y, groups=np.arange(300) % 5
    )
    assert result.degrees_of_freedom <= 4.01
    assert np.diff(result.interval) > 2 * 2.7 * result.std_error


def test_interval_allows_for_events_in_an_arm_without_any():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    t, y = np.arange(4000) < 100, np.arange(4000) >= 3980
    assert average_effect(X, t, y, propensity=0.025).interval[1] > 0.025


def test_estimate_is_equivariant_to_swapping_arms_and_rescaling_y(small_data):
    options = {"outcome_model": Ridge(), "propensity_model": LogisticRegression()}
    X, t, y = small_data.X, small_data.t, small_data.y
    att = average_effect(X, t, y, estimand="att", **options)
    scaled = average_effect(X, t, 1e9 * y + 5e9, estimand="att", **options)
    assert_allclose(scaled.interval, 1e9 * np.array(att.interval))
    swapped = average_effect(X, 1 - t, y, estimand="atc", **options)
    assert swapped.estimate == pytest.approx(-att.estimate, abs=att.std_error / 2)


@pytest.mark.parametrize(
    "model",
    [None, make_pipeline(MinMaxScaler((0, 0.07)), LogisticRegression())],
    ids=["default", "regularized"],
)
def test_a_region_without_treated_rows_widens_the_interval(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    t = (x < 0) & (rng.random(3000) < 0.5)
    ite = 1 - 2 * np.maximum(x, 0)
    y = x + t * ite + rng.normal(size=3000)
    with pytest.warns(OverlapWarning, match="Overlap is better for estimand='att'"):
        effect = average_effect(x[:, None], t, y, propensity_model=model)
    assert effect.estimate - ite.mean() > 10 * effect.sampling_error
    assert effect.interval[0] < ite.mean()
    assert effect.extrapolated_share == pytest.approx(0.5, abs=0.1)
    low, high = effect.retarget("att").interval
    assert 0.7 < low < 1 < high < 1.3


@pytest.mark.parametrize("controls", ["psid", "cps"])
def test_lalonde_interval_covers_the_experimental_effect(data_home, controls):
    data = fetch_lalonde(controls)
    with pytest.warns(OverlapWarning, match="Overlap is better for"):
        effect = average_effect(data.X, data.t, data.y)
    assert effect.interval[0] < data.att < effect.interval[1]
    assert effect.n_clipped > 1000
    low, high = effect.retarget("att").interval
    assert -2000 < low < data.att < high < 6000


def test_nhefs_matches_the_published_effect(data_home):
    data = fetch_nhefs()
    assert average_effect(data.X, data.t, data.y).estimate == pytest.approx(
        3.5, abs=0.3
    )


def test_an_effect_estimator_in_a_search_supplies_cross_fitted_outcomes(small_data):
    pipeline = make_pipeline(StandardScaler(), KNeighborsITE())
    grid = {"kneighborsite__n_neighbors": [1]}
    search = GridSearchCV(pipeline, grid, cv=TreatmentKFold(2))
    result = average_effect(
        small_data.X, Target(small_data.t, small_data.y), outcome_model=search
    )
    # In sample, one neighbour would leave no residual and an error half as large.
    assert result.std_error > 0.2
    assert abs(result.estimate - small_data.ite.mean()) < 3 * result.std_error


@pytest.fixture(scope="module")
def frame(data):
    X = pd.DataFrame(data.X[:, :6]).add_prefix("x")
    side = np.where(X["x5"] > 0, "High", "low").astype(object)
    side[::7] = np.where(X["x5"][::7] > 0, " high", "LOW ")
    side[1::40] = None
    return X.assign(side=side, twice=2 * X["x0"], gaps=X["x4"].mask(X["x3"] > 1))


@pytest.fixture(scope="module")
def frame_effect(data, frame):
    return average_effect(
        frame, np.where(data.t, "drug", "none"), data.y, control="none"
    )


def test_polars_and_pandas_give_equal_intervals(data, frame, frame_effect):
    X = pl.DataFrame(
        {
            name: column.replace({np.nan: None}).tolist()
            for name, column in frame.items()
        }
    )
    assert average_effect(X, data.t, data.y).interval == frame_effect.interval


def test_subgroups_normalize_labels_and_average_to_the_estimate(
    data, frame, frame_effect
):
    table = subgroup_effects(frame_effect, "side")
    assert len(table) == 3
    assert table.index.isna().tolist() == [False, False, True]
    sizes = table["n_control"] + table["n_treated"]
    assert np.average(table["estimate"], weights=sizes) == pytest.approx(
        frame_effect.estimate
    )
    is_high = frame["side"].str.strip().str.lower() == "high"
    row = table[table.index.str.strip().str.lower() == "high"].iloc[0]
    assert row["low"] < data.ite[is_high].mean() < row["high"]
    subset_effect = frame_effect.retarget(subset=is_high)
    assert subset_effect.estimate == pytest.approx(row["estimate"], abs=0.01)


def test_a_subgroup_with_one_arm_has_no_estimate(data, effect):
    labels = (data.t == 1) & (np.arange(4000) < 50)
    assert subgroup_effects(effect, labels)["estimate"].isna().tolist() == [False, True]


def test_the_projection_is_least_squares_with_robust_errors(small_data):
    X, t, y = small_data.X, small_data.t, small_data.y
    effect = average_effect(X, t, y, propensity=0.45, outcome_model=ZERO_REGRESSOR)
    terms, design = y * (t / 0.45 - (1 - t) / 0.55), np.c_[np.ones(300), X[:, :2]]
    solver = np.linalg.pinv(design)
    errors = np.linalg.norm(solver * (terms - design @ solver @ terms), axis=1)
    table = best_linear_projection(effect, [0, 1])
    assert_allclose(table["estimate"], solver @ terms)
    assert_allclose(table["std_error"], errors, rtol=0.02)


def test_projection_names_its_terms_and_skips_collinear_ones(frame_effect):
    table = best_linear_projection(frame_effect, ["x0", "twice", "side", "gaps"])
    assert table.index.str.lower().str.split().str.join(" ").tolist() == [
        "intercept",
        "x0",
        "twice",
        "side: high against low",
        "side is missing",
        "gaps",
        "gaps is missing",
    ]
    assert table.index[table["estimate"].isna()].tolist() == ["twice"]
    assert table["low"].iloc[3] > 0.4


def test_a_column_far_from_zero_keeps_its_slope(small_data):
    X = small_data.X.copy()
    options = {"propensity": 0.45, "outcome_model": ZERO_REGRESSOR}
    unshifted = best_linear_projection(
        average_effect(X, small_data.t, small_data.y, **options), 0
    )
    X[:, 0] += 1e9
    shifted = best_linear_projection(
        average_effect(X, small_data.t, small_data.y, **options), 0
    )
    assert_allclose(shifted.loc["x0"], unshifted.loc["x0"], rtol=1e-4)


def test_repr_shows_significant_digits(effect):
    lines = repr(effect).splitlines()
    low, high = effect.interval
    assert lines[0] == (
        f"Average effect on all rows: {effect.estimate:.3f} "
        f"(95% interval {low:.3f} to {high:.3f}), p < 0.001"
    )
    assert "0 propensities clipped" in lines[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimand": "ATO"}, "estimand must be one of"),
        ({"confidence": 95}, "confidence"),
        ({"n_folds": 1}, "n_folds"),
        ({"subset": np.arange(300)}, "mask of booleans"),
        ({"subset": np.zeros(300, bool)}, "selects no row"),
        ({"subset": np.arange(300) < 2}, "subset needs at least 2"),
        ({"subset": [True, False]}, "subset has 2 rows"),
        ({"outcome_model": RLearner()}, "does not predict outcomes"),
        ({"outcome_model": Ridge}, "must be an instance"),
        ({"propensity_model": TLearner()}, "classifier"),
        ({"wieghts": 1}, "unexpected keyword"),
    ],
)
def test_invalid_options_raise_specific_errors(small_data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        average_effect(small_data.X, small_data.t, small_data.y, **options)


def test_data_that_identify_no_effect_are_rejected(small_data):
    X, t, y = small_data.X, small_data.t, small_data.y
    with pytest.raises(ValueError, match="Column 10 of X determines t"):
        average_effect(np.c_[X, t], t, y)
    with pytest.raises(ValueError, match="equals y"):
        average_effect(np.c_[X, y], t, y)
    with pytest.raises(ValueError, match="one value in every row"):
        average_effect(X, t, 0 * y)


def test_unknown_columns_and_too_many_subgroups_are_rejected(frame_effect):
    with pytest.raises(ValueError, match="no column 'age'"):
        best_linear_projection(frame_effect, "age")
    with pytest.raises(ValueError, match="qcut"):
        subgroup_effects(frame_effect, "x0")
