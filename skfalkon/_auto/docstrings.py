"""The parts of the reference that the two table estimators share."""

from functools import partial

from .._estimators.docstrings import with_shared_docs

_PARAMETERS = """\
categorical_features : "auto" or array-like of str, int or bool, default="auto"
    Columns that are categories though they look like numbers, as in `TableEncoder`.
text_features : "auto" or array-like of str, int or bool, default="auto"
    Columns that are free text though they have few words a cell, as in `TableEncoder`.
time_feature : str, int or None, default="auto"
    The name or position of the column that is the time: dates, or a number such as a year.
    Rows far from its training values get a blend that was tuned for that, and the trend.
    "auto" takes the date column on which the predictions depend most, if there is one. None
    turns this off, and so does a `cv`. See :doc:`/time`.
tuning : dict, default=None
    The `tuning_` of an earlier fit, on a table with the same columns. Then only the encoder and
    the last models are fitted, under that fit's loss and other settings, and `cv` is not used.
cv : int, splitter or iterable of splits, default=None
    The splits that the recipes are tuned and scored on. None is as many of 5 shuffled
    folds as it takes to test on 1000 rows, and one hold-out from 5000 rows on. Any other
    gives one blend for all rows, whatever their time.
scoring : str or callable, default=None
    What the fit aims at, by its loss, its blend's weights or its threshold, and what `cv_results_`
    reports. None is the negative log loss for the classifier, and R² for the regressor or, under
    another loss than the squared one, D².
    A callable can ask only for the predictions of the X that it is given.
max_time : float, default=None
    Seconds for the whole fit. If they are few, it takes fewer steps, centres and splits, and
    then a sample of the rows, with a warning. The result depends on the machine's speed.
n_jobs : int, default=None
    How many processes share the descents. With None, threads use every core.
device : str or list of str, default="auto"
    As in `FalkonRegressor`.
memory_limit : int, str or None, default=None
    Bytes for the encoded table, the tuning's rows and the fits, beyond X itself; on a GPU, for the
    device. With None, the fits on a CPU take 1.5 GB or the encoded table's size. See :doc:`/auto`.
random_state : int, RandomState instance or None, default=None
    Seeds the splits, the minibatches and the centres.
verbose : int, default=0
    If positive, show a progress bar."""

_ATTRIBUTES = """\
encoder_ : TableEncoder
    What turns a table into the columns that `estimators_` take.
estimators_ : list of estimators
    Ordinary Falkon estimators, fitted on all rows. Those that only `later_weights_` uses
    leave out a regression's trend.
weights_ : ndarray of shape (n_estimators,)
    Their weights in the blend for rows among the training dates. They add up to 1.
time_feature_ : str, int or None
    The name of the column that is the time, or its position if the columns have no names.
later_weights_ : ndarray of shape (n_estimators,)
    The weights for rows far from the training dates. Without a time they are `weights_`.
later_score_ : float
    That blend's score on held-out stretches of time. Without a time it is `best_score_`.
cv_results_ : dict of arrays
    A row for each recipe that was tried, and the last for their blend: "recipe", "weight",
    and the test scores as in `GridSearchCV`.
best_score_ : float
    The blend's mean test score. Each part of the held-out rows is scored under the trials
    and weights that the other parts chose.
oof_predictions_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    The predictions or probabilities of that score. NaN where no split tested a row, so pass
    ``cv=5`` to have all; the mean where several did. A fit with a `tuning` has none.
tuning_ : dict
    All that was learned but the coefficients, to be given as `tuning`. Its keys are private.
    The scores of a fit with a `tuning` are those of the fit that it came from.
feature_importances_ : ndarray of shape (n_features_in_,)
    For each input column, its share of the squared change in the predictions when that
    column alone is taken from another training row. It is computed when first asked for.
n_features_in_ : int
    The number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their names, if X had string column names."""

with_table_docs = partial(with_shared_docs, parameters=_PARAMETERS, attributes=_ATTRIBUTES)
