"""Encode a categorical column by the labels that it had in training."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._typing import Array
from .columns import (
    DATE_KINDS,
    DURATION_KIND,
    NUMBER_KIND,
    Column,
    normalize_label,
    normalize_text,
    parse_tokens,
    read_codes,
    read_numbers,
)
from .containers import MAX_EXACT_INTEGER

_KINDS_BY_DTYPE = dict.fromkeys("biuf", NUMBER_KIND) | {
    "m": DURATION_KIND,
    "M": "dates",
}


class LabelCodes:
    """Map each of `labels` to its index, and any other label to NaN.

    If `is_ordered`, another level of an ordered dtype gets the index of the next label
    above it, or else of the last one.
    """

    def __init__(self, labels: Iterable[str], *, is_ordered: bool) -> None:
        self.codes = {
            normalize_label(normalize_text(label)): code
            for code, label in enumerate(labels)
        }
        self.is_ordered = is_ordered

    def encode_column(
        self, column: Column, dtype: Any, column_description: str
    ) -> Array:
        """Return the codes of `column`, whose cells came from a column of `dtype`."""
        codes = read_codes(column, self.codes)
        is_ranked = self.is_ordered and getattr(dtype, "ordered", False)
        if not self.codes or not (is_ranked or dtype.kind in _KINDS_BY_DTYPE):
            return codes
        is_unknown = np.isnan(codes)
        if is_unknown.any():
            is_unknown &= np.asarray(pd.notna(column))
        if not is_unknown.any():
            return codes
        if is_ranked:
            ranks = pd.Series(read_codes(pd.Series(dtype.categories), self.codes))
            levels = dtype.categories.get_indexer(column[is_unknown])
            codes[is_unknown] = ranks.bfill().ffill().to_numpy()[levels]
        else:
            self._check_dtype(column[is_unknown], dtype, column_description)
        return codes

    def _check_dtype(
        self, unknown_values: Column, dtype: Any, column_description: str
    ) -> None:
        """Raise if `unknown_values` match no label because of their `dtype`."""
        kind = _KINDS_BY_DTYPE[dtype.kind]
        if not self._has_label_of_kind(kind):
            raise ValueError(
                f"{column_description} holds {kind}, but had categories such as "
                f"{next(iter(self.codes))!r} in fit. Convert it to those categories."
            )
        if dtype.kind == "f" and self._has_long_ids:
            magnitudes = np.abs(read_numbers(unknown_values, column_description))
            if np.any(magnitudes >= MAX_EXACT_INTEGER):
                raise ValueError(
                    f"{column_description} holds floats above 2**53, which have lost "
                    "the last digits of its identifiers. Pass integers or strings."
                )

    def _has_label_of_kind(self, kind: str) -> bool:
        for label in self.codes:
            numbers, _, label_kind = parse_tokens([label])
            label_kind = "dates" if label_kind in DATE_KINDS else label_kind
            if label_kind == kind and not np.isnan(numbers[0]):
                return True
        return False

    @cached_property
    def _has_long_ids(self) -> bool:
        digits = (label.removeprefix("-") for label in self.codes)
        return any(
            digit_string.isdecimal() and int(digit_string) > MAX_EXACT_INTEGER
            for digit_string in digits
        )
