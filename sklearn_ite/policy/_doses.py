"""Per-row dose selection, and the value of a dose policy."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from sklearn.utils import _safe_indexing

from .._estimation.prediction import check_columns, encode_covariates
from .._learners.unwrap import get_final_estimator_name, unwrap
from .._statistics.estimate import Estimate
from .._tables.columns import check_same_index, get_pandas_index, read_finite_values
from .._typing import Array, Data, Estimator
from ..inference import HeldOut
from ..inference._held_out import select_held_out_rows
from ._decisions import format_gain, get_benefit_sign
from ._dose_evaluator import DoseEvaluator

_CANDIDATE_DOSE_COUNT = 40
_BATCH_SIZE = 50_000


def best_dose(
    estimator: Estimator,
    X: Data,
    *,
    cost: Data = 0.0,
    doses: Data = None,
    greater_is_better: bool = True,
) -> Array:
    """Choose each row's dose with the highest net benefit, among its supported doses.

    A dose that similar rows never received is excluded, since the curve is extrapolated
    there. Of equally good doses, the lowest is chosen.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator, pipeline or search that predicts curves.
    X : array-like or frame of shape (n_samples, n_features)
        The rows to choose for.
    cost : float or array-like of shape (n_samples,), default=0.0
        The cost of one unit of the dose, in the units of the outcome.
    doses : array-like, default=None
        The candidate doses. None means about 40 of the observed doses.
    greater_is_better : bool, default=True
        False if a lower outcome is better.

    Returns
    -------
    dose : ndarray of shape (n_samples,)
        NaN for a row for which none of `doses` is supported.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ite import SLearner
    >>> from sklearn_ite.policy import best_dose
    >>> rng = np.random.default_rng(0)
    >>> X, dose = rng.uniform(1, 3, (1000, 1)), rng.integers(5, size=1000)
    >>> y = rng.normal(2 * X[:, 0] * dose - dose**2)
    >>> model = SLearner(random_state=0).fit(X, dose, y, dose=True)
    >>> best_dose(model, [[1], [3]]).tolist(), best_dose(model, [[3]], cost=2).tolist()
    ([1.0, 3.0], [2.0])
    """
    final_estimator, features = unwrap(estimator, X)
    if not (
        hasattr(final_estimator, "dose_model_")
        and hasattr(final_estimator, "predict_outcomes")
    ):
        raise TypeError(
            f"estimator={get_final_estimator_name(final_estimator)} has no curves of "
            "the dose response. Fit AutoITE, BART, SLearner, TARNet or CFR with "
            "dose=True and without an instrument."
        )
    rows = check_columns(final_estimator, features)
    dose_model = final_estimator.dose_model_
    check_same_index(get_pandas_index(cost), get_pandas_index(X), "cost")
    costs = _read_unit_cost(cost, rows.shape[0])
    sign = get_benefit_sign(greater_is_better)
    if doses is None:
        quantiles = dose_model.levels.quantiles
        doses = np.r_[
            dose_model.levels.doses,
            quantiles[:: 1 + len(quantiles) // _CANDIDATE_DOSE_COUNT],
            quantiles[-1],
        ]
    doses = np.unique(read_finite_values(np.atleast_1d(doses), "doses"))
    batch_doses = []
    for batch_indices in np.array_split(
        np.arange(len(costs)), 1 + len(costs) // _BATCH_SIZE
    ):
        batch_rows = _safe_indexing(rows, batch_indices)
        net_outcomes = sign * final_estimator.predict_outcomes(
            batch_rows, doses
        ) - np.outer(costs[batch_indices], doses)
        probabilities = dose_model.predict_probabilities(
            encode_covariates(final_estimator, batch_rows)
        )
        is_supported = dose_model.compute_support_mask(
            probabilities, np.broadcast_to(doses, net_outcomes.shape)
        )
        best_doses = doses[np.where(is_supported, net_outcomes, -np.inf).argmax(axis=1)]
        batch_doses.append(np.where(is_supported.any(axis=1), best_doses, np.nan))
    return np.concatenate(batch_doses)


def _read_unit_cost(cost: Data, n_rows: int) -> Array:
    """Return the cost per unit of dose. It may be negative, as for a price."""
    costs = read_finite_values(
        np.full(n_rows, cost) if isinstance(cost, Real) else cost, "cost"
    )
    if len(costs) != n_rows:
        raise ValueError(f"cost has {len(costs)} values, for {n_rows} rows.")
    return costs


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DoseValue(Estimate):
    """The result of :func:`policy_value` for a dose: the mean outcome, net of cost.

    Attributes
    ----------
    mean_dose : float
        The mean dose that the policy assigns.
    gain_over_given : Estimate
        The gain over the observed doses.
    best_single_dose, gain_over_best_single_dose : float and Estimate
        The dose that the outcome model predicts best for all rows, among those
        supported for most rows, and the gain over it: the value of targeting. The
        candidates span the observed doses, and include the policy's.
    """

    mean_dose: float
    gain_over_given: Estimate
    # The mean over shards may be a dose that no row could get.
    best_single_dose: float = field(metadata={"pool": "median"})
    gain_over_best_single_dose: Estimate

    _quantity_name = "value"

    def __repr__(self) -> str:
        return (
            f"Value of a mean dose of {self.mean_dose:.3g}: "
            f"{self.format_with_interval()}\n"
            f"Gain over the doses that were given: {self.gain_over_given!r}\n"
            f"Gain over the best single dose, {self.best_single_dose:.3g}: "
            f"{format_gain(self.gain_over_best_single_dose)}"
        )


def estimate_dose_value(
    held_out: HeldOut, cost: Data, greater_is_better: bool, treat: Data
) -> DoseValue:
    """Return the value of the doses `treat`, or else of the estimator's best ones."""
    costs = _read_unit_cost(
        select_held_out_rows(held_out, cost, "cost"), len(held_out.rows)
    )
    if treat is not None:
        doses = read_finite_values(
            select_held_out_rows(held_out, treat, "treat"), "treat"
        )
    elif held_out.estimator is None:
        raise ValueError(
            "treat is required because held_out has slopes but no estimator; got "
            "treat=None. Pass the doses in treat."
        )
    else:
        doses = best_dose(
            held_out.estimator,
            held_out.X,
            cost=costs,
            greater_is_better=greater_is_better,
        )
    evaluator = DoseEvaluator(
        held_out, costs, get_benefit_sign(greater_is_better), [doses]
    )
    return DoseValue.from_estimate(
        evaluator.estimate_value(doses),
        mean_dose=float(np.average(doses, weights=held_out.target.weights)),
        gain_over_given=evaluator.estimate_gain(doses, None),
        best_single_dose=evaluator.best_single_dose,
        gain_over_best_single_dose=evaluator.estimate_gain(
            doses, evaluator.best_single_dose
        ),
    )
