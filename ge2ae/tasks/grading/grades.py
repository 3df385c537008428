"""What a task's `grade` gives."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from ge2ae.tasks.rescoring.estimates import commonest_pairs

#: Knuth's multiplier, 2³² over the golden ratio, which spreads consecutive numbers evenly.
SCATTER = 2_654_435_761


class Answer(NamedTuple):
    """The words under one image's picture.

    Attributes:
        truth: What is true of the image. It may be empty.
        prediction: What the model says, or how far off that is.
        confidence: The probability that the model gives its prediction, if it gives one.
    """

    truth: str
    prediction: str
    confidence: float | None = None


class ImageConfusions(NamedTuple):
    """Entries of a confusion matrix, each with the image that it comes from."""

    image: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray

    def of_pair(self, label: int, predicted: int) -> dict[int, int]:
        """Return how often each image has this confusion, for those that have it."""
        rows = (self.label == label) & (self.predicted == predicted)
        return dict(zip(self.image[rows].tolist(), self.counts[rows].tolist(), strict=True))

    def commonest(self, limit: int) -> list[tuple[int, int]]:
        """Return the commonest pairs of a true class and another one that was predicted."""
        return list(commonest_pairs(self.label, self.predicted, self.counts, limit))


@dataclass(frozen=True)
class Grades:
    """How wrong a run is on each of its images.

    Attributes:
        errors: (images,) How wrong each prediction is: 0 if it is right, more if it is worse, and NaN if the image
            is not scored. Two encoders disagree on an image where this differs.
        answer: Gives the words for the image with an index.
        order: Says how the mistakes are sorted, in words such as `the most confident first`.
        severity: (images,) Sorts the mistakes whose errors are equal, the highest first.
        is_right_or_wrong: Whether each error is 0 or 1.
        truths: Any array that depends on the labels alone. Runs in which it differs are not compared.
        confusions: Where each confusion of the task's rescoring occurs.
        remark: A sentence on what counts as a mistake.
    """

    errors: np.ndarray
    answer: Callable[[int], Answer]
    _: KW_ONLY
    order: str = "the worst first"
    severity: np.ndarray | None = None
    is_right_or_wrong: bool = False
    truths: np.ndarray | None = None
    confusions: ImageConfusions | None = None
    remark: str = ""

    def worst_first(self, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the places of the mistakes in `errors`, sorted. Ties are scattered, so that no class comes first.

        Args:
            indices: Each image's index in its split, if these are not all of its images.
        """
        indices = np.arange(len(self.errors)) if indices is None else indices
        severity = np.zeros(len(self.errors)) if self.severity is None else self.severity
        order = np.lexsort((scattered(indices), -severity, -self.errors.astype(float)))
        return order[self.errors[order] > 0]


def scattered(indices: np.ndarray) -> np.ndarray:
    """Return keys that sort images without regard to their place in the split, and alike in every run."""
    return indices.astype(np.int64) * SCATTER % 2**32
