"""Examines every sample of a dataset, and judges whether a run would get through it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from math import prod
from statistics import median

import numpy as np

from ge2ae.data.audit import Audit, audit
from ge2ae.data.dataset import Dataset
from ge2ae.data.drawing import decode_mask
from ge2ae.data.images import sample_image
from ge2ae.data.label_kinds import LabelKind, label_kind
from ge2ae.data.labels.geometry import sticks_out
from ge2ae.data.labels.masks import ignored_label, read_labels
from ge2ae.data.skipping import SkipLimits, class_labels
from ge2ae.data.types import Instance, Labels, Sample, SampleFields, Split, fields_of
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import UserError, format_list
from ge2ae.utils.logging import track_progress

SAMPLES_PER_TASK = 32
MAX_CLASSES_LISTED = 20


class Fault(Enum):
    """What can be wrong with a sample. Each value is the heading under which it is reported."""

    UNREADABLE = "Unreadable images"
    SIZE = "Sizes that differ from the annotations"
    MASK = "Bad masks"
    BOX = "Bad boxes"
    POLYGON = "Bad polygons"
    BLANK = "Images of one colour"
    DUPLICATE = "Scored images that are also trained on"


@dataclass
class SampleReport:
    """What `check_sample` found in one sample.

    Attributes:
        faults: Each fault, with a sentence on it.
        digest: A hash of the decoded pixels, so that a copy in another lossless format shows too.
        size: The image's width and height, if it can be read.
        labels: The number of images, objects or pixels for each class.
    """

    faults: list[tuple[Fault, str]] = field(default_factory=list)
    digest: bytes | None = None
    size: tuple[int, int] | None = None
    labels: Counter[int] = field(default_factory=Counter)


def check_sample(mask_classes: dict[int, int], sample: Sample) -> SampleReport:
    """Decode a sample's image and labels, and check them against each other."""
    try:
        image = sample_image(sample)
    except UserError as error:
        return SampleReport(faults=[(Fault.UNREADABLE, str(error))])
    fields = fields_of(sample)
    digest = hashlib.sha256(f"{image.size}".encode())
    digest.update(image.tobytes())
    report = SampleReport(digest=digest.digest(), size=image.size)
    if image.getcolors(1):
        report.faults.append((Fault.BLANK, f"{fields['img_path']} shows nothing once it is decoded."))
    if "gt_label" in fields:
        label = fields["gt_label"]
        report.labels.update(label if isinstance(label, list) else [label])
    if "instances" in fields:
        _check_size(report, fields["img_path"], (fields["width"], fields["height"]), "its annotation")
        for instance in fields["instances"]:
            report.labels[instance["bbox_label"]] += 0 if instance["ignore_flag"] else 1
            _check_object(report, fields, instance)
    if "seg_map_path" in fields:
        _check_mask(report, sample, mask_classes)
    return report


def _check_size(report: SampleReport, path: str, labelled_size: tuple[int, ...], source: str) -> None:
    if report.size and report.size != labelled_size:
        text = f"{path} is {_format_size(report.size)} once upright, and {source} is {_format_size(labelled_size)}."
        report.faults.append((Fault.SIZE, text))


def _check_object(report: SampleReport, sample: SampleFields, instance: Instance) -> None:
    width = sample["width"]
    height = sample["height"]
    left, top, right, bottom = instance["bbox"]
    where = f"In {sample['img_path']}, the object at [{left:g}, {top:g}, {right - left:g}, {bottom - top:g}]"
    if min(right - left, bottom - top) <= 0:
        report.faults.append((Fault.BOX, f"{where} has an empty box."))
    elif sticks_out(instance["bbox"], (width, height)):
        report.faults.append((Fault.BOX, f"{where} leaves the image. A COCO box is left, top, width and height."))
    if "mask" not in instance or report.size != (width, height):
        return
    try:
        if not decode_mask(instance["mask"], (height, width)).any():
            report.faults.append((Fault.POLYGON, f"{where} has an outline that encloses no pixel."))
    except ValueError:
        report.faults.append((Fault.MASK, f"{where} has damaged RLE."))


def _check_mask(report: SampleReport, sample: Sample, mask_classes: dict[int, int]) -> None:
    try:
        labels = read_labels(sample, mask_classes)
    except UserError as error:
        report.faults.append((Fault.MASK, str(error)))
        return
    _check_size(report, sample["img_path"], labels.shape[::-1], f"the mask {sample['seg_map_path']}")
    pixels = np.bincount(labels.ravel())
    report.labels.update({label: int(pixels[label]) for label in np.flatnonzero(pixels).tolist()})


def _format_size(size: tuple[int, ...]) -> str:
    return "×".join(map(str, size))


@dataclass
class SplitStats:
    """The sum of the reports on one split's samples."""

    split: Split
    faults: dict[Fault, list[str]] = field(default_factory=lambda: defaultdict(list))
    labels: Counter[int] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    is_unreadable: list[bool] = field(default_factory=list)

    def add(self, report: SampleReport) -> None:
        self.is_unreadable.append(report.size is None)
        for fault, text in report.faults:
            self.faults[fault].append(text)
        self.labels.update(report.labels)
        if report.size:
            self.sizes[report.size] += 1


@dataclass(frozen=True)
class Report:
    """What `check_dataset` found.

    Attributes:
        dataset: The dataset.
        kind: The kind of its labels.
        splits: The statistics of the training split, and then those of the scored split if there is one.
        unused: With a list of scored splits, the files that none of them uses.
    """

    dataset: Dataset
    kind: LabelKind
    splits: list[SplitStats]
    unused: dict[str, int] | None = None

    @cached_property
    def audit(self) -> Audit:
        """The unused files and repeated images, as a run reports them."""
        return audit(self.dataset, self.unused)

    def messages(self, fault: Fault) -> list[str]:
        """Return a sentence on each case of a fault."""
        return list(dict.fromkeys(text for stats in self.splits for text in stats.faults[fault]))

    def obstacles(self) -> list[Fault]:
        """Return the faults that would stop a run. Training skips a few unreadable images, and evaluation none."""
        training, *scored = (np.array(stats.is_unreadable, bool) for stats in self.splits)
        if self.dataset.is_cross_validated:
            scored = [training]
        limits = SkipLimits(class_labels(self.dataset.train.samples), self.dataset.classes)
        fatal = [Fault.SIZE, Fault.MASK]
        if any(map(np.any, scored)) or limits.excess(training):
            fatal.insert(0, Fault.UNREADABLE)
        return [fault for fault in fatal if self.messages(fault)]

    def lines(self) -> Iterator[str]:
        """Yield the report's text. The summary comes last, where a long list cannot push it off the screen."""
        faults = {fault: self.messages(fault) for fault in Fault if self.messages(fault)}
        for fault, messages in faults.items():
            yield from _section(fault.value, messages)
        if self.audit.unused:
            yield from _section("Not used", self.audit.unused_names)
        yield f"{self.dataset.root}: {self.dataset.summary}."
        yield from self.audit.lines
        for stats in self.splits:
            if stats.sizes:
                yield from self._split_summary(stats)
        if not self.kind.is_built_in:
            yield f"Only the images were decoded. A smoke run tries the labels of the kind {self.kind.name!r}."
        for fault, messages in faults.items():
            yield f"{fault.value}: {len(messages)}."

    def _split_summary(self, stats: SplitStats) -> Iterator[str]:
        smallest = _format_size(min(stats.sizes, key=prod))
        largest = _format_size(max(stats.sizes, key=prod))
        yield f"{stats.split.name}: from {smallest} to {largest} pixels."
        if self.kind.image_label == "number":
            low, middle, high = np.quantile([sample["target"] for sample in stats.split.samples], [0, 0.5, 1])
            yield f"  Targets from {low:g} to {high:g}, with a median of {middle:g}."
        if not (self.dataset.classes and self.kind.has_classes):
            return
        counts = [(name, stats.labels[label]) for label, name in enumerate(self.dataset.classes)]
        counts.sort(key=lambda entry: -entry[1])
        shown = [f"{name}: {count:,}" for name, count in counts]
        if len(shown) > MAX_CLASSES_LISTED:
            shown[3:-3] = [f"… a median of {median(count for _, count in counts):,.0f} …"]
        if self.kind.annotates == "pixels":
            shown.append(f"ignored: {stats.labels[ignored_label(len(counts))]:,}")
        yield f"  {str(self.kind.annotates).capitalize()} by class: {'; '.join(shown)}."
        if self.kind.image_label == "classes":
            sizes = Counter(len(sample["gt_label"]) for sample in stats.split.samples)
            yield f"  Images by their number of labels: {'; '.join(f'{n}: {sizes[n]:,}' for n in sorted(sizes))}."
        if absent := [name for name, count in counts if not count]:
            yield f"  Classes with none: {format_list(absent)}."


def _section(heading: str, entries: list[str]) -> list[str]:
    return [f"{heading}:", *(f"  {entry}" for entry in entries), ""]


def check_dataset(dataset: Dataset, labels: Labels) -> Report:
    """Check every sample on all cores, and find the scored images whose pixels are also trained on."""
    kind = label_kind(labels)
    splits = [SplitStats(split) for split in (dataset.splits if kind.is_labelled else [dataset.train])]
    check = partial(check_sample, dataset.mask_classes)
    training_paths: dict[bytes, str] = {}
    with ProcessPoolExecutor(usable_cores()) as pool:
        for stats in splits:
            samples = stats.split.samples
            reports = pool.map(check, dataset.decodable(samples), chunksize=SAMPLES_PER_TASK)
            for report, sample in zip(track_progress(reports, "images read", len(samples)), samples, strict=True):
                if report.digest and stats is splits[0] and not dataset.fits_nothing:
                    training_paths.setdefault(report.digest, sample["img_path"])
                elif report.digest in training_paths:
                    text = f"{sample['img_path']} repeats {training_paths[report.digest]}."
                    report.faults.append((Fault.DUPLICATE, text))
                stats.add(report)
    return Report(dataset, kind, splits)
