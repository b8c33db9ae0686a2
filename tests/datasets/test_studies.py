from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from sklearn_ite import KNeighborsITE
from sklearn_ite.datasets import (
    _studies,
    fetch_401k,
    fetch_hillstrom,
    fetch_lalonde,
    fetch_nhefs,
    fetch_twins,
)

# Each loader, the name of its URL constant, and the URL's path in the data directory.
SOURCES = {
    "hillstrom": (fetch_hillstrom, "_HILLSTROM_URL", "hillstrom/"),
    "nhefs": (fetch_nhefs, "_NHEFS_URL", "nhefs/"),
    "psid": (partial(fetch_lalonde, "psid"), "_LALONDE_URL", "lalonde/"),
    "cps": (partial(fetch_lalonde, "cps"), "_LALONDE_URL", "lalonde/"),
    "401k": (fetch_401k, "_PENSION_URL", "pension/"),
    "twins": (fetch_twins, "_TWINS_URL", "twins/Twin_Data.csv.gz"),
}


def compute_mean_difference(data, weights=None):
    weights = np.ones(len(data.t)) if weights is None else weights
    control, treated = (
        np.average(data.y, weights=weights * (data.t == arm)) for arm in (0, 1)
    )
    return treated - control


@pytest.mark.filterwarnings("error::sklearn_ite.exceptions.CovariateWarning")
@pytest.mark.parametrize("source_name", SOURCES)
def test_a_download_matches_its_checksum_and_can_be_fitted(
    source_name, data_home, server_factory, tmp_path, monkeypatch
):
    fetch_dataset, url_constant, path = SOURCES[source_name]
    monkeypatch.setattr(_studies, url_constant, server_factory(data_home) + path)
    data = fetch_dataset(data_home=tmp_path)
    pd.testing.assert_frame_equal(data.X, fetch_dataset().X)
    assert data.X.index.equals(pd.RangeIndex(len(data.t)))
    model = KNeighborsITE().fit(
        data.X, data.t, data.y, propensity=data.get("propensity")
    )
    assert np.isfinite(model.predict(data.X[:5])).all()


def test_a_checksum_mismatch_raises(server_factory, tmp_path, monkeypatch):
    (tmp_path / "NHEFS.csv").write_text("qsmk,wt82_71\n0,1\n")
    monkeypatch.setattr(_studies, "_NHEFS_URL", server_factory(tmp_path))
    with pytest.raises(OSError, match="checksum"):
        fetch_nhefs(data_home=tmp_path / "home")


@pytest.mark.parametrize(
    ("arm", "outcome", "row_count", "expected_effect"),
    [
        ("womens", "visit", 42_693, 0.0452),
        ("mens", "conversion", 42_613, 0.0068),
        ("either", "spend", 64_000, 0.5968),
    ],
)
def test_hillstrom_matches_published_effects(
    data_home, arm, outcome, row_count, expected_effect
):
    data = fetch_hillstrom(arm, outcome)
    assert data.X.shape == (row_count, 8)
    assert not {"segment", "visit", "conversion", "spend"} & set(data.X)
    assert data.propensity == pytest.approx(data.t.mean(), abs=0.002)
    assert compute_mean_difference(data) == pytest.approx(expected_effect, abs=1e-4)


def test_nhefs_gives_the_textbooks_weighted_estimate(data_home):
    data = fetch_nhefs()
    assert (data.X.shape, data.t.sum()) == ((1566, 9), 403)
    assert compute_mean_difference(data) == pytest.approx(2.54, abs=0.01)
    numeric_columns = data.X.select_dtypes("number")
    numeric_columns = (numeric_columns - numeric_columns.mean()) / numeric_columns.std()
    dummy_columns = pd.get_dummies(data.X.select_dtypes("category"))
    design_matrix = np.hstack([numeric_columns, numeric_columns**2, dummy_columns])
    probabilities = (
        LogisticRegression()
        .fit(design_matrix, data.t, np.full(len(design_matrix), 1e4))
        .predict_proba(design_matrix)
    )
    weights = 1 / probabilities[np.arange(len(design_matrix)), data.t]
    assert compute_mean_difference(data, weights) == pytest.approx(3.44, abs=0.01)


@pytest.mark.parametrize(
    ("controls", "row_count", "expected_difference"),
    [("trial", 260, 1794), ("psid", 2490, -15_205), ("cps", 15_992, -8498)],
)
def test_lalonde_matches_published_estimates(
    data_home, controls, row_count, expected_difference
):
    data = fetch_lalonde(controls)
    assert np.bincount(data.t).tolist() == [row_count, 185]
    assert [*data.X][-2:] == ["re74", "re75"]
    assert (compute_mean_difference(data), data.att) == pytest.approx(
        (expected_difference, 1794), abs=1
    )
    assert (data.propensity is None) == (controls != "trial")


def test_twins_are_confounded_by_their_stated_propensity(data_home):
    data = fetch_twins()
    assert data.X.shape == (11_400, 30)
    assert (data.y0.mean(), data.y1.mean()) == pytest.approx((0.177, 0.161), abs=1e-3)
    assert_array_equal(data.y, data.y0 + data.t * data.ite)
    assert compute_mean_difference(data) < data.ite.mean() - 0.1
    weights = 1 / np.where(data.t, data.propensity, 1 - data.propensity)
    assert compute_mean_difference(data, weights) == pytest.approx(
        data.ite.mean(), abs=0.02
    )
    assert compute_mean_difference(fetch_twins(confounding=0)) == pytest.approx(
        data.ite.mean(), abs=0.02
    )
    assert_array_equal(data.t, fetch_twins().t)
    assert (data.t != fetch_twins(random_state=1).t).any()


@pytest.mark.parametrize(
    ("fetch_dataset", "name", "value"),
    [
        (fetch_hillstrom, "arm", "none"),
        (fetch_hillstrom, "outcome", "segment"),
        (fetch_lalonde, "controls", "nsw"),
        (fetch_twins, "confounding", -1),
    ],
)
def test_invalid_arguments_raise(fetch_dataset, name, value):
    with pytest.raises(ValueError, match=name):
        fetch_dataset(**{name: value})
