import numpy as np
import pandas as pd
import pytest

from sklearn_ite.inference import HeldOut, hold_out, subgroup_effects
from sklearn_ite.policy import PolicyTree, find_segments


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"age": rng.integers(20, 40, 800), "city": rng.choice([*"abc"], 800)},
        index=rng.permutation(800),
    )
    ite = np.where(X.city == "b", 4 + 3.0 * (X.age > 29), 0)
    t = rng.random(800) < 0.5
    return X, t, t * ite + rng.normal(size=800), ite


def test_segment_labels_and_effects_match_the_data(data):
    X, t, y, ite = data
    held_out = HeldOut.from_predictions(X, t, y, ite, propensity=0.5)
    segments = find_segments(held_out)
    expected = np.select(
        [X.city != "b", X.age <= 29],
        ["city is not 'b'", "city is 'b' and age <= 29"],
        "city is 'b' and age > 29",
    )
    assert segments.astype(str).equals(pd.Series(expected, X.index))
    table = subgroup_effects(held_out, segments)
    assert table["estimate"].tolist() == pytest.approx([4, 7, 0], abs=0.5)


@pytest.mark.parametrize("shape", ["constant", "slope"])
def test_labels_have_no_redundant_conditions(data, shape):
    X, t, y, _ = data
    ite = np.full(800, 0.1) if shape == "constant" else X.age
    labels = find_segments(HeldOut.from_predictions(X, t, y, ite)).cat.categories
    assert labels[0] == ("everybody" if shape == "constant" else "age <= 24")


def test_the_segments_of_a_policy_tree_are_its_leaves(data):
    held_out = hold_out(PolicyTree(cost=5.5), *data[:3])
    decisions = pd.Series(held_out.estimator.predict_treatment(held_out.X))
    assert (decisions.groupby(find_segments(held_out).array).nunique() == 1).all()


def test_no_rule_names_a_rare_label():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"name": [f"person {row // 4}" for row in range(240)]})
    t, y = np.arange(240) % 2, rng.normal(size=240)
    assert "person" not in PolicyTree(random_state=0).fit(X, t, y).export_text()


def test_a_penalty_prunes_noise_and_keeps_the_real_split(data):
    X, t, y, _ = data
    trees = (
        PolicyTree(cost=0.01, split_penalty=penalty, random_state=0)
        for penalty in (0, 1)
    )
    noisy, pruned = (tree.fit(X, t, y - t * (X.city == "a")) for tree in trees)
    assert len(noisy.leaf_shares_) > len(pruned.leaf_shares_) == 2
