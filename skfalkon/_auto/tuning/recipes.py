"""Which models are worth trying on a table of a given size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._search.tuning.hyperparameters import SHAPES

# With more columns than this, given or encoded, a scale and a warp for each cost more than they
# gain. Such columns are mostly alike, as those of embeddings and pixels are.
_MOST_INPUTS, _MOST_OUTPUTS = 200, 1000
# It takes this many rows for each column to learn its scale, and so many to learn a matrix.
_ROWS_FOR_A_SCALE, _ROWS_FOR_A_MATRIX = 2, 20
# A step under the log loss takes several solves. For two classes and few rows it learns a better
# map; otherwise the squared loss on larger batches learns about as good a one much sooner.
_MOST_ROWS_FOR_LOG_STEPS = 2500
# With more classes than this, a fit under the log loss takes too long for what it adds.
_MOST_CLASSES_FOR_LOG_FITS = 10


class Size(NamedTuple):
    """A table's rows, its columns before and after encoding, and its classes or 0."""

    n_rows: int
    n_inputs: int
    n_outputs: int
    n_classes: int = 0

    @property
    def wide(self) -> bool:
        return self.n_inputs > _MOST_INPUTS or self.n_outputs > _MOST_OUTPUTS


@dataclass(frozen=True)
class Recipe:
    """A kernel and a shape of gamma. "untuned" has no descent, and so no warps.

    A classifier is fitted under `loss`. Its descent is under the squared loss, unless it takes
    `log_steps`.
    """

    kernel: str
    shape: str
    loss: str | None = None
    log_steps: bool = False

    @property
    def name(self) -> str:
        shape = f"{self.shape} metric, warps" if self.shape in SHAPES else "one width"
        return f"{self.kernel}, {shape}" + (", log loss" if self.loss == "log_loss" else "")

    @property
    def params(self) -> dict[str, Any]:
        """What it sets in the estimator."""
        return {"kernel": self.kernel} | ({"loss": self.loss} if self.loss else {})


def recipes_for(size: Size) -> list[Recipe]:
    """The likeliest to win first.

    The Laplacian kernel follows the columns, as trees do. The Matérn kernel is smooth, and can
    turn to sums and differences of columns.
    """
    squared = "squared_error" if size.n_classes else None
    if size.wide or size.n_rows < _ROWS_FOR_A_SCALE * size.n_inputs:
        return [Recipe("matern", "untuned", squared)]
    loss = "log_loss" if 0 < size.n_classes <= _MOST_CLASSES_FOR_LOG_FITS else squared
    log_steps = size.n_classes == 2 and size.n_rows <= _MOST_ROWS_FOR_LOG_STEPS
    matrix = 1 < size.n_outputs <= size.n_rows / _ROWS_FOR_A_MATRIX
    return [
        Recipe("laplacian", "diagonal", loss, log_steps),
        Recipe("matern", "full" if matrix else "diagonal", loss),
    ]
