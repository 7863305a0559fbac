"""Compiles the Triton kernels for GPUs that need not be present, and reports on each.

It runs in a process of its own, because a process either interprets Triton or compiles it.
The backend's own launches are intercepted, so these are the kernels that a fit would run:

    python -m tests.gpu.compile_triton 90 rbf:float32:28:1:matmul,pullback
"""

import json
import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from skfalkon._kernels import make_kernel
from skfalkon._operators.backends.fused import _TRIALS
from skfalkon._operators.backends.triton import programs
from skfalkon._operators.backends.triton.backend import TritonBackend
from tests.reference import KERNELS

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64"}


class Compiling:
    """Takes a kernel's place, and compiles it when it is launched."""

    def __init__(self, kernel, capability, reports):
        self.kernel, self.capability, self.reports = kernel, capability, reports

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, num_warps, num_stages, enable_fp_fusion, **constants):
        types = [POINTERS[x.dtype] if torch.is_tensor(x) else "i32" for x in arguments]
        types += ["constexpr"] * len(constants)
        signature = dict(zip(self.kernel.arg_names, types, strict=True))
        aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types) if t[0] == "*"}
        compiled = triton.compile(
            ASTSource(self.kernel, signature, constants, aligned),
            GPUTarget("cuda", self.capability, 32),
            {
                "num_warps": num_warps,
                "num_stages": num_stages,
                "enable_fp_fusion": enable_fp_fusion,
            },
        )
        self.reports.append(
            {
                "kernel": self.kernel.__name__,
                "shared": compiled.metadata.shared,
                "tensor_cores": "mma" in compiled.asm["ptx"],
                "plain_tf32": bool(re.search(r"inputPrecision = tf32\b", compiled.asm["ttir"])),
            }
        )


def main(capability, cases):
    reports = []
    for name in ("product", "entries", "gradient"):
        setattr(programs, name, Compiling(getattr(programs, name), capability, reports))
    for case in cases:
        name, dtype, width, n_columns, routines = case.split(":")
        kernel = make_kernel(**{"nu": 1.5, "degree": 3, "coef0": 1.0} | KERNELS[name])
        dtype, width, n_columns = getattr(torch, dtype), int(width), int(n_columns)
        rows, factors = torch.zeros(9, width, dtype=dtype), torch.ones(9, n_columns, dtype=dtype)
        backend = TritonBackend(kernel, rows.clone(), dtype, 2**20)
        backend._on_trial = True
        for routine in routines.split(","):
            _TRIALS[routine](backend, rows, factors, factors)
    return reports


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]), sys.argv[2:])))
