"""The base class of displays, and helpers for axes, colours and labels."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from ._fonts import add_fallback_fonts, compute_text_width

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, VERMILLION, GREY = "#0072B2", "#D55E00", "#666666"
_CURVE_COLORS = (BLUE, VERMILLION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_CURVE_STYLES = ("-", "--", "-.")
_MARKERS = "ox+s^vD*PX1"
_CURVE_GID = "sklearn_ite curve"

_LABEL_WIDTH, _MAX_LABEL_LINE_COUNT = 36, 3
# Control characters have no glyphs, and are invalid in an SVG file.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


class Display(ABC):
    """Results that were computed once, and can be drawn on any axes."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the stored results, and set `ax_` and `figure_`.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : object
            This display.
        """
        if ax is None:
            # matplotlib is the optional extra "plot".
            from matplotlib import pyplot

            _, ax = pyplot.subplots(
                figsize=self._compute_figure_size(), layout="constrained"
            )
        self._draw(ax)
        add_fallback_fonts(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _compute_figure_size(self) -> tuple[float, float] | None:
        return None

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


def get_arm_style(arm: int) -> tuple[str, str]:
    """Return an arm's colour and marker; together they differ for any two arms."""
    return _CURVE_COLORS[arm % len(_CURVE_COLORS)], _MARKERS[arm % len(_MARKERS)]


def split_table_by_arm(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """Return (label, table) per arm, or (None, table) without an "arm" level."""
    if table.index.nlevels == 1 or table.index.names[0] != "arm":
        return [(None, table)]
    return [
        (arm, arm_table.droplevel(0))
        for arm, arm_table in table.groupby(level=0, sort=False)
    ]


def format_label(name: object) -> str:
    """Return `name` as wrapped text, escaped against math typesetting."""
    text = _CONTROL_CHARACTERS.sub(" ", str(name))
    width = _LABEL_WIDTH * max(len(text), 1) // max(compute_text_width(text), 1)
    lines = textwrap.wrap(text, width)
    if len(lines) > _MAX_LABEL_LINE_COUNT:  # Long names tend to differ at their ends.
        lines = [*lines[: _MAX_LABEL_LINE_COUNT - 1], "…" + text[1 - width :]]
    return "\n".join(lines).replace("$", r"\$")


def set_row_labels(ax: Axes, names: Iterable[object]) -> None:
    """Label the y ticks 0, 1, 2 and so on, from top to bottom."""
    labels = [format_label(name) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)


def compute_figure_size(names: Iterable[object]) -> tuple[float, float]:
    """Return a figure size in inches that fits the labels of `set_row_labels`."""
    labels = [format_label(name).split("\n") for name in names]
    max_width = max(
        (compute_text_width(line) for lines in labels for line in lines), default=0
    )
    row_height = 0.1 + 0.16 * max(map(len, labels))
    return 5.4 + 0.08 * max_width, max(2.6, 1.3 + row_height * len(labels))


def add_curve(ax: Axes, x: Any, y: Any, label: str, **style: Any) -> Line2D:
    """Draw a model's curve, in a colour and line style not yet used on `ax`."""
    curve_count = sum(line.get_gid() == _CURVE_GID for line in ax.lines)
    cycle_count, color_index = divmod(curve_count, len(_CURVE_COLORS))
    line_style = _CURVE_STYLES[(color_index + cycle_count) % len(_CURVE_STYLES)]
    style = {"color": _CURVE_COLORS[color_index], "linestyle": line_style, **style}
    return ax.plot(x, y, label=label, gid=_CURVE_GID, **style)[0]


def add_reference_line(ax: Axes, x: Any, y: Any, label: str) -> None:
    """Draw a baseline, which the legend lists once for all curves."""
    is_listed = any(line.get_label() == label for line in ax.lines)
    ax.plot(x, y, ":", color=GREY, label=None if is_listed else label, zorder=1)


def add_legend(ax: Axes, loc: Any = "best") -> None:
    """List the curves first, even those whose names start with an underscore."""
    curves = [line for line in ax.lines if line.get_gid() == _CURVE_GID]
    other_handles = [
        handle for handle in ax.get_legend_handles_labels()[0] if handle not in curves
    ]
    ax.legend(handles=[*curves, *other_handles], loc=loc, fontsize="small")


def set_percent_formatter(axis: Any) -> None:
    """Format the ticks of `axis` as absolute percentages, for mirrored histograms."""
    axis.set_major_formatter(lambda fraction, _: f"{100 * abs(round(fraction, 9)):g}%")
