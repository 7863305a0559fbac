"""Copies are found, and rows that are equal or close by nature are not taken for them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

from skfalkon._tables import copies_in

random = np.random.default_rng(0)
X = random.standard_normal((400, 5))
Y = X[:, 0] + random.standard_normal(400)


def assert_finds(copies, origins):
    """Nearly every row is with its original, and hardly any set has two originals."""
    assert copies is not None
    assert np.mean(copies == copies[origins]) > 0.98
    assert pd.Series(origins).groupby(copies).nunique().mean() < 1.05


SOURCES = {
    "appended": np.r_[0:400, 0:400],
    "twelve times": np.tile(np.arange(400), 12),
    "joined": np.r_[0:400, np.repeat(np.arange(400), random.geometric(0.3, 400) - 1)],
    "oversampled": np.r_[0:400, random.choice(np.flatnonzero(Y > 2), 400)],
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("jitter", [0, 1e-7, 0.02])
@pytest.mark.parametrize("target", [Y, Y > 2], ids=["amounts", "labels"])
def test_copies_are_found(source, jitter, target):
    rows = SOURCES[source]
    noise = jitter * np.random.default_rng(1).standard_normal((len(rows), 5))
    assert_finds(copies_in(X[rows] + noise, target[rows]), rows)


def as_frame(rows):
    return pd.DataFrame(
        {
            "size": np.where(rows[:, 1] > 1, np.nan, 1e6 * rows[:, 0]),
            "day": pd.to_datetime(1e8 * rows[:, 2], unit="s").where(rows[:, 3] < 1),
            "town": np.where(rows[:, 4] > 0, "Ayr", "Ely"),
            "rent": [f"${value:.4f}" for value in rows[:, 1]],
        }
    )


@pytest.mark.parametrize(
    "container",
    [
        np.ndarray.tolist,
        sp.coo_matrix,
        as_frame,
        lambda rows: pl.from_pandas(as_frame(rows)),
        lambda rows: as_frame(rows).to_numpy(),
        lambda rows: pd.DataFrame(rows, columns=[*"aabbc"]),
        lambda rows: rows[:, :4].reshape(-1, 2, 2),
        lambda rows: list(rows[:, :4].reshape(-1, 2, 2)),
        lambda rows: list(map(str, rows)),
        lambda rows: pd.Series(map(str, rows)),
        lambda rows: [{"a": row[0], "b": [row[1]]} for row in rows],
        lambda rows: rows[:, :1],
    ],
)
def test_in_whatever_a_pipeline_takes(container):
    rows = SOURCES["appended"]
    assert_finds(copies_in(container(X[rows]), Y[rows]), rows)


def test_a_large_table_is_searched_whole_once_a_sample_has_copies():
    rows, many = np.r_[0:30_000, 0:3000], np.random.default_rng(0).standard_normal((30_000, 3))
    assert_finds(copies_in(many[rows], many[rows, 0]), rows)


def test_equal_amounts_show_copies_among_rows_that_are_equal_by_chance():
    cells, rows = np.random.default_rng(0).integers(5, size=(400, 4)), SOURCES["appended"]
    assert_finds(copies_in(cells[rows], Y[rows]), rows)


def test_a_class_of_four_rows_that_was_oversampled_to_half_the_table():
    rows = np.r_[0:400, np.tile(np.arange(4), 100)]
    assert_finds(copies_in(X[rows], rows < 4), rows)


def natural_tables():
    random = np.random.default_rng(2)
    for width in (1, 2, 10):
        rows = random.standard_normal((2000, width))
        yield f"{width} columns", rows, rows[:, 0]
        yield f"{width} columns of classes", rows, rows[:, 0] > 1
    cells = random.integers(8, size=(1500, 3))
    yield "few values, and no noise", cells, cells.sum(axis=1) / 2
    levels = random.integers(300, size=1500)
    nested, effects = np.c_[levels, levels // 10], random.standard_normal(300)[levels]
    yield "nested levels", nested, effects + 0.01 * random.standard_normal(1500)
    yield "nested levels of classes", nested, effects + random.standard_normal(1500) > 0
    yield "a look-up table", (levels % 50)[:, None], levels % 50 / 7
    yield "many rows of zeros", np.r_[X, np.zeros((200, 5))], np.r_[Y, np.zeros(200)]
    yield "a catalogue", X[drawn := random.integers(60, size=400)], Y[drawn]
    yield "a sparse catalogue", sp.csr_array(np.eye(60)[drawn]), Y[drawn] > 0
    yield "clusters", *make_blobs(300, 10, centers=6, cluster_std=0.3, random_state=0)
    yield "two rows", X[:2].repeat(6, axis=0), np.arange(12) // 6
    yield (
        "the levels of one column",
        pd.DataFrame({"c": [*"abcdefghijklmnop"] * 3}),
        np.tile(Y[:16], 3),
    )
    for seed in range(10):
        line = np.random.default_rng(seed).standard_normal((100, 1))
        yield f"a short line {seed}", line, line[:, 0]
    yield "complex numbers", X[SOURCES["appended"]] * 1j, Y[SOURCES["appended"]]
    yield "images of several sizes", [np.ones((2, 1 + k % 3)) for k in range(400)], Y
    sweep = np.c_[X[:100].repeat(8, axis=0), np.tile(2.0 ** np.arange(8), 100)]
    yield "a sweep of one setting", sweep, sweep[:, 0] + sweep[:, -1] / 100


@pytest.mark.parametrize(
    ("name", "rows", "target"),
    list(natural_tables()),
    ids=lambda v: v[:30] if isinstance(v, str) else "",
)
def test_what_is_alike_by_nature_is_no_copy(name, rows, target):
    assert copies_in(rows, target) is None
