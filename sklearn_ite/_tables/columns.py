"""Read a column of any dtype as numbers or as labels."""

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from itertools import compress
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.extensions import ExtensionArray
from sklearn.utils import column_or_1d

from .._typing import Array, Data
from .containers import MAX_EXACT_INTEGER, convert_to_pandas

type Column = pd.Series | ExtensionArray | Array

# The kinds of quantity. Models save these strings, and error messages print them.
NUMBER_KIND, DURATION_KIND = "numbers", "durations"
NAIVE_DATE_KIND, ZONED_DATE_KIND = "dates without a time zone", "dates with a time zone"
MIXED_DATE_KIND = "dates with and without a time zone"
DATE_KINDS = NAIVE_DATE_KIND, ZONED_DATE_KIND, MIXED_DATE_KIND

MISSING_TOKENS = ["", "na", "n/a", "nan", "nat", "null", "none", "<na>", ".", "?", "-"]
_BOOLEAN_TOKENS = {"true": "1", "false": "0"}
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH_PATTERN = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# With the year first or a month name, the order of day and month is unambiguous.
_DATE_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d|(?:19|20)\d\d([-/.])(?:0?[1-9]|1[0-2])\1[0-3]?\d(?![\d.])|"
    rf"\d\d?[- ]?{_MONTH_PATTERN}[- ]?\d{{4}}|{_MONTH_PATTERN} \d\d?,? \d{{4}}"
)
_UTC_OFFSET_PATTERN = re.compile(r":\d\d(?:\.\d+)? ?(?:z|utc|([-+])(\d\d):?(\d\d)?)$")
# As pandas prints a Timedelta.
_DURATION_PATTERN = re.compile(r"-?\d+ days(?: \+?\d\d:\d\d:\d\d(?:\.\d+)?)?$")
# Formatted numbers and dates whose value is ambiguous.
_FORMATTED_QUANTITY_PATTERN = "|".join(
    [
        r"[-+$€£ ]*\d[\d.,/: ]*[%$€£]?",  # 1,234 or $5 or 01/02/2024
        r"\d+\.\d+ ?[a-z/%°]+",  # 72.3 kg
        r"\d\d?[- ](?:\d\d?|[a-z]{3,9})[- ]\d{4}.*",  # 05-01-2020 or 5 jan 2020
        r"[a-z]{3,9} \d\d?,? \d{4}.*",  # jan 5, 2020
    ]
)
# Up to this many rows, parsing each cell is faster than factorizing the column.
MAX_ELEMENTWISE_ROW_COUNT = 16


def convert_to_series(values: Data, name: str) -> pd.Series:
    """Return a one-dimensional input as a Series, keeping any pandas dtype."""
    check_not_dask(values, name)
    if isinstance(values, pd.Index | ExtensionArray):
        values = pd.Series(values)
    values = convert_to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        return values
    if np.ma.isMaskedArray(values):
        values = pd.DataFrame(values).to_numpy().reshape(values.shape)
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy converts a NaN among strings to "nan".
        array = np.where(pd.isna(np.array(values, object)), np.array(None), array)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(
            f"{name} must hold one value per row, but has shape {array.shape}."
        )
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    return pd.Series(column_or_1d(array, warn=name == "y"))


def is_dask(values: Data) -> bool:
    return hasattr(type(values), "map_partitions")


def check_not_dask(values: Data, name: str) -> None:
    """Raise for a Dask collection, which NumPy would silently load into memory."""
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, which this function does not support. "
            "CausalForest, DRLearner, RLearner, AutoITE, average_effect and hold_out "
            "accept Dask collections if X, t and y all are. Otherwise call compute() "
            "on a sample."
        )


def read_numbers(column: Column, name: str) -> Array:
    """Return floats, with NaN for empty cells and seconds for times."""
    numbers, kind = read_quantities(column, name)
    if kind == DURATION_KIND and column.dtype.kind != "m":
        # Callers take the unit from the dtype.
        raise ValueError(f"{name} holds durations as text. Use pandas.to_timedelta.")
    return numbers


def read_quantities(column: Column, name: str) -> tuple[Array, str]:
    """Return floats as `read_numbers` does, and their kind, such as `DURATION_KIND`."""
    dtype = column.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if is_numpy_real_dtype(dtype):
        return np.asarray(column, dtype=np.float64), NUMBER_KIND
    if isinstance(dtype, pd.ArrowDtype):
        return read_quantities(convert_to_pandas(pd.Series(column)), name)
    if dtype.kind == "M":
        is_zoned = isinstance(dtype, pd.DatetimeTZDtype)
        return _convert_to_epoch_seconds(
            column
        ), ZONED_DATE_KIND if is_zoned else NAIVE_DATE_KIND
    if dtype.kind == "m":
        return np.asarray(column) / np.timedelta64(1, "s"), DURATION_KIND
    if not isinstance(column, np.ndarray) and types.is_numeric_dtype(dtype):
        return column.to_numpy(dtype=np.float64, na_value=np.nan), NUMBER_KIND
    codes, tokens = factorize_tokens(column)
    numbers, is_invalid, kind = parse_tokens(tokens)
    if is_invalid.any():
        raise ValueError(
            f"{name} holds {tokens[is_invalid.argmax()]!r}, which is not a plain "
            "number."
        )
    return numbers[codes], kind


def parse_yyyymmdd_dates(numbers: Array) -> Array | None:
    """Return epoch seconds for numbers such as 20250314, or None if any is no date."""
    non_missing = numbers[~np.isnan(numbers)]
    if not np.all(
        (non_missing > 19000000)
        & (non_missing < 22000000)
        & (non_missing == non_missing.round())
    ):
        return None
    digits = np.nan_to_num(numbers).astype(np.int64).astype(str)
    timestamps = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
    return (
        _convert_to_epoch_seconds(timestamps)
        if timestamps.notna().sum() == len(non_missing)
        else None
    )


def is_numpy_real_dtype(dtype: Data) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def read_labels(column: pd.Series) -> tuple[Array, list[str]]:
    """Return each row's label index (-1 if missing), and the normalized labels.

    Labels are compared regardless of letter case, whitespace, Unicode composition and
    number format (1, 1.0, "1", True).
    """
    codes, tokens = factorize_tokens(column)
    index_by_label = {"": -1}
    label_indices = [
        index_by_label.setdefault(normalize_label(token), len(index_by_label) - 1)
        for token in tokens
    ]
    return np.array(label_indices)[codes], list(index_by_label)[1:]


def read_codes(column: Column, code_by_label: dict[str, int]) -> Array:
    """Return the code of each row's label, or NaN if it is not in `code_by_label`."""
    codes, tokens = factorize_tokens(column)
    return np.array(
        [code_by_label.get(normalize_label(token), np.nan) for token in tokens]
    )[codes]


def is_categorical_column(column: pd.Series, *, if_ambiguous: bool) -> bool:
    """Return whether `column` holds categories, as opposed to quantities.

    The result is `if_ambiguous` if most distinct values resemble quantities but not all
    can be parsed. An empty column is categorical, so that later values are treated as
    unseen categories.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) or column.isna().all():
        return True
    if column.dtype.kind in "iu":
        return _is_long_id_column(column.dropna().to_numpy(np.float64), column)
    if column.dtype.kind in "bfcmM":
        return False
    tokens = [*dict.fromkeys(factorize_tokens(column)[1])]
    numbers, is_invalid, _ = parse_tokens(tokens)
    if not is_invalid.any():
        return bool(np.isnan(numbers).all()) or _is_long_id_column(numbers, column)
    matches = map(re.compile(_FORMATTED_QUANTITY_PATTERN).fullmatch, tokens)
    is_quantity = ~np.isnan(numbers) | np.fromiter(map(bool, matches), dtype=bool)
    is_text = is_invalid & ~is_quantity
    return if_ambiguous or bool(is_text.sum() >= is_quantity.sum())


def _is_long_id_column(numbers: Array, column: pd.Series) -> bool:
    """Return whether `numbers` repeat, and exceed the integer precision of float64."""
    is_long = np.any(np.isfinite(numbers) & (np.abs(numbers) > MAX_EXACT_INTEGER))
    return bool(is_long and column.nunique() < column.count() / 2)


def factorize_tokens(column: Column) -> tuple[Array, list[str]]:
    """Return codes and normalized tokens. Code -1 indexes the final empty token."""
    if column.dtype.kind in "mM":  # NumPy's `tolist` may return integers for these.
        column = pd.Series(column)
    if len(column) <= MAX_ELEMENTWISE_ROW_COUNT:
        codes = np.arange(len(column))
        values = ["" if pd.isna(cell) is True else cell for cell in column.tolist()]
    else:
        if column.dtype == object:  # Its cells may be lists, which cannot be hashed.
            column = pd.Series(column, dtype=object).map(_format_cell, "ignore")
        codes, distinct = pd.factorize(column)
        values = distinct.tolist()
    normalized = [normalize_text(_format_cell(value)) for value in values]
    return codes, [*(_BOOLEAN_TOKENS.get(token, token) for token in normalized), ""]


def _format_cell(cell: Data) -> str:
    if type(cell) is str:
        return cell
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(cell))
    return str(cell)


def normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def _parse_float(token: str) -> float:
    try:
        return math.nan if "_" in token else float(token)  # float("1_2") is 12.
    except ValueError:
        return math.nan


def normalize_label(token: str) -> str:
    """Return the canonical form of a normalized `token`, shared by all equal values."""
    number = _parse_float(token)
    if abs(number) < 1e15:
        return f"{number:.15g}"
    # Longer digit strings are identifiers, which a float would merge.
    if abs(number) < MAX_EXACT_INTEGER:
        return f"{number:.0f}"
    if _ISO_DATE_PATTERN.match(token):
        with suppress(ValueError):
            token = str(datetime.datetime.fromisoformat(token.upper()))
    elif not _DURATION_PATTERN.match(token):
        return token
    return token.removesuffix(" 00:00:00")


def parse_tokens(tokens: list[str]) -> tuple[Array, Array, str]:
    """Return `tokens` as floats, a mask of the unparsable ones, and their kind."""
    is_present = np.array([token not in MISSING_TOKENS for token in tokens])
    present_tokens = list(compress(tokens, is_present))
    numbers, kind = np.full(len(tokens), np.nan), NUMBER_KIND
    if present_tokens and all(map(_DATE_PATTERN.match, present_tokens)):
        text = [token.upper().replace(" UTC", "Z") for token in present_tokens]
        date_format = (
            "ISO8601" if all(map(_ISO_DATE_PATTERN.match, present_tokens)) else "mixed"
        )
        timestamps = pd.to_datetime(text, format=date_format, utc=True, errors="coerce")
        numbers[is_present] = _convert_to_epoch_seconds(timestamps)
        kinds = {
            ZONED_DATE_KIND if _UTC_OFFSET_PATTERN.search(token) else NAIVE_DATE_KIND
            for token in present_tokens
        }
        kind = kinds.pop() if len(kinds) == 1 else MIXED_DATE_KIND
    elif present_tokens and all(map(_DURATION_PATTERN.match, present_tokens)):
        durations = pd.to_timedelta(present_tokens, errors="coerce").to_numpy()
        numbers[is_present], kind = durations / np.timedelta64(1, "s"), DURATION_KIND
    else:
        numbers[is_present] = [_parse_float(token) for token in present_tokens]
    return numbers, np.isnan(numbers) & is_present, kind


def parse_utc_offset(token: str) -> int:
    """Return the UTC offset in seconds at the end of `token`, or 0 if it has none."""
    match = _UTC_OFFSET_PATTERN.search(token)
    sign, hours, minutes = match.groups("0") if match else ("+", "0", "0")
    return (3600 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)


def _convert_to_epoch_seconds(timestamps: Column | pd.DatetimeIndex) -> Array:
    utc = np.asarray(timestamps, timestamps.dtype.base)  # The base dtype has no zone.
    return (utc - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def get_pandas_index(values: Data) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def check_same_index(index: pd.Index | None, other: pd.Index | None, name: str) -> None:
    if index is not None and other is not None and not index.equals(other):
        raise ValueError(
            f"The pandas index of {name} disagrees with that of the other inputs, so "
            "their rows may not match. Align them, or pass arrays to match rows by "
            "position."
        )


def check_no_missing_values(is_missing: Array, name: str) -> None:
    if is_missing.any():
        raise ValueError(
            f"{name} is missing (NaN) or infinite in {is_missing.sum()} of "
            f"{len(is_missing)} rows, first at position {is_missing.argmax()}. Drop "
            "or fill those rows."
        )


def read_finite_values(values: Data, name: str) -> Array:
    """Return a copy of a one-dimensional input as floats, none of them missing."""
    numbers = np.array(read_numbers(convert_to_series(values, name), name))
    check_no_missing_values(~np.isfinite(numbers), name)
    return numbers


def read_finite_columns(values: Data, name: str) -> Array:
    """Apply `read_finite_values` to each column; return (n_samples, n_columns)."""
    if np.ndim(values) != 2:
        return read_finite_values(values, name)[:, None]
    return np.column_stack(
        [read_finite_values(column, name) for column in np.asarray(values).T]
    )


def read_mask(values: Data, name: str) -> Array:
    mask = read_finite_values(values, name)
    if not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} must be a mask of booleans, one for each row.")
    return mask.astype(bool)


def to_serializable_label(label: Data) -> Data:
    """Convert dates and other objects that skops cannot load to strings."""
    scalar = label.left if isinstance(label, pd.Interval) else label
    return label if isinstance(scalar, str | Real | np.bool_) else str(label)
