"""A fitted model and the held-out rows of a Dask frame."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sklearn.utils import check_random_state, check_scalar

from .._data.validation import check_target_compatibility
from .._distributed.shard_models import DaskMixin, fit_shards
from .._distributed.shards import Shard, ShardedDataset
from .._estimation.capabilities import format_supporting_estimators
from .._learners.user_models import clone_with_random_state
from .._statistics.estimate import Estimate
from .._statistics.pooling import pool_estimates
from .._typing import Data, Estimator
lazy from ._held_out import HeldOut


@dataclass(frozen=True, repr=False, eq=False)
class HeldOutShards:
    """The result of :func:`hold_out` for a Dask frame, which `policy_value` reads.

    Attributes
    ----------
    estimator : estimator
        The fitted model.
    """

    estimator: Estimator
    _shards: ShardedDataset
    _options: dict[str, Any]

    # Return the estimates `function(held_out, **keywords)`, pooled over the shards.
    def evaluate_shards[Result: Estimate](
        self, function: Callable[..., Result], **keywords: Data
    ) -> Result:
        shard_results = self._shards.map_shards(
            _evaluate_shard, function, self.estimator, self._options, **keywords
        )
        return pool_estimates(*zip(*shard_results, strict=True))

    def __repr__(self) -> str:
        return (
            f"<HeldOutShards: {self._shards.row_fraction:.0%} of "
            f"{self._shards.n_rows:,} rows>"
        )


def hold_out_shards(
    estimator: Estimator, shards: ShardedDataset, test_size: float, **options: Any
) -> HeldOutShards:
    check_scalar(
        test_size, "test_size", Real, min_val=0, max_val=1, include_boundaries="neither"
    )
    if not isinstance(estimator, DaskMixin):
        supported = format_supporting_estimators(
            lambda capabilities: capabilities.supports_dask
        )
        raise TypeError(
            f"This {type(estimator).__name__} cannot be fitted to a Dask frame. "
            f"Use {supported}."
        )
    seed = check_random_state(options["random_state"]).randint(2**31)
    training_shards, test_shards = shards.split(test_size, seed)
    fitted = fit_shards(clone_with_random_state(estimator, seed), training_shards)
    return HeldOutShards(fitted, test_shards, options | {"random_state": seed})


def _evaluate_shard[Result: Estimate](
    shard: Shard,
    function: Callable[..., Result],
    model: Estimator,
    options: dict[str, Any],
) -> tuple[Result, float]:
    check_target_compatibility(model, shard.target)
    held_out = HeldOut.from_predictions(
        shard.X, shard.target, ite=model.predict(shard.X), **options
    )
    held_out.estimator = model
    total_weight = shard.weights[held_out.rows].sum()
    return function(held_out, **shard.extra_arguments), total_weight
