"""Stacked dense layers with explicit gradients.

At these sizes autograd's overhead is nearly as large as the arithmetic. Each operation
maps a tensor of shape (members, rows, width) to its output and a single-use backward
function. Activations overwrite their input.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

BackwardFunction = Callable[[Tensor], Tensor]
Operation = Callable[[Tensor], tuple[Tensor, BackwardFunction]]

_ONE = torch.tensor(1.0)


class DenseLayer(NamedTuple):
    """An affine layer, whose backward pass writes its gradients in place."""

    weight: Tensor
    bias: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor
    is_input: bool

    def apply_affine(self, inputs: Tensor) -> tuple[Tensor, BackwardFunction]:
        def backward(gradient: Tensor) -> Tensor:
            torch.bmm(inputs.mT, gradient, out=self.weight_gradient)
            torch.sum(gradient, dim=1, keepdim=True, out=self.bias_gradient)
            # The input layer needs no gradient with respect to X.
            return gradient if self.is_input else gradient.bmm(self.weight.mT)

        return torch.baddbmm(self.bias, inputs, self.weight), backward


def apply_silu(z: Tensor) -> tuple[Tensor, BackwardFunction]:
    gate = z.sigmoid()
    value = z.mul_(gate)

    def backward(gradient: Tensor) -> Tensor:
        return gate.addcmul_(gate, value, value=-1).add_(value).mul_(gradient)

    return value, backward


def apply_elu(z: Tensor) -> tuple[Tensor, BackwardFunction]:
    slope = z.clamp_max(0).exp_()
    return torch.maximum(z, slope - _ONE, out=z), slope.mul_


def apply_l2_normalization(z: Tensor) -> tuple[Tensor, BackwardFunction]:
    norm = torch.linalg.vector_norm(z, dim=2, keepdim=True).clamp_min_(1e-12)
    value = z / norm

    def backward(gradient: Tensor) -> Tensor:
        radial_component = (gradient * value).sum(dim=2, keepdim=True)
        return gradient.addcmul(value, radial_component, value=-1).div_(norm)

    return value, backward


def apply_operations(
    operations: Sequence[Operation], value: Tensor
) -> tuple[Tensor, BackwardFunction]:
    """Apply the operations in sequence."""
    backward_functions = []
    for operation in operations:
        value, backward_function = operation(value)
        backward_functions.append(backward_function)

    def backward(gradient: Tensor) -> Tensor:
        while backward_functions:
            gradient = backward_functions.pop()(gradient)
        return gradient

    return value, backward
