"""
Calibrated probabilities
========================

:class:`~skfalkon.FalkonClassifier` always has ``predict_proba``. Under the default squared loss it
makes probabilities of the scores by a rising curve, which is fitted on out-of-sample scores during
``fit``. With ``loss="log_loss"`` it is kernel logistic regression. This example compares the two on
synthetic classes that overlap.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.calibration import CalibrationDisplay
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from skfalkon import FalkonClassifier

X, y = make_moons(23_000, noise=0.35, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=3000, random_state=0)

models = {
    loss: FalkonClassifier(loss=loss, n_centers=300, random_state=0).fit(X_train, y_train)
    for loss in ("squared_error", "log_loss")
}
for loss, model in models.items():
    accuracy = model.score(X_test, y_test)
    test_loss = log_loss(y_test, model.predict_proba(X_test))
    print(f"{loss:<14} accuracy {accuracy:.3f}, log loss {test_loss:.3f}")

# %%
# Of the rows that get a probability of 0.8, about 80% should be positive: a calibrated model
# follows the diagonal. Both are close to it. The log loss fits the probabilities directly, and
# scores a little better above.
figure, (*maps, curves) = plt.subplots(ncols=3, figsize=(12, 4), layout="constrained")
for axes, (loss, model) in zip(maps, models.items(), strict=True):
    shades = DecisionBoundaryDisplay.from_estimator(
        model,
        X_train[:400],
        response_method="predict_proba",
        eps=0.2,
        levels=np.linspace(0, 1, 11),
        cmap="RdBu_r",
        ax=axes,
    )
    axes.scatter(*X_train[:400].T, c=y_train[:400], cmap="RdBu_r", edgecolor="white", s=18)
    axes.set_title(f'loss="{loss}"')
    CalibrationDisplay.from_estimator(model, X_test, y_test, n_bins=10, name=loss, ax=curves)
figure.colorbar(shades.surface_, ax=maps, label="probability of the red class")
curves.set(xlabel="predicted probability", ylabel="share of positive rows", title="Calibration")
plt.show()

# %%
# A score of zero stays at one half, so the most probable class is always the predicted one. To
# move the threshold, wrap the classifier in scikit-learn's ``TunedThresholdClassifierCV``.
model = models["squared_error"]
print(np.array_equal(model.predict_proba(X_test).argmax(axis=1), model.predict(X_test)))
