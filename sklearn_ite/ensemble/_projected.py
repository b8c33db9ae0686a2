"""A candidate whose effects are averaged over all columns but the modifiers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.study import Study
from .._data.treatments import TREATMENT_KINDS
from .._learners.default import BoostedLinear
from .._learners.effect_models import (
    check_study_size,
    fit_on_study,
    fit_out_of_fold,
    get_shared_resource,
    has_out_of_fold_predictions,
    predict_rows,
)
from .._learners.out_of_fold import OutOfFoldCall, OutOfFoldPredictions
from .._persistence.serialization import saved_as
from .._typing import Array, Estimator
from ..base import BaseITE


@saved_as("projected")
@dataclass(eq=False, repr=False)
class ModifierProjection(BaseITE):
    """Fit `estimator` on all columns, and regress its effects on `modifiers`."""

    _kinds = TREATMENT_KINDS

    estimator: Estimator = None
    modifiers: Any = None

    @property
    def _holds_out_folds(self) -> bool:  # type: ignore[override]
        return has_out_of_fold_predictions(self.estimator)

    @property
    def _shared_resource(self) -> str | None:  # type: ignore[override]
        return get_shared_resource(self.estimator)

    def _check_size(self, study: Study) -> None:
        check_study_size(self.estimator, study)

    def _transform_study(self, study: Study) -> Study:
        return study

    def _fit_study(self, study: Study) -> OutOfFoldCall:
        model, target = clone(self.estimator), study.target
        if self._holds_out_folds:
            effects = fit_out_of_fold(model, study).effects
        else:
            effects = predict_rows(fit_on_study(model, study), study.raw_X, study.X)
        modifier_mask = self._modifier_mask
        X_modifiers, self.models_, held_out = (
            study.X.compress(modifier_mask, axis=1),
            [],
            [],
        )
        for arm_effects in effects.reshape(len(X_modifiers), -1).T:
            model = BoostedLinear(
                self.encoder_.n_categories_[modifier_mask], random_state=0
            )
            held_out.append(
                model.fit_predict(
                    X_modifiers, arm_effects, target.weights, target.groups
                )
            )
            self.models_.append(model)
        return lambda: OutOfFoldPredictions(np.hstack(held_out))

    def _predict_ite(self, X: Array) -> Array:
        X_modifiers = X.compress(self._modifier_mask, axis=1)
        return np.column_stack([model.predict(X_modifiers) for model in self.models_])


def restrict_to_modifiers(modifiers: Any, candidate: Estimator) -> Estimator:
    """Return the candidate, limited to the modifiers."""
    if "modifiers" in candidate.get_params(deep=False):
        return clone(candidate).set_params(modifiers=modifiers)
    return ModifierProjection(candidate, modifiers)
