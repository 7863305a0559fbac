"""Loads and launches compiled programs through NVIDIA's driver, on torch's current stream."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p
from functools import cache

import torch
from torch import Tensor

from . import compiler

_OUT_OF_MEMORY = 2


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        kind = torch.cuda.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise kind(f"{name} failed with CUDA error {status}: {(text.value or b'').decode()}")


@cache
def _context_of(device: torch.device) -> c_void_p:
    """The device's primary context, which is the one that torch uses."""
    handle, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(handle), device.index)
    _call("cuDevicePrimaryCtxRetain", byref(context), handle)
    return context


@contextmanager
def _in_context(device: torch.device) -> Iterator[None]:
    """The calling thread may have another device's context or none, and gets that back."""
    _call("cuCtxPushCurrent_v2", _context_of(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@cache
def load(name: str, definitions: tuple[str, ...], device: torch.device) -> c_void_p:
    """A program of `programs.cu`, which is compiled once for each process and device."""
    code = compiler.machine_code(name, definitions, torch.cuda.get_device_capability(device))
    module, program = c_void_p(), c_void_p()
    with _in_context(device):
        _call("cuModuleLoadData", byref(module), code)
        _call("cuModuleGetFunction", byref(program), module, name.encode())
    return program


def launch(
    program: c_void_p,
    device: torch.device,
    grid: tuple[int, int],
    block: tuple[int, int],
    arguments: Sequence[Tensor | int | None],
) -> None:
    """Start a program without waiting for it. Tensors and None are passed as pointers."""
    values = [
        c_int(x) if isinstance(x, int) else c_void_p(None if x is None else x.data_ptr())
        for x in arguments
    ]
    addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
    with _in_context(device):
        _call("cuLaunchKernel", program, *grid, 1, *block, 1, 0, stream, addresses, None)
