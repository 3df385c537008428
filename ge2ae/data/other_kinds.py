"""Tells where a table that is read for classes is one of several labels, or of measurements."""

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.numerals import readings
from ge2ae.data.strata import could_number_classes


def is_beyond_classes(dataset: Dataset) -> bool:
    """Tell whether a dataset of the kind `multi-label` or `numbers` has more than a class for each image."""
    if dataset.kind.image_label == "classes":
        return any(len(sample["gt_label"]) > 1 for sample in dataset.samples)
    return not could_number_classes(np.array([sample["target"] for sample in dataset.samples]))


def task_that_reads(dataset: Dataset) -> str:
    """Return a sentence that sends the user to the task for such a dataset."""
    if dataset.kind.image_label == "classes":
        return "Its table gives an image several labels, which the task `multi-label` reads."
    return "Its table has a column of measurements, which the task `regression` reads."


def has_same_cells(classes: Dataset, other: Dataset) -> bool:
    """Tell whether the labels of another kind come from the cells that were read as classes."""
    if other.kind.image_label == "classes":
        names = "\n".join(classes.classes).casefold()
        return all(name.casefold() in names for name in other.classes)
    values = {value for name in classes.classes for value in readings(name).values()}
    return all(sample["target"] in values for sample in other.train.samples)
