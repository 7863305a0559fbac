"""What text and a sparse matrix share: many counts a row, of which a few numbers are made."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orthogonal_procrustes
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from ..._compat import cached_property
from ..outputs import Output
from .base import Entry, LazyTarget

# Rarer terms than so many of the commonest add little, and would make a saved model large.
_MOST_TERMS = 2**17
# Topics come from so many of the commonest terms, in so many rows. Without y they are all that a
# model gets, so there are more of them.
_TOPIC_TERMS, _TOPIC_ROWS = 20_000, 10_000
_N_TOPICS, _N_TOPICS_WITHOUT_Y = 12, 32
# A schema names each topic by this many of its terms. Other rows look for it among so many more.
_N_ANCHORS, _N_SPARE = 8, 6
#: The penalty of the ridge fit, on rows of length 1.
ALPHA = 1.0


def _topics(rows: sp.csr_array, n_topics: int) -> np.ndarray:
    """The main directions, as columns. The first is left out, since it is about the mean row."""
    topics = np.zeros((rows.shape[1], n_topics + 1), np.float32)
    if rows.nnz:
        _, values, found = randomized_svd(
            rows, min(n_topics + 1, *rows.shape), n_iter=3, random_state=0
        )
        topics[:, : len(found)] = found.T * (values > 1e-4 * values[0])
    return topics[:, 1:]


@dataclass(frozen=True, eq=False)
class Bag:
    """The known `terms` in order, their `rarity`, and what turns their TF-IDF into outputs."""

    terms: np.ndarray
    rarity: np.ndarray
    #: The places of the terms that the topics are made of, and a row of weights for each.
    common: np.ndarray
    topics: np.ndarray
    #: A row for each term, and a last one for the intercept, with a column for each target.
    coef: np.ndarray

    @classmethod
    def fit(
        cls, counts: sp.csr_array, codes: np.ndarray, entry: Entry | None, target: LazyTarget
    ) -> tuple["Bag", sp.csr_array, np.ndarray | None]:
        """Also gives the rows' TF-IDF and cross-fitted scores. `codes` has each row's counts."""
        n_rows = np.bincount(codes, minlength=counts.shape[0]).astype(np.float64)
        n_having = np.bincount(counts.indices, n_rows.repeat(np.diff(counts.indptr)))
        # A term of one row teaches nothing, and would set that row apart from new ones.
        terms = np.flatnonzero(n_having > 1)
        terms = np.sort(terms[np.argsort(-n_having[terms], kind="stable")[:_MOST_TERMS]])
        common = np.sort(np.argsort(-n_having[terms], kind="stable")[:_TOPIC_TERMS])
        rarity = np.ones(0)
        if len(terms):
            rarity = TfidfTransformer().fit(counts[:, terms]).idf_
        bag = cls(
            terms, rarity.astype(np.float32), common, np.zeros(0), np.zeros((len(terms) + 1, 0))
        )
        rows, crossed = bag.weighted(counts)[codes], None
        some = rows[:: -(-len(codes) // _TOPIC_ROWS)][:, common]
        if entry is None:
            topics = _topics(some, _N_TOPICS if target else _N_TOPICS_WITHOUT_Y)
            topics = topics[:, topics.any(axis=0)]
        else:
            topics = bag._turned_to(entry, _topics(some, entry["n_topics"] + _N_SPARE))
        spread = np.sqrt((some @ topics).var(axis=0).sum())
        bag = replace(bag, topics=topics / np.float32(spread or 1))
        if target is not None and (entry is None or entry["score"]):
            coef, crossed = target().regress(rows, ALPHA)
            bag = replace(bag, coef=coef)
        return bag, rows, crossed

    def _turned_to(self, entry: Entry, topics: np.ndarray) -> np.ndarray:
        """Those mixtures of the topics that are most like the ones that a schema names."""
        known, n_topics = self.terms[self.common], entry["n_topics"]
        _, here, there = np.intersect1d(known, entry["anchors"], return_indices=True)
        if not len(here):
            return topics[:, :n_topics]
        wanted = np.pad(np.array(entry["weights"])[there], ((0, 0), (0, _N_SPARE)))
        turn = orthogonal_procrustes(topics[here], wanted)[0]
        return np.asarray(topics @ turn[:, :n_topics], np.float32)

    def entry(self) -> Entry:
        anchors = np.unique(np.argsort(-np.abs(self.topics), axis=0)[:_N_ANCHORS])
        return {
            "n_topics": self.topics.shape[1],
            "anchors": self.terms[self.common[anchors]].tolist(),
            "weights": self.topics[anchors].astype(float).round(3).tolist(),
            "score": self.coef.shape[1] > 0,
        }

    def weighted(self, counts: sp.csr_array) -> sp.csr_array:
        """The TF-IDF of the known terms, in rows of length 1."""
        n_rows, n_terms = counts.shape[0], len(self.terms)
        if not n_terms:
            return sp.csr_array((n_rows, 0), dtype=np.float32)
        if counts.nnz > n_terms and self.terms[-1] < 8 * counts.nnz:  # A table is then the faster.
            table = np.zeros(self.terms[-1] + 2, np.int32)
            table[self.terms] = np.arange(n_terms)
            places = table.take(counts.indices, mode="clip")
        else:
            places = self.terms.searchsorted(counts.indices).clip(max=n_terms - 1)
        known = self.terms[places] == counts.indices
        starts, places = np.r_[0, known.cumsum()][counts.indptr], places[known]
        values = counts.data[known].astype(np.float64)
        values = np.copysign(np.log1p(np.abs(values)), values) * self.rarity[places]
        owners = np.arange(n_rows).repeat(np.diff(starts))
        values /= np.sqrt(np.bincount(owners, values**2, n_rows)).clip(1e-300)[owners]
        return sp.csr_array((values.astype(np.float32), places, starts), (n_rows, n_terms))

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        topics = [Output(f"_topic{k}", "topic") for k in range(self.topics.shape[1])]
        scores = target_suffixes[: self.coef.shape[1]]
        return topics + [Output(f"_terms{suffix}", "target") for suffix in scores]

    def state(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def table(self) -> np.ndarray:
        """Each term's weight in each output."""
        table = np.pad(self.coef[:-1], ((0, 0), (self.topics.shape[1], 0))).astype(np.float32)
        table[self.common, : self.topics.shape[1]] = self.topics
        return table

    def __call__(self, rows: Any) -> np.ndarray:
        """The outputs for rows of TF-IDF."""
        values: np.ndarray = rows @ self.table
        values[:, self.topics.shape[1] :] += self.coef[-1]
        return values
