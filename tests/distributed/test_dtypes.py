"""A shard has the values, dtypes and category order that pandas would give."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from sklearn_ite._distributed.shards import ShardedDataset
from sklearn_ite.inference import average_effect, subgroup_effects

pytestmark = pytest.mark.usefixtures("small_shards")

LEVELS = ["low", "medium", "high"]


def make_frame(columns):
    """Return a frame with a partition for each Series, and the first one's metadata."""
    partitions = [
        pd.DataFrame({"x": column, "t": np.arange(len(column)) % 2, "y": 1.5})
        for column in map(pd.Series, columns)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(
            [*map(dask.delayed, partitions)], partitions[0], verify_meta=False
        )


def read_column(columns):
    frame = make_frame(columns)
    (column,) = ShardedDataset(frame[["x"]], t=frame.t, y=frame.y).map_shards(
        lambda shard: shard.X.x
    )
    return column


def check_values_are_unchanged():
    dates = pd.date_range("2024-01-01", periods=2, tz="Europe/Oslo")
    for columns in [
        [[1, 2], [0.5, np.nan]],
        [[], ["a", "b"], [np.nan, np.nan]],
        [[np.nan, np.nan], dates],
        [[True, False], [np.nan, np.nan]],
        [pd.Categorical([2**60 + 1, 5]), pd.Categorical.from_codes([0, -1], [7])],
        [pd.Categorical([True, False]), pd.Categorical([], [])],
        [pd.Categorical(["a", None]), pd.Categorical([np.nan, np.nan])],
        [pd.Categorical(dates)],
        [pd.cut([0.5, 1.5, 9], [0, 1, 2])],
    ]:
        actual, expected = (
            [None if pd.isna(value) else value for value in values]
            for values in (
                read_column(columns),
                (value for column in columns for value in column),
            )
        )
        assert actual == expected


def test_values_are_preserved_across_partition_dtypes():
    check_values_are_unchanged()


@pytest.mark.exhaustive
def test_values_are_preserved_by_a_cluster_shuffle():
    with (
        dask.config.set(scheduler=None),
        Client(n_workers=1, processes=False, dashboard_address=None),
    ):
        check_values_are_unchanged()


@pytest.mark.parametrize(
    ("category_lists", "expected"),
    [
        ([["low", "high"], LEVELS], LEVELS),
        ([["low", "medium"], ["high", "low"]], None),
        ([LEVELS, LEVELS[::-1]], None),
    ],
)
def test_an_order_is_kept_only_if_the_partitions_agree(category_lists, expected):
    column = read_column(
        [pd.Categorical(labels, labels, ordered=True) for labels in category_lists]
    )
    assert column.tolist() == [label for labels in category_lists for label in labels]
    assert (column.cat.categories.tolist() if column.cat.ordered else None) == expected


@pytest.mark.parametrize("ordered", [True, False])
def test_subgroups_from_parquet_have_the_order_of_their_categories(ordered, tmp_path):
    rng = np.random.default_rng(0)
    band = pd.Categorical(rng.choice(LEVELS, 1200), LEVELS, ordered=ordered)
    table = pd.DataFrame({"band": band, "t": rng.integers(2, size=1200)})
    table.assign(y=rng.normal(table.t * band.codes, 0.3)).to_parquet(
        tmp_path / "0.parquet"
    )
    frame = dd.read_parquet(tmp_path)
    effect = average_effect(frame[["band"]], frame.t, frame.y, n_repeats=1, n_folds=2)
    effects = subgroup_effects(effect, "band")
    assert effects.index.tolist() == LEVELS
    assert effects.estimate.tolist() == pytest.approx([0, 1, 2], abs=0.1)
    assert effects.n_treated.tolist() == table.groupby("band").t.sum().tolist()


def test_categorical_arguments_keep_their_type():
    frame = make_frame([pd.Categorical([10, 2]), pd.Categorical([2, 30])])
    shards = ShardedDataset(frame[["y"]], t=frame.x, y=frame.y, control=10)
    ((arms, judge),) = shards.map_shards(
        lambda shard: (shard.target.arms, shard.extra_arguments["judge"]), judge=frame.x
    )
    assert arms.tolist() == [10, 2, 30]
    assert judge.cat.categories.tolist() == [2, 10, 30]
