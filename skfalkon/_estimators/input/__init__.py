"""Reads and validates X, y and weights, and says what y means."""

from .measures import Measure
from .reading import check_header, is_weightless, read, read_validation
from .targets import Standardise, Tally, as_at_fit
from .tasks import Classification, Regression, Task, loss_of, r2_of
from .validation import check_features, from_foreign, require_y, to_matrix
