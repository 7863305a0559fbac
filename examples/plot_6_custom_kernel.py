"""
A kernel of your own
====================

``kernel`` may be any function of two torch tensors that returns their kernel matrix. If it is a
``torch.nn.Module``, the search learns its parameters, with no gradient written by hand. Here a
kernel that knows about seasons and trends forecasts a synthetic series.
"""

# %%
# The kernel
# ----------
# It gets blocks of rows as they are in ``X``, and must be positive semi-definite. Parameters that
# must stay positive are stored as logarithms.
import matplotlib.pyplot as plt
import numpy as np
import torch

from skfalkon import FalkonRegressor, GradientKernelSearchCV


class SeasonAndTrend(torch.nn.Module):
    """A periodic kernel plus a linear one, for rows whose only column is the time."""

    def __init__(self, period):
        super().__init__()
        self.log_period = torch.nn.Parameter(torch.tensor(float(period)).log())
        self.log_sharpness = torch.nn.Parameter(torch.tensor(0.0))

    def forward(self, A, B):
        phase = torch.pi * (A - B.T) / self.log_period.exp()
        return torch.exp(-self.log_sharpness.exp() * torch.sin(phase) ** 2) + A @ B.T


def series(t):
    return np.sin(2 * np.pi * t / 1.3) + 0.5 * np.cos(4 * np.pi * t / 1.3) + 0.3 * t


random = np.random.default_rng(0)
X = random.uniform(0, 5, (400, 1))
y = series(X[:, 0]) + 0.2 * random.standard_normal(len(X))

# %%
# Learning the period
# -------------------
# Gradients find the nearest optimum, so start from a fair guess: 1.2, where the truth is 1.3. The
# module that you pass is never changed; the learned one is ``kernel_``.
model = FalkonRegressor(kernel=SeasonAndTrend(period=1.2), n_centers=100, random_state=0)
search = GradientKernelSearchCV(model, cv=2, random_state=0).fit(X, y)
print(f"Learned period: {search.best_estimator_.kernel_.log_period.exp().item():.3f}")

# %%
# A distance kernel falls back towards a constant beyond the data. The periodic one carries on.
models = {
    "Matérn": FalkonRegressor(gamma=10).fit(X, y),
    "season and trend, guessed": model.fit(X, y),
    "season and trend, learned": search,
}
t = np.linspace(0, 9, 600)
figure, axes = plt.subplots(figsize=(10, 4), layout="constrained")
axes.scatter(X, y, s=6, color="silver")
for name, fitted in models.items():
    axes.plot(t, fitted.predict(t[:, None]), label=name)
axes.plot(t, series(t), "k:", label="truth")
axes.set(xlabel="time", ylabel="y")
axes.legend()
plt.show()
