"""The mathematics of kernels: input maps, pairings, profiles and their slopes."""

from .gamma import check_gamma
from .input_map import InputMap
from .kernels import (
    KERNEL_NAMES,
    CustomKernel,
    FormulaKernel,
    Kernel,
    ProfileKernel,
    Pullback,
    formula_of,
    make_kernel,
)
from .points import Matrix, Points, SparsePoints, to_dense, to_host, values_of, with_values
from .warp import Warp, check_warp
