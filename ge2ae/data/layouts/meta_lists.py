"""mmpretrain's lists, as it keeps ImageNet: `meta/<split>.txt` has a path and a class number on each line."""

import re
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import list_images, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES, read_splits
from ge2ae.errors import UserError
from ge2ae.limits import MOST_CLASSES, read_annotations


def read(root: Path, options: DataOptions) -> Dataset | None:
    splits = {name: path for name in SPLIT_NAMES if (path := root / "meta" / f"{name}.txt").is_file()}
    if not splits:
        return None
    if not splits.keys() & TRAIN_NAMES and (root / "train").is_dir():
        splits["train"] = root / "train"
    train, evaluation = read_splits(splits, options, lambda path: _samples(path, root))
    count = 1 + max((sample["gt_label"] for sample in (*train.samples, *evaluation.samples)), default=0)
    if count > MOST_CLASSES:
        raise UserError(f"The lists in {root / 'meta'} use class {count - 1}. Number the classes from 0, with no gaps.")
    classes = options.classes or _class_names(root) or tuple(map(str, range(count)))
    if count > len(classes):
        raise UserError(f"The lists in {root / 'meta'} use class {count - 1}, and only {len(classes)} are named.")
    return Dataset(root, classes, train, evaluation)


def _samples(path: Path, root: Path) -> list[Sample]:
    if path.is_dir():  # With no list, mmpretrain numbers the folders in order.
        return [
            {"img_path": p, "gt_label": i} for i, folder in enumerate(subfolders(path)) for p in list_images(folder)
        ]
    samples, folder = [], None
    for number, line in enumerate(_lines(path), 1):
        if not line:
            continue
        if not (match := re.fullmatch(r"(.*\S)\s+(\d{1,18})", line)):
            raise UserError(f"Line {number} of {path} is {line!r}. Write a path, a space and a class number.")
        name = match[1].replace("\\", "/")
        folder = folder or (root if (root / name).is_file() else root / path.stem)
        samples.append({"img_path": str(folder / name), "gt_label": int(match[2])})
    return samples


def _class_names(root: Path) -> tuple[str, ...]:
    for name in ("classes.txt", "synsets.txt"):
        if (root / "meta" / name).is_file():  # A synset goes by its id, without its description.
            return tuple(re.sub(r"^(n\d{8})\s.*", r"\1", line) for line in _lines(root / "meta" / name) if line)
    folders = tuple(folder.name for folder in subfolders(root / "train")) if (root / "train").is_dir() else ()
    return folders if all(re.fullmatch(r"n\d{8}", name) for name in folders) else ()


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_annotations(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error


LAYOUT = Layout("classes", "meta/train.txt and meta/val.txt, with a path and a class number on each line", read)
