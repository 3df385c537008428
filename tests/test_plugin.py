"""The stock mmengine runner, given nothing of ours but `custom_imports` and registry names."""

from pathlib import Path

import ge2ae.plugin  # noqa: F401

import mmdet
import mmseg
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

from ge2ae import load_encoder
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae as command
from tests.helpers.support import python

pytestmark = pytest.mark.slow

PRETRAINING = """
custom_imports = dict(imports=["ge2ae.plugin"])
default_scope = "mmpretrain"
model = dict(
    type="Ge2AE",
    data_preprocessor=dict(mean=[128] * 3, std=[64] * 3, to_rgb=True),
    backbone=dict(type="Ge2AEViT", arch="micro", image_size=32, patch_size=8),
)
pipeline = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=32), dict(type="PackInputs")]
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler"),
    collate_fn=dict(type="default_collate"),
    dataset=dict(type="CustomDataset", data_root={images!r}, with_label=False, pipeline=pipeline),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3))
train_cfg = dict(by_epoch=True, max_epochs=1)
work_dir = {out!r}
"""
TRAIN_AND_RESUME = """
import sys
from mmengine import Config
from mmengine.runner import Runner

cfg = Config.fromfile(sys.argv[1])
for cfg.train_cfg.max_epochs, cfg.resume in ((1, False), (4, True)):
    cfg.experiment_name = str(cfg.resume)
    runner = Runner.from_cfg(cfg)
    runner.train()
    print("result", runner.iter, runner.message_hub.get_scalar("train/loss").mean(4), file=sys.stderr)
"""


def test_it_trains_and_resumes_ge2ae(shapes, tmp_path):
    (tmp_path / "config.py").write_text(
        PRETRAINING.format(images=str(shapes["none"] / "train"), out=str(tmp_path / "run"))
    )
    done = python("-c", TRAIN_AND_RESUME, tmp_path / "config.py")
    assert done.returncode == 0, done.stderr
    first, second = (line.split()[1:] for line in done.stderr.splitlines() if line.startswith("result"))
    assert first[0] == "4"
    assert second[0] == "16"
    assert float(second[1]) < float(first[1])
    assert "resumed epoch: 1" in done.stdout


def stock_config(package, name, encoder_file, work_dir):
    cfg = Config.fromfile(Path(package.__file__).parent / ".mim/configs" / name, format_python_code=False)
    cfg.update(work_dir=str(work_dir), experiment_name=work_dir.name, custom_imports={"imports": ["ge2ae.plugin"]})
    cfg.model.backbone = {"type": "Ge2AEBackbone", "encoder": str(encoder_file)}
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.indices = 2
    return cfg


def assert_trained(runner, encoder_file, score):
    before, after = (
        load_encoder(encoder_file).blocks[0].mlp.fc1.weight,
        runner.model.backbone.encoder.blocks[0].mlp.fc1.weight,
    )
    assert not torch.equal(after.cpu(), before)
    assert (after.cpu() - before).abs().max() < 0.05  # It started from the file.
    assert f"val/{score}" in runner.message_hub.log_scalars


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_trains_mmdets_own_mask_rcnn(shapes, encoder_file, tmp_path):
    cfg = stock_config(mmdet, "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", encoder_file, tmp_path)
    cfg.model.neck.in_channels = [32] * 4
    cfg.model.train_cfg.rcnn.sampler.num = 16
    cfg.model.test_cfg.rcnn.update(score_thr=0.0, max_per_img=5)
    cfg.model.test_cfg.rpn.max_per_img = 16
    cfg.model.roi_head.bbox_head.num_classes = cfg.model.roi_head.mask_head.num_classes = 4
    cfg.train_cfg.max_epochs = 1
    for loader, split in ((cfg.train_dataloader, "train"), (cfg.val_dataloader, "val")):
        classes = {"classes": ("disc", "square", "triangle", "star")}
        loader.dataset.update(data_root=str(shapes["instances"]), ann_file=f"{split}/instances.json", metainfo=classes)
        loader.dataset.data_prefix.img = split
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = (64, 64)
    cfg.val_evaluator.ann_file = str(shapes["instances"] / "val/instances.json")
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert_trained(runner, encoder_file, "coco/segm_mAP")


def stock_upernet(shapes, encoder_file, work_dir):
    cfg = stock_config(mmseg, "upernet/upernet_r50_4xb4-80k_ade20k-512x512.py", encoder_file, work_dir)
    cfg.model.decode_head.in_channels, cfg.model.auxiliary_head.in_channels = [32] * 4, 32
    cfg.model.data_preprocessor.size = (64, 64)
    cfg.train_cfg.max_iters, cfg.train_dataloader.batch_size = 1, 2
    for loader, split in ((cfg.train_dataloader, "train"), (cfg.val_dataloader, "val"), (cfg.test_dataloader, "val")):
        folders = {"img_path": f"images/{split}", "seg_map_path": f"masks/{split}"}
        loader.dataset.update(data_root=str(shapes["masks"]), data_prefix=folders, img_suffix=".png")
        loader.dataset.pipeline = [step for step in loader.dataset.pipeline if "Resize" not in step.type]
    return cfg


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_trains_mmsegs_own_upernet(shapes, encoder_file, tmp_path):
    runner = Runner.from_cfg(stock_upernet(shapes, encoder_file, tmp_path))
    runner.train()
    assert_trained(runner, encoder_file, "mIoU")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_our_commands_run_such_a_config_too(shapes, encoder_file, tmp_path, capsys):
    stock_upernet(shapes, "given by the flag", tmp_path / "run").dump(tmp_path / "mine.py")
    assert command("train", tmp_path / "mine.py", "--encoder", encoder_file) == 0
    trained = capsys.readouterr().out.splitlines()[-1]
    assert command("test", tmp_path / "mine.py", tmp_path / "run/iter_1.pth", "--encoder", encoder_file) == 0
    assert "mIoU" in trained
    assert capsys.readouterr().out.splitlines()[-1] == trained


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_advice_on_such_a_config_works(shapes, encoder_file, tmp_path, capsys):
    cfg = stock_upernet(shapes, "given by the flag", tmp_path / "run")
    cfg.model.backbone.type = "ResNet"
    cfg.dump(tmp_path / "mine.py")
    train = ("train", tmp_path / "mine.py", "--encoder", encoder_file)
    backbone = ("--cfg-options", "model.backbone.type=Ge2AEBackbone")
    root = f"train_dataloader.dataset.data_root={shapes['masks']}"
    for advice, flags in (
        (Advice("--encoder needs a config"), ()),
        (Advice("so it names its own data"), (*backbone, "--data-root", shapes["masks"])),
        (Advice("The config does not fit"), (*backbone, "model.decode_head.chanels=8")),
    ):
        assert command(*train, *flags) == 2
        advice.in_text(capsys.readouterr().err)
    train += (*backbone, root, "model.decode_head.channels=8")
    assert command(*train) == 0
    assert command(*train) == 2
    Advice("holds a run already").in_text(capsys.readouterr().err)
    assert command(*train, "train_cfg.max_iters=2", "--resume") == 0
    assert (tmp_path / "run/iter_2.pth").is_file()
