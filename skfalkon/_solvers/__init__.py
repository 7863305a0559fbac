"""Solvers for the coefficients. They see the rows only through an operator."""

from .base import HeldOut, Monitor, Solution
from .costs import SMALL_PROBLEM, largest_n_centers
from .direct import NormalSystem
from .problem import Problem, Settings

__all__ = [
    "SMALL_PROBLEM",
    "HeldOut",
    "Monitor",
    "NormalSystem",
    "Problem",
    "Settings",
    "Solution",
    "largest_n_centers",
]
