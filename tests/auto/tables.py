"""Generated raw tables."""

import numpy as np
import pandas as pd


def flats(n_rows, seed=0):
    """Text, gaps, a threshold, and columns that say nothing."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(30, 120, n_rows), random.integers(3, size=n_rows)
    table = pd.DataFrame(
        {
            "area": [f"{value:.1f} m2" for value in area],
            "town": np.array(["Ayr", "Ely", "Rye"])[town],
            "luck": np.where(random.random(n_rows) < 0.1, np.nan, random.random(n_rows)),
            "country": "UK",
        }
    )
    return table, 4 * area + 300 * (area > 80) + 150 * town + random.normal(0, 15, n_rows)
