"""mmpretrain's lists, as it keeps ImageNet: `meta/<split>.txt` has a path and a class number on each line."""

import re
from pathlib import Path
from unicodedata import normalize

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.labels.text import read_class_names, read_lines
from ge2ae.data.listing import ImageLister, file_in, is_file, is_image_name, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES, check_labels_follow_folders, folders_of_split, read_splits
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.limits import MAX_CLASSES

LINE = re.compile(r"""(?P<quote>"?)(?P<path>.*?\S)(?P=quote)(\s*[,;]\s*|\s+)"?(?P<label>\d{1,18})(\.0)?"?[,;]?""")
SYNSET = re.compile(r"n\d{8}")
NAMES_FILES = ("classes.txt", "synsets.txt")
NAMES_HINT = "Name the classes in the order of their numbers, in meta/classes.txt or with --data-option classes=A,B."


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read a list for each split. Without a training list, class folders in `train/` serve."""
    meta = root / "meta"
    lists = {name: file_in(meta, f"{name}.txt") for name in (*SPLIT_NAMES, *sorted(options.named_splits))}
    sources = {name: path for name, path in lists.items() if path.is_file() and options.allows_labels_from(path, root)}
    if not sources:
        return None
    if not sources.keys() & TRAIN_NAMES and (root / "train").is_dir():
        sources["train"] = root / "train"
    withheld = [name for name in sources if _is_withheld(name, sources, options)]
    sources = {name: path for name, path in sources.items() if name not in withheld}
    names_file = next(filter(Path.is_file, (file_in(meta, name) for name in NAMES_FILES)), None)
    names = options.classes or _class_names(names_file, root)
    lister = ImageLister(options)

    def read_split(source: Path) -> list[Sample]:
        return _folder_samples(source, lister) if source.is_dir() else _listed_samples(source, root)

    train, evaluation = read_splits(sources, options, read_split)
    files = [sources[split.name] for split in (train, evaluation) if split.name in sources]
    notes = (*lister.notes(), *(f"The split {name!r} has no labels, and is not used." for name in withheld))
    if files[0].is_dir():
        class_folders = files.pop(0)
        notes += _number_folders(train, evaluation, names, class_folders)
    elif not options.labels_from:
        check_labels_follow_folders(train, evaluation, files, root)
    if names_file:
        files.append(names_file)
    classes = _checked_classes(train, evaluation, names, root, options)
    return Dataset(root, classes, train, evaluation, notes=notes, label_files=tuple(files))


def _is_withheld(name: str, sources: dict[str, Path], options: DataOptions) -> bool:
    """Tell a test list that has only paths, or -1 for each label."""
    if name in TRAIN_NAMES or options.eval_split or options.train_split == name or len(sources) == 1:
        return False
    lines = list(filter(None, read_lines(sources[name])))
    return bool(lines) and all(is_image_name(line) or line.split()[-1] == "-1" for line in lines)


def _checked_classes(
    train: Split, evaluation: Split, names: tuple[str, ...], root: Path, options: DataOptions
) -> tuple[str, ...]:
    """Return `names`, or else the numbers as names, once the labels of both splits are known to fit."""
    train_labels = {sample["gt_label"] for sample in train.samples}
    scored_labels = {sample["gt_label"] for sample in evaluation.samples}
    highest = max(train_labels | scored_labels, default=0)
    if highest >= MAX_CLASSES:
        raise DataError(f"The lists in {root / 'meta'} use class {highest}. Number the classes from 0, with no gaps.")
    classes = names or tuple(map(str, range(highest + 1)))
    if highest >= len(classes):
        problem = f"The lists in {root / 'meta'} use class {highest}, and only {len(classes)} are named."
        raise DataError(f"{problem} Name every number from 0, even one that is not used.")
    unseen = sorted(scored_labels - train_labels)
    if unseen and train_labels and train.is_fitted and not options.labels_from:
        raise DataError(
            f"The split {evaluation.name!r} of {root} has classes with no training images: {format_list(unseen)}. "
            "Number the classes alike in both splits. If they are right, add --data-option labels_from=meta."
        )
    return classes


def _folder_samples(split: Path, lister: ImageLister) -> list[Sample]:
    """Label each image with its folder's name, which `_number_folders` later replaces."""
    return [{"img_path": path, "gt_label": folder.name} for folder in subfolders(split) for path in lister.list(folder)]


def _listed_samples(path: Path, root: Path) -> list[Sample]:
    """Read a list. All of its paths start at the folder that holds its first image."""
    samples: list[Sample] = []
    folder = None
    for number, line in enumerate(read_lines(path), 1):
        if not line:
            continue
        match = LINE.fullmatch(line)
        if not match:
            raise DataError(f"Line {number} of {path} is {line!r}. Write a path, a space and a class number.")
        name = match["path"].replace("\\", "/")
        if folder is None:
            candidates = (*folders_of_split(root, path.stem), root)
            folder = next((each for each in candidates if is_file(each / name)), root / path.stem)
        is_plain = name[0] != "/" and "./" not in name and "//" not in name
        image = f"{folder}/{name}" if is_plain else str(folder / name)  # `Path` takes seconds for a million.
        samples.append({"img_path": image, "gt_label": int(match["label"])})
    return samples


def _number_folders(train: Split, evaluation: Split, names: tuple[str, ...], parent: Path) -> tuple[str, ...]:
    """Replace each class folder's name by the number that the list means by it, and return notes."""
    folders = [folder.name for folder in subfolders(parent)]
    listed = [sample for sample in evaluation.samples if isinstance(sample["gt_label"], int)]
    listed_labels = {sample["gt_label"] for sample in listed}
    listed_pairs = {(sample["img_path"].rsplit("/", 2)[-2], sample["gt_label"]) for sample in listed}
    label_of_listed_folder = dict(listed_pairs)
    number_of_spelling = {_spelling(name): number for number, name in enumerate(names)}
    are_numbers = all(name.isdecimal() for name in folders)
    notes: tuple[str, ...] = ()
    if set(folders) <= set(names):
        numbers = {name: number for number, name in enumerate(names)}
    elif len({number_of_spelling.get(_spelling(name), -1) for name in folders} - {-1}) == len(folders):
        numbers = {name: number_of_spelling[_spelling(name)] for name in folders}
    elif set(folders) <= label_of_listed_folder.keys() and len(listed_pairs) == len(label_of_listed_folder):
        numbers = label_of_listed_folder
    elif are_numbers and listed_labels <= set(map(int, folders)):
        numbers = {name: int(name) for name in folders}
    elif are_numbers and folders != sorted(folders, key=int):
        problem = f"The folders in {parent} are numbered {format_list(folders)}, and its list is not."
        raise DataError(f"{problem} {NAMES_HINT}")
    elif max(listed_labels, default=0) >= len(folders):
        problem = f"{parent} has {len(folders)} class folders, and its list uses class {max(listed_labels)}."
        raise DataError(f"{problem} Number the classes from 0. {NAMES_HINT}")
    else:  # As mmpretrain does.
        numbers = {name: number for number, name in enumerate(folders)}
        notes = (f"The folders in {parent.name}/ are taken to be the classes 0, 1, … in sorted order. {NAMES_HINT}",)
    named = {(name, names.index(name)) for name in folders if names.count(name) == 1 and not are_numbers}
    for name, label in sorted(listed_pairs | named):
        if name in folders and numbers[name] != label:
            problem = f"{parent / name} would be class {numbers[name]}, and the files in meta/ have it as {label}."
            raise DataError(f"{problem} {NAMES_HINT}")
    for sample in (*train.samples, *evaluation.samples):
        sample["gt_label"] = numbers.get(sample["gt_label"], sample["gt_label"])
    return notes


def _spelling(name: str) -> str:
    """Return what a class's name and its folder's have in common, as `Great Dane` and `great_dane` do."""
    return normalize_header(normalize("NFC", name))


def _class_names(names_file: Path | None, root: Path) -> tuple[str, ...]:
    """Return the names in `names_file`, or else the folders of `train/` if they are ImageNet's synsets."""
    if names_file:  # A synset goes by its id, without its description.
        return tuple(re.sub(r"^(n\d{8})\s.*", r"\1", line) for line in read_class_names(names_file))
    folders = tuple(folder.name for folder in subfolders(root / "train")) if (root / "train").is_dir() else ()
    return folders if all(map(SYNSET.fullmatch, folders)) else ()


LAYOUT = Layout("classes", "meta/train.txt and meta/val.txt, with a path and a class number on each line", read)
