"""The package's rooms: imports point down, and never in a circle."""

import ast
import graphlib
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skfalkon

ROOT = Path(skfalkon.__file__).parent
# From the top down. A room may import those on later lines.
LAYERS = """
_plots _export
_auto
_search
_estimators
_preprocessing
_tables
_dask
_solvers
_operators
_data
_model
_kernels _losses
_state _printing
_runtime _compat
"""
LEVEL = {room: -i for i, line in enumerate(LAYERS.splitlines()) for room in line.split()}
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports_of(path):
    """Every module that a file imports, also inside functions and for type checkers."""
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else base for name in names)


IMPORTS = {module: set(imports_of(path)) for module, path in FILES.items()}


def room_of(module):
    return module.split(".")[1]


def test_imports_point_down():
    upward = [
        (module, target)
        for module, targets in IMPORTS.items()
        for target in targets & FILES.keys()
        if module != "skfalkon"
        and room_of(target) != room_of(module)
        and LEVEL[room_of(target)] >= LEVEL[room_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: targets & FILES.keys() for module, targets in IMPORTS.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == FILES.keys()


def test_no_folder_has_more_than_14_files():
    counts = Counter(path.parent for path in FILES.values())
    assert max(counts.values()) <= 14, counts


@pytest.mark.parametrize(
    ("libraries", "home"),
    [
        ({"dask", "distributed"}, "skfalkon._dask."),
        ({"numba", "llvmlite"}, "skfalkon._operators.backends.numba."),
        ({"triton"}, "skfalkon._operators.backends.triton."),
        ({"pykeops"}, "skfalkon._operators.backends.keops."),
        ({"onnx"}, "skfalkon._export."),
    ],
)
def test_one_place_knows_a_library(libraries, home):
    users = [m for m, names in IMPORTS.items() if libraries & {n.split(".")[0] for n in names}]
    assert users and all(module.startswith(home) for module in users)


def test_one_module_imports_the_private_parts_of_scikit_learn():
    private = [m for m, names in IMPORTS.items() for n in names if n[:7] == "sklearn" and "._" in n]
    assert set(private) == {"skfalkon._compat"}
