"""Plots of overlap and covariate balance between the arms."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
lazy from matplotlib.axes import Axes

from .._data.arms import BinaryArms
from .._data.regression_target import RegressionTarget
from .._data.validation import build_assignment
from .._learners.unwrap import get_final_estimator
from .._nuisance.categorical_predictions import clip_propensity
from .._statistics.estimands import ESTIMANDS, check_estimand
from .._typing import Array, Data, Estimator
from ..inference import ArmEffects, AverageEffect
from ..inference._average_results import get_effect_score, get_effect_study
from ._arm_adapters import build_arm_adapter
from ._inputs import (
    estimate_propensity,
    predict_propensity,
    read_estimated_propensity,
)
from ._plotting import (
    BLUE,
    GREY,
    VERMILLION,
    Display,
    add_curve,
    add_legend,
    compute_figure_size,
    format_label,
    get_arm_style,
    set_percent_formatter,
    set_row_labels,
)
lazy from ..forest import covariate_balance

_N_BINS = 40
_SMD_THRESHOLD = 0.1


class OverlapDisplay(Display):
    """Each arm's propensities, as histograms that mirror each other.

    Where one arm has bars and the other has none, effects are extrapolated.
    :func:`common_support` names those rows. With several arms, each gets a curve of all
    rows' probabilities of it, and mass near zero marks the rows without a counterpart
    there.

    Parameters
    ----------
    edges : ndarray of shape (n_bins + 1,)
        The propensities that bound the bins.
    shares : ndarray of shape (n_arms, n_bins)
        The fraction of the controls, and of the treated, in each bin; for several arms,
        the fraction of all rows.
    names : list of str, default=("control", "treated")
        The arms' names in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import OverlapDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> OverlapDisplay.from_data(data.X, data.t).shares.sum(axis=1)
    array([1., 1.])
    """

    def __init__(
        self,
        edges: Array,
        shares: Array,
        names: Sequence[str] = BinaryArms().display_names,
    ) -> None:
        self.edges = edges
        self.shares = shares
        self.names = names

    @classmethod
    def from_data(
        cls, X: Data, t: Data, *, ax: Axes | None = None, **columns: Data
    ) -> Self:
        """Cross-fit the default propensity model on X, and draw its estimates."""
        target = build_assignment(t, **columns)
        propensity = estimate_propensity(X, target)
        return cls.from_predictions(target, propensity, ax=ax)

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Data,
        t: Data,
        *,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Draw the propensities that a fitted classifier of `t` gives the rows of X."""
        target = build_assignment(t, **columns)
        propensity = predict_propensity(estimator, X, target.treatment)
        target.check_rows(X, len(propensity), "X")
        return cls.from_predictions(target, propensity, ax=ax)

    @classmethod
    def from_predictions(
        cls, t: Data, propensity: Data, *, ax: Axes | None = None, **columns: Data
    ) -> Self:
        """Draw each row's probability of treatment."""
        target = build_assignment(t, **columns)
        adapter = build_arm_adapter(target.treatment)
        values, weights = adapter.select_histogram_inputs(
            read_estimated_propensity(propensity, target), target.t, target.weights
        )
        # Narrow the range if the treatment is rare.
        edges = np.linspace(0, min(1, 2 * values.max()) or 1, _N_BINS + 1)
        counts = np.array(
            [
                np.histogram(arm_values, edges, weights=arm_weights)[0]
                for arm_values, arm_weights in zip(values, weights, strict=True)
            ]
        )
        fractions = counts / counts.sum(axis=1, keepdims=True)
        return cls(edges, fractions, adapter.list_legend_labels()).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if len(self.shares) == 2:
            for arm, direction in ((1, 1), (0, -1)):
                heights, (color, _) = direction * self.shares[arm], get_arm_style(arm)
                ax.stairs(
                    heights, self.edges, fill=True, color=color, label=self.names[arm]
                )
            ax.axhline(0, color="white", linewidth=0.8)
            ax.set(xlabel="Propensity", ylabel="Share of the arm")
        else:
            for name, fractions in zip(self.names, self.shares, strict=True):
                heights = np.r_[fractions, 0]
                add_curve(
                    ax, self.edges, heights, format_label(name), drawstyle="steps-post"
                )
            ax.set(xlabel="Chance of the arm", ylabel="Share of all rows")
        ax.use_sticky_edges = False
        set_percent_formatter(ax.yaxis)
        add_legend(ax)


class BalanceDisplay(Display):
    """Each column's standardised mean difference, before and after weighting.

    Weights that remove confounding move every difference towards zero. The dotted line
    is at 0.1, the conventional threshold. The weights are those of the `estimand`, as
    in :func:`~sklearn_ite.inference.average_effect`.

    Parameters
    ----------
    smd : DataFrame
        The `smd` of :func:`~sklearn_ite.forest.covariate_balance`.
    max_columns : int, default=20
        Draw only this many columns: the least balanced, before or after.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import BalanceDisplay
    >>> data = make_simulation(random_state=0)
    >>> display = BalanceDisplay.from_predictions(data.X, data.t, data.propensity)
    >>> display.ax_.get_yticklabels()[0].get_text()
    'x0'
    """

    def __init__(self, smd: pd.DataFrame, *, max_columns: int = 20) -> None:
        self.smd = smd
        self.max_columns = max_columns

    @classmethod
    def from_data(
        cls,
        X: Data,
        t: Data,
        *,
        estimand: str = "ate",
        max_columns: int = 20,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Cross-fit the default propensity model on X, and weight by its inverse."""
        target = build_assignment(t, **columns)
        propensity = clip_propensity(
            estimate_propensity(X, target), RegressionTarget.from_target(target)
        )
        propensity = propensity / propensity.sum(axis=1, keepdims=True)
        return cls.from_predictions(
            X, target, propensity, estimand=estimand, max_columns=max_columns, ax=ax
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Data,
        t: Data,
        *,
        estimand: str = "ate",
        max_columns: int = 20,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Weight by a fitted ForestBalance, or by a fitted classifier of `t`.

        ForestBalance has weights for its training rows only, so pass those. Its own
        estimand applies.
        """
        target = build_assignment(t, **columns)
        final_estimator = get_final_estimator(estimator)
        if not hasattr(final_estimator, "effective_sample_size_"):
            propensity = predict_propensity(estimator, X, target.treatment)
            return cls.from_predictions(
                X, target, propensity, estimand=estimand, max_columns=max_columns, ax=ax
            )
        if not np.array_equal(final_estimator.t_, target.t):
            raise ValueError(
                "t differs from the training rows of ForestBalance, and its weights "
                "apply only to those. Pass the X and t that it was fitted on."
            )
        return cls.from_weights(
            X, target, final_estimator.weights_, max_columns=max_columns, ax=ax
        )

    @classmethod
    def from_predictions(
        cls,
        X: Data,
        t: Data,
        propensity: Data,
        *,
        estimand: str = "ate",
        max_columns: int = 20,
        ax: Axes | None = None,
        **columns: Data,
    ) -> Self:
        """Weight by the inverse of each row's probability of being in its arm."""
        target = build_assignment(t, **columns)
        check_estimand(estimand)
        probabilities = read_estimated_propensity(propensity, target)
        factual_indices = (np.arange(len(target)), target.t)
        if not probabilities[factual_indices].all():
            raise ValueError(
                "propensity is 0 for the observed arm of some rows, so their weights "
                "would be infinite. Clip propensity."
            )
        weights = (
            target.weights
            * ESTIMANDS[estimand].compute_balancing_weights(probabilities)[
                factual_indices
            ]
        )
        return cls.from_weights(X, target, weights, max_columns=max_columns, ax=ax)

    @classmethod
    def from_effect(
        cls,
        effect: AverageEffect | ArmEffects,
        *,
        max_columns: int = 20,
        ax: Axes | None = None,
    ) -> Self:
        """Use the weights, and any row subset, of a result of `average_effect`."""
        arm_effect = (
            next(iter(effect.values())) if isinstance(effect, ArmEffects) else effect
        )
        if not isinstance(arm_effect, AverageEffect):
            raise TypeError(
                "effect must be an average_effect of discrete arms; got "
                f"{type(effect).__name__}. For an instrument, pass its "
                "effect_of_assignment."
            )
        rows = np.flatnonzero(get_effect_score(arm_effect).target.weights)
        study = get_effect_study(arm_effect).take(rows)
        return cls.from_weights(
            study.raw_X,
            study.target,
            arm_effect.weights[rows],
            max_columns=max_columns,
            ax=ax,
        )

    @classmethod
    def from_weights(
        cls,
        X: Data,
        t: Data,
        weights: Data,
        *,
        control: Any = None,
        max_columns: int = 20,
        ax: Axes | None = None,
    ) -> Self:
        """Use the weights of any method, which must include any sample weights."""
        check_scalar(max_columns, "max_columns", Integral, min_val=1)
        target = build_assignment(t, control=control)
        report = covariate_balance(X, target, weights, max_energy_rows=0)
        return cls(report.smd, max_columns=max_columns).plot(ax)

    def _select_displayed_columns(self) -> pd.DataFrame:
        absolute_smd = self.smd.abs()
        column_names = absolute_smd.max(axis=1).nlargest(self.max_columns).index
        return absolute_smd.loc[column_names].sort_values("unweighted", ascending=False)

    def _compute_figure_size(self) -> tuple[float, float]:
        return compute_figure_size(self._select_displayed_columns().index)

    def _draw(self, ax: Axes) -> None:
        displayed_smd = self._select_displayed_columns()
        unweighted_smd = displayed_smd["unweighted"]
        weighted_smd = displayed_smd["weighted"]
        rows = range(len(displayed_smd))
        ax.hlines(rows, unweighted_smd, weighted_smd, color="0.75")
        ax.plot(
            unweighted_smd, rows, "o", color=VERMILLION, mfc="white", label="unweighted"
        )
        ax.plot(weighted_smd, rows, "D", color=BLUE, markersize=5, label="weighted")
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.axvline(_SMD_THRESHOLD, color=GREY, linestyle=":")
        set_row_labels(ax, displayed_smd.index)
        ax.set_xlabel("Absolute standardised mean difference")
        if len(displayed_smd) < len(self.smd):
            ax.set_ylabel(f"The {len(displayed_smd)} least balanced of {len(self.smd)}")
        add_legend(ax)
