"""What a model keeps of its training images, and the search for them in other data. No image is needed for that."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.discovery import GroupingInput
from ge2ae.data.grouping.notes import is_unsearched
from ge2ae.data.grouping.partitions import intersect_partitions
from ge2ae.data.grouping.rules import column_evidence, item_in_cell, normalize_header
from ge2ae.data.grouping.thumbnails import BLACK_LEVEL, PIXEL_VALUES, SIDE, thumbnails_of
from ge2ae.data.hash_cache import UNREAD
from ge2ae.data.options import BY_REGEX

#: A sketch has the brightness of an image's 8×8 cells, and then the two opponent colours of its quarters.
CELLS = (SIDE // 2) ** 2
SKETCH_BYTES = CELLS + 8
#: The steps of a byte for each unit of a thumbnail, whose opponent colours are stretched threefold.
BRIGHTNESS_STEPS = 72
COLOUR_STEPS = 24
#: The distance of a near copy, as a share of the image's own contrast, and of the distance to the `CROWD`th nearest
#: training image. The second keeps images apart that are all alike, as parts under a fixed camera are.
SHARE_OF_CONTRAST = 0.2
SHARE_OF_CROWD = 0.25
CROWD = 10
#: The search is tried on so many training images, and is of no use if it confuses more than this share and number.
TRIED = 1000
MAX_CONFUSED_SHARE = 0.02
MAX_CONFUSED = 2


class Sightings(NamedTuple):
    """Marks the images of a split that are not new to a model. No image has two marks.

    Attributes:
        copies: It has the bytes of a training image.
        near_copies: It is a training image that was encoded or resized again.
        same_items: It shows an item that was trained on, such as a patient or a video.
    """

    copies: np.ndarray
    near_copies: np.ndarray
    same_items: np.ndarray


@dataclass(frozen=True)
class SeenImages:
    """The images of a run, in 80 bytes for each that it was trained on.

    Attributes:
        digests: The hash of each training image's bytes.
        sketches: (images, `SKETCH_BYTES`) A sketch of each. There are none of a split that is too large to search,
            or of images that their sketches do not tell apart.
        items: A hash of each name that a column or a pattern gives to an item among them.
        scored: The hash of each image of the split that the run scored.
    """

    digests: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    sketches: np.ndarray = field(default_factory=lambda: np.empty((0, SKETCH_BYTES), np.uint8))
    items: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    scored: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def of(cls, dataset: Dataset, rows: list[int]) -> Self:
        """Describe a run that was trained on these `rows` of the dataset's training split."""
        count = len(dataset.train.samples)
        training = dataset.grouping_input.subset(slice(count))
        seen = cls(scored=dataset.image_stats["digest"][count:].copy())
        if not rows:
            return seen
        items = np.unique([keys[rows] for keys in _item_keys(training, _item_headers(training))]).astype(np.uint64)
        seen = replace(seen, digests=training.digests[rows], items=items)
        if is_unsearched(dataset):
            return seen
        sketches = _sketches(training, rows)
        subjects = intersect_partitions(dataset.groups_of(dataset.train).numbers, training.classes)[rows]
        return replace(seen, sketches=sketches) if _tell_apart(sketches, subjects, seen.digests) else seen

    def joined(self, earlier: "SeenImages") -> "SeenImages":
        """Add the training images of an earlier run, whose weights this one began with."""
        return SeenImages(
            digests=np.union1d(self.digests, earlier.digests),
            sketches=np.unique(np.concatenate([self.sketches, earlier.sketches]), axis=0),
            items=np.union1d(self.items, earlier.items),
            scored=self.scored,
        )

    def is_scored_split(self, dataset: Dataset) -> bool:
        """Tell whether a dataset's scored images are those of the run, under any names and in any order."""
        return np.array_equal(np.sort(_scored_images(dataset).digests), np.sort(self.scored))

    def find(self, dataset: Dataset) -> Sightings:
        """Search a dataset's scored split.

        An image that the run has scored itself is marked only as a copy. The run has judged its groups, and has said
        so if they cross its splits.
        """
        assert dataset.eval is not None
        images = _scored_images(dataset)
        copies = np.isin(images.digests, self.digests) & (images.digests != UNREAD)
        is_open = ~copies & ~np.isin(images.digests, self.scored)
        near_copies = np.zeros_like(copies)
        if len(self.sketches) and is_open.any():
            sketches = _sketches(images, np.flatnonzero(is_open))
            distances, _ = _nearest(sketches, self.sketches, CROWD)
            near_copies[is_open] = _is_near(sketches, distances)
        is_seen = copies | near_copies
        for keys in _item_keys(images, _item_headers(images) if images.group_by else images.columns):
            is_seen |= is_open & (keys != 0) & np.isin(keys, self.items)
        groups = dataset.groups_of(dataset.eval).numbers
        return Sightings(copies, near_copies, is_open & ~near_copies & np.isin(groups, groups[is_seen]))


def _scored_images(dataset: Dataset) -> GroupingInput:
    return dataset.grouping_input.subset(slice(len(dataset.train.samples), None))


def _sketches(images: GroupingInput, rows: list[int] | np.ndarray) -> np.ndarray:
    """Return the sketches of some images. That of an unreadable one has no contrast, and so matches none."""
    samples = [images.samples[row] for row in rows]
    thumbnails = thumbnails_of(images.root, samples, images.digests[rows], images.decoding)
    cells = np.nan_to_num(thumbnails[:, :PIXEL_VALUES], copy=False).reshape(-1, 2, SIDE // 4, 2, SIDE // 4, 3)
    brightness = cells[..., 0].reshape(-1, CELLS).astype(np.float32) - np.float32(np.log(BLACK_LEVEL))
    colours = cells[..., 1:].mean((2, 4), dtype=np.float32).reshape(len(cells), -1)
    values = np.hstack([BRIGHTNESS_STEPS * brightness, COLOUR_STEPS * colours + 128])
    return values.round().clip(0, 255).astype(np.uint8)


def _tell_apart(sketches: np.ndarray, subjects: np.ndarray, digests: np.ndarray) -> bool:
    """Tell whether hardly any training image would pass for a near copy of one of another group or class.

    Forms with other text, and parts with a small flaw, have one sketch. New ones would then be left out of a test.
    """
    distinct = np.unique(digests, return_index=True)[1]  # In the order of their hashes, so the first are a sample.
    if len(distinct) <= MAX_CONFUSED:
        return True
    sketches, subjects = sketches[distinct], subjects[distinct]
    tried = sketches[:TRIED]
    distances, nearest = _nearest(tried, sketches, 1 + CROWD)  # Each finds itself, or an equal sketch, first.
    is_other = subjects[nearest[:, :2]] != subjects[: len(tried), None]
    confused = (_is_near(tried, distances[:, 1:]) & is_other.any(1)).sum()
    return confused <= max(MAX_CONFUSED_SHARE * len(tried), MAX_CONFUSED)


def _nearest(sketches: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances to the `count` nearest known sketches, and their rows."""
    from sklearn.neighbors import NearestNeighbors  # Slow to import.

    search = NearestNeighbors(n_neighbors=min(count, len(known)), algorithm="brute").fit(known.astype(np.float32))
    return search.kneighbors(sketches.astype(np.float32))


def _is_near(sketches: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Mark the sketches that hardly differ from a known one, by their distances to the nearest `CROWD`."""
    contrast = np.sqrt(CELLS) * sketches[:, :CELLS].std(1)
    return distances[:, 0] < np.minimum(SHARE_OF_CONTRAST * contrast, SHARE_OF_CROWD * distances[:, -1])


def _item_headers(images: GroupingInput) -> list[str]:
    """List the columns by which the images are grouped."""
    if images.group_by:
        return [header for header in images.columns if normalize_header(header) == normalize_header(images.group_by)]
    evidence = {rule.evidence for rule in images.item_rules()}
    return [header for header in images.columns if column_evidence(header) in evidence]


def _item_keys(images: GroupingInput, headers: Iterable[str]) -> Iterator[np.ndarray]:
    """Yield, for each column and for a pattern in `group_by`, a hash of each image's item, or 0 if it names none."""
    for header in headers:
        yield _hashes(normalize_header(header), map(item_in_cell, images.columns[header]))
    if (images.group_by or "").startswith(BY_REGEX):
        matches = map(re.compile(str(images.group_by).removeprefix(BY_REGEX)).search, images.names)
        yield _hashes(BY_REGEX, (match and repr(match.groups() or match[0]) for match in matches))


def _hashes(scope: str, names: Iterable[str | None]) -> np.ndarray:
    def hashed(name: str) -> int:
        return int.from_bytes(hashlib.blake2b(os.fsencode(f"{scope} {name}"), digest_size=8).digest())

    return np.fromiter((hashed(name) if name else 0 for name in names), np.uint64)
