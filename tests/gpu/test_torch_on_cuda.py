"""The torch tiles and the runtime keep to what CUDA allows and to their memory."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from skfalkon import FalkonRegressor
from skfalkon._kernels import InputMap, SparsePoints, make_kernel
from skfalkon._operators import Compute, KernelBlocks
from skfalkon._operators.backends import TorchBackend
from skfalkon._runtime.devices import CPU, device_map, release_memory
from skfalkon._solvers.exact.groups import Groups
from skfalkon._solvers.exact.sizes import Sizes
from tests.reference import KERNELS, assert_close, curve, make_basis

FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")


def backend_of(name, centers, workspace, nu=1.5):
    return TorchBackend(make_kernel(name, nu, 3, 1.0), centers, torch.float64, workspace)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_sparse_rows_with_common_columns_keep_to_the_workspace(name, pretend):
    random = np.random.default_rng(0)
    common = sp.csr_array(random.random((400, 30)) / 10)
    X = sp.hstack([common, sp.random_array((400, 3000), density=1e-3, random_state=0)], "csr")
    left, right = (torch.tensor(random.random((size, 1))) for size in (400, 100))

    def results(device, workspace):
        rows, centers = (SparsePoints.from_csr(part, device) for part in (X, X[:100]))
        backend, factors = backend_of(name, centers, workspace), (left.to(device), right.to(device))
        return backend.matmul(rows, factors[1]), backend.pullback(rows, *factors).centers

    for actual, expected in zip(results(FIRST, 2**22), results(CPU, 2**30), strict=True):
        assert_close(actual, expected, 1e-12)
    assert pretend.peak[FIRST] <= 2**22


def test_manhattan_tiles_avoid_cdist_and_keep_to_the_workspace(pretend, monkeypatch):
    rows = torch.tensor(curve(900, n_features=28)[0]) / 28
    expected = backend_of("laplacian", rows[:200], 2**30).matmul(rows, rows[:200, :1])
    monkeypatch.delattr(torch, "cdist")
    rows = rows.to(FIRST)
    assert_close(
        backend_of("laplacian", rows[:200], 2**22).matmul(rows, rows[:200, :1]), expected, 1e-12
    )
    assert pretend.peak[FIRST] <= 2**22


def test_a_far_row_costs_the_others_no_digits_in_float64(gpu):
    points = torch.tensor(30 + np.random.default_rng(0).random((50, 7)))
    rows = torch.cat([points, points + 1e-7, points[:1] * 1e12])
    expected = (-(2**0.5) * (rows[:, None] - points).norm(dim=2)).exp()
    backend = backend_of("matern", points.to(gpu), 2**26, nu=0.5)
    assert_close(backend.matrix(rows.to(gpu)), expected, 1e-11)


def test_work_on_the_second_gpu_opens_no_context_on_the_first(pretend):
    FalkonRegressor(n_centers=20, device="cuda:1").fit(*curve(200))
    device_map(lambda task: task, [0, 1], [SECOND, CPU])
    assert pretend.selected == {SECOND}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_memory_goes_back_to_a_real_gpu():
    torch.empty(2**30, dtype=torch.uint8, device=FIRST)
    before = torch.cuda.memory_reserved(FIRST)
    release_memory([CPU, FIRST])
    assert torch.cuda.memory_reserved(FIRST) <= before - 2**30


def test_a_sparse_fit_keeps_to_the_memory_limit(pretend):
    random = np.random.default_rng(0)
    common = sp.csr_array(random.random((1500, 30)))
    X = sp.hstack([common, sp.random_array((1500, 5000), density=1e-3, random_state=0)], "csr")
    FalkonRegressor(n_centers=150, device="cuda", memory_limit="20MB").fit(X, random.random(1500))
    assert 0 < pretend.peak[FIRST] <= 20e6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["matern1", "rbf", "laplacian"])
def test_a_stack_of_blocks_equals_each_block(name, dtype, gpu):
    basis = make_basis(30 + curve(60, n_features=5)[0], 1.0, **KERNELS[name])
    rows, columns = torch.arange(60).view(3, 20), torch.arange(60).view(20, 3).T[:, :7]
    stacks = []
    for device in (torch.device(gpu), CPU):
        blocks = KernelBlocks(basis, Compute((device,), dtype=dtype))
        stacks.append(blocks.stack(blocks.centers, rows.to(device), columns.to(device)))
    assert_close(*stacks, 1e-5 if dtype == torch.float32 else 1e-12)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_groups_are_compact_and_follow_their_nearest_earlier_rows(sparse, gpu):
    place = np.random.default_rng(0).permutation(1000) / 50
    rows = np.c_[place, -place / 2]
    basis = make_basis(rows, 0.05, "matern", nu=0.5)
    if sparse:
        input_map = InputMap.from_gamma(np.array(0.05), 2, None, sparse=True)
        basis = replace(basis, input_map=input_map, centers=sp.csr_array(rows))
    blocks = KernelBlocks(basis, Compute((torch.device(gpu),)))
    groups = Groups.of(blocks, torch.ones(1000, device=gpu), Sizes(0, 10, 20))
    order, members = groups.order.cpu().numpy(), groups.members.cpu().numpy()
    assert sorted(order) == list(range(1000))
    places = place[order].reshape(100, 10)
    assert np.ptp(places, axis=1) == pytest.approx(9 / 50)
    # The first group has no neighbours, and the second only the first's rows.
    assert set(members[0, :20]) == {0} and set(members[1, :20]) == set(range(11))
    assert (members[2:, :20] < members[2:, 20:21]).all()
    for number in (10, 50, 99):
        distances = abs(places[:number].ravel() - places[number].mean())
        assert distances[members[number, :20]].max() <= 1.2 * np.sort(distances)[19]
