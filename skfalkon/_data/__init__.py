"""Training rows, and what can be known of them without a kernel."""

from .class_sample import ClassSample, class_shares
from .duplicates import positions_among, stack_rows
from .gpu_array import GpuArray
from .merging import merge_equal_rows
from .moments import Moments
from .rows import Encoder, LocalRows, Rows
