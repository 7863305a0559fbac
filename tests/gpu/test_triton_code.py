"""The Triton kernels compile to lean code for GPUs that need not be present."""

import json
import os

import pytest

from tests.gpu.test_backends import last_lines, start_python
from tests.reference import KERNELS

READ = [
    f"{case}:1:matmul"
    for case in ("matern3:float32:27", "matern3:float32:28", "laplacian:float32:28")
]
CASES = [
    *(f"{name}:float32:28:1:matmul" for name in KERNELS),
    # The slopes that are formulas of another form than their kernels.
    *(f"{name}:float32:28:1:pullback" for name in ("matern1", "laplacian", "sigmoid")),
    "matern5:float32:28:1:add_rows",
    "matern3:float32:8:1:both_products",
    "rbf:float32:130:20:matmul",
    "matern1:float64:40:3:matmul",
]


@pytest.fixture(scope="module")
def reports():
    """Compiled in other processes, because a process either interprets Triton or compiles it."""
    pytest.importorskip("triton", "3.6")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = "-m", "benchmarks.gpu_code", "--unread", *CASES, "--json", "--capability"
    processes = [
        start_python(*command, *options, environment=environment)
        for options in (["80", READ[-1]], ["90", *READ])
    ]
    return dict(zip(("ampere", "hopper"), map(json.loads, last_lines(processes)), strict=True))


@pytest.mark.parametrize("chip", ["ampere", "hopper"])
def test_every_kernel_compiles_once_whatever_the_slice(chip, reports):
    programs = {"matmul": "product", "pullback": "gradient", "add_rows": "entries"}
    for case in CASES:
        (report,) = (report for report in reports[chip][case] if report["program"] != "prepare")
        assert len(reports[chip][case]) <= 2
        routine = case.split(":")[-1]
        assert report["program"] == programs.get(routine, routine)
        assert report["tensor_cores"] == (not case.startswith("laplacian"))
        # The smaller chips of these generations have 99 KiB of shared memory.
        assert report["shared"] <= 99 * 1024


@pytest.mark.parametrize(
    ("name", "width", "loop", "most"),
    [("matern3", 27, "entry", 22), ("matern3", 28, "entry", 22), ("laplacian", 28, "column", 3)],
)
def test_the_main_loops_are_short_and_spill_nothing(name, width, loop, most, reports):
    report = reports["hopper"][f"{name}:float32:{width}:1:matmul"][-1]
    assert 2 < max(report[loop]) <= most and report["spilled"] == 0
