"""Vector-Jacobian products."""

from collections.abc import Sequence

import torch
from torch import Tensor


def weighted_gradients(
    output: Tensor, inputs: Sequence[Tensor], weights: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of Σ weights ∘ output; zero for an input that it does not depend on.

    Given the weights as `grad_outputs`, torch would import SymPy, which can take seconds.
    """
    with torch.enable_grad():
        total = (output * weights).sum()
    return torch.autograd.grad(total, inputs, materialize_grads=True)
