"""Raw tables: what kind each column is, how its cells are read, and `TableEncoder`."""

from .columns import as_frame
from .encoder import TableEncoder
from .targets import FitContext
