"""A plot of the dose-response curve."""

from typing import Self

import pandas as pd
lazy from matplotlib.axes import Axes

from .._typing import Data
from ..inference import dose_response
from ._plotting import Display, add_curve, add_legend


class DoseResponseDisplay(Display):
    """The mean outcome if every row got each dose, adjusted for X.

    The darker band is pointwise and the lighter one simultaneous, 95% by
    default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.inference.dose_response`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_ite.inspection import DoseResponseDisplay
    >>> rng = np.random.default_rng(0)
    >>> X, dose = rng.normal(size=(300, 2)), rng.integers(4, size=300)
    >>> display = DoseResponseDisplay.from_data(X, dose, rng.normal(dose**0.5))
    >>> display.ax_.lines[0].get_xdata().tolist()
    [0.0, 1.0, 2.0, 3.0]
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
        """Run :func:`~sklearn_ite.inference.dose_response`, and draw its table."""
        return cls(dose_response(X, t, y, **options)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        table = self.table.sort_index()
        doses = table.index.to_numpy()
        line = add_curve(ax, doses, table["estimate"], "mean outcome", marker=".")
        for prefix, label, alpha in [
            ("", "at each dose", 0.25),
            ("simultaneous_", "for all at once", 0.1),
        ]:
            low, high = table[f"{prefix}low"], table[f"{prefix}high"]
            ax.fill_between(
                doses,
                low,
                high,
                color=line.get_color(),
                alpha=alpha,
                linewidth=0,
                label=label,
            )
        ax.set(xlabel="Dose", ylabel="Mean outcome, if every row got it")
        add_legend(ax)
