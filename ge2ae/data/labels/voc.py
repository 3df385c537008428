"""Finds Pascal VOC's (Everingham et al., 2010) folders and image lists, and XML files outside those folders."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.text import read_lines
from ge2ae.data.listing import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    ImageFinder,
    is_ignored,
    is_image_name,
    list_images,
    subfolder,
    subfolders,
    walk,
)
from ge2ae.data.options import DataOptions, as_stored, parts_of
from ge2ae.data.splits import (
    EVAL_NAMES,
    SPLIT_NAMES,
    TRAIN_NAMES,
    by_split_folder,
    choose_split,
    normalize_split_name,
    unlabelled_split,
)
from ge2ae.utils.errors import DataError, format_list

IMAGES = "JPEGImages"
TRAINVAL = "trainval"
#: The folders of `ImageSets/`.
DETECTION = "Main"
SEGMENTATION = "Segmentation"
#: How many folders an archive may have put around a year's.
MAX_WRAPPERS = 4
#: A line of DeepLab's lists, whose paths start at the year's folder.
IMAGE_AND_MASK = re.compile(r"/?(.+\.(?:jpe?g|png))\s+/?(.+\.png)", re.IGNORECASE)


class ListLine(NamedTuple):
    """A line of a list in `ImageSets/`: the folder of its year, the image's name, and the list."""

    year: Path
    name: str
    list_file: Path


def image_sets(root: Path, task: str, options: DataOptions) -> dict[str, list[Path]]:
    """Return the lists of each split in `ImageSets/<task>/`.

    With several years, a split is named as `VOC2007/test`, and `+` in an option joins several.
    """
    by_year = _lists_by_year_and_name(root, task)
    by_name = {paths[0].stem: paths for paths in by_year.values()}
    if len(by_name) == len(by_year):  # One year, whose test images may have been unpacked apart.
        known = by_year | by_name
        splits = with_training_split(by_name, options)
    elif options.train_split:
        known = by_year
        splits = dict(by_year)
    else:
        usual = [name for name in by_year if name.rpartition("/")[2] in (*SPLIT_NAMES, TRAINVAL)]
        raise DataError(
            f"{root} holds several years of VOC. Give the folder of one, or name both splits with --data-option "
            f"train_split=NAME+NAME and eval_split=NAME. They are: {format_list(usual, 10)}."
        )
    for joined in filter(None, (options.train_split, options.eval_split)):
        names = [joined] if joined in known else parts_of(joined)
        if set(names) <= known.keys():
            splits[joined if joined in known else as_stored(joined)] = [path for name in names for path in known[name]]
    year, _, name = (options.train_split or "").rpartition("/")
    if name == "train" and f"{year}/val" in by_year:
        splits.setdefault("val", by_year[f"{year}/val"])
    return splits


def with_training_split(lists: dict[str, list[Path]], options: DataOptions) -> dict[str, list[Path]]:
    """Make `trainval` the training split where there is no `train`."""
    lists = dict(lists)
    if TRAINVAL in lists and "train" not in lists and not options.train_split:
        lists["train"] = lists.pop(TRAINVAL)
        if "test" in lists and not options.eval_split:
            lists.pop("val", None)  # It is part of what is trained on.
    return lists


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the images for pre-training. Unless a split is named, those that either task scores are left out."""
    years = _years(root)
    if years and years != [root] and _has_other_images(root, years):
        return None  # VOC is one part of a collection.
    detection = image_sets(root, DETECTION, options)
    segmentation = image_sets(root, SEGMENTATION, options)
    lists = segmentation | detection
    if not lists:
        is_labelme = subfolder(root, [IMAGES]) and subfolder(root, ["SegmentationClass"])
        return Dataset(root, (), unlabelled_split(IMAGES, list_images(image_folder(root)))) if is_labelme else None
    split = choose_split(lists, "train_split", options.train_split, TRAIN_NAMES)
    if not split:
        return None
    scored: set[str] = set()
    if not options.train_split:
        scored_lists = [path for task in (detection, segmentation) for n in EVAL_NAMES for path in task.get(n, ())]
        scored = {_image_name(line.name) for line in read_lists(scored_lists)}
    finder = ImageFinder()
    folder_of = {path: image_folder(_year_of(path)) for path in lists[split]}
    paths = set()
    for line in read_lists(lists[split]):
        name = _image_name(line.name)
        if name not in scored:
            paths.add(finder.find(name, line.list_file, [folder_of[line.list_file]]))
    return Dataset(root, (), unlabelled_split(split, paths), label_files=tuple(lists[split]))


def image_folder(year: Path) -> Path:
    """Return the folder of a year's images, or where it should be."""
    return subfolder(year, [IMAGES, *IMAGE_FOLDERS]) or year / IMAGES


def read_lists(lists: list[Path]) -> list[ListLine]:
    """Return the lines of some lists in `ImageSets/`, without the empty ones."""
    return [ListLine(_year_of(path), line, path) for path in lists for line in read_lines(path) if line]


def has_year_with(root: Path, test: Callable[[Path], object]) -> bool:
    """Tell whether the folder of any year under `root` passes `test`."""
    return any(map(test, _years(root)))


def _year_of(list_file: Path) -> Path:
    return list_file.parents[2]


def _image_name(line: str) -> str:
    pair = IMAGE_AND_MASK.fullmatch(line)
    return Path(pair[1]).stem if pair else line


def _years(folder: Path, depth: int = MAX_WRAPPERS) -> list[Path]:
    """Return the folder of each year. Archives wrap them in folders, each alone or named for VOC."""
    if subfolder(folder, ["ImageSets", IMAGES]):
        return [folder]
    wrappers = subfolders(folder) if depth else []
    if len(wrappers) > 1:
        wrappers = [wrapper for wrapper in wrappers if wrapper.name.upper().startswith("VOC")]
    return [year for wrapper in wrappers for year in _years(wrapper, depth - 1)]


def _has_other_images(root: Path, years: list[Path]) -> bool:
    others = (folder for folder in subfolders(root) if not any(year.is_relative_to(folder) for year in years))
    return any(is_image_name(name) for folder in others for _, names in walk(str(folder)) for name in names)


def _lists_by_year_and_name(root: Path, task: str) -> dict[str, list[Path]]:
    """Name each list as `VOC2007/test`. Years whose folders have one name go by their paths."""
    lists = {year: _lists(year, task) for year in _years(root)}
    years = [year for year in lists if lists[year]]
    names_differ = len({year.name for year in years}) == len(years)
    found = {}
    for year in years:
        prefix = year.name if names_differ else year.relative_to(root)
        found.update({f"{prefix}/{path.stem}": [path] for path in lists[year]})
    return found


def _lists(year: Path, task: str) -> list[Path]:
    sets = subfolder(year, ["ImageSets"])
    folder = subfolder(sets, [task]) if sets else None
    if folder is None:
        return []
    return [path for path in sorted(folder.glob("[!.]*.txt")) if not _is_class_list(path)]


def _is_class_list(path: Path) -> bool:
    """Tell a list such as `cat_train.txt`, which says of each image whether it shows one class."""
    if "_" not in path.stem:
        return False
    lines = read_lines(path)
    return bool(lines and re.fullmatch(r".+\s(-?1|0)", lines[0]))


class LooseFiles:
    """VOC's XML files anywhere under `root`, as labelling tools leave them, with their images and lists."""

    def __init__(self, root: Path, options: DataOptions) -> None:
        self.root = root
        self.options = options

    def splits(self) -> dict[str, list[Path]]:
        """Return each split's XML files by their own folders, or else its list, or else by their images' folders."""
        splits = by_split_folder(self._xml_files, self.root, self.options)
        if splits.keys() != {"all"}:
            return splits
        lists = self._lists()
        if lists:
            return with_training_split(lists, self.options)
        by_image = defaultdict(list)
        for path in self._xml_files:
            by_image[self._split_of(self.image_of(path) or path)].append(path)
        return dict(by_image)

    def listed(self, list_file: Path) -> list[Path]:
        """Return the XML file of each line of a list, or where it should be."""
        files = []
        for line in filter(None, read_lines(list_file)):
            name = Path(line.replace("\\", "/"))
            found = self._xml_files_by_stem.get(name.name) or self._xml_files_by_stem.get(name.stem, [])
            if len(found) > 1:
                raise DataError(f"{list_file} lists {line!r}, which may be any of {format_list(found)}. Keep one.")
            stem = name.stem if is_image_name(name.name) else name.name
            files += found or [self._xml_files[0].parent / f"{stem}.xml"]
        return files

    def images_beside(self, images: list[str], is_only_split: bool) -> list[str]:
        """Return the other images in the folders of a split's, but for a folder that several splits may share."""
        folders = {Path(image).parent: Path(image) for image in images}
        own = [folder for folder, image in folders.items() if is_only_split or self._split_of(image) != "all"]
        stems = {(Path(image).parent, Path(image).stem) for image in images}
        paths = (path for folder in own for path in folder.iterdir() if (folder, path.stem) not in stems)
        return sorted(str(path) for path in paths if is_image_name(path.name) and not is_ignored(path.name))

    def image_of(self, path: Path) -> Path | None:
        """Return the one image of an XML file's name that lies in no other split's folder."""
        split = normalize_split_name(self._split_of(path))
        images = self._images_by_stem.get(path.stem, [])
        if split != "all":
            images = [image for image in images if normalize_split_name(self._split_of(image)) in (split, "all")]
        return images[0] if len(images) == 1 else None

    def _split_of(self, path: Path) -> str:
        return next(iter(by_split_folder([path], self.root, self.options)))

    def _lists(self) -> dict[str, list[Path]]:
        names = (*SPLIT_NAMES, TRAINVAL, *map(str.lower, self.options.named_splits))
        lists = _by_stem([path for path in self._with_suffix((".txt",)) if path.stem.lower() in names])
        for paths in lists.values():
            if len(paths) > 1:
                raise DataError(f"{self.root} has several lists of one split: {format_list(paths)}. Keep one.")
        return lists

    def _with_suffix(self, suffixes: tuple[str, ...]) -> list[Path]:
        files = ((folder, name) for folder, names in walk(str(self.root)) for name in names)
        return sorted(Path(folder, name) for folder, name in files if name.lower().endswith(suffixes))

    @cached_property
    def _xml_files(self) -> list[Path]:
        allowed = (path for path in self._with_suffix((".xml",)) if self.options.allows_labels_from(path, self.root))
        return list(filter(_may_be_voc, allowed))

    @cached_property
    def _xml_files_by_stem(self) -> dict[str, list[Path]]:
        return _by_stem(self._xml_files)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        return _by_stem(self._with_suffix(IMAGE_SUFFIXES))


def _by_stem(paths: list[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in paths:
        found[path.stem].append(path)
    return dict(found)


def _may_be_voc(path: Path) -> bool:
    """Tell VOC's XML by its root. A damaged file counts, so that it is refused and its image is not lost unseen."""
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (ParseError, ValueError, LookupError):
        return True
    return root.tag == "annotation"
