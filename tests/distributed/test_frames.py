"""Dask frames, in shards small enough that a few thousand rows need several."""

import os
import pickle
import subprocess
import sys
import threading
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_ite import AutoITE, CausalForest, DRLearner, RLearner, Target, TLearner
from sklearn_ite._distributed.shards import ShardedDataset
from sklearn_ite.exceptions import OutlierWarning
from sklearn_ite.inference import (
    average_effect,
    hold_out,
    rate,
    sensitivity,
    subgroup_effects,
)
from sklearn_ite.policy import policy_value

from .. import kinds

ROW_COUNT = 3000
STUDIES = {
    "arms": kinds.simulate_multi_arm_study(ROW_COUNT),
    "survival": kinds.simulate_censored_study(ROW_COUNT, 2),
    "dose": kinds.simulate_dose_study(ROW_COUNT),
    "instrument": kinds.simulate_instrument_study(ROW_COUNT),
}

pytestmark = pytest.mark.usefixtures("small_shards")


def make_dask_inputs(X, keywords, boundaries=(0, 40, 40, 1900)):
    """Return Dask inputs sorted by arm, in uneven partitions with local categories."""
    columns = {name: value for name, value in keywords.items() if np.ndim(value)}
    frame = pd.DataFrame(X).rename(columns=str)
    names = [*frame]
    frame = frame.assign(**columns).sort_values("t", kind="stable", ignore_index=True)
    category_dtypes = dict.fromkeys(frame.select_dtypes("str"), "category")
    partitions = [
        frame[start:stop].astype(category_dtypes)
        for start, stop in zip((0, *boundaries), (*boundaries, None), strict=True)
    ]
    meta = dd.utils.clear_known_categories(partitions[0])
    dask_frame = dd.from_delayed(
        [*map(dask.delayed, partitions)], meta, verify_meta=False
    )
    return dask_frame[names], keywords | {name: dask_frame[name] for name in columns}


def simulate_city_data(group_count=None):
    """Simulate `city` as a confounder and modifier, with optional group effects."""
    rng = np.random.default_rng(0)
    city = rng.choice(["lima", "oslo", "pune"], ROW_COUNT)
    X = pd.DataFrame({"x": rng.normal(size=ROW_COUNT), "city": city})
    t, effect, keywords = (
        rng.random(ROW_COUNT) < 0.3 + 0.4 * (city == "oslo"),
        1.0 + (city == "pune"),
        {},
    )
    if group_count:
        keywords["groups"] = groups = rng.integers(group_count, size=ROW_COUNT)
        effect += 3 * rng.normal(size=group_count)[groups]
    y = X.x + 3 * (city == "oslo") + t * effect + rng.normal(size=ROW_COUNT)
    return X, keywords | {"t": t, "y": y}


def assert_estimates_close(pooled, in_memory):
    assert np.all(
        np.abs(pooled.estimate - in_memory.estimate) < 1.5 * in_memory.std_error
    )
    # Small shards truncate weights more, which increases the extrapolation error.
    errors = (
        [
            arm_result.sampling_error
            for arm_result in getattr(result, "_results", [result])
        ]
        for result in (pooled, in_memory)
    )
    assert_allclose(*errors, rtol=0.25)


@pytest.mark.parametrize("kind", STUDIES)
def test_an_average_agrees_with_that_in_memory(kind):
    X, keywords, _ = STUDIES[kind]
    frame, dask_keywords = make_dask_inputs(X, keywords)
    pooled, in_memory = (
        average_effect(*args, **kwargs, n_repeats=1)
        for *args, kwargs in [(frame, dask_keywords), (X, keywords)]
    )
    assert_estimates_close(pooled, in_memory)
    assert np.all(np.diff(pooled.interval) < 2 * np.diff(in_memory.interval))
    table, expected = (
        subgroup_effects(pooled, frame["1"] > 0),
        subgroup_effects(in_memory, X[:, 1] > 0),
    )
    assert table.index.tolist() == expected.index.tolist()
    assert np.all(np.abs(table.estimate - expected.estimate) < 2 * expected.std_error)


@pytest.mark.parametrize(
    "group_count", [12, 700], ids=["over all shards", "in one each"]
)
def test_groups_span_partitions(group_count):
    X, keywords = simulate_city_data(group_count)
    frame, dask_keywords = make_dask_inputs(X, keywords)
    options = {"outcome_model": LinearRegression(), "estimand": "att"}
    pooled, in_memory = (
        average_effect(frame, **dask_keywords, **options),
        average_effect(X, **keywords, **options),
    )
    assert_estimates_close(pooled, in_memory)
    del dask_keywords["groups"]
    assert (
        average_effect(frame, **dask_keywords, **options).std_error
        < 0.8 * pooled.std_error
    )


def test_weights_and_subsets_use_every_row():
    X, keywords = simulate_city_data()
    keywords["sample_weight"] = 1 + 9 * (X.city == "pune")
    frame, dask_keywords = make_dask_inputs(X, keywords)
    pooled = average_effect(frame, **dask_keywords, subset=frame.x > 0, n_repeats=1)
    assert_estimates_close(
        pooled, average_effect(X, **keywords, subset=X.x > 0, n_repeats=1)
    )
    assert pooled.n_samples == (X.x > 0).sum()
    table = subgroup_effects(pooled, "city")
    assert table["n_samples"].to_dict() == X.city[X.x > 0].value_counts().to_dict()
    assert_allclose(table["estimate"], [1, 1, 2], atol=0.3)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((CausalForest(100), kind) for kind in STUDIES),
        (DRLearner(), "arms"),
        (RLearner(), "instrument"),
        pytest.param(AutoITE(effort="low"), "dose", marks=pytest.mark.exhaustive),
    ],
    ids=str,
)
def test_the_error_is_close_to_that_of_an_in_memory_fit(model, kind):
    X, keywords, ite = STUDIES[kind]
    frame, dask_keywords = make_dask_inputs(X, keywords)
    model, rows = clone(model).set_params(random_state=0), frame.compute()
    in_memory_error = np.std(
        clone(model).fit(X, **keywords).predict(X).reshape(ite.shape) - ite
    )
    effects = model.fit(frame, **dask_keywords).predict(
        pd.DataFrame(X).rename(columns=str)
    )
    assert (
        np.sqrt(np.mean((effects.reshape(ite.shape) - ite) ** 2))
        < 1.6 * in_memory_error + 0.03
    )
    assert_allclose(model.predict(frame).compute(), model.predict(rows))


def test_a_sharded_model_predicts_saves_and_refits_without_dask(tmp_path):
    X, keywords = simulate_city_data()
    frame, dask_keywords = make_dask_inputs(X, keywords)
    model = CausalForest(20, random_state=0).fit(frame, **dask_keywords)
    assert model.get_params() == CausalForest(20, random_state=0).get_params()
    low, high = model.predict_interval(X).T
    assert np.all((low <= model.predict(X)) & (model.predict(X) <= high))
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[CausalForest])
    assert_array_equal(loaded.predict(X), model.predict(X))
    (tmp_path / "saved").write_bytes(pickle.dumps((model, X)))
    script = (
        "import pickle, sys; sys.modules['dask'] = None; "
        "model, X = pickle.load(open(sys.argv[1], 'rb')); model.predict(X)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)
    refitted = clone(model).fit(X, **keywords)
    assert_array_equal(model.fit(X, **keywords).predict(X), refitted.predict(X))


def test_a_policy_value_covers_the_true_gain():
    X, keywords = simulate_city_data()
    frame, dask_keywords = make_dask_inputs(X, keywords)
    held_out = hold_out(DRLearner(), frame, **dask_keywords)
    value = policy_value(held_out, cost=1.5)
    assert value.share_treated == pytest.approx(1 / 3, abs=0.05)
    assert (
        value.gain_over_nobody.interval[0]
        < 0.5 / 3
        < value.gain_over_nobody.interval[1]
    )
    per_row_value = policy_value(
        held_out, cost=1.5 + 0 * frame.x, treat=frame.city == "pune"
    )
    assert per_row_value.gain_over_nobody.estimate == pytest.approx(
        value.gain_over_nobody.estimate, abs=0.03
    )
    with pytest.raises(TypeError, match="Only policy_value"):
        rate(held_out)


def test_results_are_invariant_to_partitions_and_worker_failure():
    X, keywords = simulate_city_data()
    frame, dask_keywords = make_dask_inputs(X, keywords)
    expected = average_effect(frame, **dask_keywords).estimate
    frame, dask_keywords = make_dask_inputs(X, keywords, boundaries=(700, 2000))
    with (
        dask.config.set(scheduler=None),
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client,
    ):
        killed_workers, is_done = [], threading.Event()

        def kill_first_busy_worker():
            while not killed_workers and not is_done.wait(0.01):
                busy_workers = [
                    worker
                    for worker, keys in client.processing().items()
                    if "_run_shard" in str(keys)
                ]
                killed_workers.extend(busy_workers[:1])
            client.run(lambda: os._exit(1), workers=killed_workers, on_error="ignore")

        killer = threading.Thread(target=kill_first_busy_worker)
        killer.start()
        actual = average_effect(frame, **dask_keywords).estimate
        is_done.set()
        killer.join()
    assert killed_workers
    assert actual == expected


def test_warnings_and_errors_propagate():
    X, keywords = simulate_city_data()
    keywords["y"][5] = 1e6
    frame, dask_keywords = make_dask_inputs(X, keywords)
    with pytest.warns(OutlierWarning, match="In a shard") as records:
        effect = average_effect(frame, **dask_keywords, n_repeats=1)
    assert records.pop(OutlierWarning).filename == __file__
    with pytest.raises(ValueError, match="y is missing"):
        DRLearner().fit(
            frame, dask_keywords["t"], dask_keywords["y"].where(frame.x < 2)
        )
    for invalid_call, message in [
        (lambda: TLearner().fit(frame, **dask_keywords), "X is a Dask collection"),
        (lambda: TLearner().fit(X, **keywords).predict(frame), "X is a Dask"),
        (lambda: Target(dask_keywords["t"], dask_keywords["y"]), "y is a Dask"),
        (lambda: DRLearner().fit(frame, **keywords), "must be Dask Series"),
        (
            lambda: average_effect(frame, **dask_keywords, groups=X.x),
            "groups must be a Dask",
        ),
        (lambda: hold_out(TLearner(), frame, **dask_keywords), "cannot be fitted"),
        (lambda: sensitivity(effect), "needs the rows in memory"),
    ]:
        with pytest.raises(TypeError, match=message):
            invalid_call()


def test_a_pipeline_fits_and_predicts():
    X, keywords = simulate_city_data()
    frame, dask_keywords = make_dask_inputs(
        X[:1500], {name: column[:1500] for name, column in keywords.items()}, [9]
    )
    pipeline = make_pipeline(FunctionTransformer(), CausalForest(20, random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        effects = (
            pipeline.fit(frame, dask_keywords["y"], t=dask_keywords["t"])
            .predict(frame)
            .compute()
        )
    expected = 1 + (frame.city == "pune").compute()
    assert np.abs(effects - expected).mean() < 0.3


def test_lazy_predictions_are_checked_and_fixed_when_requested():
    X, keywords = simulate_city_data()
    frame, _ = make_dask_inputs(X, keywords)
    t, y = keywords["t"][:300], keywords["y"][:300]
    model = CausalForest(10, random_state=0).fit(X[:300], t, y)
    lazy_effects, expected = model.predict(frame), model.predict(frame.compute())
    model.fit(X[:300], t, -y)
    assert_allclose(lazy_effects.compute(), expected)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["city", "x"]])


def test_shards_preserve_warning_filters_and_inherit_the_config():
    X, keywords = simulate_city_data()
    frame, dask_keywords = make_dask_inputs(X, keywords)

    def overwrite_warning_filters(shard):
        # As when `catch_warnings` blocks overlap on two threads.
        warnings.filters = [("ignore", None, Warning, None, 0)]
        return sklearn.get_config()["working_memory"]

    filters = [*warnings.filters]
    with dask.config.set(scheduler="threads"), sklearn.config_context(working_memory=7):
        assert ShardedDataset(frame, **dask_keywords).map_shards(
            overwrite_warning_filters
        ) == [7, 7, 7]
    assert warnings.filters == filters
