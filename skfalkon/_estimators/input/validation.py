"""Turns input as it comes into NumPy, CSR or GPU arrays, or says what is wrong with it."""

from datetime import date, timedelta
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.validation import check_array, validate_data

from ..._compat import check_sample_weight
from ..._data import GpuArray, PackedRows
from ..._kernels import Matrix
from ..._runtime import row_slices

_REMEDY = "Put skfalkon.TableEncoder() before the model in a Pipeline"
_NOT_NUMBERS = str, bytes, date, timedelta


def _is_foreign(array: Any) -> bool:
    """Arrow's arrays offer DLPack, but only some of them can give it."""
    known = isinstance(array, np.ndarray | torch.Tensor) or hasattr(array, "to_pylist")
    return not known and hasattr(array, "__dlpack__")


def from_foreign(array: Any) -> Any:
    """A NumPy view of a torch tensor or another DLPack array; anything else as it is."""
    if _is_foreign(array):
        array = torch.from_dlpack(array)
    if not isinstance(array, torch.Tensor):
        return (
            np.asarray(array)
            if hasattr(array, "null_count") and hasattr(array, "to_pylist")
            else array
        )
    array = array.detach().cpu()
    if array.dtype == torch.bfloat16:
        array = array.float()
    if array.layout != torch.strided:
        entries = array.to_sparse_coo().coalesce()
        return sp.coo_array((entries.values().numpy(), entries.indices().numpy()), array.shape)
    return array.numpy()


def _left_on_gpu(X: Any) -> Any:
    """Like `from_foreign`, but a dense matrix on a GPU stays there."""
    if _is_foreign(X):
        X = torch.from_dlpack(X)
    dense = isinstance(X, torch.Tensor) and X.layout == torch.strided and not X.is_complex()
    if dense and X.device.type == "cuda" and X.ndim == 2 and X.numel():
        return GpuArray(X.detach())
    return from_foreign(X)


def check_finite(X: Matrix, name: str = "X") -> None:
    """Check a block at a time, so that a memory map is never held whole."""
    if isinstance(X, GpuArray):
        for part in row_slices(len(X), 2**22 // X.shape[1]):
            if not X.on_device(part).isfinite().all():
                check_finite(X[part], name)
        return
    values = X.data if sp.issparse(X) else X
    if values.dtype.kind != "f" or not values.size:
        return
    for part in row_slices(len(values), 2**20 * len(values) // values.size):
        if np.isfinite(values[part]).all():
            continue
        if not np.isnan(values[part]).any():
            raise ValueError(f"Input {name} contains infinity. Clip or drop those values.")
        remedy = f"{_REMEDY} to fill in missing values, or drop" if name[0] == "X" else "Drop"
        raise ValueError(f"Input {name} contains NaN. {remedy} those rows.")


def refuse_masked(values: Any, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"Input {name} has masked values, which are missing. Drop those rows.")


def _text_columns(X: Any) -> list[Any]:
    """The names or positions of the columns that hold words or dates."""
    names = getattr(X, "columns", None)
    try:
        table = np.asarray(X, dtype=object)
    except (TypeError, ValueError):
        return []
    found = []
    for position, column in enumerate(table.T if table.ndim == 2 else ()):
        try:
            np.array([v for v in column if isinstance(v, _NOT_NUMBERS)], dtype=float)
        except (TypeError, ValueError):
            found.append(position if names is None else names[position])
    return found


def to_matrix(X: Any, name: str = "X", estimator: Any = None) -> Matrix:
    """A finite 2-D array or canonical CSR array; numeric arrays are not copied."""
    if isinstance(X, PackedRows):  # Only the encoder makes these.
        return X
    X = from_foreign(X)
    is_plain = isinstance(X, np.ndarray) and not isinstance(X, np.matrix)
    if not (is_plain and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        try:
            X = check_array(
                X,
                accept_sparse="csr",
                dtype=(np.float64, np.float32),
                ensure_all_finite=False,
                input_name=name,
                estimator=estimator,
            )
        except (TypeError, ValueError) as error:
            if columns := _text_columns(X):
                raise ValueError(
                    f"Input {name} has text in the columns {columns}, or dates, and a kernel needs "
                    f"numbers. {_REMEDY} to encode them."
                ) from error
            raise
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if sp.issparse(X):
        X = sp.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    else:
        X = np.asarray(X)
    check_finite(X, name)
    return X


def check_features(estimator: Any, X: Any, reset: bool, name: str = "X") -> Matrix:
    """Validate X, and record or check its width and column names."""
    X = _left_on_gpu(X)
    if hasattr(X, "columns"):  # Wrong names explain more than the NaN they can cause.
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return to_matrix(X, name, estimator)
    if isinstance(X, GpuArray):
        check_finite(X, name)
    matrix = X if isinstance(X, GpuArray) else to_matrix(X, name, estimator)
    as_fitted = matrix.shape[1] == getattr(estimator, "n_features_in_", None)
    if reset or not as_fitted or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, matrix, reset=reset, skip_check_array=True)
    return matrix


def require_y(estimator: Any, y: Any) -> Any:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return from_foreign(y)


def check_weights(sample_weight: Any, X: Matrix) -> np.ndarray | None:
    if sample_weight is None:
        return None
    refuse_masked(sample_weight, "sample_weight")
    weights: np.ndarray = check_sample_weight(from_foreign(sample_weight), X, dtype=np.float64)
    if weights.min() < 0:
        raise ValueError(
            "Negative values in sample_weight leave the loss without a minimum. "
            "Give a row the weight 0 to drop it."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a positive weight.")
    return weights
