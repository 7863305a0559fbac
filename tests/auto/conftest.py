from dataclasses import replace

import pytest

from skfalkon._auto.tuning import descents, training


@pytest.fixture
def brief(monkeypatch):
    """Few steps and trials, for tests that are not about accuracy."""
    monkeypatch.setattr(descents, "_METHOD", replace(descents._METHOD, max_iter=2))
    monkeypatch.setattr(training, "_MOST_TRIALS", 2)
