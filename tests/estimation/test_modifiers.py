"""Effects that vary only with `modifiers`, adjusted for all of X."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

from sklearn_ite import AutoITE, CausalForest, DRLearner, RLearner, TLearner
from sklearn_ite.policy import PolicyTree

from .. import kinds

MODELS = [
    CausalForest(100),
    DRLearner(),
    RLearner(),
    RLearner(effect_model=Ridge()),
    AutoITE(effort="low"),
    AutoITE([TLearner(Ridge())]),
]


def make_confounded_data(n_rows=4000):
    """Return data in which sex confounds, and adds 2 to the effect of "f" rows.

    The effect given need alone is ``1 + need``. "f" rows are rarely treated, so the
    overlap-weighted effect is 0.5 lower.
    """
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], n_rows),
            "joined": pd.date_range("2020", periods=n_rows, freq="5h"),
            "need": rng.uniform(-1, 1, n_rows),
        }
    )
    is_female = X.sex == "f"
    t = rng.random(n_rows) < np.where(is_female, 0.1, 0.5)
    return (
        X,
        t,
        3 * is_female + t * (X.need + 2 * is_female) + 0.5 * rng.normal(size=n_rows),
    )


def clone_with_modifiers(model, modifiers):
    return clone(model).set_params(modifiers=modifiers, random_state=0)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_effect_is_averaged_over_the_other_columns(model):
    X, t, y = make_confounded_data()
    model = clone_with_modifiers(model, ["need"]).fit(X, t, y)
    ite = model.predict(X)
    assert np.sqrt(np.mean((ite - 1 - X.need) ** 2)) < 0.25
    assert_array_equal(model.predict(X.assign(sex="m", joined=X.joined[0])), ite)
    assert_array_equal(model.predict(X[["need"]]), ite)
    assert not hasattr(model, "predict_outcomes")
    with pytest.raises(ValueError, match="lacks the column 'need'"):
        model.predict(X[["sex"]])


def test_outcome_transform_uses_only_the_modifiers():
    X, t, y = make_confounded_data(1000)
    spend = np.exp(y / 3) * np.random.default_rng(1).exponential(size=1000)
    for model in CausalForest(20), AutoITE(effort="low"):
        model = clone_with_modifiers(model, "need").fit(X, t, spend)
        assert_array_equal(
            model.predict_interval(X.assign(sex="f")),
            model.predict_interval(X[["need"]]),
        )


@pytest.mark.parametrize("model", MODELS[:2] + MODELS[4:5], ids=repr)
@pytest.mark.parametrize(
    "make_study",
    [
        kinds.simulate_multi_arm_study,
        kinds.simulate_dose_study,
        kinds.simulate_instrument_study,
    ],
)
def test_every_treatment_kind_supports_modifiers(model, make_study):
    X, keywords, ite = make_study(1500)
    model = clone_with_modifiers(model, [2, 1]).fit(X, **keywords)
    assert np.sqrt(np.mean((model.predict(X) - ite) ** 2)) < 0.45
    assert_array_equal(model.predict(X[:, [2, 1]]), model.predict(X))


def test_policy_tree_splits_only_on_modifiers():
    X, t, y = make_confounded_data()
    assert "sex" in PolicyTree(cost=1, random_state=0).fit(X, t, y).export_text()
    tree = clone_with_modifiers(PolicyTree(1, cost=1), "need").fit(X, t, y)
    assert np.mean(tree.predict_treatment(X[["need"]]) == (X.need > 0)) > 0.85


def test_refit_without_modifiers_uses_all_columns():
    X, t, y = make_confounded_data(1000)
    model = clone_with_modifiers(CausalForest(50), "need").fit(X, t, y)
    assert model.feature_importances_.tolist() == [0, 0, 1]
    assert model.set_params(modifiers=None).fit(X, t, y).feature_importances_[0] > 0.2
