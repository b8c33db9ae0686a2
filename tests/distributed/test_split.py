"""`hold_out` never evaluates a training row or a duplicate of one."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from sklearn_ite import CausalForest
from sklearn_ite._distributed import dask_split
from sklearn_ite._distributed.shards import ShardedDataset
from sklearn_ite.exceptions import DuplicateRowsWarning
from sklearn_ite.inference import hold_out
from sklearn_ite.policy import policy_value

pytestmark = pytest.mark.usefixtures("small_shards")

ROW_COUNT = 1000


def simulate_table(X="continuous", y="continuous"):
    rng = np.random.default_rng(0)

    def draw_column(kind):
        binary, normal = rng.integers(2, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
        return {"binary": binary, "continuous": normal, "sparse": binary * normal}[kind]

    return pd.DataFrame(
        {"x": draw_column(X), "t": draw_column("binary"), "y": draw_column(y)}
    )


def compute_sides(frame, **keywords):
    def convert_to_frame(shard):
        return shard.X.assign(t=shard.target.t, y=shard.target.y)

    shards = ShardedDataset(frame[["x"]], t=frame.t, y=frame.y, **keywords)
    return [
        pd.concat(side.map_shards(convert_to_frame)) for side in shards.split(0.5, 0)
    ]


def permute_at_each_computation(frame):
    rng = np.random.default_rng(0)
    permute_rows = lambda rows: rows.sample(frac=1, random_state=rng, ignore_index=True)  # noqa: E731
    return frame.map_partitions(permute_rows, meta=frame._meta)


@pytest.mark.parametrize(
    "kinds", [("continuous", "binary"), ("binary", "continuous"), ("binary", "sparse")]
)
def test_duplicates_in_other_partitions_stay_on_one_side(kinds, monkeypatch):
    monkeypatch.setattr(dask_split, "_SAMPLED_CLASS_COUNT", 100)
    table = simulate_table(*kinds)
    frame = dd.from_pandas(pd.concat([table] * 3, ignore_index=True), npartitions=9)
    with pytest.warns(DuplicateRowsWarning):
        train, test = compute_sides(frame)
    assert len(train) + len(test) == 3 * ROW_COUNT
    assert len(test) == pytest.approx(1.5 * ROW_COUNT, rel=0.15)
    # Rows with y == 0 and a binary x are chance ties, which belong on both sides.
    shared = train.drop_duplicates().merge(test.drop_duplicates())
    assert shared.y.tolist() == ([0] * 4 if "sparse" in kinds else [])


@pytest.mark.filterwarnings("error::sklearn_ite.exceptions.DuplicateRowsWarning")
@pytest.mark.parametrize("X", ["binary", "sparse"])
def test_chance_ties_are_split_evenly(X):
    table = simulate_table(X, "binary")
    _, test = compute_sides(dd.from_pandas(table, npartitions=3))
    held_out, total = (rows[rows.x == 0].value_counts() for rows in (test, table))
    assert (held_out / total).between(0.35, 0.65).all()


@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_the_sides_of_a_shuffled_frame_are_complementary(kind):
    table = simulate_table(kind, kind).assign(id=np.arange(ROW_COUNT))
    shuffled = dd.from_pandas(table, npartitions=3).shuffle("id")
    sides = pd.concat(compute_sides(permute_at_each_computation(shuffled)))
    expected = table.drop(columns="id").astype({"y": float}).value_counts().sort_index()
    pd.testing.assert_series_equal(sides.value_counts().sort_index(), expected)


def test_rows_that_change_between_computations_are_rejected():
    frame, rng = (
        dd.from_pandas(simulate_table(), npartitions=2),
        np.random.default_rng(0),
    )
    noisy = frame.map_partitions(
        lambda rows: rows.assign(x=rng.normal(size=len(rows))), meta=frame._meta
    )
    with pytest.raises(ValueError, match="changed between computations"):
        compute_sides(noisy)


def test_few_randomized_groups_are_split_evenly_within_each_arm():
    groups = np.arange(ROW_COUNT) % 24
    table = simulate_table().assign(x=groups, t=groups % 4)
    frame = dd.from_pandas(table, npartitions=3)
    for side in compute_sides(frame, groups=frame.x, control=0):
        assert side.groupby("t").x.nunique().tolist() == [3] * 4


def test_one_large_group_does_not_overfill_a_shard():
    groups = np.r_[np.zeros(2000), np.arange(1000)]
    table = pd.concat([simulate_table()] * 3, ignore_index=True).assign(groups=groups)
    frame = dd.from_pandas(table, npartitions=4)
    shards = ShardedDataset(frame[["x"]], t=frame.t, y=frame.y, groups=frame.groups)
    assert max(shards.map_shards(lambda shard: len(shard.X))) < 1200


@pytest.mark.parametrize("sampled_class_count", [10, 100])
def test_groups_stay_on_one_side(sampled_class_count, monkeypatch):
    monkeypatch.setattr(dask_split, "_SAMPLED_CLASS_COUNT", sampled_class_count)
    table = simulate_table().assign(x=np.arange(ROW_COUNT) % 40)
    frame = dd.from_pandas(table, npartitions=3)
    train, test = compute_sides(frame, groups=frame.x)
    assert sorted([*train.x.unique(), *test.x.unique()]) == [*range(40)]


def test_duplicates_give_no_gain_without_an_effect():
    noise = np.random.default_rng(1).normal(size=(ROW_COUNT, 4))
    table = simulate_table().join(pd.DataFrame(noise).add_prefix("x"))
    frame = dd.from_pandas(pd.concat([table] * 4, ignore_index=True), npartitions=4)
    X, model = frame.drop(columns=["t", "y"]), CausalForest(50, random_state=0)
    with pytest.warns(DuplicateRowsWarning):
        value = policy_value(hold_out(model, X, frame.t, frame.y), budget=0.5)
    assert (
        abs(value.gain_over_random.estimate) <= 2.5 * value.gain_over_random.std_error
    )
    # About 500 distinct held-out rows with unit variance, not 2,000.
    assert value.std_error > 0.05
