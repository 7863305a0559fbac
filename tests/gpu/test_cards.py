"""What each kind of card gets: its backend, whether K is kept, and a warning if it cannot work."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from skfalkon import AutoFalkonRegressor, FalkonClassifier, FalkonRegressor
from skfalkon._auto.recipes import TableSize, recipes_for
from skfalkon._kernels import make_kernel
from skfalkon._operators.backends import Work, choice, choose_backend, fused
from skfalkon._runtime import devices
from tests.auto.test_large_tables import grown
from tests.reference import curve

GPU, SINGLE, DOUBLE = torch.device("cuda:0"), torch.float32, torch.float64
T4, L4, H100, P100 = (7, 5), (8, 9), (9, 0), (6, 0)
# The card, the version of Triton, and the backend that should do the fused products.
MACHINES = {
    "T4": (T4, "3.6.0", "nvrtc"),
    "L4": (L4, "3.6.0", "triton"),
    "L4 with torch 2.9": (L4, "3.5.0", "nvrtc"),
    "L4 under Windows": (L4, None, "nvrtc"),
}


@pytest.fixture(params=MACHINES)
def fused_name(request, pretend, monkeypatch):
    """Sets a machine up, on which every compiler that is installed passes its trial."""
    pretend.capability, version, name = MACHINES[request.param]

    def import_triton(name):
        if version is None:
            raise ImportError(name)
        return SimpleNamespace(__version__=version)

    def load(name):
        working = SimpleNamespace(name=name, check_device=lambda: None, works=lambda *_: True)
        return lambda *arguments, required: working

    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(choice, "import_module", import_triton)
    monkeypatch.setattr(choice, "_missing", choice._missing.__wrapped__)
    monkeypatch.setattr(choice, "_load", load)
    monkeypatch.setattr(fused, "_failed", set())
    return name


def backends_of_the_recipes(n_inputs, n_outputs, n_classes):
    """Each recipe's kernel, and its backend for 200,000 rows on 4,000 centres."""
    size = TableSize(200_000, n_inputs, n_outputs, n_classes)
    model = (FalkonClassifier if n_classes else FalkonRegressor)(random_state=0)
    for recipe in recipes_for(size, model):
        name, width = recipe.model.kernel, recipe.n_screened or n_outputs
        kernel, work = make_kernel(name, recipe.model.nu, 3, 1), Work(SINGLE, width, size.n_scores)
        make = choose_backend(recipe.model.backend, kernel, GPU, size.n_rows * 4000, work)
        yield name, make(kernel, torch.ones(2, width, device=GPU), SINGLE, 2**20).name


@pytest.mark.parametrize("n_classes", [0, 2, 10, 32])
@pytest.mark.parametrize(("n_inputs", "n_outputs"), [(8, 8), (30, 70), (90, 256)])
def test_both_recipes_get_a_fused_backend(n_inputs, n_outputs, n_classes, fused_name):
    chosen = list(backends_of_the_recipes(n_inputs, n_outputs, n_classes))
    assert chosen == [("laplacian", fused_name), ("matern", fused_name)]


@pytest.mark.parametrize("n_classes", [0, 10])
def test_on_a_very_wide_table_only_a_matern_kernel_on_all_columns_is_left_to_torch(
    n_classes, fused_name
):
    chosen = list(backends_of_the_recipes(90, 600, n_classes))
    assert chosen == [("laplacian", fused_name), ("matern", "torch")]
    first, *screened = backends_of_the_recipes(700, 700, n_classes)
    assert first == ("matern", "torch") and {backend for _, backend in screened} == {fused_name}


@pytest.mark.parametrize(("pace", "expected"), [(1.0, 12_000), (0.1, 12_000), (0.01, "all")])
def test_growth_stops_short_of_all_rows_unless_the_card_was_fast(
    pace, expected, pretend, monkeypatch
):
    """A pace of 1 is one core's. The card is a T4, but only its trials' pace may count."""
    pretend.advertised = 15 * 10**9
    assert grown(300_000, 64, pace, 0.05, monkeypatch) == expected


def test_a_build_of_torch_for_amd_is_not_offered_nvrtc(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert choice._missing.__wrapped__("nvrtc") == "a build of torch for CUDA"


def gain(name, kernel, dtype, width):
    if name == "triton":
        pytest.importorskip("triton", "3.6")
    centers = torch.ones(2, width, dtype=dtype, device=GPU)
    backend = choice._load(name)(make_kernel(kernel, 1.5, 3, 1), centers, dtype, 2**20)
    return backend.gain_from_storing(width)


@pytest.mark.parametrize(
    ("card", "name", "kernel", "dtype", "narrowest"),
    [
        (H100, "triton", "matern", SINGLE, 85),
        (H100, "triton", "matern", DOUBLE, 20),
        (H100, "triton", "laplacian", SINGLE, 20),
        (L4, "triton", "matern", SINGLE, 92),
        (L4, "triton", "matern", DOUBLE, 1),
        (T4, "nvrtc", "matern", SINGLE, 21),
        (T4, "nvrtc", "laplacian", DOUBLE, 1),
    ],
    ids=str,
)
def test_from_how_many_columns_the_matrix_is_kept(card, name, kernel, dtype, narrowest, pretend):
    pretend.capability = card
    # `RowBlocks` keeps entries for more than this gain.
    kept = [width for width in range(1, 100) if gain(name, kernel, dtype, width) > 1.5]
    assert kept == list(range(narrowest, 100))


@pytest.fixture
def break_gpu(pretend, monkeypatch):
    """Makes the first operation on a GPU fail with a message of torch's."""
    ones = torch.ones

    def fail_with(message, capability=T4, available=True):
        def failing(*size, device=None, **options):
            if device is not None and torch.device(device).type == "cuda":
                raise RuntimeError(message)
            return ones(*size, device=device, **options)

        pretend.capability = capability
        monkeypatch.setattr(torch, "ones", failing)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)

    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Some Card")
    devices._warn_once.cache_clear()
    return fail_with


NO_CODE = "CUDA error: no kernel image is available for execution on the device\nMore advice."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((NO_CODE, P100), r"no code for the Some Card, of compute capability 6\.0.*CUDA 12\.6"),
        ((NO_CODE, (12, 0)), "no code for the Some Card.*for a later CUDA"),
        ((OLD_DRIVER, T4, False), "too old.*update the driver"),
        (("CUDA error: out of memory",), "out of memory.*End the other programs"),
        (("Cannot re-initialize CUDA in forked subprocess.",), "forked.*Start the workers"),
        (("CUDA error: device-side assert triggered",), "assert.*restart Python"),
    ],
)
def test_a_gpu_that_cannot_work_is_explained(fault, expected, break_gpu):
    break_gpu(*fault)
    with pytest.warns(UserWarning, match=f"the CPU takes over.*{expected}.*device='cpu'"):
        assert FalkonRegressor().fit(*curve(20)).device_ == "cpu"
    with pytest.raises(ValueError, match=f"device='cuda' is not available.*{expected}"):
        FalkonRegressor(device="cuda").fit(*curve(20))


@pytest.mark.usefixtures("brief")
def test_a_tuning_warns_only_once(break_gpu):
    break_gpu(NO_CODE, P100)
    with pytest.warns(UserWarning, match="the CPU takes over") as caught:
        AutoFalkonRegressor(cv=2, random_state=0).fit(*curve(60)).predict(curve(5)[0])
    assert len(caught) == 1


@pytest.mark.parametrize(("built", "cause"), [(True, "finds no GPU"), (False, "without CUDA")])
def test_a_machine_without_a_gpu_hears_nothing_unless_it_asks_for_one(built, cause, monkeypatch):
    def count():
        warnings.warn("Can't initialize NVML", stacklevel=2)
        return 0

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", count)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    devices._warn_once.cache_clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert FalkonRegressor().fit(*curve(20)).device_ == "cpu"
    with pytest.raises(ValueError, match=cause):
        FalkonRegressor(device="cuda").fit(*curve(20))


def test_a_missing_index_names_the_last_gpu(pretend):
    with pytest.raises(ValueError, match="the last GPU that torch finds is 'cuda:1'"):
        FalkonRegressor(device="cuda:2").fit(*curve(20))
