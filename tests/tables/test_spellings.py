"""Every spelling and type of a column gives what the clean column gives, or a warning."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skfalkon import TableEncoder

RANDOM = np.random.default_rng(0)
AMOUNTS = pd.Series(RANDOM.normal(0, 30_000, 60).round(2))
DAYS = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RANDOM.integers(900, size=250), "D"))
TIMES = DAYS + pd.to_timedelta(RANDOM.integers(24 * 60, size=250), "min")
SPANS = (TIMES - DAYS)[:60]


def frame(cells):
    if isinstance(cells, pl.Series):
        return pl.DataFrame({"c": cells})
    return pa.table({"c": cells}) if isinstance(cells, pa.Array) else pd.DataFrame({"c": cells})


def assert_read_alike(clean, spelled, kind, by_itself=True):
    """At fit, a row at a time, and after a fit on the other if a cell can be read `by_itself`."""
    encoders = [TableEncoder().fit(frame(cells)) for cells in (clean, spelled)]
    expected = encoders[0].transform(frame(clean))
    for encoder in encoders:
        assert encoder.column_to_kind_ == {"c": kind}
        for cells in (clean, spelled):
            if by_itself or encoder is encoders[1] or cells is clean:
                assert_allclose(encoder.transform(frame(cells)), expected, atol=1e-9)
            else:
                with pytest.warns(UserWarning, match="ambiguous"):
                    encoder.transform(frame(cells))
    for i in range(4):
        row = frame(spelled[i : i + 1])
        assert_allclose(encoders[1].transform(row), expected[i : i + 1], atol=1e-9)


def swapped(text, thousands):
    return text.translate(str.maketrans({",": thousands, ".": ","}))


NUMBERS = {
    "plain": str,
    "padded": " {} ".format,
    "signed": "{:+}".format,
    "exponent": "{:.9E}".format,
    "dollars": "${:,.2f}".format,
    "sign first": lambda x: f"{'-' * (x < 0)}£{abs(x):,.2f}",
    "accountant": lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
    "sign last": lambda x: f"{-x}-" if x < 0 else str(x),
    "typeset minus": lambda x: str(x).replace("-", "−"),
    "decimal comma": lambda x: swapped(str(x), ""),
    "german": lambda x: swapped(f"{x:,.2f} €", "."),
    "french": lambda x: swapped(f"{x:,.2f}", "\u202f"),
    "swiss": lambda x: f"CHF {x:,.2f}".replace(",", "’"),
    "bytes": lambda x: str(x).encode(),
    "decimal": lambda x: Decimal(str(x)),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers(name):
    assert_read_alike(AMOUNTS, AMOUNTS.map(NUMBERS[name]), "number")


@pytest.mark.parametrize(
    "spelling", ["{}%", "{} %", "{} km/h", "{}kg", "{} m²", "{}°C", "{} sq ft", "{} €/m²"]
)
def test_numbers_with_a_unit(spelling):
    actual = TableEncoder().fit_transform(frame(AMOUNTS.map(spelling.format)))
    assert_allclose(actual, TableEncoder().fit_transform(frame(AMOUNTS)))


@pytest.mark.parametrize("gap", ["?", "", " ", "-", "N/A", "n.a.", "NULL", "#DIV/0!", None, pd.NA])
@pytest.mark.parametrize(
    ("clean", "kind"), [(AMOUNTS, "number"), (DAYS[:60], "date"), (SPANS, "duration")]
)
def test_gaps(clean, kind, gap):
    spelled = clean.astype(str).astype(object)
    spelled[2] = gap
    assert_read_alike(clean.mask(clean.index == 2), spelled, kind)


@pytest.mark.parametrize("words", [("True", "False"), ("TRUE", "false"), ("yes", "No"), ("1", "0")])
def test_booleans(words):
    encoder = TableEncoder().fit(frame([True, False]))
    assert encoder.transform(frame(words)).tolist() == [[1], [-1]]


DATES = (
    *(
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y年%m月%d日",
        "%Y.%m.%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y",
    ),
    *("%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y"),
    *("%b %d '%y", "%Y-%b-%d", "%G-W%V-%u", "%d. %B %Y"),
)
DATES_AND_TIMES = (
    *("%d/%b/%Y:%H:%M:%S +0000", "%H:%M %d.%m.%Y"),
    *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%dT%H%M%S"),
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"),
    *("%B %d, %Y at %I:%M%p", "%d%b%Y:%H:%M:%S", "%Y-%m-%d, %H:%M", "%a %b %d %H:%M:%S UTC %Y"),
)


@pytest.mark.parametrize("spelling", DATES + DATES_AND_TIMES)
def test_dates_as_text(spelling):
    clean = DAYS if spelling in DATES else TIMES
    day_first = spelling.startswith(("%d/%m", "%d-%m"))
    assert_read_alike(clean, clean.dt.strftime(spelling), "date", by_itself=not day_first)


MONTHS, IN_PARIS = DAYS.dt.to_period("M"), TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
WEEKS, GERMAN = DAYS.dt.to_period("W"), {"March": "März", "May": "Mai", "October": "Okt."}
TYPES = {
    "dates": (DAYS, DAYS.dt.date),
    "integers": (DAYS, DAYS.dt.strftime("%Y%m%d").astype(int)),
    "arrow dates": (DAYS, DAYS.dt.date.astype("date32[pyarrow]")),
    "polars dates": (DAYS, pl.Series(DAYS.dt.date.tolist())),
    "periods": (MONTHS.dt.start_time, MONTHS),
    "months": (MONTHS.dt.start_time, MONTHS.astype(str)),
    "month names": (MONTHS.dt.start_time, DAYS.dt.strftime("%b %Y")),
    "quarters": (DAYS.dt.to_period("Q"), DAYS.dt.to_period("Q").astype(str)),
    "quarters first": (DAYS.dt.to_period("Q"), DAYS.dt.to_period("Q").dt.strftime("Q%q %Y")),
    **{
        form: (MONTHS, DAYS.dt.strftime(form))
        for form in ("%b-%y", "%B %y", "%b'%y", "%b%y", "%y-%b", "%Y%m", "%YM%m", "%m/%Y", "%m/%y")
    },
    "first of the month": (MONTHS, DAYS.dt.strftime("%m/01/%Y")),
    "integer months": (MONTHS, DAYS.dt.strftime("%Y%m").astype(int)),
    **{form: (WEEKS, DAYS.dt.strftime(form)) for form in ("%G-W%V", "%GW%V", "Week %V, %G")},
    "weeks": (WEEKS, WEEKS.astype(str)),
    "short quarters": (DAYS.dt.to_period("Q"), DAYS.dt.to_period("Q").dt.strftime("Q%q-%y")),
    "german": (DAYS, DAYS.dt.strftime("%d. %B %Y").replace(GERMAN, regex=True)),
    "seconds": (TIMES, TIMES.astype("datetime64[s]")),
    "objects": (TIMES, pd.Series([time.to_pydatetime() for time in TIMES], dtype=object)),
    "zone": (TIMES.dt.tz_localize("UTC"), IN_PARIS),
    "offsets": (IN_PARIS, IN_PARIS.astype(str)),
    "polars zone": (IN_PARIS, pl.from_pandas(IN_PARIS)),
    "arrow zone": (IN_PARIS, pa.array(IN_PARIS)),
    "pandas' arrow zone": (IN_PARIS, IN_PARIS.astype("timestamp[us, Asia/Tokyo][pyarrow]")),
}


@pytest.mark.parametrize("name", TYPES)
def test_types_of_date(name):
    assert_read_alike(*TYPES[name], "date")


DURATIONS = {
    "pandas' text": SPANS.astype(str),
    "python's text": [str(span.to_pytimedelta()) for span in SPANS],
    "iso": SPANS.map(pd.Timedelta.isoformat),
    "units": [f"{span.seconds // 3600}h {span.seconds // 60 % 60}m" for span in SPANS],
    "minutes": [f"{span.seconds // 60} mins" for span in SPANS],
    "clock": TIMES[:60].dt.strftime("%H:%M"),
    "clock of 12 hours": TIMES[:60].dt.strftime("%I:%M %p"),
    "times of day": TIMES[:60].dt.time,
    "polars times": pl.Series(TIMES[:60].dt.time.tolist()),
    "arrow times": TIMES[:60].dt.time.astype("time64[us][pyarrow]"),
    "arrow's fine times": pa.array(SPANS.to_numpy("m8[ns]").astype(np.int64), pa.time64("ns")),
    "pandas' fine times": TIMES[:60].dt.time.astype("time64[ns][pyarrow]"),
    "polars": pl.from_pandas(SPANS),
    "arrow": SPANS.astype("duration[s][pyarrow]"),
}


@pytest.mark.parametrize("name", DURATIONS)
def test_durations(name):
    assert_read_alike(SPANS, DURATIONS[name], "duration")


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["01", "02", "2A"], pd.read_csv(io.StringIO("c\n01\n02")).c),
        (["01", "02", "03"], [1.0, 2.0]),
        (["1.50", "2.0", "big"], [1.5, 2]),
        (["TRUE", "FALSE", "maybe"], [True, False]),
        (["Male", "Female"], [" Male", "female\xa0"]),
        (["New York", "Zürich"], ["NEW  YORK", "Zu\u0308rich"]),
        (["a", "A"], ["a ", "A"]),
        (["<=50K", ">50K"], ["<=50K.", ">50K."]),
        (["None", "Brick"], [None, b"Brick"]),
        ([None, "Brick"], ["?", "Brick"]),
        (pd.Categorical([1, 2, 3]), ["01", " 2"]),
        (pd.Categorical(DAYS[:3]), DAYS[:2].astype(str)),
        (pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"])), pd.Categorical(["b", "a"])),
    ],
)
@pytest.mark.parametrize("repeats", [1, 10])
def test_levels_are_found_again(fitted, later, repeats):
    encoder = TableEncoder()
    expected = encoder.fit_transform(frame(fitted))[:2]
    assert encoder.column_to_kind_ == {"c": "category"}
    assert expected.sum() == 2 and (expected[0] != expected[1]).any()
    actual = encoder.transform(pd.concat([frame(later)] * repeats))
    assert_array_equal(actual, np.tile(expected, (repeats, 1)))


@pytest.mark.parametrize(
    "cells",
    [
        ["21", "26", "31", "50plus"],
        ["1st", "2nd", "3rd"],
        ["1-3", "4-8", "9-12"],
        ["Jan", "Feb", "March"],
        ["1.2.0", "1.3.1", "2.0.0"],
        [f"c{i}" for i in range(30)],
        [*(f"{i:02}" for i in range(1, 96)), "2A", "2B"],
        [f"{i:05}" for i in range(9990, 10020)],
        ["<=50K", ">50K"],
        ["5K", "10K"],
        ["SET01", "SET02", "SET03"],
        ["2T", "3T", "3M", "24M"],
        [f"{year}-{year % 100 + 1}" for year in range(2015, 2022)],
        [f"{day:02}-{month}" for day in range(1, 29) for month in ("Jan", "Feb")],
        ["1/2", "3/4"],
        [f"{day:02}-{month}" for day in range(1, 32) for month in ("Jan", "Mar")],
        [f"Market {i}" for i in range(10, 25)],
    ],
)
def test_labels_that_look_a_little_like_numbers(cells):
    assert TableEncoder().fit(frame(cells * 3)).column_to_kind_ == {"c": "category"}


TEXTS = AMOUNTS.astype(str).tolist()


@pytest.mark.parametrize(
    ("cells", "message", "read_as"),
    [
        (["1,234", "5,678", "12"], "ambiguous.*'5,678'.*thousands=", [1234, 5678, 12]),
        (["1.234", "5.678", "12"], "ambiguous.*decimal=", [1.234, 5.678, 12]),
        (["1,234", "5,5", "6.5"], "ambiguous", [1234, 5.5, 6.5]),
        ([*TEXTS, "ask us"], "'ask us' cannot be read", [*AMOUNTS, None]),
        ([*(f"{t} kg" for t in TEXTS), "5 l"], "'5 l' cannot be read", [*AMOUNTS, None]),
        ([*(f"${t}" for t in TEXTS), "€5"], "'€5' cannot be read", [*AMOUNTS, None]),
        ([1, 2, np.inf], "infinite", [1, 2, None]),
        (["03/04/2021", "05/01/2021"], "ambiguous.*month", ["2021-03-04", "2021-05-01"]),
        (["03.04.2021", "05.01.2021"], "ambiguous.*day", ["2021-04-03", "2021-01-05"]),
        (["21-03-04", "21-05-30"], "ambiguous.*year", ["2021-03-04", "2021-05-30"]),
        (["13/01/21", "01/13/21", "02/03/21"], "ambiguous", [*["2021-01-13"] * 2, "2021-02-03"]),
        ([*DAYS[:20].astype(str), "2021-02-30"], "'2021-02-30' cannot", [*DAYS[:20], None]),
        (["0:02:03", "59:30"], "ambiguous", ["0:02:03", "0:59:30"]),
    ],
)
def test_what_is_doubtful_at_fit(cells, message, read_as):
    with pytest.warns(UserWarning, match=f"Column 'c' .*{message}"):
        actual = TableEncoder().fit_transform(frame(cells))
    assert_allclose(actual, TableEncoder().fit_transform(frame(read_as)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"user {i}" for i in range(50)], "identifier"),
        ([f"{i} {'kg' if i % 2 else 'l'}" for i in range(40)] * 2, "mixes numbers"),
        (DAYS.dt.strftime("%d maaliskuuta %Y"), "holds dates as text.*to_datetime"),
        ([[1], [1, 2], None], "lists"),
        (pl.Series([{"a": 1, "b": 2}, {"a": 2, "b": 2}]), "nested"),
    ],
)
def test_categories_that_may_be_something_else(cells, message):
    with pytest.warns(UserWarning, match=f"Column 'c' .*{message}"):
        assert TableEncoder().fit(frame(cells)).column_to_kind_ == {"c": "category"}


def test_a_file_that_was_read_with_the_wrong_separator():
    with pytest.warns(UserWarning, match="sep=';'"):
        TableEncoder().fit(pd.read_csv(io.StringIO("a;b;c\n1;2;x\n3;4;y")))


def test_integer_identifiers_are_told_by_their_name():
    table = pd.DataFrame({"PassengerId": range(30), "paid": range(30), "shop_id": [1, 2] * 15})
    with pytest.warns(UserWarning, match="'PassengerId' looks like an identifier"):
        TableEncoder().fit(table)


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        (AMOUNTS, ["ten", "3"], "'ten' cannot be read"),
        (AMOUNTS, DAYS[:5], "cannot be read"),
        (AMOUNTS, ["?"] * 9 + [1], "missing in 9 of 10 rows"),
        (["Male", "Female"], [None] * 10, "missing in 10 of 10 rows"),
        (AMOUNTS, ["1,234"], "ambiguous"),
        (AMOUNTS / 1e5, ["45%"], "'45%' cannot be read"),
        (["45%", "50%"], [0.45], "bare numbers"),
        (DAYS, pd.concat([DAYS.astype(str)[:10], pd.Series([44259])]), "'44259' cannot be read"),
        (DAYS, SPANS[:5], "cannot be read"),
        (DAYS, ["03/04/2021"], "ambiguous"),
        (IN_PARIS, TIMES, "time zone"),
        (SPANS, [90], "'90' cannot be read"),
        (SPANS, [datetime.date(2021, 3, 4)], "cannot be read"),
        (["Male", "Female"], ["M", "F", "Male"], "did not see in 2 of 3 values: 'M', 'F'"),
        (["1", "01", "x"], [1], "any of several levels"),
        (["ab", "AB"], ["Ab"], "any of several levels"),
    ],
)
def test_what_is_doubtful_later(fitted, later, message):
    encoder = TableEncoder().fit(frame(fitted))
    with pytest.warns(UserWarning, match=f"Column 'c' .*{message}"):
        assert np.isfinite(encoder.transform(frame(later))).all()


@pytest.mark.parametrize(
    ("fitted", "later", "meant"),
    [
        (["12,5", "7"], "1,234", 1.234),
        (["12,5", "7"], "1.234", 1234),
        (["1,234.5", "7"], "1,234", 1234),
        (["$1,234", "$7"], "$2,345", 2345),
        (["25/12/2020", "01/02/2021"], "03/04/2021", "2021-04-03"),
        (["12/25/2020", "01/02/2021"], "03/04/2021", "2021-03-04"),
        (["12/25/2020", "01/02/2021"], "13/04/2021", "2021-04-13"),
    ],
)
def test_the_fit_settles_how_later_cells_are_read(fitted, later, meant):
    encoder = TableEncoder().fit(frame(fitted))
    assert_allclose(encoder.transform(frame([later])), encoder.transform(frame([meant])))


def test_one_unseen_level_among_many_rare_ones_is_no_surprise():
    encoder = TableEncoder().fit(frame([f"c{i}" for i in RANDOM.integers(300, size=400)]))
    assert not encoder.transform(frame(["new"]))[:, :-1].any()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("cells", [[{"a": 1}, {"a": 2}], [[1, 2], [3, 4]]])
def test_nested_cells_are_the_same_levels_in_a_short_table(make, cells):
    encoder = TableEncoder()
    with pytest.warns(UserWarning, match="nested"):
        whole = encoder.fit_transform(make({"c": cells * 10}))
    assert (whole[0] != whole[1]).any()
    assert_array_equal(encoder.transform(make({"c": cells})), whole[:2])
