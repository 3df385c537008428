"""Checks what holds for a dataset in any layout: each file is read or reported, and no scored image is trained on."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import chain

import numpy as np

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.grouping.notes import group_cautions, invalid_split_reason, summarize_groups
from ge2ae.data.hash_cache import UNREAD
from ge2ae.data.image_source import IMAGE_KEYS, ImageFile, image_source
from ge2ae.data.listing import IMAGE_SUFFIXES, walk
from ge2ae.data.lost_images import check_no_images_lost
from ge2ae.data.matches import describe_search, match_cautions, nothing_to_find_reason
from ge2ae.utils.errors import DataError, format_list

#: The share of the scored images that may be copies of training images. Public datasets have a few.
MAX_DUPLICATES = 0.05
#: A smaller scored split may hold one class by chance.
MIN_PLACEHOLDERS = 10
#: Files that hold no data, and so are never reported as unused.
NO_DATA = re.compile(
    r"(readme|licen[cs]e|citation)(\.\w+)?\.(txt|md|cff)|readme|licen[cs]e|thumbs\.db|desktop\.ini|synthetic\.txt"
)


class _Repeat(Enum):
    """The ways in which an image can occur twice, each with its message."""

    IN_BOTH_SPLITS = (
        "{count} images are both trained on and scored: {names}. "
        "List each image once, or score a part of the training split with --data-option hold_out=true."
    )
    TWO_LABELS = "{count} images are listed twice with different labels: {names}. List each image once."
    LISTED_TWICE = "{count} images are listed more than once for training, and count each time: {names}."
    COPY_WITH_OTHER_LABEL = "{count} images have the bytes of an image with another label: {names}."


CONFLICTS = (_Repeat.IN_BOTH_SPLITS, _Repeat.TWO_LABELS)


@dataclass(frozen=True)
class Audit:
    """What `audit` found in a dataset.

    Attributes:
        dataset: The dataset.
        unused: The number of files for each unused file, or folder with no used file, by its path from the root.
        duplicates: Each scored image that has the bytes of a training image, with that training image.
        conflicts: Why no run can use the dataset, duplicates aside.
        remarks: Repeated images that stop no run.
    """

    dataset: Dataset
    unused: dict[str, int]
    duplicates: list[tuple[str, str]]
    conflicts: list[str]
    remarks: list[str]

    @property
    def notes(self) -> list[str]:
        """All that a run says at its start, and keeps in its record."""
        notes = [*self.dataset.all_notes, *self.remarks]
        if self.dataset.eval:
            notes.append(summarize_groups(self.dataset))
        notes += _unscored_label_notes(self.dataset)
        if self.dataset.has_queries:
            notes.append(describe_search(self.dataset))
        if self.unused:
            notes.append(f"{sum(self.unused.values())} files are not used: {format_list(self.unused_names, 10)}.")
        if self.duplicates and not self.scores_training_split:
            notes.append(f"{self._describe_duplicates()}.")
        return notes

    @property
    def cautions(self) -> list[str]:
        """The warnings that go beside every score on this data."""
        of_matches = match_cautions(self.dataset) if self.dataset.has_queries else []
        return [*self.dataset.cautions, *group_cautions(self.dataset), *of_matches] if self.dataset.eval else []

    @property
    def lines(self) -> list[str]:
        """The notes and then the cautions, as they are shown."""
        return [*self.notes, *(f"Caution: {caution}" for caution in self.cautions)]

    @property
    def unused_names(self) -> list[str]:
        """The unused files and folders, each folder with its number of files."""
        return [f"{name} ({count} files)" if name.endswith("/") else name for name, count in self.unused.items()]

    @property
    def scores_training_split(self) -> bool:
        return scores_training_split(self.dataset)

    def check(self, duplicates: bool = True) -> None:
        """Refuse a dataset whose scores would mean nothing. With `duplicates`, too many of those count as well."""
        if self.conflicts:
            raise DataError(" ".join(self.conflicts))
        check_no_images_lost(self.dataset, self.unused)
        reason = invalid_split_reason(self.dataset) or _placeholder_labels_reason(self.dataset)
        if self.dataset.has_queries:
            reason = reason or nothing_to_find_reason(self.dataset)
        if reason:
            raise DataError(reason)
        if duplicates and self.dataset.eval and not self.scores_training_split:
            self._check_duplicates(len(self.dataset.eval.samples))

    def _check_duplicates(self, scored: int) -> None:
        share = self.dataset.options.max_duplicates
        if share is None and self.dataset.is_published:
            return
        if share is None:
            share = MAX_DUPLICATES
            limit = max(share * scored, 1)
        else:
            limit = share * scored
        if len(self.duplicates) > limit:
            raise DataError(
                f"In {self.dataset.root}, {self._describe_duplicates()}. That is over the limit of {share:.0%}. "
                "Remove the copies, which `ge2ae check` lists, or allow them with --data-option max_duplicates=SHARE."
            )

    def _describe_duplicates(self) -> str:
        scored, trained = (os.path.relpath(path, self.dataset.root) for path in self.duplicates[0])
        total = len(self.dataset.samples) - len(self.dataset.train.samples)
        count = f"{len(self.duplicates)} of the {total} scored images"
        return f"{count} are duplicates of training images, such as {scored} of {trained}"


def _unscored_label_notes(dataset: Dataset) -> Iterator[str]:
    if dataset.kind.image_label != "classes" or not (dataset.eval and dataset.eval.samples):
        return
    counts = Counter(label for sample in dataset.eval.samples for label in sample["gt_label"])
    for word, count in (("no", 0), ("every", len(dataset.eval.samples))):
        if names := [name for label, name in enumerate(dataset.classes) if counts[label] == count]:
            yield f"The mean AP leaves out the labels that {word} scored image has: {format_list(names, 20)}."


def audit(dataset: Dataset, unused: dict[str, int] | None = None) -> Audit:
    """Find the images that a dataset holds more than once, and its unused files unless those are given."""
    samples = dataset.samples
    first_scored = len(dataset.train.samples)
    originals: dict[int, int] = {}
    repeats: dict[_Repeat, set[str]] = defaultdict(set)
    for copies in _equal_images(dataset):  # Only images with equal bytes can be one file.
        if copies[0] < first_scored and not dataset.fits_nothing:
            originals.update((index, copies[0]) for index in copies if index >= first_scored)
        for repeat, name in _repeats_among(copies, dataset):
            repeats[repeat].add(name)
    messages = {
        repeat: repeat.value.format(count=len(names), names=format_list(sorted(names), 3))
        for repeat, names in repeats.items()
    }
    if _Repeat.TWO_LABELS in messages and dataset.kind.image_label == "class":
        messages[_Repeat.TWO_LABELS] += " If each row gives one of its labels, use the task `multi-label`."
    return Audit(
        dataset=dataset,
        unused=unused_files(dataset) if unused is None else unused,
        duplicates=[(samples[copy]["img_path"], samples[originals[copy]]["img_path"]) for copy in sorted(originals)],
        conflicts=[message for repeat, message in messages.items() if repeat in CONFLICTS],
        remarks=[message for repeat, message in messages.items() if repeat not in CONFLICTS],
    )


def scores_training_split(dataset: Dataset) -> bool:
    """Tell whether the user has named the training split for scoring, as one does to see that a model can fit."""
    return bool(dataset.eval and dataset.train.samples and dataset.eval.name == dataset.train.name)


def unused_files(*datasets: Dataset) -> dict[str, int]:
    """Return `Audit.unused` for the datasets of one or more scored splits.

    Label tables and whole folders come first, since they are the likeliest to matter.
    """
    root = os.path.normpath(datasets[0].root)
    used = {os.path.normpath(path) for each in datasets for path in chain(each.files, map(str, each.label_files))}
    used_folders = set()
    unused_by_folder = []
    for folder, names in walk(root, skip_errors=True):
        rest = [name for name in names if f"{folder}/{name}" not in used]
        if len(rest) < len(names):
            used_folders.update(_lineage(folder, root))
        unused_by_folder.append((folder, [name for name in rest if not NO_DATA.fullmatch(name.lower())]))

    entries = defaultdict(list)
    for folder, names in unused_by_folder:
        unused_folder = next((f"{parent}/" for parent in _lineage(folder, root) if parent not in used_folders), None)
        for name in names:
            path = f"{folder}/{name}"
            entries[unused_folder or path].append(path)

    counts = {}
    for entry, paths in entries.items():
        shown = entry if len(paths) > 1 else paths[0]
        counts[shown[len(root) + 1 :]] = len(paths)
    order = sorted(counts, key=lambda name: (name.lower().endswith(IMAGE_SUFFIXES), name))
    return {name: counts[name] for name in order}


def _placeholder_labels_reason(dataset: Dataset) -> str | None:
    """Say so if all scored images have one label, which competitions fill in where they withhold the true ones."""
    scored = dataset.eval
    if not (scored and len(scored.samples) >= MIN_PLACEHOLDERS and dataset.train.samples and dataset.classes):
        return None
    labels = [sample.get("gt_label") for sample in scored.samples]
    if dataset.options.eval_split or not isinstance(labels[0], int) or labels.count(labels[0]) < len(labels):
        return None
    return (
        f"All {len(labels)} images of the split {scored.name!r} of {dataset.root} have the label "
        f"{dataset.classes[labels[0]]!r}, which looks like a placeholder. Score a part of the training split with "
        f"--data-option hold_out=true. If the labels are true, add --data-option eval_split={scored.name}."
    )


def _equal_images(dataset: Dataset) -> Iterator[list[int]]:
    """Yield each set of images with equal bytes, as rising indices into `dataset.samples`."""
    if dataset.eval is None:  # Pre-training scores nothing and has no labels, so it is spared the search.
        return
    stats = dataset.image_stats
    has_no_content = (stats["digest"] == UNREAD) | (stats["size"] == 0)
    keys = np.where(has_no_content, stats["path"], stats["digest"])
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts[inverse] > 1)
    if not repeated.size:
        return
    ordered = repeated[np.argsort(inverse[repeated], kind="stable")]
    for copies in np.split(ordered, np.flatnonzero(np.diff(inverse[ordered])) + 1):
        yield copies.tolist()


def _repeats_among(copies: list[int], dataset: Dataset) -> Iterator[tuple[_Repeat, str]]:
    """Yield what is amiss with each of some equal images, and its path from the root."""
    first_scored = len(dataset.train.samples)
    first_listing: dict[str, int] = {}
    for index in copies:
        if index >= first_scored and scores_training_split(dataset):
            return
        sample = dataset.samples[index]
        name = os.path.relpath(sample["img_path"], dataset.root)
        is_file = isinstance(image_source(sample), ImageFile)  # Otherwise equal names are not one image.
        first = first_listing.setdefault(name, index) if is_file else index
        if first < first_scored <= index:
            if not dataset.fits_nothing:
                yield _Repeat.IN_BOTH_SPLITS, name
        elif _labels_of(dataset.samples[first]) != _labels_of(sample):
            yield _Repeat.TWO_LABELS, name
        elif first != index:
            yield _Repeat.LISTED_TWICE, name
        elif any(sample.get(key) != dataset.samples[copies[0]].get(key) for key in ("gt_label", "target")):
            yield _Repeat.COPY_WITH_OTHER_LABEL, name


def _labels_of(sample: Sample) -> dict[str, object]:
    return {key: value for key, value in sample.items() if key not in IMAGE_KEYS and key != "img_id"}


def _lineage(folder: str, root: str) -> list[str]:
    """Return the folders from just below `root` down to `folder`."""
    parts = folder[len(root) + 1 :].split("/") if folder != root else []
    return ["/".join([root, *parts[:depth]]) for depth in range(1, len(parts) + 1)]
