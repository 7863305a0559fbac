import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from skfalkon import AutoFalkonRegressor


@pytest.fixture(autouse=True)
def _offscreen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def flats():
    """One name begins with another, as those of an encoder's outputs do."""
    random, n = np.random.default_rng(0), 120
    X = pd.DataFrame(
        {
            "town": random.choice(["Ayr", "Ely", "Rye"], n),
            "town_area": random.lognormal(4, 1.2, n).round(),
            "listed": pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(n) * 7, "D"),
            "floor": np.where(np.arange(n) % 10, random.integers(8, size=n), np.nan),
        }
    )
    return X, 2 * np.log(X["town_area"]) + 3 * (X["town"] == "Ely") + np.arange(n) / 100


@pytest.fixture(scope="session")
def blend(flats):
    split = np.arange(80), np.arange(80, 120)
    return AutoFalkonRegressor(cv=[split], random_state=0).fit(*flats)
