"""What must not matter, over drawn data and settings."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor
from tests.reference import KERNELS, assert_close, curve

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@st.composite
def cases(draw):
    """A model, and rows on a grid so that some are equal."""
    X, y = curve(draw(st.integers(20, 90)), draw(st.integers(1, 4)), seed=draw(st.integers(0, 99)))
    X = np.round(X * 16) / 16
    model = draw(st.sampled_from([FalkonRegressor(), FalkonClassifier(class_weight="balanced")]))
    model = clone(model).set_params(
        n_centers=draw(st.sampled_from([8, 1000])),
        centers=draw(st.sampled_from(["uniform", "rpcholesky"])),
        random_state=draw(st.integers(0, 9)),
        **KERNELS[draw(st.sampled_from(["rbf", "matern1", "matern3", "laplacian"]))],
    )
    if isinstance(model, FalkonClassifier):
        y = np.argsort(np.argsort(y)) * 3 // len(y)
    return model, X, y


def outputs(model, X, y, weights=None, at=None):
    model = clone(model).fit(X, y, weights)
    return getattr(model, "predict_proba", model.predict)(X if at is None else at)


@quick
@given(cases(), st.integers(0, 99))
def test_row_order(case, seed):
    model, X, y = case
    order = np.random.default_rng(seed).permutation(len(X))
    assert_close(outputs(model, X[order], y[order], at=X), outputs(model, X, y), 1e-7)


@quick
@given(cases(), st.floats(-1e4, 1e4), st.floats(1e-6, 1e6))
def test_shift_and_scale(case, shift, scale):
    model, X, y = case
    assert_close(outputs(model, (X + shift) * scale, y), outputs(model, X, y), 1e-6)


@quick
@given(cases(), st.integers(0, 99))
def test_weights_against_repeats(case, seed):
    model, X, y = case
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    counts[np.unique(y, return_index=True)[1][:3]] = 1
    repeated = outputs(model, X.repeat(counts, axis=0), y.repeat(counts), at=X)
    assert_close(outputs(model, X, y, counts), repeated, 1e-7)


@quick
@given(cases(), st.integers(12_000, 60_000), st.integers(1, 3))
def test_block_size_and_shards(case, memory_limit, n_shards):
    model, X, y = case
    model.set_params(n_centers=8, centers="uniform")
    blocked = clone(model).set_params(memory_limit=memory_limit, device=["cpu"] * n_shards)
    expected, actual = (m.fit(X, y)._output(X) for m in (model, blocked))
    assert_close(actual, expected, 1e-7)
