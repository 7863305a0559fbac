"""A column's own cells settle how it is read, once, and cells that mean something are kept."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skfalkon import TableEncoder
from skfalkon._tables import outputs_of
from tests.tables.test_spellings import AMOUNTS, DATES, DAYS, NUMBERS, SPANS, TIMES, frame

PLAIN = [str(i) for i in range(1, 30)]


def values(fitted, later=None):
    """What the cells are read as, in the column's unit or in seconds."""
    encoder = TableEncoder().fit(frame(fitted))
    scaled = encoder.transform(frame(fitted if later is None else later))[:, 0]
    return outputs_of(encoder)[0].inverse(scaled)


def seconds(times):
    return (
        pd.to_datetime(pd.Series(times), utc=True) - pd.Timestamp(0, tz="UTC")
    ).dt.total_seconds()


@pytest.mark.parametrize(
    ("others", "read"),
    [
        (PLAIN, {"80k": 8e4, "1.5M": 1.5e6, "2 bn": 2e9, "3b": 3e9, "4 lakhs": 4e5, "950": 950}),
        (["$5.50"], {"$1.5m": 1.5e6, "$(300)": -300, "$ -": 0, "($2K)": -2000}),
        ([f"{i}0000" for i in PLAIN], {"1.5m": 1.5e6}),
        ([f"{i}m" for i in PLAIN], {"45": 45, "2 km": 2000, "50 cm": 0.5}),
        ([f"{i} views" for i in PLAIN], {"1 view": 1, "1.2K views": 1200}),
        (
            [f"{i} years" for i in PLAIN],
            {"1 year": 1, "6 months": 0.5, "3 yrs.": 3, "2 Year(s)": 2},
        ),
        ([f"{i} years" for i in PLAIN], {"< 1 year": 0.5, "30+ years": 30.5}),
        ([f"{i} boxes" for i in PLAIN], {"1 box": 1}),
        ([f"{i} kg" for i in PLAIN], {"500 g": 0.5, "1 lb": 0.453592}),
        ([f"{i} MB" for i in PLAIN], {"2 GB": 2000}),
        ([f"{i} m/s" for i in PLAIN], {"3m/s": 3}),
        ([f"{i}th" for i in PLAIN], {"1st": 1, "22nd": 22}),
        ([f"{i} in" for i in PLAIN], {"5'11\"": 71, "2 ft": 24}),
        (
            PLAIN,
            {"<0.5": 0.45, ">20": 20.5, "≥ 40": 40.5, "under 1": 0.5, "5 or more": 5.5, "~7": 7},
        ),
        (PLAIN, {"1 1/2": 1.5, "3/4": 0.75, "2½": 2.5, "½": 0.5, "11/16": 11 / 16, '="12"': 12}),
        (["45%", "50%"], {"0.5": 0.5, "30%": 0.3}),
        (["45%", "50%"], {"55": 55, "30%": 30}),
        (["1:02:03", "1:10:00"], {"59:30": 3570, "3:45": 225}),
        (["10:30:15", "0:10:00"], {"10:30": 37800}),
        (["24:15:00", "31:07:00"], {"23:59": 86340}),
        (["1:12:10"], {"50:30": 3030, "69:30": 4170}),
        (["1:02:10", "13:30:05"], {"13:30": 48600}),
        (["1h 30m"], {"45m": 2700, "30 Minutes": 1800, "1,5 h": 5400, "1 week": 604800}),
        (["-1 days +23:00:00"], {"-1 day, 22:00:00": -7200, "P1DT1H": 90000, "20ms": 0.02}),
        ([f"{i}M" for i in PLAIN], {"2M": 2e6, "1.5B": 1.5e9}),
        ([f"{i}M" for i in PLAIN] + ["1 KM"], {"2M": 2, "2 KM": 2000}),
        ([f"{i}M" for i in PLAIN], {"2M": 2, "2Y": 24}),
        ([f"{i}K" for i in PLAIN], {"1M": 1e6, "1G": 1e9}),
        (["100.50", *PLAIN], {"250.00 CR": 250}),
        ([f"{i} Lakh" for i in PLAIN], {"1.2 Cr": 1.2e7}),
        ([f"5'{i}" for i in range(12)], {"6'": 72}),
        (PLAIN, {"<1e-3": 5e-4}),
        (["$10", "$20"], {"US$50": 50, "60 USD": 60}),
        (["€10,50", "€20"], {"EUR 50": 50, "1.200,- €": 1200}),
        (["0:59.5"], {"1:23.45": 83.45}),
    ],
)
def test_what_cells_are_read_as(others, read):
    assert_allclose(values([*others, *read], list(read)), list(read.values()), atol=1e-6)


@pytest.mark.parametrize(
    ("first", "step", "count", "form"),
    [
        ("2018-01-01", "MS", 48, "%d/%m/%Y"),
        ("2018-01-01", "MS", 48, "%m/%d/%Y"),
        ("2018-01-01", "QS", 16, "%d/%m/%y"),
        ("2018-01-01", "D", 400, "%y-%m-%d"),
        ("2018-01-01", "D", 400, "%d-%m-%y"),
        ("2018-01-01", "W-MON", 80, "%G-%V"),
        ("2018-01-01", "W-MON", 80, "%G%V"),
        ("2021-01-01", "MS", 12, "%d/%m/%Y"),
        ("2005-12-31", "YE", 17, "%d/%m/%y"),
        ("2025-03-15", "400D", 20, "%d-%b-%y"),
        ("2018-01-01", "MS", 30, "%m.%Y"),
        ("2018-01-01", "W-MON", 30, "KW %V %G"),
        ("2018-01-01 13:30:05", "7h", 90, "%Y%m%d %H%M%S"),
        ("2018-01-01 13:30:05", "7h", 90, "%d-%b-%y %I.%M.%S.%f %p"),
        ("1945-01-20", "400D", 50, "%m/%d/%y"),
        ("1932-01-20", "400D", 70, "%d-%b-%y"),
        ("1995-01-01", "MS", 150, "%b-%y"),
    ],
)
def test_dates_that_only_the_column_explains(first, step, count, form):
    dates = pd.date_range(first, periods=count + 3, freq=step)
    texts = dates.strftime(form)
    assert_allclose(values(texts[:count], texts), seconds(dates), atol=1)


@pytest.mark.parametrize(
    "text",
    [
        "Fri Jan 15 2021 09:00:00 GMT-0500 (Eastern Standard Time)",
        "2021-01-15 16:00:00 UTC+02:00",
        "2021-01-15 19:30 GMT+5:30",
        "2021-01-15 17:00 UTC+3",
        "2021-01-15 09:00:00-05",
        "Jan 15, 2021 9 AM EST",
        "2021-01-15T15:00:00+01:00[Europe/Paris]",
    ],
)
def test_zones(text):
    assert_allclose(
        values(TIMES.dt.tz_localize("UTC"), [text]), seconds(["2021-01-15 14:00"]), 1e-11
    )


def test_a_model_that_was_saved_without_a_century_has_a_fixed_one():
    encoder = TableEncoder().fit(frame(DAYS))
    state = encoder.__getstate__()
    state["_codings"][0]["style"] = {}
    encoder.__setstate__(state)
    later = (["12/25/75", "12/25/76"], ["2075-12-25", "1976-12-25"])
    assert_allclose(*(encoder.transform(frame(cells)) for cells in later))


@pytest.mark.parametrize(
    "cells",
    [
        np.random.default_rng(0).uniform(-74.02, -73.93, 100_000).astype(np.float32),
        1e9 + 1e-6 * np.arange(1000),
    ],
)
def test_close_values_that_span_a_range_are_no_constant(cells):
    exact = cells.astype(float) - float(cells[0])
    out = TableEncoder().fit_transform(cells[:, None])[:, 0]
    assert_allclose(out, (exact - exact.mean()) / exact.std(), atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda codes: pd.Series(codes, dtype="Int64"),
        lambda codes: pl.Series(codes, dtype=pl.Int64),
        pa.array,
        lambda codes: pl.Series(codes, dtype=getattr(pl, "Int128", pl.Int64)),
    ],
)
def test_long_integers(make):
    cells = make([2**60, 2**60 + 1, 2**60 + 2, None] * 5)
    encoder = TableEncoder().fit(frame(cells))
    assert encoder.column_to_kind_ == {"c": "category"}
    assert_array_equal(encoder.transform(frame(cells[:4])), np.eye(4)[[1, 2, 3, 0]])
    assert_allclose(values(make(list(range(12)))), range(12), atol=1e-9)


def test_words_that_recur_among_numbers_are_levels():
    cells = [*PLAIN, "ask us", "Ask us", "<1", "<1", "inf", "inf", "?"]
    encoder = TableEncoder().set_output(transform="pandas")
    out = encoder.fit_transform(frame(cells))
    assert list(out) == ["c", "c_missing", "c_<1", "c_askus", "c_inf"]
    assert out.iloc[-7:, 2:].to_numpy().tolist() == [
        *np.eye(3)[[1, 1, 0, 0, 2, 2]].tolist(),
        [0] * 3,
    ]
    for again in (TableEncoder(schema=encoder.schema_).fit(frame(cells)), encoder):
        assert_allclose(pickle.loads(pickle.dumps(again)).transform(frame(cells)), out)
    assert encoder.transform(frame([np.inf, 3.0]))["c_inf"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("counts", "levels"),
    [
        ({"London": 9, "london": 1, " LONDON": 8, "Rome": 1}, ["London", "Rome"]),
        ({"NY": 30, "ny": 1, "NY ": 9, "CA": 9}, ["CA", "NY"]),
        ({"Y": 5, "y": 4, "N": 5, "n": 4}, ["N", "Y"]),
        ({"<=50K": 2, "<=50K.": 1, ">50K": 1}, ["<=50K", ">50K"]),
        ({"a": 5, "A": 4, "b": 5, "B ": 1}, ["A", "B ", "a", "b"]),
        ({"AA": 81, "Aa": 18, "aa": 1}, ["AA", "Aa", "aa"]),
        ({"aB3x": 2, "Ab3X": 2, "kQ7z": 1}, ["Ab3X", "aB3x", "kQ7z"]),
        ({"AaBb": 2, "aabb": 2, "AaBB": 1}, ["AaBB", "AaBb", "aabb"]),
        ({"iPhone": 2, "iphone": 1, "iPad": 1}, ["iPad", "iPhone"]),
        ({"1.1": 9, "1.10": 1, "x": 1}, ["1.1", "1.10", "x"]),
    ],
)
def test_the_spellings_that_are_one_level(counts, levels):
    table = frame(np.repeat(list(counts), list(counts.values())))
    encoder = TableEncoder()
    out = encoder.fit_transform(table)
    assert encoder.schema_["columns"]["c"]["levels"] == levels
    assert_array_equal(encoder.transform(table), out)
    assert_array_equal(TableEncoder(schema=encoder.schema_).fit_transform(table), out)


KINDS = {
    "numbers": [AMOUNTS, *(AMOUNTS.map(NUMBERS[name]) for name in ("dollars", "german"))],
    "marks": [["1,234", "1.234", "12,50", "7.5", "900,000", "€5", "45%", "3k", "5 m", "<2"] * 2],
    "dates": [DAYS[:40].dt.strftime(form) for form in (*DATES, "%b-%y", "%y-%m-%d", "%G-%V")],
    "clocks": [SPANS.astype(str), ["1:02:03", "59:30", "3:45"], ["10:30", "0:10:00"]],
    "levels": [["a", "A", "01", "1", None, "?", "Ely", "ely "], [*PLAIN, "ask", "ask", "inf"]],
}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_is_encoded_as_each_of_its_rows_alone(kind, seed):
    warnings.simplefilter("ignore", UserWarning)
    random = np.random.default_rng(seed)
    columns = [[None if c is None else str(c) for c in cells] for cells in KINDS[kind]]
    encoder = TableEncoder().fit(frame(columns[random.integers(len(columns))]))
    pool = np.array(
        [*itertools.chain(*columns), *KINDS["marks"][0], *KINDS["clocks"][1]], dtype=object
    )
    cells = random.choice(pool, 24).tolist()
    make = [pd.Series, lambda c: pl.Series(c, dtype=pl.String), lambda c: pa.array(c, pa.string())]
    alone = [encoder.transform(frame(make[seed % 3]([cell])))[0] for cell in cells]
    assert_allclose(encoder.transform(frame(make[seed % 3](cells))), alone, rtol=1e-12)
