"""What the Triton, NVRTC and KeOps backends share: every product from two symmetric sums.

All compile at run time, on machines that their authors never saw. So each routine is
compared with the torch tiles before its first use, and replaced by them if it fails.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..._compat import cached_property
from ..._kernels import FormulaKernel, Kernel, Points, Pullback
from ..._kernels.kernels import OffsetKernel
from ..._losses import Hessian
from ..._runtime.devices import CPU
from ..._runtime.forks import RenewedLock
from ..rates import has_slow_float64, rates_of
from .torch_tiles import Block, PullWeights, TorchBackend, check_factors, has_compiled_formula

# Calls one routine of a backend, given rows and a factor for each row and each centre.
_TRIALS: dict[str, Callable[[TorchBackend, Tensor, Tensor, Tensor], list[Tensor]]] = {
    "matmul": lambda backend, rows, left, right: [backend.matmul(rows, right)],
    "rmatmul": lambda backend, rows, left, right: [backend.rmatmul(rows, left)],
    "both_products": lambda backend, rows, left, right: [*backend.both_products(rows, right, left)],
    "pullback": lambda backend, rows, left, right: _gradients(backend.pullback(rows, left, right)),
    "matrix": lambda backend, rows, left, right: [backend.matrix(rows)],
    "add_rows": lambda backend, rows, left, right: [_bucketed(backend, rows, left)],
}
# Plain TF32, the likeliest fault in float32, is off by more than this.
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}
# What computing an entry takes, in the operations of `Rates`: once for its profile, and for each
# column with and without tensor cores. These are fitted to an H200's products and its stored K.
_OF_A_PROFILE, _OF_A_COLUMN_ON_TENSOR_CORES, _OF_A_COLUMN = 36, 12 / 7, 7.5
# How far from the origin the trials' points lie. Each takes a distance in another way.
_TRIAL_LENGTHS = 2, 8, 40

_lock = RenewedLock()
_passed: set[tuple[Any, ...]] = set()
_failed: set[tuple[str, torch.device]] = set()


def _gradients(pullback: Pullback) -> list[Tensor]:
    return [pullback.rows, pullback.centers, *pullback.kernel]


def _bucketed(backend: TorchBackend, rows: Tensor, scale: Tensor) -> Tensor:
    out = rows.new_ones((len(rows) // 2, len(backend.centers) + 1), dtype=torch.float64)
    backend.add_rows(rows, scale[:, 0].double(), out)
    return out


def is_broken(name: str, device: torch.device) -> bool:
    return (name, device) in _failed


def report_failure(name: str, device: torch.device, error: Exception, required: bool) -> None:
    """Raise if the caller named the backend; otherwise warn once, and avoid it from now on."""
    cause = f"backend={name!r} does not work on {device} ({type(error).__name__}: {error})"
    if required:
        raise RuntimeError(f"{cause}. Use backend='auto' or 'torch'.") from error
    with _lock():
        if not is_broken(name, device):
            _failed.add((name, device))
            remedy = "Set backend='torch' to silence this."
            warnings.warn(f"{cause}, so a slower one takes over. {remedy}", stacklevel=2)


class FusedBackend(TorchBackend, ABC):
    """Dense rows and a built-in kernel. Unless `required`, a failure is not an error."""

    fuses_entries: ClassVar[bool] = False
    uses_tensor_cores: ClassVar[bool] = False
    #: For wider rows the gradient is mostly two matrix products, which torch does in one piece.
    widest_gradient: ClassVar[float] = 128
    kernel: FormulaKernel
    centers: Tensor

    def __init__(self, *args: Any, required: bool = True) -> None:
        super().__init__(*args)
        self._required = required
        self._on_trial = False

    @classmethod
    def supports(cls, kernel: Kernel) -> bool:
        return has_compiled_formula(kernel)

    @abstractmethod
    def check_device(self) -> None:
        """Raise if the compiler cannot serve this device."""

    @abstractmethod
    def fused_product(self, A: Tensor, B: Tensor, vectors: Tensor) -> Tensor:
        """k(A, B)·vectors, in `dtype` or better."""

    @abstractmethod
    def fused_gradient(self, A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """The gradient for A of Σ (left·rightᵀ) ∘ k(A, B), and each row's part of coef0's."""

    def fused_entries(self, rows: Tensor, scale: Tensor | None, out: Tensor) -> None:
        """With `fuses_entries`: the kernel's columns of `add_rows`, or K if there is no scale."""
        raise NotImplementedError

    @cached_property
    def coef0(self) -> Tensor:
        """The kernel's offset, or zero, as a tensor of one element."""
        return (self.kernel.tensors or (self.centers.new_zeros(()),))[0].reshape(1)

    def gain_from_storing(self, entry_cost: float) -> float:
        rates, itemsize = rates_of(self.device, fused=True), self.dtype.itemsize
        quick = self.uses_tensor_cores and itemsize == 4 and self.kernel.pairing != "manhattan"
        of_columns = entry_cost * (_OF_A_COLUMN_ON_TENSOR_CORES if quick else _OF_A_COLUMN)
        return rates.arithmetic(_OF_A_PROFILE + of_columns, itemsize) / (itemsize * rates.byte)

    def works(self, routine: str, n_columns: int = 1) -> bool:
        """Whether a routine, compiled as this backend needs it, equals the reference."""
        if self._on_trial:
            return True
        if not self._required and is_broken(self.name, self.device):
            return False
        form = self.kernel.pairing, self.kernel.formula
        sizes = self.centers.shape[1], n_columns
        key = self.name, self.device, self.dtype, routine, *form, *sizes
        if key not in _passed:
            with _lock():
                try:
                    expanded = self.kernel.pairing == "sqeuclidean"
                    for length in _TRIAL_LENGTHS if expanded else (0,):
                        self._try(routine, *sizes, length)
                except torch.cuda.OutOfMemoryError:
                    raise
                except Exception as error:  # A compiler can fail in any way.
                    report_failure(self.name, self.device, error, self._required)
                    return False
                _passed.add(key)
        return True

    def _try(self, routine: str, width: int, n_columns: int, length: float) -> None:
        random, kernel = np.random.default_rng(0), self.kernel
        if isinstance(kernel, OffsetKernel):
            kernel = replace(kernel, coef0=torch.full_like(kernel.coef0, 0.5))
        # Points of a lattice coincide or are well apart, so that the answer is well posed.
        points = random.integers(-4, 5, (139, width)) * 0.27 / width ** (1 / kernel.power)
        points += length / width**0.5
        factors = (random.uniform(-0.5, 1, (size, n_columns)) for size in (139, 75))
        inputs = [torch.from_numpy(array).to(self.dtype) for array in (points, *factors)]

        def run(kind: type[TorchBackend], device: torch.device, dtype: torch.dtype) -> list[Tensor]:
            rows, left, right = (tensor.to(device, dtype) for tensor in inputs)
            backend = kind(kernel, rows[:75].clone(), dtype, 2**26)
            if isinstance(backend, FusedBackend):
                backend._on_trial = True
            return _TRIALS[routine](backend, rows, left, right)

        results = run(type(self), self.device, self.dtype), run(TorchBackend, CPU, torch.float64)
        for actual, expected in zip(*results, strict=True):
            error, size = (actual.cpu() - expected).abs().max(), expected.abs().max()
            if not error <= _TOLERANCE[self.dtype] * size:
                raise ArithmeticError(f"its {routine} is off by {float(error / size):.1e}")

    def matrix(self, rows: Block) -> Tensor:
        if not (self.fuses_entries and isinstance(rows, Tensor) and self.works("matrix")):
            return super().matrix(rows)
        matrix = rows.new_empty((len(rows), len(self.centers)))
        self.fused_entries(rows, None, matrix)
        return matrix

    def add_rows(self, rows: Block, scale: Tensor, out: Tensor) -> None:
        if not (self.fuses_entries and isinstance(rows, Tensor) and self.works("add_rows")):
            return super().add_rows(rows, scale, out)
        self.fused_entries(rows, scale, out)
        laps = torch.nn.functional.pad(scale, (0, -len(scale) % len(out))).view(-1, len(out))
        out[:, len(self.centers) :] += laps.sum(0)[:, None]

    def matmul(self, rows: Block, coef: Tensor) -> Tensor:
        if not (isinstance(rows, Tensor) and self.works("matmul", coef.shape[1])):
            return super().matmul(rows, coef)
        return self.fused_product(rows, self.centers, coef).to(self.dtype)

    def rmatmul(self, rows: Block, residuals: Tensor) -> Tensor:
        if not (isinstance(rows, Tensor) and self.works("rmatmul", residuals.shape[1])):
            return super().rmatmul(rows, residuals)
        return self.fused_product(self.centers, rows, residuals).double()

    def both_products(self, rows: Block, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        if not (isinstance(rows, Tensor) and self.works("matmul", right.shape[1])):
            return super().both_products(rows, right, left)
        return self.matmul(rows, right), self.rmatmul(rows, left)

    def normal(
        self, rows: Block, coef: Tensor, offset: Tensor, hessian: Hessian
    ) -> tuple[Tensor, Tensor]:
        if not (isinstance(rows, Tensor) and self.works("matmul", coef.shape[1])):
            return super().normal(rows, coef, offset, hessian)
        # A row of K is too long to stay on the chip, and computing it again beats storing it.
        residuals = hessian.times(self.matmul(rows, coef) + offset)
        return self.rmatmul(rows, residuals), residuals

    def pullback(self, rows: Points, left: Tensor, right: Tensor) -> Pullback:
        assert isinstance(rows, Tensor)
        pays = rows.shape[1] <= self.widest_gradient or self.kernel.pairing == "manhattan"
        if not (pays and self.works("pullback", left.shape[1])):
            return super().pullback(rows, left, right)
        of_rows = self.fused_gradient(rows, self.centers, left, right)[:, :-1].to(self.dtype)
        of_centers = self.fused_gradient(self.centers, rows, right, left).double()
        of_offset = tuple(of_centers[:, -1].sum() for _ in self.kernel.tensors)
        return Pullback(of_rows, of_centers[:, :-1], of_offset)

    def matrix_with_pullback(self, rows: Points) -> tuple[Tensor, PullWeights]:
        # Except for the Manhattan distance, a gradient is two matrix products, which torch starts
        # sooner. But it first takes the distances again, and in float64.
        if self.kernel.pairing != "manhattan" and not has_slow_float64(self.device):
            return super().matrix_with_pullback(rows)

        def pull(left: Tensor, right: Tensor) -> Pullback:
            check_factors(left, right, (len(rows), len(self.centers)))
            return self.pullback(rows, left.to(self.dtype), right.to(self.dtype))

        return self.matrix(rows), pull
