"""Where a loader's images lie among the groups and folds, and the predictions that the folds give together."""

from abc import ABC, abstractmethod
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
        rows = source.rows.tolist()
        folds = None if split.folds is None else split.folds[rows]
        paths = [split.samples[row]["img_path"] for row in rows]
        return cls(lambda: dataset.groups_of(split).of(rows).numbers, folds, paths)

    def rows_of(self, other: "FoldAssignment") -> list[int] | None:
        """Find the other's images among these, if they all are."""
        row_of = {path: row for row, path in enumerate(self.paths)}
        return [row_of[path] for path in other.paths] if row_of.keys() >= set(other.paths) else None


class OutOfFold(ABC):
    """Each scored image's prediction, by the head that was fitted without its fold.

    Args:
        targets: (N, ...) The truth about the scored images, on the device that holds the predictions.
        folds: (N,) Their folds.
    """

    def __init__(self, targets: Tensor, folds: np.ndarray | None) -> None:
        self.targets = targets
        self.folds = np.asarray(folds)

    @abstractmethod
    def add(self, rows: Sequence[int], outputs: Tensor) -> None:
        """Keep what a head has given for the images in `rows`."""

    @abstractmethod
    def annotate(self, rows: list[int], samples: list[DataSample]) -> None:
        """Put the predictions for the images in `rows` into their data samples, on the host."""

    def predictions(self, rows: Sequence[int]) -> Iterator[list[BaseDataElement]]:
        """Yield the data samples of the images in `rows` in batches, as the evaluator takes them."""
        for batch in map(list, in_batches(rows, ROWS_AT_ONCE)):
            samples = labelled_samples(self.targets[batch])
            for sample, fold in zip(samples, self.folds[batch].tolist(), strict=True):
                sample.set_metainfo({"fold": fold})
            self.annotate(batch, samples)
            yield samples


class OutOfFoldOutputs(OutOfFold):
    """Keeps outputs that have the targets' shape as they are. Each becomes a sample's `pred_score`."""

    def __init__(self, targets: Tensor, folds: np.ndarray | None) -> None:
        super().__init__(targets, folds)
        self.outputs = torch.zeros(targets.shape, dtype=torch.float64)

    def add(self, rows: Sequence[int], outputs: Tensor) -> None:
        self.outputs[list(rows)] = outputs.to(self.outputs)

    def annotate(self, rows: list[int], samples: list[DataSample]) -> None:
        with_outputs(samples, self.outputs[rows])


class OutOfFoldScores(OutOfFold):
    """Keeps only a classifier's likeliest classes, since there may be thousands.

    Args:
        labels: (N,) The scored images' labels, on the device that holds the scores.
        folds: (N,) Their folds.
        classes: The number of classes.
    """

    def __init__(self, labels: Tensor, folds: np.ndarray | None, classes: int) -> None:
        super().__init__(labels, folds)
        self.classes = classes
        shape = (len(labels), min(classes, MAX_CLASSES_FOR_AUROC))
        self.scores = labels.new_zeros(shape, dtype=torch.float32)
        self.likeliest = labels.new_zeros(shape)

    def add(self, rows: Sequence[int], outputs: Tensor) -> None:
        """Keep the highest probabilities of the logits (B, classes) of the images in `rows`."""
        self.scores[list(rows)], self.likeliest[list(rows)] = outputs.softmax(1).topk(self.scores.shape[1])

    def gather(self) -> None:
        """Join the rows of ranks that have each added their own."""
        self.scores = all_reduce_sum(self.scores)
        self.likeliest = all_reduce_sum(self.likeliest)

    def annotate(self, rows: list[int], samples: list[DataSample]) -> None:
        scores = self.scores.new_zeros(len(rows), self.classes)
        scores = scores.scatter_(1, self.likeliest[rows], self.scores[rows]).cpu()
        for sample, own in zip(samples, scores, strict=True):
            sample.set_pred_score(own).set_pred_label(own.argmax())


def labelled_samples(targets: Tensor) -> list[DataSample]:
    """Return a data sample for each image. A class index (B,) is its `gt_label`, and a row (B, K) its `target`."""
    if targets.ndim == 1:
        return [DataSample().set_gt_label(label) for label in targets.tolist()]
    return [DataSample(target=target) for target in targets.cpu()]


def with_outputs(samples: list[DataSample], outputs: Tensor) -> list[DataSample]:
    """Give each sample its row of `outputs` as `pred_score`. mmpretrain's own setter would round that to fp32."""
    for sample, own in zip(samples, outputs, strict=True):
        sample.pred_score = own
    return samples


def iter_folds(training: FoldAssignment, scored: FoldAssignment) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each fold, the rows of the training images outside it and of the scored images within it."""
    if training.folds is not None and scored.folds is not None:
        for fold in np.unique(scored.folds):
            yield np.flatnonzero(training.folds != fold), np.flatnonzero(scored.folds == fold)
