"""Plots that evaluate predicted effects on held-out rows."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import pandas as pd
lazy from matplotlib.axes import Axes

from .._learners.unwrap import get_final_estimator_name
from .._typing import Data, Estimator
from ..inference import (
    ByArm,
    Estimate,
    HeldOut,
    RankingArea,
    effects_by_quantile,
    qini,
    rate,
)
from ._plotting import (
    Display,
    add_curve,
    add_legend,
    add_reference_line,
    format_label,
    set_percent_formatter,
    split_table_by_arm,
)

_RANKING_AXIS_LABEL = "Share treated, largest predicted effects first"


class HeldOutDisplay(Display):
    """A table of estimates with intervals, computed from a `HeldOut`.

    With several arms it has a level for the arm, and each gets a curve.
    """

    def __init__(self, table: pd.DataFrame, *, name: str = "model") -> None:
        self.table = table
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Data,
        t: Data,
        y: Data = None,
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Evaluate a fitted estimator, pipeline or search.

        Parameters
        ----------
        estimator : estimator
            The fitted model.
        X, t, y : array-like
            Rows that it was not fitted on. A `Target` may replace `t` and `y`.
        name : str, default=None
            The name in the legend. None means the estimator's class.
        ax : matplotlib Axes, default=None
            The axes to draw on. Models drawn on the same axes differ in colour and line
            style.
        **columns
            The keywords of :class:`~sklearn_ite.Target`, such as `propensity`, and of
            :func:`~sklearn_ite.inference.hold_out`, such as `confidence`.
        """
        held_out = HeldOut.from_estimator(estimator, X, t, y, **columns)
        return cls.from_held_out(held_out, name=name, ax=ax)

    @classmethod
    def from_predictions(
        cls,
        X: Data,
        t: Data,
        y: Data,
        ite: Data,
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Evaluate the effects `ite`, from a model that has not seen these rows.

        The other arguments are those of :meth:`from_estimator`.
        """
        held_out = HeldOut.from_predictions(X, t, y, ite, **columns)
        return cls.from_held_out(held_out, name=name, ax=ax)

    def _iterate_curves(self) -> Iterator[tuple[Any, str, pd.DataFrame]]:
        """Yield each arm's label, if there are several, its name and its table."""
        for arm, table in split_table_by_arm(self.table):
            names = [self.name] if arm is None else [self.name, arm]
            yield arm, ", ".join(map(format_label, names)), table

    @classmethod
    @abstractmethod
    def from_held_out(
        cls, held_out: HeldOut, *, name: str | None = None, ax: Axes | None = None
    ) -> Self: ...


class EffectCalibrationDisplay(HeldOutDisplay):
    """The measured effect against the predicted one, in quantiles of the prediction.

    Points on the diagonal are calibrated. A flatter trend means that the model
    overestimates the differences between rows. Bars are intervals, 95% by default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.inference.effects_by_quantile`.
    name : str, default="model"
        The name in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import EffectCalibrationDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> display = EffectCalibrationDisplay.from_predictions(
    ...     data.X, data.t, data.y, data.ite
    ... )
    >>> len(display.table)
    5
    """

    @classmethod
    def from_held_out(
        cls,
        held_out: HeldOut,
        *,
        n_quantiles: int = 5,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a :class:`~sklearn_ite.inference.HeldOut` in `n_quantiles` groups."""
        table = effects_by_quantile(held_out, n_quantiles=n_quantiles)
        return cls(table, name=resolve_legend_name(name, held_out)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for _, name, table in self._iterate_curves():
            line = add_curve(
                ax, table["predicted"], table["estimate"], name, marker="o"
            )
            ax.vlines(
                table["predicted"], table["low"], table["high"], color=line.get_color()
            )
        predicted, measured = self.table["predicted"], self.table["estimate"]
        diagonal_limits = [
            min(predicted.min(), measured.min()),
            max(predicted.max(), measured.max()),
        ]
        add_reference_line(ax, diagonal_limits, diagonal_limits, "calibrated")
        ax.set(xlabel="Mean predicted effect", ylabel="Measured effect")
        add_legend(ax, "upper left")


class RankingDisplay(HeldOutDisplay):
    """A curve over the fraction treated, which a random ranking keeps at zero."""

    _area_name: str
    _y_label: str

    def __init__(
        self, table: pd.DataFrame, area: Estimate | ByArm, *, name: str = "model"
    ) -> None:
        super().__init__(table, name=name)
        self.area = area

    @classmethod
    def _from_area(cls, area: RankingArea | ByArm, name: str, ax: Axes | None) -> Self:
        if isinstance(area, ByArm):
            table = pd.concat(
                {arm: arm_area.curve for arm, arm_area in area.items()}, names=["arm"]
            )
        else:
            table = area.curve
        return cls(table, area, name=name).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for arm, name, table in self._iterate_curves():
            area = self.area[arm] if isinstance(self.area, ByArm) else self.area
            value, low, high = map(area.format_value, (area.estimate, *area.interval))
            area_text = f"{self._area_name} {value} ({low} to {high})"
            add_curve_with_band(
                ax,
                table,
                f"{name}: {area_text if area.std_error else 'no variation found'}",
            )
        add_reference_line(ax, [0, 1], [0, 0], "at random")
        ax.set_ylabel(self._y_label)
        add_legend(ax)


class QiniDisplay(RankingDisplay):
    """The gain of treating by predicted effect over treating as many rows at random.

    The gain is in the mean outcome of all rows. The band is an interval at each
    fraction, 95% by default, and the legend gives the area under the curve with its
    interval.

    Parameters
    ----------
    table, area : DataFrame and Estimate
        The `curve` of :func:`~sklearn_ite.inference.qini`, and its result.
    name : str, default="model"
        The name in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import QiniDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> QiniDisplay.from_predictions(data.X, data.t, data.y, data.ite).area.estimate > 0
    True
    """

    _area_name = "Qini"
    _y_label = "Gain in the mean outcome over random"

    @classmethod
    def from_held_out(
        cls, held_out: HeldOut, *, name: str | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw the Qini curve of a :class:`~sklearn_ite.inference.HeldOut`."""
        return cls._from_area(qini(held_out), resolve_legend_name(name, held_out), ax)


class TOCDisplay(RankingDisplay):
    """How far the effect among the top-ranked rows exceeds the average effect.

    This is the targeting operator characteristic. Compared with the Qini curve, it
    emphasizes the top-ranked rows. The band is an interval at each fraction, 95% by
    default, and the legend gives the area under the curve with its interval.

    Parameters
    ----------
    table, area : DataFrame and Estimate
        The `curve` of :func:`~sklearn_ite.inference.rate`, and its result.
    name : str, default="model"
        The name in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import TOCDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> TOCDisplay.from_predictions(data.X, data.t, data.y, data.ite).area.estimate > 0
    True
    """

    _area_name = "AUTOC"
    _y_label = "Their effect minus the average effect"

    @classmethod
    def from_held_out(
        cls, held_out: HeldOut, *, name: str | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw the TOC curve of a :class:`~sklearn_ite.inference.HeldOut`."""
        return cls._from_area(rate(held_out), resolve_legend_name(name, held_out), ax)


def resolve_legend_name(name: str | None, held_out: HeldOut) -> str:
    if name is not None:
        return name
    return (
        "model"
        if held_out.estimator is None
        else get_final_estimator_name(held_out.estimator)
    )


def add_curve_with_band(ax: Axes, table: pd.DataFrame, label: str) -> None:
    color = add_curve(ax, table.index, table["estimate"], label).get_color()
    ax.fill_between(
        table.index, table["low"], table["high"], color=color, alpha=0.15, linewidth=0
    )
    ax.set(xlabel=_RANKING_AXIS_LABEL, xlim=(0, 1))
    set_percent_formatter(ax.xaxis)
