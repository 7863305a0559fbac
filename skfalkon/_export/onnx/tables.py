"""A fitted `TableEncoder` as a part of a graph: its inputs, and the outputs of its categories."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._tables import TableEncoder, codings_of, outputs_of, positions_of
from ..._tables.columns import Column
from ..._tables.kinds import Category, Quantity, SparseMatrix
from ..._tables.kinds.quantity import PERIODS
from .graph import Graph, Symbol
from .quantities import Block, quantity_blocks, sparse_outputs
from .spellings import level_patterns, word_pattern


def encoded_table(graph: Graph, encoder: TableEncoder) -> Symbol:
    """What `encoder.transform` gives, for a table without free text."""
    (codings, pairs), names = codings_of(encoder), list(encoder.column_to_kind_)
    # The places of the outputs of each column, and of each pair of columns.
    outputs: dict[tuple[int, ...], list[int]] = {}
    for place, output in enumerate(outputs_of(encoder)):
        outputs.setdefault(output.sources, []).append(place)
    quantities, places, blocks = [], {}, list[Block]()
    for i, (cells, coding) in enumerate(zip(_inputs(graph, encoder), codings, strict=True)):
        if not (own := outputs.get((i,))):
            continue
        if isinstance(coding, Quantity):
            quantities.append((_with_codes_read(cells, coding), coding, own[0]))
            blocks += _word_blocks(cells, coding.words, names, own)
        elif isinstance(coding, Category):
            places[i] = _places(cells, coding.levels)
            blocks += _category_blocks(places[i], coding, own)
        elif isinstance(coding, SparseMatrix):
            blocks.append((sparse_outputs(cells, coding), own))
    if quantities:
        blocks += quantity_blocks(*zip(*quantities, strict=True))
    for pair in pairs:
        keys = places[pair.first].op("Mul", 2**32).op("Add", places[pair.second])
        found = _look_up(keys, "keys_int64s", pair.keys.tolist())
        blocks.append((graph.add("Gather", pair.table, found), outputs[pair.first, pair.second]))
    values, positions = zip(*blocks, strict=True)
    return graph.add("Concat", *values, axis=1)[:, np.argsort(np.concatenate(positions))]


def _inputs(graph: Graph, encoder: TableEncoder) -> Iterator[Symbol]:
    """The cells of each column. Those of a sparse matrix are cut from one dense input."""
    kinds = encoder.column_to_kind_
    if "" in kinds:
        raise ValueError("The column '' has no name, which ONNX needs. Name it, and fit again.")
    if "sparse" not in encoder.schema_:
        for name, coding in zip(kinds, codings_of(encoder)[0], strict=True):
            kind = TensorProto.DOUBLE if isinstance(coding, Quantity) else TensorProto.STRING
            yield graph.input(name, kind, ["rows"])
        return
    if coded := [name for name in kinds if kinds[name] in ("date", "category")]:
        raise ValueError(
            f"The columns {coded} of the sparse matrix hold dates or codes, which ONNX cannot read "
            "from a matrix. Convert them to plain numbers before the fit, or use to_torch."
        )
    matrix = graph.input("X", TensorProto.DOUBLE, ["rows", encoder.n_features_in_])
    yield from (*(matrix[:, place] for place in positions_of(encoder)), matrix)


def _seconds_of(cells: Symbol, codes: np.ndarray, seconds: np.ndarray) -> Symbol:
    """The seconds of each cell that is one of the codes, and NaN for the others."""
    found = _look_up(cells.op("Cast", to=TensorProto.INT64), "keys_int64s", codes.tolist())
    return cells.graph.add("Gather", np.r_[seconds, np.nan], found)


def _with_codes_read(cells: Symbol, coding: Quantity) -> Symbol:
    """A date may also be given as 20210304, and a month or a week as 202103, as they were at fit.

    No midnight has such a number of seconds.
    """
    if coding.kind != "date" or "zone" in coding.style or "day" in coding.phases:
        return cells
    years = np.arange(1900, 2101)[:, None]
    months = np.arange("1900-01", "2101-01", dtype="M8[M]").astype("M8[s]").astype(np.float64)
    day = cells.op("Mod", 100.0, fmod=1)
    read = _seconds_of(cells.op("Div", 100.0), (100 * years + np.arange(1, 13)).ravel(), months)
    read = read.op("Add", day.op("Sub", 1.0).op("Mul", float(PERIODS["day"])))
    read = cells.graph.add("Where", day.op("Less", 1.0), np.nan, read)
    if "week" not in coding.phases:
        codes = (100 * years + np.arange(1, 54)).ravel()
        seconds = coding.reader(Column("", codes).distinct(), coding.style).numbers
        read = _seconds_of(cells, codes, seconds).where(read.op("IsNaN"), read)
    return cells.where(read.op("IsNaN"), read)


def _word_blocks(
    numbers: Symbol, words: Sequence[str], taken: Collection[str], outputs: list[int]
) -> Iterator[Block]:
    """The indicators of the cells that are no plain number, which are a quantity's last outputs.

    A float holds no word but "inf", so the others are read from one more input, which is optional.
    """
    name, texts = f"{numbers.name}_text", None
    while name in taken:
        name += "_"
    for word, place in zip(words, outputs[len(outputs) - len(words) :], strict=True):
        if word in ("inf", "-inf"):
            found = numbers.op("Equal", float(word))
        else:
            texts = texts or numbers.graph.optional_texts(name).op("Expand", numbers.op("Shape"))
            found = texts.op("RegexFullMatch", pattern=word_pattern(word))
        yield found.unsqueeze(1).double(), [place]


def _look_up(cells: Symbol, attribute: str, keys: list[Any]) -> Symbol:
    """Each cell's place among the keys, or else their number."""
    places = {"values_int64s": list(range(len(keys))), "default_int64": len(keys)}
    return cells.op("LabelEncoder", domain="ai.onnx.ml", **places, **{attribute: keys})


def _places(cells: Symbol, levels: Sequence[str]) -> Symbol:
    """Each text's place among the levels. That of an unseen one is their number."""
    graph, places = cells.graph, _look_up(cells, "keys_strings", list(levels))
    if not (patterns := list(level_patterns(levels))):
        return places
    # Patterns are slow beside a look-up, so they get only the texts that it did not find.
    rest = places.op("Equal", len(levels)).op("NonZero").op("Squeeze", [0])
    texts = cells.op("Gather", rest)
    matches = (texts.op("RegexFullMatch", pattern=pattern) for pattern, _ in patterns)
    stacked = graph.add("Concat", *matches, axis=0).double().op("Reshape", [len(patterns), -1])
    distances = graph.add("MatMul", [[float(weight) for _, weight in patterns]], stacked)
    found = graph.add("Sub", len(levels), distances.op("Cast", to=TensorProto.INT64))
    # Should two levels ever match one text, its place must still be in range.
    return places.op("ScatterElements", rest, found.op("Squeeze", [0]).clamp(min=0))


def _category_blocks(places: Symbol, coding: Category, outputs: list[int]) -> Iterator[Block]:
    """The indicators, and the target encodings with the count."""
    if n := coding.n_indicators:
        yield places.unsqueeze(1).op("Equal", np.arange(n)).double(), outputs[:n]
    if coding.table.shape[1]:
        yield places.graph.add("Gather", coding.table, places), outputs[n:]
