"""The hand-written matrix product, at its ragged edges."""

import itertools

import numpy as np
import pytest

from skfalkon._operators.backends.numba_products import pack, products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_equals_matmul_and_writes_nothing_else(dtype):
    random = np.random.default_rng(0)
    for n_rows, n_features, n_centers in itertools.product(
        (1, 5, 6, 13, 24), (1, 7, 160, 161), (1, 8, 15, 16, 17, 50)
    ):
        # Small integers, whose products are exact in any order.
        points = random.integers(-9, 9, (n_rows, n_features)).astype(dtype)
        by_feature = random.integers(-9, 9, (n_features, n_centers)).astype(dtype)
        padded = np.full((n_rows + 13, n_centers), np.nan, dtype)
        products(points, by_feature, pack(by_feature), padded[1 : n_rows + 1])
        np.testing.assert_array_equal(padded[1 : n_rows + 1], points @ by_feature)
        assert np.isnan(padded[0]).all() and np.isnan(padded[n_rows + 1 :]).all()
