"""The one splitter keeps groups whole and time in order, whichever way it is asked."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skfalkon._data.structure import Structure

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def every_split(structure, seed):
    random = np.random.default_rng(seed)
    return [structure.hold_out(0.3, random), *structure.folds(4, random)]


@quick
@given(st.integers(2, 60), st.integers(0, 99))
def test_in_time_order_it_tests_only_on_later_rows(n_rows, seed):
    for train, test in every_split(Structure(n_rows, ordered=True), seed):
        assert np.r_[train, test].tolist() == list(range(len(train) + len(test)))
        assert len(train) and len(test)


@pytest.mark.parametrize("with_classes", [False, True])
@quick
@given(st.integers(2, 20), st.integers(0, 99))
def test_no_group_is_on_both_sides(with_classes, n_groups, seed):
    random = np.random.default_rng(seed)
    groups, classes = random.permutation(60) % n_groups, random.permutation(60) % 3
    structure = Structure(60, classes if with_classes else None, groups)
    for train, test in every_split(structure, seed):
        assert len(train) and len(test) and len(train) + len(test) == 60
        assert set(groups[train]).isdisjoint(groups[test])


@pytest.mark.parametrize("ordered", [False, True])
@quick
@given(st.integers(8, 40), st.integers(0, 99))
def test_no_row_has_a_copy_on_the_other_side(ordered, n_originals, seed):
    copies = np.random.default_rng(seed).permutation(60) % n_originals
    structure = Structure(60, copies % 2, ordered=ordered, copies=copies)
    parts = structure.blind_parts(5, np.random.default_rng(seed))
    blind = np.flatnonzero(parts > 0), np.flatnonzero(parts == 0)
    for train, test in [*every_split(structure, seed), blind]:
        assert len(train) and len(test) and set(copies[train]).isdisjoint(copies[test])


def test_copies_join_their_groups_unless_that_leaves_too_few():
    groups = np.arange(200) // 5
    appended = Structure(200, groups=groups, copies=np.arange(200) % 100)
    assert len(set(appended.bundles())) == 20
    assert (appended.bundles()[:100] == appended.bundles()[100:]).all()
    chained = Structure(200, groups=groups, copies=(np.arange(200) + 1) // 5)
    assert (chained.bundles() == groups).all()
