"""Finding images and splits in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ge2ae.errors import some_of

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir")
MASK_FOLDERS = ("masks", "mask", "annotations", "labels", "label", "ann", "ann_dir")
MARKS_OF_A_RUN = {".lock", "settings.json"}


def is_clutter(name: str) -> bool:
    """Hidden files and the leftovers of archivers and NAS indexers, which often look like images, and our output."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "work_dirs")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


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
    return sorted(_walk(str(folder), frozenset()))


def _walk(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as listed:
        entries = {entry.name: entry for entry in listed}
    if entries.keys() >= MARKS_OF_A_RUN:  # Its pictures would change the data under it.
        return
    for entry in (entry for name, entry in entries.items() if not is_clutter(name)):
        if entry.is_dir():
            yield from _walk(entry.path, ancestors | {real})
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield entry.path
