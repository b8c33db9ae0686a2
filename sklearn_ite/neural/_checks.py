"""Validate the layer widths before training, and the network after it."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar

from .._data.regression_target import RegressionTarget
from .._typing import Array
from .._warnings import emit_warning
from ._training import build_divergence_error


def check_layers(layers: Sequence[int] | None, name: str, min_layer_count: int) -> None:
    if layers is None:
        return
    if np.ndim(layers) != 1 or len(layers) < min_layer_count:
        raise ValueError(f"{name} must list widths, like (32, 32), got {layers!r}.")
    for width in layers:
        check_scalar(width, f"Each width in {name}", Integral, min_val=1)


def check_training_loss(
    outputs: Array,
    initial_output: float,
    y: Array,
    target: RegressionTarget,
    training_mask: Array,
) -> None:
    """Raise if the loss is much higher than that of the constant `initial_output`."""
    losses = target.outcome.compute_loss(
        np.vstack([np.full(len(y), initial_output), outputs]), y
    )
    initial_loss = np.average(losses[0], weights=target.weights)
    final_loss = np.average(losses[1:], weights=training_mask * target.weights)
    if not final_loss <= 2 * initial_loss + 0.5:
        raise build_divergence_error(
            f"the loss rose from {initial_loss:.3g} to {final_loss:.3g}"
        )


def warn_if_collapsed(representation: Array) -> None:
    if representation.var(axis=1).sum() < 1e-5:
        emit_warning(
            "The representation collapsed to one point, so the effect is an "
            "unadjusted difference of means. Lower alpha.",
            ConvergenceWarning,
        )
