"""Each row of X gets its own outcome, or the call raises. Here y equals x."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

from sklearn_ite._distributed.shards import ShardedDataset
from sklearn_ite.inference import average_effect

pytestmark = pytest.mark.usefixtures("small_shards")

ROW_COUNT = 1200
TABLE = pd.DataFrame({"x": np.arange(ROW_COUNT) / 7, "t": np.arange(ROW_COUNT) % 2})
TABLE = TABLE.assign(y=TABLE.x, id=np.arange(ROW_COUNT))


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """CSV files, in each of which the index restarts at 0."""
    directory = tmp_path_factory.mktemp("csv")
    for index in range(4):
        partition = TABLE[300 * index : 300 * (index + 1)]
        partition.to_csv(directory / f"{index}.csv", index=False)
    return dd.read_csv(directory / "*.csv")


def merge_outcome(frame):
    outcomes = dd.from_pandas(TABLE[["id", "y"]], npartitions=4)
    return frame.drop(columns="y").merge(outcomes, on="id", broadcast=False)


def assert_paired(X, t, y):
    pairs = ShardedDataset(X, t=t, y=y).map_shards(
        lambda shard: (shard.X.x, shard.target.y)
    )
    x, y = map(np.concatenate, zip(*pairs, strict=True))
    assert_array_equal(np.rint(7 * x), np.rint(7 * y))
    assert_array_equal(np.sort(np.rint(7 * x)), np.arange(ROW_COUNT))


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda X: X.persist(), id="persist"),
        pytest.param(lambda X: X.repartition(npartitions=3), id="fewer partitions"),
        pytest.param(lambda X: X.repartition(npartitions=7), id="more partitions"),
        pytest.param(lambda X: dd.concat([X[X.x < 0], X]), id="empty partitions"),
    ],
)
def test_rows_in_the_same_order_are_paired_by_position(frame, transform):
    assert_paired(transform(frame[["x"]]), frame.t, frame.y)
    assert_paired(frame[["x"]], frame.t, transform(frame[["x", "y"]]).y)


def test_rows_in_another_order_are_paired_by_a_unique_index():
    frame = dd.from_pandas(TABLE, npartitions=3)
    assert_paired(frame[["x"]], frame.t, frame.shuffle("t").y)
    assert_paired(frame[["x"]].persist(), frame.t.persist(), frame.y.persist())


def test_a_merge_is_computed_once_for_all_columns(frame, monkeypatch):
    """Each copy of a merge gets another row order, as it may on a cluster."""
    rng, merge = np.random.default_rng(0), pd.DataFrame.merge

    def merge_in_random_order(*args, **kwargs):
        return merge(*args, **kwargs).sample(
            frac=1, random_state=rng, ignore_index=True
        )

    merged = merge_outcome(frame)
    monkeypatch.setattr(pd.DataFrame, "merge", merge_in_random_order)
    assert_paired(merged[["x"]], merged.t.isin([1]), merged.y)


@pytest.mark.exhaustive
def test_a_merge_is_paired_on_a_cluster(frame):
    with (
        dask.config.set(scheduler=None),
        Client(n_workers=2, threads_per_worker=2, dashboard_address=None),
    ):
        merged = merge_outcome(frame)
        assert_paired(merged[["x"]], merged.t, merged.y)
        assert_paired(frame[["x"]].persist(), frame.t, frame.y)


def test_rows_that_cannot_be_paired_are_rejected(frame):
    merged, indexed = merge_outcome(frame), dd.from_pandas(TABLE, npartitions=3)
    relabelled = dd.from_pandas(TABLE.rename(index=lambda i: i + 1), npartitions=3)
    for X, other, reason in [
        (frame[frame.x > 1].reset_index(drop=True), frame, "300 rows against 292"),
        (frame[frame.x > 1].persist(), frame, "1,200 rows and X has 1,192"),
        (frame[frame.t == 0], frame[frame.t == 1], "indexes differ"),
        (frame.shuffle("id"), frame, "duplicate labels"),
        (merged.persist(), merged, "default index"),
        (merged.persist(), merged.assign(t=1 - merged.t).persist(), "default index"),
        (relabelled, indexed, "labels differ"),
    ]:
        with pytest.raises(ValueError, match=f"t cannot be paired.*{reason}"):
            average_effect(X[["x"]], other.t, other.y)


@pytest.mark.parametrize(
    "propensity",
    [
        np.full(ROW_COUNT, 0.5),
        pd.Series(0.5, TABLE.index),
        np.full((ROW_COUNT, 2), 0.5),
    ],
)
def test_in_memory_columns_are_rejected(frame, propensity):
    with pytest.raises(TypeError, match="propensity must be a Dask Series"):
        ShardedDataset(frame[["x"]], t=frame.t, y=frame.y, propensity=propensity)


def test_a_propensity_frame_with_default_labels_is_read_by_position():
    frame = dd.from_pandas(TABLE.assign(a=0.4, b=0.6), npartitions=2)
    propensity = frame[["a", "b"]].compute().set_axis(pd.RangeIndex(2), axis=1)
    shards = ShardedDataset(
        frame[["x"]],
        t=frame.t,
        y=frame.y,
        control=1,
        propensity=dd.from_pandas(propensity, npartitions=2),
    )
    assert shards.map_shards(lambda shard: shard.target.propensity[0]) == [0.6, 0.6]
