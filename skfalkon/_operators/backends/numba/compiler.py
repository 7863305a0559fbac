"""Turns written routines into machine code for this processor, each at its first use."""

import ctypes
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ...._runtime.forks import awaited_locks
from .code import Code


class Processor(NamedTuple):
    """LLVM's name for a processor, and its features, such as "+avx2"."""

    name: str
    features: tuple[str, ...]

    @property
    def register_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16


def _this_processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with suppress(RuntimeError):  # On some systems LLVM cannot tell, and goes by the name.
        features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_host_cpu_name(), tuple(features.split(",")))


PROCESSOR = _this_processor()


class Routine:
    """Machine code that takes NumPy arrays and numbers, and runs without the GIL."""

    def __init__(self, code: Code) -> None:
        code.builder.ret_void()
        code.module.triple = llvm.get_process_triple()
        module = llvm.parse_assembly(str(code.module), llvm.create_context())
        module.verify()
        target = llvm.Target.from_triple(code.module.triple)
        # The ways of addressing constants that Numba has found to work.
        relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
        name, features = PROCESSOR
        machine = target.create_target_machine(name, ",".join(features), reloc=relocation, jit=True)
        # The machine code lives as long as its engine.
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("routine")
        self._parameters, kinds = code.parameters, []
        for kind in code.parameters:
            if isinstance(kind, np.dtype):
                kinds += [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
            else:
                kinds.append(ctypes.c_int64 if kind is int else ctypes.c_double)
        self._function = ctypes.CFUNCTYPE(None, *kinds)(self.address)

    def __call__(self, *arguments: Any) -> None:
        operands = []
        for kind, each in zip(self._parameters, arguments, strict=True):
            if not isinstance(kind, np.dtype):
                operands.append(each)
            elif each.dtype == kind and each.flags.c_contiguous:
                operands += [each.ctypes.data, len(each), each.size // max(1, len(each))]
            else:
                raise TypeError(f"A compiled loop needs a row-major array of {kind}.")
        self._function(*operands)


_routines: dict[Hashable, Routine] = {}


def routine(write: Callable[..., None]) -> Callable[..., Routine]:
    """Turn ``write(code, *settings)`` into a function from dtype and settings to a `Routine`."""

    @wraps(write)
    def compiled(dtype: Any, *settings: Hashable) -> Routine:
        key = write, np.dtype(dtype), settings
        if key not in _routines:
            # A child forked while another thread compiles would find LLVM locked for good.
            with awaited_locks[0]:
                if key not in _routines:
                    code = Code(np.dtype(dtype), PROCESSOR.register_bytes)
                    write(code, *settings)
                    _routines[key] = Routine(code)
        return _routines[key]

    return compiled
