"""
Free text
=========

A column of sentences needs no preparation. This example guesses which part of SciPy a function
belongs to from its name and its description. The texts are the docstrings of the installed
SciPy, written by its developers, so nothing is downloaded.
"""

# %%
# The table
# ---------
# Each description is cut off before its list of parameters, and the package's own name is removed.
import importlib
import inspect

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skfalkon import AutoFalkonClassifier

rows = []
for part in ("interpolate", "linalg", "ndimage", "optimize", "signal", "special", "stats"):
    package = importlib.import_module(f"scipy.{part}")
    for name in package.__all__:
        if callable(member := getattr(package, name)) and (text := inspect.getdoc(member)):
            description = text.split("\n---")[0].replace(part, "")
            rows.append((name, description, text.count(" : "), part))

table = pd.DataFrame(rows, columns=["name", "description", "n_parameters", "part"])
table = table.drop_duplicates("description")
train, test = train_test_split(table, stratify=table["part"], random_state=0)
train.head()

# %%
# The model
# ---------
# The descriptions are found to be text. A name is one word, so it must be named for its pieces,
# such as "filter", to be used. ``cv=2`` only keeps the example quick.
model = AutoFalkonClassifier(text_features=["name"], cv=2, random_state=0)
model.fit(train.drop(columns="part"), train["part"])
print(model.encoder_.column_to_kind_)

linear = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC())
linear.fit(train["description"], train["part"])
print(f"Accuracy: {model.score(test, test['part']):.3f}")
print(f"A linear model of the words: {linear.score(test['description'], test['part']):.3f}")

# %%
# A text counts as one column among the importances.
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
pd.Series(model.feature_importances_, model.feature_names_in_).plot.barh(
    ax=left, title="Importance"
)
ConfusionMatrixDisplay.from_estimator(
    model, test, test["part"], cmap="Blues", colorbar=False, xticks_rotation=45, ax=right
)
plt.show()
