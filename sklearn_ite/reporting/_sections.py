"""Build the sections of paragraphs, tables and images that follow the answers."""

from collections.abc import Iterator

import numpy as np

from ..inference import Calibration
from ..inspection import EffectCalibrationDisplay, SensitivityDisplay, SubgroupDisplay
from ._figures import MAX_PLOTTED_ARM_COUNT, render_display
from ._formatting import format_percent
from ._policy_section import build_policy_blocks
from ._results import AnalysisResults
from ._strategies.context import ReportContext
from ._view_model import Block, Section, Table


def build_sections(results: AnalysisResults, context: ReportContext) -> list[Section]:
    """Return the sections that have at least one block."""
    blocks_by_heading = {
        "The average effect": _build_average_blocks(results, context),
        "Are the rows comparable?": (
            context.assigned_variable.build_comparability_blocks(
                context.config, results
            )
        ),
        "Does the effect vary?": _build_calibration_blocks(results, context),
        "Segments that differ": _build_segment_blocks(results, context),
        "What a policy is worth": build_policy_blocks(results.decision, context),
        "If a confounder is hidden": _build_sensitivity_blocks(results, context),
    }
    sections = (
        Section(heading, [*blocks]) for heading, blocks in blocks_by_heading.items()
    )
    return [section for section in sections if section.blocks]


def _build_average_blocks(
    results: AnalysisResults, context: ReportContext
) -> Iterator[Block]:
    table, treatment = results.effect_table, context.treatment
    formatter = context.formatter
    paragraph = (
        "These figures are for all rows, and adjust for every column by a doubly "
        "robust method."
    )
    if len(table) > 1:
        paragraph += " The effects' intervals hold for all arms at once."
    yield paragraph
    rows = [
        [treatment.describe_arm(arm), *formatter.format_cells(row)]
        for arm, row in table.iterrows()
    ]
    yield Table(["Effect of", *formatter.format_header("Estimate")], rows)
    if results.arm_means is not None:
        rows = [
            [name, *formatter.format_cells(row, "")]
            for name, (_, row) in zip(
                treatment.list_arm_names(), results.arm_means.iterrows(), strict=True
            )
        ]
        header = ["If everybody got", *formatter.format_header("Mean outcome", "%")]
        yield Table(header, rows)
    if results.curves is not None:
        curves = treatment.select_plotted_arms(results.curves, results)
        yield context.outcome.render_curves(curves, context.design.value_noun)


def _build_calibration_blocks(
    results: AnalysisResults, context: ReportContext
) -> Iterator[Block]:
    if results.held_out is None or results.quantile_effects is None:
        return
    yield (
        "A model learned from other rows, and was judged on "
        f"{len(results.held_out.rows):,} that it had not seen. The slope says how much "
        "of the differences that it predicted came true: 1 is all, and 0 is none."
    )
    rows = [
        [
            context.treatment.describe_arm(arm),
            _format_slope(heterogeneity.calibration),
            _format_p_value(heterogeneity.p_value),
        ]
        for arm, heterogeneity in results.heterogeneity.items()
    ]
    slope_header = f"Slope ({context.formatter.interval_label})"
    p_value_header = "One-sided p" + ", Holm's" * (len(rows) > 1)
    yield Table(["Effect of", slope_header, p_value_header], rows)
    table = context.treatment.select_plotted_arms(results.quantile_effects, results)
    yield render_display(
        EffectCalibrationDisplay(table),
        "Calibration: the measured effect in groups of rising prediction. Real "
        "differences follow the dotted line.",
    )


def _format_slope(calibration: Calibration) -> str:
    low, high = calibration.interval
    if not np.isfinite(low):
        return "it predicted none"
    return f"{calibration.estimate:z.2f} ({low:z.2f} to {high:z.2f})"


def _format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def _build_segment_blocks(
    results: AnalysisResults, context: ReportContext
) -> Iterator[Block]:
    formatter = context.formatter
    tables = [
        (context.treatment.describe_arm(arm), heterogeneity.segment_effects)
        for arm, heterogeneity in results.heterogeneous_arms.items()
        if heterogeneity.has_segment_differences
    ]
    if tables:
        yield (
            "The segments summarise the model's predictions. Their effects were "
            "measured on the rows that it had not seen."
        )
    for subject, table in tables[:MAX_PLOTTED_ARM_COUNT]:
        rows = [
            [str(segment), *formatter.format_cells(row), format_percent(row["share"])]
            for segment, row in table.iterrows()
        ]
        header = [f"Effect of {subject}, where", *formatter.format_header("Estimate")]
        yield Table([*header, "Share"], rows)
        caption = f"The effect of {subject} in each segment."
        yield render_display(SubgroupDisplay(table), caption, 1 + 0.5 * len(table))


def _build_sensitivity_blocks(
    results: AnalysisResults, context: ReportContext
) -> Iterator[Block]:
    if results.sensitivity_curve is None:
        yield "Assignment was at random, so no hidden factor can have confounded it."
        return
    yield (
        "A factor that the columns leave out could drive both what was assigned and "
        "the outcome. Ask somebody who knows the subject whether one that strong could "
        "exist."
    )
    table = context.treatment.select_plotted_arms(results.sensitivity_curve, results)
    yield render_display(
        SensitivityDisplay(table),
        "The range in which the average effect could lie at worst, with its interval.",
    )
