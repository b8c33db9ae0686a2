"""The same data give the same results in every container, dtype and batch size."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_series_equal

from sklearn_ite import BLR, CausalForest, Target
from sklearn_ite._tables.columns import convert_to_series, read_numbers
from sklearn_ite._tables.encoding import CovariateEncoder

ROW_COUNT = 120
GRADES = ["low", "medium", "high"]
LONG_ID = 2**60


def make_frame():
    """Return a column of each kind, with and without missing values."""
    rng = np.random.default_rng(0)
    codes = pd.Series(rng.integers(3, size=ROW_COUNT))
    hours = pd.Series(pd.to_timedelta(rng.integers(24 * 500, size=ROW_COUNT), "h"))
    times = pd.Timestamp("2023-01-01") + hours
    columns = {
        "amount": pd.Series(rng.normal(size=ROW_COUNT).round(3)),
        "count": codes.astype("Int64"),
        "flag": (codes > 0).astype("boolean"),
        "city": codes.map({0: "oslo", 1: "lima", 2: "7"}),
        "id": codes.astype("Int64") + LONG_ID,
        "day": times.dt.floor("D"),
        "time": times + pd.Timedelta("250ms"),
        "zoned": times.dt.tz_localize("UTC").dt.tz_convert("America/Los_Angeles"),
        "tenure": hours.dt.floor("D"),
        "wait": hours / 1000 - pd.Timedelta("1h"),
    }
    frame = pd.DataFrame(columns)
    with_missing = frame.mask(rng.random(frame.shape) < 0.2)
    return frame.join(with_missing.add_suffix(" or missing"))


def convert_to_text(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str)


def convert_to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


CONTAINERS = {
    "pandas": lambda frame: frame,
    "object": lambda frame: frame.astype(object),
    "array": lambda frame: frame.astype(object).to_numpy(),
    "arrow dtypes": lambda frame: convert_to_arrow(frame).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.from_pandas,
    "pyarrow": convert_to_arrow,
    "text": convert_to_text,
    "polars text": lambda frame: pl.from_pandas(convert_to_text(frame)),
}
FRAME = make_frame()
TABLES = {name: convert(FRAME) for name, convert in CONTAINERS.items()}
ENCODED = CovariateEncoder().fit(FRAME).transform(FRAME)


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_container_in_fit_does_not_change_the_encoding(name):
    assert_array_equal(CovariateEncoder().fit(TABLES[name]).transform(FRAME), ENCODED)


@pytest.mark.parametrize("name", [*CONTAINERS, "category"])
def test_the_container_and_batch_size_in_predict_do_not_change_the_encoding(name):
    encoder, table = CovariateEncoder().fit(FRAME), TABLES.get(name)
    table = FRAME.astype("category") if table is None else table
    for rows in [
        *(slice(index, index + 1) for index in range(6)),
        slice(16),
        slice(17),
        slice(120),
    ]:
        assert_array_equal(encoder.transform(table[rows]), ENCODED[rows])


def test_the_reference_encoding_has_distinct_ids_and_local_hours():
    encoder = CovariateEncoder().fit(FRAME)
    encoded = pd.DataFrame(
        ENCODED, columns=map(encoder.format_column_name, range(ENCODED.shape[1]))
    )
    assert encoded["id or missing"].nunique() == 3
    assert_array_equal(encoded["hour of zoned"], FRAME["zoned"].dt.hour)
    assert_array_equal(encoded[FRAME.columns].isna(), FRAME.isna())


@pytest.mark.parametrize("name", ["arrow dtypes", "polars", "pyarrow"])
def test_categorical_dtypes_keep_their_order(name):
    grades = pd.Categorical(["high", None, "low", "medium"] * 10, GRADES, ordered=True)
    frame = pd.DataFrame({"grade": grades, "store": pd.Categorical(["7", "9"] * 20)})
    table = CONTAINERS[name](frame)
    if name == "polars":
        table = table.cast({"grade": pl.Enum(GRADES)})
    encoder = CovariateEncoder().fit(table)
    assert_array_equal(encoder.n_categories_, [0, 2])
    for row_count in 4, 40:
        encoded = encoder.transform(table[:row_count])
        assert_array_equal(encoded[:4], [[2, 0], [np.nan, 1], [0, 0], [1, 1]])


@pytest.mark.parametrize("name", ["arrow dtypes", "polars", "pyarrow"])
def test_an_estimator_predicts_the_same_from_each_container(name):
    frame = FRAME[["amount", "id or missing", "zoned", "wait"]]
    table, t = CONTAINERS[name](frame), np.arange(ROW_COUNT) % 2
    y = t * frame["amount"] + frame["zoned"].dt.hour / 10
    expected = BLR().fit(frame, t, y).predict(frame)
    model = BLR().fit(table, t, y)
    assert_allclose(model.predict(table), expected)
    assert_allclose(model.predict(table[:1]), expected[:1])


def test_an_arrow_table_may_hold_only_the_modifiers():
    frame, t = FRAME[["amount", "city"]], np.arange(ROW_COUNT) % 2
    model = CausalForest(8, modifiers=["amount"], random_state=0)
    model.fit(frame, t, t * frame["amount"])
    table = convert_to_arrow(frame[["amount"]])
    assert_array_equal(model.predict(table), model.predict(frame))


ROW_ARGUMENTS = {
    "polars": pl.from_pandas,
    "polars frame": lambda column: pl.from_pandas(column).to_frame(),
    "pyarrow": pa.array,
    "chunked": lambda column: pa.chunked_array([pa.array(column)]),
    "arrow dtype": lambda column: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(column))
    ),
    "frame": pd.Series.to_frame,
    "index": pd.Index,
    "extension array": lambda column: column.array,
}


@pytest.mark.parametrize("name", ROW_ARGUMENTS)
def test_a_per_row_argument_keeps_its_dtype(name):
    for _, column in FRAME[["id or missing", "zoned or missing", "wait"]].items():
        converted = convert_to_series(ROW_ARGUMENTS[name](column), "groups")
        assert_series_equal(converted, column, check_names=False)


def test_a_target_reads_polars_and_arrow_columns():
    t, days = np.arange(6) % 2, pd.Series(pd.to_timedelta(np.arange(1, 7), "D"))
    target = Target(
        pl.Series(np.array(["low", "high"])[t], dtype=pl.Enum(GRADES)),
        days.astype("duration[s][pyarrow]"),
        control="low",
        groups=pl.Series(LONG_ID + np.arange(6) // 2, dtype=pl.Int128),
        event=pa.array([True] * 6),
        horizon=pd.Timedelta(days=4),
    )
    assert_array_equal(target.t, t)
    assert_array_equal(target.recorded, np.arange(1, 7))
    assert_array_equal(target.groups, np.arange(6) // 2)


def test_missing_values_are_preserved_in_lists_and_masked_arrays():
    masked = np.ma.masked_equal([[1, 99], [99, 4]], 99)
    expected = [[1, np.nan], [np.nan, 4]]
    assert_array_equal(CovariateEncoder().fit(masked).transform(masked), expected)
    assert_array_equal(convert_to_series(masked[0], "y"), expected[0])
    assert convert_to_series(["call", np.nan], "t").isna().tolist() == [False, True]


def test_a_lazy_frame_is_rejected():
    with pytest.raises(TypeError, match=r"X.collect\(\)"):
        CovariateEncoder().fit(TABLES["polars"].lazy())


def test_polars_input_needs_no_pyarrow(tmp_path):
    frame = TABLES["polars"].with_columns(
        grade=pl.col("city").cast(pl.Enum(["oslo", "7", "lima"])),
        store=pl.col("city").cast(pl.Categorical),
    )
    frame.write_ipc(tmp_path / "frame")
    script = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import numpy as np, polars as pl\n"
        "from sklearn_ite._tables.encoding import CovariateEncoder\n"
        "frame = pl.read_ipc(sys.argv[1])\n"
        "np.save(sys.argv[1], CovariateEncoder().fit(frame).transform(frame))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "frame"], check=True)
    expected = CovariateEncoder().fit(frame).transform(frame)
    assert_array_equal(np.load(tmp_path / "frame.npy"), expected)


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_change_of_kind_raises_with_the_column_name(name):
    kinds = ["count", "tenure", "time", "zoned"]
    for fit_column in kinds:
        table = CONTAINERS[name](FRAME[[fit_column]].set_axis(["x"], axis=1))
        encoder = CovariateEncoder().fit(table)
        for predict_column in {*kinds} - {fit_column}:
            table = CONTAINERS[name](FRAME[[predict_column]].set_axis(["x"], axis=1))
            for row_count in 1, ROW_COUNT:
                with pytest.raises(ValueError, match=r"Column ('x'|0) of X .* in fit"):
                    encoder.transform(table[:row_count])
        assert np.isnan(encoder.transform(np.full((1, 1), np.nan))).all()


def test_day_counts_in_an_array_are_rejected_where_fit_had_durations():
    encoder = CovariateEncoder().fit(FRAME[["tenure"]])
    with pytest.raises(ValueError, match="holds numbers, but had durations"):
        encoder.transform(np.array([[30.0]]))


def test_durations_as_text_are_rejected_where_their_unit_would_be_lost():
    with pytest.raises(ValueError, match="y holds durations as text"):
        read_numbers(pd.Series(["3 days"]), "y")


@pytest.mark.parametrize("row_count", [1, ROW_COUNT])
@pytest.mark.parametrize("other", ["count", "flag", "amount", "day", "wait"])
def test_quantities_are_rejected_where_fit_had_text_categories(other, row_count):
    encoder = CovariateEncoder().fit(pd.DataFrame({other: ["yes", "no"] * 2}))
    with pytest.raises(ValueError, match=f"'{other}' of X holds .* had categories"):
        encoder.transform(FRAME[[other]][:row_count])


def test_long_ids_are_rejected_as_floats():
    encoder = CovariateEncoder().fit(FRAME[["id"]])
    with pytest.raises(ValueError, match=r"'id' of X holds floats above 2\*\*53"):
        encoder.transform(FRAME[["id"]].astype(float))


@pytest.mark.parametrize(
    ("labels", "converted_labels"),
    [
        ([2 * 10**15, 2 * 10**15 + 1], [2e15, 2e15 + 1]),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), ["2024-01-01", "2024-01-02"]),
        (pd.to_timedelta([1, 2], "D"), ["1 days", "2 days"]),
    ],
    ids=["16 digits", "dates", "durations"],
)
def test_categories_match_their_values_in_another_dtype(labels, converted_labels):
    frame = pd.DataFrame({"x": pd.Categorical([*labels] * 2)})
    encoder = CovariateEncoder().fit(frame)
    assert_array_equal(
        encoder.transform(pd.DataFrame({"x": converted_labels})), [[0], [1]]
    )


def test_a_numeric_array_is_read_like_a_frame():
    days = FRAME["day"].dt.strftime("%Y%m%d").astype(int)
    array = np.column_stack([days, FRAME["id"].astype(int), FRAME["count"].astype(int)])
    frame = pd.DataFrame(array)
    assert_array_equal(
        CovariateEncoder().fit(array).transform(array),
        CovariateEncoder().fit(frame).transform(frame),
    )


def test_column_names_that_are_not_text_must_match():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)))[[2, 0, 1]]
    model = BLR().fit(frame, np.arange(40) % 2, frame[0] * (np.arange(40) % 2))
    for other in frame[[0, 1, 2]], frame.rename(columns={1: 5}):
        with pytest.raises(ValueError, match=r"had \[2, 0, 1\] in fit"):
            model.predict(other)
    for array in frame.to_numpy(), frame.to_numpy(object):
        assert_allclose(model.predict(array), model.predict(frame))
        CovariateEncoder().fit(array).transform(frame)


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M%:z", "%d %b %Y %H:%M %z"]
)
@pytest.mark.parametrize("zone", ["Australia/Adelaide", "Asia/Kolkata", "UTC"])
def test_text_with_offsets_is_read_in_local_time(zone, date_format):
    times = FRAME["zoned"].dt.tz_convert(zone)
    text = times.map(lambda time: time.to_pydatetime().strftime(date_format)).to_frame()
    encoder = CovariateEncoder().fit(text)
    for table in text, FRAME[["zoned"]]:
        assert_array_equal(encoder.transform(table)[:, 2], times.dt.hour)


def test_offsets_of_several_zones_are_read_by_the_most_frequent():
    times = FRAME["zoned"].dt.tz_convert("Asia/Tokyo")
    text = times.astype(str).mask(times.index < 30, FRAME["zoned"].astype(str))
    encoder = CovariateEncoder().fit(text.to_frame())
    assert_array_equal(encoder.transform(text.to_frame())[:, 2], times.dt.hour)


def test_text_that_mixes_zoned_and_naive_times_is_rejected():
    frame = pd.DataFrame({"at": ["2024-01-01 10:00+02:00", "2024-01-01 10:00"]})
    with pytest.raises(ValueError, match="'at' of X holds dates with and without"):
        CovariateEncoder().fit(frame).transform(frame)


@pytest.mark.parametrize("name", ["pandas", "polars"])
def test_a_rare_ordered_label_is_not_saved_but_keeps_its_order(name):
    levels = ["first-rare", "a", "middle-rare", "b", "c", "last-rare", "unused-rare"]
    values = [*levels[:-1], *"abc" * 10]
    table = pd.DataFrame({"x": pd.Categorical(values, levels, ordered=True)})
    if name == "polars":
        table = pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(levels))})
    encoder = CovariateEncoder().fit(table)
    assert b"-rare" not in pickle.dumps(encoder)
    for row_count in 6, 36:
        ranks = encoder.transform(table[:row_count])[:6, 0]
        assert_array_equal(ranks, [0, 0, 1, 1, 2, 2])
