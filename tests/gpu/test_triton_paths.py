"""Every way through the Triton kernels keeps its digits, interpreted and on a real GPU."""

import numpy as np
import pytest
import torch

from skfalkon._kernels import make_kernel
from skfalkon._operators.backends import TorchBackend, Work, choice, choose_backend, fused
from tests.conftest import interpret_quickly, require_on_cpu
from tests.gpu.pretend import tensors_in
from tests.reference import KERNELS, assert_close

SINGLE, DOUBLE = torch.float32, torch.float64
# What becomes of rows of about unit length.
SHAPES = {
    "plain": lambda X: X,
    "off centre": lambda X: X + 30 / X.shape[1] ** 0.5,
    "remote": lambda X: X + 3000 / X.shape[1] ** 0.5,
    # Near points lie on both sides of a power of two, so that their units differ.
    "two units": lambda X: X / 3 + 32 / X.shape[1] ** 0.5,
    "concentrated": lambda X: X * np.r_[60, 60, [0.2] * (X.shape[1] - 2)],
    "on a line": lambda X: X * np.r_[1000, [0.05] * (X.shape[1] - 1)],
    "outliers": lambda X: X * np.where(np.arange(len(X)) % 133 == 7, 1e9, 1)[:, None],
    "tiny": lambda X: X * 1e-12,
}


@pytest.fixture(params=["interpreted", "real"])
def device(request, monkeypatch):
    if request.param == "interpreted":
        require_on_cpu("triton")
        interpret_quickly(monkeypatch)
        return torch.device("cpu")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU that Triton serves")
    if choice._missing("triton"):
        pytest.skip("needs Triton")
    return torch.device("cuda:0")


def draw(n_rows, width, dtype=SINGLE, shape="plain"):
    rows = np.random.default_rng(width).standard_normal((n_rows, width)) / width**0.5
    return torch.tensor(SHAPES[shape](rows), dtype=dtype)


def kernel_of(name):
    return make_kernel(**{"nu": 1.5, "degree": 3, "coef0": 1.0} | KERNELS[name])


def triton_for(name, centers, device, workspace=2**30):
    kernel, dtype = kernel_of(name), centers.dtype
    make = choose_backend("triton", kernel, device, 0, Work.of(centers, dtype))
    return make(kernel, centers.to(device), dtype, workspace)


def from_differences(name, rows, centers):
    differences = rows.double()[:, None] - centers.double()
    return kernel_of(name).profile_(differences.square_().sum(2))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "dtype", "width", "tol"),
    [
        ("matern3", SINGLE, 28, 3e-6),
        ("matern1", SINGLE, 28, 3e-6),
        ("rbf", SINGLE, 130, 3e-6),
        ("matern5", DOUBLE, 28, 1e-11),
    ],
    ids=str,
)
def test_entries_and_sums_keep_their_digits(name, dtype, width, tol, shape, device):
    rows = draw(250, width, dtype, shape)
    # Some rows are centres, and some nearly so.
    centers = torch.cat([rows[:50], rows[50:70] * (1 + 1e-4)])
    expected, backend = from_differences(name, rows, centers), triton_for(name, centers, device)
    rows, ones = rows.to(device), torch.ones(250, 1, dtype=dtype, device=device)
    assert_close(backend.matrix(rows), expected, tol)
    assert_close(backend.matmul(rows, ones[:70])[:, 0], expected.sum(1), tol)
    assert_close(backend.rmatmul(rows, ones)[:, 0], expected.sum(0), tol)
    of_rows, of_centers = backend.both_products(rows, ones[:70], ones)
    assert_close(of_rows[:, 0], expected.sum(1), tol)
    assert_close(of_centers[:, 0], expected.sum(0), tol)


@pytest.mark.parametrize("shape", ["plain", "off centre", "tiny"])
def test_a_rough_kernel_sees_exact_zeros(shape, device):
    rows = draw(40, 28, shape=shape)
    backend, rows = triton_for("matern1", rows, device), rows.to(device)
    assert (backend.matrix(rows).diagonal() == 1).all()
    # A row's slope towards itself is zero, so only the pull of row 1 on row 0 is left.
    left, right = torch.zeros(2, 40, 1, device=device)
    left[0], right[:2] = 1, 1
    reference = TorchBackend(backend.kernel, rows.cpu().double(), DOUBLE, 2**30)
    expected = reference.pullback(*(x.cpu().double() for x in (rows, left, right))).rows
    assert_close(backend.pullback(rows, left, right).rows, expected, 2e-5)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize(("name", "dtype"), [("matern3", SINGLE), ("matern5", DOUBLE)], ids=str)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_shows_in_its_own_row(name, dtype, value, device):
    rows = draw(40, 28, dtype)
    backend, expected = (
        triton_for(name, rows[:9].clone(), device),
        from_differences(name, rows, rows[:9]),
    )
    rows[20, 3] = value if dtype == SINGLE else value**10
    rows, ones = rows.to(device), torch.ones(40, 1, dtype=dtype, device=device)
    sums, others = backend.matmul(rows, ones[:9])[:, 0].cpu(), torch.arange(40) != 20
    assert sums[20].isnan() and backend.rmatmul(rows, ones).isnan().all()
    assert_close(sums[others], expected.sum(1)[others], 3e-6)


@pytest.mark.parametrize(
    ("name", "width", "n_vectors"),
    [
        ("matern3", 28, 1),
        ("matern3", 28, 3),
        ("matern3", 27, 10),
        ("rbf", 4, 70),
        ("laplacian", 28, 1),
        ("laplacian", 37, 10),
        ("poly", 37, 2),
    ],
)
def test_pieces_add_up_to_the_whole_and_repeat(name, width, n_vectors, device):
    n_rows, n_centers = (140, 131) if device.type == "cpu" else (3001, 1100)
    rows, factors = draw(n_rows + 1, width), draw(n_rows + 1, n_vectors)
    rows = rows / width**0.5 if name == "laplacian" else rows
    centers = rows[:n_centers].clone()
    reference = TorchBackend(kernel_of(name), centers.double(), DOUBLE, 2**30)

    def results(backend, routine):
        # Slices, which start at no round address.
        inputs = [x.to(backend.device, backend.dtype)[1:] for x in (rows, factors)]
        return fused._TRIALS[routine](backend, *inputs, inputs[1][:n_centers])

    for routine in ("matmul", "rmatmul", "add_rows", "matrix", "pullback")[
        : 5 if n_vectors < 10 else 2
    ]:
        expected = results(reference, routine)
        for workspace in (1,) if device.type == "cpu" else (1, 2**30):
            backend = triton_for(name, centers, device, workspace)
            actual = results(backend, routine)
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(ours, theirs, 5e-6)
        if device.type != "cpu":
            assert all(map(torch.equal, actual, results(backend, routine)))


@pytest.mark.parametrize("device", ["real"], indirect=True)
def test_the_operands_stay_within_the_workspace(device):
    rows, ones = draw(300_000, 28).to(device), torch.ones(300_000, 1, device=device)
    backend = triton_for("matern3", rows[:2000].clone(), device, 2**24)
    assert all(map(backend.works, ("matmul", "rmatmul", "both_products")))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    backend.rmatmul(rows, backend.matmul(rows, ones[:2000]))
    backend.both_products(rows, ones[:2000], ones)
    assert torch.cuda.max_memory_allocated() - before <= 2**24 + ones.nbytes


@pytest.mark.parametrize(
    ("name", "dtype", "width"),
    [("matern3", SINGLE, 8), ("laplacian", SINGLE, 5), ("rbf", DOUBLE, 8)],
)
def test_both_products_come_from_one_sweep_in_pieces(name, dtype, width, device, monkeypatch):
    rows, left = draw(1500, width, dtype).to(device), draw(1500, 1, dtype).to(device)
    reference = TorchBackend(kernel_of(name), rows[:70].cpu().double(), DOUBLE, 2**30)
    expected = reference.both_products(*(x.cpu().double() for x in (rows, left[:70], left)))
    backend = triton_for(name, rows[:70].clone(), device, 2**17)
    assert len(rows) > backend._layout.height(backend.workspace // 4, 1)
    monkeypatch.setattr(backend, "fused_product", None)
    actual = backend.both_products(rows, left[:70], left)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 5e-6 if dtype == SINGLE else 1e-12)
    if device.type != "cpu":
        assert all(map(torch.equal, actual, backend.both_products(rows, left[:70], left)))


@pytest.mark.parametrize("way", ["_plain", "_on_lattice", "_add_differences"])
def test_the_trial_finds_a_fault_in_any_way_to_a_distance(way, monkeypatch):
    require_on_cpu("triton")
    from skfalkon._operators.backends.triton import pairings

    interpret_quickly(monkeypatch, with_trials=True)
    monkeypatch.setattr(fused, "_passed", set())
    sound = getattr(pairings, way)
    monkeypatch.setattr(pairings, way, lambda *arguments: sound(*arguments) * 1.01)
    with pytest.raises(RuntimeError, match="its matmul is off"):
        triton_for("matern3", draw(9, 6), torch.device("cpu")).works("matmul")


@pytest.mark.parametrize(("name", "width"), [("matern1", 37), ("laplacian", 2)])
def test_no_program_reaches_outside_its_tensors(name, width, monkeypatch):
    """The loops have no masks. On a GPU, a stray access would end the whole process."""
    require_on_cpu("triton")
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    interpret_quickly(monkeypatch, with_own_tiles=True)
    launch, extents, verdicts = GridExecutor.__call__, [], []

    def noting_launch(executor, *arguments, **options):
        tensors = tensors_in(arguments)
        extents[:] = [(x.data_ptr(), x[(-1,) * x.ndim].data_ptr()) for x in tensors]
        return launch(executor, *arguments, **options)

    def watch(method, place_of_mask):
        access = getattr(InterpreterBuilder, method)

        def watched(builder, *arguments):
            used = arguments[0].data[arguments[place_of_mask].data.astype(bool)]
            if used.size:
                verdicts.append(
                    any(low <= used.min() <= used.max() <= high for low, high in extents)
                )
            return access(builder, *arguments)

        monkeypatch.setattr(InterpreterBuilder, method, watched)

    monkeypatch.setattr(GridExecutor, "__call__", noting_launch)
    watch("create_masked_load", 1)
    watch("create_masked_store", 2)
    # As many rows as a whole number of tiles, so that the last lap starts at the very end.
    rows, factors = draw(128, width), draw(128, 1)
    backend = triton_for(name, rows[:5].clone(), torch.device("cpu"))
    for routine in fused._TRIALS.values():
        routine(backend, rows, factors, factors[:5])
    backend.add_rows(rows, factors[:, 0].double(), torch.zeros(127, 6, dtype=DOUBLE))
    assert verdicts and all(verdicts)
