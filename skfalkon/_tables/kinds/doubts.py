"""Warns of a column that was read as a category, but is probably something else."""

from collections.abc import Sequence

import numpy as np

from ..columns import Column
from ..reading.cells import examples
from ..reading.dates import resembles_date
from ..reading.levels import MISSING
from .date import Date
from .duration import Duration
from .number import IDENTIFIER_ROWS, Number
from .quantity import MANY_VALUES, probe

# If this share of the levels can be read as numbers or times, the column was probably meant so.
_LEAST_MIXED = 0.4
# If this share of the values is distinct, a new row will hardly ever have a known level.
_IDENTIFIER_SHARE = 0.95


def warn_of_doubtful_levels(column: Column, levels: Sequence[str], counts: np.ndarray) -> None:
    n_values = int(counts.sum() - (counts[0] if levels[0] == MISSING else 0))
    levels = levels[1:] if levels[0] == MISSING else levels
    sample = probe(Column(column.name, np.array(levels, dtype=object)))
    problem = _date_problem(column, levels, sample.values.tolist())
    problem = problem or _content_problem(column, levels, sample, n_values)
    if problem:
        column.warn(problem)


def _date_problem(column: Column, levels: Sequence[str], sample: list[str]) -> str | None:
    if column.declared or len(levels) <= MANY_VALUES or not all(map(resembles_date, sample)):
        return None
    return (
        f"holds dates as text, such as {examples(sample)}, but was read as a category. Convert "
        "it first, with pandas.to_datetime(..., format=...)."
    )


def _content_problem(
    column: Column, levels: Sequence[str], sample: Column, n_values: int
) -> str | None:
    if len(levels) < IDENTIFIER_ROWS:
        return None
    for coding in () if column.declared else (Date, Duration, Number):
        trial, kind = coding.reader(sample, None), coding.kind
        mixed = len(trial.unreadable) and trial.n_read >= _LEAST_MIXED * len(sample.values)
        if mixed and not (coding is Number and Number.is_lookalike(sample, trial)):
            return (
                f"mixes {kind}s with other text, such as {examples(trial.unreadable)}, so it was "
                f"read as a category. If it holds {kind}s, write them all in one way and one "
                "unit; if not, give it a categorical type."
            )
    if len(levels) >= _IDENTIFIER_SHARE * n_values:
        return (
            f"looks like an identifier: its {n_values} values have {len(levels)} levels, such as "
            f"{examples(levels)}, so it says nothing of new rows. Drop it, or if it holds numbers "
            "or dates, convert it to those first."
        )
    return None
