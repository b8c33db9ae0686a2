"""Average effects in prespecified subgroups, and tests of their equality."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from .._statistics.estimate import Estimate, tabulate_estimates
from .._statistics.multiple_testing import compute_holm_p_values
from .._statistics.tabular import TabularResult
from .._typing import Data
from ._by_arm import ByArm, vectorize_over_arms
from ._held_out import HeldOut
from ._partition import Partition
from ._pooled_effects import PooledEffect, estimate_pooled_subgroups, is_pooled
from ._study_effect import StudyEffect


@dataclass(frozen=True, repr=False)
class SubgroupTest(TabularResult):
    """The result of :func:`subgroup_test`.

    Attributes
    ----------
    statistic : float
        The F statistic.
    degrees_of_freedom : tuple of float
        Those of its numerator and of its denominator.
    p_value : float
        The p-value against one effect in all subgroups.
    """

    statistic: float
    degrees_of_freedom: tuple[float, float]
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        """Return the test as one row."""
        columns = ["statistic", "numerator_df", "denominator_df", "p_value"]
        row = self.statistic, *self.degrees_of_freedom, self.p_value
        return pd.DataFrame([row], ["equal effects"], columns)

    def __repr__(self) -> str:
        p_value = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.2g}"
        numerator_df, denominator_df = self.degrees_of_freedom
        test = f"F({numerator_df:.0f}, {denominator_df:.0f}) = {self.statistic:.2f}"
        return f"Equal effects: {test}, p {p_value}"


def subgroup_effects(
    effect: StudyEffect | PooledEffect | ByArm | HeldOut, by: Data
) -> pd.DataFrame:
    """Break an average effect down by subgroup, without fitting again.

    Each interval has marginal coverage. The largest of many estimates is biased
    upwards, so choose the subgroups in advance.

    Parameters
    ----------
    effect : AverageEffect or HeldOut
        The result of :func:`average_effect`, whose estimand and subset apply, or of
        :func:`hold_out`. With several arms, the table has a level for the arm.
    by : column name or array-like of shape (n_samples,)
        A column of X, or labels known before treatment, of up to 200 values. Letter
        case and surrounding whitespace are ignored, and missing values form a subgroup.

    Returns
    -------
    table : DataFrame
        For each subgroup "estimate", "std_error", "low", "high", "p_value",
        "n_control" and "n_treated"; for a dose or an instrument, "n_samples" instead of
        the last two. One with under two rows in an arm gets NaN. One that is a single
        cluster gets the effect in that cluster, with its rows treated as independent. A
        further column, "note", then says so, and marks those of very few rows or
        clusters.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect, subgroup_effects
    >>> data = make_simulation(random_state=0)
    >>> effect = average_effect(data.X, data.t, data.y)
    >>> bool(subgroup_effects(effect, data.X[:, 0] > 0)["estimate"].idxmax())
    True
    """
    if is_pooled(effect):
        return estimate_pooled_subgroups(effect, by)
    return _build_effects_table(effect, by)


@vectorize_over_arms
def _build_effects_table(effect: StudyEffect | HeldOut, by: Data) -> pd.DataFrame:
    partition = Partition(effect, by)
    table = tabulate_estimates(partition.estimates, partition.labels).assign(
        **partition.row_counts
    )
    return table.assign(note=partition.notes) if any(partition.notes) else table


@vectorize_over_arms
def subgroup_contrasts(
    effect: StudyEffect | HeldOut, by: Data, reference: Any = None
) -> pd.DataFrame:
    """Estimate how far each subgroup's effect is from that of one of them.

    Two intervals may overlap although their effects differ; this tests the difference.

    Parameters
    ----------
    effect, by
        As in :func:`subgroup_effects`.
    reference : label, default=None
        The subgroup to compare with. None means the first with at least a quarter of
        the largest one's rows.

    Returns
    -------
    table : DataFrame
        For each other subgroup, its effect minus the reference's: "estimate",
        "std_error", "low", "high", "p_value", Holm's "adjusted_p_value", and the
        "reference".

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect, subgroup_contrasts
    >>> data = make_simulation(random_state=0)
    >>> effect = average_effect(data.X, data.t, data.y)
    >>> (subgroup_contrasts(effect, data.X[:, 0] > 0)["low"] > 0).to_dict()
    {True: True}
    """
    partition = Partition(effect, by)
    comparable_indices = partition.find_comparable_subgroups()
    reference_index = partition.find_reference_index(reference)
    other_indices = [j for j in range(len(partition.labels)) if j != reference_index]
    differences = (
        _estimate_subgroup_difference(partition, j, reference_index)
        if j in comparable_indices
        else partition.score.build_nan_estimate()
        for j in other_indices
    )
    table = tabulate_estimates(differences, partition.labels[other_indices])
    p_values = table["p_value"].to_numpy()
    adjusted_p_values, has_p_value = np.full(len(table), np.nan), ~np.isnan(p_values)
    adjusted_p_values[has_p_value] = compute_holm_p_values(p_values[has_p_value])
    return table.assign(
        adjusted_p_value=adjusted_p_values,
        reference=partition.labels[[reference_index] * len(table)],
    )


@vectorize_over_arms
def subgroup_test(effect: StudyEffect | HeldOut, by: Data) -> SubgroupTest:
    """Test whether the effect differs at all between subgroups.

    It is a Wald test, with Welch's correction for small subgroups or, where clusters
    span them, Hotelling's. Subgroups without an estimate are omitted.

    Parameters
    ----------
    effect, by
        As in :func:`subgroup_effects`.

    Returns
    -------
    test : SubgroupTest
        With a `p_value`. Several arms get one each, in a :class:`ByArm`.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect, subgroup_test
    >>> data = make_simulation(random_state=0)
    >>> effect = average_effect(data.X, data.t, data.y)
    >>> subgroup_test(effect, data.X[:, 0] > 0).p_value < 0.01
    True
    """
    partition = Partition(effect, by)
    comparable_indices = partition.find_comparable_subgroups()
    covariance = partition.covariance[np.ix_(comparable_indices, comparable_indices)]
    values = np.array([partition.estimates[j].estimate for j in comparable_indices])
    degrees_of_freedom = np.array(
        [partition.estimates[j].degrees_of_freedom for j in comparable_indices]
    )
    contrast_count, contrasts = (
        len(comparable_indices) - 1,
        np.diff(np.eye(len(comparable_indices)), axis=0),
    )
    differences = contrasts @ values
    wald_statistic = (
        differences
        @ np.linalg.pinv(contrasts @ covariance @ contrasts.T)
        @ differences
        / contrast_count
    )
    if np.any(np.triu(covariance, 1)):
        cluster_df = np.median(degrees_of_freedom)
        denominator_df = cluster_df - contrast_count + 1
        if denominator_df < 1:
            raise ValueError(
                f"groups has an effective count of about {cluster_df + 1:.0f}, too "
                f"few to compare the {len(comparable_indices)} subgroups of by that "
                "span them. Merge some subgroups."
            )
        statistic = wald_statistic * denominator_df / cluster_df
    else:
        precision = 1 / np.diag(covariance).clip(min=1e-300)
        welch_correction = np.sum(
            (1 - precision / precision.sum()) ** 2 / degrees_of_freedom
        )
        welch_correction /= len(comparable_indices) ** 2 - 1
        statistic, denominator_df = (
            wald_statistic / (1 + 2 * (contrast_count - 1) * welch_correction),
            1 / (3 * welch_correction),
        )
    p_value = float(fdtrc(contrast_count, denominator_df, statistic))
    return SubgroupTest(
        float(statistic), (contrast_count, float(denominator_df)), p_value
    )


def _estimate_subgroup_difference(
    partition: Partition, index: int, reference_index: int
) -> Estimate:
    first, second = pair = (
        partition.estimates[index],
        partition.estimates[reference_index],
    )
    covariance = partition.covariance[index, reference_index]
    variance = sum(estimate.sampling_error**2 for estimate in pair) - 2 * covariance
    variances = np.array([estimate.std_error**2 for estimate in pair])
    degrees_of_freedom = np.array([estimate.degrees_of_freedom for estimate in pair])
    welch_df = variances.sum() ** 2 / (np.sum(variances**2 / degrees_of_freedom) or 1)
    return Estimate(
        estimate=first.estimate - second.estimate,
        sampling_error=float(np.sqrt(max(variance, 0))),
        extrapolation_error=math.hypot(
            first.extrapolation_error, second.extrapolation_error
        ),
        model_error=math.hypot(first.model_error, second.model_error),
        degrees_of_freedom=float(
            degrees_of_freedom.min() if covariance else max(welch_df, 1)
        ),
        confidence=first.confidence,
    )
