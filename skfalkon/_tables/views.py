"""What the rest of the package may ask of a fitted `TableEncoder`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._compat import count_rows
from .columns import as_later_frame, part_of
from .encoder import TableEncoder
from .kinds import Coding, SparseMatrix
from .outputs import Output
from .pairs import PairCoding

# Rows are predicted in blocks of about this many encoded values, but of no fewer rows than this.
_BLOCK_VALUES, _FEWEST_BLOCK_ROWS = 2**22, 4096


def encoded_blocks(encoder: TableEncoder, X: Any) -> Iterator[np.ndarray]:
    """`transform` of a block of rows at a time, since the outputs can be far larger than X."""
    frame = sp.csr_array(X) if sp.issparse(X) else as_later_frame(X)
    size = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // len(encoder.output_to_input_))
    if not hasattr(frame, "__len__") or (n_rows := count_rows(frame)) <= size:
        yield encoder.transform(frame)
        return
    for first in range(0, n_rows, size):
        yield encoder.transform(part_of(frame, slice(first, first + size)))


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
