"""Training rows, and what can be known of them without a kernel."""

from .duplicates import is_among, stack_rows
from .gpu_array import GpuArray
from .moments import Moments
from .rows import Encoder, LocalRows, Rows
