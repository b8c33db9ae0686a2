"""Plots of an average effect: by subgroup, and under unmeasured confounding."""

from typing import Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from .._typing import Data
from ..inference import AverageEffect, HeldOut, sensitivity_curve, subgroup_effects
from ._plotting import (
    GREY,
    Display,
    add_curve,
    add_legend,
    compute_figure_size,
    format_label,
    get_arm_style,
    set_percent_formatter,
    set_row_labels,
    split_table_by_arm,
)

_ARM_GROUP_HEIGHT = 0.6


class SubgroupDisplay(Display):
    """Each subgroup's effect with its interval, as a forest plot.

    A subgroup without a finite interval keeps its row, with a note. To test whether the
    subgroups differ, use :func:`~sklearn_ite.inference.subgroup_test`.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.inference.subgroup_effects`, or any table with
        the columns "estimate", "low" and "high".

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect
    >>> from sklearn_ite.inspection import SubgroupDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> effect = average_effect(data.X, data.t, data.y)
    >>> display = SubgroupDisplay.from_effect(effect, data.X[:, 0] > 0)
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['False', 'True']
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_effect(
        cls, effect: AverageEffect | HeldOut, by: Data, *, ax: Axes | None = None
    ) -> Self:
        """Run :func:`~sklearn_ite.inference.subgroup_effects`, and draw its table."""
        return cls(subgroup_effects(effect, by)).plot(ax)

    def _list_row_labels(self) -> list[object]:
        _, first_table = split_table_by_arm(self.table)[0]
        return ["(missing)" if pd.isna(label) else label for label in first_table.index]

    def _compute_figure_size(self) -> tuple[float, float]:
        width, height = compute_figure_size(self._list_row_labels())
        return width, max(height, 1.3 + 0.14 * len(self.table))

    def _draw(self, ax: Axes) -> None:
        tables = split_table_by_arm(self.table)
        for arm_index, (arm, table) in enumerate(tables):
            offset = _ARM_GROUP_HEIGHT * ((arm_index + 0.5) / len(tables) - 0.5)
            is_finite = np.isfinite(table[["low", "high"]]).all(axis=1).to_numpy()
            rows, finite_rows = np.flatnonzero(is_finite) + offset, table[is_finite]
            color, marker = get_arm_style(arm_index)
            ax.hlines(rows, finite_rows["low"], finite_rows["high"], color=color)
            for row in np.flatnonzero(~is_finite) + offset:
                ax.text(
                    0.02,
                    row,
                    "no interval",
                    color=color,
                    size="small",
                    va="center",
                    transform=ax.get_yaxis_transform(),
                )
            label = None if arm is None else format_label(arm)
            ax.plot(finite_rows["estimate"], rows, marker, color=color, label=label)
        ax.axvline(0, color=GREY, linewidth=0.8)
        set_row_labels(ax, self._list_row_labels())
        name = self.table.index.names[-1]
        ax.set(xlabel="Effect", ylabel="" if name is None else format_label(name))
        if len(tables) > 1:
            ax.legend(
                handles=ax.lines[: len(tables)],
                fontsize="small",
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=3,
            )


class SensitivityDisplay(Display):
    """Bounds on the effect, against the strength of an unmeasured confounder.

    The lines are the bounds, and meet zero at the robustness value. The band adds their
    interval, 95% by default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.inference.sensitivity_curve`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect
    >>> from sklearn_ite.inspection import SensitivityDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> effect = average_effect(data.X, data.t, data.y)
    >>> SensitivityDisplay.from_effect(effect).table.index.name
    'strength'
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_effect(cls, effect: AverageEffect, *, ax: Axes | None = None) -> Self:
        """Run :func:`~sklearn_ite.inference.sensitivity_curve`, and draw its table."""
        return cls(sensitivity_curve(effect)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for arm, table in split_table_by_arm(self.table):
            label = "bounds" if arm is None else format_label(arm)
            line = add_curve(ax, table.index, table["lower_bound"], label)
            color, line_style = line.get_color(), line.get_linestyle()
            ax.plot(
                table.index, table["upper_bound"], color=color, linestyle=line_style
            )
            ax.fill_between(
                table.index,
                table["low"],
                table["high"],
                color=color,
                alpha=0.15,
                linewidth=0,
            )
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.set(
            xlabel="Share of outcome and treatment that a hidden confounder explains",
            ylabel="Effect",
            xlim=(0, None),
        )
        set_percent_formatter(ax.xaxis)
        add_legend(ax, "upper left")
