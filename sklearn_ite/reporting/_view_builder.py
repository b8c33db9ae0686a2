"""Assemble the `ReportViewModel`."""

import platform
from importlib.metadata import version

from .. import __version__
from .._warnings import WarningRecord
from ..exceptions import DuplicateRowsWarning, OutlierWarning
from ._answers import build_answers
from ._config import ReportConfig
from ._results import AnalysisResults
from ._strategies.context import ReportContext
from ._view_model import ReportViewModel, Section

_LIBRARY_NAMES = "scikit-learn", "numpy", "pandas", "scipy", "numba"
# Their messages contain row labels and values, which must not appear in the page.
_REDACTED_WARNING_CATEGORIES = OutlierWarning, DuplicateRowsWarning


def build_view_model(
    results: AnalysisResults,
    context: ReportContext,
    sections: list[Section],
    warning_records: list[WarningRecord],
) -> ReportViewModel:
    """`sections` are built beforehand, as plotting can add to `warning_records`."""
    warnings = [*dict.fromkeys(map(_format_warning, warning_records))]
    subject, outcome = context.treatment.title_subject, context.outcome.description
    return ReportViewModel(
        title=context.config.title or f"The effect of {subject} on {outcome}",
        summary=_describe_data(context),
        answers=build_answers(results, context, len(warnings)),
        sections=sections,
        warnings=warnings,
        settings=_format_settings(context.config),
    )


def _format_warning(record: WarningRecord) -> str:
    category, message = record
    if issubclass(category, _REDACTED_WARNING_CATEGORIES):
        message = f"{category.__doc__} The analyst was told which."
    return f"{category.__name__}: {message}"


def _describe_data(context: ReportContext) -> str:
    config, outcome = context.config, context.outcome
    sample_size = f"{config.target.arm_sizes.sum():,} rows"
    if config.target.groups is not None:
        sample_size += f" in {config.target.n_units:,} clusters"
    direction = "higher" if config.greater_is_better else "lower"
    return (
        f"From {sample_size}{outcome.row_count_suffix}, adjusted for "
        f"{config.covariate_frame.shape[1]:,} columns. For {outcome.description}, "
        f"{direction} counts as better."
    )


def _format_settings(config: ReportConfig) -> dict[str, str]:
    arms = config.target.arms[1:]
    suffixes = [f" for {arm}" for arm in arms] if len(arms) > 1 else [""]
    versions = {"sklearn_ite": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARY_NAMES}
    return {
        "Model": " ".join(repr(config.estimator).split()),
        "Mean cost": ", ".join(
            f"{cost:.3g}{suffix}"
            for cost, suffix in zip(config.mean_costs, suffixes, strict=True)
        ),
        "Budget": "none" if config.budget is None else f"{100 * config.budget:g}%",
        "Seed": str(config.seed),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
