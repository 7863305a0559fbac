import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from skfalkon import to_onnx

EPOCH = pd.Timestamp("1970-01-01", tz="UTC")


class Server:
    """The other end of `server.py`."""

    def __init__(self, process, folder):
        self._process, self._paths = process, (folder / f"{i}.onnx" for i in itertools.count())

    def load(self, model):
        """Export the model, and return a function of an array or a frame that runs the file."""
        graph, path = to_onnx(model), next(self._paths)
        onnx.checker.check_model(graph, full_check=True)
        onnx.save(graph, path)
        kinds = {each.name: each.type.tensor_type.elem_type for each in graph.graph.input}
        optional = {each.name for each in graph.graph.initializer}

        def run(X):
            columns = {"X": X} if isinstance(X, np.ndarray) else X
            given = (name for name in kinds if name in columns or name not in optional)
            return self._ask(str(path), {n: as_input(columns[n], kinds[n]) for n in given})

        return run

    def _ask(self, *request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        reply = pickle.load(self._process.stdout)
        assert not reply["modules"] & {"torch", "skfalkon", "sklearn", "pandas"}
        self.megabytes = reply["megabytes"]
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["output"]


def as_input(cells, kind):
    if kind == onnx.TensorProto.DOUBLE and cells.dtype.kind in "mM":
        spans = cells if cells.dtype.kind == "m" else pd.to_datetime(cells, utc=True) - EPOCH
        return spans.dt.total_seconds().to_numpy()
    if kind == onnx.TensorProto.DOUBLE:
        return np.asarray(cells, np.float64)
    return cells.astype("string").fillna("").to_numpy(object)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    command = [sys.executable, Path(__file__).with_name("server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Server(process, tmp_path_factory.mktemp("onnx"))
        pickle.dump(None, process.stdin)
