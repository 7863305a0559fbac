"""Gradients that a pass computes along with its sum, and how they join autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._kernels import Kernel
from .._model import Basis
from .backends import Factory, TorchBackend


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


class _KernelMatrix(torch.autograd.Function):
    """A backend's matrix, which also computes the gradients."""

    @staticmethod
    def forward(ctx: Any, backend: TorchBackend, rows: Tensor, *others: Tensor) -> Tensor:
        matrix, ctx.pull = backend.matrix_with_pullback(rows.detach())
        # The pullback reads these, so autograd must object if one has been changed in place.
        ctx.save_for_backward(result := matrix.detach(), rows, *others)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        inputs, found = ctx.saved_tensors[1:], ctx.pull(weights)
        gradients = found.rows, found.centers, *found.kernel
        return None, *(g.to(x) for g, x in zip(gradients, inputs, strict=True))


def kernel_matrix(
    make_backend: Factory, kernel: Kernel, rows: Tensor, centers: Tensor, workspace: int
) -> Tensor:
    """K for dense mapped rows and centres, differentiable for both and the kernel's tensors."""
    backend = make_backend(kernel, centers.detach(), rows.dtype, workspace)
    inputs = rows, centers, *kernel.tensors
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
        return backend.matrix(rows.detach())
    matrix: Tensor = _KernelMatrix.apply(backend, *inputs)
    return matrix
