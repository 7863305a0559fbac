"""
Intervals that follow the row
=============================

:meth:`~skfalkon.AutoFalkonRegressor.predict_interval` gives a range for each row's target. In this
synthetic table the rents of large flats vary more, and so do those of one town. Nobody tells the
model so.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skfalkon import AutoFalkonRegressor

random = np.random.default_rng(0)
TOWNS = ["Ayr", "Ely"]


def draw(n_rows):
    area, town = random.uniform(20, 140, n_rows), random.choice(TOWNS, n_rows)
    spread = np.where(town == "Ely", 0.2, 0.07)
    rent = 90 * np.sqrt(area) + 10 * area * spread * (random.gamma(4, 0.5, n_rows) - 2)
    return pd.DataFrame({"area": area, "town": town}), rent


model = AutoFalkonRegressor(random_state=0).fit(*draw(2000))
flats, rent = draw(4000)

# %%
# The noise is skewed, so the intervals reach further up than down.
figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for axes, town in zip(panels, TOWNS, strict=True):
    grid = pd.DataFrame({"area": np.linspace(20, 140, 200), "town": town})
    shown = np.flatnonzero(flats["town"] == town)[:500]
    axes.scatter(flats["area"][shown], rent[shown], s=5, color="gray", label="new rows")
    for coverage in 0.9, 0.5:
        low, high = model.predict_interval(grid, coverage).T
        label = f"{coverage:.0%} interval"
        axes.fill_between(grid["area"], low, high, color="C0", alpha=1.1 - coverage, label=label)
    axes.plot(grid["area"], model.predict(grid), color="k", label="prediction")
    axes.set(xlabel="area", title=town)
panels[0].set_ylabel("rent")
panels[0].legend(loc="upper left")
plt.show()

# %%
# The coverage is promised over all new rows. As the width follows the row, each town comes close.
# With so few training rows, it is a few points above or below 90% from one sample to the next.
low, high = model.predict_interval(flats).T
found = flats.assign(covered=(low <= rent) & (rent <= high), width=high - low)
print(f"{found['covered'].mean():.1%} of new rents are inside the 90% interval.")
print(found.groupby("town")[["covered", "width"]].mean().round(2))
