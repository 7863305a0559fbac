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
