"""Several networks evaluated at once, with a leading member axis on every weight."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._persistence.serialization import saved_as
from .._typing import Array
from ._layers import (
    BackwardFunction,
    DenseLayer,
    Operation,
    apply_elu,
    apply_l2_normalization,
    apply_operations,
    apply_silu,
)

_ACTIVATIONS = {"silu": apply_silu, "elu": apply_elu}


def list_arm_head_names(n_arms: int) -> list[str]:
    return ["control", "treated", *(f"treated {arm}" for arm in range(2, n_arms))]


@saved_as("network_weights")
@dataclass
class NetworkWeights:
    """A network as plain arrays, which load without a GPU or a torch pickle.

    `subnetworks` maps a name to its layers' (weight, bias). In addition to
    "representation", it holds either the heads of `list_arm_head_names` and an optional
    "shared" head, or one "joint" head that reads the treatment as a column. For a dose,
    a "dose" head replaces the arms' heads, with one output per basis term, the
    intercept first.
    """

    subnetworks: dict[str, list[tuple[Array, Array]]]
    activation: str
    normalizes_representation: bool

    @cached_property
    def predictor(self) -> StackedNetwork:
        # In float64, a row's prediction does not depend on the rest of its batch.
        return StackedNetwork(self, template=torch.empty(0, dtype=torch.float64))


def initialize_layers(
    widths: list[int], n_members: int, scale: float, rng: np.random.RandomState
) -> list[tuple[Array, Array]]:
    """Draw weights with variance ``scale² / fan-in``, and zero biases."""
    return [
        (
            rng.normal(0, scale / np.sqrt(fan_in), (n_members, fan_in, fan_out)),
            np.zeros((n_members, 1, fan_out)),
        )
        for fan_in, fan_out in pairwise(widths)
    ]


class StackedNetwork(nn.Module):
    """A representation and its outcome heads, on the dtype and device of `template`.

    Every weight is a view of one parameter, so the optimiser takes one step for all.
    A backward pass overwrites that parameter's gradient.
    """

    def __init__(self, weights: NetworkWeights, template: Tensor) -> None:
        super().__init__()
        self.architecture_config = weights.activation, weights.normalizes_representation
        arrays = [
            array
            for subnetwork in weights.subnetworks.values()
            for layer in subnetwork
            for array in layer
        ]
        flat_parameters = template.new_tensor(np.concatenate(arrays, axis=None))
        self.flat_parameters = nn.Parameter(flat_parameters)
        self.flat_gradient = torch.empty_like(flat_parameters)
        values = _split_into_layer_views(flat_parameters, arrays)
        gradients = _split_into_layer_views(self.flat_gradient, arrays)
        self.layers: dict[str, list[DenseLayer]] = {
            name: [] for name in weights.subnetworks
        }
        self.operations: dict[str, list[Operation]] = {}
        activation = _ACTIVATIONS[weights.activation]
        for name, layers in self.layers.items():
            for _ in weights.subnetworks[name]:
                is_input = name == "representation" and not layers
                layers.append(DenseLayer(*next(values), *next(gradients), is_input))
            operations: list[Operation] = []
            for layer in layers:
                operations += [layer.apply_affine, activation]
            is_head = name != "representation"
            self.operations[name] = operations[:-1] if is_head else operations
        n_arms = len(
            weights.subnetworks.keys() - {"representation", "shared", "joint", "dose"}
        )
        self.heads = [
            self.operations[name] for name in list_arm_head_names(n_arms)[:n_arms]
        ]
        if weights.normalizes_representation:
            self.operations["representation"].append(apply_l2_normalization)

    def forward(
        self, X: Tensor, sizes: list[int], dose_terms: Tensor | None = None
    ) -> tuple[Tensor, Tensor, list[int]]:
        """Return the factual outputs, the representation and the arms' `sizes`.

        The rows must be sorted by arm. `dose_terms` is the basis at each row's dose, of
        shape (rows, n_terms).
        """
        output, representation = _Backpropagation.apply(
            self.flat_parameters, self, X, sizes, dose_terms
        )
        return output, representation, sizes

    def compute_representation(self, X: Tensor) -> Tensor:
        """Map (rows, columns) to (members, rows, width)."""
        return self.run_encoder(X)[0]

    def predict_all_arms(self, X: Tensor) -> Tensor:
        """Return outputs of shape (members, rows, arms), or a curve's coefficients."""
        hidden = self.compute_representation(X)
        if "joint" in self.operations:
            sizes = [len(X), 0], [0, len(X)]
            return torch.cat(
                [self.run_heads(hidden, arm_sizes)[0] for arm_sizes in sizes], dim=2
            )
        heads = self.heads or [self.operations["dose"]]
        outputs = torch.cat(
            [apply_operations(head, hidden)[0] for head in heads], dim=2
        )
        if "shared" in self.operations:
            outputs[..., : len(heads)] += apply_operations(
                self.operations["shared"], hidden
            )[0]
        return outputs

    def export_weights(self) -> NetworkWeights:
        subnetworks = {
            name: [(_to_array(layer.weight), _to_array(layer.bias)) for layer in layers]
            for name, layers in self.layers.items()
        }
        return NetworkWeights(subnetworks, *self.architecture_config)

    def run_encoder(self, X: Tensor) -> tuple[Tensor, BackwardFunction]:
        n_members = self.layers["representation"][0].weight.shape[0]
        return apply_operations(
            self.operations["representation"], X.expand(n_members, -1, -1)
        )

    def run_heads(
        self, hidden: Tensor, sizes: list[int], dose_terms: Tensor | None = None
    ) -> tuple[Tensor, BackwardFunction]:
        if "joint" in self.operations:
            joint_inputs = nn.functional.pad(hidden, (0, 1))
            joint_inputs[:, sizes[0] :, -1] = 1
            output, joint_backward = apply_operations(
                self.operations["joint"], joint_inputs
            )
            return output, lambda gradient: joint_backward(gradient)[..., :-1]
        output, head_backward = (
            self._run_arm_heads(hidden, sizes)
            if dose_terms is None
            else self._run_dose_head(hidden, dose_terms)
        )
        if "shared" not in self.operations:
            return output, head_backward
        shared_output, shared_backward = apply_operations(
            self.operations["shared"], hidden
        )
        return output + shared_output, lambda gradient: head_backward(gradient).add_(
            shared_backward(gradient)
        )

    def _run_arm_heads(
        self, hidden: Tensor, sizes: list[int]
    ) -> tuple[Tensor, BackwardFunction]:
        outputs, backward_functions = zip(
            *map(apply_operations, self.heads, hidden.split(sizes, dim=1), strict=True),
            strict=True,
        )

        def backward(gradient: Tensor) -> Tensor:
            arm_pairs = zip(
                backward_functions, gradient.split(sizes, dim=1), strict=True
            )
            return torch.cat(
                [
                    head_backward(arm_gradient)
                    for head_backward, arm_gradient in arm_pairs
                ],
                dim=1,
            )

        return torch.cat(outputs, dim=1), backward

    def _run_dose_head(
        self, hidden: Tensor, dose_terms: Tensor
    ) -> tuple[Tensor, BackwardFunction]:
        coefficients, backward = apply_operations(self.operations["dose"], hidden)
        output = (coefficients * dose_terms).sum(dim=2, keepdim=True)
        return output, lambda gradient: backward(gradient * dose_terms)


class _Backpropagation(torch.autograd.Function):
    """The whole network as one step of autograd."""

    @staticmethod
    def forward(
        ctx: Any,
        _flat_parameters: Tensor,
        network: StackedNetwork,
        X: Tensor,
        sizes: list[int],
        dose_terms: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        ctx.network = network
        representation, ctx.encoder_backward = network.run_encoder(X)
        output, ctx.heads_backward = network.run_heads(
            representation, sizes, dose_terms
        )
        # Detach to avoid a reference cycle between ctx and the representation.
        return output.squeeze(2), representation.detach()

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[None, ...]:
        output_gradient, imbalance_gradient = output_gradients
        ctx.encoder_backward(
            ctx.heads_backward(output_gradient.unsqueeze(2)).add_(imbalance_gradient)
        )
        ctx.network.flat_parameters.grad = ctx.network.flat_gradient
        return None, None, None, None, None


def _split_into_layer_views(
    flat_parameters: Tensor, arrays: list[Array]
) -> Iterator[tuple[Tensor, Tensor]]:
    segments = flat_parameters.split([array.size for array in arrays])
    views = [
        segment.view(array.shape)
        for segment, array in zip(segments, arrays, strict=True)
    ]
    return zip(views[::2], views[1::2], strict=True)


def _to_array(values: Tensor) -> Array:
    return values.numpy(force=True).copy()
