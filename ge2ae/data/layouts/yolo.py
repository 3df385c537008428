"""YOLO: a text file of boxes or polygons for each image, in shares of its sides, and `data.yaml` for the splits."""

import os
import re
from itertools import combinations
from pathlib import Path

import msgspec
import yaml

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.labels.boxes import check_objects
from ge2ae.data.labels.image_sizes import labelled_size
from ge2ae.data.labels.text import read_lines, read_text
from ge2ae.data.labels.unlabelled_images import MISSING_LABEL_FILE
from ge2ae.data.labels.yolo import BOX, instance_of, line_format, read_label_file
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
from ge2ae.utils.limits import MAX_CLASSES
from ge2ae.utils.threads import ThreadPool

#: How `data.yaml` leaves a value out.
YAML_NULLS = ("", "~", "null", "None")
#: For each training image. Deleting an image leaves its label file behind, and that is then named as unused.
MAX_SPARE_LABEL_FILES = 0.05
CLASSES_FILE = "classes.txt"
NAMES_FILES = (CLASSES_FILE, f"labels/{CLASSES_FILE}", f"images/{CLASSES_FILE}", "*.names")
#: LabelImg keeps the names in each folder of labels.
NAMES_BESIDE_LABELS = (f"*/{CLASSES_FILE}", f"*/*/{CLASSES_FILE}")
#: Roboflow's `data.yaml` names these even where it exports none.
OPTIONAL_ENTRIES = (["../valid/images"], ["../test/images"])


class DataYaml(msgspec.Struct):
    """The keys of `data.yaml` beside its splits. Every scalar is text, so that a class `no` or `007` keeps its name.

    Attributes:
        names: The classes, as a list or by their numbers.
        nc: The number of classes.
        path: The folder at which the splits' paths start.
        kpt_shape: The number of keypoints after each box, and of the numbers in each.
    """

    names: list[str] | dict[str, str] | None = None
    nc: str = ""
    path: str = ""
    kpt_shape: list[str] | str = ""


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the label file of each image. By YOLO's convention, an image without one holds no object."""
    index = _find_index(root, options)
    if index is None:
        return None
    names = index.classes(options)
    label_files: list[Path] = []

    def read_image(image: str) -> Sample:
        """Each of the sample's `instances` is still a line."""
        width, height = labelled_size(image, options)
        sample: Sample = {"img_path": image, "height": height, "width": width, "instances": []}
        if path := _label_file(image):
            label_files.append(path)
            sample["instances"] = read_label_file(path, len(names), (width, height))
        else:
            sample[MISSING_LABEL_FILE] = _usual_label_file(image)
        return sample

    def read_split(name: str) -> list[Sample]:
        with ThreadPool() as pool:
            samples = list(pool.map(read_image, index.images(name)))
        for image_id, sample in enumerate(samples):
            sample["img_id"] = image_id
        return samples

    train, evaluation = read_splits({name: name for name in index.entries}, options, read_split, may_join=True)
    samples = [*train.samples, *evaluation.samples]
    _check_no_image_is_lost(train, samples, root, MAX_SPARE_LABEL_FILES)
    if not options.hold_out:
        _check_no_image_is_lost(evaluation, samples, root, share=0)
    _check_numbered_alike(label_files)
    lines = [line for sample in samples for line in sample["instances"]]
    box_format = options.box_format or line_format(lines, index.keypoints)
    for sample in samples:
        sample["instances"] = [instance_of(line, box_format) for line in sample["instances"]]

    notes = list(index.notes)
    if box_format == BOX and (longer := sum(len(line.values) > 4 for line in lines)):
        notes.append(f"{longer} lines go on after their box, as with keypoints. Only the box is read.")
    classes = _without_blank_names(names, {line.label for line in lines})
    files = (index.source, *sorted(index.lists + label_files))
    dataset = Dataset(root, classes, train, evaluation, notes=tuple(notes), label_files=files, options=options)
    return check_objects(dataset, box_format, without_label_file="empty")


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

    @property
    def keypoints(self) -> int | None:
        shape = self.settings.kpt_shape
        return int(shape[0]) if isinstance(shape, list) and shape and shape[0].isdecimal() else None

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
        if not names:
            raise DataError(f"{self.source} names no class. Write a name for each class, from class 0 on.")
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
    indexes = list(filter(None, (_read_yaml(path, options) for path in _allowed_files(root, "*.y*ml", options))))
    if len(indexes) > 1:
        names = format_list(index.source.name for index in indexes)
        raise DataError(f"{root} has several YOLO files: {names}. Choose with --data-option labels_from=FILE.")
    return indexes[0] if indexes else _index_without_yaml(root, options)


def _allowed_files(root: Path, pattern: str, options: DataOptions) -> list[Path]:
    paths = sorted(root.glob(pattern))
    return [path for path in paths if not is_ignored(path.name) and options.allows_labels_from(path, root)]


def _read_yaml(path: Path, options: DataOptions) -> _Index | None:
    """Read `data.yaml`, or return `None` for YAML that has no splits and classes."""
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
        if not isinstance(content, dict) or not content.keys() & {"names", "nc"}:
            return None
        splits = {key: value for key, value in content.items() if _is_split(key, options)}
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
        beside_labels = (path for pattern in NAMES_BESIDE_LABELS for path in _allowed_files(root, pattern, options))
        source = max(beside_labels, key=lambda path: len(read_lines(path)), default=None)
    if source is None:
        return None
    text_files = {name for _, names in walk(str(root)) for name in names if name.endswith(".txt")}
    if not text_files - {source.name, *(f"{name}.txt" for name in SPLIT_NAMES)}:
        return None
    images = list_images(subfolder(root, ["images"]) or root)
    if not any(f"{Path(image).stem}.txt" in text_files and _label_file(image) for image in images):
        return None
    lists = {path.stem: [str(path)] for path in sorted(root.glob("*.txt")) if _is_split(path.stem, options)}
    folders = by_split_folder(map(Path, images), root, options)
    entries = lists if len(lists) >= len(folders) else {name: list(map(str, own)) for name, own in folders.items()}
    return _Index(root, source, DataYaml(names=read_lines(source)), entries)


def _is_split(name: str, options: DataOptions) -> bool:
    return name.lower() in SPLIT_NAMES or name in options.named_splits


def _label_file(image: str) -> Path | None:
    return next(filter(Path.is_file, _label_file_candidates(image)), None)


def _label_file_candidates(image: str) -> list[Path]:
    """Return the image's path with `labels` for its last folder of images, and then Darknet's file beside it."""
    beside = Path(image).with_suffix(".txt")
    match = re.fullmatch(r"(?P<above>.*)/(?:jpeg)?images/(?P<below>.*)", str(beside), re.IGNORECASE | re.DOTALL)
    if not match:
        return [beside]
    return [*(Path(match["above"], name, match["below"]) for name in ("labels", "Labels")), beside]


def _usual_label_file(image: str) -> Path:
    """Return where an image's label file would be: in the first of its possible folders that has one."""
    candidates = _label_file_candidates(image)
    return next((path for path in candidates if any(path.parent.glob("*.txt"))), candidates[0])


def _without_blank_names(names: tuple[str, ...], used: set[int]) -> tuple[str, ...]:
    """Name the classes by their lines. Blank lines are skipped only if objects would otherwise lie on them."""
    filled = tuple(filter(None, names))
    if any(not names[label] for label in used) and max(used) < len(filled):
        return filled
    return tuple(name or str(label) for label, name in enumerate(names))


def _check_no_image_is_lost(split: Split, samples: list[Sample], root: Path, share: float) -> None:
    """Refuse label files among a split's whose images are nowhere, if there are more than `share` for each image."""
    own = set(filter(None, (_label_file(sample["img_path"]) for sample in split.samples)))
    folders = {path.parent for path in own}
    spare = {path for folder in folders for path in folder.glob("[!.]*.txt")} - own
    spare = set(filter(_holds_objects, spare))
    if len(spare) <= share * len(split.samples):
        return
    # Such a file may be for an image that the lists leave out, or for another split's.
    read = {sample["img_path"] for sample in samples}
    spare -= set(map(_label_file, read))
    places = {root, *(Path(image).parent for image in read if not Path(image).is_relative_to(root))}
    others = {Path(image).stem for place in places for image in list_images(place) if image not in read}
    stems = {Path(image).stem for image in read}
    if len(stems) == len(read):  # Otherwise the splits number their images apart, and a name says nothing.
        others |= stems
    lost = sorted(path for path in spare if path.stem not in others)
    if len(lost) > share * len(split.samples):
        raise DataError(
            f"{len(lost)} label files have no image of their name: {format_list(lost, 3)}. "
            "Restore the images, or remove these files."
        )


def _holds_objects(path: Path) -> bool:
    return bool(re.match(r"\s*\d+(\s+[-+.\de]+){4}", read_text(path)))


def _check_numbered_alike(label_files: list[Path]) -> None:
    """Refuse folders of labels whose own `classes.txt`, as LabelImg keeps in each, number the classes differently."""
    paths = sorted({path.parent / CLASSES_FILE for path in label_files})
    lists = {path: read_lines(path) for path in paths if path.is_file()}
    for (first, names), (second, others) in combinations(lists.items(), 2):
        if any(name != other for name, other in zip(names, others, strict=False)):
            raise DataError(f"{first} and {second} number the classes differently. Renumber the labels of one folder.")


LAYOUT = Layout(
    "boxes", "YOLO: data.yaml or classes.txt, with images/ and labels/", read, training_images=training_images
)
