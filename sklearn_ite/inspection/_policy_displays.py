"""Plots of a policy's value at each budget."""

from typing import Self

import pandas as pd
lazy from matplotlib.axes import Axes

from .._typing import Data
from ..inference import HeldOut
from ..policy import policy_curve
from ._held_out_displays import HeldOutDisplay, add_curve_with_band, resolve_legend_name
from ._plotting import add_legend, add_reference_line, format_label


class BudgetDisplay(HeldOutDisplay):
    """A curve over the budget, with the baseline of random allocation."""

    @classmethod
    def from_held_out(
        cls,
        held_out: HeldOut,
        *,
        cost: Data = None,
        greater_is_better: bool | None = None,
        name: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a `HeldOut`, under the keywords of `policy_curve`."""
        table = policy_curve(held_out, cost=cost, greater_is_better=greater_is_better)
        return cls(table, name=resolve_legend_name(name, held_out)).plot(ax)

    def _draw_curve(
        self, ax: Axes, curve: pd.DataFrame, label: str, sign: int = 1
    ) -> None:
        """`sign` is 1 if a gain raises `curve`, and -1 if it lowers it."""
        table = self.table
        add_curve_with_band(ax, curve, format_label(self.name))
        random_baseline = curve["estimate"] - sign * (
            table["gain"] - table["gain_at_random"]
        )
        add_reference_line(ax, table.index, random_baseline, "at random")
        ax.set_ylabel(label)
        if not table.attrs["equal_costs"]:
            ax.set_xlabel("Share of the total cost spent, best value for money first")
        elif not table.attrs["greater_is_better"]:
            ax.set_xlabel("Share treated, largest predicted reductions first")
        add_legend(ax)


class PolicyCurveDisplay(BudgetDisplay):
    """The gain over treating no rows, net of cost, against the fraction treated.

    It is in the units of the outcome, for each row of the population, and a positive
    gain is an improvement for either value of `greater_is_better`. A useful model lies
    above the dotted line of giving the same arms at random. The band is an interval at
    each fraction, 95% by default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.policy.policy_curve`.
    name : str, default="model"
        The name in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import PolicyCurveDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> display = PolicyCurveDisplay.from_predictions(data.X, data.t, data.y, data.ite)
    >>> float(display.ax_.lines[0].get_ydata()[0])
    0.0
    """

    def _draw(self, ax: Axes) -> None:
        gains = self.table[["gain", "gain_low", "gain_high"]]
        curve = gains.set_axis(["estimate", "low", "high"], axis=1)
        self._draw_curve(ax, curve, "Gain for each row, net of cost")


class PolicyRiskDisplay(BudgetDisplay):
    """Policy risk against the fraction treated, as in Shalit et al. (2017).

    For a binary outcome, the risk is one minus the mean outcome net of cost or, if
    lower outcomes are better, that mean itself. A useful model lies below the dotted
    line of treating at random. Any other outcome is drawn as that mean, in its own
    units. The band is an interval at each fraction, 95% by default.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`~sklearn_ite.policy.policy_curve`.
    name : str, default="model"
        The name in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import PolicyRiskDisplay
    >>> data = make_simulation("binary", n_samples=300, random_state=0)
    >>> display = PolicyRiskDisplay.from_predictions(data.X, data.t, data.y, data.ite)
    >>> display.ax_.get_ylabel()
    'Policy risk'
    """

    def _draw(self, ax: Axes) -> None:
        value, attrs = self.table[["estimate", "low", "high"]], self.table.attrs
        if not attrs["is_risk"]:
            sign = 1 if attrs["greater_is_better"] else -1
            self._draw_curve(ax, value, "Mean outcome, net of cost", sign)
        else:
            risk = 1 - value if attrs["greater_is_better"] else value
            self._draw_curve(ax, risk, "Policy risk", -1)
