"""Parallel tasks with a progress bar, and limits on BLAS threads."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from multiprocessing import current_process
from operator import call
from threading import Lock, current_thread, main_thread
from typing import Any

from joblib import Parallel
from sklearn import config_context, get_config
from sklearn.utils.parallel import delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from ._warnings import (
    WarningRecord,
    emit_warning,
    record_warnings,
    restore_warning_filters,
)

_MAX_ATTEMPTS = 3

_get_threadpool_controller = cache(ThreadpoolController)
_blas_lock, _blas_limit_stack, _active_fit_count = Lock(), ExitStack(), 0
_n_interrupts = 0


def create_progress_bar(
    label: str, total: int, verbose: int, unit: str = "task"
) -> tqdm:
    """Return a progress bar on stderr, which is disabled unless `verbose`."""
    return tqdm(desc=label, total=total, unit=unit, disable=not verbose)


class _ParallelWithProgress(Parallel):
    """Update a bar from `print_progress`, as not every backend can stream results."""

    tqdm_bar: tqdm

    def print_progress(self) -> None:
        self.tqdm_bar.update(self.n_completed_tasks - self.tqdm_bar.n)


def run_tasks(
    tasks: Sequence[Any],
    label: str,
    n_jobs: int | None,
    verbose: int,
    prefer: str | None = None,
    local: bool = False,
) -> list[Any]:
    """Return the results of scikit-learn's `delayed` calls, in order.

    They run on joblib's current backend or, if `local`, on this process's threads.
    Ctrl-C cancels pending tasks. The calling thread emits the tasks' warnings.
    """
    context = TaskContext([*warnings.filters])
    tasks = [(context.run_task, (f.__wrapped__, *args), kw) for f, args, kw in tasks]
    run = _ParallelWithProgress(
        n_jobs, prefer=prefer, require="sharedmem" if local else None
    )
    with (
        _count_interrupts(),
        restore_warning_filters(),
        create_progress_bar(label, len(tasks), verbose) as run.tqdm_bar,
    ):
        outputs = _run_with_retries(run, tasks)
    for _, records in outputs:
        for category, message in records:
            emit_warning(message, category)
    return [result for result, _ in outputs]


def _run_with_retries(run: Parallel, tasks: Sequence[Any]) -> list[Any]:
    for _ in range(_MAX_ATTEMPTS - 1):
        with suppress(CancelledError):  # A failed Dask worker held an input.
            return run(tasks)
    return run(tasks)


class TaskContext:
    """The caller's scikit-learn configuration and warning filters, for its tasks.

    It replaces scikit-learn's task wrapper, which resets the process's filters even on
    a worker thread. Without `filters`, workers keep their own, and need not be able to
    import the filters' categories.
    """

    def __init__(self, filters: list[Any] | None = None) -> None:
        self.config, self.filters, self.process_id = get_config(), filters, os.getpid()

    def run_task[Result](
        self, function: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> tuple[Result, list[WarningRecord]]:
        """Return the result of a call, and the package's warnings that it emitted."""
        with (
            config_context(**self.config),
            self._install_filters(),
            record_warnings() as records,
        ):
            return _call_with_openmp_limit(function, *args, **kwargs), records

    @contextmanager
    def _install_filters(self) -> Iterator[None]:
        """Filter other libraries' warnings in a single-threaded worker process."""
        is_worker = os.getpid() != self.process_id and current_thread() is main_thread()
        if self.filters is None or not is_worker:
            yield
            return
        with warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.filters.extend(self.filters)  # type: ignore[attr-defined]
            yield


@contextmanager
def _count_interrupts() -> Iterator[None]:
    global _n_interrupts
    try:
        yield
    except KeyboardInterrupt:
        _n_interrupts += current_thread() is main_thread()
        raise


def create_interrupt_check() -> Callable[[], None]:
    """Return a function that raises KeyboardInterrupt in a thread after Ctrl-C."""
    n_before = _n_interrupts

    def raise_if_interrupted() -> None:
        if _n_interrupts != n_before:
            raise KeyboardInterrupt

    return raise_if_interrupted


def _call_with_openmp_limit(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, with one OpenMP thread if the process is a daemon.

    A pool's daemon workers may be forked, and multithreaded GNU OpenMP then hangs.
    """
    if not current_process().daemon:
        return function(*args, **kwargs)
    with _get_threadpool_controller().limit(limits=1, user_api="openmp"):
        return function(*args, **kwargs)


def is_in_process(n_jobs: int | None) -> bool:
    """Return whether an estimator with this `n_jobs` runs its tasks in-process.

    Dask would otherwise schedule the trees of every fit in a search as separate tasks.
    """
    return n_jobs in (None, 1)


class SharedArgumentCall(partial):
    """A function with the large arguments that all of its tasks have in common."""

    def build_task(self, argument: Any) -> Any:
        """Return the delayed call with one more argument."""
        return delayed(call)(self, argument)

    def __sizeof__(self) -> int:
        # Dask sends a large argument once per worker, and a small one once per task.
        return _count_bytes(self.args)


def _count_bytes(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_count_bytes, value))
    return getattr(value, "nbytes", 0)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last of any concurrent fits has ended.

    The matrix products are small, and idle BLAS threads busy-wait on the cores that
    the tree kernels use.
    """
    global _active_fit_count
    with _blas_lock:
        if _active_fit_count == 0:
            _blas_limit_stack.enter_context(
                _get_threadpool_controller().limit(limits=1, user_api="blas")
            )
        _active_fit_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _active_fit_count -= 1
            if _active_fit_count == 0:
                _blas_limit_stack.close()
