"""Report a fit to scikit-learn's callbacks, such as `ProgressBar`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sklearn.callback import with_callbacks

from .._typing import Data, Estimator

_CALLBACK_ATTRIBUTES = (
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
)


@with_callbacks
def run_fit_task(
    estimator: Estimator, fit: Callable[[], object], X: Data, y: Data
) -> None:
    """Call `fit` as one callback task, whose hooks receive `X` and `y`."""
    context = estimator._init_callback_context()
    context.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
    with _detach_callbacks(estimator):
        fit()
    context.call_on_fit_task_end(
        estimator=estimator, X=X, y=y, reconstruction_attributes={}
    )


@contextmanager
def _detach_callbacks(estimator: Estimator) -> Iterator[None]:
    """Detach callback state during a fit, which may clone, pickle or overwrite it."""
    state = estimator.__dict__
    detached = {name: state.pop(name) for name in _CALLBACK_ATTRIBUTES if name in state}
    try:
        yield
    finally:
        estimator.__dict__.update(detached)
