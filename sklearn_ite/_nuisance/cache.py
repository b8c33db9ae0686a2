"""Share fits among the estimators and statistics that receive the same study."""

from collections.abc import Callable, Hashable
from hashlib import sha256

import numpy as np

from .._data.study import Study
from .._typing import Array


def compute_cached[Result](
    study: Study, compute: Callable[[], Result], *inputs: Hashable | Array
) -> Result:
    """Return ``compute()``, memoized by the content of `inputs`.

    The study is immutable, so `inputs` must determine the result given the study. A
    computation without other inputs passes its name as the key.
    """
    key = compute_content_key(*inputs)
    if key not in study.cache:
        study.cache[key] = compute()
    return study.cache[key]


def compute_content_key(*inputs: Hashable | Array) -> Hashable:
    """Return a key that is equal for inputs of equal content."""
    return tuple(map(_get_content_key, inputs))


def _get_content_key(value: Hashable | Array) -> Hashable:
    if not isinstance(value, np.ndarray):
        return value
    return (
        value.dtype.str,
        value.shape,
        sha256(np.ascontiguousarray(value).data).digest(),
    )
