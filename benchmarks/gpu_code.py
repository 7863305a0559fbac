"""Compiles the GPU kernels for a card that need not be present, and reads their machine code.

    python -m benchmarks.gpu_code                       # the main loops, for Hopper
    python -m benchmarks.gpu_code --capability 80 rbf:float32:28:1:matmul,pullback
    python -m benchmarks.gpu_code --capability 75 --nvrtc

A case is kernel:dtype:width:vectors:routines. The backend's own launches are intercepted, so
these are the kernels that a fit would run. TRITON_INTERPRET must not be set.
"""

import argparse
import json
import re
import subprocess
import tempfile
from importlib import metadata
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from skfalkon._kernels import make_kernel
from skfalkon._operators.backends.fused import _TRIALS
from skfalkon._operators.backends.nvrtc import compiler, driver
from skfalkon._operators.backends.nvrtc.backend import NvrtcBackend
from skfalkon._operators.backends.triton import operands, programs
from skfalkon._operators.backends.triton.backend import TritonBackend

CASES = [
    *(f"matern3:float32:{width}:1:matmul" for width in (27, 28)),
    *(f"{name}:float32:28:1:matmul" for name in ("rbf", "matern1", "laplacian")),
]


def kernel_named(name):
    """A built-in kernel; matern1, matern3 and matern5 have nu = 1/2, 3/2 and 5/2."""
    nu = int(name[-1]) / 2 if name.startswith("matern") else 1.5
    return make_kernel(name.rstrip("135"), nu, 3, 1.0)


class Compiling:
    """Takes a kernel's place, and compiles it when it is launched."""

    def __init__(self, kernel, launches):
        self.kernel, self.launches = kernel, launches

    def __getitem__(self, grid):
        def launch(*arguments, **constants):
            compiled = self.kernel.warmup(*arguments, grid=grid, **constants)
            self.launches.setdefault(compiled.hash, (compiled, constants))

        return launch


def intercept(capability):
    """From now on, launches only compile. Each variant appears in the dictionary returned."""
    absent = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(absent)
    launches = {}
    operands.prepare = Compiling(operands.prepare, launches)
    for name in ("product", "both_products", "entries", "gradient"):
        setattr(programs, name, Compiling(getattr(programs, name), launches))
    return launches


def launch(case, kind=TritonBackend):
    """Call the case's routines, on slices of several lengths and alignments."""
    name, dtype, width, n_vectors, routines = case.split(":")
    dtype = getattr(torch, dtype)
    rows, factors = (torch.ones(35, int(size), dtype=dtype) for size in (width, n_vectors))
    for part in (slice(0, 32), slice(1, 4), slice(3, 35)):
        backend = kind(kernel_named(name), rows[part], dtype, 2**26)
        backend._on_trial = True
        for routine in routines.split(","):
            _TRIALS[routine](backend, rows[part], factors[part], factors[part])


def disassemble(code):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(code)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def loops_of(listing):
    """The operations in each loop, without those of the loops within it."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([A-Z0-9]+)(.*?);", listing)
    code = {int(address, 16): operation for address, _, operation, _ in lines}
    # A loop ends in a jump back that has a condition, or that a call with a condition skips.
    jumps = [
        (int(rest.split()[-1], 16), int(address, 16))
        for before, (address, condition, operation, rest) in pairwise(lines)
        if operation == "BRA" and (condition or (before[1] and before[2] == "CALL"))
    ]
    spans = sorted(((start, end) for start, end in jumps if start < end), key=lambda s: s[1] - s[0])
    loops = {
        start: [code.pop(at) for at in list(code) if start <= at <= end] for start, end in spans
    }
    return [loops[start] for start in sorted(loops)]


def read_code(program, code, n_entries):
    """Registers, spilled bytes, and a product's instructions in each of its loops.

    A thread's tile has `n_entries`.
    """
    listing = disassemble(code)
    report = {
        "registers": int(re.search(r"REG:(\d+)", listing)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", listing)[1]),
        "entry": [],
        "column": [],
    }
    for loop in loops_of(listing) if "product" in program else ():
        n_columns = (loop.count("FADD") + loop.count("FFMA")) // (2 * n_entries)
        # A loop over points evaluates the profile; one over columns only adds.
        if "MUFU" in loop:
            report["entry"].append(len(loop) / n_entries)
        elif n_columns and not any("MMA" in operation for operation in loop):
            report["column"].append(len(loop) / n_entries / n_columns)
    return report


def describe(compiled, constants, read):
    report = {
        "program": compiled.name,
        "shared": compiled.metadata.shared,
        "tensor_cores": "mma" in compiled.asm["ptx"],
    }
    if not read or compiled.name == "prepare":
        return report
    n_entries = constants["OWN"] * constants["STEP"] / (32 * constants["num_warps"])
    return report | read_code(compiled.name, compiled.asm["cubin"], n_entries)


def nvrtc_reports(case, capability):
    """A report for each program that the NVRTC backend would launch."""
    with mock.patch.object(driver, "load") as load, mock.patch.object(driver, "launch"):
        launch(case, NvrtcBackend)
    reports = []
    for program, macros, _ in dict.fromkeys(call.args for call in load.call_args_list):
        code = compiler.machine_code(program, macros, divmod(capability, 10))
        step = int(dict(macro.split(" ", 1) for macro in macros)["STEP"])
        reports.append({"program": program} | read_code(program, code, 4 * step))
    return reports


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--capability", type=int, default=90)
    parser.add_argument("--json", action="store_true", help="print one line, for the tests")
    parser.add_argument("--unread", nargs="*", default=[], help="cases that are only compiled")
    parser.add_argument("--nvrtc", action="store_true", help="that backend, and not Triton")
    options = parser.parse_args()
    if options.nvrtc:
        torch.version.cuda = torch.version.cuda or metadata.version("nvidia-cuda-nvrtc")
    launches, reports = intercept(options.capability), {}
    for case in dict.fromkeys(options.cases + options.unread):
        if options.nvrtc:
            reports[case] = nvrtc_reports(case, options.capability)
            continue
        launches.clear()
        launch(case)
        reports[case] = [describe(*each, case in options.cases) for each in launches.values()]
    if options.json:
        print(json.dumps(reports))
        return
    name = f"NVRTC {torch.version.cuda}" if options.nvrtc else f"Triton {triton.__version__}"
    print(f"{name}, sm_{options.capability}")
    for case, variants in reports.items():
        for report in (report for report in variants if "registers" in report):
            text = "{program}: {registers} registers, {spilled} bytes spilled".format(**report)
            for kind, unit in (("entry", "an entry"), ("column", "an entry and column")):
                if counts := report[kind]:
                    text += f"; {', '.join(f'{n:.1f}' for n in counts)} instructions {unit}"
            print(f"{case:<33} {text}")


if __name__ == "__main__":
    main()
