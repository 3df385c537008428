"""What `--dry-run` tries beyond the planning, so that it refuses what a run would meet only after its start."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mmengine.registry import DATASETS
from torch.utils.data import DataLoader, Dataset

from ge2ae.config.keys import explain_unknown_keys
from ge2ae.data.lost_images import check_scored_images_open
from ge2ae.data.options import dataset_name
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.engine.runner import preserve_process_state
from ge2ae.models.own_module import running_user_code
from ge2ae.runs.model_file import build_model
from ge2ae.runs.plan import Plan
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import ConfigError, DataError, UserError
from ge2ae.utils.logging import track_progress
from ge2ae.utils.storage import fingerprint

#: Of a larger split, only so many evenly spaced images are read, since a dry run also serves to ask what is finished.
MAX_IMAGES = 20_000
IMAGES_AT_ONCE = 256
#: A detector's images are not square, so its backbone is tried on some that are this much wider.
WIDER_BY = 32


def try_plans(plans: Sequence[Plan]) -> bool:
    """Build each model, and read each image and mask. Return whether no split was too large to be read whole."""
    models = {(plan.encoder.identity, fingerprint(plan.protocol)): plan for plan in plans if plan.encoder}
    splits = {repr((plan.dataset.division, split)): (plan, split) for plan in plans for split in _splits(plan)}
    for dataset in {id(plan.dataset): plan.dataset for plan in plans}.values():
        check_scored_images_open(dataset)
    with preserve_process_state(), explain_unknown_keys():
        for plan in models.values():
            _try_model(plan)
        are_whole = [_try_split(plan, split) for plan, split in splits.values()]
    return all(are_whole)


def _try_model(plan: Plan) -> None:
    """Build a run's model. A user's module is also run at this size, since it was described at another."""
    encoder = plan.encoder
    if encoder is None or not (encoder.tensors or encoder.architecture.user_function):  # It is yet to be trained.
        return
    backbone = getattr(build_model(plan.config, plan.inputs), "backbone", None)
    if not (encoder.architecture.user_function and isinstance(backbone, Ge2AEBackbone)):
        return
    height = plan.image_size
    keeps_shape = plan.task.label_kind.annotates == "objects" and not backbone.frozen
    width = height + WIDER_BY * keeps_shape
    try:
        with running_user_code(), torch.no_grad(), backbone.reading(backbone.layers):
            backbone(torch.zeros(2, 3, height, width))
    except Exception as error:  # It is the user's code, and may raise anything.
        raise ConfigError(
            f"{plan.config.encoder_name} fails on images of {height}×{width}, which {plan.task.kind} gives it: "
            f"{error!r}."
        ) from error


def _splits(plan: Plan) -> Iterator[dict[str, Any]]:
    """Yield the config of each of a run's datasets, with only those transforms that read files."""
    config = plan.config.to_dict()
    fit_loader = (config.get("val_cfg") or {}).get("fit_dataloader")
    for loader in (config.get("train_dataloader"), fit_loader, config.get("val_dataloader")):
        dataset = (loader or {}).get("dataset", {})
        if dataset.get("type") != "Ge2AEDataset":
            continue
        masks = [each for each in dataset["pipeline"] if each.get("type") == "Ge2AELoadMask"]
        yield {**dataset, "pipeline": [{"type": "Ge2AELoadImage"}, *masks], "limit": dataset.get("limit")}


def _try_split(plan: Plan, config: dict[str, Any]) -> bool:
    """Read the samples of a split as a run does, and return whether those were all."""
    samples = DATASETS.build(plan.inputs.bound(config))
    is_whole = len(samples) <= MAX_IMAGES
    if not is_whole:
        samples = DATASETS.build(plan.inputs.bound(config | {"limit": MAX_IMAGES}))
    workers = min(usable_cores(), len(samples) // IMAGES_AT_ONCE)
    batches = DataLoader(_Refusals(samples), IMAGES_AT_ONCE, num_workers=workers, collate_fn=list)
    for refusals in track_progress(batches, f"{dataset_name(plan.dataset.root)}, batches read", len(batches)):
        for refusal in filter(None, refusals):
            raise DataError(refusal)
    return is_whole


class _Refusals(Dataset[str]):
    """Gives the message with which each sample is refused, if it is. A loader's worker would garble the error."""

    def __init__(self, samples: Sequence[object]) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> str:
        try:
            self.samples[index]
        except UserError as error:
            return str(error)
        return ""
