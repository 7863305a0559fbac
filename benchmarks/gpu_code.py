"""Compiles the Triton kernels for a GPU that need not be present, and reads their machine code.

    python -m benchmarks.gpu_code                       # the main loops, for Hopper
    python -m benchmarks.gpu_code --capability 80 rbf:float32:28:1:matmul,pullback

A case is kernel:dtype:width:vectors:routines. The backend's own launches are intercepted, so
these are the kernels that a fit would run. TRITON_INTERPRET must not be set.
"""

import argparse
import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from skfalkon._kernels import make_kernel
from skfalkon._operators.backends.fused import _TRIALS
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
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    launches = {}
    operands.prepare = Compiling(operands.prepare, launches)
    for name in ("product", "both_products", "entries", "gradient"):
        setattr(programs, name, Compiling(getattr(programs, name), launches))
    return launches


def launch(case):
    """Call the case's routines, on slices of several lengths and alignments."""
    name, dtype, width, n_vectors, routines = case.split(":")
    dtype = getattr(torch, dtype)
    rows, factors = (torch.ones(35, int(size), dtype=dtype) for size in (width, n_vectors))
    for part in (slice(0, 32), slice(1, 4), slice(3, 35)):
        backend = TritonBackend(kernel_named(name), rows[part], dtype, 2**26)
        backend._on_trial = True
        for routine in routines.split(","):
            _TRIALS[routine](backend, rows[part], factors[part], factors[part])


def disassemble(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def loops_of(listing):
    """The operations in each loop, without those of the loops within it."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([A-Z0-9]+)(.*?);", listing)
    code = {int(address, 16): operation for address, _, operation, _ in lines}
    # A loop ends in a jump back that has a condition.
    jumps = [
        (int(rest.split()[-1], 16), int(address, 16))
        for address, condition, operation, rest in lines
        if condition and operation == "BRA"
    ]
    spans = sorted(((start, end) for start, end in jumps if start < end), key=lambda s: s[1] - s[0])
    loops = {
        start: [code.pop(at) for at in list(code) if start <= at <= end] for start, end in spans
    }
    return [loops[start] for start in sorted(loops)]


def read_code(compiled, constants):
    """Registers, spilled bytes, and a product's instructions in each of its loops."""
    listing = disassemble(compiled)
    report = {
        "registers": int(re.search(r"REG:(\d+)", listing)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", listing)[1]),
        "entry": [],
        "column": [],
    }
    n_entries = constants["OWN"] * constants["STEP"] / (32 * constants["num_warps"])
    for loop in loops_of(listing) if "product" in compiled.name else ():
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
    return (
        report | read_code(compiled, constants) if read and compiled.name != "prepare" else report
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--capability", type=int, default=90)
    parser.add_argument("--json", action="store_true", help="print one line, for the tests")
    parser.add_argument("--unread", nargs="*", default=[], help="cases that are only compiled")
    options = parser.parse_args()
    launches, reports = intercept(options.capability), {}
    for case in dict.fromkeys(options.cases + options.unread):
        launches.clear()
        launch(case)
        reports[case] = [describe(*each, case in options.cases) for each in launches.values()]
    if options.json:
        print(json.dumps(reports))
        return
    print(f"Triton {triton.__version__}, sm_{options.capability}")
    for case, variants in reports.items():
        for report in (report for report in variants if "registers" in report):
            text = "{program}: {registers} registers, {spilled} bytes spilled".format(**report)
            for kind, unit in (("entry", "an entry"), ("column", "an entry and column")):
                if counts := report[kind]:
                    text += f"; {', '.join(f'{n:.1f}' for n in counts)} instructions {unit}"
            print(f"{case:<33} {text}")


if __name__ == "__main__":
    main()
