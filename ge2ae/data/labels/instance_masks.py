"""Tells masks that number objects from masks that number classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from statistics import fmean, median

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
    return len(set(map(len, runs))) > 2 and _nearly_all(run[0] <= 1 and run[-1] <= len(run) for run in runs)


def _number_objects(ids_of: dict[str, list[int]]) -> bool:
    """Tell whether each value is one object, and the numbers are given out as a counter gives them."""
    masks = list(ids_of.values())
    sizes = [len(ids) for ids in masks]
    masks_with = Counter(value for ids in masks for value in ids)
    if 2 * masks_with[max(masks_with)] > len(masks):  # A list of classes, such as teeth, ends alike in most masks.
        return False
    counts_vary = len(set(sizes)) > 2 and _nearly_all(ids[-1] == len(ids) for ids in masks)
    are_consecutive = _nearly_all(ids[-1] - ids[0] < len(ids) for ids in masks)
    share_a_counter = are_consecutive and _nearly_all(count == 1 for count in masks_with.values())
    if not (counts_vary or share_a_counter or median(sizes) >= 2 * MANY_OBJECTS):
        return False

    paths = list(ids_of)
    shapes = [shape for row in spaced_rows(len(paths), MAX_MASKS_READ) for shape in _shapes(paths[row], masks[row])]
    is_one_piece, is_apart = np.mean(shapes, axis=0) >= 0.8
    may_touch = counts_vary and max(sizes) >= MANY_OBJECTS
    return bool(is_one_piece and (is_apart or may_touch))


def _nearly_all(facts: Iterable[bool]) -> bool:
    return fmean(facts) >= NEARLY_ALL


def _shapes(path: str, ids: list[int]) -> Iterator[tuple[bool, bool]]:
    """Say of each value whether it is mostly one piece, and whether it lies on the background.

    The first of several values is passed over, since an organ that holds other classes is both too.
    """
    from scipy import ndimage

    values = read_mask(path).astype(np.int32)
    beside_background = ndimage.binary_dilation(values == 0)
    boxes = ndimage.find_objects(values, max_label=ids[-1])
    for value in ids[1:] or ids:
        box = boxes[value - 1]
        inside = values[box] == value
        pieces, _ = ndimage.label(inside, np.ones((3, 3)))
        outline = inside & ~ndimage.binary_erosion(inside)
        yield np.bincount(pieces[inside]).max() >= 0.8 * inside.sum(), beside_background[box][outline].mean() >= 0.25
