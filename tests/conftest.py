"""Lets the GPU backends run without a GPU, and keeps that affordable."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

# Triton reads this once, when it is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

WORKER = os.environ.get("PYTEST_XDIST_WORKER", "main")
# The compiler's script names one environment's headers, so no other may reuse it.
ENVIRONMENT = zlib.crc32(f"{sys.prefix} {sys.version}".encode())
KEOPS_FOLDER = Path(__file__).parents[1] / ".pytest_cache" / f"keops_{ENVIRONMENT:x}_{WORKER}"
KEOPS_HEADERS = "pybind11/pybind11.h", "cmath", "omp.h"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process runs all the tests that share a compiler, a cluster or a file's fixtures."""
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        group = "cluster" if item.path.parent.name == "large" else item.nodeid.partition("::")[0]
        compiles = "keops" in item.name or item.path.stem == "test_triton_code"
        item.add_marker(pytest.mark.xdist_group("compilers" if compiles else group))


@pytest.fixture
def short_walks(monkeypatch):
    """Few trials at the real size, in tests that are about what a descent learns."""
    from skfalkon._tuning import neighbours

    monkeypatch.setattr(neighbours, "_MOST_MOVES", 1)


@pytest.fixture
def brief(monkeypatch, short_walks):
    """Few starts, steps and trials for the tuners, in tests that are not about accuracy."""
    from skfalkon._auto import recipes, training
    from skfalkon._tuning.descent import descender

    monkeypatch.setattr(descender, "_SCANNED_WIDTHS", (1,))
    monkeypatch.setattr(descender, "_SCANNED_ALPHAS", (2,))
    monkeypatch.setattr(recipes, "_METHOD", replace(recipes._METHOD, max_iter=2))
    monkeypatch.setattr(training, "_MOST_TRIALS", 2)


@pytest.fixture
def small_samples(monkeypatch):
    """Makes a table of over 1500 rows go the way of a large one, with a sample of 1200."""
    from skfalkon._auto import growth, training
    from skfalkon._auto.whole import sources, table

    for module in (growth, training, sources, table):
        monkeypatch.setattr(module, "LARGE", 1500)
    for module in (sources, table):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 1200)
    monkeypatch.setattr(growth, "FIRST_CENTERS", 100)


@pytest.fixture
def matrix_free(monkeypatch):
    """Makes a few hundred rows go the way of many under ``n_centers="all"``."""
    from skfalkon._estimators.fitting import size
    from skfalkon._solvers.exact import sizes

    monkeypatch.setattr(size, "MOST_FACTORISED", {"cpu": 0, "cuda": 0})
    monkeypatch.setattr(sizes, "LADDER", (sizes.Sizes(30, 12, 36), sizes.Sizes(60, 24, 96)))


@cache
def compile_keops_quickly():
    """Most of a formula's time goes into parsing and optimising pybind11, so spare it both.

    Such slow code must not reach the user's own KeOps cache.
    """
    compiler = shutil.which("g++")
    if compiler is None or torch.cuda.is_available():
        return
    KEOPS_FOLDER.mkdir(parents=True, exist_ok=True)
    header, script = KEOPS_FOLDER / "common.h", KEOPS_FOLDER / "g++"
    if not script.exists():
        includes = pytest.importorskip("pybind11").get_include(), sysconfig.get_path("include")
        flags = ["-O0", "-fno-lto", "-fPIC", "-fopenmp", "-std=c++11"]
        flags += [f"-I{folder}" for folder in includes]
        header.write_text("".join(f"#include <{name}>\n" for name in KEOPS_HEADERS))
        subprocess.run([compiler, *flags, header], check=True)
        script.write_text(f'#!/bin/sh\nexec {compiler} "$@" {" ".join(flags)} -include {header}\n')
        script.chmod(0o755)
    os.environ.update(CXX=str(script), KEOPS_CACHE_FOLDER=str(KEOPS_FOLDER))


def require_on_cpu(backend):
    """Skip the test unless this backend can run on the CPU here."""
    from skfalkon._operators.backends.choice import _missing

    if backend in ("triton", "keops") and _missing(backend):
        pytest.skip(f"needs {_missing(backend)}")
    if backend == "keops":
        compile_keops_quickly()
    if backend == "triton":
        # Earlier interpreters fail under NumPy 2.4, on loops with run-time bounds.
        pytest.importorskip("triton", "3.7")
        if os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("Triton compiles for the GPU here")


def interpret_quickly(monkeypatch, with_trials=False, with_own_tiles=False):
    """Spare Triton's interpreter work that a test against the reference has no use for."""
    from triton.runtime import interpreter

    from skfalkon._operators.backends.triton.backend import Tile, TritonBackend

    if not with_trials:
        monkeypatch.setattr(TritonBackend, "works", lambda *arguments: True)
    # Its time goes by the tile, whatever the size. These still leave ragged edges.
    if not with_own_tiles:
        monkeypatch.setattr(TritonBackend, "_tile_for", lambda self, n_sums: Tile(128, 128))
        monkeypatch.setattr(TritonBackend, "_tile_for_both", lambda self: Tile(64, 128))
    # It works out whether each integer operation overflows, but tells only in its debug mode.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    multiply = interpreter.InterpreterBuilder.create_dot

    def multiply_as_a_gpu(builder, a, b, total, precision, *options):
        """The interpreter would keep the 13 bits that a TF32 product drops."""
        if a.data.dtype == np.float32 and precision.name == "TF32":
            cut = ((x.data.view(np.int32) & -0x2000).view(np.float32) for x in (a, b))
            a, b = (interpreter.TensorHandle(data, a.dtype) for data in cut)
        return multiply(builder, a, b, total, precision, *options)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", multiply_as_a_gpu)
    # It patches the language anew for every call within a kernel. Once a module is enough.
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
