"""A kernel model: its basis while it is fitted, and the frozen result."""

from .basis import Basis
from .kernel_model import KernelModel, KernelParameters
from .link import Curve, Link, winners
from .spread import Spread
