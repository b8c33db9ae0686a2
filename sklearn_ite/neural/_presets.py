"""The two training presets: adaptive, and that of Shalit, Johansson and Sontag."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._typing import Array


class PenaltyConfig(NamedTuple):
    """The strengths of one member's weight penalties."""

    group_lasso: float  # On each input column's first-layer weights.
    concavity: float  # Interpolates from the lasso, at 0, towards a log penalty.
    shared_l2: float  # Weight decay of the other layers that both arms use.
    arm_l2: float  # Weight decay of the arm-specific heads.


@dataclass(frozen=True)
class Preset:
    """The training settings, including defaults for parameters that are None."""

    representation_layers: tuple[int, ...]
    head_layers: tuple[int, ...]
    activation: str
    initial_scale: float
    has_shared_head: bool
    normalizes_representation: bool
    standardize: bool
    # Whether the loss is a log likelihood, whose penalties decay with the sample size.
    # If not, it is the paper's error with both arms weighted equally.
    uses_likelihood_loss: bool
    # Whether boosted trees supply step features, and the shrinkage's propensity.
    uses_boosted_trees: bool
    # One member is trained for each penalty and each set of held-out folds.
    penalties: tuple[PenaltyConfig, ...]
    n_folds: int
    held_out_folds: tuple[tuple[int, ...], ...]
    max_iter: Callable[[int], int]
    batch_size: Callable[[int], int]
    learning_rate: Callable[[int], float]
    schedule: Callable[[int, int], float]
    steps_per_epoch: int
    keep_best_epoch: bool
    balance_rows_per_arm: int

    @property
    def n_members(self) -> int:
        return len(self.penalties) * len(self.held_out_folds)

    @property
    def held_out_mask(self) -> Array:
        """The (n_members, n_folds) mask of the folds that each member holds out."""
        fold_masks = [
            np.isin(range(self.n_folds), folds) for folds in self.held_out_folds
        ]
        return np.tile(fold_masks, (len(self.penalties), 1))


def _compute_one_cycle_factor(step: int, n_steps: int) -> float:
    progress, warm_up_fraction = step / n_steps, 0.15
    if progress < warm_up_fraction:
        return 0.04 + 0.96 * math.sin(math.pi / 2 * progress / warm_up_fraction) ** 2
    return (
        math.cos(math.pi / 2 * (progress - warm_up_fraction) / (1 - warm_up_fraction))
        ** 2
    )


def _make_power_law(base_value: int, power: float) -> Callable[[int], int]:
    return lambda n_rows: round(base_value * max(1, n_rows / 1000) ** power)


PRESETS = {
    "adaptive": Preset(
        representation_layers=(32, 32),
        head_layers=(16,),
        activation="silu",
        initial_scale=0.87,
        has_shared_head=True,
        normalizes_representation=False,
        standardize=True,
        uses_likelihood_loss=True,
        uses_boosted_trees=True,
        # Dense and smooth; sparse and flexible; flexible with a smooth effect.
        penalties=(
            PenaltyConfig(group_lasso=50, concavity=1, shared_l2=1.0, arm_l2=1.0),
            PenaltyConfig(group_lasso=200, concavity=10, shared_l2=0.03, arm_l2=0.03),
            PenaltyConfig(group_lasso=90, concavity=4, shared_l2=0.12, arm_l2=1.5),
        ),
        n_folds=4,
        held_out_folds=((0,), (1,), (2,), (3,)),
        max_iter=_make_power_law(500, 0.4),
        batch_size=_make_power_law(192, 0.2),
        learning_rate=lambda width: 0.025 * min(1, 32 / width),
        schedule=_compute_one_cycle_factor,
        steps_per_epoch=50,
        keep_best_epoch=False,
        balance_rows_per_arm=24,
    ),
    "paper": Preset(
        representation_layers=(200, 200, 200),
        head_layers=(100, 100, 100),
        activation="elu",
        initial_scale=0.1,
        has_shared_head=False,
        normalizes_representation=True,
        standardize=False,
        uses_likelihood_loss=False,
        uses_boosted_trees=False,
        penalties=(
            PenaltyConfig(group_lasso=0, concavity=0, shared_l2=0, arm_l2=1e-4),
        ),
        n_folds=10,
        held_out_folds=((0, 3, 6),),  # Not adjacent, so two rows of an arm suffice.
        max_iter=lambda n_rows: 3000,
        batch_size=lambda n_rows: 100,
        learning_rate=lambda width: 1e-3,
        schedule=lambda step, n_steps: 0.97 ** (step // 100),
        steps_per_epoch=200,
        keep_best_epoch=True,
        balance_rows_per_arm=1024,
    ),
}
