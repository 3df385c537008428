"""A finished run, or an encoder, ready for images. Each sees them exactly as in evaluation."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ge2ae.plugin  # noqa: F401

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ge2ae.benchmark.adjustments import antialias_rule
from ge2ae.benchmark.configs import load_config
from ge2ae.benchmark.placeholders import fill
from ge2ae.benchmark.records import CONFIG_NAME
from ge2ae.benchmark.tasks import find_task
from ge2ae.benchmark.values import encoder_values
from ge2ae.console import Progress
from ge2ae.data.images import USUAL_DECODING, Decoding
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.sources import absolute_source, open_encoder, split_name
from ge2ae.encoders.stored import check_tensors
from ge2ae.engine.checkpoint_files import last_checkpoint, read_checkpoint
from ge2ae.engine.devices import default_workers
from ge2ae.engine.features import compute_features
from ge2ae.engine.probe_loop import fit_head
from ge2ae.errors import UserError


@dataclass(frozen=True)
class LoadedRun:
    config: Config
    model: Any
    classes: Sequence[str]
    #: From an image's path to OpenMMLab's data sample.
    predict: Callable[[str], Any]


def load_run(folder: Path, decoding: Decoding = USUAL_DECODING) -> LoadedRun:
    """A run that trained its encoder needs only its own folder. A fitted probe reads its training data again."""
    cfg = Config.fromfile(folder / CONFIG_NAME)
    if (folder / ENCODER_NAME).is_file():
        cfg.model.backbone.encoder = str(folder / ENCODER_NAME)
    init_default_scope(cfg.default_scope)
    model = revert_sync_batchnorm(MODELS.build(cfg.model)).to(get_device()).eval()
    if fit_dataloader := cfg.val_cfg.get("fit_dataloader"):
        loader = Runner.build_dataloader({"num_workers": default_workers(), **fit_dataloader})
        fit_head(model, compute_features(model, loader))
        classes = loader.dataset.metainfo["classes"]
    elif path := last_checkpoint(folder):
        checkpoint = read_checkpoint(str(path))
        check_tensors(model, checkpoint["state_dict"], path)
        model.load_state_dict(checkpoint["state_dict"])
        classes = checkpoint["meta"]["dataset_meta"]["classes"]
    else:
        raise UserError(f"{folder} has no checkpoint. Give the folder of a run that trained, or an encoder.")
    if cfg.val_cfg.type == "Ge2AEMultiScaleLoop":
        model = MODELS.build({"type": "SegTTAModel", "module": model})
    pipeline = Compose(_without_labels(cfg.val_dataloader.dataset.pipeline))

    @torch.no_grad()
    def predict(path: str) -> Any:
        return model.test_step(pseudo_collate([pipeline({"img_path": path, "decoding": decoding})]))[0].cpu()

    return LoadedRun(cfg, model, classes, predict)


@torch.no_grad()
def embed(source: str, paths: Sequence[str], decoding: Decoding = USUAL_DECODING) -> np.ndarray:
    """(images, width): the features of the quick `knn` and `linear` tasks."""
    encoder = open_encoder(source)
    recipe = load_config(find_task("knn").presets["quick"]).to_dict()
    parts = {"model": {**recipe["model"], "head": None}, "pipeline": recipe["val_dataloader"]["dataset"]["pipeline"]}
    values = {**encoder_values(recipe, encoder), "encoder": absolute_source(split_name(source)[1]), "num_classes": None}
    fill(parts, values)
    parts["model"]["backbone"]["antialias"] = antialias_rule(encoder)
    init_default_scope(recipe["default_scope"])
    model, pipeline = MODELS.build(parts["model"]).to(get_device()).eval(), Compose(parts["pipeline"])

    def load(batch: list[str]) -> Any:
        return pseudo_collate([pipeline({"img_path": path, "decoding": decoding}) for path in batch])

    loader: DataLoader[Any] = DataLoader(paths, 64, collate_fn=load, num_workers=default_workers())  # type: ignore[arg-type]
    embeddings, progress = [], Progress("batches", len(loader))
    for batch in loader:
        embeddings.append(model.extract_feat(model.data_preprocessor(batch)["inputs"])[-1].cpu())
        progress.update(len(embeddings))
    return torch.cat(embeddings).numpy()


def _without_labels(pipeline: list[Any]) -> list[Any]:
    steps = [copy.copy(step) for step in pipeline if step["type"] != "Ge2AELoadMask"]
    for step in steps:
        if step["type"] == "TestTimeAug":
            step["transforms"] = list(filter(None, map(_without_labels, step["transforms"])))
    return steps
