"""Columns of free text: its length, its topics, and what its words say of the target."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer

from ..columns import Column
from ..outputs import Output
from ..reading.cells import as_text
from ..reading.levels import FEW_LEVELS, count_levels, expected_unseen, level_of
from ..scaling import Scaling, distinct_values, fit_scaling
from .bag import Bag
from .base import Coding, Constant, Entry, Fitted, LazyTarget
from .category import MOST_INDICATORS, Category
from .quantity import probe

# These scripts put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out the vowel signs of Indian scripts and other combining marks.
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[\u0300-\u036f\u0591-\u065f\u0900-\u0dff]+)+|[^\s,.]"
_WORD_WITH_LETTERS = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_]\S*")
# Terms are kept as hashes, of so many values that few collide.
_HASHER = FeatureHasher(2**22, input_type="string", dtype=np.float32, alternate_sign=False)
_WORDS = CountVectorizer(token_pattern=_WORD, ngram_range=(1, 2)).build_analyzer()
_PIECES = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4)).build_analyzer()
# Pieces of words serve codes, endings and typing errors. They take several times as long as words,
# so they are left out of a column with more characters than this, unless its cells are this short.
_MOST_IN_PIECES, _SHORT = 5_000_000, 30
# With more levels than the first number of a pair, the second number of words a cell makes a text.
_FEWEST_WORDS = (100, 2.0), (MOST_INDICATORS, 2.5), (FEW_LEVELS, 5.0)
# Up to this many levels, with this many rows each on average, are well known without their words.
_WELL_KNOWN = 50
# Only so many characters of a cell are read.
_LONGEST = 100_000
# It is a category too if fewer than this share of new rows are expected to have a new text.
_MOST_UNSEEN = 0.7


@dataclass(frozen=True)
class Texts:
    """What is read of each row: its TF-IDF, its length, and its level if it is a category too."""

    terms: sp.csr_array
    lengths: np.ndarray
    levels: np.ndarray | None

    def __getitem__(self, rows: slice) -> "Texts":
        if len(self.lengths[rows]) == len(self.lengths):
            return self
        levels = None if self.levels is None else self.levels[rows]
        return Texts(self.terms[rows], self.lengths[rows], levels)


def _texts_of(column: Column) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each row's place among them."""
    column = column.distinct()
    # Half an emoji, as a cut can leave, has no bytes to hash.
    texts = [as_text(level_of(cell)[:_LONGEST].encode(errors="replace")) for cell in column.values]
    return texts, column.by_row(np.arange(len(texts))) % len(texts)


def _counts(texts: list[str], in_pieces: bool) -> sp.csr_array:
    terms = (_WORDS(text) + _PIECES(text) if in_pieces else _WORDS(text) for text in texts)
    return sp.csr_array(_HASHER.transform(terms))


def _lengths(texts: list[str]) -> np.ndarray:
    return np.log1p(np.fromiter(map(len, texts), np.float64))


@dataclass(frozen=True, eq=False)
class Text(Coding):
    """Its outputs are the length, those of the `bag`, and those of the `category` if it has one."""

    in_pieces: bool
    scaling: Scaling
    bag: Bag
    category: Category | None

    kind = "text"

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        if column.declared or column.values.dtype.kind != "O" or len(column.values) <= FEW_LEVELS:
            return None
        if len(column.values) <= min(_WELL_KNOWN, column.counts().sum() / _WELL_KNOWN):
            return None
        texts = [cell[:1000] for cell in probe(column).values if isinstance(cell, str)]
        n_words = sum(len(_WORD_WITH_LETTERS.findall(text)) for text in texts) / max(1, len(texts))
        wordy = any(len(column.values) > n and n_words >= fewest for n, fewest in _FEWEST_WORDS)
        return cls.refit(column, None, target) if wordy else None

    @classmethod
    def refit(cls, column: Column, entry: Entry | None, target: LazyTarget) -> Fitted:
        """Without an `entry`, it chooses the outputs."""
        texts, codes = _texts_of(column)
        if entry is None and len(set(texts)) == 1:
            return Constant.take(column)
        lengths, own = _lengths(texts)[codes], None
        affordable = sum(map(len, texts)) <= max(_MOST_IN_PIECES, _SHORT * len(texts))
        in_pieces = entry["pieces"] if entry else affordable
        bag, terms, crossed = Bag.fit(_counts(texts, in_pieces), codes, entry, target)
        if entry is None and expected_unseen(np.bincount(codes)) < _MOST_UNSEEN:
            own = Category.of_levels(*count_levels(column), target)
        elif entry and entry["category"]:
            own = Category.refit(column, entry["category"], target)
        scores = [each for each in (crossed, own and own.crossed) if each is not None]
        category: Any = own and own.coding
        coding = cls(in_pieces, fit_scaling(*distinct_values(lengths)), bag, category)
        read = Texts(terms, lengths, own.rows if own else None)
        return Fitted(coding, read, np.hstack(scores) if scores else None)

    @property
    def levelled(self) -> Category | None:
        return self.category

    def with_levels(self, category: Category) -> "Text":
        return replace(self, category=category)

    def entry(self) -> Entry:
        category = self.category and self.category.entry()
        return {
            "kind": self.kind,
            "pieces": self.in_pieces,
            "category": category,
        } | self.bag.entry()

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        of_levels = self.category.outputs(target_suffixes) if self.category else []
        return [Output("_length", "length"), *self.bag.outputs(target_suffixes), *of_levels]

    def read(self, column: Column) -> Texts:
        texts, codes = _texts_of(column)
        terms = self.bag.weighted(_counts(texts, self.in_pieces))
        # A new text is no misspelled level, so it draws no warning.
        levels = self.category.places_of(column.distinct()) if self.category else None
        return Texts(terms[codes] if len(codes) > 1 else terms, _lengths(texts)[codes], levels)

    def write(self, texts: Texts, out: np.ndarray) -> None:
        values = self.bag(texts.terms)
        out[:, 0], out[:, 1 : (stop := 1 + values.shape[1])] = self.scaling(texts.lengths), values
        if self.category is not None and texts.levels is not None:
            self.category.write(texts.levels, out[:, stop:])

    def state(self) -> dict[str, Any]:
        parts = {"scaling": tuple(self.scaling), "bag": self.bag.state()}
        return super().state() | parts | {"category": self.category and self.category.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Coding:
        category: Any = state["category"] and Category.from_state(state["category"])
        return cls(state["in_pieces"], Scaling(*state["scaling"]), Bag(**state["bag"]), category)
