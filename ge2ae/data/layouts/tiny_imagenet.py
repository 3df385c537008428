"""Tiny ImageNet (Le and Yang, 2015), whose validation images have their labels in a list."""

import re
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.text import read_lines
from ge2ae.data.layouts import class_folders
from ge2ae.data.listing import file_in, list_images, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import index_classes, read_splits
from ge2ae.utils.errors import DataError, format_list

FOLDER = "tiny-imagenet-200"
LABELS = "val_annotations.txt"


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the validation images by their list, or as class folders if they have been sorted into those."""
    candidates = (root, root / FOLDER, root / FOLDER / FOLDER)  # Unpacking may add a folder of the archive's name.
    folder = next((each for each in candidates if (each / "train").is_dir() or (each / "val").is_dir()), root)
    labels = file_in(folder / "val", LABELS)
    images = folder / "val" / "images"
    is_listed = labels.is_file() and images.is_dir() and options.allows_labels_from(labels, root)
    scored = list_images(images) if is_listed else []
    if not scored:
        dataset = None if folder == root else class_folders.read(folder, options)
        return replace(dataset, root=root) if dataset else None

    def samples(split: str) -> list[Sample]:
        if split == "val":
            return _labelled(scored, labels)
        synsets = subfolders(folder / split)
        return [{"img_path": path, "gt_label": synset.name} for synset in synsets for path in list_images(synset)]

    splits = read_splits({name: name for name in ("train", "val") if (folder / name).is_dir()}, options, samples)
    return Dataset(root, index_classes(*splits, root), *splits, label_files=(labels,))


def _labelled(images: list[str], path: Path) -> list[Sample]:
    """Label the validation images by the list, which must name exactly those."""
    label_of: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        cells = re.findall(r'[^\s,;"]+', line)
        if cells and (len(cells) < 2 or label_of.setdefault(cells[0], cells[1]) != cells[1]):
            raise DataError(f"Line {number} of {path} does not give its image one class. Unpack {FOLDER}.zip again.")
    unmatched = sorted(label_of.keys() ^ {Path(image).name for image in images})
    if unmatched:
        raise DataError(f"{path} and its images differ in {format_list(unmatched, 3)}. Unpack {FOLDER}.zip again.")
    return [{"img_path": image, "gt_label": label_of[Path(image).name]} for image in images]


LAYOUT = Layout("classes", f"Tiny ImageNet: {FOLDER}/, or its train/ and val/ with {LABELS}", read)
