"""Format the numbers, labels and sentences of a report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._statistics.estimate import Estimate

INCONCLUSIVE_VERDICT = "These data cannot say."


class ReportFormatter:
    """Formats estimates on the outcome's scale; a probability is multiplied by 100.

    A `row` is a Series with "estimate", "std_error", "low" and "high". `sign` is the
    sign option of a format specification: "+" or "".
    """

    def __init__(self, confidence: float, is_probability: bool) -> None:
        self.is_probability = is_probability
        self.interval_label = f"{100 * confidence:g}% interval"
        self.effect_unit = " percentage points" * is_probability

    def format_number(self, value: float, std_error: float, sign: str = "+") -> str:
        """Format `value` to the precision that `std_error` supports."""
        if not np.isfinite(value):
            return "unknown"
        if self.is_probability:
            value, std_error = 100 * value, 100 * std_error
        if not 1e-7 < std_error < 1e12:
            return replace_minus_sign(f"{value:{sign}.3g}")
        decimal_count = max(0, 1 - int(np.floor(np.log10(2 * std_error))))
        return replace_minus_sign(f"{value:{sign}z,.{decimal_count}f}")

    def format_interval(
        self, low: float, high: float, std_error: float, sign: str = "+"
    ) -> str:
        if not np.isfinite([low, high]).all():
            return "unbounded"
        if sign and low and high:  # A limit that rounds to 0 would lose its sign.
            std_error = min(std_error, 5 * abs(low), 5 * abs(high))
        return " to ".join(
            self.format_number(limit, std_error, sign) for limit in (low, high)
        )

    def format_cells(self, row: pd.Series, sign: str = "+") -> tuple[str, str]:
        """Return the estimate and the interval of `row`, without a unit."""
        return (
            self.format_number(row["estimate"], row["std_error"], sign),
            self.format_interval(row["low"], row["high"], row["std_error"], sign),
        )

    def format_header(self, quantity: str, unit: str = "points") -> tuple[str, str]:
        """Return the header of `format_cells`. Only a probability shows `unit`."""
        return quantity + f", {unit}" * self.is_probability, self.interval_label

    def format_effect(self, row: pd.Series) -> str:
        """Format a difference of outcomes with its unit and interval."""
        estimate, interval = self.format_cells(row)
        return f"{estimate}{self.effect_unit} ({self.interval_label} {interval})"

    def format_mean(self, row: pd.Series) -> str:
        """Format a mean outcome, without its interval."""
        estimate = self.format_number(row["estimate"], row["std_error"], "")
        return estimate + "%" * self.is_probability


def convert_to_row(estimate: Estimate) -> pd.Series:
    """Return `estimate` as the `row` that `ReportFormatter` takes."""
    return estimate.to_frame().iloc[0]


def replace_minus_sign(number_text: str) -> str:
    return number_text.replace("-", "\N{MINUS SIGN}")


def quote_label(label: Any) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{label}\N{RIGHT DOUBLE QUOTATION MARK}"


def format_percent(fraction: float, sign: str = "") -> str:
    decimal_count = int(0 < abs(fraction) < 0.095 or 0.995 <= fraction < 1)
    return replace_minus_sign(f"{fraction:{sign}z,.{decimal_count}%}")


def format_list(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_sentence(text: str) -> str:
    """Capitalize the first character of `text` and append a period."""
    return f"{text[0].upper()}{text[1:]}."
