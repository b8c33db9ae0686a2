"""Compile the kernels once for all threads, workers and later runs."""

import ast
import logging
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, wraps
from hashlib import sha256
from importlib import import_module
from inspect import getsource, ismodule, signature
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from filelock import FileLock
from numba import njit, typeof
from numba.core.event import Event, Listener, install_listener
from numba.core.typing.templates import infer_global
from numba.extending import is_jitted

_NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Mark a function that is compiled into the kernels that call it.

    A call from Python runs uncompiled, because a CPython wrapper is slow to compile.
    """

    def decorate(function: Any) -> Any:
        numba_options: dict[str, Any] = (
            _NUMBA_OPTIONS | options | {"no_cpython_wrapper": True}
        )
        function.compiled = njit(**numba_options)(function)
        if is_jitted(function.compiled):
            # `register_jitable` would compile it again for each caller's options.
            infer_global(function, typeof(function.compiled))
        return function

    return decorate


def inlined_kernel(function: Callable[..., Any]) -> Any:
    """Mark a function whose body is copied into the kernels that call it."""
    return njit(**_NUMBA_OPTIONS, inline="always")(function)


def entry_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function for Python to call, without the GIL, and cache it on disk.

    numba caches it beside the source or, if that is read-only, in the user's cache.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled, name = (
            njit(**_NUMBA_OPTIONS, **options)(function),
            function.__qualname__,
        )
        if not is_jitted(compiled):  # NUMBA_DISABLE_JIT. Integers wrap on purpose.
            return np.errstate(all="ignore")(function)
        with suppress(OSError, RuntimeError):  # No source, or no writable directory.
            # Callees and constants are compiled in, but numba checks only the
            # function's own file. It names its cache files after `__qualname__`.
            function.__qualname__ += "_" + _compute_source_digest(
                sys.modules[function.__module__]
            )
            compiled.enable_caching()
        function.__qualname__ = name  # pickle looks the function up by this name.
        return _wrap_with_compile_lock(compiled)

    return decorate


@cache
def _compute_source_digest(module: ModuleType) -> str:
    """Hash a module's source and, recursively, its top-level relative imports."""
    source = getsource(module)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            name = "." * node.level + (node.module or "")
            origin = import_module(name, module.__package__)
            for value in (getattr(origin, alias.name) for alias in node.names):
                source += _compute_source_digest(value if ismodule(value) else origin)
    return sha256(source.encode()).hexdigest()[:12]


class _CompilationListener(Listener):
    """Logs one warning per process when a kernel is compiled rather than loaded."""

    is_warning_pending = True

    def on_start(self, event: Event) -> None:
        if _CompilationListener.is_warning_pending:
            _CompilationListener.is_warning_pending = False
            logging.getLogger("sklearn_ite").warning(
                "sklearn_ite is compiling code for its first use, which can take about "
                "half a minute. Later runs load the result."
            )

    def on_end(self, event: Event) -> None:
        return


def _wrap_with_compile_lock(compiled: Any) -> Callable[..., Any]:
    """Make workers that start on a cold cache wait for the first, and load its code."""
    cache_directory, name = compiled.stats.cache_path, compiled.py_func.__name__
    bind = signature(compiled.py_func).bind

    @wraps(compiled, updated=())
    def call_compiled(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            arguments = bind(*arguments, **keywords).args
        if not compiled.signatures:
            lock = (
                nullcontext()
                if cache_directory is None
                else _create_file_lock(cache_directory, name)
            )
            with lock, install_listener("numba:compile", _CompilationListener()):
                compiled.compile(tuple(map(typeof, arguments)))
        return compiled(*arguments)

    return call_compiled


def _create_file_lock(cache_directory: str, name: str) -> FileLock:
    """Return a lock that all users of a shared cache directory can open."""
    return FileLock(Path(cache_directory, f"{name}.shared.lock"), mode=0o666)
