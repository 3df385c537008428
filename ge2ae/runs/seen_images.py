"""Finds out which images a run trains on, and whether an encoder was trained on those on which it is to be scored."""

from collections.abc import Mapping
from typing import Any

from ge2ae.data.dataset import Dataset
from ge2ae.data.empty_images import is_empty
from ge2ae.data.grouping.seen import SeenImages
from ge2ae.data.matches import limited_rows
from ge2ae.data.options import dataset_name
from ge2ae.data.splits import is_held_out
from ge2ae.data.splitting import hold_out_split
from ge2ae.encoders.stored import Provenance
from ge2ae.evaluation.shots import find_draw
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import DataError
from ge2ae.utils.storage import fingerprint


def training_images(dataset: Dataset) -> str:
    """Return a fingerprint of the training images' bytes, in any order, without those that only some recipes use."""
    digests = zip(dataset.train.samples, dataset.image_stats["digest"].tolist(), strict=False)
    return fingerprint(sorted(digest for sample, digest in digests if not is_empty(sample)))


def images_of_run(config: Mapping[str, Any], dataset: Dataset) -> SeenImages:
    """Describe the images that a resolved config's model is fitted to, or keeps as its gallery."""
    loop = config.get("val_cfg") or {}
    loader = config.get("train_dataloader") if config.get("train_cfg") else loop.get("fit_dataloader")
    is_unread = dataset.fits_nothing and not dataset.has_gallery
    limit = (loader or {}).get("dataset", {}).get("limit")
    rows = [] if is_unread else limited_rows(dataset, dataset.train, limit)
    if loop.get("shots"):
        labels = (dataset.train.samples[row]["gt_label"] for row in rows)
        drawn = find_draw(loop.get("draw", "random"))(labels, loop["shots"], loop.get("seed", 0))
        rows = [rows[place] for place in drawn]
    return SeenImages.of(dataset, rows)


def numbered_mask_classes(dataset: Dataset) -> dict[int, int]:
    """Return the class of each value of the masks, unless those are read by their colours."""
    return {} if any("in_colour" in sample for sample in dataset.samples[:1]) else dataset.mask_classes


def may_have_seen_scored_images(origin: Provenance, dataset: Dataset) -> bool:
    """Tell whether held-out images are scored, of a dataset that has the name of the encoder's training data."""
    is_taken_from_training = dataset.eval and (is_held_out(dataset.eval) or dataset.whole)
    if not (origin.data == dataset_name(dataset.root) and is_taken_from_training):
        return False
    return origin.parent is not None or origin.training_images != training_images(dataset)


def check_labels_are_unseen(origin: Provenance, source: str, dataset: Dataset) -> None:
    """Refuse to score an encoder on held-out images whose labels it has learnt."""
    task = all_tasks().get(origin.method)
    if not (task and task.label_kind.is_labelled and origin.training_images and dataset.whole):
        return
    problem = f"{source} was trained on the labels of the images that would be scored in {dataset.root}."
    if origin.training_images == training_images(dataset.whole):
        raise DataError(f"{problem} Score it on a split that it was not trained on, without the data option hold_out.")
    is_one_part = dataset.eval and dataset.eval.derived_by == "hold_out"
    is_same_fifth = is_one_part and dataset.options.hold_out in (None, True)
    if not is_same_fifth and origin.training_images == training_images(hold_out_split(dataset.whole)):
        raise DataError(f"{problem} Score the fifth that it has not seen, with --data-option hold_out=true.")
