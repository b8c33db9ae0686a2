"""Results on disk, so that an interrupted run resumes.

Entries are stored under a digest of the sklearn_ite source and of the benchmark code,
so a change to either invalidates them. Stale directories are safe to delete.
"""

import functools
import hashlib
import inspect
import os
import pickle
from pathlib import Path

import joblib

import sklearn_ite

CACHE_DIRECTORY = Path(__file__).with_name(".cache")
SOURCE_DIRECTORIES = Path(sklearn_ite.__file__).parent, Path(__file__).parent


@functools.cache
def compute_source_digest(directories):
    """Hash the relative paths and contents of the Python files, once per process."""
    digest = hashlib.sha256()
    for directory in directories:
        for path in sorted(directory.rglob("*.py")):
            digest.update(path.relative_to(directory).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def get_entry_path(*key):
    """Return the path of the entry for `key` under the current code."""
    source_digest = compute_source_digest(SOURCE_DIRECTORIES)
    return CACHE_DIRECTORY / source_digest / f"{joblib.hash(key)}.pickle"


def read_entry(path):
    return pickle.loads(path.read_bytes())


def write_entry(path, value):
    """Write `value` atomically, so that an interruption leaves no partial entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
    temporary_path.write_bytes(pickle.dumps(value))
    temporary_path.replace(path)


def call_cached(function, *arguments, version=None):
    """Return ``function(*arguments)``, cached by function, arguments and `version`."""
    path = get_entry_path(function, arguments, version)
    if not path.exists():
        write_entry(path, function(*arguments))
    return read_entry(path)


def get_peer_version(function):
    """Return the version of the peer library that a function in `peers` wraps."""
    return inspect.getmodule(function).get_version()


def call_peer_cached(function, *arguments):
    """Like `call_cached` for a function in `peers`, keyed by its library's version."""
    return call_cached(function, *arguments, version=get_peer_version(function))
