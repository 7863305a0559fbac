"""A blueprint as an ONNX model: its inputs, its steps, and the loops over tiles."""

import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ..._kernels import Warp
from ..._kernels.stages import Stage
from ..._tables import codings_of
from ..blueprint import Blueprint
from ..routes import Branches, Route
from ..terms import CustomEntries, Terms
from .graph import Graph, Symbol
from .tables import encoded_table

# The numbers in an intermediate result of a tile, which then stays in the cache.
_TILE_VALUES = 2**16
# The rows of a tile: many for a matrix product, and few where each pair has a number per column.
_ROWS_IN_A_PRODUCT, _ROWS_IN_DIFFERENCES = 64, 2
# A tile of sparse centres starts with the rows' norms, so it does this many times their work.
_WORK_PER_NORM = 4


def write_model(blueprint: Blueprint) -> onnx.ModelProto:
    encoder, classes = blueprint.encoder, blueprint.classes
    kinds = {} if encoder is None else encoder.column_to_kind_
    notes: dict[str, Any] = {"classes": classes, "feature_names": blueprint.names}
    notes["threshold"] = blueprint.threshold
    if encoder is not None and (texts := [name for name in kinds if kinds[name] == "text"]):
        warnings.warn(
            f"ONNX cannot read the free text in the columns {texts}. So the graph's one input, X, "
            "takes the encoded columns, as the model's TableEncoder gives them with transform. "
            "For a graph of the raw table, drop those columns or name them in "
            "categorical_features, and fit again.",
            stacklevel=3,
        )
        notes |= {"feature_names": encoder.get_feature_names_out(), "text_columns": texts}
        encoder = None
    elif encoder is not None:
        styles = [getattr(coding, "style", {}) for coding in codings_of(encoder)[0]]
        units = zip(kinds, (style.get("unit") for style in styles), strict=True)
        notes |= {"kinds": kinds, "units": {name: unit for name, unit in units if unit}}
    inputs = ["X"] if encoder is None else list(kinds)
    output = "prediction" if classes is None else "probabilities"
    while output in inputs:
        output += "_"
    graph = Graph([*inputs, output])
    if encoder is None:
        rows = graph.input("X", TensorProto.DOUBLE, ["rows", blueprint.n_columns])
    else:
        rows = encoded_table(graph, encoder)
    result, _ = _through((*blueprint.scaling, *blueprint.route), rows, blueprint.n_columns)
    # An infinite value is far from every centre, and would give the intercept in silence.
    result = result + (rows - rows).sum(1, keepdim=True)
    result = result if blueprint.output_shape else result.op("Squeeze", [1])
    model = graph.model(result, output, ["rows", *blueprint.output_shape])
    for key, note in notes.items():
        if note is not None:
            plain = note.tolist() if isinstance(note, np.ndarray) else note
            model.metadata_props.add(key=key, value=json.dumps(plain, default=str))
    return model


def _through(route: Route, rows: Symbol, n_columns: int) -> tuple[Symbol, int]:
    """What the route makes of rows with so many columns, and the columns that this has."""
    for part in route:
        if isinstance(part, Branches):
            outputs, widths = zip(*(_through(r, rows, n_columns) for r in part.routes), strict=True)
            rows, n_columns = part.join(*outputs), max(widths)
        elif isinstance(part, Terms):
            rows, n_columns = _scores(part, rows, n_columns), len(part.coef)
        else:
            rows = _warped(part, rows, n_columns) if isinstance(part, Warp) else part(rows)
            n_columns = part.width(n_columns) if isinstance(part, Stage) else n_columns
    return rows, n_columns


def _warped(warp: Warp, rows: Symbol, n_columns: int) -> Symbol:
    """ONNX has no sorted search, so this bisects, in all columns at once."""
    unchanged = np.array([0.0, 1.0]), np.array([0.0, 1.0])
    pairs = [pair or unchanged for pair in warp.pairs(n_columns)]
    n_halvings = (max(len(knots) for knots, _ in pairs) - 2).bit_length()
    # The start, image and slope of each piece. No value reaches a piece that starts at NaN.
    tables = np.full((3, n_columns, 2**n_halvings), np.nan)
    for column, (knots, images) in enumerate(pairs):
        slopes = np.diff(images) / np.diff(knots)
        tables[:, column, : len(slopes)] = knots[:-1], images[:-1], slopes
    start, image, slope = (partial(rows.graph.constant(t.ravel()).op, "Gather") for t in tables)
    piece = rows.graph.constant(np.arange(n_columns)[None] << n_halvings)
    for power in reversed(range(n_halvings)):
        later = piece + 2**power
        piece = later.where(rows >= start(later), piece)
    return image(piece) + slope(piece) * (rows - start(piece))


def _scores(terms: Terms, rows: Symbol, n_columns: int) -> Symbol:
    if isinstance(terms.entries, CustomEntries):
        function = terms.entries.function
        raise ValueError(
            f"The custom kernel {getattr(function, '__name__', type(function).__name__)} cannot "
            "be exported to ONNX. Use a built-in kernel, or to_torch."
        )
    height = _ROWS_IN_A_PRODUCT if terms.depth == 1 else _ROWS_IN_DIFFERENCES
    width = max(_TILE_VALUES // height, _WORK_PER_NORM * n_columns) // terms.depth
    n_targets, n_centers = terms.coef.shape
    n_tiles = -(-n_centers // max(1, width))
    # The last tile is filled up with copies of the last centre, whose coefficients are zero.
    stacks = [_tiles(array, n_tiles, "edge") for array in terms.arrays]
    stacks.append(_tiles(terms.coef, n_tiles, "constant").swapaxes(1, 2))

    def of_block(block: Symbol) -> Symbol:
        def add_tile(total: Symbol, *tile: Symbol) -> Symbol:
            return total + terms.entries(block, *tile[:-1]) @ tile[-1]

        shape = block.op("Shape", end=1).op("Concat", [n_targets], axis=0)
        return block.graph.scan(add_tile, stacks, block.graph.add("Expand", 0.0, shape))

    return _by_blocks(of_block, rows, height, n_targets)


def _tiles(array: np.ndarray, n_tiles: int, padding: str) -> np.ndarray:
    """The array's columns, in a stack of equally wide tiles."""
    padded = np.pad(array, ((0, 0), (0, -array.shape[1] % n_tiles)), padding)  # type: ignore[call-overload]
    return np.asarray(padded.reshape(len(array), n_tiles, -1).swapaxes(0, 1))


def _by_blocks(function: Callable[[Symbol], Symbol], rows: Symbol, most: int, width: int) -> Symbol:
    """The function of at `most` so many rows at a time. It gives `width` columns."""
    graph, n_rows = rows.graph, rows.op("Shape", end=1)
    # The blocks are equally high, with rows of zeros at the end. No block is ever empty.
    less_one = n_rows.op("Max", [1]).op("Sub", [1])
    n_blocks = less_one.op("Div", [most]).op("Add", [1])
    height = less_one.op("Div", n_blocks).op("Add", [1])
    n_padded = n_blocks.op("Mul", height).op("Sub", n_rows)
    padded = rows.op("Pad", graph.add("Concat", [0, 0], n_padded, [0], axis=0))
    blocks = padded.op("Reshape", graph.add("Concat", n_blocks, height, [-1], axis=0))
    return graph.scan(function, [blocks]).op("Reshape", [-1, width]).op("Slice", [0], n_rows)
