"""Emit, record and suppress the package's warnings without changing process state.

`warnings.catch_warnings` swaps the process's filters and handler, so two threads that
use it can leave the wrong ones installed. These scopes are context variables.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, NamedTuple

import joblib
import sklearn

# Skip these frames, so that a warning is attributed to the user's code.
_SKIPPED_PREFIXES = tuple(
    f"{Path(file).parent}{os.sep}"
    for file in (__file__, sklearn.__file__, joblib.__file__)
)


class WarningRecord(NamedTuple):
    category: type[Warning]
    message: str


class _WarningScope(NamedTuple):
    categories: tuple[type[Warning], ...]
    records: list[WarningRecord]


_scopes: ContextVar[tuple[_WarningScope, ...]] = ContextVar(
    "warning_scopes", default=()
)


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Pass a warning to the innermost scope for its category, or else to Python."""
    for scope in reversed(_scopes.get()):
        if issubclass(category, scope.categories):
            scope.records.append(WarningRecord(category, message))
            return
    warnings.warn(message, category, skip_file_prefixes=_SKIPPED_PREFIXES)


@contextmanager
def record_warnings(*categories: type[Warning]) -> Iterator[list[WarningRecord]]:
    """Collect the warnings of `categories`, or all of them, and emit none."""
    scope = _WarningScope(categories or (Warning,), [])
    with _scopes.set((*_scopes.get(), scope)):
        yield scope.records


def suppress_warnings(*categories: type[Warning]) -> AbstractContextManager[Any]:
    """Discard the warnings of `categories`, or all of them."""
    return record_warnings(*categories)


@contextmanager
def restore_warning_filters() -> Iterator[None]:
    """Restore the filters after a block that starts and joins worker threads.

    scikit-learn and pandas call `catch_warnings` on those threads, and overlapping
    calls leave a temporary filter list installed. Only the main thread restores it,
    since restores on several threads would overlap in the same way.
    """
    is_main = current_thread() is main_thread()
    with warnings.catch_warnings() if is_main else nullcontext():
        yield
