"""The hand-written matrix products, at their ragged edges."""

import itertools

import numpy as np
import pytest

from skfalkon._operators.backends.numba.products import add_product, add_transposed_product, pack


def packed(A, B, out):
    add_product(A.dtype)(A, pack(B), out)


def transposed(A, B, out):
    add_transposed_product(A.dtype)(np.ascontiguousarray(A.T), B, out)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("product", [packed, transposed])
def test_they_equal_matmul_and_write_nothing_else(product, dtype):
    random = np.random.default_rng(0)
    for n_rows, depth, n_columns in itertools.product(
        (1, 5, 6, 13, 24, 161), (1, 7, 160, 193, 400), (1, 8, 15, 16, 17, 50, 170)
    ):
        # Small integers, whose products are exact in any order.
        A = random.integers(-9, 9, (n_rows, depth)).astype(dtype)
        B = random.integers(-9, 9, (depth, n_columns)).astype(dtype)
        # Adding even a zero would turn a negative zero into a positive one.
        padded = np.full((n_rows + 13, n_columns), -0.0, dtype if product is packed else float)
        padded[1 : n_rows + 1] = 3
        product(A, B, padded[1 : n_rows + 1])
        np.testing.assert_array_equal(padded[1 : n_rows + 1], A @ B + 3)
        outside = np.delete(padded, np.s_[1 : n_rows + 1], axis=0)
        assert np.signbit(outside).all() and not outside.any()


@pytest.mark.parametrize("A", [np.ones((4, 4), np.float32), np.ones((4, 8))[:, ::2]])
def test_an_array_of_another_type_or_layout_is_refused(A):
    with pytest.raises(TypeError, match="row-major array of float64"):
        add_product(np.float64)(A, pack(np.ones((4, 4))), np.zeros((4, 4)))
