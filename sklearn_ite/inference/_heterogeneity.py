"""Tests of the heterogeneity that a model predicts.

With several arms, each function tests each arm's effect against the control.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from .._statistics.cluster_covariance import ClusterCovariance
from .._statistics.estimate import Estimate, tabulate_estimates
from .._statistics.ranking import Ranking
from ._by_arm import vectorize_over_arms
from ._held_out import HeldOut, get_held_out_score

_NO_VARIATION_MESSAGE = "no variation found; the model predicts one effect for all rows"
_CURVE_POINT_COUNT = 50
_MIN_QUANTILE_ROW_COUNT = 10


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Calibration(Estimate):
    """The result of :func:`calibration_test`: the slope, as an :class:`Estimate`.

    Attributes
    ----------
    bias : Estimate
        The mean predicted effect minus the average effect.
    """

    bias: Estimate

    _quantity_name = "slope"

    def __repr__(self) -> str:
        slope = (
            _NO_VARIATION_MESSAGE
            if np.isinf(self.sampling_error) and not self.estimate
            else super().__repr__()
        )
        return f"Slope: {slope}\nBias: {self.bias!r}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RankingArea(Estimate):
    """The result of :func:`rate` and :func:`qini`: an area, as an :class:`Estimate`."""

    _held_out: HeldOut
    _curve_type: str

    _quantity_name = "area"

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The curve by "share" treated, with pointwise intervals."""
        score = self._held_out._score
        ranking = Ranking(self._held_out.ite, score.weights)
        centered = score.effects - score.weights @ score.effects
        covariance = ClusterCovariance(score, score.effects[:, None])
        point_count = np.clip(
            len(centered) // _MIN_QUANTILE_ROW_COUNT, 1, _CURVE_POINT_COUNT
        )
        fractions = (
            np.arange(self._curve_type == "autoc", point_count + 1) / point_count
        )

        def estimate_point(fraction: float) -> Estimate:
            scale = fraction if self._curve_type == "autoc" else 1
            is_selected = ranking.select_top_fraction(fraction)
            coefficients = score.weights * (is_selected - fraction) / scale
            value = coefficients @ centered
            members = is_selected / fraction if self._curve_type == "autoc" else 1
            influence = coefficients * centered - score.weights * members * value
            return covariance.estimate_sum(value, coefficients, influence)

        return tabulate_estimates(
            map(estimate_point, fractions), pd.Index(fractions, name="share")
        )

    def __repr__(self) -> str:
        name = "AUTOC" if self._curve_type == "autoc" else "Qini"
        has_variation = np.ptp(self._held_out.ite) > 0
        return (
            f"{name}: {super().__repr__() if has_variation else _NO_VARIATION_MESSAGE}"
        )


@vectorize_over_arms
def calibration_test(held_out: HeldOut) -> Calibration:
    """Regress the effect on its prediction, to test for real heterogeneity.

    A slope of 1 means that predicted differences are of the right size, and one below
    1 that they are exaggerated. A small `p_value`, which is one-sided, says that the
    model has found real differences. A large one does not say that there are none.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`hold_out`. A constant prediction gets a slope of 0 with
        an infinite error.

    Returns
    -------
    result : Calibration
        The slope, and the `bias` of the mean prediction. Several arms get one each, in
        a :class:`ByArm`.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val (2018), "Generic machine learning
    inference on heterogeneous treatment effects in randomized experiments".

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import calibration_test, hold_out
    >>> data = make_simulation(random_state=0)
    >>> calibration_test(hold_out(TLearner(), data.X, data.t, data.y)).p_value < 0.01
    True
    """
    score, ite = get_held_out_score(held_out), held_out.ite
    if np.ptp(ite) == 0:
        slope = replace(score.build_exact_estimate(0), sampling_error=np.inf)
    else:
        _, slope = score.estimate_projection(ite[:, None])
    errors = ite - score.effects
    mean_error = score.weights @ errors
    bias = score.build_estimate(
        mean_error, score.weights, score.weights * (errors - mean_error)
    )
    return Calibration.from_estimate(slope, one_sided=True, bias=bias)


@vectorize_over_arms
def effects_by_quantile(held_out: HeldOut, n_quantiles: int = 5) -> pd.DataFrame:
    """Estimate the average effect in groups of increasing predicted effect.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`hold_out`.
    n_quantiles : int, default=5
        The number of equal groups. Tied rows are divided between the groups that their
        ranks span.

    Returns
    -------
    table : DataFrame
        For each group, from 1 up, its "share" of the rows and their mean "predicted"
        effect, then "estimate", "std_error", "low", "high" and "p_value". With
        several arms, it has a level for the arm.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import effects_by_quantile, hold_out
    >>> data = make_simulation(random_state=0)
    >>> table = effects_by_quantile(hold_out(TLearner(), data.X, data.t, data.y), 2)
    >>> bool(table.loc[1, "high"] < table.loc[2, "low"])
    True
    """
    score, ite = get_held_out_score(held_out), held_out.ite
    max_quantile_count = max(1, len(ite) // _MIN_QUANTILE_ROW_COUNT)
    check_scalar(
        n_quantiles, "n_quantiles", Integral, min_val=1, max_val=max_quantile_count
    )
    ranking = Ranking(-ite, score.weights)
    estimates, mean_predictions = [], []
    for lower_members, upper_members in pairwise(
        map(ranking.select_top_fraction, np.linspace(0, 1, n_quantiles + 1))
    ):
        estimates.append(score.estimate_mean(upper_members - lower_members))
        mean_predictions.append(
            np.average(ite, weights=score.weights * (upper_members - lower_members))
        )
    table = tabulate_estimates(
        estimates, pd.RangeIndex(1, n_quantiles + 1, name="quantile")
    )
    table.insert(0, "predicted", mean_predictions)
    table.insert(0, "share", 1 / n_quantiles)
    return table


@vectorize_over_arms
def rate(held_out: HeldOut) -> RankingArea:
    """Estimate the rank-weighted average treatment effect, the area under the TOC.

    The targeting operator characteristic at a fraction q is the effect among the top q
    of the predictions, minus the average effect. Its area, AUTOC, is in the units of
    y and is zero for a ranking no better than random. It emphasizes the highest ranks,
    so it suits an effect that few rows have. Tied rows get their average rank weight.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`hold_out`.

    Returns
    -------
    area : RankingArea
        With a one-sided `p_value`, and the TOC as `curve`. Several arms get one each,
        in a :class:`ByArm`.

    References
    ----------
    Yadlowsky, Fleming, Shah, Brunskill and Wager (2021), "Evaluating treatment
    prioritization rules via rank-weighted average treatment effects". We take the
    error from the influence function, where they use a bootstrap.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out, rate
    >>> data = make_simulation(random_state=0)
    >>> rate(hold_out(TLearner(), data.X, data.t, data.y)).p_value < 0.01
    True
    """
    return _estimate_ranking_area(held_out, "autoc")


@vectorize_over_arms
def qini(held_out: HeldOut) -> RankingArea:
    """Estimate the area under the Qini curve.

    The curve at a fraction q is what treating the top q of the predictions adds to the
    mean outcome, beyond treating as many at random: q times the TOC of :func:`rate`.
    It suits an effect that varies over all rows. The area is in the units of y. It is
    not divided by the total effect, which may be near zero.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`hold_out`.

    Returns
    -------
    area : RankingArea
        With a one-sided `p_value`, and the `curve`. Several arms get one each, in a
        :class:`ByArm`.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out, qini
    >>> data = make_simulation(random_state=0)
    >>> curve = qini(hold_out(TLearner(), data.X, data.t, data.y)).curve
    >>> bool(curve.loc[0.5, "low"] > 0)
    True
    """
    return _estimate_ranking_area(held_out, "qini")


def _estimate_ranking_area(held_out: HeldOut, curve_type: str) -> RankingArea:
    score = get_held_out_score(held_out)
    area = Ranking(held_out.ite, score.weights).compute_curve_area(
        score.effects, curve_type
    )
    return RankingArea.from_estimate(
        score.build_estimate(*area),
        one_sided=True,
        _held_out=held_out,
        _curve_type=curve_type,
    )
