"""The mathematics of kernels: input maps, pairings, profiles and their slopes."""

from .input_map import InputMap, check_gamma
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
from .points import Matrix, Points, SparsePoints, to_dense, values_of, with_values

__all__ = [
    "KERNEL_NAMES",
    "CustomKernel",
    "FormulaKernel",
    "InputMap",
    "Kernel",
    "Matrix",
    "Points",
    "ProfileKernel",
    "Pullback",
    "SparsePoints",
    "check_gamma",
    "formula_of",
    "make_kernel",
    "to_dense",
    "values_of",
    "with_values",
]
