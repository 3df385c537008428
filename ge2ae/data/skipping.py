"""How many unreadable images training may skip, in all and of each class."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ge2ae.data.types import Sample
from ge2ae.utils.limits import max_skipped_images

#: The label of an image that has no one class.
NO_CLASS = -1


def class_labels(samples: Sequence[Sample]) -> np.ndarray:
    """Return each sample's class index, or `NO_CLASS`."""
    labels = (sample.get("gt_label") for sample in samples)
    return np.fromiter((label if isinstance(label, int) else NO_CLASS for label in labels), np.int32, len(samples))


class SkipLimits:
    """The limits for one training split. A class may lose a quarter of its images, or one, but never its last.

    Args:
        labels: The `class_labels` of the images that are trained on.
        classes: The names of the classes.
        whole: Those of the whole split, if only a part of it is trained on.
    """

    def __init__(self, labels: np.ndarray, classes: Sequence[str], whole: np.ndarray | None = None) -> None:
        self.labels = labels
        self.classes = classes
        whole = labels if whole is None else whole
        self.sizes = np.bincount(whole[whole >= 0]) if classes else np.empty(0, int)

    def excess(self, unreadable: np.ndarray) -> str | None:
        """Return a sentence on the limit that the marked images exceed, if they exceed one."""
        limit = max_skipped_images(len(self.labels))
        if unreadable.sum() > limit:
            return f"Over {limit} training images are unreadable, and `ge2ae check` lists them all."
        for label, lost in zip(*np.unique(self.labels[unreadable], return_counts=True), strict=True):
            size = self.sizes[label] if 0 <= label < self.sizes.size else None
            if size and (lost == size or lost > max(size // 4, 1)):
                return f"{lost} of the {size} training images of the class {self.classes[label]!r} are unreadable."
        return None

    def stand_ins(self, index: int) -> Iterator[int]:
        """Yield the images that may stand in for one. Those of its class come first, so that it keeps its share."""
        following = np.roll(np.arange(len(self.labels)), -index)[1:]
        is_alike = self.labels[following] == self.labels[index]
        return map(int, chain(following[is_alike], following[~is_alike]))
