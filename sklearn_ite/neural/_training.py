"""Train the stacked members with skorch."""

import math
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    ParamMapper,
)

from .._data.regression_target import RegressionTarget
from .._tables.weights import compute_effective_sample_size
from .._typing import Array
from ._batches import StratifiedBatchLoader, TrainingDataset, build_validation_batch
from ._distances import Distance
from ._inputs import DeviceInputs
from ._loop import DeferredSyncNet, run_training_loop
from ._network import NetworkWeights, StackedNetwork
from ._objective import CounterfactualLoss, WeightPenalty
from ._presets import Preset
from ._runtime import flush_denormals, use_single_thread

_VALIDATION_BATCH_SIZE = 4096

History = list[dict[str, float]]
# A callback, or a (name, callback) pair.
type CallbackEntry = Callback | tuple[str | Callback, ...]


def build_divergence_error(reason: str) -> ValueError:
    return ValueError(
        f"Training diverged: {reason}. Lower learning_rate or, with preset='paper', "
        "which does not standardize, rescale X and y."
    )


@dataclass
class Trainer:
    """The fully resolved settings of one fit."""

    preset: Preset
    distance: Distance | None
    alpha: float
    regularization: float
    max_iter: int
    batch_size: int
    learning_rate: float
    callbacks: list[Any]
    device: torch.device
    verbose: int

    def train_network(
        self,
        initial_weights: NetworkWeights,
        X: DeviceInputs,
        y: Array,
        target: RegressionTarget,
        fold_indices: Array,
        rng: np.random.RandomState,
        dose_terms: Array | None = None,
    ) -> tuple[NetworkWeights, History]:
        """Fit the scaled outcome `y`; return the weights and a record per epoch.

        `dose_terms` has shape (n_samples, n_terms) for a dose, and is None for arms.
        """
        with (
            use_single_thread(),
            flush_denormals(),
            torch.enable_grad(),
            config_context(enable_metadata_routing=False),
        ):
            net = self._build_net(
                initial_weights, target, fold_indices, rng
            ).initialize()
            run_training_loop(
                net, self._build_dataset(X, y, target, fold_indices, dose_terms)
            )
        history = [
            {key: value for key, value in epoch.items() if key != "batches"}
            for epoch in net.history
        ]
        return net.module_.export_weights(), history

    def _build_dataset(
        self,
        X: DeviceInputs,
        y: Array,
        target: RegressionTarget,
        fold_indices: Array,
        dose_terms: Array | None,
    ) -> TrainingDataset:
        weights = target.weights
        if not self.preset.uses_likelihood_loss:
            weights = (
                weights / target.arm_fractions[target.arm] / target.treatment.n_arms
            )
        to_float_tensor = partial(torch.tensor, dtype=torch.float32, device=self.device)
        return TrainingDataset(
            X=X,
            t=target.arm,
            y=to_float_tensor(y),
            weights=to_float_tensor(weights),
            fold_indices=torch.tensor(fold_indices, device=self.device),
            held_out_mask=to_float_tensor(self.preset.held_out_mask.T),
            dose_terms=None if dose_terms is None else to_float_tensor(dose_terms),
        )

    def _build_net(
        self,
        initial_weights: NetworkWeights,
        target: RegressionTarget,
        fold_indices: Array,
        rng: np.random.RandomState,
    ) -> NeuralNet:
        preset, held_out_mask = self.preset, self.preset.held_out_mask
        alpha, penalty_scale = self.alpha, self.regularization
        if preset.uses_likelihood_loss:
            n_effective = (
                compute_effective_sample_size(target.weights) * (~held_out_mask).mean()
            )
            # A constant alpha would bias the effect at any sample size.
            alpha /= math.sqrt(n_effective)
            penalty_scale /= n_effective
        penalties = [
            penalty for penalty in preset.penalties for _ in preset.held_out_folds
        ]
        template = torch.empty(0, dtype=torch.float32, device=self.device)
        callbacks = [
            WeightPenalty(penalties, penalty_scale),
            _LearningRateSchedule(preset, self.max_iter),
            _StopOnDivergence(),
        ]
        if preset.keep_best_epoch:
            early_stopping = EarlyStopping(
                patience=math.inf, threshold=0, load_best=True
            )
            callbacks.append(("keep_best_epoch", early_stopping))
        return DeferredSyncNet(
            StackedNetwork(initial_weights, template),
            CounterfactualLoss(preset, target.binary, self.distance, alpha),
            optimizer=torch.optim.Adam,
            optimizer__fused=True,
            lr=self.learning_rate,
            max_epochs=math.ceil(self.max_iter / preset.steps_per_epoch),
            train_split=lambda dataset: (dataset, dataset),  # Iterators select rows.
            iterator_train=StratifiedBatchLoader,
            iterator_train__batch_size=self.batch_size,
            iterator_train__rows=np.flatnonzero(
                ~held_out_mask[:, fold_indices].all(axis=0)
            ),
            iterator_train__steps_per_epoch=preset.steps_per_epoch,
            iterator_train__n_steps=self.max_iter,
            iterator_train__rng=rng,
            iterator_valid=build_validation_batch,
            iterator_valid__batch_size=_VALIDATION_BATCH_SIZE,
            iterator_valid__rows=np.flatnonzero(
                held_out_mask[:, fold_indices].any(axis=0)
            ),
            iterator_valid__seed=rng.randint(2**31),
            callbacks=callbacks
            + [_copy_callback(callback) for callback in self.callbacks],
            device=self.device,
            verbose=self.verbose,
        )


def check_callbacks(callbacks: list[Any] | None) -> None:
    """Reject callbacks that would fail, or have no effect, on these networks."""
    if not isinstance(callbacks, list | tuple | None):
        raise TypeError(f"callbacks must be a list, got {callbacks!r}.")
    for entry in callbacks or ():
        callback = entry[-1] if isinstance(entry, tuple) else entry
        if isinstance(callback, BatchScoring | EpochScoring | ParamMapper):
            raise ValueError(
                f"callbacks cannot include {type(callback).__name__}: skorch has no "
                "access to effects or individual layers here. Score the fitted "
                "estimator, or monitor 'valid_loss'."
            )


def _copy_callback(callback: CallbackEntry) -> CallbackEntry:
    """Copy `callback`, since skorch mutates it and it is a constructor parameter."""
    return tuple(map(copy, callback)) if isinstance(callback, tuple) else copy(callback)


class _LearningRateSchedule(Callback):
    def __init__(self, preset: Preset, n_steps: int) -> None:
        self.preset, self.n_steps = preset, n_steps

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self.step_ = 0

    # The rate is scaled only during a step, so a user's scheduler multiplies this one.
    def on_grad_computed(self, net: NeuralNet, *_: Any, **__: Any) -> None:
        (parameter_group,) = net.optimizer_.param_groups
        self.peak_learning_rate_ = parameter_group["lr"]
        parameter_group["lr"] *= self.preset.schedule(self.step_, self.n_steps)
        self.step_ += 1

    def on_batch_end(self, net: NeuralNet, training: bool = False, **_: Any) -> None:
        if training:
            net.optimizer_.param_groups[0]["lr"] = self.peak_learning_rate_


class _StopOnDivergence(Callback):
    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        if not math.isfinite(net.history[-1, "train_loss"]):
            raise build_divergence_error(
                f"the loss is not finite in epoch {len(net.history)}"
            )
