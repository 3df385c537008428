"""YOLO: a text file of boxes or polygons for each image, in shares of its sides, and `data.yaml` for the splits."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.images import upright_size
from ge2ae.data.listing import is_clutter, list_images, subfolder, text_lines
from ge2ae.data.locating import ImageFinder
from ge2ae.data.objects import detection_dataset
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES, by_split_folder, choose_split, read_splits, unlabelled_split
from ge2ae.utils.errors import UserError, some_of
from ge2ae.utils.limits import MOST_CLASSES, read_annotations

NOTHING = ("", "~", "null", "None")
#: Tools round, and some let an object stick out of its image.
MOST_OVERHANG = 0.5


class Description(msgspec.Struct):
    """Every scalar is text, so that a class called `no` or `007` keeps its name."""

    names: list[str] | dict[str, str] | None = None
    nc: str = ""
    path: str = ""
    #: Then a line has its keypoints after the box.
    kpt_shape: list[str] | None = None


def read(root: Path, options: DataOptions) -> Dataset | None:
    if not (found := _Splits.of(root, options)):
        return None
    classes, without_file = found.classes(options), list[str]()

    def sample(image: str) -> Sample:
        (width, height), path = upright_size(image), _label_file(image)
        if has_file := path.is_file():
            found.files.append(path)
        else:
            without_file.append(image)
        objects = [
            _object(line, (width, height), len(classes), bool(found.description.kpt_shape), f"Line {number} of {path}")
            for number, line in enumerate(text_lines(path) if has_file else (), 1)
            if line
        ]
        return {"img_path": image, "height": height, "width": width, "instances": objects}

    def samples(name: str) -> list[Sample]:
        with ThreadPoolExecutor() as pool:
            return [{**each, "img_id": place} for place, each in enumerate(pool.map(sample, found.images(name)))]

    train, evaluation = read_splits({name: name for name in found.entries}, options, samples)
    if without_file:
        images = some_of(sorted(without_file), 3)
        found.notes.append(f"{len(without_file)} images have no label file, and so hold no object: {images}.")
    return detection_dataset(root, classes, train, evaluation, found.notes, [found.source, *sorted(found.files[1:])])


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    found = _Splits.of(root, options)
    if not found or not (name := choose_split(found.entries, "train_split", options.train_split, TRAIN_NAMES)):
        return None
    return Dataset(root, (), unlabelled_split(name, found.images(name)), label_files=tuple(found.files))


class _Splits:
    """What `data.yaml` says. Without one, `classes.txt` names the classes and the folders tell the splits."""

    def __init__(self, source: Path, description: Description, entries: dict[str, list[str]]) -> None:
        self.source, self.description, self.entries = source, description, entries
        self.files, self.notes = [source], list[str]()

    @classmethod
    def of(cls, root: Path, options: DataOptions) -> "_Splits | None":
        paths = [path for path in sorted(root.glob("*.y*ml")) if not is_clutter(path.name)]
        found = [each for path in paths if options.allows_labels_from(path, root) and (each := cls._described(path))]
        if len(found) > 1:
            names = some_of(each.source.name for each in found)
            raise UserError(f"{root} has several YOLO files: {names}. Choose with --data-option labels_from=FILE.")
        names_file, images = root / "classes.txt", subfolder(root, ["images"])
        if found or not (images and names_file.is_file() and options.allows_labels_from(names_file, root)):
            return next(iter(found), None)
        if not next((root / "labels").rglob("*.txt"), None):
            return None
        splits = by_split_folder(map(Path, list_images(images)), root)
        description = Description(list(filter(None, text_lines(names_file))))
        return cls(names_file, description, {name: list(map(str, files)) for name, files in splits.items()})

    @classmethod
    def _described(cls, path: Path) -> "_Splits | None":
        try:
            content = yaml.load(read_annotations(path), yaml.BaseLoader)
            if not (isinstance(content, dict) and content.keys() & {"names", "nc"} and content.keys() & {*SPLIT_NAMES}):
                return None
            given = {name: content[name] for name in SPLIT_NAMES if content.get(name, "") not in (*NOTHING, [])}
            entries = msgspec.convert(given, dict[str, str | list[str]])
            listed = {name: [entry] if isinstance(entry, str) else entry for name, entry in entries.items()}
            return cls(path, msgspec.convert(content, Description), listed)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid YOLO YAML ({' '.join(str(error).split())}). Mend it.") from error

    def classes(self, options: DataOptions) -> tuple[str, ...]:
        names, count = self.description.names, self.description.nc
        if isinstance(names, dict):
            if names.keys() != set(numbers := list(map(str, range(len(names))))):
                raise UserError(f"{self.source} numbers its names {some_of(names)}. Number them from 0, with no gaps.")
            names = [names[number] for number in numbers]
        if names is None and count.isdecimal():
            names = list(options.classes or map(str, range(min(int(count[:9]), MOST_CLASSES + 1))))
        if names is None or count not in (*NOTHING, str(len(names))):
            raise UserError(f"{self.source} has {len(names or ())} names, and nc is {count!r}. Make them agree.")
        return tuple(name.strip() for name in names)

    def images(self, split: str) -> list[str]:
        if self.source.suffix == ".txt":
            return self.entries[split]
        images = []
        for path in map(self._place, self.entries[split]):
            if path.is_dir():
                images += list_images(path)
            else:
                finder = ImageFinder([path.parent, self.source.parent])
                images += [finder.find(line, path) for line in text_lines(path) if line]
                self.files.append(path)
                self.notes += finder.notes()
        return images

    def _place(self, entry: str) -> Path:
        """The folder that was given comes first, since `path` is often another machine's, or another copy's."""
        root, base = self.source.parent, "" if self.description.path in NOTHING else self.description.path
        stated = Path(base.replace("\\", "/"), entry.replace("\\", "/"))
        parts = [part for part in stated.parts if part not in ("/", "..")]
        ends = (root.joinpath(*parts[first:]) for first in range(len(parts) or 1))
        for place in (*ends, Path(os.path.normpath(root / stated.expanduser()))):
            if os.path.exists(place):  # noqa: PTH110 (`Path` raises on a long name)
                if place not in (root / stated, root / entry):
                    self.notes.append(f"{self.source.name} says {stated}, which is taken to be {place}.")
                return place
        raise UserError(f"{self.source} names {stated}, which is not there. Give its path from {root}.")


def _label_file(image: str) -> Path:
    """The last `images` of its path becomes `labels`. Darknet keeps the file beside the image."""
    beside = Path(image).with_suffix(".txt")
    before, found, after = str(beside).rpartition("/images/")
    return next((path for path in (Path(before, "labels", after), beside) if found and path.is_file()), beside)


def _object(line: str, size: tuple[int, int], classes: int, has_keypoints: bool, where: str) -> dict[str, Any]:
    try:
        label, *values = map(float, line.split()[: 5 if has_keypoints else None])
    except ValueError as error:
        raise UserError(f"{where} is {line[:60]!r}. Write numbers, with spaces between them.") from error
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"{where} has {len(values) + 1} numbers. Write a class, and then a box or a polygon's points.")
    if not (label.is_integer() and 0 <= label < classes):
        raise UserError(f"{where} has the class {label:g}, and those that are named are 0 to {classes - 1}.")
    if not all(-MOST_OVERHANG <= value <= 1 + MOST_OVERHANG for value in values):
        raise UserError(f"{where} has numbers far outside 0 to 1. Give shares of the image's sides, and not pixels.")
    points, outline = np.reshape(values, (-1, 2)) * size, {}
    if len(points) == 2:  # A centre and a size.
        points, area = points[0] + np.outer([-0.5, 0.5], points[1]), abs(points[1].prod())
    else:
        (x, y), outline = points.T, {"mask": [points.ravel().tolist()]}
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    box = np.clip([points.min(0), points.max(0)], 0, size).round(2).ravel().tolist()  # Six digits say no more.
    return {"bbox": box, "bbox_label": int(label), **outline, "area": float(area), "ignore_flag": 0}


LAYOUT = Layout(
    "boxes", "YOLO: data.yaml or classes.txt, with images/ and labels/", read, training_images=training_images
)
