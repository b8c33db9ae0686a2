"""Average and subgroup effects for a Dask frame."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pandas as pd

from .._data.doses import Dose
from .._data.treatments import Treatment
from .._distributed.shards import Shard, ShardedDataset, check_same_arms
from .._statistics.estimate import Estimate, tabulate_estimates
from .._statistics.pooling import pool_estimates
from .._statistics.ratio import get_ratio_parts
from .._tables.columns import convert_to_series, is_dask, read_labels
from .._typing import Array, Data
from ._by_arm import ByArm, squeeze_results, unpack_results
from ._partition import (
    INSUFFICIENT_ROWS_NOTE,
    MAX_SUBGROUP_COUNT,
    build_subgroup_count_error,
)
from ._study_effect import check_effect
lazy from ._average import average_effect

# From this row count, the default models are about as accurate on half of the rows.
_MIN_TWO_FOLD_ROW_COUNT = 200_000


class _AnalysisArguments(NamedTuple):
    """The arguments of `average_effect`, which are stored to repeat the call."""

    shards: ShardedDataset
    options: dict[str, Any]
    subset: Data


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PooledEffect(Estimate):
    """The result of :func:`average_effect` for a Dask frame, which keeps no rows.

    Several arms get one each, in a :class:`ByArm`.

    Attributes
    ----------
    n_samples : int
        The number of rows with positive weight.
    effect_of_assignment, first_stage : Estimate or None
        With an instrument, as in :class:`ComplierEffect`, whose interval it then has.
    """

    n_samples: int
    effect_of_assignment: Estimate | None
    first_stage: Estimate | None
    _pooled_estimate: Estimate
    _analysis: _AnalysisArguments
    _effect_index: int

    _quantity_name = "effect"

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and upper confidence limits."""
        return self._pooled_estimate.interval

    @property
    def p_value(self) -> float:
        """The p-value against an effect of zero."""
        return self._pooled_estimate.p_value

    def __repr__(self) -> str:
        return f"Average effect: {super().__repr__()}\nRows: {self.n_samples:,}"


class _ShardSubgroup(NamedTuple):
    """One subgroup in one shard: an estimate per effect, and a row count per arm."""

    label: pd.Index  # Of length 1, to keep the dtype.
    estimates: list[Estimate]
    total_weight: float
    arm_sizes: Array


def estimate_pooled_effect(
    shards: ShardedDataset, subset: Data, **options: Any
) -> PooledEffect | ByArm:
    analysis = _AnalysisArguments(shards, options, subset)
    arms, (parts,) = _collect_subgroups(analysis, None)
    effects = []
    for effect_index, pooled in enumerate(_pool_estimates(parts)):
        numerator, denominator = get_ratio_parts(pooled)
        effect = PooledEffect.from_estimate(
            pooled,
            n_samples=int(sum(part.arm_sizes.sum() for part in parts)),
            effect_of_assignment=numerator,
            first_stage=denominator,
            _pooled_estimate=pooled,
            _analysis=analysis,
            _effect_index=effect_index,
        )
        effects.append(effect)
    return squeeze_results(arms, effects, ByArm)


def is_pooled(result: object) -> TypeGuard[PooledEffect | ByArm]:
    return isinstance(unpack_results(result)[0], PooledEffect)


def estimate_pooled_subgroups(effect: PooledEffect | ByArm, by: Data) -> pd.DataFrame:
    """Return the table of `subgroup_effects`. It refits, as no scores are stored."""
    effects: list[PooledEffect] = unpack_results(effect)
    analysis = effects[0]._analysis
    if not is_dask(by):
        if not np.isscalar(by) or by not in analysis.shards.X.columns:
            raise ValueError(
                "by must name a column of X, or be a Dask Series of its rows; got a "
                f"{type(by).__name__} that is neither."
            )
        by = analysis.shards.X[by]
    arms, subgroups = _collect_subgroups(analysis, by)
    has_arms = not isinstance(arms, Dose) and effects[0].first_stage is None
    labels = _concat_labels([parts[0].label for parts in subgroups]).rename(by.name)
    pooled = [*map(_pool_estimates, subgroups)]
    arm_sizes = np.array([sum(part.arm_sizes for part in parts) for parts in subgroups])
    tables = []
    for effect_index in (arm_effect._effect_index for arm_effect in effects):
        table = tabulate_estimates(
            (estimates[effect_index] for estimates in pooled), labels
        )
        pair_sizes = arm_sizes[:, [0, effect_index + 1]]
        has_too_few_rows = pair_sizes.min(axis=1) < 2
        is_unknown = has_too_few_rows | np.isinf(table["std_error"].to_numpy())
        table[is_unknown] = np.nan
        table["n_samples"] = arm_sizes.sum(axis=1)
        if has_arms:
            table["n_control"], table["n_treated"] = pair_sizes.T
        if is_unknown.any():
            table["note"] = np.select(
                [has_too_few_rows, is_unknown],
                [INSUFFICIENT_ROWS_NOTE, "a single cluster"],
                "",
            )
        tables.append(
            table if labels.inferred_type.startswith("mixed") else table.sort_index()
        )
    return (
        pd.concat(tables, keys=[*effect], names=["arm"])
        if isinstance(effect, ByArm)
        else tables[0]
    )


def _concat_labels(labels: list[pd.Index]) -> pd.Index:
    """Keep a categorical dtype that all shards share, since it defines the order."""
    if len({label.dtype for label in labels}) == 1:
        return labels[0].append(labels[1:])
    return pd.Index([label[0] for label in labels])


def _pool_estimates(parts: list[_ShardSubgroup]) -> list[Estimate]:
    total_weights = [part.total_weight for part in parts]
    return [
        pool_estimates(estimates, total_weights)
        for estimates in zip(*(part.estimates for part in parts), strict=True)
    ]


def _collect_subgroups(
    analysis: _AnalysisArguments, by: Data
) -> tuple[Treatment, list[list[_ShardSubgroup]]]:
    """Return the arms, and for each subgroup its parts in all shards."""
    shard_results = analysis.shards.map_shards(
        _estimate_shard_subgroups, analysis.options, subset=analysis.subset, by=by
    )
    check_same_arms([arms for arms, _ in shard_results])
    subgroups: dict[str, list[_ShardSubgroup]] = {}
    for _, parts in shard_results:
        for key, part in parts.items():
            subgroups.setdefault(key, []).append(part)
    if len(subgroups) > MAX_SUBGROUP_COUNT:
        raise build_subgroup_count_error(len(subgroups))
    return shard_results[0][0], [*subgroups.values()]


def _estimate_shard_subgroups(
    shard: Shard, options: dict[str, Any]
) -> tuple[Treatment, dict[str, _ShardSubgroup]]:
    by = shard.extra_arguments["by"]
    column = convert_to_series(np.zeros(len(shard.X)) if by is None else by, "by")
    codes, keys = read_labels(column)
    if len(keys) > MAX_SUBGROUP_COUNT:
        raise build_subgroup_count_error(len(keys))
    if options["n_folds"] is None and len(shard.X) >= _MIN_TWO_FOLD_ROW_COUNT:
        options = options | {"n_folds": 2}
    effect = average_effect(
        shard.X, shard.target, subset=shard.extra_arguments["subset"], **options
    )
    scores = [check_effect(part)._score for part in unpack_results(effect)]
    pooling_score = scores[0].pooling_score
    row_weights = shard.weights * pooling_score.population * (pooling_score.weights > 0)
    parts = {}
    for code in np.unique(codes[row_weights > 0]):
        members = codes == code
        parts[[*keys, ""][code]] = _ShardSubgroup(
            pd.Index(column.iloc[[members.argmax()]]).where([code >= 0]),
            [score.estimate_mean(members) for score in scores],
            float(row_weights @ members),
            pooling_score.target[members].arm_sizes,
        )
    return shard.target.treatment, parts
