"""A whole analysis, as one page that opens with the answers."""

# Data flow: `ReportConfig` -> `ReportContext`, which holds the strategies for the kinds
# of treatment and outcome -> `AnalysisResults` -> `ReportViewModel` -> the renderers.

from ._report import Report, report

__all__ = ["Report", "report"]
