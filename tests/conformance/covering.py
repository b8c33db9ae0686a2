"""Covering arrays: few cases that together contain every pair of feature values."""

import numpy as np

# Enough that every pair occurs many times; test_simulator.py checks it.
_CANDIDATE_COUNT = 1000


def build_covering_array(features, is_supported, seed=0):
    """Return supported cases that cover every pair that a supported case can have.

    `features` maps names to their values. The cases are dicts, chosen greedily from a
    random sample.
    """
    value_counts = [*map(len, features.values())]
    codes = np.random.default_rng(seed).integers(
        value_counts, size=(_CANDIDATE_COUNT, len(value_counts))
    )
    cases = [
        {name: features[name][code] for name, code in zip(features, row, strict=True)}
        for row in codes.tolist()
    ]
    value_ids = codes + np.cumsum([0, *value_counts[:-1]])
    first_features, second_features = np.triu_indices(len(value_counts), 1)
    pair_ids = (
        value_ids[:, first_features] * sum(value_counts) + value_ids[:, second_features]
    )
    is_candidate = np.array([*map(is_supported, cases)])
    is_covered, selected_cases = np.zeros(sum(value_counts) ** 2, bool), []
    while (gains := is_candidate * np.sum(~is_covered[pair_ids], axis=1)).any():
        is_covered[pair_ids[gains.argmax()]] = True
        selected_cases.append(cases[gains.argmax()])
    return selected_cases
