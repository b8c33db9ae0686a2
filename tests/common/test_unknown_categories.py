"""An unknown label raises the same warning at any batch size."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from sklearn_ite import AutoITE, RLearner, TLearner
from sklearn_ite._tables import encoding
from sklearn_ite.exceptions import CovariateWarning

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "plan": RNG.choice(["basic", "premium", None], 400),
        "store": np.char.add("s", np.arange(400).astype(str))[np.arange(400) % 50],
        "age": RNG.normal(size=400),
    }
)
T, Y = RNG.integers(2, size=400), RNG.normal(size=400)


@pytest.fixture(scope="module")
def model():
    return TLearner(Ridge()).fit(X, T, Y)


def record_messages(model, X):
    with warnings.catch_warnings(record=True, action="always") as records:
        model.predict(X)
    assert all(record.category is CovariateWarning for record in records)
    return [str(record.message) for record in records]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("chunk_size", [7, 16_384])
@pytest.mark.parametrize(
    "plans", [["P"], ["P"] * 100, ["basic"] * 99 + ["P"]], ids=["1", "100", "1 of 100"]
)
def test_unknown_label_warns_once(model, plans, chunk_size, container, monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_CHUNK_ROW_COUNT", chunk_size)
    row_count = len(plans)
    rows = container(
        {"plan": plans, "store": ["s1"] * row_count, "age": [0.0] * row_count}
    )
    (message,) = record_messages(model, rows)
    assert "'plan'" in message
    assert "such as ['p']" in message


@pytest.mark.parametrize(
    "cell",
    [{"plan": None}, {"plan": ""}, {"plan": "N/A"}, {"store": "new"}, {"age": np.nan}],
    ids=str,
)
def test_empty_cell_or_new_identifier_does_not_warn(model, cell):
    row = X[:1].assign(**cell)
    assert record_messages(model, row) == []
    assert record_messages(model, pd.concat([row, X])) == []


@pytest.mark.parametrize("chunk_size", [7, 40, 16_384])
def test_empty_column_is_detected_over_all_chunks(model, chunk_size, monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_CHUNK_ROW_COUNT", chunk_size)
    assert len(record_messages(model, X.assign(age=np.nan))) == 1
    assert record_messages(model, X.assign(age=X.age.where(X.index >= 100))) == []


@pytest.mark.parametrize(("rare_count", "warning_count"), [(1, 1), (20, 0)])
def test_warning_depends_on_the_rate_of_new_labels(rare_count, warning_count):
    plans = [*(f"other {index}" for index in range(rare_count)), *X.plan[rare_count:]]
    model = TLearner(Ridge()).fit(X.assign(plan=plans), T, Y)
    assert len(record_messages(model, X[:1].assign(plan="P"))) == warning_count


def test_new_cluster_does_not_warn():
    clinics = X.assign(plan=[*"abcdefgh"] * 50)
    model = TLearner(Ridge()).fit(clinics, T, Y, groups=clinics.plan)
    assert record_messages(model, clinics.assign(plan="z")) == []


def test_only_modifiers_are_checked():
    learner = RLearner(Ridge(), propensity_model=Ridge(), effect_model=Ridge())
    model = learner.set_params(modifiers="age").fit(X, T, Y)
    assert record_messages(model, X[:1].assign(plan="P")) == []


def test_auto_warns_once():
    model = AutoITE([TLearner(Ridge())], random_state=0).fit(X, T, Y)
    assert len(record_messages(model, X[:1].assign(plan="P"))) == 1
