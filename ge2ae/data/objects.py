"""What a user must know of a detection set's objects, whatever layout they came in."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ge2ae.data.samples import Split
from ge2ae.utils.errors import UserError, some_of


def describe_objects(train: Split, evaluation: Split, classes: Sequence[str], root: Path) -> list[str]:
    """A split that has images and nothing to learn or to score is refused."""
    notes, present = [], []
    for split in (train, evaluation):
        objects = [each for sample in split.samples for each in sample["instances"]]
        crowds = Counter(classes[each["bbox_label"]] for each in objects if each["ignore_flag"])
        present.append({classes[each["bbox_label"]] for each in objects if not each["ignore_flag"]})
        where = f"the split {split.name!r} of {root}"
        if crowds and not present[-1]:
            raise UserError(
                f"All {crowds.total()} objects in {where} have iscrowd set, and crowd regions are neither learnt nor "
                "scored. Some tools set it on every RLE mask. Set iscrowd to 0 for single objects."
            )
        if split is evaluation and split.samples and not objects:
            raise UserError(f"There is no object to score in {where}. Annotate it, or name another with eval_split.")
        if crowds:
            counts = some_of(f"{name}: {count}" for name, count in crowds.most_common())
            notes.append(
                f"{crowds.total()} objects in {split.name!r} are crowd regions (iscrowd), which are neither learnt "
                f"nor scored: {counts}."
            )
        if without_area := sum(each["area"] == 0 for each in objects):
            notes.append(f"{without_area} objects in {split.name!r} state an `area` of 0. That field drops none.")
    if train.samples and (unlearnt := sorted(present[1] - present[0])):
        notes.append(f"These classes are scored, and have no training object: {some_of(unlearnt)}.")
    return notes
