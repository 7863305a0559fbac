"""Raw tables: what kind each column is, how its cells are read, and `TableEncoder`."""

from .columns import as_frame
from .copies import copies_in, first_equal_cells, hashed_rows
from .encoder import TableEncoder
from .labels import class_labels, class_places, target_numbers
from .outputs import Output
from .targets import KnownTargets
from .views import (
    Separable,
    check_columns,
    codings_of,
    encoded_blocks,
    fit_packed,
    output_groups,
    outputs_of,
    packed,
    positions_of,
)
