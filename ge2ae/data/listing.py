"""Finding images, splits and lists in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ge2ae.utils.errors import UserError, some_of
from ge2ae.utils.limits import read_annotations

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir")
MASK_FOLDERS = ("masks", "mask", "annotations", "labels", "label", "ann", "ann_dir")
LABEL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".xml", ".yaml", ".mat", ".xls", ".xlsx", ".parquet")
MARKS_OF_A_RUN = {".lock", "settings.json"}
MARK_OF_PREDICTIONS = ".ge2ae-predictions"


def is_clutter(name: str) -> bool:
    """Hidden files and the leftovers of archivers and NAS indexers, which often look like images, and our output."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "work_dirs")


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:  # Unlike `iterdir`, it tells folders from files without a call for each.
        return sorted(folder / entry.name for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of `names` that `folder` has, in any case."""
    present = {path.name.lower(): path for path in subfolders(folder)}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def images_and_masks(folder: Path) -> tuple[Path, Path] | None:
    images, masks = subfolder(folder, IMAGE_FOLDERS), subfolder(folder, MASK_FOLDERS)
    return (images, masks) if images and masks else None


def itself_or_inside(folder: Path, names: Iterable[str]) -> list[Path]:
    """Where a data set may start: archives and torchvision put it in a folder of its own."""
    return [folder, *(folder / name for name in names if (folder / name).is_dir())]


def list_tables(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".csv", ".tsv") and not is_clutter(path.name)
    ]


def unread_tables(paths: Iterable[Path]) -> tuple[str, ...]:
    names = some_of(path.name for path in paths)
    return (f"Not read, for want of rows under the headers path and label: {names}.",) if names else ()


def list_images(folder: Path) -> list[str]:
    """All images at any depth, in an order that is the same on every machine."""
    listed = walk(str(folder))
    return sorted(
        f"{parent}/{name}" for parent, names in listed for name in names if name.lower().endswith(IMAGE_SUFFIXES)
    )


def walk(
    folder: str, unreadable_too: bool = False, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with the names of its files, without clutter. One that cannot be read may count as one file."""
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    try:
        with os.scandir(folder) as listed:
            is_folder = {entry.name: entry.is_dir() for entry in listed}
    except OSError as error:
        if not unreadable_too:
            raise UserError(f"The folder {folder} cannot be read ({error.strerror}). Mend or move it.") from error
        is_folder = {"unreadable": False}
    if is_folder.keys() >= MARKS_OF_A_RUN or MARK_OF_PREDICTIONS in is_folder:  # Their pictures would change the data.
        return
    yield folder, [name for name, inner in is_folder.items() if not inner and name[0] != "."]
    for name in (name for name, inner in is_folder.items() if inner and not is_clutter(name)):
        yield from walk(f"{folder}/{name}", unreadable_too, ancestors | {real})


def label_files_in(root: Path) -> list[str]:
    """Those at the top and one folder down, for a message about a folder that fits no layout."""
    paths = (path for folder in (root, *subfolders(root)) for path in sorted(folder.iterdir()))
    found = (path for path in paths if path.suffix.lower() in LABEL_SUFFIXES and not is_clutter(path.name))
    return [str(path.relative_to(root)) for path in found]


def text_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_annotations(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error
