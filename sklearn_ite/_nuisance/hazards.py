"""Cross-fitted event or censoring hazards, given X and the arm.

In each of a few periods, the hazard is a per-arm baseline times a hazard ratio from the
default learner. A row with d events and exposure e gets the response ``d / (d + e)``
and the weight ``d + e``, whose fitted odds are that ratio. This is case-base sampling
(Hanley and Miettinen 2009), using the entire base series.
"""

from typing import NamedTuple

import numpy as np

from .._data.censoring import compute_risk_table
from .._data.outcomes import BINARY_OUTCOME
from .._data.regression_target import RegressionTarget
from .._typing import Array
from .cross_fitter import CrossFitter
from .tasks import BoostingTask

_EVENTS_PER_PERIOD, _MAX_PERIOD_COUNT = 500, 3
_MIN_EVENT_COUNT = 10
# As this ratio grows, the fit approaches a Cox model.
_BASE_TO_CASE_RATIO = 5.0
_MAX_HAZARD_RATIO = 100.0


class _BaselineHazard(NamedTuple):
    """A cumulative hazard, as a step function with jumps at `times`."""

    times: Array
    cumulative_hazards: Array  # (n_times + 1,), starting at zero.

    def evaluate_hazard(self, time: Array | float, inclusive: bool) -> Array:
        return self.cumulative_hazards[
            self.times.searchsorted(time, "right" if inclusive else "left")
        ]


class Hazard:
    """The hazard of the exits marked by `has_event`, (n_samples,), up to the horizon.

    Rows in the mask `exits_before_ties` are not at risk at their own exit time. If
    ``use_covariates=False``, the hazard is that of each arm's Kaplan-Meier curve.
    """

    def __init__(
        self,
        fitter: CrossFitter,
        has_event: Array,
        exits_before_ties: Array,
        use_covariates: bool = True,
    ) -> None:
        self.target = target = fitter.target
        self.time, self.exits_before_ties = target.recorded, exits_before_ties
        self.hazard_ratios: list[Array] = []
        self.baselines: list[list[_BaselineHazard]] = []
        for has_period_event in self._split_events_by_period(has_event):
            ratios = np.ones((len(target), target.treatment.n_arms))
            if use_covariates and has_period_event.sum() >= _MIN_EVENT_COUNT:
                ratios = self._fit_hazard_ratios(fitter, has_period_event)
            factual_ratios = ratios[np.arange(len(target)), target.t]
            arm_masks = target.treatment.compute_indicators(target.t).T
            self.baselines.append(
                [
                    self._fit_baseline_hazard(has_period_event, factual_ratios, mask)
                    for mask in arm_masks
                ]
            )
            self.hazard_ratios.append(ratios)

    def predict_survival(
        self, time: Array | float, *, inclusive: bool, arm: int | None = None
    ) -> Array:
        """Return the survival probability at `time`, of shape (n_samples,).

        If `inclusive`, events at exactly `time` count. ``arm=None`` selects each row's
        factual arm.
        """
        t = self.target.t if arm is None else np.full(len(self.target), arm)
        rows, cumulative_hazard = np.arange(len(t)), np.zeros(len(t))
        for ratios, baselines in zip(self.hazard_ratios, self.baselines, strict=True):
            cumulative_hazard += ratios[rows, t] * _evaluate_arm_baselines(
                baselines, t, time, inclusive
            )
        return np.exp(-cumulative_hazard)

    def _split_events_by_period(self, has_event: Array) -> list[Array]:
        """Return an event mask per period; periods have similar event counts."""
        has_event = has_event & (self.target.weights > 0)
        if not has_event.any():
            return []
        period_count = np.clip(
            has_event.sum() // _EVENTS_PER_PERIOD, 1, _MAX_PERIOD_COUNT
        )
        boundaries = np.quantile(
            self.time[has_event], np.arange(1, period_count) / period_count
        )
        period_indices = np.searchsorted(boundaries, self.time)
        return [
            has_event & (period_indices == period_index)
            for period_index in np.unique(period_indices[has_event])
        ]

    def _fit_hazard_ratios(self, fitter: CrossFitter, has_event: Array) -> Array:
        weights = self.target.weights
        exposure = compute_exposure(self.target, has_event, self.exits_before_ties)
        total = has_event + _BASE_TO_CASE_RATIO * exposure
        task_weights = weights * total
        probabilities = fitter.predict_out_of_fold(
            BoostingTask(
                has_event / np.where(total > 0, total, 1),
                BINARY_OUTCOME,
                t=self.target.t,
                weights=task_weights / task_weights.mean(),
            )
        )
        ratios = (
            _BASE_TO_CASE_RATIO * probabilities / (1 - probabilities).clip(min=1e-12)
        )
        return ratios.clip(1 / _MAX_HAZARD_RATIO, _MAX_HAZARD_RATIO)

    def _fit_baseline_hazard(
        self, has_event: Array, ratios: Array, rows: Array
    ) -> _BaselineHazard:
        """Return the Breslow estimate, which equals Kaplan-Meier for equal `ratios`."""
        columns = self.time[rows], has_event[rows], self.exits_before_ties[rows]
        weights = self.target.weights[rows]
        times, event_weights, at_risk = compute_risk_table(*columns, weights)
        times, event_weights, at_risk = (
            values[event_weights > 0] for values in (times, event_weights, at_risk)
        )
        all_times, _, risk_scores = compute_risk_table(*columns, weights * ratios[rows])
        mean_ratio = risk_scores[np.searchsorted(all_times, times)] / at_risk
        increments = -np.log((1 - event_weights / at_risk).clip(min=1e-12)) / mean_ratio
        return _BaselineHazard(times, np.r_[0, increments.cumsum()])


def compute_exposure(
    target: RegressionTarget, has_event: Array, exits_before_ties: Array
) -> Array:
    """Return the Nelson-Aalen cumulative hazard at each row's time, (n_samples,)."""
    times, event_weights, at_risk = compute_risk_table(
        target.recorded, has_event, exits_before_ties, target.weights
    )
    increments, indices = (
        event_weights / at_risk,
        np.searchsorted(times, target.recorded),
    )
    return (
        np.cumsum(increments)[indices] - exits_before_ties * increments[indices]
    ).clip(min=0)


def _evaluate_arm_baselines(
    baselines: list[_BaselineHazard], t: Array, time: Array | float, inclusive: bool
) -> Array:
    if np.ndim(time) == 0:
        by_arm = [baseline.evaluate_hazard(time, inclusive) for baseline in baselines]
        return np.array(by_arm)[t]
    cumulative_hazards = np.empty(len(t))
    for arm, baseline in enumerate(baselines):
        cumulative_hazards[t == arm] = baseline.evaluate_hazard(
            np.asarray(time)[t == arm], inclusive
        )
    return cumulative_hazards
