"""Detect rows that a fitted effect estimator was trained on."""

from .._data.duplicates import RowSketch, estimate_overlap, hash_rows
from .._data.target import Target
from .._data.validation import check_target_compatibility
from .._typing import Array, Data, Estimator
from .training_clusters import count_shared_clusters
from .unwrap import get_final_estimator, get_final_estimator_name, is_frozen, unwrap


def estimate_training_fraction(model: Estimator, X: Data, target: Target) -> float:
    """Return the fraction of the rows that `model` was fitted on; 0 if unknown."""
    final, features = unwrap(model, X)
    if not hasattr(final, "sketches_"):
        return 0.0
    shard_models = [model for _, model in final._list_weighted_models()]
    queries = [
        _build_queries(shard_model, features, target) for shard_model in shard_models
    ]
    if target.digest() in {shard_model.target_digest_ for shard_model in shard_models}:
        return 1.0
    return max(map(estimate_overlap, zip(*queries, strict=True)), default=0.0)


def _build_queries(
    model: Estimator, X: Data, target: Target
) -> list[tuple[RowSketch, Array]]:
    encoded = model._encode_input_columns(X)
    target.check_rows(X, len(encoded), "X")
    hashes = (column[target.weights > 0] for column in hash_rows(encoded, target))
    return [*zip(model.sketches_, hashes, strict=False)]


def describe_frozen_overlap(model: Estimator, X: Data, target: Target) -> str | None:
    """Return why a frozen `model` is not independent of the rows, or else None."""
    if not is_frozen(model):
        return None
    final = get_final_estimator(model)
    subject = f"FrozenEstimator({get_final_estimator_name(model)})"
    check_target_compatibility(final, target)
    if not hasattr(final, "sketches_"):
        return f"{subject} has no record of its training rows, which may include these."
    if estimate_training_fraction(model, X, target):
        return f"{subject} was fitted on some or all of these rows."
    if count_shared_clusters(final, target):
        return f"{subject} was fitted on some or all of the clusters in `groups`."
    return None


def check_frozen_overlap(model: Estimator, X: Data, target: Target) -> None:
    """Raise if `model` is frozen, and may have been trained on these rows."""
    if reason := describe_frozen_overlap(model, X, target):
        raise ValueError(
            f"{reason} No split of them is a valid test set. Pass the estimator "
            "without FrozenEstimator, so that a clone is fitted, or pass other rows."
        )
