"""Training rows, and what can be known of them without a kernel."""

from .class_sample import ClassSample
from .duplicates import positions_among, stack_rows
from .gpu_array import GpuArray
from .merging import merge_equal_rows
from .moments import Moments
from .packed import PackedRows
from .reservoir import class_shares
from .rows import Encoder, LocalRows, Rows
