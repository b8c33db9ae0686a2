"""Dask frames larger than the workers' memory: seconds and peak memory.

Except in "predict", the rows are those of the "smooth" simulation with 20 columns, in
Parquet files that are sorted by arm. The files are kept in benchmarks/.cache/frames.
"""

from typing import Annotated

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from distributed import Client

from sklearn_ite import CausalForest
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import average_effect
from sklearn_ite.metrics import root_pehe

from ..cache import CACHE_DIRECTORY
from ..datasets import REPORTING_SEED
from ..datasets.standard import simulate_problem
from ..runner import Timer, get_peak_memory

ROWS_PER_FILE, ROWS_PER_PARTITION, COLUMN_COUNT = 250_000, 100_000, 20
Millions = Annotated[float, "row count in millions, rounded down to a multiple of 0.25"]


def simulate_file(index):
    data = make_simulation(
        n_samples=ROWS_PER_FILE,
        n_features=COLUMN_COUNT,
        random_state=REPORTING_SEED + index,
    )
    frame = pd.DataFrame(data.X).add_prefix("x")
    return frame.assign(t=data.t, y=data.y, ite=data.ite)


def read_frame(millions):
    # Keyed by content, so that only a change to the simulation rewrites gigabytes.
    directory = CACHE_DIRECTORY / "frames" / joblib.hash(simulate_file(0).to_numpy())
    directory.mkdir(parents=True, exist_ok=True)
    file_count = int(millions * 1e6 / ROWS_PER_FILE)
    paths = [directory / f"{index}.parquet" for index in range(file_count)]
    for index, path in enumerate(paths):
        if not path.exists():
            frame = simulate_file(index).sort_values("t")
            frame.to_parquet(path, index=False, use_dictionary=False)
    return dd.read_parquet(paths)


def split_columns(frame):
    return frame.drop(columns=["t", "y", "ite"]), frame["t"], frame["y"]


def start_cluster(worker_count, memory_limit):
    return Client(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
    )


def print_peak_memory(client):
    peaks = client.run(get_peak_memory).values()
    print("Workers' peak GB:", *(f"{peak:.2f}" for peak in peaks))


def print_forest_fit(frame, n_jobs=None):
    with Timer() as timer:
        model = CausalForest(n_jobs=n_jobs, random_state=0).fit(*split_columns(frame))
    test = simulate_file(-1)[:10_000]
    error = root_pehe(test.ite, model.predict(split_columns(test)[0]))
    print(f"{timer.seconds:.0f} s, error {error:.4f}")


def time_average(*, millions: Millions = 20, worker_count: int = 2):
    """average_effect, on workers with 1.5 GB each."""
    frame = read_frame(millions)
    with start_cluster(worker_count, "1.5GB") as client:
        with Timer() as timer:
            effect = average_effect(*split_columns(frame))
        print(f"{timer.seconds:.0f} s, true {frame.ite.mean().compute():.4f}. {effect}")
        print_peak_memory(client)


def time_forest(*, millions: Millions = 20, worker_count: int = 2):
    """CausalForest.fit, on workers with 1.5 GB each."""
    frame = read_frame(millions)
    with start_cluster(worker_count, "1.5GB") as client:
        print_forest_fit(frame)
        print_peak_memory(client)


def time_reference(*, n_jobs: int = 2):
    """CausalForest.fit to one million of the rows, in memory."""
    print_forest_fit(read_frame(1).compute(), n_jobs)


def make_partition(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(ROWS_PER_PARTITION, COLUMN_COUNT)))


def predict_partition(partition, model):
    return pd.Series(model.predict(partition), partition.index)


def time_prediction(*, partition_count: Annotated[int, "of 100,000 rows each"] = 150):
    """CausalForest.predict on generated partitions, on two workers with 1 GB each."""
    problem = simulate_problem("smooth", REPORTING_SEED, 10_000, COLUMN_COUNT)
    model = dask.delayed(problem.fit(CausalForest(50, random_state=0)))
    frame = dd.from_map(make_partition, range(partition_count))
    effects = frame.map_partitions(predict_partition, model, meta=(None, float))
    with start_cluster(2, 1e9) as client:
        with Timer() as timer:
            row_count, mean = dask.compute(effects.count(), effects.mean())
        peak_bytes = 2**30 * max(client.run(get_peak_memory).values())
    print(
        f"{row_count:,} rows ({row_count * COLUMN_COUNT * 8 / 1e9:.2f} GB) in "
        f"{timer.seconds:.1f} s, mean effect {mean:.2f}; a worker's peak was "
        f"{peak_bytes / 1e9:.2f} GB of 1.0 GB"
    )


COMMANDS = {
    "average": time_average,
    "forest": time_forest,
    "reference": time_reference,
    "predict": time_prediction,
}
