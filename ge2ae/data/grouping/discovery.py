"""Weighs all the evidence for the groups of one split, and for those that two splits share. Both are cached."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ge2ae.data.cache import CacheFile
from ge2ae.data.grouping.neighbours import thumbnail_embeddings
from ge2ae.data.grouping.partitions import Groups, factorize, groups_in_class, intersect_partitions, join_partitions
from ge2ae.data.grouping.rules import Columns, Rule, candidate_rules, given_rule, item_rules, sorted_positions
from ge2ae.data.grouping.similarity import SimilarityGrouper
from ge2ae.data.grouping.thumbnails import thumbnails_of
from ge2ae.data.grouping.verification import RuleVerifier
from ge2ae.data.hash_cache import UNREAD
from ge2ae.data.images import Decoding
from ge2ae.data.label_kinds import CLASSES, LabelKind
from ge2ae.data.strata import label_partition, labels_of, rarest_labels
from ge2ae.data.types import FILE_NAME_COLUMN, Sample

# The kinds of evidence beside the rules. Each completes "found by".
COPIES = "identical files"
FILE_ORDER = "the order of the files"
NEAR_COPIES = "near copies"
SIMILARITY = "likeness"
#: With fewer images, similarity has nothing to be measured against.
MIN_IMAGES = 8
#: How often a scored image must be nearer to the training images of its name than to others.
MIN_AGREEMENT_ACROSS = 0.75
#: The two sides of a given split.
TRAINED = 0
SCORED = 1

#: A value for each image, and the kinds of evidence that gave them.
SearchResult = tuple[np.ndarray, tuple[str, ...]]


class Overlap(NamedTuple):
    """The data leakage between two given splits.

    Attributes:
        images: The number of scored images whose group also has a training image.
        evidence: What showed it.
    """

    images: int
    evidence: tuple[str, ...]

    @property
    def is_by_similarity_alone(self) -> bool:
        return self.evidence == (SIMILARITY,)


@dataclass(frozen=True)
class GroupingInput:
    """All that groups are found from.

    Attributes:
        root: The data folder.
        samples: The images.
        digests: The hash of each image.
        decoding: How they are decoded.
        cells: The cells of further columns, by header and then by the image's path.
        group_by: The data option of that name.
        kind: The kind of the samples' labels.
    """

    root: Path
    samples: Sequence[Sample]
    digests: np.ndarray
    decoding: Decoding
    cells: Mapping[str, Mapping[str, str]]
    group_by: str | None
    kind: LabelKind = CLASSES

    @cached_property
    def names(self) -> list[str]:
        """Each image's name: the one that its shard keeps, or else its path from the root."""
        in_shard = self.cells.get(FILE_NAME_COLUMN, {})
        prefix = f"{self.root}/"
        return [in_shard.get(sample["img_path"]) or sample["img_path"].removeprefix(prefix) for sample in self.samples]

    @cached_property
    def columns(self) -> Columns:
        """A cell for each image, by header."""
        return {
            header: [cells.get(sample["img_path"], "") for sample in self.samples]
            for header, cells in self.cells.items()
            if header != FILE_NAME_COLUMN
        }

    @cached_property
    def classes(self) -> np.ndarray:
        """The partition into images that are alike for their labels, and so need not show one item."""
        return label_partition(labels_of(self.samples, self.kind))

    @cached_property
    def rule_classes(self) -> np.ndarray:
        """The classes within which a rule is verified. Each needs several items, which a set of labels seldom has."""
        is_multi_label = self.kind.image_label == "classes"
        return rarest_labels(labels_of(self.samples, self.kind)) if is_multi_label else self.classes

    def item_rules(self) -> Iterator[Rule]:
        """Yield the columns that name items. Only classes have ids, which might be taken for those of items."""
        has_no_ids = self.kind.image_label in ("classes", "number")
        return item_rules(self.columns, np.zeros_like(self.classes) if has_no_ids else self.classes)

    @property
    def copies(self) -> np.ndarray:
        """The partition in which images with equal bytes are together."""
        return factorize(None if digest == UNREAD else digest for digest in self.digests.tolist())

    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the readable images, and their embeddings. Too few give none."""
        thumbnails = thumbnails_of(self.root, self.samples, self.digests, self.decoding)
        rows = np.flatnonzero(~np.isnan(thumbnails[:, 0]))
        if len(rows) < MIN_IMAGES:
            return rows[:0], np.empty((0, 0))
        return rows, thumbnail_embeddings(thumbnails[rows])

    def subset(self, rows: slice) -> "GroupingInput":
        return replace(self, samples=self.samples[rows], digests=self.digests[rows])


def find_groups(images: GroupingInput, rows: slice) -> Groups:
    """Find the groups among those `rows`, which are one split."""
    split = images.subset(rows)
    if not split.samples:
        return Groups(np.zeros(0, np.int64), ())
    if images.group_by:  # On all images, since a pattern may match in one split alone.
        rule = given_rule(images.group_by, images.names, images.columns)
        numbers = join_partitions(split.copies, rule.keys[rows])
        return Groups(factorize(numbers.tolist()), (rule.evidence,))
    numbers, evidence = _cached(split, "groups", lambda: _search_groups(split))
    return Groups(numbers, evidence)


def find_overlap(images: GroupingInput, training: Groups, scored: Groups) -> Overlap:
    """Count the scored images of a given split that show an item which is trained on. Exact copies are left out."""
    sides = np.repeat([TRAINED, SCORED], [len(training.numbers), len(scored.numbers)])
    groups = np.concatenate([training.numbers, scored.numbers + len(training.numbers)])
    is_leaked, evidence = _cached(images, f"overlap {sides.sum()}", lambda: _search_overlap(images, sides, groups))
    return Overlap(int(is_leaked.sum()), evidence)


def _search_groups(images: GroupingInput) -> SearchResult:
    """Merge images into groups, by the surest evidence first, and return each image's group."""
    groups = np.arange(len(images.samples))
    evidence = []

    def merge(name: str, keys: np.ndarray, rows: np.ndarray | slice = slice(None)) -> None:
        nonlocal groups
        all_keys = keys.max() + 1 + np.arange(len(groups))  # An image outside `rows` stays alone.
        all_keys[rows] = keys
        merged = join_partitions(groups, all_keys)
        if merged.max() < groups.max():
            groups = merged
            evidence.append(name)

    for rule in images.item_rules():
        merge(rule.evidence, rule.keys)
    merge(COPIES, images.copies)

    rows, points = images.embeddings()
    if len(rows):
        classes = factorize(images.classes[rows].tolist())
        verifier = RuleVerifier(points, factorize(images.rule_classes[rows].tolist()))
        grouper = SimilarityGrouper(points, classes)
        rules = verifier.distinct(_candidate_rules(images, rows))
        while best := verifier.best(rules, groups[rows]):
            merge(best.evidence, best.keys, rows)
        positions = sorted_positions([images.names[row] for row in rows], classes)
        merge(FILE_ORDER, grouper.sequences(groups[rows], positions), rows)
        if not grouper.varies_smoothly(groups[rows]):
            merge(NEAR_COPIES, grouper.near_copies(groups[rows]), rows)
            merge(SIMILARITY, grouper.views(groups[rows]), rows)
    return factorize(groups.tolist()), tuple(dict.fromkeys(evidence))


def _search_overlap(images: GroupingInput, sides: np.ndarray, groups: np.ndarray) -> SearchResult:
    """Mark the scored images that show an item which is trained on."""
    is_copy = _shares_key_with_training(images.copies, sides)
    is_leaked = np.zeros(len(sides), bool)
    evidence = []

    def mark(name: str, found: np.ndarray, rows: np.ndarray | slice = slice(None)) -> None:
        found = found & ~is_copy[rows]
        if (found & ~is_leaked[rows]).any():
            is_leaked[rows] |= found
            evidence.append(name)

    if images.group_by:
        rule = given_rule(images.group_by, images.names, images.columns)
        mark(rule.evidence, _shares_key_with_training(rule.keys, sides))
        return is_leaked, tuple(evidence)
    for rule in images.item_rules():
        mark(rule.evidence, _shares_key_with_training(rule.keys, sides))

    rows, points = images.embeddings()
    if len(rows):
        classes = factorize(images.classes[rows].tolist())
        readable_sides = sides[rows]
        verifier = RuleVerifier(points, factorize(images.rule_classes[rows].tolist()))
        strata = intersect_partitions(verifier.classes, readable_sides)
        rules = verifier.distinct(_candidate_rules(images, rows))
        agreements = [verifier.agreement(rule.keys, groups[rows], readable_sides, strata) for rule in rules]
        if max(agreements, default=0) >= MIN_AGREEMENT_ACROSS:
            best = rules[np.argmax(agreements)]
            mark(best.evidence, _shares_key_with_training(best.keys, readable_sides), rows)
        is_query = (readable_sides == SCORED) & ~is_copy[rows]
        mark(SIMILARITY, SimilarityGrouper(points, classes).seen_on_other_side(readable_sides, is_query), rows)
    return is_leaked, tuple(evidence)


def _shares_key_with_training(keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return (sides == SCORED) & np.isin(keys, keys[sides == TRAINED])


def _candidate_rules(images: GroupingInput, rows: np.ndarray) -> list[Rule]:
    rules = candidate_rules(images.names, images.columns, images.rule_classes)
    if images.kind.image_label == "classes":  # A name or a folder may only spell out the labels.
        rules = (rule for rule in rules if groups_in_class(rule.keys, images.classes).max() > 1)
    return [Rule(rule.evidence, rule.keys[rows]) for rule in rules]


def _cached(images: GroupingInput, query: str, search: Callable[[], SearchResult]) -> SearchResult:
    """Run a search once for the same images and `query`."""
    key = hashlib.sha256(images.digests.tobytes() + images.classes.tobytes())
    key.update(os.fsencode(repr([query, images.decoding, images.group_by, images.names, images.columns])))
    key.update(images.kind.name.encode() if images.kind.image_label in ("classes", "number") else b"")
    cache = CacheFile("groups-v1", f"{key.hexdigest()[:32]}.npz")

    def load() -> SearchResult | None:
        arrays = cache.load_arrays("values", "evidence")
        if arrays is None:
            return None
        values, evidence = arrays
        return values, tuple(evidence.tolist())

    def search_and_save() -> SearchResult:
        values, evidence = search()
        cache.save_arrays(values=values, evidence=np.array(evidence, str))
        return values, evidence

    return cache.load_or_compute(load, search_and_save)
