import pytest
import torch

from tests.gpu.pretend import PretendCuda


@pytest.fixture
def pretend(monkeypatch):
    with PretendCuda(monkeypatch) as mode:
        yield mode


@pytest.fixture(params=["pretend", "real"])
def gpu(request):
    """Runs a test on fake CUDA tensors, and again on a GPU if there is one."""
    if request.param == "pretend":
        request.getfixturevalue("pretend")
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda:0"
