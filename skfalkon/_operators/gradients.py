"""Gradients that a pass computes along with its sum, and how they join autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._model import Basis


class BasisGradients(NamedTuple):
    """For the mapped centres, the kernel's tensors, and the input map's through the rows."""

    centers: Tensor
    kernel: tuple[Tensor, ...]
    input_map: tuple[Tensor, ...]


class Gradients(NamedTuple):
    """A sum over the rows, and its gradients where they were asked for."""

    value: Tensor
    coef: Tensor | None = None
    basis: BasisGradients | None = None


class KnownGradients(torch.autograd.Function):
    """Hands autograd a scalar whose gradients were computed along with it."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = [g.to(x) for g, x in zip(gradients, inputs, strict=True)]
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(upstream.to(g) * g for g in ctx.gradients)


def differentiable(
    evaluate: Callable[[bool, bool], Gradients], coef: Tensor, basis: Basis, mapped_centers: Tensor
) -> Tensor:
    """The value of `evaluate(of_coef, of_basis)`, which is asked for what autograd will need."""
    tensors = [mapped_centers, *basis.kernel.tensors, *basis.input_map.tensors]
    of_basis = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    found = evaluate(torch.is_grad_enabled() and coef.requires_grad, of_basis)
    inputs, gradients = ([], []) if found.coef is None else ([coef], [found.coef])
    if found.basis is not None:
        inputs += tensors
        gradients += [found.basis.centers, *found.basis.kernel, *found.basis.input_map]
    result: Tensor = KnownGradients.apply(found.value, gradients, *inputs)
    return result
