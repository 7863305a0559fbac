import warnings

import pytest


@pytest.fixture(autouse=True)
def warnings_must_be_expected():
    """A needless warning is a fault here, as much as a missing one."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield
