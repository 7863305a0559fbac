"""Solvers for the coefficients. They see the rows only through an operator."""

from .base import Attempt, HeldOut, Monitor, Settings, Solution
from .costs import is_small
from .direct import DirectSolver, NormalSystem
from .exact import ExactProblem, most_rows
from .problem import Problem
