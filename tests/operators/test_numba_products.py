"""The hand-written matrix products, at their ragged edges."""

import itertools

import numpy as np
import pytest

from skfalkon._operators.backends.numba.products import flat_product, pack, packed_product


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "product", [flat_product, lambda A, B, out: packed_product(A, B, pack(B), out)]
)
def test_they_equal_matmul_and_write_nothing_else(product, dtype):
    random = np.random.default_rng(0)
    for n_rows, depth, n_columns in itertools.product(
        (1, 5, 6, 13, 24, 161), (1, 7, 160, 193, 400), (1, 8, 15, 16, 17, 50, 170)
    ):
        # Small integers, whose products are exact in any order.
        A = random.integers(-9, 9, (n_rows, depth)).astype(dtype)
        B = random.integers(-9, 9, (depth, n_columns)).astype(dtype)
        padded = np.full((n_rows + 13, n_columns), np.nan, dtype)
        product(A, B, padded[1 : n_rows + 1])
        np.testing.assert_array_equal(padded[1 : n_rows + 1], A @ B)
        assert np.isnan(padded[0]).all() and np.isnan(padded[n_rows + 1 :]).all()
