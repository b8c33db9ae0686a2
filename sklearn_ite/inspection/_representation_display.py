"""A plot of the balance between the arms in a network's representation."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.utils import _safe_indexing, check_array, indexable
lazy from matplotlib.axes import Axes

from .._data.arms import BinaryArms
from .._data.validation import build_assignment
from .._learners.unwrap import unwrap_network
from .._typing import Array, Data, Estimator
from ._arm_adapters import build_arm_adapter
from ._inputs import sample_rows_by_arm
from ._plotting import (
    Display,
    add_legend,
    format_label,
    get_arm_style,
)

_MAX_POINTS_PER_ARM = 1000


class RepresentationDisplay(Display):
    """A network's representation of each arm, on its two principal components.

    A balance penalty increases the arms' overlap. The plot shows up to 1000 rows of
    each arm, sampled uniformly from those with positive weight.

    Parameters
    ----------
    points : ndarray of shape (n_points, 2)
        The rows' coordinates.
    t : ndarray of shape (n_points,)
        Their arms, from 0 for the control.
    explained : ndarray of shape (2,)
        Each component's fraction of the representation's variance.
    names : list of str, default=("control", "treated")
        The arms' names in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_ite import CFRWass
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import RepresentationDisplay
    >>> data = make_simulation(n_samples=300, random_state=0)
    >>> model = CFRWass(max_iter=20).fit(data.X, data.t, data.y)
    >>> RepresentationDisplay.from_estimator(model, data.X, data.t).points.shape
    (300, 2)
    """

    def __init__(
        self,
        points: Array,
        t: Array,
        explained: Array,
        names: Sequence[str] = BinaryArms().display_names,
    ) -> None:
        self.points = points
        self.t = t
        self.explained = explained
        self.names = names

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
        """Draw a fitted network's representation of the rows of X."""
        target, (X,) = build_assignment(t, **columns), indexable(X)
        target.check_rows(X, np.shape(X)[0], "X")
        rows = np.hstack(
            sample_rows_by_arm(target, _MAX_POINTS_PER_ARM, random_state=0)
        )
        network, features = unwrap_network(estimator, _safe_indexing(X, rows))
        return cls.from_predictions(target[rows], network.represent(features), ax=ax)

    @classmethod
    def from_predictions(
        cls, t: Data, representation: Data, *, ax: Axes | None = None, **columns: Data
    ) -> Self:
        """Draw any representation, of shape (n_samples, n_dimensions)."""
        target = build_assignment(t, **columns)
        values = check_array(representation, input_name="representation")
        target.check_rows(representation, len(values), "representation")
        rows = np.hstack(
            sample_rows_by_arm(target, _MAX_POINTS_PER_ARM, random_state=0)
        )
        # A column of zeros gives even a one-dimensional representation two axes.
        padded_values = np.column_stack([values[rows], np.zeros(len(rows))])
        with np.errstate(invalid="ignore"):  # The variance may be zero.
            pca = PCA(2, random_state=0).fit(padded_values)
        explained = np.nan_to_num(pca.explained_variance_ratio_)
        names = build_arm_adapter(target.treatment).list_legend_labels()
        return cls(pca.transform(padded_values), target.t[rows], explained, names).plot(
            ax
        )

    def _draw(self, ax: Axes) -> None:
        # Draw the smaller arms last, so that they stay visible.
        for arm in np.argsort(-np.bincount(self.t)).tolist():
            x_values, y_values = self.points[self.t == arm].T
            color, marker = get_arm_style(arm)
            ax.scatter(
                x_values,
                y_values,
                s=14,
                marker=marker,
                color=color,
                linewidths=min(arm, 1),
                alpha=0.6,
                label=format_label(self.names[arm]),
            )
        ax.set_xlabel(f"First component ({self.explained[0]:.0%} of the variance)")
        ax.set_ylabel(f"Second component ({self.explained[1]:.0%})")
        add_legend(ax)
