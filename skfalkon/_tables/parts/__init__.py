"""Extends an encoder that was fitted on a sample to a table that lies in parts elsewhere.

The sample settles the kinds, the outputs and a text's terms. A first pass over the parts gives the
scales and the levels, and a second one the target encodings.
"""

from .census import Reduce, recount
from .crossing import Crossing, Part
