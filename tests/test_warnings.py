import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import numpy as np
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.utils.parallel import delayed

from sklearn_ite import KNeighborsITE, Target
from sklearn_ite._parallel import run_tasks
from sklearn_ite._warnings import emit_warning, record_warnings, suppress_warnings
from sklearn_ite.exceptions import CovariateWarning, OverlapWarning


def test_a_scope_handles_only_its_categories():
    with record_warnings() as records, suppress_warnings(OverlapWarning):
        emit_warning("suppressed", OverlapWarning)
        emit_warning("recorded", CovariateWarning)
    assert records == [(CovariateWarning, "recorded")]


def test_concurrent_scopes_are_independent_and_preserve_the_global_filters():
    barrier, filters = Barrier(2), warnings.filters

    def record_message(message):
        with record_warnings() as records:
            barrier.wait()
            emit_warning(message)
            barrier.wait()
        return [record.message for record in records]

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(record_message, "ab")] == [["a"], ["b"]]
    assert warnings.filters is filters


@pytest.mark.parametrize(
    "local", [True, pytest.param(False, marks=pytest.mark.exhaustive)]
)
def test_task_warnings_reach_the_scope_of_the_caller(local):
    tasks = [delayed(emit_warning)(message) for message in "ab"]
    with record_warnings() as records:
        run_tasks(tasks, "tasks", n_jobs=2, verbose=0, local=local)
    assert [record.message for record in records] == ["a", "b"]


def test_tasks_on_threads_get_the_config_and_do_not_replace_the_filters():
    filters = warnings.filters

    def get_state():
        return warnings.filters is filters, sklearn.get_config()["working_memory"]

    def run_with_config():
        with sklearn.config_context(working_memory=7):
            return run_tasks([delayed(get_state)()] * 2, "", 2, 0, local=True)

    with ThreadPoolExecutor(1) as pool:  # As on a Dask worker thread.
        assert pool.submit(run_with_config).result() == [(True, 7)] * 2


def test_overlapping_catch_warnings_in_tasks_do_not_leak_a_filter():
    first_entered, second_entered, first_exited = Event(), Event(), Event()

    def run_first_task():
        with warnings.catch_warnings(action="ignore"):
            first_entered.set()
            second_entered.wait()
        first_exited.set()

    def run_second_task():
        first_entered.wait()
        with warnings.catch_warnings():
            second_entered.set()
            first_exited.wait()

    with warnings.catch_warnings(record=True, action="always") as records:
        run_tasks(
            [delayed(run_first_task)(), delayed(run_second_task)()],
            "",
            2,
            0,
            local=True,
        )
        warnings.warn("after the tasks", stacklevel=1)
    assert [str(record.message) for record in records] == ["after the tasks"]


@pytest.mark.exhaustive
def test_worker_processes_apply_the_filters_of_the_caller():
    tasks = [delayed(warnings.warn)("from a library")] * 2
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        run_tasks(tasks, "tasks", n_jobs=2, verbose=0)


def test_a_warning_points_at_the_caller_of_a_pipeline():
    y = np.random.default_rng(0).normal(size=40)
    with pytest.warns(CovariateWarning, match="equals y") as records:
        make_pipeline(KNeighborsITE()).fit(y[:, None], Target(np.arange(40) % 2, y))
    assert records[0].filename == __file__
