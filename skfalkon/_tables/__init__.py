"""Raw tables: what kind each column is, how its cells are read, and `TableEncoder`."""

from .context import FitContext
from .encoder import TableEncoder
