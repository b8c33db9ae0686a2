"""Flag the rows whose effect estimates are extrapolated."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from .._data.doses import read_doses
from .._data.outcomes import BINARY_OUTCOME
from .._data.study import Study
from .._data.validation import build_assignment
from .._designs.registry import CATEGORICAL_DESIGN
from .._learners.user_models import fit_propensity, predict_arm_probabilities
from .._nuisance.cross_fitter import CrossFitter
from .._nuisance.dose_distribution import fit_dose_model
from .._preprocessing.pipeline import encode_study
from .._statistics.estimands import calibrate_propensity
from .._tables.columns import get_pandas_index
from .._tables.encoding import convert_to_table
from .._typing import Array, Data, Seed
from ._arm_adapters import build_arm_adapter
from ._training_region import TrainingRegion
lazy from .._learners.default import BoostedLinear

ColumnsByName = dict[str, Array]


def common_support(
    X: Data,
    t: Data,
    X_new: Data = None,
    *,
    doses: Data = None,
    random_state: Seed = 0,
    **columns: Data,
) -> pd.DataFrame:
    """Flag the rows whose effect any estimator would have to extrapolate.

    A row is flagged for the first of these reasons that applies:

    - A column is outside the training data: a numeric value exceeds its range by more
      than a tenth of that range, or the value is missing, or an unseen category, where
      fewer than five training rows were.
    - The row is far from the training rows, although each column alone is not: its
      nearest one is a quarter farther than for 99% of a sample of them.
    - It has no counterpart in some arm: that arm's estimated probability
      is below a twentieth of the arm's overall fraction.
    - For a dose: similar rows never receive the dose in `doses`, by the same criterion,
      or they all receive the same dose.

    With an instrument, it is the instrument's values that a row needs counterparts in.

    Parameters
    ----------
    X, t : array-like
        The training covariates, and the treatment or a `Target`.
    X_new : array-like or frame, default=None
        The rows to check. None means the training rows.
    doses : float or array-like, default=None
        For a dose, the one to check in all rows, or in each.
    random_state : int, RandomState or None, default=0
        The seed of the folds, and of the training rows that distances are taken to.
    **columns
        The keywords of :class:`~sklearn_ite.Target`, such as `control`. A known
        `propensity` is used for the training rows.

    Returns
    -------
    support : DataFrame
        One row for each that was checked: "extrapolated", the "reason" (empty if
        there is none) and the estimated "propensity". Several arms get one each, named
        as in "propensity: label". A dose gets the "lowest" and the "highest" doses that
        similar rows receive.

    Notes
    -----
    Propensities are cross-fitted, then calibrated by isotonic regression, so that a
    region without an arm gets a value near 0 or 1 however regularized the model is.
    This requires a region where ten rows of the arm are expected, so smaller regions
    are not detected. Neither are unusual combinations of a few columns among dozens.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ite.inspection import common_support
    >>> rng = np.random.default_rng(0)
    >>> age = rng.uniform(20, 80, size=(1000, 1))
    >>> t = (age[:, 0] < 60) & (rng.random(1000) < 0.5)
    >>> common_support(age, t, [[40], [75], [110]])["reason"].tolist()
    ['', 'no treated counterpart', 'x0 is outside the training data']
    """
    rng = check_random_state(random_state)
    target, table = build_assignment(t, takes_dose=True, **columns), convert_to_table(X)
    if target.dose:
        find_violations = partial(_find_dose_violations, doses=doses)
    elif doses is None:
        find_violations = partial(_find_arm_violations, rng=rng)
    else:
        raise ValueError(
            "doses requires dose=True; got dose=False. Pass dose=True if t is an "
            "amount."
        )
    target.check_rows(X, len(table), "X")
    has_weight = target.weights > 0
    if not has_weight.all():
        # Rows of zero weight are not training data, so they are checked as new rows.
        X_new = X if X_new is None else X_new
        table, target = table[has_weight], target[has_weight]

    study = encode_study(table, target)
    region = TrainingRegion().fit(study, rng)
    if X_new is None:
        encoded = None
        reasons = region.list_extrapolation_reasons(
            table, study.X, region.landmark_index_.is_isolated
        )
    else:
        table = convert_to_table(X_new)
        validate_data(region, table, reset=False, skip_check_array=True)
        encoded = study.encoder.transform(table)
        is_outlier = region.landmark_index_.detect_outliers(
            region.dense_features_.transform(encoded)
        )
        reasons = region.list_extrapolation_reasons(table, encoded, is_outlier)

    violations, statistics = find_violations(study, encoded)
    for reason, row_mask in violations.items():
        reasons[(reasons == "") & row_mask] = reason
    return pd.DataFrame(
        {"extrapolated": reasons != "", "reason": reasons, **statistics},
        index=get_pandas_index(X if X_new is None else X_new),
    )


def _find_arm_violations(
    study: Study, X_new: Array | None, rng: np.random.RandomState
) -> tuple[ColumnsByName, ColumnsByName]:
    """Return a row mask for each reason, and the propensity columns."""
    target, arms = study.target, study.target.treatment
    if X_new is None and target.propensity is not None:
        propensity = arms.expand_propensity(target.propensity)
    else:
        propensity = _estimate_calibrated_propensity(study, X_new, rng)
    is_below_threshold = propensity < arms.compute_overlap_threshold(
        target.t, target.weights
    )
    violations = {
        f"no {arm_name} counterpart": row_mask
        for arm_name, row_mask in zip(
            arms.display_names, is_below_threshold.T, strict=True
        )
    }
    return violations, build_arm_adapter(arms).build_propensity_columns(propensity)


def _find_dose_violations(
    study: Study, X_new: Array | None, doses: Data
) -> tuple[ColumnsByName, ColumnsByName]:
    """Return a row mask for each reason, and each row's supported dose range."""
    model, probabilities = fit_dose_model(study)
    probabilities = (
        probabilities if X_new is None else model.predict_probabilities(X_new)
    )
    dose_grid = model.levels.quantiles
    is_supported = model.compute_support_mask(
        probabilities, np.broadcast_to(dose_grid, (len(probabilities), len(dose_grid)))
    )
    lowest = dose_grid[is_supported.argmax(axis=1)]
    highest = dose_grid[::-1][is_supported[:, ::-1].argmax(axis=1)]
    violations = {}
    if doses is not None:
        requested_doses = read_doses(
            doses if np.ndim(doses) == 0 else np.reshape(doses, (-1, 1)),
            len(probabilities),
        )
        violations["rows like it never get this dose"] = ~model.compute_support_mask(
            probabilities, requested_doses
        )[:, 0]
    is_fixed = model.levels.encode_doses(lowest) == model.levels.encode_doses(highest)
    violations["rows like it all get the same dose"] = is_fixed
    return violations, {"lowest": lowest, "highest": highest}


def _estimate_calibrated_propensity(
    study: Study, X_new: Array | None, rng: np.random.RandomState
) -> Array:
    """Return the propensities of `X_new`, or else out-of-fold ones for X."""
    # New rows have no known propensity, so it is estimated in any case.
    target = study.target.without_known_assignment()
    fitter = CrossFitter(study.with_target(target), random_state=rng)
    training_probabilities = probabilities = CATEGORICAL_DESIGN.fit_propensity(fitter)
    if X_new is not None:
        model = BoostedLinear(study.encoder.n_categories_, outcome=BINARY_OUTCOME)
        model = fit_propensity(model, study.X, target, random_state=rng)
        probabilities = predict_arm_probabilities(model, X_new, target.treatment)
    return calibrate_propensity(probabilities, training_probabilities, target)
