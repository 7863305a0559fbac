"""The mathematics of kernels: input maps, pairings, profiles and their slopes."""

from .input_map import InputMap, check_gamma
from .kernels import KERNEL_NAMES, CustomKernel, Kernel, ProfileKernel, make_kernel
from .points import Matrix, Points, SparsePoints, to_dense, values_of, with_values

__all__ = [
    "KERNEL_NAMES",
    "CustomKernel",
    "InputMap",
    "Kernel",
    "Matrix",
    "Points",
    "ProfileKernel",
    "SparsePoints",
    "check_gamma",
    "make_kernel",
    "to_dense",
    "values_of",
    "with_values",
]
