"""Builds the model of a stored run that has no model file, from its config and its checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from mmengine import Config
from mmengine.device import get_device
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from ge2ae.data.factory import read_without_groups
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.encoders.stored import check_tensors
from ge2ae.engine.checkpoint import last_checkpoint, read_checkpoint
from ge2ae.engine.devices import default_workers, without_tf32
from ge2ae.engine.inputs import OpenInputs
from ge2ae.evaluation.features import Features, class_labels, compute_embeddings
from ge2ae.evaluation.probe import fit_head
from ge2ae.records.result import CONFIG_NAME, MODEL_NAME, Record, check_model_is_kept
from ge2ae.runs.model_file import StoredModel, build_model, fitted_tensors
from ge2ae.utils.errors import CheckpointError


def model_without_file(folder: Path, record: Record) -> StoredModel:
    """Return what the model file of a run that has none would hold."""
    check_model_is_kept(folder)
    if record.dataset.digest and not record.trained_steps:  # Only the first release's probes are fitted alike.
        raise CheckpointError(f"{folder} has lost its {MODEL_NAME}, which holds the fitted head. Restore it.")
    config, model, classes = load_without_model_file(folder)
    config.encoder = config.model.backbone.encoder
    return StoredModel(
        config=config,
        classes=list(classes),
        image_size=record.image_size,
        encoder=open_encoder(config.encoder),
        tensors=model.state_dict(),
        fitted=fitted_tensors(model),
        is_whole=True,
    )


@without_tf32()
def load_without_model_file(folder: Path) -> tuple[Config, BaseModel, Sequence[str]]:
    """Return a run's config, model and classes. A probe is fitted to its training data again."""
    check_model_is_kept(folder)
    if not (folder / CONFIG_NAME).is_file():
        raise CheckpointError(
            f"{folder} has neither {MODEL_NAME} nor {CONFIG_NAME}. Give the whole folder of a finished run."
        )
    config = Config.fromfile(folder / CONFIG_NAME)
    if (folder / ENCODER_NAME).is_file():
        config.model.backbone.encoder = str(folder / ENCODER_NAME)
    model = build_model(config, OpenInputs()).to(get_device())
    if fit_dataloader := config.val_cfg.get("fit_dataloader"):
        with DefaultScope.overwrite_default_scope(config.default_scope):
            dataset = {**fit_dataloader.dataset, "read": read_without_groups}
            loader = Runner.build_dataloader({"num_workers": default_workers(), **fit_dataloader, "dataset": dataset})
        fit_head(model, Features(compute_embeddings(model, loader), class_labels(loader)))
        return config, model, loader.dataset.metainfo["classes"]
    path = last_checkpoint(folder)
    if path is None:
        raise CheckpointError(f"{folder} has no checkpoint. Give the folder of a run that trained, or an encoder.")
    checkpoint = read_checkpoint(str(path))
    check_tensors(model, checkpoint["state_dict"], path)
    model.load_state_dict(checkpoint["state_dict"])
    return config, model, checkpoint["meta"]["dataset_meta"]["classes"]
