"""Timing, parallel loops, statistics and printing, shared by all suites.

Imports are lazy so that `cold_start` can time the first import of these libraries.
"""

import resource
import sys
import time
import warnings

lazy import numpy as np
lazy import pandas as pd
lazy from joblib import Parallel, delayed
lazy from sklearn.base import clone
lazy from tqdm import tqdm

# `Annotated` metadata, after the help string: the option accepts an empty list.
ALLOW_EMPTY = object()


class Timer:
    """Context manager that sets wall-clock `seconds` and `cpu_seconds` on exit."""

    def __enter__(self):
        self._cpu_start, self._start = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self._start
        self.cpu_seconds = time.process_time() - self._cpu_start


def measure_seconds(function, /, *arguments, **keywords):
    """Return the wall-clock seconds of one call."""
    with Timer() as timer:
        function(*arguments, **keywords)
    return timer.seconds


def get_peak_memory(usage=None):
    """Return the peak resident size in GiB, of this process or of a `struct_rusage`."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def clone_with_params(model, **parameters):
    """Clone `model`, and set those of `parameters` that it has."""
    names = parameters.keys() & model.get_params().keys()
    return clone(model).set_params(**{name: parameters[name] for name in names})


def run_tasks(function, tasks, n_jobs=1, *, ignored_warning=None, progress_label=None):
    """Return ``function(*task)`` for each of `tasks`, in order.

    Warnings of the category `ignored_warning` are suppressed, in workers too.
    """
    calls = [delayed(_run_task)(function, task, ignored_warning) for task in tasks]
    results = Parallel(n_jobs, return_as="generator")(calls)
    if progress_label:
        results = tqdm(results, progress_label, len(calls), leave=False)
    return list(results)


def _run_task(function, task, ignored_warning):
    if ignored_warning is None:
        return function(*task)
    with warnings.catch_warnings(action="ignore", category=ignored_warning):
        return function(*task)


def run_replications(function, first_seed, count, n_jobs=1, *, ignored_warning=None):
    """Return a frame with the row ``function(seed)`` for `count` consecutive seeds."""
    tasks = [(seed,) for seed in range(first_seed, first_seed + count)]
    rows = run_tasks(function, tasks, n_jobs, ignored_warning=ignored_warning)
    return pd.DataFrame(rows, dtype=float)


def compute_coverage(interval, truth):
    """Return the fraction of `truth` within `interval`, of shape (..., 2)."""
    low, high = np.moveaxis(np.asarray(interval, dtype=float), -1, 0)
    return np.mean((low <= truth) & (truth <= high))


def compute_geometric_mean(table):
    """Return the geometric mean of a series, or of each column of a frame."""
    return np.exp(np.log(table).mean())


def average_by_method(rows, index):
    """Return, for each statistic in `rows`, a table of means by `index` and method."""
    means = pd.DataFrame(rows).groupby([index, "method"], sort=False).mean()
    return {name: column.unstack(sort=False) for name, column in means.items()}


def format_mean(values, digits=2):
    """Format the mean of `values` and its standard error."""
    values = pd.Series(values)
    mean, std_error = values.mean(skipna=False), values.sem(skipna=False)
    return f"{mean:.{digits}f} ± {std_error:.{digits}f}"


def print_row(label, statistics, digits=3):
    """Print a mapping or series of `statistics` on one line, and flush it."""
    cells = (
        f"{name} {value if isinstance(value, str) else f'{value:.{digits}f}'}"
        for name, value in statistics.items()
    )
    print(f"{label}:", "; ".join(cells), flush=True)


def print_table(table, title=None, digits=3, *, as_rst=False):
    """Print a frame under `title`, as plain text or as a reStructuredText table."""
    if as_rst:
        text = table.to_markdown(tablefmt="rst")
    else:
        text = table.round(digits).to_string(na_rep="-")
    print(f"\n{title}\n{text}" if title else text, flush=True)
