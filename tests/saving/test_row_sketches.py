"""A saved sketch measures its overlap with a set of rows, but identifies no row."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from sklearn_ite import Target
from sklearn_ite._data.duplicates import (
    _compute_bit_indices,
    build_row_sketches,
    hash_rows,
)
from sklearn_ite._preprocessing.pipeline import encode_study
from sklearn_ite.inference import HeldOut

from . import golden
from .outputs import load_model


def simulate_rows(row_count, is_binary, seed=0):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, 2)), rng.normal(size=row_count)
    return X, Target(rng.integers(2, size=row_count), y > 0 if is_binary else y)


def build_sketches(X, target):
    return build_row_sketches(encode_study(X, target))


def query_membership(sketches, hashes):
    """Return the bit of each row in each filter, as one integer for each row."""
    pattern = 0
    for sketch, row_hashes in zip(sketches, hashes, strict=True):
        if len(bits := np.unpackbits(sketch.bits)):
            pattern = 2 * pattern + bits[_compute_bit_indices(row_hashes, 1, len(bits))]
    return pattern


@pytest.mark.parametrize("is_binary", [False, True])
def test_the_likelihood_ratio_of_membership_is_at_most_four(is_binary):
    X, target = simulate_rows(20_000, is_binary)
    sketches = build_sketches(X[:10_000], target[:10_000])
    patterns = query_membership(sketches, hash_rows(X, target)).reshape(2, -1)
    members, non_members = (
        np.bincount(row_patterns, minlength=2) for row_patterns in patterns
    )
    assert np.all((members < 4.2 * non_members) & (non_members < 4.2 * members))


def test_the_flips_are_reproducible_but_depend_on_the_other_rows():
    X, target = simulate_rows(1000, False)
    first, repeated, other = (
        np.unpackbits(build_sketches(X[rows], target[rows])[1].bits)
        for rows in (np.r_[:999], np.r_[998:-1:-1], np.r_[1:1000])
    )
    assert np.array_equal(first, repeated)
    assert np.mean(first != other) > 0.3


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("overlap", [0, 160, 500, 1000])
def test_the_overlap_is_estimated(is_binary, overlap):
    for seed in range(10):
        X, target = simulate_rows(2000, is_binary, seed)
        rows = slice(1000 - overlap, 2000 - overlap)
        sketches = build_sketches(X[:1000], target[:1000])
        pairs = zip(sketches, hash_rows(X[rows], target[rows]), strict=True)
        fraction = max(
            sketch.estimate_overlap_fraction(hashes) for sketch, hashes in pairs
        )
        assert fraction == pytest.approx(overlap / 1000, abs=0.08 * (overlap > 0))


@pytest.mark.parametrize("name", ["BLR", "BART-binary"])
def test_a_format_2_model_detects_training_rows_without_its_exact_filters(name):
    model = load_model(Path(__file__).parent / "format_2" / f"{name}.joblib")
    model = pickle.loads(pickle.dumps(model))
    X, t, y = golden.simulate_training_data()
    y = y > 2 if model.binary_outcome_ else y
    with pytest.raises(ValueError, match="rows that the estimator was fitted on"):
        HeldOut.from_estimator(model, X[50:], t[50:], y[50:])
    encoded = model.encoder_.transform(X)[:, : X.shape[1]]
    patterns = query_membership(model.sketches_, hash_rows(encoded, Target(t, y)))
    assert patterns.max() == 1
    assert patterns.mean() == pytest.approx(0.8, abs=0.1)
