"""The package's structure: imports point down, and each kind of knowledge has one home."""

import ast
import graphlib
import re
from collections import Counter
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skfalkon

ROOT = Path(skfalkon.__file__).parent
# From the top down. A package may import those on later lines.
LAYERS = """
_plots _export
_auto _search
_tuning
_validation
_estimators
_preprocessing
_tables
_dask
_solvers
_operators
_data
_model
_kernels _losses
_state _printing _constructors
_runtime _compat
"""
LEVEL = {name: -i for i, line in enumerate(LAYERS.splitlines()) for name in line.split()}
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in FILES.items()}


@cache
def nodes(kind):
    return [(m, node) for m, tree in TREES.items() for node in ast.walk(tree) if type(node) is kind]


def imports_of(module, path):
    """Every module that a file imports, also inside functions and for type checkers."""
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else base for name in names)


IMPORTS = {module: set(imports_of(module, path)) for module, path in FILES.items()}


def package_of(module):
    return module.split(".")[1]


def test_imports_point_down():
    upward = [
        (module, target)
        for module, targets in IMPORTS.items()
        for target in targets & FILES.keys()
        if module != "skfalkon"
        and package_of(target) != package_of(module)
        and LEVEL[package_of(target)] >= LEVEL[package_of(module)]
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
        # The operator times a part of a pass, to warn of a job that would take hours.
        ({"time"}, ("skfalkon._tuning.clock", "skfalkon._operators.symmetric")),
        ({"contextvars"}, "skfalkon._runtime.threads"),
    ],
)
def test_one_place_knows_a_library(libraries, home):
    users = [m for m, names in IMPORTS.items() if libraries & {n.split(".")[0] for n in names}]
    assert users and all(module.startswith(home) for module in users)


def test_one_module_imports_the_private_parts_of_scikit_learn():
    private = [m for m, names in IMPORTS.items() for n in names if n[:7] == "sklearn" and "._" in n]
    assert set(private) == {"skfalkon._compat"}


def test_no_cached_property_takes_a_lock_that_a_fork_could_leave_held():
    standard = [
        node
        for module, node in nodes(ast.ImportFrom)
        if node.module == "functools" and module != "skfalkon._compat"
    ]
    assert "cached_property" not in {alias.name for node in standard for alias in node.names}


def test_one_name_has_one_meaning():
    counts = Counter(node.name for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def private_uses(package):
    """Each private member that a package reads on something other than its own object."""
    return {
        node.attr
        for module, node in nodes(ast.Attribute)
        if module.startswith(f"skfalkon.{package}")
        and re.match("_[a-z]", node.attr)
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    }


def test_no_other_package_reads_private_members_of_an_encoder_or_exports_them():
    encoder = skfalkon.TableEncoder().fit([[1], [2]])
    members = {*vars(encoder), *vars(skfalkon.TableEncoder)} - {"_parameter_constraints"}
    assert "_layout" in members & private_uses("_tables")
    elsewhere = set().union(*map(private_uses, LEVEL.keys() - {"_tables", "_estimators"}))
    assert members & elsewhere == set()
    estimators = skfalkon.FalkonClassifier().fit([[1], [2]], [0, 1]), skfalkon.AutoFalkonRegressor()
    assert private_uses("_export").isdisjoint(name for each in estimators for name in dir(each))
