"""Which models are worth trying on a table of a given size."""

import math
from dataclasses import replace
from typing import NamedTuple

from sklearn.base import clone

from .._estimators import BaseFalkon
from .._estimators.input import loss_of
from .._losses import LogLoss
from .._tuning import Candidate, Method, Seconds
from .._tuning.screening import FEWEST_SCREENED

# With more columns than this, given or encoded, most of a descent would go to those that say
# nothing. It then takes only the best so many.
_MOST_INPUTS, _MOST_OUTPUTS, _MOST_SCREENED = 100, 1000, 64
# A recipe on only the best so many errs in other ways than those, which the blend gains from.
_FEW_SCREENED = 24
# It takes this many rows for each column to learn its scale, and so many to learn a matrix.
_ROWS_FOR_A_SCALE, _ROWS_FOR_A_MATRIX = 5, 20
# On fewer distinct rows than this, no column can stand out from noise.
_FEWEST_TO_SCREEN = 25
# A matrix for more encoded columns than this would be large, even if nearly all of it is zero.
_WIDEST_MATRIX = 2000
# A step under the log loss takes several solves. For two classes and few rows it learns a better
# map; otherwise the squared loss on larger batches learns about as good a one much sooner.
_MOST_ROWS_FOR_LOG_STEPS = 2500
# With more classes than this, a fit under the log loss takes too long for what it adds.
_MOST_CLASSES_FOR_LOG_FITS = 10
# This is the search's default method.
_METHOD = Method("holdout", "adam", "auto", 200, "auto")
# Trials are judged on all the held-out rows, so they can follow smaller gains than the search's.
_LEAST_GAIN = 0.005
# From this many rows on, more of them are held out, and a gain this small is seldom luck.
_MANY_ROWS, _LEAST_GAIN_ON_MANY = 8000, 0.003


class TableSize(NamedTuple):
    """A table's rows, its columns before and after encoding, and its classes or 0."""

    n_rows: int
    n_inputs: int
    n_outputs: int
    n_classes: int = 0
    #: The rows that are no copies of others.
    n_distinct: float = math.inf
    n_targets: int = 1

    @property
    def n_scores(self) -> int:
        """The columns that a model fits."""
        return self.n_classes if self.n_classes > 2 else self.n_targets

    @property
    def wide(self) -> bool:
        most = min(_MOST_INPUTS, max(FEWEST_SCREENED, self.n_rows / _ROWS_FOR_A_SCALE))
        return self.n_inputs > most or self.n_outputs > _MOST_OUTPUTS


def recipe_of(
    size: TableSize, model: BaseFalkon, kernel: str, shape: str = "untuned", log_steps: bool = False
) -> Candidate:
    log_loss = model.get_params()["loss"] == "log_loss"
    form = "one width" if shape == "untuned" else f"{shape} metric, warps"
    return Candidate(
        clone(model).set_params(kernel=kernel),
        shape,
        frozenset({"gamma", "alpha", "warp"}),
        _METHOD,
        Seconds(
            size.n_outputs,
            size.n_scores,
            LogLoss(size.n_classes > 2) if log_loss else loss_of(model),
        ),
        squared_steps=log_loss and not log_steps,
        least_gain=_LEAST_GAIN if size.n_rows < _MANY_ROWS else _LEAST_GAIN_ON_MANY,
        name=f"{kernel}, {form}" + (", log loss" if log_loss else ""),
    )


def recipes_for(size: TableSize, model: BaseFalkon) -> list[Candidate]:
    """Variants of the seeded `model`, the likeliest to win first.

    The Laplacian kernel follows the columns, as trees do. The Matérn kernel is smooth, and can
    turn to sums and differences of columns. One width on all columns suits those that are
    alike, as in spectra and embeddings.
    """
    one_width, n_columns = recipe_of(size, model, "matern"), size.n_outputs
    if size.wide and size.n_distinct < _FEWEST_TO_SCREEN:
        return [one_width]
    if size.wide:
        n_columns = min(_MOST_SCREENED, max(FEWEST_SCREENED, size.n_rows // _ROWS_FOR_A_SCALE))
    if 0 < size.n_classes <= _MOST_CLASSES_FOR_LOG_FITS:
        model = clone(model).set_params(loss="log_loss")
    log_steps = size.n_classes == 2 and size.n_rows <= _MOST_ROWS_FOR_LOG_STEPS
    matrix = 1 < n_columns <= size.n_rows / _ROWS_FOR_A_MATRIX and size.n_outputs <= _WIDEST_MATRIX
    recipes = [
        recipe_of(size, model, "laplacian", "diagonal", log_steps),
        recipe_of(size, model, "matern", "full" if matrix else "diagonal"),
    ]
    if size.wide:
        screened = (replace(r, n_screened=n_columns, name=f"{r.name}, screened") for r in recipes)
        recipes = [one_width, *screened]
        if n_columns == _MOST_SCREENED:
            narrow = recipe_of(size, model, "laplacian", "diagonal", log_steps)
            recipes.append(replace(narrow, n_screened=_FEW_SCREENED, name=f"{narrow.name}, narrow"))
    # With a seed, and so with centres, of its own, each adds more to the blend.
    seed = model.get_params()["random_state"]
    for place, recipe in enumerate(recipes):
        recipe.model.set_params(random_state=seed + place)
    return recipes
