"""The main job on real data that needs no download: untuned and tuned, side by side."""

import time

from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV

JOBS = [
    ("diabetes, R²", load_diabetes, FalkonRegressor()),
    ("digits, accuracy", load_digits, FalkonClassifier()),
]

for name, load, untuned in JOBS:
    X, y = load(return_X_y=True)
    cv = ShuffleSplit(1, test_size=0.6, random_state=0)
    tuned = GradientKernelSearchCV(untuned, random_state=0)
    for label, model in (("untuned", untuned), ("tuned", tuned)):
        began = time.perf_counter()
        scores = cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=cv)
        seconds = time.perf_counter() - began
        print(f"{name:<17} {label:<8} {scores.mean():.3f}  in {seconds:5.1f} s", flush=True)
