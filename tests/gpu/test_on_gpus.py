"""What only a real GPU can show. `make test-gpu` runs these."""

import os
import signal

import pytest
import torch
import torchvision
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from ge2ae import embed, load_encoder
from ge2ae.encoders.factory import open_encoder
from ge2ae.models.fourier import FourierFilter
from ge2ae.models.losses import focal_frequency
from ge2ae.tasks import find_task
from tests.helpers.support import ge2ae, record, tool

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

RECIPES = [
    ("pretrain/ge2ae_vit-base_800e_in1k.py", "none", "train_cfg.max_epochs=2"),
    ("classification/finetune_vit-base_100e_in1k.py", "classes", "train_cfg.max_epochs=2"),
    ("detection/mask-rcnn_vit-base_lsj-100e_coco.py", "instances", "train_cfg.max_epochs=2"),
    ("segmentation/upernet_vit-base_160k_ade20k.py", "masks", "train_cfg.max_iters=4"),
]


@HOOKS.register_module(force=True)
class StopAfterOneStep(Hook):
    def after_train_iter(self, runner, **outputs):
        os.kill(os.getpid(), signal.SIGTERM)


def arguments(data, encoder_file, folder, *options):
    small = ["image_size=224", "effective_batch_size=8", *options]
    return ["--encoder", encoder_file, "--data-root", data, "--work-dir", folder, "--resume", "--cfg-options", *small]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("complex_filter", [False, True])
def test_ffts_of_14_and_224_work_under_autocast(dtype, complex_filter):
    layer, tokens, error = (
        FourierFilter((14, 14), 8, complex_filter),
        torch.randn(2, 196, 8),
        torch.randn(2, 3, 224, 224),
    )
    expected = layer(tokens), focal_frequency(error, 1.0)
    with torch.autocast("cuda", dtype):
        found = layer.cuda()(tokens.cuda()).float(), focal_frequency(error.to("cuda", dtype), 1.0)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-2, check_device=False)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("config", "labels", "length"), RECIPES)
def test_each_task_trains_stops_and_resumes(config, labels, length, precision, shapes, encoder_file, tmp_path, capsys):
    command = ["train", config, "--precision", precision, *arguments(shapes[labels], encoder_file, tmp_path, length)]
    assert ge2ae(*command, "default_hooks.stop.type=StopAfterOneStep") == 143
    assert ge2ae(*command) == 0
    assert "Resuming from" in capsys.readouterr().err
    finished = record(tmp_path)
    assert (finished["trained_steps"], finished["hardware"]["device"]) == (4, torch.cuda.get_device_name())
    assert all(tensor.isfinite().all() for tensor in open_encoder(tmp_path).tensors.values())


@pytest.mark.parametrize(("config", "labels", "length"), RECIPES)
def test_each_task_trains_over_nccl(config, labels, length, shapes, encoder_file, tmp_path):
    count = min(torch.cuda.device_count(), 2)
    tool("dist_train.sh", config, count, *arguments(shapes[labels], encoder_file, tmp_path, length), gpus=count)
    hardware = record(tmp_path)["hardware"]
    assert (hardware["devices"], hardware["device"]) == (count, torch.cuda.get_device_name())


@pytest.mark.parametrize("kind", ["knn", "few-shot", "linear", "attentive", "linear-seg", "frozen-det"])
def test_each_probe_runs_over_nccl_with_its_tokens_on_disk(kind, shapes, encoder_file, tmp_path):
    task, count = find_task(kind), min(torch.cuda.device_count(), 2)
    inputs = ["--encoder", encoder_file, "--data-root", shapes[task.labels], "--work-dir", tmp_path]
    tool(
        "dist_train.sh", task.preset("quick"), count, *inputs, "--cfg-options", "token_cache.memory_gb=1e-5", gpus=count
    )
    hardware = record(tmp_path)["hardware"]
    assert (hardware["devices"], hardware["device"]) == (count, torch.cuda.get_device_name())


def test_the_doctor_accepts_this_machine():
    assert ge2ae("doctor") == 0


@pytest.mark.parametrize(("config", "labels", "length"), RECIPES[:2])
def test_a_compiled_run_trains_over_nccl(config, labels, length, shapes, encoder_file, tmp_path):
    count = min(torch.cuda.device_count(), 2)
    inputs = arguments(shapes[labels], encoder_file, tmp_path, length)
    done = tool("dist_train.sh", config, count, "--compile", *inputs, gpus=count)
    assert (record(tmp_path)["trained_steps"], "destroy_process_group" in done.stderr) == (4, False)


def test_a_cnn_embeds_as_on_a_cpu(shapes, tmp_path):
    """TF32, which is cuDNN's default, would be a hundred times as far off."""
    path = tmp_path / "resnet18.pth"
    torch.save(torchvision.models.resnet18().state_dict(), path)
    images = sorted(shapes["classes"].rglob("*.*g"))
    encoder = load_encoder(path)
    with torch.no_grad():
        expected = encoder(encoder.preprocess(images))
    error = torch.from_numpy(embed(path, images)) - expected
    assert error.norm() / expected.norm() < 1e-5
