"""What the search and the table estimators both tune with: candidates, a study, and a clock."""

from .candidate import Candidate
from .clock import Clock
from .descent.set_up import set_up
from .descent.steps import Method
from .fits import ReadRows, Values
from .neighbours import UNCHANGED, Factors, Ways
from .seconds import Seconds
from .study import Study
