"""The differences between diagnostics of a binary treatment and of several arms."""

from dataclasses import dataclass

import numpy as np

from .._data.treatments import Treatment
from .._typing import Array


@dataclass(frozen=True)
class BinaryArmAdapter:
    """Describes two arms by the treated arm's propensity.

    Below, `propensity` and `probabilities` have shape (n_samples, n_arms).
    """

    treatment: Treatment

    def list_legend_labels(self) -> list[str]:
        return [*self.treatment.display_names]

    def align_probabilities(self, probabilities: Array, classes: Array) -> Array:
        """Return a classifier's `probabilities` with the columns in arm order."""
        if classes.tolist() != [0, 1]:
            raise ValueError(
                f"estimator.classes_={classes.tolist()} does not identify which is the "
                "treated arm. Fit the classifier to 0/1 or boolean labels."
            )
        return probabilities

    def select_histogram_inputs(
        self, propensity: Array, t: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Return the histograms' values and weights, each (n_arms, n_samples)."""
        return propensity.T[[1, 1]], weights * self.treatment.compute_indicators(t).T

    def build_propensity_columns(self, propensity: Array) -> dict[str, Array]:
        return {"propensity": propensity[:, 1]}


@dataclass(frozen=True)
class MultiArmAdapter:
    """Describes each arm by its own propensity. Shapes are as in `BinaryArmAdapter`."""

    treatment: Treatment

    def list_legend_labels(self) -> list[str]:
        return [*map(str, self.treatment.raw_labels)]

    def align_probabilities(self, probabilities: Array, classes: Array) -> Array:
        by_label = dict(zip(classes, probabilities.T, strict=True))
        return np.column_stack(
            self.treatment.get_ordered_values(by_label, "The classifier")
        )

    def select_histogram_inputs(
        self, propensity: Array, t: Array, weights: Array
    ) -> tuple[Array, Array]:
        return propensity.T, np.broadcast_to(weights, propensity.T.shape)

    def build_propensity_columns(self, propensity: Array) -> dict[str, Array]:
        return {
            f"propensity: {label}": propensity[:, arm]
            for arm, label in enumerate(self.treatment.raw_labels)
        }


def build_arm_adapter(treatment: Treatment) -> BinaryArmAdapter | MultiArmAdapter:
    if treatment.has_single_effect:
        return BinaryArmAdapter(treatment)
    return MultiArmAdapter(treatment)
