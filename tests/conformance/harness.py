"""Combine a simulated design with modifiers, a container and a wrapper."""

import io
from contextlib import contextmanager
from functools import cache
from itertools import combinations
from typing import NamedTuple

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_ite import Target
from sklearn_ite.inference import average_effect, hold_out
from sklearn_ite.model_selection import TreatmentKFold

from .covering import build_covering_array
from .simulator import ARMS, FEATURES, Design, is_valid_design, simulate_sample

CALL_FEATURES = {
    "has_modifiers": (False, True),
    "container": ("pandas", "numpy", "polars", "dask"),
    "wrapper": ("none", "pipeline", "search", "frozen", "saved"),
}
# With thousands of comparisons, a correct estimate is within this many standard errors.
MAX_Z_SCORE = 4.0


class Case(NamedTuple):
    design: Design = Design()
    has_modifiers: bool = False
    container: str = "pandas"
    wrapper: str = "none"

    @classmethod
    def from_features(cls, features):
        design = Design(**{k: v for k, v in features.items() if k in FEATURES})
        return cls(design, **{k: v for k, v in features.items() if k not in FEATURES})

    @property
    def modifiers(self):
        if self.has_modifiers:
            return [1] if self.container == "numpy" else ["x1"]
        return None

    def __str__(self):
        flags = ["modifiers"] * self.has_modifiers
        return "-".join([str(self.design), *flags, self.container, self.wrapper])


def list_cases(name, get_refusal, quick_count=1, **restrictions):
    """Return pytest parameters (name, case) that cover every pair of features.

    `get_refusal(case)` returns a pattern of the documented error, or None. Pairs are
    covered by cases that are not refused, and each cause of refusal once. Up to
    `quick_count` cases cover each kind of treatment and outcome, and the others are
    marked exhaustive. `restrictions` narrow a feature to the values that apply.
    """
    features = FEATURES | CALL_FEATURES | restrictions

    def is_supported(values):
        case = Case.from_features(values)
        return is_valid_design(case.design) and get_refusal(case) is None

    rows = build_covering_array(features, is_supported, seed=[*map(ord, name)])
    uncovered_kinds = {(k, row[k]) for row in rows for k in ("treatment", "outcome")}
    quick_rows = []
    while uncovered_kinds and len(quick_rows) < quick_count:
        # A search fits three times, so a tie goes to another wrapper.
        row = max(
            rows,
            key=lambda r: (len(uncovered_kinds & r.items()), r["wrapper"] != "search"),
        )
        uncovered_kinds -= row.items()
        quick_rows.append(row)
    parameters = [
        pytest.param(
            name,
            Case.from_features(row),
            marks=() if row in quick_rows else pytest.mark.exhaustive,
        )
        for row in rows
    ]
    return parameters + [
        pytest.param(name, case) for case in _list_refusals(features, get_refusal)
    ]


def _list_refusals(features, get_refusal):
    """Return the refused cases that differ from the baseline in one or two features."""
    baseline = {name: values[0] for name, values in features.items()}
    changes = [(name, v) for name, values in features.items() for v in values[1:]]

    def is_refused(items):
        case = Case.from_features(baseline | dict(items))
        return is_valid_design(case.design) and get_refusal(case) is not None

    refused_singles = [(change,) for change in changes if is_refused([change])]
    accepted_changes = [
        change for change in changes if (change,) not in refused_singles
    ]
    refused_pairs = [*filter(is_refused, combinations(accepted_changes, 2))]
    return [
        Case.from_features(baseline | dict(items))
        for items in refused_singles + refused_pairs
    ]


def refuse_dask(case):
    return "Dask" if case.container == "dask" else None


@contextmanager
def expect_refusal(pattern):
    """Expect an error that matches `pattern`, or no error if it is None."""
    # Two shards, so that their results are pooled.
    with dask.config.set({"sklearn_ite.shard-rows": 700, "scheduler": "sync"}):
        if pattern is None:
            yield
        else:
            with pytest.raises((TypeError, ValueError), match=pattern):
                yield


def convert_covariates(X, container):
    match container:
        case "numpy":
            return X.to_numpy(dtype=float)
        case "polars":
            labels = X.select_dtypes("category").astype(str)
            return pl.from_pandas(X.assign(**labels.astype("category")))
        case "dask":
            return dd.from_pandas(X, npartitions=3)
    return X


def convert_inputs(sample, container):
    """Return X and the keywords of `Target` in a container."""
    columns = {k: v for k, v in sample.keywords.items() if np.ndim(v) == 1}
    keywords = dict(sample.keywords)
    if container == "dask":
        if np.ndim(keywords.get("propensity")) == 2:
            columns |= dict(zip(ARMS.tolist(), keywords["propensity"].T, strict=True))
        frame = dd.from_pandas(sample.X.assign(**columns), npartitions=3)
        if "none" in columns:
            keywords["propensity"] = frame[ARMS.tolist()]
        keywords |= {name: frame[name] for name in columns if name in keywords}
        return frame[[*sample.X]], keywords
    convert = {"numpy": np.asarray, "pandas": pd.Series, "polars": pl.Series}[container]
    keywords |= {name: convert(values) for name, values in columns.items()}
    return convert_covariates(sample.X, container), keywords


def wrap_estimator(estimator, wrapper):
    """Return the estimator in a pipeline or a search; others wrap a fitted model."""
    match wrapper:
        case "pipeline":
            return make_pipeline(FunctionTransformer(), estimator)
        case "search":
            return GridSearchCV(
                estimator, {}, cv=TreatmentKFold(2), error_score="raise"
            )
    return estimator


def fit_wrapped(estimator, case, sample):
    """Fit the estimator to the sample in the case's container, inside its wrapper."""
    X, keywords = convert_inputs(sample, case.container)
    model = wrap_estimator(estimator, case.wrapper)
    if model is estimator:
        model.fit(X, keywords.pop("t"), keywords.pop("y"), **keywords)
    elif case.container == "dask":
        with config_context(enable_metadata_routing=True):
            model.fit(X, **keywords)
    else:
        model.fit(X, Target(**keywords))
    if case.wrapper == "frozen":
        reversed_target = Target(**sample.keywords)[::-1]
        return FrozenEstimator(model).fit(sample.X, reversed_target)
    return reload_model(model) if case.wrapper == "saved" else model


def run_hold_out(estimator, case, sample):
    """Hold out half of `sample`, or all of it from a model frozen on another seed."""
    X, keywords = convert_inputs(sample, case.container)
    if case.wrapper != "frozen":
        return hold_out(wrap_estimator(estimator, case.wrapper), X, **keywords)
    frozen = fit_wrapped(estimator, case, simulate_sample(case.design, seed=1))
    return hold_out(frozen, X, **keywords)


def reload_model(model):
    joblib.dump(model, file := io.BytesIO())
    file.seek(0)
    return joblib.load(file)


@cache
def get_std_errors(design):
    """Return the standard error of each average effect in the design's first sample."""
    sample = simulate_sample(design)
    effect = average_effect(sample.X, **sample.keywords, n_repeats=1)
    return np.atleast_1d(effect.std_error)


def assert_within_error(actual, expected, std_error):
    z_scores = np.abs(np.ravel(actual) - np.ravel(expected)) / np.ravel(std_error)
    assert np.all(z_scores < MAX_Z_SCORE), f"{actual=}, {expected=}, {std_error=}"
