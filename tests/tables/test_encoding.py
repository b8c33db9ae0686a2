import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist

from sklearn_ite._tables.calendar import CalendarColumn
from sklearn_ite._tables.encoding import (
    CovariateEncoder,
    convert_to_sliceable,
    iterate_chunks,
)
from sklearn_ite._tables.features import MAX_ONE_HOT_CATEGORY_COUNT, DenseFeatures
from sklearn_ite.exceptions import CovariateWarning

NAN = np.nan
DAY = 86_400


def encode_column(values, **options):
    frame = pd.DataFrame({"x": values})
    return CovariateEncoder(**options).fit(frame).transform(frame)[:, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([" 1.5", "", "N/A", "2e3"], [1.5, NAN, NAN, 2000]),
        ([True, None, False], [1, NAN, 0]),
        ([decimal.Decimal("0.1"), 2], [0.1, 2]),
        (["b", "B ", "a", "b", "a", "once", None], [0, 0, 1, 0, 1, NAN, NAN]),
        (["none", "none", "mild", "mild", ""], [0, 0, 1, 1, NAN]),
        (["1_2", "1_2", "12", "12.0", "x", "x"], [0, 0, 1, 1, 2, 2]),
        (pd.Categorical([30, 10, 30, 10, 30]), [0, 1, 0, 1, 0]),
        (pd.to_datetime(["1970-01-02", None]), [DAY, NAN]),
        (["1970-01-02", "", "1970-01-01T00:01:00"], [DAY, NAN, 60]),
        (["1970/01/02", "3 Jan 1970", "Jan 4, 1970", "05jan1970"], DAY * np.r_[1:5]),
        ([19700102, None], [DAY, NAN]),
        (["S\u00e3o Paulo", "Sa\u0303o\u00a0Paulo", "s\u00e3o  paulo"], [0, 0, 0]),
        (pd.Categorical([*"cab"] * 2, [*"bca"], ordered=True), [1, 2, 0] * 2),
        ([datetime.date(1970, 1, 3), None], [2 * DAY, NAN]),
        (pd.to_timedelta([1, None], unit="D"), [DAY, NAN]),
        ([None, None], [NAN, NAN]),
    ],
)
def test_common_value_formats_are_parsed(values, expected):
    assert_array_equal(encode_column(values), expected)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "<5"],
        ["1,5", "2,25"],
        ["$5", "$6"],
        ["01/02/2024"] * 2,
        ["05-01-2020"],
        ["5 Jan 2020", "05-01-2020"],
        ["72.3 kg"],
        ["1", "2", *["unknown"] * 9],
    ],
)
def test_ambiguous_quantities_raise_with_the_column_name(values):
    with pytest.raises(ValueError, match=r"Column 'x' of X holds .*category"):
        encode_column(values)
    assert len(encode_column(values, strict=False)) == len(values)


def test_categories_match_across_dtypes():
    encoder = CovariateEncoder().fit(
        pd.DataFrame({"x": pd.Categorical([7, 7, 7, 9, 9])})
    )
    assert_array_equal(
        encoder.transform(np.array([[9.0], [7], [8]])), [[1], [0], [NAN]]
    )


def test_a_huge_sparse_matrix_is_rejected():
    with pytest.raises(ValueError, match="made dense"):
        CovariateEncoder().fit(sparse.csr_array((100_000, 100_000)))


def test_dense_features():
    X = np.array([[0, 10, 5, 1], [1, 30, 5, NAN], [2, 10, 5, 2], [0, 10, 5, 3]])
    features = DenseFeatures(np.array([3, 0, 0, 0])).fit_transform(X)
    one_hot, two_valued, missing = np.eye(3)[[0, 1, 2, 0]], [0, 1, 0, 0], [0, 1, 0, 0]
    imputed = np.array([-1, 0, 0, 1]) * 1.5**0.5
    expected = np.column_stack([one_hot, two_valued, imputed, missing])
    assert_allclose(features, expected - expected.mean(axis=0))


def test_rare_categories_are_pooled():
    X = np.arange(1000.0)[:, None] // 2
    assert DenseFeatures(np.array([500])).fit_transform(X).shape == (
        1000,
        MAX_ONE_HOT_CATEGORY_COUNT,
    )


@pytest.mark.parametrize("missing_value", [None, NAN, " "])
def test_a_column_empty_in_fit_accepts_any_value(missing_value):
    encoder = CovariateEncoder().fit(pd.DataFrame({"x": [missing_value] * 3}))
    assert np.isnan(encoder.transform(pd.DataFrame({"x": ["rare", 1]}))).all()


def test_a_column_of_singleton_categories_warns():
    with pytest.warns(CovariateWarning, match="'x'.* 50 of its 50 values occur once"):
        encode_column(pd.Categorical(np.linspace(0, 1, 50)))


def test_single_row_encoding_equals_batch_encoding():
    rng = np.random.default_rng(0)
    numbers = pd.Series(rng.integers(3, size=60))
    labels = numbers.map({0: "a", 1: " B", 2: "7.0"})
    times = pd.Series(pd.date_range("2020-03-01", periods=60, freq="1001min"))
    columns = [
        *(numbers.astype(dtype) for dtype in ("Int8", "category", "string")),
        (numbers > 0).astype("boolean"),
        *(labels.astype(dtype) for dtype in (object, "string", "category")),
        *((numbers / 3).astype(dtype) for dtype in ("float32", "Float32", "category")),
        (numbers + 10**17).astype("category"),
        pd.cut(numbers, 3),
        times,
        times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        times.dt.date,
        times.astype(str),
        times - times[0],
    ]
    frame = pd.concat(columns, axis=1, ignore_index=True)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    encoder = CovariateEncoder().fit(frame)
    batch = encoder.transform(frame)
    assert_array_equal(np.isnan(batch[:, : len(columns)]), frame.isna())
    single_rows = [encoder.transform(frame[row : row + 1]) for row in range(60)]
    assert_array_equal(np.vstack(single_rows), batch)


@pytest.mark.parametrize("row_count", [2, 40])
def test_polars_encoding_equals_pandas_encoding(row_count):
    day = datetime.date(2020, 1, 2)
    cells = {
        "count": [3, None],
        "flag": [True, None],
        "word": ["a", None],
        "day": [day, None],
        "time": [datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), None],
        "wait": [day - datetime.date(2020, 1, 1), None],
    }
    cells = {name: 20 * values for name, values in cells.items()}
    frame = pl.DataFrame(cells).with_columns(kind=pl.col("word").cast(pl.Categorical))
    pandas_frame = pd.DataFrame(cells).assign(kind=cells["word"])
    assert_array_equal(
        CovariateEncoder().fit(frame).transform(frame[:row_count]),
        CovariateEncoder().fit(pandas_frame).transform(pandas_frame)[:row_count],
    )


@pytest.mark.parametrize(
    "container", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.coo_array]
)
def test_chunks_cover_the_rows_in_order(container):
    X = np.arange(80_000.0).reshape(-1, 2)
    encoder = CovariateEncoder().fit(X)
    chunks = [
        encoder.transform(rows)
        for rows in iterate_chunks(convert_to_sliceable(container(X)))
    ]
    assert len(chunks) == 3
    assert_array_equal(np.vstack(chunks), X)


def test_wide_chunks_have_fewer_rows():
    chunks = iterate_chunks(convert_to_sliceable(sparse.csr_array((1000, 1_000_000))))
    assert max(rows.shape[0] for rows in chunks) == 16


@pytest.mark.parametrize("outlier", [99_999, -99_999])
def test_an_outlier_does_not_affect_the_inlier_scale(outlier):
    ages = np.r_[outlier, outlier + 0.5, NAN, np.linspace(20, 80, 200)]
    transformer = DenseFeatures(np.array([0]))
    inlier, raw, is_missing = transformer.fit_transform(ages[:, None]).T
    assert inlier[3:].std() == pytest.approx(1)
    assert_allclose(inlier[:3], 0, atol=1e-12)
    assert_array_equal(is_missing > 0, ~(abs(ages) < 100))
    assert raw[0] == pytest.approx((ages[0] - np.nanmean(ages)) / np.nanstd(ages))


@pytest.mark.parametrize(
    "column",
    [np.random.default_rng(0).lognormal(0, 1.5, 1000), np.r_[50.0, 7, np.zeros(998)]],
    ids=["skewed", "mostly zero"],
)
def test_a_long_tail_is_not_masked_as_outliers(column):
    features = DenseFeatures(np.array([0])).fit_transform(column[:, None])
    assert_allclose(features[:, 0], (column - column.mean()) / column.std())


@pytest.mark.parametrize("scale", [1, 1.0000137])
@pytest.mark.parametrize(
    "sentinels", [[99_999], [-99, 999], [997, 998, 999], [-8]], ids=str
)
def test_sentinels_are_encoded_as_missing_and_as_values(sentinels, scale):
    ages = np.random.default_rng(0).uniform(20, 80, (300, 1))
    with_sentinels, missing = ages.copy(), ages.copy()
    with_sentinels[:12, 0], missing[:12] = np.resize(sentinels, 12), NAN
    transformer = DenseFeatures(np.array([0]))
    features = transformer.fit_transform(scale * with_sentinels)
    assert_allclose(features[:, [0, 2]], transformer.fit_transform(missing), atol=1e-12)
    assert_allclose(
        features[:, [1]],
        (with_sentinels - with_sentinels.mean()) / with_sentinels.std(),
    )


@pytest.mark.parametrize("sentinels", [[99_999], [997, 998, 999]], ids=str)
def test_sentinel_codes_are_as_distant_as_missing_values(sentinels):
    with_sentinels = np.random.default_rng(0).uniform(20, 80, (300, 1))
    with_sentinels[:12, 0] = np.resize(sentinels, 12)
    transformer = DenseFeatures(np.array([0]), tails="ranks")
    actual, expected = (
        pdist(transformer.fit_transform(X))
        for X in (with_sentinels, np.where(with_sentinels < 99, with_sentinels, NAN))
    )
    assert_allclose(actual, expected, atol=0.01)


def test_the_outliers_of_a_long_tail_keep_the_highest_normal_score():
    z = np.random.default_rng(0).normal(size=2000)
    z[:2] = 4.5, 4.49
    transformer = DenseFeatures(np.array([0]))
    _, score, _, is_missing = transformer.fit_transform(np.exp(3 * z)[:, None]).T
    assert is_missing[0] > 0
    assert score[0] == score.max()
    assert np.corrcoef(score, z)[0, 1] > 0.995


def test_a_single_outlier_gets_no_feature_of_its_own():
    ages = np.r_[99_999, np.linspace(20, 80, 200)]
    (feature,) = DenseFeatures(np.array([0])).fit_transform(ages[:, None]).T
    assert (feature[0], feature[1:].std()) == pytest.approx((0, 1))


def test_a_gap_among_a_few_cluster_means_is_no_sentinel():
    means = np.r_[np.random.default_rng(0).uniform(size=19), np.pi]
    assert DenseFeatures(np.array([0])).fit(means.repeat(30)[:, None]).sentinels_ == {}


def test_normal_scores_of_a_lognormal_match_its_logarithm():
    z = np.random.default_rng(0).normal(size=(2000, 1))
    value, score = DenseFeatures(np.array([0])).fit_transform(np.exp(2 * z)).T
    assert np.corrcoef(score, z[:, 0])[0, 1] > 0.995
    assert np.corrcoef(value, np.exp(2 * z[:, 0]))[0, 1] > 0.999


def test_a_derived_column_may_have_a_derived_source():
    times = pd.date_range("2024-01-01", periods=9, freq="D")
    frame = pd.DataFrame({"x": 0.5, "at": times})
    encoder = CovariateEncoder().fit(frame)
    encoder.add_derived_columns(
        [CalendarColumn(1, "day", None), CalendarColumn(3, "hour", None)]
    )
    assert_array_equal(encoder.source_indices, [0, 1, 1, 1, 1])
    encoded = encoder.transform(frame)
    assert_array_equal(encoded[:, 4], encoded[:, 3] // 3600)


def test_the_day_part_counts_local_calendar_days():
    seconds = np.array([-1.0, 0.0, 86_400 + 7 * 3600, 86_400 + 8 * 3600, np.nan])
    for timezone, expected in (None, [-1, 0, 1, 1]), ("US/Pacific", [-1, -1, 0, 1]):
        days = CalendarColumn(0, "day", timezone).compute_values(seconds)
        np.testing.assert_array_equal(days, [*expected, np.nan])
