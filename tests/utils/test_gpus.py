import os

import pytest
import torch

from ge2ae.utils import gpus
from ge2ae.utils.errors import UserError
from tests.helpers.support import ge2ae

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPUs here are usable")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts an `nvidia-smi` on the PATH that answers as given."""

    def install(answer, status=0):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\nexit {status}\n")
        tool.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    gpus._installed_gpus.cache_clear()
    yield install
    gpus._installed_gpus.cache_clear()


@pytest.mark.parametrize(
    ("answer", "built_for", "cure"),
    [
        ("NVIDIA A100-SXM4-80GB, 535.104.05, 8.0", "13.0", "whl/cu126"),
        ("Tesla V100-SXM2-32GB, 580.65.06, 7.0", "13.0", "whl/cu126"),
        ("NVIDIA H100 80GB HBM3, 580.65.06, 9.0", None, "whl/cu130"),
        ("NVIDIA H100 80GB HBM3, 580.65.06, 9.0", "13.0", "check CUDA_VISIBLE_DEVICES"),
        ("NVIDIA B200, 570.124.06, 10.0", "13.0", "driver 580 or newer"),
        ("NVIDIA GeForce RTX 5090, 570.124.06, 12.0", "12.6", "driver 580 or newer"),
        ("NVIDIA GeForce RTX 5090, 580.65.06, 12.0", "12.6", "whl/cu130"),
        ("NVIDIA A100-SXM4-80GB, 515.48.07, 8.0", "13.0", "driver 525 or newer"),
    ],
)
def test_gpus_that_pytorch_cannot_use_are_refused_with_the_cure(answer, built_for, cure, driver, monkeypatch):
    driver(answer)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    with pytest.raises(UserError, match=cure):
        gpus.refuse_unusable_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    gpus.refuse_unusable_gpus()


def test_a_gpu_that_is_available_but_has_no_kernels_is_refused(driver, monkeypatch):
    driver("Tesla V100-SXM2-32GB, 580.65.06, 7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    gpus.refuse_unusable_gpus()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    with pytest.raises(UserError, match="V100"):
        gpus.refuse_unusable_gpus()


def see_gpu(capability, built, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: divmod(capability, 10))


@pytest.mark.parametrize("wheel", ["12.6", "13.0"])
def test_a_wheel_has_kernels_for_the_gpus_that_pytorch_says(wheel, monkeypatch):
    built = torch.cuda.PYTORCH_RELEASES_CODE_CC[wheel]["x86_64"]
    for capability in (37, 52, 61, 70, 75, 80, 89, 90, 100, 103, 110, 120, 121):
        see_gpu(capability, [f"sm_{each}" for each in built], monkeypatch)
        assert gpus._has_kernels() == any(capability in torch.cuda.DEVICE_REQUIREMENT[each] for each in built)


def test_a_newer_gpu_needs_portable_code_and_is_named_beside_an_older_one(driver, monkeypatch):
    driver("NVIDIA GeForce RTX 5090, 570.124.06, 12.0\nNVIDIA GeForce RTX 3090, 570.124.06, 8.6")
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    see_gpu(120, ["sm_80", "sm_90", "sm_90a"], monkeypatch)
    with pytest.raises(UserError, match=r"RTX 5090.*driver 580 or newer"):
        gpus.refuse_unusable_gpus()
    see_gpu(120, ["sm_80", "sm_90", "compute_90"], monkeypatch)
    gpus.refuse_unusable_gpus()


def test_a_login_node_with_the_tool_and_no_gpu_is_fine(driver):
    driver("No devices were found", status=6)
    assert gpus.refuse_unusable_gpus() is None


@pytest.mark.slow
def test_no_command_trains_on_the_cpu_instead(driver, shapes, tmp_path, capsys):
    driver("NVIDIA A100-SXM4-80GB, 535.104.05, 8.0")
    benchmark = ["benchmark", "--encoder", "random:micro", f"--task=knn:{shapes['classes']}", "--out", tmp_path / "b"]
    for command in (["pretrain", shapes["none"], "--arch", "micro", "--out", tmp_path / "a"], benchmark, ["doctor"]):
        assert ge2ae(*command) == 2
        assert "whl/cu126" in "".join(capsys.readouterr())
