import numpy as np
import pandas as pd
import pytest

from sklearn_ite import CausalForest, report

MARKUP_LABEL = '<img src=x onerror="document.title=1">$a_$ & </table>'


@pytest.fixture(scope="module")
def campaign():
    """Only southern customers respond. The page must omit the names and the outlier."""
    rng, row_count = np.random.default_rng(0), 1500
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, row_count),
            MARKUP_LABEL: rng.choice(["north", f"south{MARKUP_LABEL}"], row_count),
            "name": [f"Customer-{row // 2}" for row in range(row_count)],
        }
    )
    t = pd.Series(rng.random(row_count) < 0.3 + X.age / 200, name="<b>coupon</b>")
    y = (
        10
        + X.age / 10
        + 3 * t * (X[MARKUP_LABEL] != "north")
        + rng.normal(size=row_count)
    )
    y[777] = 987.654
    return X, t, y.rename("<i>spend")


@pytest.fixture(scope="module")
def campaign_report(campaign):
    with pytest.warns(UserWarning, match="987.654"):
        return report(*campaign, estimator=CausalForest(50), cost=1, progress=False)
