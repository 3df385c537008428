"""Tells masks that number objects from masks that number classes."""

from collections import Counter, defaultdict
from collections.abc import Set
from statistics import median

import numpy as np

from ge2ae.data.images import read_mask
from ge2ae.data.labels.mask_checks import AS_STORED_HINT
from ge2ae.data.labels.mask_survey import WHITE_16, MaskSurvey
from ge2ae.data.labels.masks import IGNORED
from ge2ae.data.mask_numbers import NO_DATA
from ge2ae.data.splits import spaced_rows
from ge2ae.utils.errors import DataError

MIN_MASKS = 4
#: How many masks are read again for their shapes.
MAX_MASKS_READ = 24
#: The share of the masks, or of the values, from which something holds for them as a rule.
NEARLY_ALL = 0.9
#: Classes that imply each other, such as an organ and its tumour, count up too, but not this far.
MANY_OBJECTS = 8
#: Cityscapes and KITTI MOTS store 1,000 times the class plus the object's number.
CLASS_STEP = 1000


def refuse_instance_ids(survey: MaskSurvey, ignored: Set[int]) -> None:
    """Refuse masks in which each object has a number of its own, since the third object is no class."""
    skipped = {0, WHITE_16, NO_DATA, *ignored}
    if IGNORED - 1 not in survey.pixels:
        skipped.add(IGNORED)
    ids_of = {path: [value for value in values if value not in skipped] for path, values in survey.values_of.items()}
    ids_of = {path: ids for path, ids in ids_of.items() if ids}
    if len(ids_of) < MIN_MASKS or max(map(len, ids_of.values())) < 3:
        return
    if _count_within_classes(list(ids_of.values())) or _number_objects(ids_of):
        example = max(ids_of, key=lambda path: len(ids_of[path]))
        raise DataError(
            f"The masks seem to number objects and not classes, as {example} does with its {len(ids_of[example])} "
            "objects. Save each pixel's class, such as 1 for every object, or convert the instance masks to COCO JSON "
            f"for mask-rcnn. {AS_STORED_HINT}"
        )


def _count_within_classes(masks: list[list[int]]) -> bool:
    """Tell whether the values from 1,000 on count up from the start of each thousand, as 26000, 26001 and 26002 do."""
    runs: list[list[int]] = []
    for ids in masks:
        by_class = defaultdict(list)
        for value in ids:
            by_class[value // CLASS_STEP].append(value % CLASS_STEP)
        if CLASS_STEP - 1 in by_class.pop(0, ()):
            return False
        runs += by_class.values()
    lengths = {len(run) for run in runs}
    return len(lengths) > 2 and sum(run[0] <= 1 and run[-1] <= len(run) for run in runs) >= NEARLY_ALL * len(runs)


def _number_objects(ids_of: dict[str, list[int]]) -> bool:
    """Tell whether each value is one object, and the numbers are given out as a counter gives them."""
    sizes = [len(ids) for ids in ids_of.values()]
    masks_with = Counter(value for ids in ids_of.values() for value in ids)
    count_from_1 = sum(ids[-1] == len(ids) for ids in ids_of.values()) >= NEARLY_ALL * len(ids_of)
    counts_vary = count_from_1 and len(set(sizes)) > 2
    never_repeat = sum(count == 1 for count in masks_with.values()) >= NEARLY_ALL * len(masks_with)
    are_very_many = median(sizes) >= 2 * MANY_OBJECTS
    may_be_scanned = count_from_1 and min(sizes) >= 4
    if not (counts_vary or never_repeat or are_very_many or may_be_scanned):
        return False

    paths = list(ids_of)
    shapes = [_shapes(paths[row], ids_of[paths[row]]) for row in spaced_rows(len(paths), MAX_MASKS_READ)]
    is_one_piece, is_apart, is_in_order = np.concatenate(shapes).mean(axis=0) >= (0.8, 0.8, 1)
    if counts_vary and max(sizes) >= MANY_OBJECTS:
        return bool(is_one_piece)
    return bool(is_one_piece and is_apart and (counts_vary or never_repeat or are_very_many or is_in_order))


def _shapes(path: str, ids: list[int]) -> np.ndarray:
    """Say of each value after the first: is it mostly one piece, does it lie on the background, does it start later?

    Labelling of connected components numbers the objects in the order of their first pixels.
    """
    from scipy import ndimage

    values = read_mask(path).astype(np.int32)
    beside_background = ndimage.binary_dilation(values == 0)
    boxes = ndimage.find_objects(values, max_label=ids[-1])
    rows = []
    previous = (-1, -1)
    for value in ids:
        box = boxes[value - 1]
        inside = values[box] == value
        pieces, _ = ndimage.label(inside, np.ones((3, 3)))
        outline = inside & ~ndimage.binary_erosion(inside)
        start = (box[0].start, box[1].start + int(inside[0].argmax()))
        is_one_piece = np.bincount(pieces[inside]).max() >= 0.8 * inside.sum()
        rows.append((is_one_piece, beside_background[box][outline].mean() >= 0.25, start > previous))
        previous = start
    return np.array(rows)[1:] if len(rows) > 1 else np.array(rows)
