"""A model of many shards recognizes its training rows, though each shard has few."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from sklearn_ite import CausalForest, Target
from sklearn_ite._learners.training_overlap import estimate_training_fraction


def test_the_sketches_of_all_shards_are_combined():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(10_000, 2)), columns=["x", "y"])
    table["t"] = rng.integers(2, size=10_000)
    frame = dd.from_pandas(table[:8000], npartitions=2)
    with dask.config.set({"sklearn_ite.shard-rows": 400, "scheduler": "sync"}):
        model = CausalForest(10, n_folds=2, random_state=0)
        model.fit(frame[["x"]], frame.t, frame.y)
    train_fraction, test_fraction = (
        estimate_training_fraction(model, rows[["x"]], Target(rows.t, rows.y))
        for rows in (table[:2000], table[8000:])
    )
    assert train_fraction == pytest.approx(1, abs=0.5)
    assert test_fraction == 0
