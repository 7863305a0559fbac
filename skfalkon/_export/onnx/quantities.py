"""The encoder's outputs for numbers, dates, durations and sparse matrices, in a graph."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._tables.kinds import Quantity, SparseMatrix
from ..._tables.kinds.quantity import PERIODS
from ..._tables.kinds.sparse import LARGE
from ..._tables.scaling import Scaling
from .graph import Symbol

_LARGEST = np.finfo(np.float64).max
#: Some of the encoder's outputs, and their places among all of them.
Block = tuple[Symbol, Sequence[int]]


def quantity_blocks(
    columns: Sequence[Symbol], codings: Sequence[Quantity], starts: Sequence[int]
) -> Iterator[Block]:
    """The scaled values, the indicators of gaps and the phases, of all columns at once."""
    numbers = columns[0].graph.add("Concat", *(cells.unsqueeze(1) for cells in columns), axis=1)
    scaling = Scaling(*np.array([coding.scaling for coding in codings]).T)
    present = _is_finite(numbers)
    numbers = numbers.where(present, scaling.median)
    inner = numbers.clamp(scaling.low, scaling.high)
    excess = (numbers - inner) / scaling.width
    scaled = (inner - scaling.center + _asinh(excess) * scaling.width) / scaling.scale
    places = np.array(starts)
    for block, has in (
        (scaled, np.array([coding.has_value for coding in codings])),
        (present.op("Not").double(), np.array([coding.has_indicator for coding in codings])),
    ):
        if has.any():
            yield block[:, np.flatnonzero(has)], places[has].tolist()
        places = places + has
    for i, coding in enumerate(codings):
        if coding.phases:
            periods = np.repeat([PERIODS[name] for name in coding.phases], 2)
            angles = numbers[:, [i]].op("Mod", periods, fmod=1) * (2 * np.pi / periods)
            # Every second wave is a cosine, which older onnxruntimes lack for float64.
            waves = (angles + np.resize([0, np.pi / 2], len(periods))).op("Sin")
            yield waves * present[:, [i]].double(), range(places[i], places[i] + len(periods))


def sparse_outputs(matrix: Symbol, coding: SparseMatrix) -> Symbol:
    """What `SparseMatrix.write` gives, for the same rows as a dense matrix."""
    bag, values = coding.bag, matrix[:, coding.bag.terms]
    values = _asinh(values.where(_is_finite(values), 0.0) / coding.units[bag.terms] / LARGE) * LARGE
    terms = values.op("Sign") * (values.abs() + 1.0).log() * bag.rarity.astype(np.float64)
    terms = terms / (terms * terms).sum(1, keepdim=True).sqrt().clamp(min=1e-300)
    linear = values @ coding.coef[:-1].astype(np.float64)
    outputs = (terms @ bag.table.astype(np.float64)).op("Concat", linear, axis=1)
    return outputs + np.r_[np.zeros(bag.topics.shape[1]), bag.coef[-1], coding.coef[-1]]


def _is_finite(x: Symbol) -> Symbol:
    return x.abs().op("LessOrEqual", _LARGEST)


def _asinh(x: Symbol) -> Symbol:
    """onnxruntime has none for float64. Large values are scaled down before they are squared."""
    finite = x.abs().clamp(max=_LARGEST)
    size = finite.clamp(min=1.0)
    part, unit = finite / size, size.reciprocal()
    return x.op("Sign") * (size.log() + (part + (part * part + unit * unit).sqrt()).log())
