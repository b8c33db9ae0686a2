"""Encode a table of covariates as one float matrix."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from .._persistence.serialization import saved_as
from .._typing import Array, Data
from .._warnings import emit_warning
from ..exceptions import CovariateWarning
from .calendar import generate_calendar_columns
from .columns import (
    DATE_KINDS,
    MAX_ELEMENTWISE_ROW_COUNT,
    MIXED_DATE_KIND,
    NAIVE_DATE_KIND,
    NUMBER_KIND,
    ZONED_DATE_KIND,
    Column,
    check_not_dask,
    is_categorical_column,
    is_numpy_real_dtype,
    parse_yyyymmdd_dates,
    read_labels,
    read_quantities,
    to_serializable_label,
)
from .containers import (
    convert_to_pandas,
    is_arrow_table,
    is_polars_frame,
    read_polars_series,
)
from .label_codes import LabelCodes
from .timezones import find_timezone

MAX_DENSIFIED_CELLS = 500_000_000

_MAX_CHUNK_ROW_COUNT = 16_384
_MAX_CHUNK_CELL_COUNT = 2**24
# The name of the column axis of a frame that was made from an array.
_POSITIONAL_AXIS_NAME = "position in X"
# Only numbers above this can be dates such as 20250314, or long identifiers.
_DATE_OR_ID_THRESHOLD = 19_000_000


class DerivedColumn(Protocol):
    """An additional column, computed from the values of the column `source`."""

    @property
    def source(self) -> int: ...
    @property
    def n_categories(self) -> int: ...
    def compute_values(self, column: Array, /) -> Array: ...


@saved_as("covariate_encoder")
class CovariateEncoder:
    """Encode covariates as floats, with NaN for missing values.

    Quantities keep their values and times become seconds. Categories become codes, most
    frequent first. A category with fewer than two training rows is encoded as missing,
    which also keeps identifiers out of saved models. Ordered categories become numeric
    ranks; a rare one gets the rank of an adjacent category. The columns of `names_` are
    followed by `derived_columns_`, such as a date's weekday; `n_categories_` covers
    both.

    Parameters
    ----------
    strict : bool, default=True
        Whether to raise for infinite values and for columns that mix numbers with text.
        If False, they are read as missing values and as categories. Scorers use False,
        because they receive the data before a pipeline's preprocessing.

    Attributes
    ----------
    kinds_ : dict of int to tuple of str
        For each quantity's position, the kinds that `transform` accepts.
    timezones_ : dict of int to str
        For each position of zoned times, the zone of its calendar columns.
    has_names_ : bool
        Whether `names_` came from a frame, not from an array's positions.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self.strict = strict

    def fit(self, X: Data) -> Self:
        table = convert_to_table(X)
        # Maps each categorical column's position to {normalized label: raw label}.
        self.categories_: dict[int, dict[str, Any]] = {}
        self.date_columns_: list[int] = []
        self.kinds_: dict[int, tuple[str, ...]] = {}
        self.timezones_: dict[int, str] = {}
        self.derived_columns_: list[Any] = []
        self.has_names_ = _get_column_names(table) is not None
        self.names_ = [*range(table.shape[1])]
        self.dtypes_ = ["float64"] * table.shape[1]
        self.n_categories_ = np.zeros(table.shape[1], np.int64)
        if isinstance(table, pd.DataFrame):
            self.names_ = table.columns.tolist()
            self.dtypes_ = [*map(str, table.dtypes)]
            for position, (_, column) in enumerate(table.items()):
                self._fit_column(position, column)
            return self
        extremes = np.array([np.fmin.reduce(table), np.fmax.reduce(table)], np.float64)
        for position, magnitude in enumerate(np.abs(extremes).max(axis=0).tolist()):
            if magnitude > _DATE_OR_ID_THRESHOLD:
                self.dtypes_[position] = str(table.dtype)
                self._fit_column(position, pd.Series(table[:, position], name=position))
            else:
                self.kinds_[position] = (NUMBER_KIND,)
        return self

    def add_derived_columns(self, columns: Iterable[DerivedColumn]) -> None:
        """Register `columns` for `transform` to append."""
        for column in columns:
            self.derived_columns_.append(column)
            self.n_categories_ = np.append(self.n_categories_, column.n_categories)

    @property
    def source_indices(self) -> Array:
        """The index in X of each encoded column's source: (n_encoded_features,)."""
        sources = [*range(len(self.names_))]
        for column in self.derived_columns_:
            sources.append(sources[column.source])
        return np.array(sources)

    def transform(self, X: Data) -> Array:
        table = X if _is_readable_frame(X) else convert_to_table(X)
        self._check_names(table)
        if (
            self._has_only_numbers
            and not is_polars_frame(table)
            and _is_numeric_table(table)
        ):
            values = np.ascontiguousarray(table, dtype=np.float64)
        else:
            values = self._read_columns(table)
        is_infinite = np.isinf(values)
        if is_infinite.any():
            if self.strict:
                name = self.names_[is_infinite.any(axis=0).argmax()]
                raise ValueError(f"Column {name!r} of X contains infinity.")
            values = np.where(is_infinite, np.nan, values)
        if not self.derived_columns_:
            return values
        encoded = np.empty((len(values), len(self.n_categories_)))
        encoded[:, : len(self.names_)] = values
        # A source may itself be derived, as for the fixed effects of a date's hour.
        for position, column in enumerate(self.derived_columns_, len(self.names_)):
            encoded[:, position] = column.compute_values(encoded[:, column.source])
        return encoded

    def format_column_name(self, position: int) -> str:
        """Return the display name of the encoded column at `position`."""
        if position >= len(self.names_):
            column = self.derived_columns_[position - len(self.names_)]
            return f"{column.part} of {self.format_column_name(column.source)}"
        name = self.names_[position]
        return name if isinstance(name, str) else f"x{name}"

    @cached_property
    def _label_codes(self) -> dict[int, LabelCodes]:
        return {
            position: LabelCodes(labels, is_ordered=not self.n_categories_[position])
            for position, labels in self.categories_.items()
        }

    @cached_property
    def _has_only_numbers(self) -> bool:
        kinds = self.kinds_.values()
        return not self.categories_ and all(
            NUMBER_KIND in column_kinds for column_kinds in kinds
        )

    def _check_names(self, table: Data) -> None:
        """Raise if column names differ from fit; scikit-learn checks only strings."""
        names = _get_column_names(table)
        if not self.has_names_ or names is None or names == self.names_:
            return
        actual, expected = [*map(str, names)], [*map(str, self.names_)]
        is_comparable = isinstance(names[0], str) == isinstance(self.names_[0], str)
        if actual != expected and (is_comparable or {*actual} == {*expected}):
            raise ValueError(
                f"X has the columns {names[:20]}, but had {self.names_[:20]} in fit. "
                "They must have the same names, in the same order."
            )

    def _read_columns(self, table: Data) -> Array:
        values = np.empty(table.shape)
        for position, (column, dtype) in enumerate(_iterate_columns(table)):
            column_description = f"Column {self.names_[position]!r} of X"
            if position in self.categories_:
                encoded = self._label_codes[position].encode_column(
                    column, dtype, column_description
                )
            else:
                encoded = self._read_quantity(position, column, column_description)
            values[:, position] = encoded
        return values

    def _read_quantity(
        self, position: int, column: Column, column_description: str
    ) -> Array:
        """Return `column` as floats, or raise if its kind differs from that in fit."""
        try:
            numbers, kind = read_quantities(column, column_description)
        except ValueError as error:
            raise ValueError(
                f"{error} Convert the column to numbers or dates or, if it holds "
                "a few labels, train with it as astype('category')."
            ) from None
        if kind == MIXED_DATE_KIND and self.strict:
            raise ValueError(
                f"{column_description} holds {kind}. Add a UTC offset to every row."
            )
        accepted = self.kinds_.get(position, (kind,))
        if kind in accepted or np.isnan(numbers).all():
            return numbers
        if kind == NUMBER_KIND and NAIVE_DATE_KIND in accepted:
            seconds = parse_yyyymmdd_dates(numbers)
            if seconds is not None:
                return seconds
        raise ValueError(_describe_kind_change(column_description, kind, accepted[0]))

    def _fit_column(self, position: int, column: pd.Series) -> None:
        if getattr(column.dtype, "ordered", False):
            self.categories_[position] = _select_ordered_labels(column, self.strict)
        elif is_categorical_column(column, if_ambiguous=not self.strict):
            self.categories_[position] = _select_repeated_labels(column, self.strict)
            self.n_categories_[position] = len(self.categories_[position])
        else:
            self._fit_quantity(position, column)

    def _fit_quantity(self, position: int, column: pd.Series) -> None:
        try:
            numbers, kind = read_quantities(column, "")
        except ValueError:  # `transform` reports it, with the remedy.
            self.kinds_[position] = (NUMBER_KIND,)
            return
        if (
            kind == NUMBER_KIND
            and (seconds := parse_yyyymmdd_dates(numbers)) is not None
        ):
            numbers, kind = seconds, NAIVE_DATE_KIND
        self.kinds_[position] = (kind,)
        if kind == ZONED_DATE_KIND:
            self.timezones_[position] = find_timezone(column, numbers)
        if kind in DATE_KINDS:
            self.date_columns_.append(position)
            timezone = self.timezones_.get(position)
            self.add_derived_columns(
                generate_calendar_columns(position, numbers, timezone)
            )


def _describe_kind_change(column_description: str, actual: str, expected: str) -> str:
    if actual in DATE_KINDS and expected in DATE_KINDS:
        return (
            f"{column_description} has {'a' if actual == ZONED_DATE_KIND else 'no'} "
            "time zone, unlike in fit, so its hours are ambiguous. Add or remove the "
            "zone, as with dt.tz_localize."
        )
    actual = "dates" if actual in DATE_KINDS else actual
    return (
        f"{column_description} holds {actual}, but had {expected} in fit. Convert it "
        f"to {expected}."
    )


def convert_to_table(X: Data) -> Array | pd.DataFrame:
    """Return a two-dimensional, non-empty numeric array or pandas frame."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and _is_numeric_table(X):
        return X
    check_not_dask(X, "X")
    if sparse.issparse(X):
        if np.prod(X.shape, dtype=np.int64) > MAX_DENSIFIED_CELLS:
            raise ValueError(
                f"X is sparse with shape {X.shape}, but at most "
                f"{MAX_DENSIFIED_CELLS:,} cells are made dense. Pass categories "
                "without one-hot encoding, or reduce the columns with TruncatedSVD."
            )
        X = X.toarray()
    if hasattr(type(X), "sink_parquet"):
        raise TypeError("X is a polars LazyFrame. Pass X.collect().")
    X = convert_to_pandas(X)
    if np.ma.isMaskedArray(X):  # `check_array` would unmask the missing values.
        X = pd.DataFrame(X).to_numpy().reshape(X.shape)
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(f"X is empty: its shape is {X.shape}.")
        return X
    if isinstance(X, list | tuple):  # NumPy would convert mixed rows to strings.
        X = np.array(X, dtype=object)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if _is_numeric_table(array):
        return array
    return pd.DataFrame(
        array, columns=pd.RangeIndex(array.shape[1], name=_POSITIONAL_AXIS_NAME)
    )


def convert_to_sliceable(X: Data) -> Data:
    """Like `convert_to_table`, but leave a sparse matrix or a frame unconverted."""
    if sparse.issparse(X):
        return check_array(X, "csr", dtype=None, ensure_all_finite=False)
    is_frame = _is_readable_frame(X) or is_arrow_table(X)
    return X if is_frame and 0 not in X.shape else convert_to_table(X)


def iterate_chunks(rows: Data, size_divisor: int = 1) -> Iterator[Data]:
    """Yield slices of `rows` with a bounded number of rows and cells.

    `rows` is a result of `convert_to_sliceable`. The chunk size is divided by
    `size_divisor`.
    """
    row_count, column_count = rows.shape
    chunk_size = max(
        1,
        min(_MAX_CHUNK_ROW_COUNT, _MAX_CHUNK_CELL_COUNT // column_count)
        // size_divisor,
    )
    if row_count <= chunk_size:
        yield rows
        return
    indexer = rows.iloc if isinstance(rows, pd.DataFrame) else rows
    for start in range(0, row_count, chunk_size):
        yield indexer[start : start + chunk_size]


def _is_readable_frame(X: Data) -> bool:
    """Return whether `_iterate_columns` accepts `X` without a conversion."""
    return isinstance(X, pd.DataFrame) or is_polars_frame(X)


def _get_column_names(table: Data) -> list[Any] | None:
    """Return a pandas or polars frame's column names, or None for an array's."""
    if isinstance(table, pd.DataFrame):
        return (
            None
            if table.columns.name == _POSITIONAL_AXIS_NAME
            else table.columns.tolist()
        )
    return table.columns if is_polars_frame(table) else None


def _iterate_columns(table: Data) -> Iterator[tuple[Column, Any]]:
    """Yield each column's cells and dtype.

    Small frames yield arrays, because constructing a Series would dominate the time.
    """
    if is_polars_frame(table):
        yield from map(read_polars_series, table.get_columns())
    elif isinstance(table, np.ndarray):
        yield from ((column, table.dtype) for column in table.T)
    elif len(table) > MAX_ELEMENTWISE_ROW_COUNT:
        for _, column in convert_to_pandas(table).items():
            yield column, column.dtype
    else:
        cells = table.to_numpy(dtype=object)
        for position, dtype in enumerate(table.dtypes.tolist()):
            if is_numpy_real_dtype(dtype):
                yield cells[:, position].astype(dtype), dtype
            elif dtype.kind in "mMc" or isinstance(dtype, pd.ArrowDtype):
                # These are slow or lossy to read as text.
                column = convert_to_pandas(table.iloc[:, position])
                yield column, column.dtype
            else:
                yield cells[:, position], dtype


def _is_numeric_table(table: Array | pd.DataFrame) -> bool:
    if isinstance(table, pd.DataFrame):
        return all(map(is_numpy_real_dtype, {*table.dtypes.tolist()}))
    return is_numpy_real_dtype(table.dtype)


def _select_repeated_labels(column: pd.Series, warn: bool) -> dict[str, Any]:
    codes, labels = read_labels(column)
    distinct_codes, first_indices, counts = np.unique(
        codes, return_index=True, return_counts=True
    )
    is_kept = (distinct_codes >= 0) & (counts > 1)
    non_missing_count, singleton_count = (
        counts[distinct_codes >= 0].sum(),
        np.sum((distinct_codes >= 0) & ~is_kept),
    )
    if warn and singleton_count > max(10, non_missing_count / 4):
        emit_warning(
            f"Column {column.name!r} of X is read as categories, and "
            f"{singleton_count} of its {non_missing_count} values occur once, so they "
            "are ignored. If it is a quantity or a date, convert it; if it is an "
            "identifier, drop it.",
            CovariateWarning,
        )
    names = [labels[code] for code in distinct_codes[is_kept]]
    raw_labels = map(
        to_serializable_label, column.iloc[first_indices[is_kept]].tolist()
    )
    raw_by_label = dict(zip(names, raw_labels, strict=True))
    # Break ties by first occurrence, so that renaming a label changes no code.
    ranked = sorted(zip(-counts[is_kept], first_indices[is_kept], names, strict=True))
    return {name: raw_by_label[name] for *_, name in ranked}


def _select_ordered_labels(column: pd.Series, warn: bool) -> dict[str, Any]:
    """Return the labels that occur twice or more, in the order of the dtype."""
    repeated = _select_repeated_labels(column, warn)
    _, labels = read_labels(pd.Series(column.cat.categories))
    return {label: repeated[label] for label in labels if label in repeated}


def convert_frame_to_pandas(values: Data) -> Data:
    """Convert a polars or Arrow frame, whose names an array would lose."""
    is_frame = is_polars_frame(values) or is_arrow_table(values)
    return convert_to_pandas(values) if is_frame else values
