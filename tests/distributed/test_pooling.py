"""Labels and choices in the results of several shards."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from sklearn_ite import CausalForest
from sklearn_ite._statistics.estimate import Estimate
from sklearn_ite._statistics.pooling import pool_estimates
from sklearn_ite.inference import hold_out
from sklearn_ite.policy import DoseValue, policy_value

pytestmark = pytest.mark.usefixtures("small_shards")


def hold_out_equal_arms(labels):
    """Return a `hold_out` result without effects, so shards differ in the best arm."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(6000, 2)), columns=["x", "y"])
    frame = dd.from_pandas(table.assign(t=rng.choice(labels, 6000)), npartitions=2)
    return hold_out(
        CausalForest(10, n_folds=2),
        frame[["x"]],
        frame.t,
        frame.y,
        control=labels[0],
        propensity=[1 / 3] * 3,
        outcome_model=LinearRegression(),
        n_folds=2,
    )


def test_the_best_arm_is_a_label():
    labels = [10.0, 20.0, 35.0]
    assert policy_value(hold_out_equal_arms(labels)).best_arm in labels


def test_arm_fractions_are_pooled_by_normalized_label():
    fractions = policy_value(hold_out_equal_arms([*"abcABC"])).shares
    assert fractions.index.str.lower().tolist() == [*"abc"]
    assert fractions.sum() == pytest.approx(1)


def test_the_best_single_dose_is_that_of_a_shard():
    estimate = Estimate(
        estimate=0,
        sampling_error=1,
        extrapolation_error=0,
        degrees_of_freedom=9,
        confidence=0.95,
    )
    values = [
        DoseValue.from_estimate(
            estimate,
            mean_dose=dose,
            best_single_dose=dose,
            gain_over_given=estimate,
            gain_over_best_single_dose=estimate,
        )
        for dose in (0.0, 1.0, 8.0)
    ]
    pooled = pool_estimates(values, [1, 1, 1])
    assert (pooled.best_single_dose, pooled.mean_dose) == (1, pytest.approx(3))


def test_the_baseline_of_a_gain_is_the_arm_that_is_named():
    held_out = hold_out_equal_arms([*"abc"])
    values = {arm: policy_value(held_out, treat=arm) for arm in "abc"}
    best = max(values, key=lambda arm: values[arm].estimate)
    for value in values.values():
        assert value.best_arm == best
        expected = value.estimate - values[best].estimate
        assert value.gain_over_best_arm.estimate == pytest.approx(expected, abs=1e-9)
