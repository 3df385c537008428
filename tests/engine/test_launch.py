import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from mmengine import Config

from ge2ae.engine import launch
from ge2ae.engine.sampler import BatchPlan
from ge2ae.utils.errors import ConfigError
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae
from tests.simulated.commands import command, small_run

BATCH_BYTES = 512 * 3 * 224**2


def loader_with(free_gb, monkeypatch, **given):
    """The paper's linear probe, on one of a node's eight GPUs."""
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setattr(launch, "default_workers", lambda: 12)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=free_gb * 1e9))
    loader = {"batch_size": 512, **given}
    launch.set_workers(loader, 224)
    return loader


@pytest.mark.parametrize(("free_gb", "workers"), [(64, 12), (16, 12), (4, 3), (0.064, 0)])
def test_a_nodes_loaders_take_at_most_half_of_its_shared_memory(free_gb, workers, monkeypatch, capsys):
    loader = loader_with(free_gb, monkeypatch)
    assert 8 * loader["num_workers"] * loader.get("prefetch_factor", 2) * BATCH_BYTES <= free_gb * 1e9 / 2
    assert loader["num_workers"] == workers
    assert ("--shm-size" in capsys.readouterr().err) == (workers < 12)


def test_the_users_count_stays(monkeypatch, capsys):
    loader_with(0.064, monkeypatch)
    Advice("or set the loader's num_workers").in_text(capsys.readouterr().err)
    assert loader_with(0.064, monkeypatch, num_workers=5)["num_workers"] == 5


@pytest.mark.parametrize("has_gpus", [True, False])
@pytest.mark.parametrize(
    ("config", "is_synchronised"),
    [
        ({"model": {"decode_head": {"norm_cfg": {"type": "SyncBN"}}}}, True),
        ({"model": {"auxiliary_head": [{"norm_cfg": {"type": "mmcv.MMSyncBN"}}]}}, True),
        ({"model": {"decode_head": {"norm_cfg": {"type": "BN"}}}, "sync_bn": "torch"}, True),
        ({"model": {"backbone": {"encoder": "runs/SyncBN"}, "decode_head": {"norm_cfg": {"type": "BN"}}}}, False),
    ],
)
def test_one_image_on_each_device_needs_sync_batch_norm_on_gpus(config, is_synchronised, has_gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpus)
    cfg = Config({**config, "min_batch_norm_images": 2})
    refusal = pytest.raises(ConfigError, match="cannot train on one image")
    with nullcontext() if is_synchronised and has_gpus else refusal:
        launch.check_batch_norm(cfg, BatchPlan(per_device=1, devices=2, accumulation=1))


@pytest.mark.slow
def test_the_curves_go_to_tensorboard_too(pretraining, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert ge2ae(*pretraining(tmp_path), "--log-to", "tensorboard") == 0
    (events,) = tmp_path.glob("*/vis_data/events.*")
    assert {"loss", "loss_freq_re"} <= set(EventAccumulator(str(events)).Reload().Tags()["scalars"])
    assert (tmp_path / "reconstruction.png").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "schedule", "steps"),
    [
        ("upernet", {"train_cfg.max_iters": 3, "train_cfg.val_interval": 1}, [1, 2, 3]),
        ("finetune", {"train_cfg.max_epochs": 2, "train_cfg.val_interval": 1}, [2, 4]),
    ],
)
def test_validations_are_logged_at_their_iteration_as_the_losses_are(name, schedule, steps, shapes, tmp_path):
    config, options = small_run(name, shapes, ranks=1)
    options |= {"effective_batch_size": 2, "train_dataloader.dataset.limit": 4, **schedule}
    assert ge2ae(*command(config, options, tmp_path)) == 0
    (scalars,) = tmp_path.glob("*/vis_data/scalars.json")
    lines = [json.loads(line) for line in scalars.read_text().splitlines()]
    assert [line["step"] for line in lines if "loss" not in line] == steps
