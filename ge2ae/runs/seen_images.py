"""Finds out whether an encoder was trained on the images on which it is to be scored."""

from ge2ae.data.dataset import Dataset
from ge2ae.data.empty_images import is_empty
from ge2ae.data.options import dataset_name
from ge2ae.data.splits import is_held_out
from ge2ae.data.splitting import hold_out_split
from ge2ae.encoders.stored import Provenance
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import DataError
from ge2ae.utils.storage import fingerprint


def training_images(dataset: Dataset) -> str:
    """Return a fingerprint of the training images' bytes, in any order, without those that only some recipes use."""
    digests = zip(dataset.train.samples, dataset.image_stats["digest"].tolist(), strict=False)
    return fingerprint(sorted(digest for sample, digest in digests if not is_empty(sample)))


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
