"""Where a loader's images lie among the groups and folds, and the scores that the folds give together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from mmpretrain.structures import DataSample
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.data.splits import spaced_rows
from ge2ae.engine.dist import all_reduce_sum
from ge2ae.engine.inputs import OpenInputs
from ge2ae.evaluation.features import image_count, in_batches
from ge2ae.evaluation.metrics import MAX_CLASSES_FOR_AUROC

#: The batch size in which a head predicts from features.
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class FoldAssignment:
    """The group and the fold of each image of a loader.

    Attributes:
        find_groups: Gives `groups`, which may take a search through all images.
        folds: (N,) The number of each image's fold, or `None` without cross-validation.
        paths: The images' paths, which identify them across loaders.
    """

    find_groups: Callable[[], np.ndarray]
    folds: np.ndarray | None
    paths: list[str]

    @cached_property
    def groups(self) -> np.ndarray:
        """(N,) The number of each image's group."""
        return self.find_groups()

    @classmethod
    def of(cls, loader: DataLoader[object], inputs: OpenInputs) -> "FoldAssignment":
        """Look up a loader's images. In a dataset that is not ours, each image is a group of its own."""
        source = loader.dataset
        if not isinstance(source, Ge2AEDataset):
            return cls(lambda: np.arange(image_count(loader)), None, [])
        dataset = inputs.read(*source.request)
        split = dataset.eval if source.test_mode and dataset.eval else dataset.train
        rows = spaced_rows(len(split.samples), source.limit)
        folds = None if split.folds is None else split.folds[rows]
        paths = [split.samples[row]["img_path"] for row in rows]
        return cls(lambda: dataset.groups_of(split).of(rows).numbers, folds, paths)

    def rows_of(self, other: "FoldAssignment") -> list[int] | None:
        """Find the other's images among these, if they all are."""
        row_of = {path: row for row, path in enumerate(self.paths)}
        return [row_of[path] for path in other.paths] if row_of.keys() >= set(other.paths) else None


class OutOfFoldScores:
    """Each scored image's likeliest classes, by the head that was fitted without its fold.

    Args:
        labels: (N,) The scored images' labels, on the device that holds the scores.
        folds: (N,) Their folds.
        classes: The number of classes.
    """

    def __init__(self, labels: Tensor, folds: np.ndarray | None, classes: int) -> None:
        self.labels = labels
        self.folds = np.asarray(folds)
        self.classes = classes
        shape = (len(labels), min(classes, MAX_CLASSES_FOR_AUROC))
        self.scores = labels.new_zeros(shape, dtype=torch.float32)
        self.likeliest = labels.new_zeros(shape)

    def add(self, rows: Sequence[int], logits: Tensor) -> None:
        """Keep the highest probabilities of the logits (B, classes) of the images in `rows`."""
        self.scores[list(rows)], self.likeliest[list(rows)] = logits.softmax(1).topk(self.scores.shape[1])

    def gather(self) -> None:
        """Join the rows of ranks that have each added their own."""
        self.scores = all_reduce_sum(self.scores)
        self.likeliest = all_reduce_sum(self.likeliest)

    def predictions(self, rows: Sequence[int]) -> Iterator[list[BaseDataElement]]:
        """Yield the data samples of the images in `rows` in batches, as the evaluator takes them."""
        for batch in map(list, in_batches(rows, ROWS_AT_ONCE)):
            scores = self.scores.new_zeros(len(batch), self.classes)
            scores = scores.scatter_(1, self.likeliest[batch], self.scores[batch]).cpu()
            labels = self.labels[batch].tolist()
            folds = self.folds[batch].tolist()
            yield [_data_sample(*image) for image in zip(labels, folds, scores, strict=True)]


def _data_sample(label: int, fold: int, scores: Tensor) -> DataSample:
    sample = DataSample(metainfo={"fold": fold})
    return sample.set_gt_label(label).set_pred_score(scores).set_pred_label(scores.argmax())


def iter_folds(training: FoldAssignment, scored: FoldAssignment) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each fold, the rows of the training images outside it and of the scored images within it."""
    if training.folds is not None and scored.folds is not None:
        for fold in np.unique(scored.folds):
            yield np.flatnonzero(training.folds != fold), np.flatnonzero(scored.folds == fold)
