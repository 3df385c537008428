"""A dataset as a layout reads it: its classes, and the samples of its two splits."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ge2ae.data.decoding import Decoding, check_splits_share_depth, choose_decoding, fingerprint_parts
from ge2ae.data.grouping.discovery import GroupingInput, Overlap, find_groups, find_overlap
from ge2ae.data.grouping.partitions import Groups
from ge2ae.data.hash_cache import sample_stats, stats_of_bands
from ge2ae.data.image_source import ImageFile, image_source
from ge2ae.data.label_kinds import UNLABELLED, LabelKind
from ge2ae.data.options import DataOptions
from ge2ae.data.types import Labels, Sample, Split
from ge2ae.utils.plugins import collect
from ge2ae.utils.values import drop_none

__all__ = ["Dataset", "Labels", "Layout", "Sample", "Split", "all_layouts"]


@dataclass(frozen=True)
class Dataset:
    """The classes and the two splits that a layout has read from a folder.

    Attributes:
        root: The folder.
        classes: The names of the class indices. It is empty where the labels are no classes.
        train: The split that is trained on.
        eval: The split that is scored, or `None` in pre-training.
        mask_classes: For masks, the class of each stored value, or 255 where it is ignored.
        notes: What the user should know about how the files were read.
        label_files: What the layout read beside the samples' own files. Any other file is reported as unused.
        options: The data options with which it was read.
        columns: The cells of further columns, which may tell groups: by header, and then by the image's path.
        cautions: What goes beside every score on it, in every format of the leaderboard.
        whole: If ge2ae made the scored split, the dataset before that. The fingerprint and the digest describe it.
        source: If it was fetched by name, the text that names these very files again.
        source_options: The data options that such a dataset brings along. The user's own win over them.
        is_published: Whether both splits are those that the catalogue names and counts, which nobody can correct.
        kind: The kind of label for which it was read. A layout need not set it.
        has_gallery: Whether a task with queries looks for their matches in `train`, and not among the scored images.
    """

    root: Path
    classes: tuple[str, ...]
    train: Split
    eval: Split | None = None
    mask_classes: dict[int, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    label_files: tuple[Path, ...] = ()
    options: DataOptions = field(default_factory=DataOptions)
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()
    whole: "Dataset | None" = None
    source: str | None = None
    source_options: Mapping[str, object] = field(default_factory=dict)
    is_published: bool = False
    kind: LabelKind = UNLABELLED
    has_gallery: bool = False

    @property
    def fits_nothing(self) -> bool:
        """Whether it was read for a task that learns nothing from `train`, so that nothing can leak."""
        return self.kind.fits_nothing

    @property
    def has_queries(self) -> bool:
        """Whether it was read for a task that looks for each scored image's matches."""
        return self.kind.has_queries

    @property
    def location(self) -> str:
        """The `data_root` that reads it again, from any working directory."""
        return self.source or str(self.root)

    def completed(self, options: Mapping[str, object] | None) -> dict[str, object]:
        """Return the user's data options together with its source's."""
        return {**self.source_options, **drop_none(options or {})}

    @property
    def summary(self) -> str:
        """The numbers of images and classes, in words."""
        shown = [self.eval] if self.eval and self.is_cross_validated else self.splits
        shown = [split for split in shown if split.samples]
        images = " and ".join(f"{len(split.samples)} images ({split.name})" for split in shown)
        return f"{images}, {len(self.classes)} classes" if self.classes else images

    @property
    def splits(self) -> list[Split]:
        """The splits that together hold each image once. In cross-validation, that is the training split alone."""
        return [self.train, self.eval] if self.eval and not self.is_cross_validated else [self.train]

    @property
    def is_cross_validated(self) -> bool:
        return self.train.folds is not None

    def groups_of(self, split: Split) -> Groups:
        """Return which images of `train` or of `eval` show one item."""
        return split.groups or (self._training_groups if split is self.train else self._scored_groups)

    @cached_property
    def overlap(self) -> Overlap:
        """The data leakage between two given splits: scored images that show an item which is trained on."""
        return find_overlap(self.grouping_input, self._training_groups, self._scored_groups)

    @cached_property
    def groups_across_splits(self) -> Groups:
        """The groups among all `samples`, of which one may have images in both splits."""
        return find_groups(self.grouping_input, slice(None))

    @cached_property
    def copies(self) -> np.ndarray:
        """A number for each of the `samples`, which those with equal bytes share."""
        return self.grouping_input.copies

    @cached_property
    def _training_groups(self) -> Groups:
        return find_groups(self.grouping_input, slice(len(self.train.samples)))

    @cached_property
    def _scored_groups(self) -> Groups:
        return find_groups(self.grouping_input, slice(len(self.train.samples), None))

    @property
    def grouping_input(self) -> GroupingInput:
        """All that the groups among its `samples` are found from."""
        return GroupingInput(
            root=self.root,
            samples=self.samples,
            digests=self.image_stats["digest"],
            decoding=self.decoding,
            cells=self.columns,
            group_by=self.options.group_by,
            kind=self.kind,
        )

    @cached_property
    def samples(self) -> list[Sample]:
        """The training split's samples, and then the scored split's."""
        return [sample for split in self.splits for sample in split.samples]

    @cached_property
    def paths(self) -> dict[str, list[str]]:
        """The files that the samples name, by their key. The images come first."""
        keys = sorted(key for key in set(chain.from_iterable(self.samples)) - {"img_path"} if key.endswith("_path"))
        return {key: [sample[key] for sample in self.samples if key in sample] for key in ("img_path", *keys)}

    @cached_property
    def files(self) -> list[str]:
        """All the `paths` in one list."""
        return list(chain.from_iterable(self.paths.values()))

    @cached_property
    def file_stats(self) -> np.ndarray:
        """The size and hash of each of the `files`, as rows of `FILE_STATS`. Every file must exist."""
        if self.whole and self.is_cross_validated:
            return self.whole.file_stats
        return sample_stats(self.root, self.samples, self.files)

    @property
    def image_stats(self) -> np.ndarray:
        """The rows of `file_stats` for the images, one for each sample."""
        return self.file_stats[: len(self.samples)]

    def digests_of(self, split: Split) -> np.ndarray:
        """Return the hash of each image's bytes, for `train` or `eval`."""
        digests = self.image_stats["digest"]
        count = len(self.train.samples)
        if split is self.train:
            return digests[:count]
        if not self.is_cross_validated:
            return digests[count:]
        of_file = dict(zip(self.paths["img_path"], digests, strict=True))
        sources = map(image_source, split.samples)
        found = (of_file[each.name] if isinstance(each, ImageFile) else each.digest for each in sources)
        return np.fromiter(found, np.uint64, len(split.samples))

    @property
    def decoding(self) -> Decoding:
        """The settings with which all its images are decoded."""
        return self._decoding_and_notes[0]

    @property
    def all_notes(self) -> list[str]:
        """The layout's notes, and those on decoding, which need a look into the files."""
        return [*self.notes, *self._decoding_and_notes[1]]

    @cached_property
    def _decoding_and_notes(self) -> tuple[Decoding, list[str]]:
        bands = self.options.bands
        if self.eval and not (self.eval.derived_by or self.options.bits or bands):
            peaks = np.split(self.image_stats["peak"], [len(self.train.samples)])
            check_splits_share_depth({self.train.name: peaks[0], self.eval.name: peaks[1]})
        stats = stats_of_bands(self.samples, bands) if bands else self.image_stats
        return choose_decoding(stats["peak"], stats["traits"], self.options)

    def decodable(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield copies of the samples with the dataset's `decoding`, as `sample_image` needs them."""
        return ({**sample, "decoding": self.decoding} for sample in samples)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the labels, each file's relative path and size, and a decoding that changes any pixel.

        Stored results are filed under it, so the hashed bytes must never change.
        """
        if self.whole:
            return self.whole.fingerprint
        return self._fingerprint_of(self.splits, fingerprint_parts(self.decoding, self.image_stats["traits"]))

    @cached_property
    def training_digest(self) -> str:
        """A hash of all that a fit sees: the classes, and the training split's labels, files, decoding and columns."""
        stats = self.image_stats[: len(self.train.samples)]
        decoding = self.decoding if stats["peak"].any() else replace(self.decoding, bits=16)
        labels = self._fingerprint_of([self.train], fingerprint_parts(decoding, stats["traits"]))
        digest = hashlib.sha256(labels.encode())
        for key, hashes in self._by_key("digest").items():
            digest.update(hashes[: sum(key in sample for sample in self.train.samples)].tobytes())
        for header, cells in sorted(self.columns.items()):  # They may give the groups by which a fit is tuned.
            own = [cells.get(sample["img_path"], "") for sample in self.train.samples]
            if any(own):
                digest.update(json.dumps([header, own]).encode())
        return digest.hexdigest()[:16]

    def _fingerprint_of(self, splits: list[Split], decoding: list[object]) -> str:
        root = str(self.root)
        encode = json.JSONEncoder(sort_keys=True).encode
        sizes = {key: iter(part.tolist()) for key, part in self._by_key("size").items()}
        digest = hashlib.sha256(json.dumps([self.classes, sorted(self.mask_classes.items())]).encode())
        for split in splits:
            digest.update(b"split")
            for sample in split.samples:
                portable: dict[str, Any] = {
                    key: (value.removeprefix(root), next(sizes[key])) if key in sizes else value
                    for key, value in sample.items()
                }
                portable.pop("member", None)
                portable.pop("array_index", None)
                pixels = portable.pop("rgb", None)
                if pixels is not None:
                    digest.update(pixels)
                digest.update(encode(portable).encode())
        for part in decoding:
            digest.update(encode(part).encode())
        return digest.hexdigest()[:16]

    def _by_key(self, column: str) -> dict[str, np.ndarray]:
        """Divide a column of `file_stats` as `paths` is divided."""
        ends = np.cumsum([len(paths) for paths in self.paths.values()])
        return dict(zip(self.paths, np.split(self.file_stats[column], ends[:-1]), strict=True))

    @cached_property
    def digest(self) -> str:
        """A hash of the fingerprint and of the bytes of every file that a sample names."""
        if self.whole:
            return self.whole.digest
        return hashlib.sha256(self.fingerprint.encode() + self.file_stats["digest"].tobytes()).hexdigest()[:16]

    @cached_property
    def division(self) -> str | None:
        """A fingerprint of which image went where, if ge2ae made the scored split."""
        if self.whole is None:
            return None
        root = str(self.root)
        paths = [[sample["img_path"].removeprefix(root) for sample in split.samples] for split in self.splits]
        folds = None if self.train.folds is None else self.train.folds.tolist()
        return hashlib.sha256(json.dumps([paths, folds]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Layout:
    """One way in which a dataset lies on disk. A module in `layouts/`, or a plug-in, adds one by defining `LAYOUT`.

    Attributes:
        labels: The kind of label that it reads: "none", "classes", "boxes", "instances", "masks" or a plug-in's word.
        looks_like: A description of the folder, shown to a user whose folder fits no layout.
        read: Reads a folder. It returns `None` for another layout, and raises `UserError` for a broken one in this.
        general: Whether it is tried after the others, since it would fit their folders too.
        training_images: Lists the images of a named training split for pre-training, where `read` is slow or strict
            about the labels.
    """

    labels: Labels
    looks_like: str
    read: Callable[[Path, DataOptions], Dataset | None]
    general: bool = False
    training_images: Callable[[Path, DataOptions], Dataset | None] | None = None


def all_layouts() -> list[Layout]:
    """Return the built-in layouts and those of installed plug-ins."""
    return collect("ge2ae.data.layouts", "LAYOUT", Layout)
