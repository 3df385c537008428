"""Hugging Face's `imagefolder`: a `metadata.csv`, `.jsonl` or `.parquet` that labels the images beside it."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.layouts import class_folders, csv_labels
from ge2ae.data.listing import candidate_roots, is_image_name, subfolder, subfolders
from ge2ae.data.options import FOLDERS, DataOptions
from ge2ae.data.shards.index import find_shards
from ge2ae.data.sources.hub_card import Configuration, stored_configuration
from ge2ae.data.sources.hub_selection import SHARD_ENDINGS, are_bare_images
from ge2ae.data.splits import EVAL_NAMES, SPLIT_NAMES, TRAIN_NAMES, index_classes, normalize_split_name, read_splits
from ge2ae.utils.errors import DataError

CSV_NAME = "metadata.csv"
OTHER_NAMES = ("metadata.jsonl", "metadata.parquet")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the metadata file of each split's folder. A `metadata.csv` at the top is left to the CSV layout."""
    if configuration := stored_configuration(root):
        return _read_fetched(root, configuration, options)
    if options.config and not find_shards(root, SHARD_ENDINGS, options):
        raise DataError(f"{root} has no shards among which config could choose. Leave it out, or give hf:ORG/NAME.")
    folders = [folder for parent in candidate_roots(root, ["data"]) for folder in subfolders(parent)]
    chosen = options.named_splits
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


def _read_fetched(root: Path, configuration: Configuration, options: DataOptions) -> Dataset | None:
    """Read loose images from the Hub in the order of `datasets`, unless files other than metadata lie among them."""
    paths = configuration.paths
    others = [root / path for path in paths if not is_image_name(path)]
    metadata = [path for path in others if path.name in (CSV_NAME, *OTHER_NAMES)]
    if len(others) == len(paths) or (others and not metadata):
        return None
    if nested := [path for path in metadata if _split_folder(path, root, configuration) != path.parent]:
        raise DataError(f"{nested[0]} is not at the top of its split. Join the metadata files in a copy of {root}.")
    if metadata and options.labels_from != (FOLDERS,):
        dataset = _with_class_names(csv_labels.read_files(root, metadata, options), configuration, options)
    else:
        dataset = _read_class_folders(root, configuration, options)
    return dataset and _with_checked_counts(dataset, configuration, options)


def _split_folder(path: Path, root: Path, configuration: Configuration) -> Path:
    top = path.relative_to(root).parts[0]
    return root / top if top in configuration.splits else root


def _read_class_folders(root: Path, configuration: Configuration, options: DataOptions) -> Dataset | None:
    def samples_of(files: list[str]) -> list[Sample]:
        images = [root / path for path in files if is_image_name(path)]
        for path in images:
            is_in_class_folder = path.parent.parent == _split_folder(path, root, configuration)
            if not is_in_class_folder or path.parent.name.lower() in class_folders.NON_CLASS_NAMES:
                raise DataError(f"{path} has no label, since it has neither a {CSV_NAME} nor the folder of a class.")
        return [{"img_path": str(path), "gt_label": path.parent.name} for path in images]

    splits = configuration.joined_splits(options)
    withheld = [name for name in splits if are_bare_images(splits[name]) and name.lower() in EVAL_NAMES]
    labelled = {name: files for name, files in splits.items() if options.eval_split or name not in withheld} or splits
    notes = tuple(f"The split {name!r} has no labels, and is not used." for name in splits if name not in labelled)
    train, evaluation = read_splits(labelled, options, samples_of)
    return Dataset(root, index_classes(train, evaluation, root), train, evaluation, notes=notes)


def _with_class_names(dataset: Dataset | None, configuration: Configuration, options: DataOptions) -> Dataset | None:
    """Give the classes the card's names, where the metadata numbers them."""
    names = configuration.class_names.get(options.label_column or "label", [])
    if dataset is None or not all(each.isdecimal() and int(each) < len(names) for each in dataset.classes):
        return dataset
    return replace(dataset, classes=tuple(names[int(each)] for each in dataset.classes))


def _with_checked_counts(dataset: Dataset, configuration: Configuration, options: DataOptions) -> Dataset:
    """Refuse a split with another number of images than the card states, unless the options allow it."""
    files = configuration.joined_splits(options)
    wrong = [
        sentence
        for split in dataset.splits
        if split.name in files and configuration.miscount(split.name, len(split.samples))
        for sentence in configuration.miscount(split.name, sum(map(is_image_name, files[split.name])))
    ]
    if wrong and not options.allow_incomplete:
        raise DataError(
            f"{' '.join(wrong)} Take another revision, or score these, under a caution, with "
            "--data-option allow_incomplete=true."
        )
    return replace(dataset, cautions=(*dataset.cautions, *(f"the data is incomplete. {each}" for each in wrong)))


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
