"""The KeOps backend: fused products from differences. ``backend="auto"`` never chooses it.

A formula takes seconds to compile, so one serves many cases: a transposed product swaps
its arguments, and the radial profiles differ only in numbers that are passed at run time.
"""

from dataclasses import astuple

import torch
from torch import Tensor

from ...._compat import cached_property
from ...._kernels.formulas import Exponential, Formula, Power, Tanh
from ...._runtime.threads import row_slices
from ..fused import FusedBackend
from . import build

_PAIRINGS = {"sqeuclidean": "SqDist(a,b)", "manhattan": "Sum(Abs(a-b))", "dot": "(a|b)"}
# The pairings' gradients for a.
_DIRECTIONS = {"sqeuclidean": "(IntCst(2)*(a-b))", "manhattan": "Sign(a-b)", "dot": "b"}
# A thread keeps its sums in registers, so many vectors are taken a few at a time.
_MOST_VECTORS = 16


def _decay_parameters(formula: Formula) -> tuple[float, ...]:
    """An exponential or a radial formula as the `p` of `_radial`."""
    if isinstance(formula, Exponential):
        return 1, 0, formula.factor, 0, 0, 0
    return 0, *astuple(formula)


def _radial(s: str, slope: bool) -> str:
    """`Radial` at t = direct·s + √(rooted·s), so that it covers `Exponential` too."""
    direct, rooted, constant, linear, square, inverse = (f"Elem(p,{i})" for i in range(6))
    t = f"({direct}*{s}+Sqrt({rooted}*{s}))"
    # KeOps takes 1/√0 as 0, as the slope of a rough kernel must.
    last = f"{inverse}*Rsqrt({rooted}*{s})" if slope else f"{square}*Square({t})"
    # exp(−42) is just under 2^UNDERFLOW.
    return f"({constant}+{linear}*{t}+{last})*Exp(-{t})*Step(IntCst(42)-{t})"


def _power(x: str, degree: int) -> str:
    """By squaring: a GPU's fast `pow` fails for a negative base."""
    if degree <= 1:
        return x if degree else "IntCst(1)"
    return f"(Square({_power(x, degree // 2)}){f'*{x}' * (degree % 2)})"


def _tanh(x: str) -> str:
    return f"(IntCst(1)-IntCst(2)/(Exp(IntCst(2)*Clamp({x},IntCst(-20),IntCst(20)))+IntCst(1)))"


class KeOpsBackend(FusedBackend):
    """Fused products for narrow rows and few vectors. Each call waits for the GPU."""

    name = "keops"

    def check_device(self) -> None:
        if not build.load().config.gpu_available and self.device.type != "cpu":
            raise RuntimeError(
                "KeOps found no CUDA toolkit; add the folders of libcuda and libnvrtc to "
                "LD_LIBRARY_PATH, and point CUDA_PATH at the toolkit for its headers"
            )

    def _profile(self, slope: bool) -> str:
        s, formula = _PAIRINGS[self.kernel.pairing], self.kernel.formula
        formula = formula.slope() if slope else formula
        if isinstance(formula, Tanh):
            tanh = _tanh(f"({s}+p)")
            return f"(IntCst(1)-Square({tanh}))" if formula.sloped else tanh
        if isinstance(formula, Power):
            return f"Elem(p,1)*{_power(f'({s}+Elem(p,0))', formula.degree)}"
        return _radial(s, slope)

    def _parameters_of(self, formula: Formula) -> Tensor:
        if isinstance(formula, Tanh):
            return self.coef0
        if isinstance(formula, Power):
            return torch.cat([self.coef0, self.coef0.new_tensor([formula.factor])])
        return self.centers.new_tensor(_decay_parameters(formula))

    @cached_property
    def _parameters(self) -> tuple[Tensor, Tensor]:
        """The `p` of the profile, and of its slope."""
        formula = self.kernel.formula
        return self._parameters_of(formula), self._parameters_of(formula.slope())

    def _sum(
        self, formula: str, width: int, p: Tensor, own: dict[str, Tensor], other: dict[str, Tensor]
    ) -> Tensor:
        """For each row of `own`, the sum of the formula's `width` values over those of `other`."""
        aliases = [f"{name}=Vi({x.shape[1]})" for name, x in own.items()]
        aliases += [f"{name}=Vj({x.shape[1]})" for name, x in other.items()]
        A, B = own["a"], other["b"]
        scheme, span = "CPU", len(B)
        if self.device.type != "cpu":
            # One thread for each centre leaves most of a GPU idle. The 2D scheme also
            # splits the sum, and keeps a partial result for every 64 or more terms.
            scheme = "GPU_2D" if A is self.centers else "GPU_1D"
        if scheme == "GPU_2D":
            n_partials = min(self.workspace, 2**28) // (len(A) * width * self.dtype.itemsize)
            span = 64 * max(1, min(n_partials, 65_535))  # CUDA's limit for a grid's second axis.
        total = self._zeros()
        for part in row_slices(len(B), span):
            tensors = *own.values(), *(x[part] for x in other.values()), p
            total = total + build.reduce(
                formula, (*aliases, f"p=Pm({len(p)})"), scheme, [x.contiguous() for x in tensors]
            ).to(total.dtype)
        return total

    def fused_product(self, A: Tensor, B: Tensor, vectors: Tensor) -> Tensor:
        formula, p = f"{self._profile(slope=False)}*v", self._parameters[0]
        chunks = vectors.split(_MOST_VECTORS, dim=1)
        sums = [self._sum(formula, v.shape[1], p, {"a": A}, {"b": B, "v": v}) for v in chunks]
        return torch.cat(sums, 1)

    def fused_gradient(self, A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
        direction = f"Concat({_DIRECTIONS[self.kernel.pairing]},IntCst(1))"
        formula = f"{self._profile(slope=True)}*(u|v)*{direction}"
        sides = {"a": A, "u": left}, {"b": B, "v": right}
        return self._sum(formula, A.shape[1] + 1, self._parameters[1], *sides)
