"""The operator for rows on this machine and one device."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from .._data import LocalRows
from .._kernels import Matrix, values_of, with_values
from .._kernels.autograd import weighted_gradients
from .._losses import Hessian, Loss
from .._model import Basis
from .._runtime import map_arrays, row_slices
from .._runtime.linalg import add_gram, solve_lower, zeros
from .._runtime.memory import NoRoomError, is_out_of_memory
from .backends import Block, Work, choose_backend
from .base import Curvature, NormalEquations, Operator, RowFunction
from .blocks import RowBlock, RowBlocks
from .compute import Compute
from .gradients import BasisGradients, Gradients
from .scores import KnownScores

Pass = TypeVar("Pass", bound=Callable[..., Any])

# Enough rows for the Gram product to run at full speed.
_GRAM_ROWS = 2048
_MOST_HALVINGS = 12


def _whole_pass(method: Pass) -> Pass:
    """When memory runs out, let go of what is kept, and take the pass again with half the block.

    It starts over because a sum may already hold a part of the block that failed.
    """

    @wraps(method)
    def shrinking(self: "LocalOperator", *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return method(self, *args, **kwargs)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if self._n_halvings == _MOST_HALVINGS:
                    raise NoRoomError(
                        f"{self.compute.device} ran out of memory, even for {self._blocks.height} "
                        "rows at a time. Free some of it, or lower n_centers or memory_limit."
                    ) from error
            # Out here the traceback, and with it the failed pass's tensors, are gone.
            self._halve()

    return cast(Pass, shrinking)


class LocalOperator(Operator):
    """Walks over blocks of rows, and adds up what the backend makes of each."""

    def __init__(self, rows: LocalRows, basis: Basis, compute: Compute) -> None:
        self.rows, self.basis, self.compute = rows, basis, compute
        self.n_rows = rows.n_rows
        self._device, self._dtype = compute.device, compute.dtype
        self._map = basis.input_map.to(self._device)
        self._map = self._map.with_tensors(tuple(t.detach() for t in self._map.tensors))
        with torch.no_grad():
            centers = self._map(basis.centers, self._dtype)
        work = Work.of(centers, self._dtype, rows.n_targets)
        make = choose_backend(compute.backend, basis.kernel, self._device, compute.n_entries, work)
        self._backend = make(basis.kernel, centers, self._dtype, compute.budget.tiles)
        self.backend_name = self._backend.name
        self._blocks = RowBlocks(rows, self._map, self._backend, compute)
        self._curvature: tuple[Curvature, list[Hessian]] | None = None
        self._known_scores: KnownScores | None = None
        self._nearest: dict[int, np.ndarray] = {}
        self._n_halvings = 0

    def _halve(self) -> None:
        self._n_halvings += 1
        self._blocks.halve()
        # No more than the torch tiles can use on such a block.
        of_block = 48 * self._blocks.height * self.basis.n_centers
        self._backend.workspace = min(self._backend.workspace // 2, of_block)
        self._curvature, self._known_scores, self._nearest = None, None, {}

    def _zeros(self, *shape: int) -> Tensor:
        return zeros(shape, self._device)

    def _split(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        """The centres' coefficients in the backend's dtype, and the intercept."""
        coef, n_centers = coef.to(self._device), self.basis.n_centers
        return coef[:n_centers].to(self._dtype), coef[n_centers:].sum(0)

    def _scores(self, points: Block, coef: Tensor) -> Tensor:
        dual, intercept = self._split(coef)
        return self._backend.matmul(points, dual) + intercept

    def _add(self, total: Tensor, by_center: Tensor, by_row: Tensor) -> None:
        """total += Φᵀ·by_row, given Kᵀ·by_row."""
        total[: len(by_center)] += by_center
        total[len(by_center) :] += by_row.sum(0, dtype=torch.float64)

    def _may_keep(self, n_columns: int) -> bool:
        """Whether there is room to remember the rows' scores, Hessians and nearest centres."""
        return 8 * self.n_rows * (3 * n_columns + 2) <= self._backend.workspace

    def _scored(self, coef: Tensor) -> Iterator[tuple[RowBlock, Tensor]]:
        """Each block, with its targets and weights, and its scores at `coef`."""
        blocks = self._blocks.walk("targets", "weights")
        if self._known_scores and (known := self._known_scores.at(coef)):
            yield from zip(blocks, known, strict=True)
            return
        self._known_scores, kept = None, []
        keep, is_zero = self._may_keep(coef.shape[1]), not coef.any()
        for block in blocks:
            shape = len(block.points), coef.shape[1]
            scores = self._zeros(*shape) if is_zero else self._scores(block.points, coef)
            kept += [scores] * keep
            yield block, scores
        if keep:
            self._known_scores = KnownScores(coef, kept)

    def _hessians(self, at: Curvature | None) -> Iterator[tuple[RowBlock, Hessian]]:
        """Each block with its rows' Hessians, which are their weights unless `at` is given."""
        if at is None:
            yield from ((block, Hessian(block.weights)) for block in self._blocks.walk("weights"))
            return
        # A Newton step asks for the same point in every product.
        known = self._curvature
        if known is not None and known[0].loss == at.loss and known[0].coef.equal(at.coef):
            yield from zip(self._blocks.walk(), known[1], strict=True)
            return
        self._curvature, hessians = None, []
        keep = self._may_keep(at.coef.shape[1])
        for block, scores in self._scored(at.coef):
            hessian = at.loss.curvature(scores, block.targets, block.weights)
            hessians += [hessian] * keep
            yield block, hessian
        if keep:
            self._curvature = Curvature(at.loss, at.coef.clone()), hessians

    @_whole_pass
    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        dual, intercept = self._split(coef)
        total, squares = self._zeros(*coef.shape), self._zeros(coef.shape[1])
        for block in self._blocks.walk("targets", "weights"):
            points, weights = block.points, block.weights
            offset = (intercept - block.targets).to(self._dtype)
            product, weighted = self._backend.normal(
                points, dual, offset, Hessian(weights.to(self._dtype))
            )
            self._add(total, product, weighted)
            squares += (weighted.double().square() / weights.where(weights != 0, 1)).sum(0)
        return total, squares

    @_whole_pass
    def normal_product(self, vectors: Tensor, at: Curvature | None = None) -> Tensor:
        dual, intercept = self._split(vectors)
        total = self._zeros(*vectors.shape)
        for block, hessian in self._hessians(at):
            offset = intercept.to(self._dtype).expand(len(block.points), -1)
            hessian = map_arrays(lambda tensor: tensor.to(self._dtype), hessian)
            self._add(total, *self._backend.normal(block.points, dual, offset, hessian))
        return total

    def _gram_rows(self) -> int:
        row_bytes = 8 * self.basis.size
        if self.compute.budget.spilled:
            # Each lot of rows sends the whole matrix to the host, so they must be few.
            return max(1, (self.compute.budget.spilled_rows >> self._n_halvings) // row_bytes)
        n_entries = 2**22 if self._device.type == "cpu" else 2**26
        height = max(_GRAM_ROWS, n_entries // self.basis.size)
        return max(1, min(height, self._backend.workspace // row_bytes))

    def _whitened(self, features: Tensor, whitener: Tensor | None) -> Tensor:
        return features if whitener is None else solve_lower(whitener, features.T).T.contiguous()

    @_whole_pass
    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        size, n_targets = self.basis.size, self.rows.n_targets
        gram, rhs = self.compute.square_zeros(size), self._zeros(size, n_targets)
        squares, tiling = self._zeros(n_targets), self.compute.tiling(gram)
        whitener = None if whitener is None else whitener.to(self._device)
        for block in self._blocks.walk("targets", "weights"):
            points, roots = block.points, block.weights.sqrt()
            targets = roots * block.targets
            squares += targets.square().sum(0)
            for tile in row_slices(len(points), self._gram_rows()):
                if whitener is None and tiling is None:
                    rhs += self._backend.add_gram(points[tile], roots[tile, 0], targets[tile], gram)
                    continue
                features = self._zeros(tile.stop - tile.start, size)
                self._backend.add_rows(points[tile], roots[tile, 0], features)
                features = self._whitened(features, whitener)
                add_gram(gram, features, tiling)
                rhs += features.T @ targets[tile]
        return NormalEquations(gram, rhs, squares)

    @_whole_pass
    def sketched_gram(
        self, fraction: float, seed: int, at: Curvature | None, whitener: Tensor | None
    ) -> Tensor:
        size = self.basis.size
        gram, random = self.compute.square_zeros(size), np.random.default_rng(seed)
        whitener = None if whitener is None else whitener.to(self._device)
        # Consecutive rows go to different buckets. When a set of buckets has had its
        # share of the rows, it is added to the Gram matrix and emptied.
        n_buckets = max(1, round(min(1.0, fraction) * self.n_rows))
        n_sets = -(-n_buckets // self._gram_rows())
        buckets = self._zeros(-(-n_buckets // n_sets), size)
        share = -(-self.n_rows // n_sets)
        for block, hessian in self._hessians(at):
            part, points = block.part, block.points
            signs = torch.from_numpy(random.choice([-1.0, 1.0], len(points)))
            scale = hessian.diagonal().mean(1).sqrt() * signs.to(self._device, non_blocking=True)
            row = part.start
            while row < part.stop:
                first_bucket = row % share % len(buckets)
                stop = min(part.stop, row + share - row % share)
                if first_bucket:
                    stop = min(stop, row + len(buckets) - first_bucket)
                run = slice(row - part.start, stop - part.start)
                self._backend.add_rows(points[run], scale[run], buckets[first_bucket:])
                if stop % share == 0 or stop == self.n_rows:
                    add_gram(gram, self._whitened(buckets, whitener), self.compute.tiling(gram))
                    buckets.zero_()
                row = stop
        return gram

    def _nearest_centers(self, block: RowBlock) -> np.ndarray:
        if (known := self._nearest.get(block.part.start)) is not None:
            return known
        n_entries = 2**22 if self._device.type == "cpu" else 2**26
        n_entries = min(n_entries, self._backend.workspace // 16)
        tiles = row_slices(len(block.points), n_entries // self.basis.n_centers)
        matrices = (self._backend.matrix(block.points[tile]) for tile in tiles)
        if self._device.type == "cpu":  # NumPy finds a maximum several times as fast as torch.
            nearest = np.concatenate([matrix.numpy().argmax(1) for matrix in matrices])
        else:
            nearest = torch.cat([matrix.argmax(1) for matrix in matrices]).cpu().numpy()
        if self._may_keep(0):
            self._nearest[block.part.start] = nearest
        return nearest

    @_whole_pass
    def curvature_by_center(self, at: Curvature) -> Tensor:
        # On the host, since a GPU would add them up in another order each time.
        total = torch.zeros(
            (self.basis.n_centers, at.coef.shape[1]), dtype=torch.float64, device="cpu"
        )
        for block, hessian in self._hessians(at):
            nearest = torch.from_numpy(self._nearest_centers(block))
            total.index_add_(0, nearest, hessian.diagonal().cpu().expand(-1, total.shape[1]))
        return total.to(self._device)

    @_whole_pass
    def loss_gradient(self, loss: Loss, coef: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self._zeros(), self._zeros(*coef.shape)
        for block, scores in self._scored(coef):
            value += loss(scores, block.targets, block.weights)
            by_row = (block.weights * loss.gradient(scores, block.targets)).to(self._dtype)
            self._add(gradient, self._backend.rmatmul(block.points, by_row), by_row)
        return value, gradient

    @_whole_pass
    def losses_along(
        self, loss: Loss, coef: Tensor, direction: Tensor, lengths: Sequence[float]
    ) -> Tensor:
        values, moves = self._zeros(len(lengths)), []
        for block, scores in self._scored(coef):
            move = self._scores(block.points, direction)
            moves += [move] * self._may_keep(coef.shape[1])
            for i, length in enumerate(lengths):
                values[i] += loss(scores.add(move, alpha=length), block.targets, block.weights)
        if self._known_scores:
            self._known_scores.add_line(direction, lengths, moves)
        return values

    @_whole_pass
    def row_totals(self, function: RowFunction, coef: Tensor) -> Tensor:
        terms = (
            function(scores, each.targets, each.weights) for each, scores in self._scored(coef)
        )
        return reduce(torch.add, terms)

    @_whole_pass
    def row_sum_gradients(
        self, function: RowFunction, coef: Tensor, of_coef: bool, of_basis: bool
    ) -> Gradients:
        value, by_coef = self._zeros(), self._zeros(*coef.shape) if of_coef else None
        coef, by_basis = coef.to(self._device), None
        for block in self._blocks.walk("targets", "weights", *["features"] * of_basis):
            scores = self._scores(block.points, coef).requires_grad_(of_coef or of_basis)
            with torch.enable_grad():
                term = function(scores, block.targets, block.weights)
            value += term.detach()
            if not scores.requires_grad:
                continue
            by_row = torch.autograd.grad(term, scores)[0].to(self._dtype)
            if by_coef is not None:
                self._add(by_coef, self._backend.rmatmul(block.points, by_row), by_row)
            if of_basis:
                terms = self._pullback(block.features, by_row, self._split(coef)[0])
                by_basis = terms if by_basis is None else map_arrays(torch.add, by_basis, terms)
        return Gradients(value, by_coef, by_basis)

    def _pullback(self, features: Matrix, left: Tensor, right: Tensor) -> BasisGradients:
        tensors = tuple(t.detach().requires_grad_() for t in self._map.tensors)
        with torch.enable_grad():
            points = self._map.with_tensors(tensors)(features, self._dtype)
        values = values_of(points)
        found = self._backend.pullback(with_values(points, values.detach()), left, right)
        of_map = weighted_gradients(values, tensors, found.rows)
        return BasisGradients(found.centers, found.kernel, of_map)

    @_whole_pass
    def predict(self, coef: Tensor) -> Tensor:
        scores = torch.empty((self.n_rows, coef.shape[1]), dtype=torch.float64, device="cpu")
        coef, part, pending = coef.to(self._device), slice(0), scores[:0]
        for block in self._blocks.walk():
            # Fetching waits for the device, so it comes after the next block has been sent.
            scores[part].copy_(pending)
            part, pending = block.part, self._scores(block.points, coef)
        scores[part].copy_(pending)
        return scores

    @_whole_pass
    def design_matrix(self) -> Tensor:
        """Φ itself, for an operator on a small sample."""
        matrix = self._zeros(self.n_rows, self.basis.size)
        for block in self._blocks.walk():
            ones = matrix.new_ones(len(block.points))
            self._backend.add_rows(block.points, ones, matrix[block.part])
        return matrix
