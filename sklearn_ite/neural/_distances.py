"""Integral probability metrics between the two arms' representations.

Each takes two samples of shape (members, rows, width) and their rows' masses, which
sum to one, and returns one distance per member.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._typing import Array

Distance = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_SINKHORN_LAMBDA = 10.0  # The Gibbs kernel is exp(-lambda * cost / mean cost).
_EPSILON = 1e-70


def compute_wasserstein(
    a: Tensor, b: Tensor, mass_a: Tensor, mass_b: Tensor, n_iter: int = 10
) -> Tensor:
    """Return the Sinkhorn transport cost. The gradient treats the plan as constant."""
    return _TransportCost.apply(a, b, mass_a, mass_b, n_iter)


class _TransportCost(torch.autograd.Function):
    """The transport cost, with an explicit gradient of two matrix products."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, mass_a: Tensor, mass_b: Tensor, n_iter: int
    ) -> Tensor:
        # In float64, squares of float32 values cannot overflow or underflow. The MPS
        # backend has no float64, so it computes on the CPU.
        device = "cpu" if a.is_mps else a.device
        double_inputs = [
            tensor.to(device).double() for tensor in (a, b, mass_a, mass_b)
        ]
        distances = (
            _compute_squared_distances(*double_inputs[:2]).clamp_min_(_EPSILON).sqrt_()
        )
        operands: list[Any] = [distances, *double_inputs[2:]]
        if distances.is_cpu:  # On arrays this small, NumPy is three times as fast.
            operands = [operand.numpy() for operand in operands]
        cost, row_masses, column_masses = operands
        plan = compute_sinkhorn_plan(cost, row_masses, column_masses, n_iter)
        # The gradient of |a - b| is (a - b) / |a - b|, and zero where they coincide.
        ratio = plan / (cost + 1e-6 * cost.mean((1, 2))[:, None, None])
        ctx.saved = a, b, torch.as_tensor(ratio, dtype=a.dtype).to(a.device)
        return torch.as_tensor((cost * plan).sum((1, 2)), dtype=a.dtype).to(a.device)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        a, b, ratio = ctx.saved
        ratio = ratio * output_gradients[0].view(-1, 1, 1)
        grad_a = (a * ratio.sum(2, keepdim=True)).baddbmm_(ratio, b, alpha=-1)
        grad_b = (b * ratio.mT.sum(2, keepdim=True)).baddbmm_(ratio.mT, a, alpha=-1)
        return grad_a, grad_b, None, None, None


def compute_sinkhorn_plan[T: (Array, Tensor)](
    cost: T, mass_a: T, mass_b: T, n_iter: int
) -> T:
    """Return the entropic transport plan, for NumPy arrays or torch tensors alike."""
    relative_cost = cost / cost.mean((1, 2))[:, None, None]
    # The floor keeps an outlier's row of the kernel from underflowing to zeros.
    kernel = math.exp(-_SINKHORN_LAMBDA) ** relative_cost + 1e-50
    transposed, scale_a = kernel.swapaxes(1, 2), mass_a[None]
    for _ in range(n_iter):
        scale_b = mass_b / (scale_a @ kernel)
        scale_a = mass_a / (scale_b @ transposed)
    return scale_a.swapaxes(1, 2) * kernel * scale_b


def compute_linear_mmd(a: Tensor, b: Tensor, mass_a: Tensor, mass_b: Tensor) -> Tensor:
    """Return the Euclidean distance between the two means."""
    mean_a = (mass_a[:, None] * a).sum(dim=1)
    mean_b = (mass_b[:, None] * b).sum(dim=1)
    return torch.linalg.vector_norm(mean_a - mean_b, dim=1)


def compute_rbf_mmd(a: Tensor, b: Tensor, mass_a: Tensor, mass_b: Tensor) -> Tensor:
    """Return the maximum mean discrepancy under the kernel ``exp(-|a - b|²)``."""
    points, signed_masses = torch.cat([a, b], dim=1), torch.cat([mass_a, -mass_b])
    kernel = torch.exp(-_compute_squared_distances(points, points))
    return (kernel @ signed_masses @ signed_masses).clamp(min=1e-12).sqrt()


def standardize_representation(representation: Tensor, epsilon: float = 1e-6) -> Tensor:
    """Scale to unit total variance, so that rescaling cannot reduce the distance."""
    centered = representation - representation.mean(dim=1, keepdim=True)
    variance = (centered * centered).sum((1, 2), keepdim=True) / representation.shape[1]
    return centered * (variance + epsilon).rsqrt()


def compute_arm_distances(
    points: Array, weights: Array, n_control: int, name: str
) -> tuple[float, float]:
    """Return the raw and the scale-free distance, for rows with the controls first."""
    distances: dict[str, Distance] = {
        "wasserstein": partial(compute_wasserstein, n_iter=100),
        "linear_mmd": compute_linear_mmd,
        "rbf_mmd": compute_rbf_mmd,
    }
    if name not in distances:
        raise ValueError(f"distance must be one of {list(distances)}, got {name!r}.")
    masses = [
        arm_weights / arm_weights.sum()
        for arm_weights in torch.tensor(weights).tensor_split([n_control])
    ]
    representation = torch.tensor(points)[None]
    raw_distance, scale_free = (
        distances[name](*sample.tensor_split([n_control], dim=1), *masses).item()
        for sample in (
            representation,
            standardize_representation(representation, epsilon=_EPSILON),
        )
    )
    return raw_distance, scale_free


def _compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    squared_norms = (a * a).sum(2)[:, :, None] + (b * b).sum(2)[:, None, :]
    return torch.baddbmm(squared_norms, a, b.mT, alpha=-2)
