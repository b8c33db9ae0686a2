import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sklearn_ite import Target
from sklearn_ite.datasets import fetch_lalonde
from sklearn_ite.inspection import common_support


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("treated_fraction", "n_columns"), [(0.5, 2), (0.5, 100), (0.02, 10)]
)
def test_a_trial_is_supported_nearly_everywhere(rng, treated_fraction, n_columns):
    X, X_new = rng.normal(size=(2, 2000, n_columns))
    t = rng.random(2000) < treated_fraction
    assert common_support(X, t)["extrapolated"].mean() < 0.02
    assert common_support(X, t, X_new)["extrapolated"].mean() < 0.02


@pytest.mark.parametrize("uses_new_rows", [False, True])
def test_regions_without_an_arm_are_found(rng, uses_new_rows):
    X, X_new = rng.uniform(-1, 1, size=(2, 3000, 5))

    def compute_propensity(
        X,
    ):  # 0 in a central band, and 1 in a corner.
        corner = (X[:, 0] > 0.4) & (X[:, 1] > 0.4)
        return np.select([abs(X[:, 0]) < 0.2, corner], [0, 1], 0.5)

    support = common_support(
        X, rng.random(3000) < compute_propensity(X), X_new if uses_new_rows else None
    )
    reason, expected = (
        support["reason"],
        compute_propensity(X_new if uses_new_rows else X),
    )
    assert np.mean(reason[expected == 0] == "no treated counterpart") > 0.9
    assert np.mean(reason[expected == 1] == "no control counterpart") > 0.8
    assert np.mean(reason[expected == 0.5] != "") < 0.02


def test_the_reason_names_the_out_of_range_column(rng):
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 60, 500),
            "town": rng.choice(["Leeds", "York", None], 500),
            "site": "A",
        }
    )
    X_new = pd.DataFrame(
        {
            "age": [40, 61, 40, 70, np.nan, 40, 40],
            "town": [" leeds", "York", None, "York", "York", "Hull", "York"],
            "site": [*"AAAAAAB"],
        },
        index=[*"abcdefg"],
    )
    t = rng.choice(["drug", "placebo"], 500)
    support = common_support(X, t, X_new, control="placebo")
    flagged_columns = support["reason"].str.removesuffix(
        " is outside the training data"
    )
    assert flagged_columns.tolist() == ["", "", "", "age", "age", "town", "site"]
    assert support.index[support["extrapolated"]].tolist() == [*"defg"]
    polars_frame = pl.DataFrame(
        X_new.to_dict("list") | {"town": [*X_new.town.fillna("")]}
    )
    polars_support = common_support(X, t, polars_frame, control="placebo")
    assert_array_equal(polars_support["reason"], support["reason"])


def test_unseen_combinations_of_in_range_values_are_outliers(rng):
    X = rng.normal(size=(2000, 8))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    X_new = np.zeros((2, 8))
    X_new[:, :2] = [[1.5, 1.5], [1.5, -1.5]]
    t, scales = rng.random(2000) < 0.5, 10.0 ** np.arange(-4, 4)
    reason = common_support(X * scales, t, X_new * scales)["reason"]
    assert reason.tolist() == ["", "far from the training rows"]


def test_an_empty_region_and_an_isolated_training_row_are_outliers(rng):
    angle = rng.uniform(0, 2 * np.pi, 600)
    ring, t = np.column_stack([np.cos(angle), np.sin(angle)]), rng.random(600) < 0.5
    support = common_support(ring, t, [[0, 0], [0, 1]])
    assert support["extrapolated"].tolist() == [True, False]
    ring[7] = 0
    assert np.flatnonzero(common_support(ring, t)["extrapolated"]).tolist() == [7]


def test_small_clusters_in_a_large_sample_are_not_outliers(rng):
    X = rng.normal(size=(40_000, 4))
    X[:40] = np.repeat(6 * rng.choice([-1, 1], (10, 4)), 4, axis=0) + X[:40] / 100
    assert not common_support(X, rng.random(40_000) < 0.5)["extrapolated"][:40].any()


def test_rows_without_weight_give_no_support(rng):
    X, t = rng.uniform(size=(600, 1)), rng.random(600) < 0.5
    support = common_support(X, t, sample_weight=X[:, 0] < 0.5)["extrapolated"]
    assert support[X[:, 0] > 0.6].all()
    assert not support[X[:, 0] < 0.5].any()


def test_known_propensities_are_used(rng):
    X, propensity = rng.uniform(size=(300, 2)), np.repeat([0.5, 0.001], [290, 10])
    target = Target(rng.random(300) < propensity, X[:, 0], propensity=propensity)
    assert_array_equal(common_support(X, target)["extrapolated"], propensity < 0.5)


def test_lalonde_survey_controls_lack_support(data_home):
    trial, survey = fetch_lalonde(), fetch_lalonde("psid")
    assert common_support(trial.X, trial.t)["extrapolated"].mean() < 0.05
    flagged = common_support(survey.X, survey.t)["extrapolated"]
    assert flagged[survey.t == 0].mean() > 0.5


def test_invalid_input_raises(rng):
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    t = np.arange(40) % 2
    with pytest.raises(ValueError, match="same order"):
        common_support(X, t, X[["b", "a"]])
    with pytest.raises(ValueError, match="Only one arm"):
        common_support(X, 0 * t)
    with pytest.raises(ValueError, match="X has 40 rows"):
        common_support(X, t[1:])
