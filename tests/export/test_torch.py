"""The torch module: its gradients, its memory, and its manners as a module."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

from skfalkon import FalkonClassifier, FalkonRegressor, to_torch
from skfalkon._export import torch_module
from tests.export.checks import EXACT
from tests.reference import KERNELS, assert_close, curve

X, y = curve(80)
NEW = torch.from_numpy(curve(6, seed=1)[0])
WARP = [([-1, 0, 1], [-2, 0, 0.5]), None, None]


def fitted(rows=X, **params):
    return FalkonRegressor(**EXACT | {"centers": rows[:20]} | params).fit(rows, y)


def leaf(rows):
    return torch.as_tensor(rows).clone().requires_grad_()


def gradient(module, rows):
    return torch.autograd.grad(module(rows := leaf(rows)).sum(), rows)[0]


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_two_derivatives_agree_with_finite_differences(monkeypatch, kernel, tiled):
    if tiled:
        monkeypatch.setattr(torch_module, "_TILE_VALUES", 40)
    module = to_torch(fitted(gamma=0.3, warp=WARP, **KERNELS[kernel]))
    assert gradcheck(module, leaf(NEW[:3]), fast_mode=True)
    assert gradgradcheck(module, leaf(NEW[:3]), fast_mode=True)


@pytest.mark.parametrize("labels", [y > 0, np.digitize(y, [-0.5, 0.5])], ids=["2", "3"])
def test_probabilities_are_differentiable(labels):
    assert gradcheck(to_torch(FalkonClassifier(**EXACT).fit(X, labels)), leaf(NEW[:2]))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_gradient_at_a_centre_is_the_mean_of_the_slopes_on_both_sides(kernel, sparse):
    rows = sp.csr_array(np.pad(X * (X > 0), ((0, 0), (0, 1500)))) if sparse else X
    model = fitted(rows, gamma=0.3, **KERNELS[kernel])
    assert model._model.input_map.keep_sparse == sparse
    module, centers = to_torch(model), torch.from_numpy(rows[:20].toarray() if sparse else X[:20])
    steps = 1e-5 * torch.eye(3, rows.shape[1], dtype=torch.float64)
    slopes = (module(centers[:, None] + steps) - module(centers[:, None] - steps)) / 2e-5
    assert_close(gradient(module, centers)[:, :3], slopes, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "matern3", "matern5"])
def test_a_smooth_kernel_has_its_curvature_at_a_centre(kernel):
    module, center = to_torch(fitted(**KERNELS[kernel])), torch.from_numpy(X[0])
    steps = 1e-5 * torch.eye(3, dtype=torch.float64)
    expected = (gradient(module, center + steps) - gradient(module, center - steps)) / 2e-5
    assert_close(torch.autograd.functional.hessian(module, center), expected, 1e-4)


def test_function_transforms_of_one_row(monkeypatch):
    monkeypatch.setattr(torch_module, "_TILE_VALUES", 10)
    module = to_torch(fitted(nu=0.5))
    for transform in (torch.func.grad, torch.func.jacfwd):
        assert_close(torch.func.vmap(transform(module))(NEW), gradient(module, NEW), 1e-10)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize("kernel", ["matern3", "laplacian"])
def test_a_batch_and_its_gradient_hold_one_tile_at_a_time(monkeypatch, kernel):
    module, rows, kept = to_torch(fitted(centers=X, **KERNELS[kernel])), leaf(curve(300)[0]), []
    expected = gradient(module, rows.detach())
    monkeypatch.setattr(torch_module, "_TILE_VALUES", 4000)
    with LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            total = module(rows).sum()
        total.backward()
    assert largest.size <= 4000 and sum(tensor.numel() for tensor in kept) <= 4000
    assert_close(rows.grad, expected, 1e-12)


def test_it_is_a_frozen_head_on_a_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(3, 3), to_torch(fitted()))
    optimizer, losses = torch.optim.SGD(network.parameters(), 0.05), []
    for _ in range(20):
        loss = (network(torch.tensor(X).float()) - torch.tensor(y).float()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert loss.dtype == torch.float32 and losses[-1] < 0.8 * losses[0]
    assert list(network[1].parameters()) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_type_rounds_the_answer_and_not_the_model(dtype):
    model, rows = fitted(X + 50, alpha=1e-8, kernel="rbf", gamma=0.01), (NEW + 50).to(dtype)
    module = torch.nn.Sequential(to_torch(model)).to(dtype)
    with torch.autocast("cpu"):
        output = module(rows)
    assert output.dtype == dtype
    assert_close(output.double(), model.predict(rows.double()), torch.finfo(dtype).eps)


@pytest.mark.parametrize("kernel", ["matern1", "laplacian", "poly"])
def test_all_of_it_moves_to_a_device(kernel):
    module = to_torch(fitted(warp=WARP, **KERNELS[kernel])).to("meta", torch.float32)
    assert {tensor.device.type for tensor in module.buffers()} == {"meta"}
    output = module(NEW.to("meta", torch.float32))
    assert (output.device.type, output.shape) == ("meta", (6,))


def test_leading_axes_are_batches():
    model = FalkonClassifier(**EXACT).fit(X, y > 0)
    module, expected = to_torch(model), model.predict_proba(NEW)
    assert_close(module(NEW.reshape(2, 3, 3)), expected.reshape(2, 3, 2), 1e-11)
    assert_close(module(NEW[0]), expected[0], 1e-11)
    assert_close(module(NEW.long()), model.predict_proba(NEW.long()), 1e-11)


def test_other_input_is_refused():
    module = to_torch(fitted())
    with pytest.raises(ValueError, match="the 3 columns"):
        module(NEW[:, :1])
    with pytest.raises(TypeError, match=r"torch\.as_tensor"):
        module(X)


def test_it_is_saved_and_loaded():
    model = fitted(warp=WARP, kernel="poly", coef0=0.5)
    module, other = to_torch(model), to_torch(fitted(2 * X, warp=WARP, kernel="poly"))
    torch.save(module.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for restored in (other, pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert_close(restored(NEW), model.predict(NEW), 1e-11)


def test_it_shares_nothing_with_the_model_or_the_callers_modes():
    model = fitted(warp=WARP)
    expected = model.predict(NEW)
    with torch.inference_mode():
        module = to_torch(model)
    assert gradient(module, NEW).isfinite().all()
    for tensor in module.buffers():
        tensor.zero_()
    np.testing.assert_array_equal(model.predict(NEW), expected)


class DeepKernel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.linspace(-1, 1, 12).reshape(3, 4))
        self.dropout = torch.nn.Dropout()

    def forward(self, A, B):
        A, B = (self.dropout(points.mul_(0.5) @ self.weights).tanh() for points in (A, B))
        return (A @ B.T).exp()


@pytest.mark.parametrize("kernel", [DeepKernel(), lambda A, B: (A @ B.T / 4).exp()])
def test_a_custom_kernel(kernel):
    model = fitted(kernel=kernel)
    module = to_torch(model).float().train()
    assert_close(module(NEW), model.predict(NEW), 1e-10)
    assert gradcheck(module, leaf(NEW[:2]))
    assert not any(tensor.requires_grad for tensor in module.parameters())
