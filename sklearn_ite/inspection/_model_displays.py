"""Plots of predicted effects, model comparisons and training curves."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.axes import Axes

from .._learners.unwrap import get_final_estimator, get_final_estimator_name, unwrap
from .._statistics.ranking import merge_near_ties
from .._tables.columns import read_finite_columns
from .._typing import Array, Data, Estimator
from ..model_selection import compare
from ._plotting import (
    BLUE,
    GREY,
    Display,
    add_curve,
    add_legend,
    add_reference_line,
    compute_figure_size,
    format_label,
    set_percent_formatter,
    set_row_labels,
)

_MAX_CURVE_POINT_COUNT = 1000
_MAX_INTERVAL_COUNT = 80


class EffectDisplay(Display):
    """Predicted effects in increasing order, with intervals where the model has them.

    Bars are drawn for up to 80 evenly spaced rows. Predictions differ even when the
    true effect is constant, so confirm heterogeneity with
    :class:`EffectCalibrationDisplay`.

    Parameters
    ----------
    ite : ndarray of shape (n_samples,) or (n_samples, n_arms - 1)
        The effects. Each arm gets a curve.
    interval : ndarray of shape (n_samples, 2) or (n_samples, n_arms - 1, 2)
        Their lower and upper limits.
    name : str, default="model"
        The name in the legend.
    arms : array-like of shape (n_arms,), default=None
        The labels of several arms, as in a model's `arms_`. None numbers them.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.inspection import EffectDisplay
    >>> display = EffectDisplay.from_predictions([2, -1], [[1, 3], [-2, 0]])
    >>> display.ax_.lines[0].get_ydata()
    array([-1.,  2.])
    """

    def __init__(
        self,
        ite: Array,
        interval: Array | None = None,
        *,
        name: str = "model",
        arms: Data = None,
    ) -> None:
        self.ite = ite
        self.interval = interval
        self.name = name
        self.arms = arms

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Data,
        *,
        confidence: float = 0.95,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw what a fitted estimator, pipeline or search predicts for X."""
        final_estimator, features = unwrap(estimator, X)
        ite, interval = final_estimator.predict_ite(features), None
        if hasattr(final_estimator, "predict_interval"):
            interval = final_estimator.predict_interval(features, confidence)
        name = get_final_estimator_name(final_estimator) if name is None else name
        return cls.from_predictions(
            ite,
            interval,
            name=name,
            arms=getattr(final_estimator, "arms_", None),
            ax=ax,
        )

    @classmethod
    def from_predictions(
        cls,
        ite: Data,
        interval: Data = None,
        *,
        name: str = "model",
        arms: Data = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw any effects, and their limits in an array with one more axis."""
        columns = [*map(merge_near_ties, read_finite_columns(ite, "ite").T)]
        ite = np.column_stack(columns) if len(columns) > 1 else columns[0]
        if not len(ite):
            raise ValueError("ite is empty.")
        if interval is not None:
            interval = check_array(interval, allow_nd=True, input_name="interval")
            if interval.shape != (*ite.shape, 2):
                raise ValueError(
                    f"interval must have shape {(*ite.shape, 2)}, but has "
                    f"{interval.shape}."
                )
        return cls(ite, interval, name=name, arms=arms).plot(ax)

    def _draw(self, ax: Axes) -> None:
        name = format_label(self.name)
        if self.ite.ndim == 1:
            _draw_effects(ax, self.ite, self.interval, name)
        else:
            for effect_index, ite in enumerate(self.ite.T):
                arm = (
                    f"arm {effect_index + 1}"
                    if self.arms is None
                    else format_label(self.arms[effect_index + 1])
                )
                interval = (
                    None if self.interval is None else self.interval[:, effect_index]
                )
                _draw_effects(ax, ite, interval, f"{name}, {arm}")
        add_reference_line(ax, [0, 1], [0, 0], "no effect")
        ax.set(xlabel="Share of rows with a smaller effect", ylabel="Predicted effect")
        set_percent_formatter(ax.xaxis)
        add_legend(ax, "upper left")


def _draw_effects(ax: Axes, ite: Array, interval: Array | None, name: str) -> None:
    quantile_levels, rows = _select_quantile_rows(ite, _MAX_CURVE_POINT_COUNT)
    marker = "o" if len(rows) <= _MAX_INTERVAL_COUNT / 2 else None
    line = add_curve(ax, quantile_levels, ite[rows], name, marker=marker)
    if interval is not None:
        quantile_levels, rows = _select_quantile_rows(ite, _MAX_INTERVAL_COUNT)
        ax.vlines(quantile_levels, *interval[rows].T, color=line.get_color(), alpha=0.3)


def _select_quantile_rows(ite: Array, max_row_count: int) -> tuple[Array, Array]:
    """Return the quantile levels and the indices of up to `max_row_count` rows."""
    ranks = (
        np.linspace(0, len(ite) - 1, min(max_row_count, len(ite)))
        .round()
        .astype(np.intp)
    )
    return (ranks + 0.5) / len(ite), np.argsort(ite)[ranks]


class ComparisonDisplay(Display):
    """One column of :func:`~sklearn_ite.compare`'s table, with 95% intervals.

    An estimator whose "gain" has an interval above zero has detected heterogeneity.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.compare`.
    metric : str, default="gain"
        The column to draw.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite import BLR, compare
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import ComparisonDisplay
    >>> data = make_simulation(n_samples=200, random_state=0)
    >>> table = compare([BLR()], data.X, data.t, data.y, cv=2)
    >>> len(ComparisonDisplay.from_results(table).ax_.get_yticks())
    2
    """

    def __init__(self, table: pd.DataFrame, *, metric: str = "gain") -> None:
        self.table = table
        self.metric = metric

    @classmethod
    def from_estimator(
        cls,
        estimators: Mapping[str, Estimator] | Sequence[Estimator],
        X: Data,
        t: Data,
        y: Data = None,
        *,
        metric: str = "gain",
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Run :func:`~sklearn_ite.compare` with `options`, and draw its table."""
        table = compare(estimators, X, t, y, **options)
        return cls.from_results(table, metric=metric, ax=ax)

    @classmethod
    def from_results(
        cls, table: pd.DataFrame, *, metric: str = "gain", ax: Axes | None = None
    ) -> Self:
        """Draw a table that :func:`~sklearn_ite.compare` returned."""
        metrics = [
            column
            for column in table.select_dtypes("number")
            if not column.endswith("_se")
        ]
        if metric not in metrics:
            raise ValueError(f"metric must be one of {metrics}, got {metric!r}.")
        return cls(table, metric=metric).plot(ax)

    def _compute_figure_size(self) -> tuple[float, float]:
        return compute_figure_size(self.table.index)

    def _draw(self, ax: Axes) -> None:
        is_gain = self.metric == "gain"
        table = self.table.sort_values(self.metric, ascending=not is_gain)
        values = table[self.metric]
        margins = norm.ppf(0.975) * table.get(f"{self.metric}_se", 0)
        ax.errorbar(values, range(len(table)), xerr=margins, fmt="o", color=BLUE)
        for row in np.flatnonzero(values.isna()).tolist():
            status = "failed" if table["error"].iloc[row] else "no score"
            ax.text(0.02, row, status, va="center", transform=ax.get_yaxis_transform())
        set_row_labels(ax, table.index)
        if is_gain:
            ax.axvline(0, color=GREY, linestyle=":")
            ax.set_xlabel("Gain over a constant effect (higher is better)")
        else:
            ax.set_xlabel(f"{format_label(self.metric)} (lower is better)")


class TrainingCurveDisplay(Display):
    """A network's objective by epoch, on its training rows and its held-out rows.

    If the held-out curve increases, raise `regularization`. If it is still decreasing
    at the end, raise `max_iter`.

    Parameters
    ----------
    history : list of dict
        A network's `history_`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite import TARNet
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import TrainingCurveDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> model = TARNet(max_iter=100).fit(data.X, data.t, data.y)
    >>> len(TrainingCurveDisplay.from_estimator(model).ax_.lines)
    2
    """

    def __init__(self, history: Sequence[Mapping[str, float]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Estimator, *, ax: Axes | None = None) -> Self:
        """Draw the history of a fitted network, or of a pipeline's or search's."""
        check_is_fitted(estimator)
        network = get_final_estimator(estimator)
        if not hasattr(network, "history_"):
            raise TypeError(
                f"estimator={type(network).__name__} has no training history "
                "(history_). Pass a TARNet, CFRWass, CFRMMD or BNN."
            )
        return cls(network.history_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        history = pd.DataFrame(self.history)
        for key, label in (("train_loss", "training"), ("valid_loss", "held out")):
            add_curve(ax, history["epoch"], history[key], label, marker=".")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.set(xlabel="Epoch", ylabel="Objective")
        add_legend(ax)
