"""A table that may be larger than a tuning needs: all its rows, and the sample that is tuned on."""

from .allowance import Allowance
from .sources import Source, source_of
from .table import Change, Grouping, WholeTable, dealt_out
