"""A fitted model as a torch module or an ONNX graph.

`blueprint.py` says what the model computes. Its steps are written once, in the methods of a torch
tensor, which the symbols of an ONNX graph have too.
"""

from .functions import to_onnx, to_torch
