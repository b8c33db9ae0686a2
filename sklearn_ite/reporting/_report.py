"""The public `report` function and its result."""

import re
from dataclasses import dataclass
from html import escape
from importlib import import_module
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state

from .._data.validation import build_target
from .._estimation.arguments import check_confidence
from .._learners.effect_models import check_effect_estimator
from .._parallel import create_progress_bar
from .._statistics.tabular import TabularResult
from .._typing import Data, Estimator, Seed
from .._warnings import WarningRecord, emit_warning, record_warnings
from ..ensemble import AutoITE
from ..inference import HeldOut
from ._analysis import ANALYSIS_STEPS, run_analysis
from ._config import ReportConfig
from ._renderers import render_frame, render_html, render_text
from ._sections import build_sections
from ._strategies.context import build_context
from ._view_builder import build_view_model
from ._view_model import ReportViewModel


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Report(TabularResult):
    """The result of :func:`report`. It prints its answers; a notebook shows its page.

    Attributes
    ----------
    html : str
        The page.
    effect : AverageEffect, ArmEffects, AverageSlope or ComplierEffect
        The result of :func:`~sklearn_ite.inference.average_effect`.
    held_out : HeldOut or None
        The model and its evaluation rows; None if there were too few rows.
    policy_held_out : HeldOut or None
        The same for the page's "model's choice". It is `held_out`, except that with a
        binary instrument its model predicts the effect of the instrument on `y`.
    varies : bool
        Whether the page says that the effect varies.
    warnings : list of str
        Those that the page lists: this package's, not other libraries'.
    """

    html: str
    effect: Any
    held_out: HeldOut | None
    policy_held_out: HeldOut | None
    varies: bool
    warnings: list[str]
    _view_model: ReportViewModel

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page as a self-contained HTML file, and return its path."""
        Path(path).write_text(self.html, encoding="utf-8")
        return Path(path)

    def to_frame(self) -> pd.DataFrame:
        """Return each "question" with its "verdict" and "detail"."""
        return render_frame(self._view_model)

    def _repr_html_(self) -> str:
        # An iframe isolates the page's CSS from the notebook's.
        return (
            f'<iframe sandbox title="Report" srcdoc="{escape(self.html)}" '
            'style="width: 100%; height: 80vh; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return render_text(self._view_model)


def report(
    X: Data,
    t: Data,
    y: Data = None,
    *,
    estimator: Estimator | None = None,
    cost: Data = 0.0,
    budget: float | None = None,
    greater_is_better: bool = True,
    modifiers: Any = None,
    title: str | None = None,
    treatment_name: str | None = None,
    outcome_name: str | None = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    progress: bool = True,
    random_state: Seed = 0,
    **columns: Data,
) -> Report:
    """Run a whole analysis, and write it up as a page that opens with the answers.

    It says whether the treatment works, by how much, for whom, what to do, and how far
    to trust that. Models, segments and rules are fitted on half of the rows and
    evaluated on the other half. The page contains no row-level data. It requires
    matplotlib.

    Parameters
    ----------
    X, t, y : array-like
        As for an estimator's `fit`, of any kind. A `Target` may replace `t` and `y`.
    estimator : estimator, default=None
        The effect estimator, pipeline or search that predicts individual effects. None
        means :class:`~sklearn_ite.AutoITE`.
    cost : float, array-like, str or dict, default=0.0
        As in :func:`~sklearn_ite.policy.whom_to_treat`, or the name of a column of X.
        For a dose it is the cost of a unit, and with an instrument that of an offer.
    budget : float, default=None
        The maximum total cost, as a fraction of the cost of treating all rows.
    greater_is_better : bool, default=True
        False for outcomes such as death or churn.
    modifiers : column name or list of them, default=None
        The only columns that the model, the segments and the rule may use, while all of
        X is adjusted for. None means the estimator's own, or else all. An estimator
        without this parameter becomes the only candidate of an `AutoITE`.
    title, treatment_name, outcome_name : str, default=None
        The page's heading, and what it calls `t` and `y`. None takes a Series' name.
    confidence : float, default=0.95
        The level of every interval and test.
    n_jobs : int, default=None
        The number of fits to run in parallel.
    progress : bool, default=True
        Show a progress bar.
    random_state : int, RandomState or None, default=0
        The seed, which the page states. Selecting a seed by its result invalidates the
        intervals and tests.
    **columns
        The keywords of :class:`~sklearn_ite.Target`. For a trial, pass
        ``randomized=True``: a `propensity` alone is not reported as one.

    Returns
    -------
    report : Report
        Its `save` writes the page.

    Examples
    --------
    >>> from sklearn_ite import DRLearner, report
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation(random_state=0)
    >>> study = report(data.X, data.t, data.y, estimator=DRLearner())
    >>> study.to_frame().loc["Does it work?", "verdict"]
    'Yes.'
    """
    import_module("matplotlib")  # Raise ImportError before any fit.
    check_confidence(confidence)
    if not isinstance(random_state, Integral):
        random_state = check_random_state(random_state).randint(2**31)
    estimator = _apply_modifiers(
        AutoITE(n_jobs=n_jobs) if estimator is None else estimator, modifiers
    )
    config = ReportConfig(
        X=X,
        target=build_target(t, y, **columns),
        estimator=estimator,
        modifiers=getattr(estimator, "modifiers", None),
        cost=cost,
        budget=budget,
        greater_is_better=greater_is_better,
        title=title,
        treatment_name=treatment_name or _get_series_name(t),
        outcome_name=outcome_name or _get_series_name(y),
        confidence=confidence,
        n_jobs=n_jobs,
        seed=int(random_state),  # type: ignore[arg-type]
    )
    context, step_count = build_context(config), len(ANALYSIS_STEPS) + 1
    with (
        create_progress_bar("report", step_count, progress, "step") as progress_bar,
        record_warnings() as warning_records,
    ):

        def start_step(step: str) -> None:
            progress_bar.update(step != ANALYSIS_STEPS[0])
            progress_bar.set_postfix_str(step)

        results = run_analysis(context, start_step)
        start_step("page")
        sections = build_sections(results, context)
        progress_bar.update()
    unique_records = _deduplicate_warnings(warning_records)
    for category, message in unique_records:
        emit_warning(message, category)
    view_model = build_view_model(results, context, sections, unique_records)
    return Report(
        html=render_html(view_model),
        effect=results.effect,
        held_out=results.held_out,
        policy_held_out=results.policy_held_out,
        varies=results.has_heterogeneity,
        warnings=view_model.warnings,
        _view_model=view_model,
    )


def _apply_modifiers(estimator: Estimator, modifiers: Any) -> Estimator:
    check_effect_estimator(estimator)
    if modifiers is None:
        return estimator
    if "modifiers" not in estimator.get_params(deep=False):
        return AutoITE([estimator], modifiers=modifiers)
    return clone(estimator).set_params(modifiers=modifiers)


def _get_series_name(column: Data) -> str | None:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) else None


def _deduplicate_warnings(records: list[WarningRecord]) -> list[WarningRecord]:
    """Keep the first of the records whose messages differ only in their numbers.

    A fit on half of the rows repeats a warning with different counts.
    """
    records_by_template = {
        re.sub(r"\b[\d,.]+\b", "", record.message): record
        for record in reversed(records)
    }
    return [*reversed(records_by_template.values())]
