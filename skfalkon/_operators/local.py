"""The operator for rows on this machine and one device."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .._kernels import Points, values_of, with_values
from .._runtime.linalg import add_gram, solve_lower, zeros
from .._runtime.threads import row_slices
from .backends import Block, Stored, choose_backend
from .base import Curvature, NormalEquations, Operator, RowFunction
from .basis import Basis
from .compute import Compute

if TYPE_CHECKING:
    from .rows import LocalRows

# Rows that are on disk because they are many should not pile up in memory.
_KEPT_OF_A_FILE = 2**28
_KEPT_FOR_A_SMALL_GAIN = 2**30
# Enough rows for the Gram product to run at full speed.
_GRAM_ROWS = 2048


class LocalOperator(Operator):
    """Walks over blocks of rows, and keeps as many as the budget allows.

    An eighth of the budget goes to the backend's tiles, an eighth to the block in hand,
    a quarter to the penalty, and half to kept blocks. These are kernel entries where
    reading beats computing, and mapped rows otherwise.
    """

    def __init__(self, rows: "LocalRows", basis: Basis, compute: Compute) -> None:
        self.rows, self.basis, self.compute = rows, basis, compute
        self.n_rows = rows.n_rows
        self._device, self._dtype = compute.device, compute.dtype
        self._map = basis.input_map.to(self._device)
        self._map = self._map.with_tensors(tuple(t.detach() for t in self._map.tensors))
        backend = choose_backend(compute.backend, basis.kernel, self._device, compute.n_entries)
        with torch.no_grad():
            centers = self._map(basis.centers, self._dtype)
        self._backend = backend(basis.kernel, centers, self._dtype, compute.memory // 8)
        self.backend_name = backend.name

        dense = not self._map.keep_sparse
        width = rows.width(dense)
        self._mapped_bytes = width * (self._dtype.itemsize if dense else 16)
        self._stored_bytes = basis.n_centers * self._dtype.itemsize
        room = compute.memory // 2 if compute.reuse else 0
        self._room = min(room, _KEPT_OF_A_FILE) if rows.on_disk else room
        self._kept: dict[int, Block] = {}
        self._curvature: tuple[Curvature, dict[int, Tensor]] | None = None
        gain = self._backend.gain_from_storing(rows.cost_of_entry(dense))
        self._store = gain > 1.5 or self.n_rows * self._stored_bytes <= 2**25
        if self._store and gain < 4:
            self._room = min(self._room, _KEPT_FOR_A_SMALL_GAIN)

        # A block is short enough for Ctrl-C to be prompt.
        n_entries = 2**28 if self._device.type == "cpu" else 2**34
        block_bytes = min(compute.memory // 8, n_entries // 4)
        row_bytes = 24 * width + 48 * rows.n_targets + 16
        height = min(n_entries // basis.n_centers, int(block_bytes / row_bytes))
        if self._store and 0 < self._room < self.n_rows * self._stored_bytes:
            # Small blocks let a part of the matrix be kept when all of it cannot.
            height = min(height, max(256, self._room // (8 * self._stored_bytes)))
        self._blocks = row_slices(self.n_rows, height)

    def _points(self, part: slice) -> Points:
        return self._map(self.rows.features(part), self._dtype)

    def _block(self, part: slice) -> Block:
        if (kept := self._kept.get(part.start)) is not None:
            return kept
        block: Block = self._points(part)
        size = len(block) * self._mapped_bytes
        if self._store and len(block) * self._stored_bytes <= self._room:
            block, size = Stored(self._backend.matrix(block)), len(block) * self._stored_bytes
        if size <= self._room:
            self._room -= int(size)
            self._kept[part.start] = block
        return block

    def _walk(self) -> Iterator[tuple[slice, Block]]:
        for part in self._blocks:
            yield part, self._block(part)

    def _targets(self, part: slice) -> Tensor:
        return torch.from_numpy(self.rows.targets(part)).to(self._device)

    def _weights(self, part: slice) -> Tensor:
        return torch.from_numpy(self.rows.weights(part)).to(self._device)[:, None]

    def _zeros(self, *shape: int) -> Tensor:
        return zeros(shape, self._device)

    def _split(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        """The centres' coefficients in the backend's dtype, and the intercept."""
        coef, n_centers = coef.to(self._device), self.basis.n_centers
        return coef[:n_centers].to(self._dtype), coef[n_centers:].sum(0)

    def _scores(self, block: Block, coef: Tensor) -> Tensor:
        dual, intercept = self._split(coef)
        return self._backend.matmul(block, dual) + intercept

    def _add(self, total: Tensor, by_center: Tensor, by_row: Tensor) -> None:
        """total += Φᵀ·by_row, given Kᵀ·by_row."""
        total[: len(by_center)] += by_center
        total[len(by_center) :] += by_row.sum(0, dtype=torch.float64)

    def _hessian(
        self, part: slice, block: Block, at: Curvature | None
    ) -> tuple[Tensor, Tensor | None]:
        """The rows' weights, and their probabilities if those couple the columns."""
        weights = self._weights(part)
        if at is None:
            return weights, None
        # A Newton step asks for the same point in every product.
        known = self._curvature
        if known is None or known[0].loss != at.loss or not known[0].coef.equal(at.coef):
            known = self._curvature = Curvature(at.loss, at.coef.clone()), {}
        if (shares := known[1].get(part.start)) is None:
            shares = at.loss.probabilities(self._scores(block, at.coef))
            if 8 * self.n_rows * shares.shape[1] <= self.compute.memory // 8:
                known[1][part.start] = shares
        if at.loss.multinomial:
            return weights, shares
        return weights * shares * (1 - shares), None

    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        dual, intercept = self._split(coef)
        total, squares = self._zeros(*coef.shape), self._zeros(coef.shape[1])
        for part, block in self._walk():
            weights = self._weights(part)
            offset = (intercept - self._targets(part)).to(self._dtype)
            product, weighted = self._backend.normal(block, dual, offset, weights.to(self._dtype))
            self._add(total, product, weighted)
            squares += (weighted.double().square() / weights.where(weights != 0, 1)).sum(0)
        return total, squares

    def normal_product(self, vectors: Tensor, at: Curvature | None = None) -> Tensor:
        dual, intercept = self._split(vectors)
        total = self._zeros(*vectors.shape)
        for part, block in self._walk():
            weights, shares = self._hessian(part, block, at)
            offset = intercept.to(self._dtype).expand(len(block), -1)
            shares = None if shares is None else shares.to(self._dtype)
            self._add(
                total, *self._backend.normal(block, dual, offset, weights.to(self._dtype), shares)
            )
        return total

    def _gram_rows(self) -> int:
        height = max(_GRAM_ROWS, 2**22 // self.basis.size)
        return max(1, min(height, self.compute.memory // (64 * self.basis.size)))

    def _whitened(self, features: Tensor, whitener: Tensor | None) -> Tensor:
        return features if whitener is None else solve_lower(whitener, features.T).T.contiguous()

    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        size, n_targets = self.basis.size, self.rows.n_targets
        gram, rhs = self._zeros(size, size), self._zeros(size, n_targets)
        squares = self._zeros(n_targets)
        whitener = None if whitener is None else whitener.to(self._device)
        for part, block in self._walk():
            roots = self._weights(part).sqrt()
            targets = roots * self._targets(part)
            squares += targets.square().sum(0)
            for tile in row_slices(len(block), self._gram_rows()):
                if whitener is None:
                    rhs += self._backend.add_gram(block[tile], roots[tile, 0], targets[tile], gram)
                    continue
                features = self._zeros(tile.stop - tile.start, size)
                self._backend.add_rows(block[tile], roots[tile, 0], features)
                features = self._whitened(features, whitener)
                add_gram(gram, features)
                rhs += features.T @ targets[tile]
        return NormalEquations(gram, rhs, squares)

    def sketched_gram(
        self,
        fraction: float,
        seed: int,
        at: Curvature | None = None,
        whitener: Tensor | None = None,
    ) -> Tensor:
        size = self.basis.size
        gram, random = self._zeros(size, size), np.random.default_rng(seed)
        whitener = None if whitener is None else whitener.to(self._device)
        # Consecutive rows go to different buckets. When a set of buckets has had its
        # share of the rows, it is added to the Gram matrix and emptied.
        n_buckets = max(1, round(min(1.0, fraction) * self.n_rows))
        n_sets = -(-n_buckets // self._gram_rows())
        buckets = self._zeros(-(-n_buckets // n_sets), size)
        share = -(-self.n_rows // n_sets)
        for part, block in self._walk():
            weights, shares = self._hessian(part, block, at)
            if shares is not None:
                weights = weights * shares * (1 - shares)
            signs = torch.from_numpy(random.choice([-1.0, 1.0], len(block)))
            scale = weights.mean(1).sqrt() * signs.to(self._device)
            row = part.start
            while row < part.stop:
                first_bucket = row % share % len(buckets)
                stop = min(part.stop, row + share - row % share)
                if first_bucket:
                    stop = min(stop, row + len(buckets) - first_bucket)
                run = slice(row - part.start, stop - part.start)
                self._backend.add_rows(block[run], scale[run], buckets[first_bucket:])
                if stop % share == 0 or stop == self.n_rows:
                    add_gram(gram, self._whitened(buckets, whitener))
                    buckets.zero_()
                row = stop
        return gram

    def row_sum_gradients(
        self, function: RowFunction, coef: Tensor, of_coef: bool, of_basis: bool
    ) -> list[Tensor]:
        value, by_coef = self._zeros(), self._zeros(*coef.shape)
        by_basis: list[Tensor] = []
        for part, block in self._walk():
            scores = self._scores(block, coef).requires_grad_(of_coef or of_basis)
            with torch.enable_grad():
                term = function(scores, self._targets(part), self._weights(part))
            value += term.detach()
            if not scores.requires_grad:
                continue
            by_row = torch.autograd.grad(term, scores)[0].to(self._dtype)
            if of_coef:
                self._add(by_coef, self._backend.rmatmul(block, by_row), by_row)
            if of_basis:
                terms = self._pullback(part, by_row, self._split(coef)[0])
                by_basis = (
                    [a + b for a, b in zip(by_basis, terms, strict=True)] if by_basis else terms
                )
        return [value, *[by_coef] * of_coef, *by_basis]

    def _pullback(self, part: slice, left: Tensor, right: Tensor) -> list[Tensor]:
        tensors = tuple(t.detach().requires_grad_() for t in self._map.tensors)
        with torch.enable_grad():
            points = self._map.with_tensors(tensors)(self.rows.features(part), self._dtype)
        values = values_of(points)
        of_rows, *rest = self._backend.pullback(with_values(points, values.detach()), left, right)
        return [*rest, *torch.autograd.grad(values, tensors, of_rows)]

    def predict(self, coef: Tensor) -> Tensor:
        scores = torch.empty((self.n_rows, coef.shape[1]), dtype=torch.float64, device="cpu")
        for part, block in self._walk():
            scores[part] = self._scores(block, coef)
        return scores

    def design_matrix(self) -> Tensor:
        """Φ itself, for an operator on a small sample."""
        matrix = self._zeros(self.n_rows, self.basis.size)
        for part, block in self._walk():
            self._backend.add_rows(block, matrix.new_ones(len(block)), matrix[part])
        return matrix
