"""A blueprint as a torch module."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._kernels.stages import Stage
from .._runtime import CPU, row_slices
from .blueprint import Blueprint
from .links import Step
from .routes import Branches, Route, total
from .terms import Terms

# The most numbers in an intermediate result of a tile, and the rows that share its centres.
_TILE_VALUES, _TILE_ROWS = 2**19, 64


class _WithArrays(nn.Module):
    """Keeps copies of arrays as buffers."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(np.array(array, order="C"), device=CPU))
        self._names = list(arrays)

    @property
    def arrays(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]


class StageLayer(_WithArrays):
    def __init__(self, stage: Any) -> None:
        super().__init__({field.name: getattr(stage, field.name) for field in fields(stage)})
        self.kind = type(stage)

    def extra_repr(self) -> str:
        return self.kind.__name__

    def forward(self, rows: Tensor) -> Any:
        return self.kind(*self.arrays)(rows)


class LinkLayer(nn.Module):
    def __init__(self, link: Step) -> None:
        super().__init__()
        self.link = link

    def forward(self, scores: Tensor) -> Any:
        return self.link(scores)


class TermsLayer(_WithArrays):
    coef: Tensor

    def __init__(self, terms: Terms) -> None:
        arrays = {f"centers{i}": array for i, array in enumerate(terms.arrays)}
        super().__init__(arrays | {"coef": terms.coef})
        self.entries, self.depth = terms.entries, terms.depth

    def tiles(self, n_rows: int) -> Iterator[tuple[slice, slice]]:
        """The rows and the centres of each."""
        n_entries, n_centers = max(1, _TILE_VALUES // self.depth), self.coef.shape[1]
        width = min(n_centers, max(1, n_entries // min(n_rows, _TILE_ROWS)))
        for rows in row_slices(n_rows, n_entries // width):
            yield from ((rows, centers) for centers in row_slices(n_centers, width))

    def scores(self, rows: Tensor, centers: slice) -> Any:
        *arrays, coef = (array[:, centers] for array in self.arrays)
        return self.entries(rows, *arrays) @ coef.T

    def forward(self, rows: Tensor) -> Any:
        # One row needs no more than the centres' own memory, and `torch.func` needs plain autograd.
        if len(rows) <= 1 or len(rows) * self.coef.shape[1] * self.depth <= _TILE_VALUES:
            return self.scores(rows, slice(None))
        return _ByTiles.apply(rows, self)


class _ByTiles(torch.autograd.Function):
    """Computes each tile again for the gradient, where autograd would keep them all."""

    @staticmethod
    def forward(rows: Tensor, layer: TermsLayer) -> Tensor:
        scores = rows.new_zeros(len(rows), len(layer.coef))
        for some, centers in layer.tiles(len(rows)):
            scores[some] += layer.scores(rows[some], centers)
        return scores

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, TermsLayer], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.layer = inputs[1]

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        (rows,), twice = ctx.saved_tensors, torch.is_grad_enabled()
        total = weights.new_zeros(rows.shape)
        for some, centers in ctx.layer.tiles(len(rows)):
            with torch.enable_grad():
                block = rows[some]
                scores = ctx.layer.scores(block, centers)
            total[some] += torch.autograd.grad(scores, block, weights[some], create_graph=twice)[0]
        return total, None


class Sum(nn.ModuleList):
    """The sum of its layers' outputs."""

    def forward(self, rows: Tensor) -> Any:
        return sum(layer(rows) for layer in self)


class BranchesLayer(nn.Module):
    def __init__(self, join: Callable[..., Tensor], routes: Iterable[nn.Module]) -> None:
        super().__init__()
        self.join, self.routes = join, nn.ModuleList(routes)

    def forward(self, rows: Tensor) -> Any:
        return self.join(*(route(rows) for route in self.routes))


def _layers(route: Route, made: dict[int, nn.Module]) -> nn.Module:
    """`made` has the layer of each part so far, so that a part which recurs is stored once."""
    for part in route:
        if id(part) in made:
            continue
        if isinstance(part, Branches):
            routes = [_layers(each, made) for each in part.routes]
            made[id(part)] = Sum(routes) if part.join is total else BranchesLayer(part.join, routes)
        elif isinstance(part, Terms):
            made[id(part)] = TermsLayer(part)
        else:
            made[id(part)] = StageLayer(part) if isinstance(part, Stage) else LinkLayer(part)
    return nn.Sequential(*(made[id(part)] for part in route))


class FalkonModule(nn.Module):
    """A fitted model's predictions or probabilities, as `skfalkon.to_torch` describes."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.n_columns, self.output_shape = blueprint.n_columns, blueprint.output_shape
        self.takes_encoded = blueprint.encoder is not None
        self.scaling, self.members = _layers(blueprint.scaling, {}), _layers(blueprint.route, {})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow `to` and its kin to a device, but not to a type.

        Origins far from zero and coefficients that cancel would lose their digits in silence.
        """

        def keeping_type(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        return super()._apply(keeping_type, recurse)

    def forward(self, X: Tensor) -> Tensor:
        source = " that the model's TableEncoder gives" if self.takes_encoded else ""
        if not isinstance(X, Tensor) or X.is_complex():
            raise TypeError(
                f"X must be a tensor of real numbers. Pass torch.as_tensor of the columns{source}."
            )
        if X.shape[-1:] != (self.n_columns,):
            raise ValueError(
                f"X has the shape {tuple(X.shape)}, but its last axis must have the "
                f"{self.n_columns} columns{source or ' that the model was fitted on'}."
            )
        dense = X if X.layout == torch.strided else X.to_dense()
        rows = dense.reshape(-1, self.n_columns).double()
        # An infinite value is far from every centre, and would give the intercept in silence.
        unless_finite = (rows.detach() * 0).sum(1, keepdim=True)
        output: Tensor = self.members(self.scaling(rows)) + unless_finite
        output = output.reshape((*X.shape[:-1], *self.output_shape))
        return output.to(X.dtype) if X.is_floating_point() else output
