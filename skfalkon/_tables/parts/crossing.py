"""The second pass over a table's parts: target encodings that show no row its own fold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._data import PackedRows
from ..._data.structure import Structure
from ..columns import Column, Table
from ..encoder import TableEncoder
from ..kinds import Category, Coding, Fitted, Text
from ..kinds.bag import ALPHA
from ..layout import Layout
from ..linear import LinearScore, fit_score
from ..pairs import PairCoding, pair_keys
from ..targets import FOLDS, KnownTargets, Target, ridge_folds, target_suffixes, target_values
from ..views import blocks_of
from .census import Reduce, most_levels
from .sums import LevelSums


class Part(NamedTuple):
    """Some raw rows, with each one's fold. Their weights are above zero."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    folds: np.ndarray


def _read(coding: Coding, column: Column) -> Any:
    """The levels that were too rare to be kept are no misspellings, so they draw no warning."""
    if isinstance(coding, Category):
        return coding.places_of(column.distinct())
    return coding.read(column)


def _targeted(layout: Layout) -> dict[int, Category]:
    """The categories that have target encodings, by the places of their columns."""
    categories = enumerate(coding.levelled for coding in layout.codings)
    return {place: each for place, each in categories if each is not None and each.n_targets}


class _Sums(NamedTuple):
    """Those of the squares, of each category that has target encodings, and of each pair."""

    n_rows: int
    squares: np.ndarray
    levels: list[LevelSums]


@dataclass(frozen=True)
class _Summer:
    """Sums up a part. The targets' `origin` is taken off first, so that the sums keep digits."""

    encoder: TableEncoder
    classification: bool
    origin: np.ndarray | float = 0.0

    def values(self, part: Part) -> np.ndarray:
        known = KnownTargets(part.y, classification=self.classification)
        return target_values(known, len(part.y), self.encoder.schema_["targets"])

    @property
    def _bounds(self) -> list[int]:
        layout = self.encoder._layout
        of_pairs = [most_levels(self.encoder, len(layout.pairs))] * len(layout.pairs)
        return [len(each.levels) for each in _targeted(layout).values()] + of_pairs

    def __call__(self, part: Part) -> _Sums:
        layout, columns = self.encoder._layout, self.encoder._later_columns(part.X)[0]
        values = self.values(part) - self.origin
        weights = np.ones(len(values)) if part.weights is None else part.weights
        terms = np.c_[weights, weights[:, None] * values]
        squares = [np.bincount(part.folds, each, FOLDS) for each in (terms[:, 1:] * values).T]
        levels = {j: each.places_of(columns[j].distinct()) for j, each in _targeted(layout).items()}
        keys = [*levels.values(), *(pair_keys(levels[a], levels[b]) for a, b, *_ in layout.pairs)]
        pairs = zip(keys, self._bounds, strict=True)
        sums = [LevelSums.of(each, part.folds, terms, most) for each, most in pairs]
        return _Sums(len(values), np.array(squares), sums)

    def merged(self, first: _Sums, second: _Sums) -> _Sums:
        levels = map(LevelSums.merged, first.levels, second.levels, self._bounds)
        return _Sums(first.n_rows + second.n_rows, first.squares + second.squares, list(levels))


@dataclass(frozen=True)
class Crossing:
    """An `encoder` for new rows, and for each of its estimates those that leave a fold out.

    The dictionaries go by the places of the columns. A level's estimates have an axis of folds.
    A ridge fit's are those of `Target.ridges`.
    """

    encoder: TableEncoder
    ordered: bool
    of_levels: dict[int, np.ndarray]
    of_pairs: list[PairCoding]
    of_terms: dict[int, np.ndarray]
    score: LinearScore | None

    @classmethod
    def of(
        cls,
        encoder: TableEncoder,
        sample: Part,
        reduce: Reduce,
        classification: bool,
        ordered: bool,
    ) -> "Crossing":
        """It gives the encoder the estimates of all the `Part`s that `reduce` goes through."""
        layout, suffixes = encoder._layout, target_suffixes(encoder.schema_["targets"])
        codings, pairs, of_levels, of_pairs = list(layout.codings), [], {}, []
        if targeted := _targeted(layout):
            summer = _Summer(encoder, classification)
            summer = replace(summer, origin=summer.values(sample).mean(axis=0))
            n_rows, squares, levels = reduce(summer, summer.merged)
            unit = levels[0].sums[:, :, 0].sum() / n_rows
            for (place, category), sums in zip(targeted.items(), levels, strict=False):
                table, blind = sums.effects(squares, unit, ordered)
                of_levels[place] = np.zeros((len(category.table), *blind.shape[1:]), blind.dtype)
                of_levels[place][sums.keys], own = blind, category.table.copy()
                own[sums.keys, : category.n_targets] = table
                codings[place] = codings[place].with_levels(replace(category, table=own))
            for (a, b, *_), sums in zip(layout.pairs, levels[len(targeted) :], strict=True):
                # A pair's table ends with the others, whose key comes first.
                table, blind = (
                    np.roll(each, -1, 0) for each in sums.effects(squares, unit, ordered)
                )
                pairs.append(PairCoding(a, b, sums.keys[1:], table))
                of_pairs.append(PairCoding(a, b, sums.keys[1:], blind))
        encoder._layout = Layout(codings, pairs, suffixes, layout.score)
        of_terms, score = _ridges(encoder, sample, classification, ordered)
        if layout.score is not None and score is not None:
            last = slice(-len(suffixes), None)
            coefs = [coef[:, last].copy() for coef in score.coefs]
            whole = LinearScore(coefs, score.intercept[last], layout.score.shares)
            encoder._layout = Layout(codings, pairs, suffixes, whole)
        return cls(encoder, ordered, of_levels, of_pairs, of_terms, score)

    def _crossed(self, read: list[Any], folds: np.ndarray) -> list[np.ndarray]:
        """The "target" and "score" outputs of some rows, in their order."""
        rows, codings, crossed = np.arange(len(folds)), self.encoder._layout.codings, []

        def of_own_ridge(scores: np.ndarray) -> np.ndarray:
            by_fit = scores.reshape(len(rows), FOLDS // 2 + 1, -1)
            return np.asarray(by_fit[rows, ridge_folds(folds, self.ordered)])

        for place, own in enumerate(read):
            if (coef := self.of_terms.get(place)) is not None:
                crossed.append(of_own_ridge(own.terms @ coef[:-1] + coef[-1]))
            if (blind := self.of_levels.get(place)) is not None:
                crossed.append(
                    blind[own.levels if isinstance(codings[place], Text) else own, folds]
                )
        crossed += [pair(read)[rows, folds] for pair in self.of_pairs]
        return crossed + ([of_own_ridge(self.score(codings, read))] if self.score else [])

    def packed(self, X: Any, folds: np.ndarray) -> PackedRows:
        """What `fit_transform` of the whole table would give for these of its rows."""
        layout, first = self.encoder._layout, 0
        out = PackedRows.empty(len(folds), layout.flags)
        for block in blocks_of(self.encoder, X) if len(folds) else ():
            columns, n_rows = self.encoder._later_columns(block)
            read, rows = list(map(_read, layout.codings, columns)), slice(first, first + n_rows)
            first += n_rows
            crossed = self._crossed(read, folds[rows])
            out[rows] = layout.cross_fitted(columns, read, crossed, slice(n_rows))
        return out


def _ridges(
    encoder: TableEncoder, sample: Part, classification: bool, ordered: bool
) -> tuple[dict[int, np.ndarray], LinearScore | None]:
    """The fits on each text's terms and on the whole table, for each pair of the sample's folds."""
    layout = encoder._layout
    codings = enumerate(layout.codings)
    texts = [j for j, each in codings if isinstance(each, Text) and each.bag.coef.shape[1]]
    if not texts:
        return {}, None
    columns, n_rows = encoder._later_columns(sample.X)
    structure = Structure(n_rows, ordered=ordered)
    known = KnownTargets(sample.y, structure, sample.weights, classification, folds=sample.folds)
    target = Target(known, Table(columns, n_rows, None), encoder.schema_["targets"], 0)
    read = list(map(_read, layout.codings, columns))
    of_terms = {j: target.ridges(read[j].terms, ALPHA) for j in texts}
    if layout.score is None:
        return of_terms, None
    fitted = list(map(Fitted, layout.codings, read))
    return of_terms, fit_score(fitted, lambda X, alpha: (target.ridges(X, alpha), np.empty(0)))[0]
