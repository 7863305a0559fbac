"""A fitted `TableEncoder` as a part of a graph, with an input for each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._tables import TableEncoder, codings_of, outputs_of
from ..._tables.kinds import Category, Coding, Constant, Number
from ..._tables.scaling import Scaling
from .graph import Graph, Symbol
from .spellings import known_spellings, near_spellings

_LARGEST = np.finfo(np.float64).max
# The place of a level that fit did not see, and that of a text that the graph has no entry for.
_UNSEEN, _UNLISTED = -1, -2
_NO_COLUMN = {
    "text": "holds free text (categorical_features would keep it a category)",
    "sparse": "is a sparse matrix",
}


def encoded_table(graph: Graph, encoder: TableEncoder) -> Symbol:
    """What `encoder.transform` gives."""
    columns, pairs = codings_of(encoder)
    codings = dict(zip(encoder.column_to_kind_, columns, strict=True))
    if problems := [f"{n!r} {p}" for n, c in codings.items() if (p := _problem(n, c))]:
        raise ValueError(
            f"An ONNX graph takes named columns of plain numbers and of categories, but the column "
            f"{'; the column '.join(problems)}. Convert such columns before the fit, for example "
            "dates to numbers of days, or export the steps after the encoder, or use to_torch."
        )
    # The place of the first output of each column, and of each pair of columns.
    starts = {each.sources: place for place, each in reversed(list(enumerate(outputs_of(encoder))))}
    numbers, places = [], {}
    # Blocks of outputs, each with the positions of its columns among the encoder's.
    blocks: list[tuple[Symbol, Sequence[int]]] = []
    for i, (name, coding) in enumerate(codings.items()):
        start = starts.get((i,), 0)
        kind = TensorProto.DOUBLE if isinstance(coding, Number) else TensorProto.STRING
        cells = graph.input(name, kind, ["rows"])
        if isinstance(coding, Number):
            numbers.append((cells, coding, start))
            if ends := [float(word) for word in coding.words]:
                first = start + coding.has_value + coding.has_indicator
                infinite = cells.unsqueeze(1).op("Equal", np.array(ends)).double()
                blocks.append((infinite, range(first, first + len(ends))))
        elif isinstance(coding, Category):
            places[i] = _places(cells, coding.levels)
            blocks += _category_blocks(places[i], coding, start)
    if numbers:
        blocks += _number_blocks(*zip(*numbers, strict=True))
    for pair in pairs:
        keys = places[pair.first].op("Mul", 2**32).op("Add", places[pair.second])
        found = _look_up(keys, _UNSEEN, np.arange(len(pair.keys)), keys_int64s=pair.keys.tolist())
        blocks.append(_table_block(pair.table, found, starts[pair.first, pair.second]))
    values, positions = zip(*blocks, strict=True)
    return graph.add("Concat", *values, axis=1)[:, np.argsort(np.concatenate(positions))]


def _problem(name: str, coding: Coding) -> str | None:
    """Why a graph cannot read the column as the encoder does."""
    if not name:
        return "has no name"
    if isinstance(coding, Category | Constant):
        return None
    if coding.kind in _NO_COLUMN:
        return _NO_COLUMN[coding.kind]
    if not isinstance(coding, Number):
        return f"holds {coding.kind}s"
    if words := [word for word in coding.words if word not in ("inf", "-inf")]:
        return f"has {words[0]!r} among its numbers"
    if mark := coding.style.get("currency") or coding.style.get("unit"):
        return f"is written with {mark!r}"
    return "is written with a decimal comma" if coding.style.get("decimal") == "," else None


def _number_blocks(
    columns: Sequence[Symbol], codings: Sequence[Number], starts: Sequence[int]
) -> list[tuple[Symbol, Sequence[int]]]:
    """The scaled values, and the indicators of gaps."""
    numbers = columns[0].graph.add("Concat", *(cells.unsqueeze(1) for cells in columns), axis=1)
    scaling = Scaling(*np.array([coding.scaling for coding in codings]).T)
    present = numbers.abs().op("LessOrEqual", _LARGEST)
    numbers = numbers.where(present, scaling.median)
    inner = numbers.clamp(scaling.low, scaling.high)
    excess = ((numbers - inner) / scaling.width).clamp(-_LARGEST, _LARGEST)
    scaled = (inner - scaling.center + _asinh(excess) * scaling.width) / scaling.scale
    has_value, has_indicator = np.array([(c.has_value, c.has_indicator) for c in codings]).T
    outputs = (
        (scaled, has_value, np.array(starts)),
        (present.op("Not").double(), has_indicator, np.array(starts) + has_value),
    )
    return [(block[:, np.flatnonzero(has)], at[has]) for block, has, at in outputs if has.any()]


def _asinh(x: Symbol) -> Symbol:
    """onnxruntime has none for float64. Large values are scaled down before they are squared."""
    size = x.abs().clamp(min=1.0)
    part, unit = x.abs() / size, size.reciprocal()
    return x.op("Sign") * (size.log() + (part + (part * part + unit * unit).sqrt()).log())


def _look_up(cells: Symbol, default: int, places: Any, **keys: Any) -> Symbol:
    values = list(map(int, places))
    return cells.op(
        "LabelEncoder", domain="ai.onnx.ml", default_int64=default, values_int64s=values, **keys
    )


def _in_lower_case(cells: Symbol) -> Symbol:
    # The operator takes no empty vector. Its default locale is missing from many servers.
    padded = cells.op("Concat", np.array(["a"], dtype=object), axis=0)
    lowered = padded.op(
        "StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C"
    )
    return lowered.op("Slice", [0], [-1])


def _places(cells: Symbol, levels: Sequence[str]) -> Symbol:
    """Each text's place among the levels. The run fails on one that may be a respelled level."""
    exact, loose = (
        _look_up(texts, _UNLISTED, known.values(), keys_strings=list(known))
        for texts, known in zip(
            (cells, _in_lower_case(cells)), known_spellings(levels), strict=True
        )
    )
    places = loose.where(exact.op("Equal", _UNLISTED), exact)
    unlisted = cells.op("Compress", places.op("Equal", _UNLISTED))
    near = [unlisted.op("RegexFullMatch", pattern=pattern) for pattern in near_spellings(levels)]
    n_near = cells.graph.add("Concat", *near, axis=0).op("Cast", to=TensorProto.INT64).sum(0)
    # ONNX has no assertion. An index out of bounds stands in, as its error names the node.
    complaint = (
        f"Column {cells.name!r} has a text that may be one of its levels, with other spaces, "
        "stops, zeros or Unicode forms. Spell the levels as at fit."
    )
    return places.op("Max", cells.graph.add("Gather", [_UNSEEN], n_near, name=complaint))


def _category_blocks(
    places: Symbol, coding: Category, start: int
) -> list[tuple[Symbol, Sequence[int]]]:
    """The indicators, and the target encodings with the count."""
    stop, blocks = start + coding.n_indicators, []
    if coding.table.shape[1]:
        blocks.append(_table_block(coding.table, places, stop))
    if coding.n_indicators:
        indicators = places.unsqueeze(1).op("Equal", np.arange(coding.n_indicators)).double()
        blocks.append((indicators, range(start, stop)))
    return blocks


def _table_block(table: np.ndarray, places: Symbol, start: int) -> tuple[Symbol, Sequence[int]]:
    """A row of the table for each place. That of the unseen is the last."""
    return places.graph.add("Gather", table, places), range(start, start + table.shape[1])
