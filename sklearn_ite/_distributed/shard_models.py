"""Fit an estimator to each shard of a Dask frame, and predict from those fits."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
lazy import dask

from .._data.fields import TargetKeywords
from .._data.study import Study
from .._estimation.callbacks import run_fit_task
from .._estimation.fitting import BaseStudyEstimator
from .._estimation.prediction import check_columns
from .._tables.columns import is_dask
from .._typing import Data, Estimator
from .shards import Shard, ShardedDataset, check_same_arms


class DaskMixin(BaseStudyEstimator):
    """Let an estimator with a `random_state` fit and predict Dask frames.

    Fitted to one, it is the first shard's model, and holds those of the other shards.
    """

    _supports_dask = True
    _other_shard_models: Sequence[tuple[float, Self]] = ()

    def _get_shard_params(self, n_shards: int) -> dict[str, Any]:
        """Return the parameters that change when `n_shards` fits will be averaged."""
        return {}

    def _fit_arguments(
        self, X: Data, t: Data, y: Data, keywords: TargetKeywords
    ) -> None:
        if not is_dask(X):
            super()._fit_arguments(X, t, y, keywords)
            return
        shards = ShardedDataset(X, t=t, y=y, **keywords)
        run_fit_task(self, partial(fit_shards, self, shards), X, y)

    def _store_study_metadata(self, study: Study) -> None:
        super()._store_study_metadata(study)
        self.__dict__.pop("_other_shard_models", None)

    def _list_weighted_models(self) -> list[tuple[float, Self]]:
        others = self._other_shard_models
        return [(1 - sum(weight for weight, _ in others), self), *others]

    def _predict_effects(self, X: Data) -> Data:
        if not is_dask(X):
            return super()._predict_effects(X)
        check_is_fitted(self, "encoder_")
        return predict_partitions(self, X)


def fit_shards(estimator: Estimator, shards: ShardedDataset) -> Estimator:
    """Fit each shard, and store the models and their weights in `estimator`.

    `estimator` gets the first model's state, and the others in `_other_shard_models`.
    """
    seed = check_random_state(estimator.random_state).randint(2**31)
    template = clone(estimator).set_params(
        random_state=seed, **estimator._get_shard_params(shards.n_shards)
    )
    # Callbacks report on the whole fit, and cannot run on Dask's workers.
    vars(template).pop("_skl_callbacks", None)
    models, weight_sums = zip(*shards.map_shards(_fit_shard, template), strict=True)
    check_same_arms([model.treatment_ for model in models])
    weight_fractions = np.divide(weight_sums, sum(weight_sums)).tolist()
    # A pipeline stores attributes on its step during `fit`, so only drop fitted ones:
    # the public ones, and the private ones for which the class has a default.
    retained = {
        name: value
        for name, value in vars(estimator).items()
        if not (name.endswith("_") or hasattr(type(estimator), name))
    }
    estimator.__dict__ = retained | vars(models[0]) | estimator.get_params(deep=False)
    estimator._other_shard_models = [
        *zip(weight_fractions[1:], models[1:], strict=True)
    ]
    return estimator


def _fit_shard(shard: Shard, template: Estimator) -> tuple[Estimator, float]:
    model = clone(template).fit(shard.X, shard.target)
    # Per-row attributes of all shards would take memory proportional to the frame.
    vars(model).pop("oob_ite_", None)
    return model, float(shard.weights.sum())


def predict_partitions(model: Estimator, X: Data) -> Data:
    """Return the effects as a Dask Series, or a Dask DataFrame for several arms."""
    if X.ndim != 2:
        raise TypeError("X must be a Dask DataFrame, not a Series. Use to_frame().")
    # Validate the columns eagerly, before any `compute`.
    check_columns(model, pd.DataFrame(np.nan, [0], X.columns))
    meta = model.treatment_.label_effects(
        np.zeros((0, model.treatment_.n_arms - 1)),
        dask.dataframe.utils.make_meta(X).index,
    )
    # A copy, so that a refit before `compute` does not change the result.
    snapshot = dask.delayed(copy(model), traverse=False)
    return X.map_partitions(_predict_partition, snapshot, meta=meta)


def _predict_partition(
    rows: pd.DataFrame, model: Estimator
) -> pd.Series | pd.DataFrame:
    effects = model.predict_ite(rows) if len(rows) else np.zeros(0)
    return model.treatment_.label_effects(
        effects.reshape(len(rows), model.treatment_.n_arms - 1), rows.index
    )
