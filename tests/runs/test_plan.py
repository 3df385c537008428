"""What a plan resolves, what identifies its run, and how a job takes it over."""

import shutil

import numpy as np
import pytest
import torch
from mmengine.dataset import default_collate, pseudo_collate
from mmengine.registry import DATASETS, MODELS, DefaultScope
from PIL import Image

from ge2ae.benchmark.planner import plan_jobs
from ge2ae.benchmark.suite import Suite, TransferStep
from ge2ae.config.loading import from_literal, load_config, write_config
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.models.architecture import Normalization
from ge2ae.records.job import JobFolder
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import all_tasks, find_task
from ge2ae.utils.errors import UserError
from tests.helpers.support import noise, save_image, small_vit

KNN = "classification/knn_quick.py"
FINETUNE = "classification/finetune_smoke.py"
QUICK = [*(task.presets["quick"] for task in all_tasks().values() if task.presets), "pretrain/ge2ae_own-images.py"]


def plan_for(config, folders, encoder, **overrides):
    recipe = load_config(config, overrides)
    recipe.update(encoder=str(encoder), data_root=str(folders[find_task(recipe.task).labels]))
    return plan_run(recipe)


@pytest.mark.parametrize("config", ["classification/knn_quick.py", "segmentation/upernet_quick.py"])
def test_a_resolved_config_plans_the_same_run_again(config, shapes, encoder_file, tmp_path):
    plan = plan_for(config, shapes, f"it's $width={encoder_file}")
    write_config(plan.config, tmp_path / "config.py")
    again = plan_run(load_config(tmp_path / "config.py"))
    assert again.run_key == plan.run_key
    assert again.protocol == plan.protocol
    assert again.config.encoder_name == "it's $width"


@pytest.mark.parametrize(
    ("config", "mode"),
    [
        ("pretrain/ge2ae_own-images.py", "pretrain"),
        (FINETUNE, "train"),
        ("classification/linear_vit-base_90e_in1k.py", "train"),
        (KNN, "probe"),
        ("segmentation/linear-seg_quick.py", "probe"),
    ],
)
def test_the_mode_follows_the_config(config, mode, shapes, encoder_file):
    assert plan_for(config, shapes, encoder_file).mode == mode


def test_what_enters_the_protocol_and_the_run_key(shapes, encoder_file, tmp_path):
    def compare(encoder=encoder_file, folders=shapes, **overrides):
        first = plan_for("classification/finetune_quick.py", shapes, encoder_file)
        second = plan_for("classification/finetune_quick.py", folders, encoder, **overrides)
        return first.protocol == second.protocol, first.run_key == second.run_key

    moved = {"classes": shutil.copytree(shapes["classes"], tmp_path / "moved")}
    assert compare(shutil.copy(encoder_file, tmp_path), moved) == (True, True)
    assert compare(**{"train_dataloader.num_workers": 3, "train_dataloader.batch_size": 2}) == (True, True)
    assert compare("random:micro") == (True, False)
    assert compare(**{"randomness.seed": 1}) == (True, False)
    assert compare(**{"optim_wrapper.optimizer.lr": 1.0}) == (False, False)
    assert compare(**{"data_options.eval_split": "train"}) == (False, False)


def test_a_misspelt_placeholder_is_named(shapes, encoder_file):
    with pytest.raises(UserError, match=r"model\.head\.in_channels is \$widht"):
        plan_for("classification/finetune_quick.py", shapes, encoder_file, **{"model.head.in_channels": "$widht"})


@pytest.mark.parametrize("config", QUICK)
def test_a_red_pixel_reaches_the_encoder_as_red_in_its_own_normalisation(config, shapes, tmp_path):
    vit = small_vit()
    vit.normalization = Normalization((0.5, 0.4, 0.2), (0.25, 0.2, 0.4))
    write_encoder(StoredEncoder.of(vit, Provenance("test")), tmp_path / "encoder.safetensors")
    labels = find_task(load_config(config).task).labels
    root = shutil.copytree(shapes[labels], tmp_path / "red")
    for path in root.rglob("*.png"):
        if path.parent.parent.name != "masks":
            Image.new("RGB", (64, 64), (255, 0, 0)).save(path)

    cfg = plan_for(config, {labels: root}, tmp_path).config
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        preprocessor = MODELS.build(cfg.model).data_preprocessor
        for loader in filter(None, (cfg.get("train_dataloader"), cfg.get("val_dataloader"))):
            steps = [step for step in loader.dataset.pipeline if step.type != "PhotoMetricDistortion"]
            sample = DATASETS.build({**loader.dataset, "pipeline": steps})[0]
            collate = default_collate if "collate_fn" in loader else pseudo_collate
            images = preprocessor(collate([sample]), loader.dataset.split == "train")["inputs"]
            torch.testing.assert_close(images[0, :, 0, 0], torch.tensor([2.0, -2.0, -0.5]))


def test_a_changed_recipe_names_its_changes_wherever_they_were_made(plan, tmp_path):
    assert plan(KNN, {"val_dataloader.batch_size": 2, "data_options.hold_out": True}).protocol_name == "quick"
    assert plan("classification/finetune_vit-large_50e_in1k.py").protocol_name == "paper"
    assert plan(FINETUNE, {"tuning.rate": 1.0}, sweep=3).protocol_name == "smoke, tuned"
    assert plan("classification/linear_quick.py", {"model.head.l2": 2}, sweep=3).changes == [
        "model.head.l2=[0.2, 2.0, 20.0]"
    ]
    assert plan(KNN, {"model.head.k": 5}).protocol_name == "quick (changed: model.head.k=5)"
    (own := tmp_path / "own.py").write_text(load_config(KNN, {"image_size": 24}).pretty_text)
    assert plan(own).protocol_name == "quick (changed: image_size=24)"
    assert plan(own, {"protocol_name": "mine"}).protocol_name == "mine"


def test_features_are_shared_only_by_runs_that_compute_the_same(plan):
    assert plan("classification/linear_quick.py").feature_key == plan(KNN).feature_key
    assert plan(KNN, {"model.neck": {"type": "LinearNeck"}}).feature_key != plan(KNN).feature_key


@pytest.mark.parametrize(
    ("pretrained", "scored", "warns"), [("false", "true", True), ("true", "true", False), ("true", "2", True)]
)
def test_held_out_images_are_said_to_be_seen_unless_pretraining_left_them_out(pretrained, scored, warns, tmp_path):
    for number in range(40):
        save_image(tmp_path / "photos" / "ab"[number % 2] / f"{number}.png", noise(number, 16))

    def plan(config, hold_out, encoder=None):
        recipe = load_config(config)
        recipe.update(data_root=str(tmp_path / "photos"), data_options={"hold_out": hold_out})
        recipe.encoder = encoder
        return plan_run(recipe)

    origin = plan("pretrain/ge2ae_vit-micro_15e_cifar10.py", pretrained).provenance
    write_encoder(StoredEncoder.of(small_vit(), origin), path := tmp_path / "encoder.safetensors")
    assert bool(plan("classification/knn_quick.py", scored, str(path)).cautions) == warns


@pytest.fixture
def queued(shapes, encoder_file, tmp_path):
    data, encoder = shutil.copytree(shapes["classes"], tmp_path / "data"), shutil.copy(encoder_file, tmp_path)
    suite = Suite(encoders=[encoder], tasks=[TransferStep(kind="finetune", data=str(data))])
    (planned,) = plan_jobs(suite, tmp_path / "out", {}, 1)
    (folder := JobFolder(tmp_path / "out", planned.job.name)).write(planned.job)
    return lambda: Plan.from_stored(from_literal(folder.job().recipe), folder.job().plan)


def test_a_job_has_the_plan_that_the_train_command_would_make(queued, encoder_file, tmp_path):
    inputs = {"encoder": str(tmp_path / encoder_file.name), "data_root": str(tmp_path / "data")}
    expected, found = plan_run(load_config("classification/finetune_quick.py", inputs)), queued()
    for fact in ("run_key", "mode", "protocol_name", "provenance", "image_size", "adjustments"):
        assert getattr(found, fact) == getattr(expected, fact)
    assert found.config.to_dict() == expected.config.to_dict()


def test_a_job_refuses_edited_data(queued, tmp_path):
    save_image(tmp_path / "data/val/disc/0000.png", noise(0))
    with pytest.raises(UserError, match="has changed since this job was planned"):
        queued()


def test_a_job_refuses_a_replaced_encoder(queued, encoder_file, tmp_path):
    write_encoder(open_encoder(f"random:{encoder_file}"), tmp_path / encoder_file.name)
    with pytest.raises(UserError, match="not the encoder that this job was planned for"):
        queued()
