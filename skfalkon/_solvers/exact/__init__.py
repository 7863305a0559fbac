"""The exact kernel machine, with every row a centre, in memory that grows as the rows do."""

from .problem import ExactProblem
from .sizes import most_rows
