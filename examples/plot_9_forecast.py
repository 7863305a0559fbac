"""
A forecast with intervals
=========================

:class:`~skfalkon.AutoFalkonRegressor` finds the date column by itself. Rows after the training
dates get a blend that was tuned on held-out stretches of time, the trend, and wider intervals.
"""

# %%
# The table
# ---------
# Five synthetic years of weekly sales grow, follow the seasons, and rise with a discount. Their
# level also wanders, which no model can foresee.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skfalkon import AutoFalkonRegressor

random = np.random.default_rng(0)
weeks = pd.DataFrame({"week": pd.date_range("2020-01-06", "2024-12-30", freq="7D")})
weeks["discount"] = random.random(len(weeks)) < 0.08
sales = (
    200
    + 0.4 * np.arange(len(weeks))
    + 30 * np.sin(2 * np.pi * weeks["week"].dt.day_of_year / 365.25)
    + 25 * weeks["discount"]
    + random.normal(0, 0.7, len(weeks)).cumsum()
    + random.normal(0, 4, len(weeks))
)
past = weeks["week"] < "2024"

# %%
# The fit
# -------
# ``best_score_`` is for weeks among those that it has seen. ``later_score_`` is for a forecast.
model = AutoFalkonRegressor(random_state=0).fit(weeks[past], sales[past])
print(
    f"R² among the dates: {model.best_score_:.2f}, on held-out stretches: {model.later_score_:.2f}"
)

# %%
# The next year
# -------------
future = weeks[~past]
low, high = model.predict_interval(future, coverage=0.9).T
covered = sales[~past].between(low, high).mean()

_, ax = plt.subplots(figsize=(9, 3.8), layout="constrained")
ax.plot(weeks["week"][past], sales[past], ".", color="0.6", label="training rows")
ax.plot(future["week"], sales[~past], ".", color="black", label="what came")
ax.plot(future["week"], model.predict(future), label="forecast")
ax.fill_between(future["week"], low, high, alpha=0.25, label=f"90% interval (holds {covered:.0%})")
ax.set(ylabel="weekly sales")
ax.legend(loc="upper left")
plt.show()
