"""Name candidate estimators, and evaluate each on held-out rows."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .._typing import Array, Estimator
from .effect_models import has_final_method
from .unwrap import get_final_estimator_name

BASELINE_NAME = "constant effect"

CandidateEstimators = Mapping[str, Estimator] | Sequence[Estimator]


@dataclass
class FoldResult:
    """A candidate's predictions on one fold, or its error message."""

    predictions: dict[str, Array] = field(default_factory=dict)
    fit_time: float = np.nan
    error: str = ""


def name_estimators(
    estimators: CandidateEstimators, reserved_names: Sequence[str] = (BASELINE_NAME,)
) -> dict[str, Estimator]:
    """Return the estimators under a dict's keys, or else under their class names."""
    if not isinstance(estimators, Mapping | list | tuple):
        raise TypeError(f"estimators must be a list or a dict, got {estimators!r}.")
    models = estimators.values() if isinstance(estimators, Mapping) else estimators
    for model in models:
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise TypeError(
                f"estimators contains {model!r}, which is not an instance of an "
                "estimator."
            )
    names = (
        [*estimators]
        if isinstance(estimators, Mapping)
        else deduplicate_names(map(get_final_estimator_name, models))
    )
    for name in reserved_names:
        if name in names:
            raise ValueError(
                f"The name {name!r} in estimators is reserved. Pass a dict with other "
                "keys."
            )
    return dict(zip(names, models, strict=True))


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Add a suffix to repeated names: "a", "a_2", and so on."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return unique_names


def evaluate_candidate(
    model: Estimator,
    fit: Callable[[Estimator], Estimator],
    predict: Callable[..., Array],
    needs_outcomes: bool,
) -> FoldResult:
    """Time `fit`, then call `predict`. An exception is returned in `error`."""
    try:
        start = time.perf_counter()
        model = fit(model)
        fit_time = time.perf_counter() - start
        predictions = {"ite": predict(model)}
        if needs_outcomes and has_final_method(model, "predict_outcomes"):
            predictions["outcomes"] = predict(model, outcomes=True)
        check_finite_predictions(predictions.values())
    except Exception as error:
        return FoldResult(error=describe_failure(error))
    return FoldResult(predictions, fit_time)


def check_finite_predictions(predictions: Iterable[Array]) -> None:
    if not all(np.isfinite(values).all() for values in predictions):
        raise ValueError("The predictions contain NaN or infinity.")


def describe_failure(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
