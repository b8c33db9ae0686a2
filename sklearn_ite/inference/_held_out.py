"""Predicted effects and doubly robust scores of held-out rows."""

from copy import copy
from numbers import Real
from typing import Any, NamedTuple, Self, cast, overload

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing, check_scalar

from .._data.arms import build_arms_from_labels
from .._data.fields import ROUTED_METADATA
from .._data.folds import assign_folds, check_min_unit_count
from .._data.study import Study
from .._data.target import Target
from .._data.treatments import Treatment
from .._data.validation import build_target, check_target_compatibility, read_effects
from .._designs.categorical_score import CategoricalScore
from .._designs.nuisance_config import NuisanceConfig
from .._designs.registry import build_score
from .._distributed.shards import ShardedDataset
from .._estimation.arguments import check_confidence
from .._learners.effect_models import check_effect_estimator, fit_seeded_clone
from .._learners.training_clusters import check_test_clusters
from .._learners.training_overlap import (
    check_frozen_overlap,
    estimate_training_fraction,
)
from .._learners.unwrap import get_final_estimator, is_frozen
from .._statistics.ranking import merge_near_ties
from .._statistics.tabular import TabularResult
from .._tables.columns import convert_to_series, is_dask
from .._typing import Array, DaskCollection, Data, Estimator, Seed
from ._by_arm import get_treated_arm_index
from ._held_out_shards import HeldOutShards, hold_out_shards
from ._study import group_duplicate_rows, read_study

_SAMPLING_FOLD_COUNT = 1000


class HeldOut(TabularResult):
    """The held-out rows and scores on which predicted effects are evaluated.

    Get one from :func:`hold_out`, or from `from_estimator` or `from_predictions` if
    you have split the rows yourself. Tests, curves and policy values all read it, so
    they share its fits. With several arms, ``held_out[label]`` is that of one arm.

    Attributes
    ----------
    rows : ndarray
        The indices of the evaluated rows in the input. Rows with zero weight are
        omitted, and so are those that a `randomized` mask excludes.
    X, target : array-like and Target
        Those rows.
    ite : ndarray
        Their predicted effects.
    estimator : estimator or None
        The fitted model.
    """

    def __init__(
        self,
        study: Study,
        config: NuisanceConfig,
        *,
        rows: Array,
        ite: Array,
        estimator: Estimator | None,
        confidence: float,
    ) -> None:
        # With a `randomized` mask, the nuisance models fit the trial rows alone.
        evaluation_rows = np.flatnonzero(_compute_evaluation_mask(study.target))
        uses_all_rows = len(evaluation_rows) == len(study.target)
        self._evaluation_study = study if uses_all_rows else study.take(evaluation_rows)
        self._nuisance_config = config
        self._evaluation_indices = np.searchsorted(evaluation_rows, rows)
        predictions = config.cross_fit_nuisances(self._evaluation_study).take_rows(
            self._evaluation_indices
        )
        self.rows, self.target = rows, study.target[rows]
        self.X = _safe_indexing(study.raw_X, rows)
        self._arms = study.target.treatment
        self._input_target = study.target.indexed_like(study.raw_X)
        tied_effects = np.column_stack([*map(merge_near_ties, ite.T)])
        self.ite, self.estimator = self._arms.squeeze_effects(tied_effects), estimator
        self._score = build_score(predictions, "ate", confidence)
        self._pseudo_outcomes = self._arms.squeeze_effects(
            self._score.predictions.scores
        )

    def __getitem__(self, label: Any) -> Self:
        index, arm_view = get_treated_arm_index(self._arms, label), copy(self)
        arm_view.ite = self.ite.reshape(len(self.rows), -1)[:, index]
        arm_view._score = get_held_out_score(self).with_contrast(
            self._arms.contrasts[index]
        )
        arm_view._pseudo_outcomes = arm_view._score.effects
        labels = self._arms.raw_labels
        arm_view._arms = build_arms_from_labels([labels[0], labels[index + 1]])
        return arm_view

    @classmethod
    def from_estimator(
        cls, estimator: Estimator, X: Data, t: Data, y: Data = None, **options: Data
    ) -> Self:
        """Evaluate a fitted estimator, pipeline or search on held-out rows.

        `options` are the keywords of :meth:`from_predictions`. Rows that it was fitted
        on raise an error, if they exceed the false-positive rate of the check: about
        14% of 1,000. So do other rows of the clusters in `groups` that it was fitted
        on.
        """
        check_effect_estimator(estimator)
        ite = estimator.predict(X)
        columns = {
            name: options.pop(name) for name in ROUTED_METADATA if name in options
        }
        target = build_target(t, y, **columns)
        check_target_compatibility(get_final_estimator(estimator), target)
        _check_training_overlap(estimator, X, target)
        check_test_clusters(get_final_estimator(estimator), target)
        held_out = cls.from_predictions(X, target, ite=ite, **options)
        held_out.estimator = estimator
        return held_out

    @classmethod
    def from_predictions(
        cls,
        X: Data,
        t: Data,
        y: Data = None,
        ite: Data = None,
        *,
        outcome_model: Estimator | None = None,
        propensity_model: Estimator | None = None,
        n_folds: int = 5,
        confidence: float = 0.95,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        **columns: Data,
    ) -> Self:
        """Evaluate the effects `ite` of one model that was fitted on other rows.

        The output of ``cross_val_predict`` is not valid: each fold's model was fitted
        on the other folds, and the tests reject too often. Any score that was fixed in
        advance is valid for ranking. The keywords are those of :func:`hold_out`.
        """
        if isinstance(t, Target) and ite is None:
            y, ite = None, y
        if ite is None:
            raise TypeError(
                "ite is required; got ite=None. Pass the predicted effects."
            )
        check_confidence(confidence)
        config = NuisanceConfig(
            outcome_model=outcome_model,
            propensity_model=propensity_model,
            n_folds=n_folds,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        target = build_target(t, y, **columns)
        study = read_study(X, target)
        rows = _find_evaluation_rows(study.target, np.ones(len(target), bool))
        ite = read_effects(ite, target)[rows]
        return cls(
            study, config, rows=rows, ite=ite, estimator=None, confidence=confidence
        )

    @property
    def scores(self) -> Array:
        """The rows' doubly robust scores, in the shape of `ite`."""
        return self._pseudo_outcomes.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return each held-out row's predicted effect, "ite", and its "score"."""
        input_index = self._input_target.index
        index = pd.Index(self.rows) if input_index is None else input_index[self.rows]
        columns = {
            name: self._arms.label_effects(values.reshape(len(index), -1), index)
            for name, values in {"ite": self.ite, "score": self.scores}.items()
        }
        return pd.concat(columns, axis=1)

    def _repr_html_(self) -> str:
        """Return summary statistics, since there may be millions of rows."""
        return (
            self.to_frame().describe().to_html(float_format="{:.4g}".format, border=0)
        )

    def _select_held_out_rows(self, values: Data, name: str) -> pd.Series:
        """Return the held-out rows of a column with a value for every input row."""
        input_target = self._input_target
        if isinstance(values, str):
            raise TypeError(
                f"{name} takes a column's values here, not its name; got "
                f"{name}={values!r}."
            )
        values = np.full(len(input_target), values) if np.ndim(values) == 0 else values
        column = convert_to_series(values, name)
        if len(column) != len(input_target):
            raise ValueError(
                f"{name} has {len(column)} values, but needs one for each of the "
                f"{len(input_target)} rows that were passed to hold_out, held out or "
                "not."
            )
        input_target.check_rows(values, len(column), name)
        return column.iloc[self.rows]

    def __repr__(self) -> str:
        return f"<HeldOut: {len(self.rows)} rows, {self.target.describe_arms()}>"


@overload
def hold_out(
    estimator: Estimator, X: DaskCollection, t: Data, y: Data = None, **options: Data
) -> HeldOutShards: ...
@overload
def hold_out(
    estimator: Estimator, X: Data, t: Data, y: Data = None, **options: Data
) -> HeldOut: ...
def hold_out(
    estimator: Estimator,
    X: Data,
    t: Data,
    y: Data = None,
    *,
    test_size: float = 0.5,
    outcome_model: Estimator | None = None,
    propensity_model: Estimator | None = None,
    n_folds: int = 5,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    **columns: Data,
) -> HeldOut | HeldOutShards:
    """Fit a clone of `estimator` on part of the rows, and hold out the rest.

    There is one split, because pooling the folds of a cross-validation makes tests
    reject too often. Trying seeds or models until one passes has the same effect: put
    the choice inside the estimator, as a search.

    Parameters
    ----------
    estimator : estimator
        An effect estimator, pipeline or search. Any earlier fit is ignored, except that
        of a `FrozenEstimator`, which raises an error if it was fitted on these rows.
    X, t, y : array-like
        As for `fit`. A :class:`~sklearn_ite.Target` may replace `t` and `y`.
    test_size : float, default=0.5
        The fraction of the rows, or of the `groups`, to hold out from each arm. With a
        `randomized` mask it is a fraction of the trial, and all other rows are used for
        training.
    outcome_model, propensity_model, n_folds, confidence, n_jobs, random_state
        As in :func:`average_effect`. These models, not the estimator, supply the
        scores. They are cross-fitted on all rows.
    **columns
        The keywords of :class:`~sklearn_ite.Target`.

    Returns
    -------
    held_out : HeldOut
        The input of :func:`calibration_test`, :func:`effects_by_quantile`,
        :func:`rate`, :func:`qini` and :func:`~sklearn_ite.policy.policy_value`. For a
        Dask frame it is a :class:`HeldOutShards`, which only the last takes.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out
    >>> data = make_simulation(random_state=0)
    >>> hold_out(TLearner(), data.X, data.t, data.y).ite.shape
    (500,)
    """
    check_effect_estimator(estimator)
    check_confidence(confidence)
    options: dict[str, Any] = {
        "outcome_model": outcome_model,
        "propensity_model": propensity_model,
        "n_folds": n_folds,
        "n_jobs": n_jobs,
        "random_state": random_state,
    }
    config = NuisanceConfig(**options)
    if is_dask(X):
        if is_frozen(estimator):
            raise TypeError(
                "`estimator` cannot be a FrozenEstimator if X is a Dask frame. Pass it "
                "without FrozenEstimator, so that a clone is fitted."
            )
        shards = ShardedDataset(X, t=t, y=y, **columns)
        return hold_out_shards(
            estimator, shards, test_size, confidence=confidence, **options
        )
    target = build_target(t, y, **columns)
    study = group_duplicate_rows(read_study(X, target))
    target = study.target
    is_held_out = sample_held_out_mask(target, test_size, "test_size", config.seed)
    rows = _find_evaluation_rows(target, is_held_out)
    units = np.arange(len(target)) if target.groups is None else target.groups
    training_rows = np.flatnonzero(~np.isin(units, units[rows]))
    fitted = fit_seeded_clone(estimator, study.take(training_rows), config.seed)
    X_test = _safe_indexing(study.raw_X, rows)
    check_frozen_overlap(fitted, X_test, target[rows])
    ite = read_effects(fitted.predict(X_test), target[rows])
    return HeldOut(
        study, config, rows=rows, ite=ite, estimator=fitted, confidence=confidence
    )


def get_held_out_score(held_out: HeldOut) -> CategoricalScore:
    if isinstance(held_out, HeldOutShards):
        raise TypeError(
            "This function needs the rows in memory, but held_out is a "
            "HeldOutShards. Only policy_value accepts the held-out rows of a Dask "
            "frame."
        )
    if not isinstance(held_out, HeldOut):
        raise TypeError(
            f"held_out must be a HeldOut, but got a {type(held_out).__name__}. Pass "
            "hold_out(estimator, X, t, y)."
        )
    return cast(CategoricalScore, held_out._score)


def sample_held_out_mask(
    target: Target, fraction: float, name: str, random_state: Seed
) -> Array:
    """Return a mask of a `fraction` of each arm that keeps groups together."""
    check_scalar(
        fraction, name, Real, min_val=0, max_val=1, include_boundaries="neither"
    )
    # Folds are assigned round-robin by arm, so evenly spaced ones are stratified.
    fold_indices = assign_folds(target, _SAMPLING_FOLD_COUNT, random_state)
    return np.floor((fold_indices + 1) * fraction) > np.floor(fold_indices * fraction)


def _check_training_overlap(estimator: Estimator, X: Data, target: Target) -> None:
    if fraction := estimate_training_fraction(estimator, X, target):
        raise ValueError(
            f"About {fraction:.0%} of X are rows that the estimator was fitted on, or "
            "duplicates of them, so overfitting would appear as heterogeneity. Pass "
            "other rows, or use hold_out(estimator, X, t, y) to split them."
        )


def _compute_evaluation_mask(target: Target) -> Array:
    is_randomized = True if target.randomized is None else target.randomized
    return (target.weights > 0) & is_randomized


def _find_evaluation_rows(target: Target, is_held_out: Array) -> Array:
    rows = np.flatnonzero(is_held_out & _compute_evaluation_mask(target))
    if not len(rows):
        raise ValueError(
            "No held-out row has both a positive sample_weight and randomized=True."
        )
    check_min_unit_count(target[rows], 2, "The held-out part")
    return rows


class EvaluationData(NamedTuple):
    """The inputs of a `HeldOut`, for the evaluation of policies."""

    study: Study  # The rows that fitted the nuisance models.
    indices: Array  # Of the held-out rows in `study`: (n_held_out,).
    nuisance_config: NuisanceConfig
    input_target: Target  # All rows that were passed.
    treatment: Treatment  # The arms that `ite` compares.


def get_evaluation_data(held_out: HeldOut) -> EvaluationData:
    return EvaluationData(
        held_out._evaluation_study,
        held_out._evaluation_indices,
        held_out._nuisance_config,
        held_out._input_target,
        held_out._arms,
    )


def select_held_out_rows(held_out: HeldOut, values: Data, name: str) -> pd.Series:
    """Return the held-out rows of a column that has a value for every input row."""
    return held_out._select_held_out_rows(values, name)
