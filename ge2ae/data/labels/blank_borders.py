"""Finds a class that lies only where the images hold no data, as at the edge of a map or around a rotated tile.

A dark background is blank too. It differs by its shape: it surrounds objects, and does not cut the picture off.
"""

from dataclasses import dataclass

import numpy as np

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.images import sample_image
from ge2ae.data.labels.mask_survey import MaskSurvey
from ge2ae.data.labels.masks import read_labels
from ge2ae.data.splits import evenly_spaced
from ge2ae.utils.errors import UnreadableImage

MAX_IMAGES_READ = 32
#: Black and white, and the greys of letterboxes and of the default background behind transparent pixels.
FILLS = np.array([0, 114, 128, 255])
#: JPEG's noise reaches this many pixels into a flat area. The tolerances are for the grey levels there, and beyond.
RINGING_REACH = 8
RINGING_TOLERANCE = 32
FLAT_TOLERANCE = 4
#: The share of the class's pixels that must be blank and joined to the image's edge.
MIN_BLANK_SHARE = 0.95


@dataclass(frozen=True)
class _Region:
    """Where one mask has the class.

    Attributes:
        pixels: The number of its pixels.
        at_edge: The number of those that are joined to the mask's edge.
        frame_share: Its share of the mask's outermost pixels.
        is_cut_straight: Whether the rest of the mask is large, and bounded by straight lines.
    """

    pixels: int
    at_edge: int
    frame_share: float
    is_cut_straight: bool


def lies_on_blank_borders(dataset: Dataset, value: int, survey: MaskSurvey) -> bool:
    """Tell whether the class of a mask value lies only on blank borders of the images."""
    label = dataset.mask_classes.get(value, len(dataset.classes))
    if label >= len(dataset.classes) or len(dataset.classes) < 3:  # With one other class, it is the background.
        return False
    having = [sample for sample in dataset.samples if value in survey.values_of.get(sample["seg_map_path"], ())]
    samples = evenly_spaced(having, MAX_IMAGES_READ)
    if not samples:
        return False

    def where(sample: Sample) -> np.ndarray:
        return read_labels(sample, dataset.mask_classes) == label

    regions = [_measure(where(sample)) for sample in samples]
    total = sum(region.pixels for region in regions)
    if sum(region.at_edge for region in regions) < MIN_BLANK_SHARE * total:
        return False
    frame_share = np.mean([region.frame_share for region in regions]) * len(having) / len(dataset.samples)
    if frame_share > 0.5 and np.mean([region.is_cut_straight for region in regions]) < 0.75:
        return False
    missed = 0
    for sample, region in zip(dataset.decodable(samples), regions, strict=True):
        missed += region.pixels - _count_blank(sample, where(sample))
        if missed > (1 - MIN_BLANK_SHARE) * total:
            return False
    return True


def _measure(region: np.ndarray) -> _Region:
    import cv2

    _, pieces = cv2.connectedComponents(region.astype(np.uint8))
    frame = np.concatenate([pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]])
    at_edge = np.isin(pieces, np.unique(frame[frame > 0])).sum()
    return _Region(int(region.sum()), int(at_edge), float((frame > 0).mean()), _is_straight_polygon(~region))


def _is_straight_polygon(data: np.ndarray) -> bool:
    """Tell whether an area is a large convex polygon, with at most four sides beside those on the image's edge."""
    import cv2

    if data.mean() < 0.3:
        return not data.any()  # A tile may lie wholly outside the map.
    hull = cv2.convexHull(np.argwhere(data)[:, ::-1].astype(np.int32))
    if data.sum() < 0.97 * cv2.contourArea(hull):
        return False
    starts = cv2.approxPolyDP(hull, 1.5, closed=True)[:, 0]
    ends = np.roll(starts, 1, axis=0)
    last = np.array(data.shape[::-1]) - 1
    is_on_frame = ((np.maximum(starts, ends) <= 1) | (np.minimum(starts, ends) >= last - 1)).any(axis=1)
    is_corner = np.abs(starts - ends).max(axis=1) <= 3
    return int(np.count_nonzero(~is_on_frame & ~is_corner)) <= 4


def _count_blank(sample: Sample, region: np.ndarray) -> int:
    """Count the pixels of a region that have one fill. None do if the rest of the image has that fill too."""
    import cv2

    try:
        image = sample_image(sample)
    except UnreadableImage:  # The run reports it.
        return 0
    if image.size != region.shape[::-1]:
        return 0
    colour = np.median(np.asarray(image)[region], axis=0)
    fill = FILLS[np.abs(FILLS - colour.mean()).argmin()]
    if np.abs(colour - fill).max() > RINGING_TOLERANCE / 2:
        return 0
    deviation = np.abs(np.asarray(image.convert("L"), np.int16) - fill)
    if not region.all() and (deviation[~region] <= FLAT_TOLERANCE).mean() > 0.5:
        return 0
    is_inside = cv2.erode(region.astype(np.uint8), np.ones((2 * RINGING_REACH + 1,) * 2, np.uint8)) > 0
    tolerance = np.where(is_inside, FLAT_TOLERANCE, RINGING_TOLERANCE)
    return int((region & (deviation <= tolerance)).sum())
