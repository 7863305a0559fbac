"""Writes an ONNX graph as Python computes with its values, which act like torch's tensors."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# RegexFullMatch came with this version of the operators, and that with this version of the format.
_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 2}, 9
# A protocol buffer holds 2 GiB, of which the nodes need a little.
_MOST_BYTES = 2**31 - 2**26


def _as_constant(values: Any) -> np.ndarray:
    """ONNX wants its integers in int64, but NumPy 1 on Windows makes them int32."""
    array = np.asarray(values)
    return array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array


class Graph:
    """The nodes and constants so far. No value inside it gets one of the `reserved` names."""

    def __init__(self, reserved: Iterable[str]) -> None:
        taken = set(reserved)
        self._names = (name for i in itertools.count() if (name := f"v{i}") not in taken)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._n_bytes = 0

    def input(self, name: str, kind: int, shape: Sequence[int | str | None] | None) -> "Symbol":
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Symbol(self, name)

    def optional_texts(self, name: str) -> "Symbol":
        """An input that a run may leave out. It is then one empty text."""
        self._constants.append(numpy_helper.from_array(np.array([""], dtype=object), name))
        return self.input(name, TensorProto.STRING, [None])

    def constant(self, array: Any) -> "Symbol":
        array = _as_constant(array)
        self._n_bytes += array.nbytes
        if self._n_bytes > _MOST_BYTES:
            raise ValueError(
                "The model has more than the 2 GB of numbers that an ONNX graph can hold. Fit it "
                "with fewer centres or columns, or use to_torch."
            )
        self._constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return Symbol(self, name)

    def _name_of(self, operand: Any) -> str:
        return (operand if isinstance(operand, Symbol) else self.constant(operand)).name

    def add(self, operator: str, *operands: Any, **attributes: Any) -> "Symbol":
        """The output of a new node. Operands that are not values become constants."""
        inputs, output = list(map(self._name_of, operands)), next(self._names)
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return Symbol(self, output)

    def scan(
        self,
        body: Callable[..., "Symbol"],
        stacks: Sequence["Symbol | np.ndarray"],
        start: "Symbol | None" = None,
    ) -> "Symbol":
        """A loop over the first axis of the `stacks`, which holds one slice's work at a time.

        It stacks the matrices that `body(*slices)` gives. With a `start`, it calls
        `body(last_result, *slices)` instead, and gives the last result.
        """
        operands = [*([] if start is None else [start]), *stacks]
        outer = self._inputs, self._nodes, self._constants
        self._inputs, self._nodes, self._constants = [], [], []
        kinds = (
            TensorProto.DOUBLE
            if isinstance(o, Symbol)
            else helper.np_dtype_to_tensor_dtype(_as_constant(o).dtype)
            for o in operands
        )
        result = body(*[self.input(next(self._names), kind, None) for kind in kinds])
        inner = self._finish(next(self._names), result.name, [None, None])
        self._inputs, self._nodes, self._constants = outer
        return self.add("Scan", *operands, body=inner, num_scan_inputs=len(stacks))

    def _finish(self, title: str, name: str, shape: Sequence[int | str | None]) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
        return helper.make_graph(self._nodes, title, self._inputs, [output], self._constants)

    def model(self, result: "Symbol", name: str, shape: Sequence[int | str]) -> onnx.ModelProto:
        """The finished model, whose one output has this name and shape."""
        self._nodes.append(helper.make_node("Identity", [result.name], [name]))
        return helper.make_model(
            self._finish("skfalkon", name, shape),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="skfalkon",
        )


def _unary(operator: str) -> Callable[["Symbol"], "Symbol"]:
    return lambda value: value.op(operator)


def _binary(operator: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda value, other: value.op(operator, _as_matrix(other))


def _as_matrix(operand: Any) -> Any:
    # onnxruntime would fold a scalar factor into a matrix product, and round it to float32.
    return operand if isinstance(operand, Symbol) else np.atleast_2d(operand)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of the graph, with the methods of torch's that the exported steps use.

    In arithmetic it has two axes or more, and the other operand has its type.
    """

    graph: Graph
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Symbol":
        return self.graph.add(operator, self, *others, **attributes)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__, __ge__ = map(_binary, ("MatMul", "Greater", "GreaterOrEqual"))
    __neg__, abs, round, sqrt = map(_unary, ("Neg", "Abs", "Round", "Sqrt"))
    exp, log, tanh, reciprocal = map(_unary, ("Exp", "Log", "Tanh", "Reciprocal"))

    def __pow__(self, degree: int) -> "Symbol":
        return self.op("Pow", float(degree))

    def __getitem__(self, index: tuple[slice, Any]) -> "Symbol":
        """Only `value[:, columns]`."""
        assert index[0] == slice(None)
        return self.op("Gather", index[1], axis=1)

    @property
    def T(self) -> "Symbol":
        return self.op("Transpose", perm=[1, 0])

    def detach(self) -> "Symbol":
        return self

    def double(self) -> "Symbol":
        return self.op("Cast", to=TensorProto.DOUBLE)

    def unsqueeze(self, dim: int) -> "Symbol":
        return self.op("Unsqueeze", [dim])

    def sum(self, dim: int, keepdim: bool = False) -> "Symbol":
        return self.op("ReduceSum", [dim], keepdims=int(keepdim))

    def clamp(self, min: Any = None, max: Any = None) -> "Symbol":
        raised = self if min is None else self.op("Max", min)
        return raised if max is None else raised.op("Min", max)

    def where(self, condition: "Symbol", other: Any) -> "Symbol":
        return condition.op("Where", self, other)

    def sigmoid(self) -> "Symbol":
        # onnxruntime's own Sigmoid rounds a small probability to zero.
        return ((-self).exp() + 1.0).reciprocal()

    def softmax(self, dim: int) -> "Symbol":
        return self.op("Softmax", axis=dim)
