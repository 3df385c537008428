"""Hugging Face's `imagefolder`: a `metadata.csv`, `.jsonl` or `.parquet` that labels the images beside it."""

from collections import defaultdict
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout
from ge2ae.data.layouts import class_folders, csv_labels
from ge2ae.data.listing import candidate_roots, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES, normalize_split_name
from ge2ae.utils.errors import DataError

CSV_NAME = "metadata.csv"
OTHER_NAMES = ("metadata.jsonl", "metadata.parquet")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the metadata file of each split's folder. A `metadata.csv` at the top is left to the CSV layout."""
    folders = [folder for parent in candidate_roots(root, ["data"]) for folder in subfolders(parent)]
    chosen = (options.train_split, options.eval_split)
    splits = [folder for folder in folders if normalize_split_name(folder.name) in SPLIT_NAMES or folder.name in chosen]
    files = [root / name for name in OTHER_NAMES]
    files += (folder / name for folder in splits for name in (CSV_NAME, *OTHER_NAMES))
    dataset = csv_labels.read_files(root, [path for path in files if path.is_file()], options)
    if dataset is None or options.labels_from:
        return dataset
    by_folders = class_folders.read_if_plausible(root, options)
    if by_folders and _images_by_class(dataset) == _images_by_class(by_folders):
        return None  # The class folders say the same, and their layout reads them.
    train = subfolder(splits[0].parent, TRAIN_NAMES) if splits else None
    if train and not dataset.train.samples:
        raise DataError(f"{train} has no {CSV_NAME} of file_name and label, as {dataset.label_files[0]} is. Add one.")
    return dataset


def _images_by_class(dataset: Dataset) -> list[set[frozenset[str]]]:
    """Return the images of each class in each split, whatever the classes are called."""
    splits = []
    for split in dataset.splits:
        images = defaultdict(set)
        for sample in split.samples:
            images[sample["gt_label"]].add(sample["img_path"])
        splits.append(set(map(frozenset, images.values())))
    return splits


LAYOUT = Layout(
    "classes",
    "imagefolder: train/ and test/, each with a metadata.csv, .jsonl or .parquet of file_name and label",
    read,
    training_images=lambda root, options: None,  # The folders alone tell the splits.
)
