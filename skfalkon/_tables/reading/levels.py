"""Names the levels of a category, and finds them again under another spelling or type."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ..._compat import cached_property
from ..columns import Column
from .cells import as_text, examples, is_missing

#: The level of the cells that are missing or blank.
MISSING = ""
# What one reader of a file leaves as text, and another takes for a gap.
GAPS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
# In place of a level's number: the text is no level, or could be any of several.
_UNSEEN, _AMBIGUOUS = -1, -2
# Unseen levels are reported if the chance of so many is under exp(-this), which is 5%.
_SURPRISE = 3.0
# A cell that could be either of two levels counts as unseen. Up to this share of the rows, that
# costs too little to warn of.
_FEW_DOUBTS = 0.02
#: With no more levels than this, a fit has probably seen them all, and indicators serve them well.
FEW_LEVELS = 8
# Case carries meaning in codes if the rarer spellings have this share of those codes' rows.
_MEANT_SHARE = 0.15
# These are as short as codes, but are answers in any case.
_ANSWERS = frozenset(["y", "n", "no", "ok", "t", "f", "m"])


def level_of(cell: Any) -> str:
    """A cell's text. A missing value makes floats of its column's integers, so 1.0 is "1"."""
    if isinstance(cell, str):
        return str(cell) if cell.strip() else MISSING
    if is_missing(cell):
        return MISSING
    if isinstance(cell, bytes):
        return level_of(cell.decode(errors="replace"))
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.date) else str(cell)


def folded(text: str) -> str:
    """The text without regard to case, spaces, or a stop at its end."""
    return as_text(text).casefold().rstrip(".,;")


def as_parsed(text: str) -> str:
    """What is left of a text after a trip through a CSV reader: "01" and "1.0" are both 1."""
    text = folded(text)
    if NUMBER.fullmatch(text):
        return str(Decimal(text).normalize())
    return MISSING if text in GAPS else {"true": "1", "false": "0"}.get(text, text)


# Each forgives more than the one before.
_SPELLINGS: tuple[Callable[[str], str], ...] = (as_text, folded, as_parsed)


def _case_matters(twins: list[list[str]], counts: Mapping[str, float]) -> bool:
    """Whether these groups of codes, each from its commonest spelling on, differ on purpose."""
    rarer = sum(counts[text] for group in twins for text in group[1:])
    meant = rarer >= _MEANT_SHARE * (rarer + sum(counts[group[0]] for group in twins))
    return meant and not all(folded(group[0]) in _ANSWERS for group in twins)


def _is_mixed(text: str) -> bool:
    return " " not in text.strip() and text not in (text.lower(), text.upper(), text.capitalize())


def _groups(texts: Collection[str], spelling: Callable[[str], str]) -> list[list[str]]:
    """The sets of several texts that share a spelling."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(spelling(text), []).append(text)
    return [group for group in groups.values() if len(group) > 1]


def merged_spellings(counts: Mapping[str, float]) -> dict[str, str]:
    """For each text that only respells another, the commonest spelling of their level.

    Spaces never matter. Case and a final stop matter only in codes: texts of one or two
    characters, or words that mix their cases in several ways, as "AaBb" and "AABb" do.
    """
    if not (alike := _groups(counts, folded)):
        return {}
    texts = sorted((t for group in alike for t in group), key=lambda t: (-counts[t], len(t), t))
    merged = {text: group[0] for group in _groups(texts, as_text) for text in group[1:]}
    totals = dict.fromkeys((text for text in texts if text not in merged), 0.0)
    for text in texts:
        totals[merged.get(text, text)] += counts[text]
    twins = _groups(sorted(totals, key=lambda text: -totals[text]), folded)
    codes = [
        group for group in twins if len(as_text(group[0])) <= 2 or sum(map(_is_mixed, group)) > 1
    ]
    apart = {group[0] for group in codes} if _case_matters(codes, totals) else set()
    cased = {text: group[0] for group in twins if group[0] not in apart for text in group[1:]}
    return {text: cased.get(level, level) for text, level in merged.items()} | cased


def count_texts(column: Column) -> pd.Series:
    """The number of rows that have each text, before any spellings are merged."""
    column = column.distinct()
    codes, distinct = pd.factorize(np.array(list(map(level_of, column.values)), object))
    return pd.Series(np.bincount(codes, column.counts()), pd.Index(distinct, object))


def count_levels(
    column: Column, apart: Collection[str] = (), n_rows: np.ndarray | None = None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The levels in alphabetical order, their numbers of rows, and each row's level.

    Spellings of one level are merged, but none that is among `apart` into another. If given,
    `n_rows` says how many rows each cell stands for.
    """
    column = column.distinct()
    texts, counts = list(map(level_of, column.values)), Counter[str]()
    for text, count in zip(texts, column.counts(n_rows).tolist(), strict=True):
        counts[text] += count
    merged = {text: level for text, level in merged_spellings(counts).items() if text not in apart}
    places = {level: place for place, level in enumerate(sorted(counts.keys() - merged.keys()))}
    rows = column.by_row(np.array([places[merged.get(t, t)] for t in texts], dtype=np.int32))
    return list(places), np.bincount(rows, n_rows, len(places)), rows


@dataclass(frozen=True)
class LevelIndex:
    """Finds cells among `levels`. A new row is expected to be unseen with `unseen_share`."""

    levels: Sequence[str]
    unseen_share: float = 0.0

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> list[dict[str, int]]:
        tables: list[dict[str, int]] = [{} for _ in _SPELLINGS]
        for table, spelling in zip(tables, _SPELLINGS, strict=True):
            for place, key in enumerate(map(spelling, self.levels)):
                table[key] = _AMBIGUOUS if key in table else place
        return tables

    def place_of(self, text: str) -> int:
        """The level's place, which is negative if there is none, or more than one."""
        if (place := self._exact.get(text)) is not None:
            return place
        return self.place_by(as_text, text)

    def place_by(self, strictest: Callable[[str], str], text: str) -> int:
        """The text's place, by this one of the spellings or else by a more forgiving one."""
        first = _SPELLINGS.index(strictest)
        for table, spelling in zip(self._loose[first:], _SPELLINGS[first:], strict=True):
            if (place := table.get(key := spelling(text))) is not None:
                return place if key != MISSING or place >= 0 else self._exact.get(key, _UNSEEN)
        return _UNSEEN

    def find(self, column: Column) -> np.ndarray:
        """Each row's place among the levels, or -1. It warns of what may be a misreading."""
        column = column.distinct()
        if (
            len(column.values) == 1
            and type(cell := column.values[0]) is str
            and cell in self._exact
        ):
            return column.by_row(np.array([self._exact[cell]], dtype=np.int32))
        texts = list(map(level_of, column.values))
        places = list(map(self.place_of, texts))
        doubtful = [
            place == _AMBIGUOUS or (type(cell) in (int, float) and self._is_ambiguous(text))
            for cell, text, place in zip(column.values, texts, places, strict=True)
        ]
        if any(doubtful) and column.by_row(np.array(doubtful)).mean() > _FEW_DOUBTS:
            column.warn(
                f"has {examples(column.values[doubtful].tolist())}, which may be any of several "
                "levels that differed at fit only in case, spaces or zeros. Read the column as "
                "text, spelled as at fit."
            )
        if min(places) >= 0:
            return column.by_row(np.array(places, dtype=np.int32))
        found = np.array(places, dtype=np.int32)
        present = np.array([text != MISSING for text in texts])
        self._check_unseen(column, (found == _UNSEEN) & present, present)
        column.check_new_gaps(column.by_row((found == _UNSEEN) & ~present))
        return column.by_row(np.maximum(found, _UNSEEN))

    def _is_ambiguous(self, number: str) -> bool:
        """Whether several levels spell this number, as "1" and "01" do."""
        return number != MISSING and self._loose[-1].get(as_parsed(number)) == _AMBIGUOUS

    def _check_unseen(self, column: Column, unseen: np.ndarray, present: np.ndarray) -> None:
        n_unseen, n_present = (int(column.by_row(mask).sum()) for mask in (unseen, present))
        if too_many_unseen(n_unseen, n_present, self.unseen_share):
            column.warn(
                f"has levels that fit did not see in {n_unseen} of {n_present} values: "
                f"{examples(column.values[unseen][:20].tolist())}. They tell the model nothing. "
                "Spell them as at fit, or fit on rows that have them."
            )


def expected_unseen(counts: np.ndarray) -> float:
    """The share of new rows with an unseen level: that of the rows whose level no other has."""
    return float(np.sum(counts == 1) / counts.sum()) if len(counts) > FEW_LEVELS else 0.0


def too_many_unseen(n_unseen: int, n_values: int, expected_share: float) -> bool:
    """Whether most values are unseen, and not by the luck of a few rows among many levels."""
    if 2 * n_unseen <= n_values:
        return False
    share, expected = n_unseen / n_values, min(max(expected_share, 1e-9), 0.5)
    # Chernoff's bound on the tail of a binomial distribution.
    surprise = n_unseen * math.log(share / expected)
    if share < 1:
        surprise += (n_values - n_unseen) * math.log((1 - share) / (1 - expected))
    return surprise > _SURPRISE or n_values >= 20
