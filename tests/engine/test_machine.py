"""What we assume of PyTorch and of a GPU. The GPU here is a stand-in for torch.cuda's answers."""

import pytest
import torch

import clbench
from clbench.engine import machine
from clbench.planning.devices import choose_device

CPU = torch.device("cpu")


def precisions():
    backends = torch.backends
    owners = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [owner.fp32_precision for owner in owners]


@pytest.fixture
def _callers_settings():
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.conv.fp32_precision = "tf32"  # its default, set in the newer way
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.benchmark = False


@pytest.mark.usefixtures("_callers_settings")
def test_a_run_has_full_precision_and_the_caller_gets_its_own_back():
    before = precisions()
    assert before[:2] == ["tf32", "tf32"]
    with machine.reproducible(CPU):
        assert precisions() == ["ieee"] * 3
        assert (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic) == (False, True)
    assert precisions() == before
    assert (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic) == (True, False)


def pretend(monkeypatch, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *device, answer=answer: answer)


def test_the_workspace_is_left_out_of_gpu_memory(monkeypatch):
    def clear():
        pretend(monkeypatch, memory_allocated=25 * 2**20)

    pretend(monkeypatch, memory_allocated=89 * 2**20, max_memory_allocated=164 * 2**20)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", clear, raising=False)
    assert machine.gpu_memory_mb() == (25, 100)


@pytest.fixture
def gpu(monkeypatch):
    def of(capability, available=True):
        pretend(
            monkeypatch,
            is_available=available,
            device_count=1,
            get_arch_list=["sm_75", "sm_90", "sm_120"],
            get_device_capability=capability,
            get_device_name="Tesla V100",
        )

    return of


def test_a_gpu_without_kernels_is_refused_with_the_wheel_to_install(gpu):
    gpu((7, 0))
    with pytest.raises(clbench.UsageError, match=r"no kernels for the Tesla V100.*cu126"):
        choose_device("auto")
    gpu((8, 6))
    assert choose_device("auto") == "cuda"


def test_an_old_driver_is_named(gpu, caplog):
    gpu((8, 0), available=False)
    assert choose_device("auto") == "cpu"
    assert "Update the driver" in caplog.text
    with pytest.raises(clbench.UsageError, match="Update the driver"):
        choose_device("cuda")


@pytest.mark.slow
def test_a_backward_pass_that_cannot_repeat_is_refused_before_training(gpu, tmp_path):
    gpu((8, 0))
    settings = {"backbone.pretrained": False, "backbone.image_size": 64}
    options = {"methods": "finetune", "seeds": 1, "backbone": "timm/vgg11", "out": tmp_path}
    with pytest.raises(clbench.UsageError, match=r"AdaptiveAvgPool2D.*deterministic=false"):
        clbench.run(set=settings, **options)
    assert not list(tmp_path.rglob("*.json"))

    settings["backbone.deterministic"] = False
    (run,) = clbench.run(set=settings, dry_run=True, **options).unfinished
    assert run.spec.overrides["backbone.deterministic"] is False
