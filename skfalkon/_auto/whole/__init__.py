"""A table that may be larger than a tuning needs: all its rows, and the sample that is tuned on."""

from .allowance import Allowance
from .table import Grouping, WholeTable
