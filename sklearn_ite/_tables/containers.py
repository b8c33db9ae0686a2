"""Convert polars and Arrow columns to the pandas dtypes that hold the same values."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from .._typing import Array, Data

MAX_EXACT_INTEGER = 2**53

_UNORDERED_DTYPE = pd.CategoricalDtype()


# Containers are recognised by their methods, so that neither library is imported.
def is_polars_frame(values: Data) -> bool:
    return hasattr(type(values), "get_columns")


def is_arrow_table(values: Data) -> bool:
    return hasattr(type(values), "column_names")


def convert_to_pandas(values: Data) -> Data:
    """Convert a polars or Arrow frame or column to pandas; return others unchanged.

    Arrow dtypes inside a pandas object are converted too.
    """
    if isinstance(values, pd.Series):
        if not isinstance(values.dtype, pd.ArrowDtype):
            return values
        converted = _convert_arrow_array(values.array.__arrow_array__())
        return converted.set_axis(values.index).rename(values.name)
    if isinstance(values, pd.DataFrame):
        return _convert_arrow_dtypes(values)
    if is_polars_frame(values):
        columns = {
            series.name: _convert_polars_series(series)
            for series in values.get_columns()
        }
        return pd.DataFrame(columns, copy=False)
    if is_arrow_table(values):
        arrays = dict(enumerate(map(_convert_arrow_array, values.columns)))
        return pd.DataFrame(arrays, copy=False).set_axis(values.column_names, axis=1)
    if hasattr(type(values), "to_physical"):
        return _convert_polars_series(values)
    if hasattr(type(values), "to_pylist"):
        return _convert_arrow_array(values)
    return values


def read_polars_series(series: Data) -> tuple[Array | ExtensionArray, Any]:
    """Return a polars column's cells, and the pandas dtype that matches its own.

    `Series.to_pandas` would require pyarrow, and is slow for a single row.
    """
    dtype = series.dtype
    type_name = type(dtype).__name__
    if type_name in ("Int128", "UInt128", "Struct", "Array"):
        return np.fromiter(series.to_list(), object, len(series)), np.dtype(object)
    cells = series.to_numpy()
    if type_name == "Enum":
        return cells, _make_ordered_dtype(tuple(dtype.categories.to_list()))
    if type_name == "Categorical":
        return cells, _UNORDERED_DTYPE
    if type_name == "Datetime" and dtype.time_zone is not None:
        zoned_dtype = pd.DatetimeTZDtype(dtype.time_unit, dtype.time_zone)
        cells = pd.array(cells.view(np.int64), zoned_dtype)
    elif (
        type_name in ("Int64", "UInt64")
        and cells.dtype.kind == "f"
        and (np.abs(cells) >= MAX_EXACT_INTEGER).any()
    ):  # With nulls, polars converts to float64, which merges long identifiers.
        cells = pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), np.isnan(cells))
    return cells, cells.dtype


def _convert_polars_series(series: Data) -> pd.Series:
    cells, dtype = read_polars_series(series)
    if isinstance(dtype, pd.CategoricalDtype):
        cells = pd.Categorical(cells, dtype=dtype)
    return pd.Series(cells, name=series.name or None, copy=False)


@lru_cache(maxsize=64)
def _make_ordered_dtype(labels: tuple[str, ...]) -> pd.CategoricalDtype:
    """Return an ordered dtype. It is cached, as it costs more than encoding a row."""
    return pd.CategoricalDtype(labels, ordered=True)


def _convert_arrow_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    is_arrow = [isinstance(dtype, pd.ArrowDtype) for dtype in frame.dtypes.tolist()]
    if not any(is_arrow):
        return frame
    frame = frame.copy(deep=False)
    for position in np.flatnonzero(is_arrow).tolist():
        frame.isetitem(position, convert_to_pandas(frame.iloc[:, position]).array)
    return frame


def _convert_arrow_array(array: Data) -> pd.Series:
    dtype = pd.ArrowDtype(array.type)
    if dtype.kind in "iu" and array.null_count:  # Floats would merge identifiers.
        values = array.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, np.asarray(array.is_null())))
    return array.to_pandas(date_as_object=False).rename(None)
