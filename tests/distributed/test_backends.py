"""Results under each joblib backend equal those of sequential execution."""

import logging
import os
import signal
from functools import cache, partial
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.utils.parallel import delayed

from sklearn_ite import (
    BART,
    BLR,
    AutoITE,
    CausalForest,
    DRLearner,
    ForestBalance,
    KNeighborsITE,
    Target,
    compare,
)
from sklearn_ite._parallel import run_tasks
from sklearn_ite.datasets import make_simulation
from sklearn_ite.metrics import doubly_robust_scorer
from sklearn_ite.model_selection import TreatmentKFold

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

DATA = make_simulation(n_samples=400, random_state=0)
X = pd.DataFrame(DATA.X).add_prefix("x").assign(x9=np.where(DATA.X[:, 9] > 0, "a", "b"))
TARGET = Target(DATA.t, DATA.y)
FOLDS = list(TreatmentKFold(2).split(X, TARGET))
TIMEOUT = 120


def run_grid_search(n_jobs):
    search = GridSearchCV(
        CausalForest(10, random_state=0),
        {"min_samples_leaf": [5, 20]},
        scoring=doubly_robust_scorer,
        cv=FOLDS,
        n_jobs=n_jobs,
        error_score="raise",
    ).fit(X, TARGET)
    return np.r_[search.cv_results_["mean_test_score"], search.predict(X)]


def run_comparison(n_jobs):
    table = compare(
        [DRLearner(), BLR()], X, TARGET, cv=2, n_jobs=n_jobs, progress=False
    )
    assert not table["error"].any()
    return table.drop(columns=["fit_time", "error"]).to_numpy()


def run_auto_ite(n_jobs):
    model = AutoITE([DRLearner(), KNeighborsITE()], n_jobs=n_jobs, random_state=0)
    return model.fit(X, TARGET).predict(X)


def run_causal_forest(n_jobs):
    model = CausalForest(200, n_jobs=n_jobs, random_state=0).fit(X, TARGET)
    return model.predict_interval(X)


def run_forest_balance(n_jobs):
    model = ForestBalance(150, n_effect_estimators=20, n_jobs=n_jobs, random_state=0)
    return np.r_[model.fit(X, TARGET).weights_, model.predict(X)]


def run_bart(n_jobs):
    model = BART(5, n_chains=2, n_burn_in=5, n_draws=5, n_jobs=n_jobs, random_state=0)
    return model.fit(X, TARGET).predict(X)


JOBS = [
    run_grid_search,
    run_comparison,
    run_auto_ite,
    run_causal_forest,
    run_forest_balance,
]


@cache
def compute_local_result(job):
    return job(None)


@pytest.fixture(scope="module")
def cluster_client():
    with (
        # The default timeout of 15 s for a worker restart is too short under load.
        dask.config.set({"distributed.deploy.lost-worker-timeout": TIMEOUT}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, timeout=TIMEOUT, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    """A client with two running workers. The test fails after `TIMEOUT` seconds."""

    def raise_timeout(*_):
        raise TimeoutError(f"The test exceeded TIMEOUT={TIMEOUT} seconds.")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(TIMEOUT)
    cluster_client.wait_for_workers(2)
    yield cluster_client
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


def count_executed_tasks(client):
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    return sum(counts.values())


@pytest.mark.parametrize("job", JOBS)
def test_loky_gives_the_local_result(job):
    expected = compute_local_result(job)
    with parallel_config(backend="loky", max_nbytes=0):  # Read-only memory maps.
        assert_allclose(job(2), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "job",
    [
        *(
            pytest.param(job, marks=pytest.mark.exhaustive)
            for job in (run_comparison, run_auto_ite, run_causal_forest)
        ),
        run_bart,
    ],
)
def test_multiprocessing_gives_the_local_result(job):
    expected = compute_local_result(job)
    with parallel_config(backend="multiprocessing"):
        assert_allclose(job(2), expected, rtol=1e-9)


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing"])
def test_the_progress_bar_counts_every_task(backend, capsys):
    with parallel_config(backend=backend):
        assert run_tasks([delayed(abs)(-n) for n in range(3)], "", 2, 1) == [0, 1, 2]
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize("job", JOBS)
def test_dask_runs_the_tasks_and_gives_the_local_result(job, client):
    expected, initial_task_count = (
        compute_local_result(job),
        count_executed_tasks(client),
    )
    with parallel_config(backend="dask", client=client):
        assert_allclose(job(-1), expected, rtol=1e-9)
    assert count_executed_tasks(client) >= initial_task_count + 3


def test_a_forest_without_n_jobs_sends_nothing_to_the_cluster(client):
    initial_task_count = count_executed_tasks(client)
    with parallel_config(backend="dask", client=client):
        run_causal_forest(None)
    assert count_executed_tasks(client) == initial_task_count


def test_a_dask_frame_is_predicted_by_partition(client):
    dd = pytest.importorskip("dask.dataframe")
    model = CausalForest(10, random_state=0).fit(X, TARGET)
    effects = dd.from_pandas(X, npartitions=4).map_partitions(
        lambda partition, model: pd.Series(model.predict(partition), partition.index),
        dask.delayed(model),
        meta=(None, float),
    )
    assert_allclose(client.compute(effects).result(), model.predict(X), rtol=1e-6)


def register_worker_killer(client, marker_path):
    """Register a plugin that kills the first worker to start its second task."""

    class WorkerKiller(distributed.WorkerPlugin):
        started_task_count = 0

        def transition(self, key, start, finish, **_):
            self.started_task_count += finish == "executing"
            if self.started_task_count >= 2:
                try:
                    marker_path.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(WorkerKiller(), name="worker-killer")


@pytest.mark.parametrize("job", [run_causal_forest, run_comparison, run_grid_search])
def test_a_fit_recovers_from_a_worker_failure(job, client, tmp_path, monkeypatch):
    expected = compute_local_result(job)
    register_worker_killer(client, tmp_path / "killed")
    # scikit-learn's searches do not resubmit tasks, so every worker needs the data.
    scatter = [X, TARGET, *chain(*FOLDS)] if job is run_grid_search else None
    if scatter:  # joblib also scatters the search's own `Bunch`, to a single worker.
        monkeypatch.setattr(client, "scatter", partial(client.scatter, broadcast=True))
    with parallel_config(backend="dask", client=client, scatter=scatter):
        assert_allclose(job(-1), expected, rtol=1e-9)
    assert (tmp_path / "killed").exists()


def test_tasks_are_resubmitted_if_a_failed_worker_held_their_input(client, tmp_path):
    def compute_sum(values, marker_path=tmp_path / "killed"):
        if not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return values.sum()

    with parallel_config(backend="dask", client=client):
        assert run_tasks([delayed(compute_sum)(np.ones(1000))], "", -1, 0) == [1000]
