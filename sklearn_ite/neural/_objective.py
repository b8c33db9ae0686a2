"""The training objective: factual loss, imbalance and weight penalties."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.nn import functional

from ._distances import Distance, standardize_representation
from ._presets import PenaltyConfig, Preset

_NOISE_MOMENTUM = 0.9  # The momentum of the variance's exponential moving average.
_EPSILON = 1e-12


def _compute_log_losses(output: Tensor, y: Tensor) -> Tensor:
    return functional.softplus(output) - y * output


def _compute_squared_errors(output: Tensor, y: Tensor) -> Tensor:
    residual = output - y
    return residual * residual


class CounterfactualLoss(nn.Module):
    """The members' mean factual loss, plus `alpha` times their imbalance.

    A member trains on the folds that it does not hold out, and is validated on the
    rest. A Gaussian likelihood takes its variance from the held-out rows: the
    training error would fall with overfitting, and so weaken the penalties that prevent
    it.
    """

    noise_totals: Tensor

    def __init__(
        self, preset: Preset, is_binary: bool, distance: Distance | None, alpha: float
    ) -> None:
        super().__init__()
        self.preset, self.distance, self.alpha = preset, distance, alpha
        if is_binary:
            self.compute_losses = _compute_log_losses
            self.estimates_noise_variance = False
        else:
            self.compute_losses = _compute_squared_errors
            self.estimates_noise_variance = preset.uses_likelihood_loss
        totals = torch.full((2, preset.n_members), 1e-3, dtype=torch.float32)
        self.register_buffer("noise_totals", totals)

    def forward(
        self,
        prediction: tuple[Tensor, Tensor, list[int]],
        supervision: Sequence[Tensor],
    ) -> Tensor:
        output, representation, sizes = prediction
        y, within_arm_weights, training_weights, held_out_weights = supervision
        losses = self.compute_losses(output, y)
        loss = (losses * (training_weights if self.training else held_out_weights)).sum(
            dim=1
        )
        if self.estimates_noise_variance:
            variance = self._update_noise_variance(losses.detach(), held_out_weights)
            loss = (loss / variance + variance.log()) / 2
        if self.distance is not None and self.alpha > 0 and min(sizes) > 0:
            imbalance = self._compute_imbalance(
                self.distance, representation, within_arm_weights, sizes
            )
            loss = loss.add(imbalance, alpha=self.alpha)
        return loss.mean()

    def _update_noise_variance(
        self, squared_errors: Tensor, held_out_weights: Tensor
    ) -> Tensor:
        if self.training:
            batch_totals = torch.stack(
                [squared_errors * held_out_weights, held_out_weights]
            ).sum(dim=2)
            self.noise_totals.lerp_(batch_totals, 1 - _NOISE_MOMENTUM)
        error, weight = self.noise_totals + _EPSILON
        return error / weight + 1e-6

    def _compute_imbalance(
        self,
        distance: Distance,
        representation: Tensor,
        within_arm_weights: Tensor,
        sizes: list[int],
    ) -> Tensor:
        """Return the mean distance between cyclically adjacent arms."""
        max_row_count, ends = self.preset.balance_rows_per_arm, [*accumulate(sizes)]
        # Each arm is shuffled, so any slice of its rows is a random sample.
        arm_slices = [slice(max(ends[0] - max_row_count, 0), ends[0])]
        arm_slices += [slice(a, min(a + max_row_count, b)) for a, b in pairwise(ends)]
        representation = torch.cat(
            [representation[:, arm_slice] for arm_slice in arm_slices], dim=1
        )
        masses = [
            within_arm_weights[arm_slice] / within_arm_weights[arm_slice].sum()
            for arm_slice in arm_slices
        ]
        if not self.preset.normalizes_representation:
            representation = standardize_representation(representation)
        arm_samples = representation.split_with_sizes([*map(len, masses)], dim=1)
        pairs = (
            [(0, 1)]
            if len(arm_samples) == 2
            else [(a - 1, a) for a in range(len(arm_samples))]
        )
        distances = [
            distance(arm_samples[a], arm_samples[b], masses[a], masses[b])
            for a, b in pairs
        ]
        return torch.stack(distances).mean(dim=0)


class WeightPenalty(Callback):
    """Add the weight penalties' gradients in place, at a fraction of autograd's cost.

    The group lasso is reweighted: a column whose first-layer weights have norm r gets
    the strength ``group_lasso / (1 + concavity * r / max(r))``. Irrelevant columns go
    to zero, while predictive ones are barely shrunk.
    """

    def __init__(self, penalties: Sequence[PenaltyConfig], scale: float) -> None:
        self.penalties, self.scale = penalties, scale

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        strengths = torch.tensor(self.penalties, dtype=torch.float32)
        lasso, concavity, shared_l2, arm_l2 = strengths.T[..., None, None]
        scale = self.scale / len(self.penalties)  # The loss averages the members.
        self.concavity_ = concavity.to(net.device)
        self.lasso_strength_ = (scale * lasso).to(net.device) if lasso.any() else None
        self.weight_decays_ = []
        self.input_layer_ = net.module_.layers["representation"][0]
        for name, layers in net.module_.layers.items():
            strength = shared_l2 if name in ("representation", "shared") else arm_l2
            if strength.any():
                decay = (2 * scale * strength).to(net.device)
                self.weight_decays_ += [
                    (layer, decay) for layer in layers if not layer.is_input
                ]

    def on_grad_computed(self, net: NeuralNet, *_: Any, **__: Any) -> None:
        for layer, decay in self.weight_decays_:
            layer.weight_gradient.addcmul_(layer.weight, decay)
        if self.lasso_strength_ is not None:
            weight = self.input_layer_.weight
            gradient = self.input_layer_.weight_gradient
            norm = torch.linalg.vector_norm(weight, dim=2, keepdim=True) + 1e-6
            divisor = 1 + self.concavity_ * norm / norm.amax(dim=1, keepdim=True)
            gradient.addcmul_(weight, self.lasso_strength_ / (norm * divisor))
