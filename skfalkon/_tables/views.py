"""What the rest of the package may ask of a fitted `TableEncoder`."""

from collections.abc import Iterator, Sequence
from itertools import compress
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._compat import count_rows
from .._data import PackedRows
from .columns import Column, as_later_frame, labels_of, part_of
from .encoder import TableEncoder
from .kinds import Coding, Quantity, SparseMatrix
from .outputs import Output
from .pairs import PairCoding
from .reading.levels import level_of

# Rows are predicted in blocks of about this many encoded values, but of no fewer rows than this.
_BLOCK_VALUES, _FEWEST_BLOCK_ROWS = 2**22, 4096


def blocks_of(encoder: TableEncoder, X: Any) -> Iterator[Any]:
    """X in blocks of rows whose outputs are of a bounded size."""
    frame = sp.csr_array(X) if sp.issparse(X) else as_later_frame(X)
    size = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // len(encoder.output_to_input_))
    if not hasattr(frame, "__len__") or (n_rows := count_rows(frame)) <= size:
        yield frame
        return
    for first in range(0, n_rows, size):
        yield part_of(frame, slice(first, first + size))


def encoded_blocks(encoder: TableEncoder, X: Any) -> Iterator[np.ndarray]:
    """`transform` of a block of rows at a time, since the outputs can be far larger than X."""
    return map(encoder.transform, blocks_of(encoder, X))


def check_columns(encoder: TableEncoder, header: Any) -> None:
    """Refuse a frame or an array without rows, if `transform` would refuse its columns."""
    row = np.full((1, header.shape[1]), np.nan)
    encoder._later_table(pd.DataFrame(row, columns=header.columns) if labels_of(header) else row)


def fit_packed(encoder: TableEncoder, X: Any, y: Any, most_bytes: float) -> PackedRows:
    """`fit_transform`, into rows that take no more than so many bytes of memory for numbers."""
    table, fitted, crossed = encoder._fit(X, y)
    layout, read = encoder._layout, [each.rows for each in fitted]
    out = PackedRows.empty(table.n_rows, layout.flags, most_bytes)
    for rows in out.blocks():
        out[rows] = layout.cross_fitted(table.columns, read, crossed, rows)
    return out


def packed(encoder: TableEncoder, X: Any, most_bytes: float) -> PackedRows:
    """The same for `transform`."""
    out = PackedRows.empty(count_rows(X), encoder._layout.flags, most_bytes)
    frame = sp.csr_array(X) if sp.issparse(X) else as_later_frame(X)
    for rows in out.blocks():
        out[rows] = encoder.transform(part_of(frame, rows))
    return out


def outputs_of(encoder: TableEncoder) -> list[Output]:
    """What each output column is, and what it is made of."""
    return encoder._layout.outputs(list(encoder.column_to_kind_), encoder.column_to_kind_)


def codings_of(encoder: TableEncoder) -> tuple[Sequence[Coding], Sequence[PairCoding]]:
    """The fitted state of each input column and of each pair, for code that exports it."""
    return encoder._layout.codings, encoder._layout.pairs


def positions_of(encoder: TableEncoder) -> Sequence[int]:
    """Where in X each source is. A sparse matrix has one more source, which is all of it."""
    return encoder.schema_.get("sparse", range(encoder.n_features_in_))  # type: ignore[no-any-return]


def output_groups(encoder: TableEncoder) -> tuple[np.ndarray, sp.csr_array]:
    """Masks of the outputs that change together, and for each the shares of X's columns in it."""
    layout, outputs, places = encoder._layout, outputs_of(encoder), positions_of(encoder)
    masks = np.zeros((len(layout.codings) + (layout.score is not None), len(outputs)), dtype=bool)
    for place, output in enumerate(outputs):
        masks[[-1] if output.kind == "score" else list(output.sources), place] = True
    shares = [sp.eye_array(encoder.n_features_in_, format="csr")[list(places)]]
    if isinstance(whole := layout.codings[-1], SparseMatrix):
        shares.append(sp.csr_array(whole.shares()[None]))
    elif "sparse" in encoder.schema_:
        masks = masks[:-1]
    if layout.score is not None:
        shares.append(sp.csr_array(layout.score.shares[None]))
    return masks, sp.vstack(shares, "csr")


def _shown(coding: Coding, column: Column, read: Any) -> np.ndarray:
    """The cells as the numbers that were read, or as text, which is all that shap can draw."""
    if sp.issparse(matrix := cast(Any, column.values)):
        return np.diff(matrix.indptr).astype(np.float64)
    if isinstance(coding, Quantity):
        numbers = np.asarray(read[:, 0] if coding.words else read, np.float64)
        if coding.kind != "date":
            return numbers
        zone: Any = "naive" if coding.style.get("zone", "none") == "none" else "UTC"
        return np.datetime_as_string(numbers.round().astype("M8[s]"), "auto", zone).astype(object)
    column = column.distinct()
    if coding.kind == "constant" and all(isinstance(cell, Real) for cell in column.values):
        return column.by_row(column.values.astype(np.float64))
    return column.by_row(np.array([level_of(cell) or "missing" for cell in column.values], object))


class Separable:
    """Encoded rows in a form in which one input column can be taken from another row.

    The output of a pair and the table's score are made of several inputs. So they are left at
    zero, and the levels of the paired columns and what each column adds to the score follow.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self._encoder, self._pairs = encoder, encoder._layout.pairs
        self._linear, outputs = encoder._layout.score, outputs_of(encoder)
        self._paired = sorted({j for pair in self._pairs for j in (pair.first, pair.second)})
        self._of_pairs = [place for place, each in enumerate(outputs) if len(each.sources) > 1]
        self._of_score = [place for place, each in enumerate(outputs) if each.kind == "score"]
        self.n_inputs, self.n_outputs = len(encoder.column_to_kind_), len(outputs)
        own = [output.sources[0] for output in outputs]
        added = np.arange(self.n_inputs).repeat(len(self._of_score))
        #: For each column of such a row, the input that it goes with.
        self.sources = np.r_[own, self._paired, added].astype(np.intp)

    def _rows(self, encoded: np.ndarray, levels: list[np.ndarray], added: np.ndarray) -> np.ndarray:
        rows = np.column_stack([encoded, *levels, added.reshape(len(encoded), -1)])
        rows[:, self._of_pairs + self._of_score] = 0  # So that equal cells have equal columns.
        return rows

    def blocks(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For a block of X at a time, its cells to show, its `transform`, and its rows."""
        layout = self._encoder._layout
        for block in blocks_of(self._encoder, X):
            columns, read, n_rows = self._encoder._read(block)
            encoded, added = layout.write(columns, read, n_rows), np.empty((n_rows, 0))
            if self._linear is not None:
                added = self._linear.by_column(layout.codings, read, n_rows)
            cells = np.column_stack(list(map(_shown, layout.codings, columns, read)))
            yield cells, encoded, self._rows(encoded, [read[j] for j in self._paired], added)

    def of_encoded(self, encoded: np.ndarray) -> np.ndarray:
        """For rows whose cells are lost. They count as having unseen pairs, and a usual score."""
        added = np.zeros((len(encoded), self.n_inputs * len(self._of_score)))
        return self._rows(encoded, [np.full(len(encoded), -1)] * len(self._paired), added)

    def inputs_behind(self, outputs: np.ndarray) -> np.ndarray:
        """The mask of the inputs that any of the marked outputs is made of."""
        behind = np.full(self.n_inputs, outputs[self._of_score].any())
        for output in compress(outputs_of(self._encoder), outputs):
            behind[list(output.sources)] = True
        return behind

    def encoded(self, rows: np.ndarray) -> np.ndarray:
        """What `transform` gives for the cells that the rows now have."""
        out, levels, added = np.hsplit(rows, np.cumsum([self.n_outputs, len(self._paired)]))
        out = out.copy() if self._pairs or self._linear else out
        if self._pairs:
            read: Any = dict(zip(self._paired, levels.T.astype(np.int32), strict=True))
            out[:, self._of_pairs] = np.hstack([pair(read) for pair in self._pairs])
        if self._linear is not None:
            total = added.reshape(len(rows), self.n_inputs, -1).sum(axis=1)
            out[:, self._of_score] = total + self._linear.intercept
        return out
