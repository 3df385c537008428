"""YOLO: a text file of boxes or polygons for each image, in shares of its sides, and `data.yaml` for the splits."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.images import upright_size
from ge2ae.data.labels.boxes import detection_dataset, instances_of
from ge2ae.data.labels.text import read_lines
from ge2ae.data.listing import ImageFinder, is_ignored, is_image_name, list_images, subfolder, walk
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import (
    SPLIT_NAMES,
    TRAIN_NAMES,
    by_split_folder,
    choose_split,
    normalize_split_name,
    read_splits,
    unlabelled_split,
)
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.limits import MAX_CLASSES, read_annotations

#: How `data.yaml` leaves a value out.
YAML_NULLS = ("", "~", "null", "None")
#: Tools round, and some let an object stick out of its image.
MAX_OVERHANG = 0.5
NAMES_FILES = ("classes.txt", "labels/classes.txt", "images/classes.txt", "*.names")
#: Roboflow's `data.yaml` names these even where it exports none.
OPTIONAL_ENTRIES = (["../valid/images"], ["../test/images"])
KEYPOINTS_HINT = "If the lines hold keypoints, add kpt_shape to data.yaml."


class DataYaml(msgspec.Struct):
    """The keys of `data.yaml` beside its splits. Every scalar is text, so that a class `no` or `007` keeps its name.

    Attributes:
        names: The classes, as a list or by their numbers.
        nc: The number of classes.
        path: The folder at which the splits' paths start.
        kpt_shape: If it is set, a line has keypoints after its box.
    """

    names: list[str] | dict[str, str] | None = None
    nc: str = ""
    path: str = ""
    kpt_shape: list[str] | None = None


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the label file of each image. An image without one holds no object."""
    index = _find_index(root, options)
    if index is None:
        return None
    classes = index.classes(options)
    has_keypoints = bool(index.settings.kpt_shape)
    label_files: list[Path] = []
    unlabelled: list[str] = []

    def read_image(image: str) -> Sample:
        width, height = upright_size(image)
        path = _label_file(image)
        instances = []
        if path is None:
            unlabelled.append(image)
        else:
            label_files.append(path)
            instances = _read_instances(path, (width, height), len(classes), has_keypoints)
        return {"img_path": image, "height": height, "width": width, "instances": instances}

    def read_split(name: str) -> list[Sample]:
        images = index.images(name)
        files_before = len(label_files)
        with ThreadPoolExecutor() as pool:
            samples = list(pool.map(read_image, images))
        if images and len(label_files) == files_before:
            usual = _label_file_candidates(images[0])[0]
            raise DataError(f"No image of the split {name!r} of {root} has a label file, such as {usual}. Add them.")
        for image_id, sample in enumerate(samples):
            sample["img_id"] = image_id
        return samples

    train, evaluation = read_splits({name: name for name in index.entries}, options, read_split)
    notes = list(index.notes)
    if unlabelled:
        examples = format_list(sorted(unlabelled), 3)
        notes.append(f"{len(unlabelled)} images have no label file, and so hold no object: {examples}.")
    polygons = sum("mask" in instance for instance in instances_of([*train.samples, *evaluation.samples]))
    if polygons:
        notes.append(f"{polygons} lines are read as polygons. {KEYPOINTS_HINT}")
    files = [index.source, *sorted(index.lists + label_files)]
    return detection_dataset(root, classes, train, evaluation, notes=notes, files=files)


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training split's images, without reading their label files."""
    index = _find_index(root, options)
    if index is None:
        return None
    split = choose_split(index.entries, "train_split", options.train_split, TRAIN_NAMES)
    if not split:
        return None
    images = index.images(split)
    return Dataset(root, (), unlabelled_split(split, images), label_files=(index.source, *index.lists))


class _Index:
    """The classes and splits of a YOLO dataset.

    Attributes:
        root: The dataset's folder.
        source: `data.yaml`, or else the text file that names the classes.
        settings: What `source` says beside the splits.
        entries: The folders, lists or images of each split, as they are written.
        lists: The lists of images that have been read.
        notes: What the user should know about the paths that have been resolved.
    """

    def __init__(self, root: Path, source: Path, settings: DataYaml, entries: dict[str, list[str]]) -> None:
        self.root = root
        self.source = source
        self.settings = settings
        self.entries: dict[str, list[str]] = {}
        self.lists: list[Path] = []
        self.notes: list[str] = []
        for name, entry in entries.items():
            if entry in OPTIONAL_ENTRIES and not any(map(os.path.exists, self._candidates(entry[0]))):
                self.notes.append(f"{source.name} names the split {name!r}, which is not there.")
            else:
                self.entries[name] = entry

    def classes(self, options: DataOptions) -> tuple[str, ...]:
        names = self.settings.names
        count = self.settings.nc
        if isinstance(names, dict):
            numbers = [str(number) for number in range(len(names))]
            if names.keys() != set(numbers):
                raise DataError(
                    f"{self.source} numbers its names {format_list(names)}. Number them from 0, with no gaps."
                )
            names = [names[number] for number in numbers]
        if names is None and count.isdecimal():
            bounded_count = min(int(count[:9]), MAX_CLASSES + 1)
            names = list(options.classes or map(str, range(bounded_count)))
        if names is None or count not in (*YAML_NULLS, str(len(names))):
            raise DataError(f"{self.source} has {len(names or ())} names, and nc is {count!r}. Make them agree.")
        return tuple(name.strip() for name in names)

    def images(self, split: str) -> list[str]:
        images = []
        for entry in self.entries[split]:
            if is_image_name(entry) and Path(entry).is_relative_to(self.root):
                images.append(entry)
                continue
            path = self._resolve(entry)
            images += list_images(path) if path.is_dir() else self._read_list(path)
        return images

    def _read_list(self, path: Path) -> list[str]:
        finder = ImageFinder([path.parent, self.root])
        images = [finder.find(line, path) for line in read_lines(path) if line]
        self.lists.append(path)
        self.notes += finder.notes()
        return images

    def _resolve(self, entry: str) -> Path:
        stated = self._stated(entry)
        path = next(filter(os.path.exists, self._candidates(entry)), None)  # `Path.exists` raises on a long name.
        if path is None:
            raise DataError(f"{self.source} names {stated}, which is not there. Give its path from {self.root}.")
        if path not in (self.root / stated, self.root / entry) or not path.is_relative_to(self.root):
            self.notes.append(f"{self.source.name} says {stated}, which is taken to be {path}.")
        return path

    def _candidates(self, entry: str) -> list[Path]:
        """Return where an entry may lie: as it is written, and then as ever shorter ends of that inside `root`.

        `root` comes before a `path` outside it, which is often another machine's, or another copy's.
        """
        stated = self._stated(entry)
        bare = Path(entry.replace("\\", "/"))
        written = [Path(os.path.normpath(self.root / path.expanduser())) for path in (stated, bare)]
        written.sort(key=lambda path: not path.is_relative_to(self.root))
        parts = [part for part in stated.parts if part not in ("/", "..")]
        is_in_split = len(parts) > 1 and normalize_split_name(parts[-2]) in SPLIT_NAMES
        min_parts = 2 if is_in_split else 1  # `valid/images` is not `images`.
        return written + [self.root.joinpath(*parts[first:]) for first in range(len(parts) - min_parts + 1)]

    def _stated(self, entry: str) -> Path:
        base = "" if self.settings.path in YAML_NULLS else self.settings.path
        return Path(base.replace("\\", "/"), entry.replace("\\", "/"))


def _find_index(root: Path, options: DataOptions) -> _Index | None:
    indexes = list(filter(None, map(_read_yaml, _allowed_files(root, "*.y*ml", options))))
    if len(indexes) > 1:
        names = format_list(index.source.name for index in indexes)
        raise DataError(f"{root} has several YOLO files: {names}. Choose with --data-option labels_from=FILE.")
    return indexes[0] if indexes else _index_without_yaml(root, options)


def _allowed_files(root: Path, pattern: str, options: DataOptions) -> list[Path]:
    paths = sorted(root.glob(pattern))
    return [path for path in paths if not is_ignored(path.name) and options.allows_labels_from(path, root)]


def _read_yaml(path: Path) -> _Index | None:
    """Read `data.yaml`, or return `None` for YAML that has no splits and classes."""
    try:
        content = yaml.load(read_annotations(path), yaml.BaseLoader)
        if not isinstance(content, dict) or not content.keys() & {"names", "nc"}:
            return None
        splits = {key: value for key, value in content.items() if key.lower() in SPLIT_NAMES}
        if not splits:
            return None
        filled = {name: value for name, value in splits.items() if value not in (*YAML_NULLS, [])}
        checked = msgspec.convert(filled, dict[str, str | list[str]])
        entries = {name: [entry] if isinstance(entry, str) else entry for name, entry in checked.items()}
        return _Index(path.parent, path, msgspec.convert(content, DataYaml), entries)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid YOLO YAML ({' '.join(str(error).split())}). Mend it.") from error


def _index_without_yaml(root: Path, options: DataOptions) -> _Index | None:
    """Take the classes from a text file, and the splits from lists or folders."""
    source = next((path for pattern in NAMES_FILES for path in _allowed_files(root, pattern, options)), None)
    if source is None:
        return None
    text_files = {name for _, names in walk(str(root)) for name in names if name.endswith(".txt")}
    if not text_files - {source.name, *(f"{name}.txt" for name in SPLIT_NAMES)}:
        return None
    images = list_images(subfolder(root, ["images"]) or root)
    if not any(f"{Path(image).stem}.txt" in text_files and _label_file(image) for image in images):
        return None
    lists = {path.stem: [str(path)] for path in sorted(root.glob("*.txt")) if path.stem.lower() in SPLIT_NAMES}
    folders = by_split_folder(map(Path, images), root, options)
    entries = lists if len(lists) >= len(folders) else {name: list(map(str, own)) for name, own in folders.items()}
    return _Index(root, source, DataYaml(names=list(filter(None, read_lines(source)))), entries)


def _label_file(image: str) -> Path | None:
    return next(filter(Path.is_file, _label_file_candidates(image)), None)


def _label_file_candidates(image: str) -> list[Path]:
    """Return the image's path with `labels` for its last folder of images, and then Darknet's file beside it."""
    beside = Path(image).with_suffix(".txt")
    match = re.fullmatch(r"(?P<above>.*)/(?:jpeg)?images/(?P<below>.*)", str(beside), re.IGNORECASE | re.DOTALL)
    if not match:
        return [beside]
    return [*(Path(match["above"], name, match["below"]) for name in ("labels", "Labels")), beside]


def _read_instances(path: Path, size: tuple[int, int], class_count: int, has_keypoints: bool) -> list[dict[str, Any]]:
    instances = []
    for number, line in enumerate(read_lines(path), 1):
        if line:
            label, values = _parse_line(line, class_count, has_keypoints, where=f"Line {number} of {path}")
            instances.append(_instance(label, values, size))
    return instances


def _parse_line(line: str, class_count: int, has_keypoints: bool, where: str) -> tuple[int, list[float]]:
    """Return a line's class, and the numbers of its box or polygon."""
    cells = line.split()[:5] if has_keypoints else line.split()
    try:
        label, *values = map(float, cells)
    except ValueError as error:
        raise DataError(f"{where} is {line[:60]!r}. Write numbers, with spaces between them.") from error
    if len(values) < 4 or len(values) % 2:
        cure = f"Write a class, and then a box or a polygon's points. {KEYPOINTS_HINT}"
        raise DataError(f"{where} has {len(values) + 1} numbers. {cure}")
    if not (label.is_integer() and 0 <= label < class_count):
        raise DataError(f"{where} has the class {label:g}, and those that are named are 0 to {class_count - 1}.")
    if not all(-MAX_OVERHANG <= value <= 1 + MAX_OVERHANG for value in values):
        cure = f"Give shares of the image's sides, and not pixels. {KEYPOINTS_HINT}"
        raise DataError(f"{where} has numbers far outside 0 to 1. {cure}")
    return int(label), values


def _instance(label: int, values: list[float], size: tuple[int, int]) -> dict[str, Any]:
    """Turn a box's centre and sides, or a polygon's points, from shares of the image into pixels."""
    points = np.reshape(values, (-1, 2)) * size
    polygon = {}
    if len(points) == 2:
        centre, sides = points
        points = centre + np.outer([-0.5, 0.5], sides)
        area = abs(sides.prod())
    else:
        x, y = points.T
        polygon["mask"] = [points.ravel().tolist()]
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2  # The shoelace formula.
    corners = np.clip([points.min(0), points.max(0)], 0, size).round(2)  # The files' six digits say no more.
    return {"bbox": corners.ravel().tolist(), "bbox_label": label, **polygon, "area": float(area), "ignore_flag": 0}


LAYOUT = Layout(
    "boxes", "YOLO: data.yaml or classes.txt, with images/ and labels/", read, training_images=training_images
)
