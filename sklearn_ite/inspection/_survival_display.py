"""A plot of the survival curve of each arm."""

from typing import Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from .._typing import Data
from ..inference import survival_curves
from ._plotting import (
    Display,
    add_curve,
    add_legend,
    format_label,
    set_percent_formatter,
)


class SurvivalDisplay(Display):
    """The fraction of all rows that would survive in each arm, adjusted for X.

    The area between two curves is the effect on the mean time survived up to the
    horizon. Bands are intervals at each time, 95% by default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.inference.survival_curves`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ite.inspection import SurvivalDisplay
    >>> rng = np.random.default_rng(0)
    >>> X, t = rng.normal(size=(200, 2)), rng.choice(["drug", "placebo"], 200)
    >>> time, event = rng.integers(1, 9, 200), rng.random(200) < 0.7
    >>> display = SurvivalDisplay.from_data(
    ...     X, t, time, control="placebo", event=event, horizon=5
    ... )
    >>> [line.get_label() for line in display.ax_.lines]
    ['placebo', 'drug']
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_data(
        cls,
        X: Data,
        t: Data,
        y: Data = None,
        *,
        ax: Axes | None = None,
        **options: Data,
    ) -> Self:
        """Run :func:`~sklearn_ite.inference.survival_curves`, and draw its table."""
        return cls(survival_curves(X, t, y, **options)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for arm, curve in self.table.groupby(level="arm", sort=False):
            time = np.r_[0, curve.index.get_level_values("time")]
            estimate, low, high = (
                np.r_[1, curve[column]] for column in ("estimate", "low", "high")
            )
            line = add_curve(
                ax, time, estimate, format_label(arm), drawstyle="steps-post"
            )
            ax.fill_between(
                time,
                low,
                high,
                step="post",
                color=line.get_color(),
                alpha=0.12,
                linewidth=0,
            )
        ax.set(xlabel="Time", ylabel="Share without the event", xlim=(0, None))
        set_percent_formatter(ax.yaxis)
        add_legend(ax, "lower left")
