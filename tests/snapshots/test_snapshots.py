"""Fresh results equal the pinned ones, so a refactoring changes no number or text.

After an intended change, run them with ``UPDATE_SNAPSHOTS=1`` and review the diff.
"""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from sklearn_ite._learners.default import Booster

from .scenarios import list_scenarios

SCENARIOS = list_scenarios()
# Networks compute in single precision, where the order of a sum shows.
NETWORKS = "BNN", "CFR", "TARNet"


def summarize_result(value):
    """Return text as lines, and numbers as a few sums to which each contributes."""
    if isinstance(value, str):
        return value.splitlines()
    if isinstance(value, pd.DataFrame):
        value = value.select_dtypes("number")
    values = np.asarray(value, float).ravel()
    finite = np.where(np.isfinite(values), values, 0)
    projection = np.random.default_rng(0).random(len(values)) @ finite
    sums = np.isfinite(values).sum(), finite.sum(), np.abs(finite).sum(), projection
    return [float(f"{total:.10g}") for total in sums]


def run_scenario(scenario, monkeypatch):
    """Return its results, its warnings' categories and its number of booster fits."""
    boosters, initialize = [], Booster.__init__

    def record_booster(*arguments, **keywords):
        boosters.append(None)
        initialize(*arguments, **keywords)

    monkeypatch.setattr(Booster, "__init__", record_booster)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = scenario()
    categories = [warning.category for warning in caught]
    own = [c.__name__ for c in categories if c.__module__.startswith("sklearn_ite")]
    return {name: summarize_result(value) for name, value in results.items()} | {
        "warnings": sorted(own),
        # A lost cache hit changes no other result.
        "booster_count": [len(boosters)],
    }


def update_snapshot(path, name, snapshot, lock_path):
    with FileLock(lock_path):
        snapshots = json.loads(path.read_text()) if path.exists() else {}
        snapshots[name] = snapshot
        current = {
            key: snapshots[key] for key in SCENARIOS[path.stem] if key in snapshots
        }
        path.write_text(json.dumps(current, indent=1) + "\n")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in SCENARIOS for name in SCENARIOS[group]],
)
def test_results_are_as_pinned(group, name, monkeypatch, cache):
    actual = run_scenario(SCENARIOS[group][name], monkeypatch)
    path = Path(__file__).with_name(f"{group}.json")
    if os.environ.get("UPDATE_SNAPSHOTS"):
        update_snapshot(path, name, actual, cache.mkdir("snapshots") / "lock")
    tolerance = 1e-3 if name.startswith(NETWORKS) else 1e-6
    expected = json.loads(path.read_text())[name]
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if all(isinstance(item, float) for item in value):
            value = pytest.approx(value, rel=tolerance, abs=1e-9)
        assert actual[key] == value, key
