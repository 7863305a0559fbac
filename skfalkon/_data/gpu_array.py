"""The caller's rows when they already lie on a GPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._kernels import Matrix
from .packed import PackedRows


class GpuArray:
    """A dense tensor on a device, which looks like a NumPy array to code on the host.

    Indexing brings only the rows asked for, such as the centres. Passes over all the rows
    use `on_device`, and copy nothing to the host.
    """

    ndim = 2

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)
        single = tensor.is_floating_point() and tensor.dtype != torch.float64
        self._precision = torch.float32 if single else torch.float64
        self.dtype = np.dtype(np.float32 if single else np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def on_device(self, rows: Any) -> Tensor:
        if isinstance(rows, np.ndarray):
            rows = torch.from_numpy(rows.copy()).to(self.tensor.device)
        return self.tensor[rows]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.on_device(rows).to("cpu", self._precision).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def view_rows(X: Matrix, rows: slice) -> Matrix:
    """Some consecutive rows, which stay where they lie."""
    if isinstance(X, PackedRows):
        return X.view(rows)
    return GpuArray(X.on_device(rows)) if isinstance(X, GpuArray) else X[rows]
