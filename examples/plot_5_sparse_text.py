"""
Sparse text
===========

The estimators take SciPy's sparse matrices, and keep wide ones sparse, centres included. This
example guesses which part of SciPy a function belongs to from its description. The texts are the
docstrings of the installed SciPy, written by its developers, so nothing is downloaded.
"""

# %%
# The texts
# ---------
# Each is cut off before its list of parameters, and the package's own name is removed.
import importlib
import inspect

import matplotlib.pyplot as plt
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skfalkon import FalkonClassifier, GradientKernelSearchCV

corpus = {}
for topic in ("interpolate", "linalg", "ndimage", "optimize", "signal", "special", "stats"):
    package = importlib.import_module(f"scipy.{topic}")
    for name in package.__all__:
        member = getattr(package, name)
        if callable(member) and (text := inspect.getdoc(member)):
            corpus[text.split("\n---")[0].replace(topic, "")] = topic

train, test, y_train, y_test = train_test_split(
    list(corpus), list(corpus.values()), stratify=list(corpus.values()), random_state=0
)
print(f"{len(train)} texts to train on")

# %%
# The model
# ---------
# TF-IDF rows have unit length, so they need no further scaling. With more columns than rows, the
# search learns one width for all columns, and ``alpha``.
pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), FalkonClassifier())
search = GradientKernelSearchCV(pipeline, cv=2, max_iter=30, random_state=0).fit(train, y_train)
print(repr(search.best_estimator_[-1].centers_))

# %%
# A linear model is hard to beat on bags of words, so always try one too.
linear = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC()).fit(train, y_train)
print(f"Accuracy: kernel {search.score(test, y_test):.3f}, linear {linear.score(test, y_test):.3f}")

figure, axes = plt.subplots(figsize=(6, 5), layout="constrained")
ConfusionMatrixDisplay.from_estimator(
    search, test, y_test, cmap="Blues", colorbar=False, xticks_rotation=45, ax=axes
)
plt.show()
