"""Minibatches sliced from full tensors, with a fixed number of rows per arm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .._typing import Array
from ._inputs import DeviceInputs

# The network's inputs; then y, and the row weights normalized within each arm, within
# each member's training rows and within each member's held-out rows.
Batch = tuple[dict[str, Any], list[Tensor]]

# The minimum fraction of a batch per arm, relative to 1 / n_arms.
_MIN_RELATIVE_ARM_FRACTION = 0.2


@dataclass
class TrainingDataset(Dataset):
    """The training data, on the device; `t` stays on the host, for sampling."""

    X: DeviceInputs
    t: Array
    y: Tensor
    weights: Tensor
    fold_indices: Tensor
    # Of shape (n_folds, n_members): 1 where a member does not train on a fold.
    held_out_mask: Tensor
    # Of shape (n_samples, n_terms). For a dose, `t` separates low and high doses.
    dose_terms: Tensor | None = None

    def __len__(self) -> int:
        return len(self.t)


class StratifiedBatchLoader:
    """Batches sorted by arm, each drawn without replacement.

    A rare arm is oversampled, with importance weights, so no batch lacks it. One pass
    yields `steps_per_epoch` batches, until `n_steps` have been yielded in all.
    """

    def __init__(
        self,
        dataset: TrainingDataset,
        batch_size: int,
        rows: Array,
        steps_per_epoch: int,
        n_steps: int,
        rng: np.random.RandomState,
    ) -> None:
        self.dataset, self.rng = dataset, rng
        self.steps_per_epoch, self.remaining_step_count = steps_per_epoch, n_steps
        t = dataset.t[rows]
        n_arms = dataset.t.max() + 1
        counts = np.bincount(t, minlength=n_arms)
        min_fraction = _MIN_RELATIVE_ARM_FRACTION / n_arms
        fractions = np.clip(counts / len(rows), min_fraction, 1 - min_fraction)
        sizes = np.clip(np.rint(batch_size * fractions).astype(int), 1, counts)
        self.sizes_by_arm, nonempty_arms = sizes.tolist(), np.flatnonzero(counts)
        self.row_indices_by_arm = [rows[t == arm] for arm in nonempty_arms]
        self.nonempty_arm_sizes, counts = sizes[nonempty_arms], counts[nonempty_arms]
        self.queues = [indices[:0] for indices in self.row_indices_by_arm]
        importance = np.repeat(
            counts / self.nonempty_arm_sizes / len(rows), self.nonempty_arm_sizes
        )
        self.importance_weights = torch.as_tensor(importance).to(dataset.weights)

    def __iter__(self) -> Iterator[Batch]:
        n_steps = min(self.steps_per_epoch, self.remaining_step_count)
        self.remaining_step_count -= n_steps
        row_indices = np.hstack(
            [
                self._draw_row_indices(arm, n_steps)
                for arm in range(len(self.row_indices_by_arm))
            ]
        )
        dataset = self.dataset
        rows = torch.as_tensor(row_indices, device=dataset.y.device)
        weights = dataset.weights[rows] * self.importance_weights
        # Values that do not depend on the model are computed for all steps at once.
        weights_by_arm = weights.split(self.nonempty_arm_sizes.tolist(), dim=1)
        within_arm_weights = torch.cat(
            [_normalize_weights(arm_weights) for arm_weights in weights_by_arm], dim=1
        )
        held_out = dataset.held_out_mask[dataset.fold_indices[rows]].mT
        member_weights = [
            _normalize_weights(mask * weights[:, None])
            for mask in (1 - held_out, held_out)
        ]
        columns = rows, dataset.y[rows], within_arm_weights, *member_weights
        for batch_indices, *supervision in zip(*columns, strict=True):
            inputs = {
                "X": dataset.X.take_rows(batch_indices),
                "sizes": self.sizes_by_arm,
            }
            if dataset.dose_terms is not None:
                inputs["dose_terms"] = dataset.dose_terms[batch_indices]
            yield inputs, supervision

    def _draw_row_indices(self, arm: int, n_steps: int) -> Array:
        required_count, queue = n_steps * self.nonempty_arm_sizes[arm], self.queues[arm]
        if len(queue) < required_count:
            n_passes = -(
                (len(queue) - required_count) // len(self.row_indices_by_arm[arm])
            )
            permutations = [
                self.rng.permutation(self.row_indices_by_arm[arm])
                for _ in range(n_passes)
            ]
            queue = np.concatenate([queue, *permutations])
        self.queues[arm] = queue[required_count:]
        return queue[:required_count].reshape(n_steps, -1)


def _normalize_weights(weights: Tensor) -> Tensor:
    totals = weights.sum(dim=-1, keepdim=True)
    return (weights / totals.clamp(min=1e-30)).contiguous()


def build_validation_batch(
    dataset: TrainingDataset, batch_size: int, rows: Array, seed: int
) -> list[Batch]:
    """Return one batch, so that every epoch is validated on the same rows."""
    rng = np.random.RandomState(seed)
    return list(StratifiedBatchLoader(dataset, batch_size, rows, 1, 1, rng))
