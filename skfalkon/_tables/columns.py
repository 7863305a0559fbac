"""Takes a frame or an array apart into columns of one form, whatever library made it."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import check_array

# pandas takes longer to hand out its columns one by one than to read this many rows whole.
_FEW_ROWS = 8
# So many columns of a sparse matrix are made dense, if this share of their rows is not zero.
_MOST_FULL, _LEAST_FULL = 100, 0.1


class Column(NamedTuple):
    """The cells of a column.

    `values` holds NumPy's numbers or times, or else Python objects. Objects are slow to read,
    so each is usually listed once, and `codes` says which of them each row has.
    """

    name: str
    values: np.ndarray
    codes: np.ndarray | None = None
    #: Whether its type says that it holds categories.
    declared: bool = False
    #: The zone that NumPy's times came in: "none", "utc" or "other". They are given in UTC.
    zone: str = "none"
    #: Whether the user has named it as free text.
    is_text: bool = False

    def by_row(self, results: np.ndarray) -> np.ndarray:
        """From a result for each of `values`, that of each row."""
        return results if self.codes is None else results[self.codes]

    def counts(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of rows that have each of `values`."""
        return np.bincount(self.by_row(np.arange(n := len(self.values))) % n, weights, n)

    def distinct(self) -> "Column":
        """The same column, as objects that are listed once."""
        if self.codes is not None or self.values.dtype.kind == "O":
            return self
        return _listed_once(self.name, self.values, self.declared)

    def warn(self, problem: str) -> None:
        warnings.warn(f"Column {self.name!r} {problem}", stacklevel=2)

    def check_new_gaps(self, gaps: np.ndarray) -> None:
        """Warn if most rows have a gap, in a column where the model has never met one."""
        if len(gaps) > _FEW_ROWS and 2 * np.count_nonzero(gaps) > len(gaps):
            self.warn(
                f"is missing in {np.count_nonzero(gaps)} of {len(gaps)} rows, but never was at "
                "fit, so the model can only guess. Fill it in, or fit without it."
            )


class Table(NamedTuple):
    columns: list[Column]
    n_rows: int
    #: The columns' own labels, if it is a frame.
    labels: list[Any] | None


def as_frame(X: Any) -> Any:
    """pandas' frame or narwhals', if X is a frame; otherwise X. It must have cells to read."""
    if isinstance(X, Mapping) and not sp.issparse(X):
        X = pd.DataFrame(X if all(map(pd.api.types.is_list_like, X.values())) else [X])
    elif isinstance(X, list) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(X)
    frame = X if isinstance(X, pd.DataFrame) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call its collect() or compute() first.")
    if isinstance(frame, nw.DataFrame) and nw.get_level(frame) != "full":
        raise TypeError(
            f"X is a {type(X).__name__}, whose cells cannot be read. Convert it to a pandas or "
            "polars frame, or to a pyarrow.Table."
        )
    return frame


def as_later_frame(X: Any) -> Any:
    """`as_frame` of rows to transform. A Series is then one row, with the headers as its index."""
    if isinstance(X, pd.Series):
        return pd.DataFrame(X.to_numpy(dtype=object)[None], [X.name], X.index, dtype=object)
    return as_frame(X)


def labels_of(frame: Any) -> list[Any] | None:
    """The headers of what `as_frame` gave, if it is a frame."""
    if isinstance(frame, pd.DataFrame):
        return frame.columns.tolist()  # type: ignore[no-any-return]
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def part_of(frame: Any, rows: slice, columns: slice | list[int] = slice(None)) -> Any:
    """Some of what `as_frame` gave. Only a frame has columns to choose."""
    if isinstance(frame, pd.DataFrame):
        return frame.iloc[rows, columns]
    return frame[rows, columns] if isinstance(frame, nw.DataFrame) else frame[rows]


def read_table(X: Any, types_matter: bool = True) -> Table:
    """Split X. Once the kinds are decided, only the cells matter, and not the columns' types."""
    frame = as_frame(X)
    if (labels := labels_of(frame)) is None:
        array = _as_array(X)
        columns = [column_of(f"x{i}", values) for i, values in enumerate(array.T)]
        return Table(columns, len(array), None)
    if 0 in frame.shape:
        raise ValueError(f"X has the shape {frame.shape}. Give at least one row and one column.")
    names = _names(labels)
    if len(frame) <= _FEW_ROWS and not types_matter:
        columns = list(map(Column, names, _cells(frame).T))
    elif isinstance(frame, pd.DataFrame):
        columns = list(map(_from_pandas, names, (series for _, series in frame.items())))
    else:
        columns = list(map(_from_narwhals, names, frame.iter_columns()))
    return Table(columns, len(frame), labels)


def fullest_columns(matrix: Any) -> list[int]:
    """The columns of a sparse matrix that are full enough to be read as numbers too."""
    counts = np.bincount(sp.csr_array(matrix).indices, minlength=matrix.shape[1])
    fullest = np.argsort(-counts, kind="stable")[:_MOST_FULL]
    return sorted(fullest[counts[fullest] >= _LEAST_FULL * matrix.shape[0]].tolist())


def sparse_table(matrix: Any, full: list[int]) -> Table:
    """A column of numbers for each of the `full` ones, and last the whole matrix as one."""
    matrix = sp.csr_array(matrix)
    columns = list(map(column_of, map("x{}".format, full), matrix[:, full].toarray().T))
    return Table([*columns, Column("sparse", matrix)], matrix.shape[0], None)


def check_separator(columns: Sequence[Column]) -> None:
    """Warn of a file that was not split into its columns."""
    if len(columns) == 1 and (found := re.search(r"([;\t|,]).+\1", columns[0].name)):
        columns[0].warn(
            f"is the only one, and seems to be several. Read the file with sep={found[1]!r}."
        )


def _names(labels: Sequence[Any]) -> list[str]:
    if not any(isinstance(label, str) for label in labels):
        return [f"x{i}" for i in range(len(labels))]
    if len(set(names := list(map(str, labels)))) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"X has several columns named {repeated}. Rename or drop the extra ones.")
    return names


def _cells(frame: Any) -> np.ndarray:
    if not isinstance(frame, pd.DataFrame):
        return np.array([np.fromiter(row, dtype=object) for row in frame.rows()])
    return np.asarray(frame.to_numpy(dtype=object))


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple):  # NumPy would make text of the numbers beside any text.
        X = np.array(X, dtype=object)
    array = np.asarray(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))
    if np.ma.is_masked(X):
        array = array.astype(object if array.dtype.kind not in "fmM" else array.dtype)
        array[X.mask] = None
    return array


def _listed_once(name: str, values: Any, declared: bool = False) -> Column:
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # Such cells cannot be hashed.
        texts = [cell if pd.api.types.is_scalar(cell) else str(cell) for cell in values]
        column = _listed_once(name, np.array(texts, dtype=object), declared=True)
        column.warn(
            "holds lists or other nested values, each of which was read as one level of a "
            "category. Give each part a column of its own, or drop it."
        )
        return column
    cells = pd.Index(distinct, distinct.dtype, tupleize_cols=False).tolist()
    if (codes < 0).any():
        cells.append(None)  # A missing cell has the code -1, which is the last place.
    return Column(name, np.fromiter(cells, dtype=object), codes, declared)


def column_of(name: str, values: np.ndarray, declared: bool = False) -> Column:
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported, in the column {name!r}. Give its real and imaginary "
            "parts a column each."
        )
    if values.dtype.kind in "biufmM":
        return Column(name, values, declared=declared)
    return _listed_once(name, values.astype(object, copy=False), declared)


def _loses_digits(integers: Any, has_gaps: bool) -> bool:
    """Whether the floats that gaps make of these integers would round them."""
    ends = (integers.min(), integers.max()) if has_gaps else ()
    return any(abs(int(end)) > 2**53 for end in ends if not pd.isna(end))


def _from_pandas(name: str, series: pd.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype | pd.SparseDtype):
        return column_of(name, np.asarray(series))
    if dtype.kind == "f" or (dtype.kind in "iu" and not _loses_digits(series, series.hasnans)):
        missing = {"dtype": np.float64, "na_value": np.nan} if series.hasnans else {}
        return Column(name, series.to_numpy(**missing))
    if dtype.kind == "M":
        times = pd.DatetimeIndex(series)
        in_utc = times if times.tz is None else times.tz_convert(None)
        return Column(name, in_utc.to_numpy(), zone=_zone(times.tz))
    if dtype.kind == "m":
        return Column(name, pd.TimedeltaIndex(series).to_numpy())
    return _listed_once(name, series, str(dtype).startswith(("category", "dictionary")))


def _from_narwhals(name: str, series: Any) -> Column:
    dtype, declared = series.dtype, series.dtype in (nw.Categorical, nw.Enum)
    too_long = dtype in (nw.Int128, nw.UInt128) or (
        dtype.is_integer() and _loses_digits(series, series.null_count())
    )
    if dtype.is_nested() or too_long:  # As Python's objects, which is how single rows give them.
        return _listed_once(name, np.fromiter(series.to_list(), dtype=object))
    series = series.cast(nw.String) if declared or dtype == nw.Time else series
    column = column_of(name, series.to_numpy(), declared)
    return column._replace(zone=_zone(getattr(dtype, "time_zone", None)))


def _zone(zone: Any) -> str:
    return "none" if zone is None else "utc" if str(zone) == "UTC" else "other"
