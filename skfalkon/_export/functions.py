"""`to_torch` and `to_onnx`, the two public functions that export a model."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch

from .._runtime import own_torch_state
from .blueprint import blueprint_of
from .torch_module import FalkonModule

if TYPE_CHECKING:
    import onnx


def to_torch(model: Any) -> torch.nn.Module:
    """Convert a fitted model to a torch module that is differentiable in its input.

    Read more in the :doc:`user guide </shipping>`.

    Parameters
    ----------
    model : estimator
        A fitted `FalkonRegressor`, `FalkonClassifier`, `AutoFalkonRegressor` or
        `AutoFalkonClassifier`; a search over one; or a pipeline with a `TableEncoder` or
        `StandardScaler` before it.

    Returns
    -------
    module : torch.nn.Module
        It maps a tensor of shape (..., n_features) to what `predict` gives, or for a classifier
        `predict_proba`. If the model encodes a raw table, the module takes the encoder's output.
        It computes in float64, and answers in its input's type. It has its own copy of the
        model, and nothing to train.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from skfalkon import FalkonRegressor, to_torch
    >>> X = np.linspace(-2, 2, 100)[:, None]
    >>> module = to_torch(FalkonRegressor(1e-4).fit(X, X[:, 0] ** 2))
    >>> x = torch.tensor([[1.5]], requires_grad=True)
    >>> module(x).backward()
    >>> round(x.grad.item(), 1)
    3.0
    """
    with own_torch_state():
        return FalkonModule(blueprint_of(model))


def to_onnx(model: Any) -> "onnx.ModelProto":
    """Convert a fitted model to an ONNX graph, which runs without torch or skfalkon.

    It needs ``pip install skfalkon[onnx]``. Read more in the :doc:`user guide </shipping>`.

    Parameters
    ----------
    model : estimator
        A fitted `FalkonRegressor`, `FalkonClassifier`, `AutoFalkonRegressor` or
        `AutoFalkonClassifier`; a search over one; or a pipeline with a `TableEncoder` or
        `StandardScaler` before it. Its kernel must be a built-in one.

    Returns
    -------
    graph : onnx.ModelProto
        Its input "X" is a float64 matrix. A model of raw tables has instead a vector for each
        column, under the column's name: float64 for numbers, for durations in seconds and for
        dates in seconds since 1970 in UTC, and strings for the rest. Its one output is what
        `predict` gives, or for a classifier `predict_proba`.

    Warns
    -----
    UserWarning
        If a table has free text. "X" then takes the encoded columns.

    Examples
    --------
    >>> import onnxruntime
    >>> from sklearn.datasets import load_iris
    >>> from skfalkon import FalkonClassifier, to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> graph = to_onnx(FalkonClassifier().fit(X, y))
    >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
    >>> session.run(None, {"X": X[::50]})[0].argmax(axis=1).tolist()
    [0, 1, 2]
    """
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package. Run `pip install skfalkon[onnx]`.")
    from .onnx.model import write_model

    with own_torch_state():
        return write_model(blueprint_of(model))
