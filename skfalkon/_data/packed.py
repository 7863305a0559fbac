"""Rows whose columns of zeros and ones take a bit for each value, and not eight bytes."""

import math
import tempfile
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._runtime import row_slices

_BLOCK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class PackedRows:
    """It looks like an array of float64, and indexing unpacks only the rows asked for.

    `bits` has a bit for every column. The columns at `places` are in `numbers` instead.
    """

    numbers: np.ndarray
    bits: np.ndarray
    places: np.ndarray
    n_columns: int

    ndim: ClassVar[int] = 2
    dtype: ClassVar[np.dtype] = np.dtype(np.float64)

    @classmethod
    def empty(cls, n_rows: int, is_flag: np.ndarray, most_bytes: float = math.inf) -> "PackedRows":
        """Numbers that would take more than `most_bytes` lie in a temporary file without a name."""
        shape = n_rows, len(places := np.flatnonzero(~is_flag))
        if 8 * math.prod(shape) <= most_bytes:
            numbers = np.empty(shape)
        else:
            with tempfile.TemporaryFile() as file:
                # Writing raises if the disk is full, where a mapped page would end the process.
                np.zeros(shape).tofile(file)
                numbers = np.memmap(file, np.float64, "r+", shape=shape)
        return cls(
            numbers, np.empty((n_rows, -(-len(is_flag) // 8)), np.uint8), places, len(is_flag)
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def nbytes(self) -> int:
        """What it takes of the memory."""
        return self.bits.nbytes + self.numbers.nbytes * (not isinstance(self.numbers, np.memmap))

    def __sizeof__(self) -> int:
        return self.nbytes

    def __len__(self) -> int:
        return len(self.bits)

    def blocks(self) -> list[slice]:
        return row_slices(len(self), _BLOCK_VALUES // max(1, self.n_columns))

    def view(self, rows: slice) -> "PackedRows":
        return replace(self, numbers=self.numbers[rows], bits=self.bits[rows])

    def __setitem__(self, rows: slice, block: np.ndarray) -> None:
        self.numbers[rows], self.bits[rows] = block[:, self.places], np.packbits(block > 0, axis=1)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Some rows; or for a pair of a slice and some columns, those."""
        if isinstance(rows, tuple):
            part, columns = self.view(rows[0]), rows[1]
            return np.concatenate([part[block][:, columns].copy() for block in part.blocks()])
        if len(self.places) == self.n_columns:
            return np.asarray(self.numbers[rows])
        block = np.unpackbits(self.bits[rows], axis=1, count=self.n_columns).astype(np.float64)
        block[:, self.places] = self.numbers[rows]
        return block
