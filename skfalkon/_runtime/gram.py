"""The Gram matrix of a block that is small enough to hold."""

import numpy as np
import torch
from torch import Tensor

from .blas import serial_blas
from .threads import row_slices, thread_count, thread_map

# Fewer multiply-adds than this are not worth a thread.
_TASK_WORK = 10**8


def gram_of(rows: Tensor) -> Tensor:
    """rowsᵀ·rows. On a CPU NumPy computes only one triangle, and lets other threads run."""
    if rows.device.type != "cpu":
        return rows.T @ rows
    array = rows.numpy()
    n_tasks = max(1, min(thread_count(), array.size * array.shape[1] // _TASK_WORK))

    @serial_blas()
    def task(share: slice) -> np.ndarray:
        return np.asarray(array[share].T @ array[share])

    first, *others = thread_map(task, row_slices(len(array), -(-len(array) // n_tasks)), n_tasks)
    return torch.from_numpy(sum(others, first))


def row_grams(stack: Tensor) -> Tensor:
    """A·Aᵀ for each matrix A of a stack. On a CPU NumPy computes only one triangle of each."""
    if stack.device.type != "cpu":
        return stack @ stack.mT
    return torch.from_numpy(stack.numpy() @ stack.numpy().swapaxes(1, 2))
