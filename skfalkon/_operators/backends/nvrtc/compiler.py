"""Compiles `programs.cu` with the NVRTC library, which every CUDA build of torch brings along.

torch's own wrapper of it is private, is missing from the older releases, and wants a CUDA toolkit.
"""

import ctypes
import sys
from ctypes import byref
from functools import cache
from pathlib import Path

import torch

# In float32, roots, powers and quotients then take one instruction, and are off by up to 2 ulp.
_OPTIONS = "--std=c++17", "--ftz=true", "--prec-sqrt=false", "--prec-div=false"


@cache
def _library(cuda_version: str) -> ctypes.CDLL:
    major = cuda_version.split(".")[0]
    # All releases of CUDA 11 from 11.2 on share the name of that one.
    if sys.platform == "win32":  # Importing torch has loaded it.
        return ctypes.CDLL(f"nvrtc64_{'112' if major == '11' else major + '0'}_0.dll")
    name = f"libnvrtc.so.{'11.2' if major == '11' else major}"
    # pip puts it in a package of its own, where the system does not look.
    for package in (f"cu{major}", "cuda_nvrtc"):
        for folder in (Path(root, "nvidia", package, "lib") for root in sys.path):
            if (folder / name).exists():
                # NVRTC asks for this companion by name, and some releases do not find it.
                for companion in folder.glob("libnvrtc-builtins.so.*"):
                    ctypes.CDLL(str(companion))
                return ctypes.CDLL(str(folder / name))
    return ctypes.CDLL(name)


def source_of(program: str, definitions: tuple[str, ...]) -> str:
    """The source of one program. Each definition is a macro's name and its value."""
    macros = "".join(f"#define {line}\n" for line in (f"PROGRAM_{program}", *definitions))
    return macros + Path(__file__).with_name("programs.cu").read_text("utf-8")


def machine_code(name: str, definitions: tuple[str, ...], capability: tuple[int, int]) -> bytes:
    """A program compiled for one kind of GPU."""
    nvrtc, program, size = _library(torch.version.cuda), ctypes.c_void_p(), ctypes.c_size_t()

    def output(kind: str) -> bytes:
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer.raw

    source = source_of(name, definitions).encode()
    options = [each.encode() for each in (*_OPTIONS, "-arch=sm_{}{}".format(*capability))]
    if status := nvrtc.nvrtcCreateProgram(byref(program), source, b"programs.cu", 0, None, None):
        raise RuntimeError(f"NVRTC did not start, with the status {status}")
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        if nvrtc.nvrtcCompileProgram(program, len(options), array):
            raise RuntimeError(output("ProgramLog").decode(errors="replace").strip("\0\n"))
        return output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
