"""Newton's method, for every loss but the squared one."""

from .counts import CountSolver
from .solver import NewtonSolver
from .targetwise import TargetwiseSolver
