"""Confounders that are hard to encode: many levels, a long tail and a weekday."""

from functools import partial

import numpy as np
import pandas as pd


def simulate_levels(
    rng, level_count, *, mean_size=10, integer_ids=False, grouped=False
):
    """Levels of unequal sizes, `mean_size` on average, differ in t, in y and in x."""
    level = rng.integers(level_count, size=level_count * mean_size)
    level_effect, shift = rng.normal(size=(2, level_count))[:, level]
    x = 0.5 * shift + rng.normal(size=len(level))
    label = level if integer_ids else [f"store {k}" for k in level]
    X = pd.DataFrame({"x": x, "idle": rng.normal(size=len(x)), "store": label})
    groups = level if grouped else None
    return X, level_effect + 0.5 * x, 2 * level_effect + x, [x], level, groups


def simulate_long_tail(rng):
    z, x = rng.normal(size=(2, 2000))
    X = pd.DataFrame({"income": np.exp(10 + 1.5 * z), "x": x})
    return X, z, 2 * z + x, [z, x], np.zeros(2000), None


def simulate_weekday(rng):
    day = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(730, size=2000), "D")
    x, weekend = rng.normal(size=2000), day.day_of_week > 4
    X = pd.DataFrame({"day": day, "x": x})
    return X, 1.7 * weekend - 0.85, 3 * weekend + x, [x], day.day_of_week, None


# Each returns X, the log-odds, the baseline, its true terms and levels, and `groups`.
DESIGNS = {
    "200 levels": partial(simulate_levels, level_count=200),
    "600 levels": partial(simulate_levels, level_count=600),
    "300 levels as groups": partial(simulate_levels, level_count=300, grouped=True),
    "300 integer ids": partial(simulate_levels, level_count=300, integer_ids=True),
    "600 levels of 4 rows": partial(simulate_levels, level_count=600, mean_size=4),
    "long tail": simulate_long_tail,
    "weekday": simulate_weekday,
}
