"""skorch's training loop, without a GPU synchronization in every step."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from torch import Tensor

from ._batches import Batch, TrainingDataset


class DeferredSyncNet(NeuralNet):
    """A `NeuralNet` that reads its losses from the device once an epoch.

    Until then a GPU's batch losses are stored in the history as tensors.
    """

    def infer(self, x: dict[str, Any], **_: Any) -> tuple[Tensor, Tensor, list[int]]:
        # skorch would send the arms' sizes to the device, as tensors.
        return self.module_(**x)

    def run_single_epoch(
        self,
        iterator: Iterable[Batch],
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], dict[str, Any]],
        **_: Any,
    ) -> None:
        key, losses = f"{prefix}_loss", []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            loss = step["loss"].detach()
            losses.append(loss)
            self.history.record_batch(key, loss.item() if loss.is_cpu else loss)
            self.history.record_batch(f"{prefix}_batch_size", len(batch[0]["X"]))
            self.notify("on_batch_end", batch=batch, training=training, **step)
        records = self.history[-1]["batches"][-len(losses) :]
        for record, value in zip(records, torch.stack(losses).tolist(), strict=True):
            record[key] = value
        self.history.record(f"{prefix}_batch_count", len(losses))


def run_training_loop(net: NeuralNet, dataset: TrainingDataset) -> None:
    """Run the loop of `NeuralNet.fit`, but propagate a user's KeyboardInterrupt."""
    net.notify("on_train_begin", X=dataset, y=None)
    try:
        net.fit_loop(dataset)
    except KeyboardInterrupt:  # This is also how EarlyStopping ends a fit.
        early_stoppers = [
            callback
            for _, callback in net.callbacks_
            if isinstance(callback, EarlyStopping)
        ]
        if not any(stopper.misses_ == stopper.patience for stopper in early_stoppers):
            raise
    net.notify("on_train_end", X=dataset, y=None)
