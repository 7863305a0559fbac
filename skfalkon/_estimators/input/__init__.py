"""Reads and validates X, y and weights, and says what y means."""

from .reading import check_header, is_weightless, read, read_validation
from .targets import Standardise, Tally
from .tasks import Classification, Regression, Task
from .validation import check_features, from_foreign, require_y, to_matrix
