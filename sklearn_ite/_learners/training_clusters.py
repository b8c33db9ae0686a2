"""Detect clusters that occur both in a model's training rows and in its test rows."""

from typing import NamedTuple

import numpy as np

from .._data.target import Target
from .._typing import Array, Estimator


class TrainingClusters(NamedTuple):
    """The hashes of the training rows' `groups` labels, and their target's digest.

    A hash reveals a label that can be guessed, so this must never be saved.
    """

    hashes: Array
    target_digest: str


def record_training_clusters(target: Target) -> TrainingClusters | None:
    hashes = _get_cluster_hashes(target)
    return TrainingClusters(hashes, target.digest()) if len(hashes) else None


def count_shared_clusters(model: Estimator, target: Target) -> int:
    """Return the number of clusters in `target` that `model` was fitted on."""
    clusters = vars(model).get("_training_clusters")
    if clusters is None:
        return 0
    return int(np.isin(_get_cluster_hashes(target), clusters.hashes).sum())


def check_test_clusters(model: Estimator, target: Target) -> None:
    """Raise if `target` shares clusters with the training rows.

    The training target itself passes, because searches report a training score.
    """
    count = count_shared_clusters(model, target)
    if count and target.digest() != model._training_clusters.target_digest:
        raise ValueError(
            f"{count} of the {target.n_units} clusters in `groups` are also in the "
            "estimator's training data, so the result would reward memorizing them. "
            "Split by cluster, as cv=TreatmentKFold() does; other splitters ignore the "
            "`groups` of a Target. To evaluate on new rows of known clusters, omit "
            "`groups` from the test rows."
        )


def _get_cluster_hashes(target: Target) -> Array:
    hashes = target.group_hashes
    if hashes is None:
        return np.zeros(0, np.uint64)
    return np.unique(hashes[target.weights > 0])
