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


def orders(n_rows, seed=0):
    """A number with a long tail, a few towns, and shops and items that are too many to sample."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(1).normal(size=(3, 300))
    price, town = random.lognormal(size=n_rows), random.integers(3, size=n_rows)
    shop, item = random.integers(300, size=n_rows), random.integers(30, size=n_rows)
    table = pd.DataFrame(
        {
            "price": price,
            "town": np.array(["Ayr", "Ely", "Rye"])[town],
            "shop": [f"shop{number}" for number in shop],
            "item": [f"item{number}" for number in item],
        }
    )
    y = np.log(price) + effects[0, town] + effects[1, shop] + effects[2, item]
    return table, y + 0.2 * random.standard_normal(n_rows)
