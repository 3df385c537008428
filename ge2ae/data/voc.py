"""What Pascal VOC's (Everingham et al., 2010) two tasks share: the folders of its years, and their lists of images."""

from collections.abc import Callable
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.listing import IMAGE_FOLDERS, itself_or_inside, list_images, subfolder, subfolders, text_lines
from ge2ae.data.locating import ImageFinder
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import EVAL_NAMES, SPLIT_NAMES, TRAIN_NAMES, choose_split, unlabelled_split
from ge2ae.utils.errors import UserError, some_of

IMAGES, BOTH = "JPEGImages", "trainval"
#: The folders of `ImageSets/`.
DETECTION, SEGMENTATION = "Main", "Segmentation"


def image_sets(root: Path, task: str, options: DataOptions) -> dict[str, list[Path]]:
    """The lists of each split. With several years, a split is named as `VOC2007/test`, and commas join several."""
    years = {folder: lists for folder in _years(root) if (lists := _lists(folder, task))}
    if len(years) < 2:
        found = {path.stem: [path] for paths in years.values() for path in paths}
        if BOTH in found and "train" not in found and not options.train_split:
            found["train"] = found.pop(BOTH)
            if "test" in found and not options.eval_split:
                found.pop("val", None)  # It is part of what is trained on.
        return found
    found = {f"{year.name}/{path.stem}": [path] for year, paths in years.items() for path in paths}
    if not options.train_split:
        usual = some_of((name for name in found if name.rpartition("/")[2] in (*SPLIT_NAMES, BOTH)), 10)
        raise UserError(
            f"{root} holds several years of VOC. Give the folder of one, or name both splits with --data-option "
            f"train_split=NAME,NAME and eval_split=NAME. They are: {usual}."
        )
    for joined in filter(None, (options.train_split, options.eval_split)):
        if set(names := [name.strip() for name in joined.split(",")]) <= found.keys():
            found[joined] = [path for name in names for path in found[name]]
    return found


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Unless a split is named, without the images that either task scores."""
    boxes, masks = (image_sets(root, task, options) for task in (DETECTION, SEGMENTATION))
    lists = masks | boxes
    if not lists and subfolder(root, [IMAGES]) and subfolder(root, ["SegmentationClass"]):
        return Dataset(root, (), unlabelled_split(IMAGES, list_images(image_folder(root))))
    if not lists or not (name := choose_split(lists, "train_split", options.train_split, TRAIN_NAMES)):
        return None
    scored_lists = [path for sets in (boxes, masks) for split in EVAL_NAMES for path in sets.get(split, ())]
    scored, finder = set() if options.train_split else {line for _, line, _ in listed(scored_lists)}, ImageFinder()
    folders = {path: [image_folder(path.parents[2])] for path in lists[name]}
    paths = {finder.find(line, path, folders[path]) for _, line, path in listed(lists[name]) if line not in scored}
    return Dataset(root, (), unlabelled_split(name, paths), label_files=tuple(lists[name]))


def image_folder(year: Path) -> Path:
    return subfolder(year, [IMAGES, *IMAGE_FOLDERS]) or year / IMAGES


def listed(lists: list[Path]) -> list[tuple[Path, str, Path]]:
    """For each line: its year's folder, the image's name, and the list."""
    return [(path.parents[2], line, path) for path in lists for line in text_lines(path) if line]


def has_year_with(root: Path, test: Callable[[Path], object]) -> bool:
    return any(map(test, _years(root)))


def _years(root: Path) -> list[Path]:
    if subfolder(root, ["ImageSets", IMAGES]):
        return [root]
    return [folder for folder in subfolders(itself_or_inside(root, ["VOCdevkit"])[-1]) if folder.name.startswith("VOC")]


def _lists(year: Path, task: str) -> list[Path]:
    sets = subfolder(year, ["ImageSets"])
    folder = sets and subfolder(sets, [task])
    return sorted(folder.glob("[!.]*.txt")) if folder else []
