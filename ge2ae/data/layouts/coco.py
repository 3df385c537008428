"""COCO JSON with any categories: the official folders, or one JSON file inside each split's folder."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.boxes import check_objects, instances_of
from ge2ae.data.labels.coco import CocoFile, Id, image_names, is_other_json, read_coco_file
from ge2ae.data.labels.coco_objects import EMPTY_POLYGON, XYWH, box_format_of, instance_of
from ge2ae.data.labels.image_sizes import labelled_size
from ge2ae.data.labels.object_classes import class_name
from ge2ae.data.listing import ImageFinder, is_ignored, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import (
    SPLIT_NAMES,
    TRAIN_NAMES,
    choose_split,
    folders_of_split,
    has_splits,
    normalize_split_name,
    read_splits,
    unlabelled_split,
)
from ge2ae.utils.errors import DataError, format_list


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read one instance file for each split. The first that is read, the training split's, gives the classes."""
    files = _annotation_files(root, options)
    if all(is_other_json(path) for paths in files.values() for path in paths):
        return None
    categories: list[dict[Id, str]] = []
    classes: list[str] = []
    label_files: list[Path] = []
    notes: list[str] = []
    formats: list[str] = []
    are_official: list[bool] = []

    def read_split(candidates: list[Path]) -> list[Sample]:
        path = _choose_file(candidates, root)
        label_files.append(path)
        content = read_coco_file(path)
        categories.append(_category_names(content, path))
        formats.append(options.box_format or box_format_of(content, path))
        are_official.append(content.is_official)
        if formats[-1] != XYWH and not options.box_format:
            notes.append(f"The boxes in {path} are {formats[-1]}, as their polygons, areas or modes show.")
        if not classes:
            classes.extend(categories[0].values())
        labels = _labels(content, categories[-1], categories[0], classes)
        finder = _image_finder(path, root)
        samples = _samples(content, path, finder, options)
        _add_objects(samples, content, labels, formats[-1], path)
        notes.extend(finder.notes())
        return list(samples.values())

    train, evaluation = read_splits(files, options, read_split, may_join=True)
    dataset = Dataset(
        root, tuple(classes), train, evaluation, notes=tuple(notes), label_files=tuple(label_files), options=options
    )
    return check_objects(dataset, formats[0], declared_classes=categories[0].values(), is_published=all(are_official))


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the images that the training split's file lists, without reading its annotations."""
    files = _annotation_files(root, options)
    if not has_splits(files, options):
        return None
    split = choose_split(files, "train_split", options.train_split, TRAIN_NAMES)
    if not split:
        return None
    path = _choose_file(files[split], root)
    names = image_names(path)
    if not names:
        return None
    finder = _image_finder(path, root)
    images = {finder.find(name, path) for name in names}
    return Dataset(root, (), unlabelled_split(split, images), label_files=(path,))


def _annotation_files(root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Return for each split the files that may be its annotations: inside its folder, or named for it."""

    def json_files(folder: Path) -> list[Path]:
        paths = sorted(folder.glob("*.json"))
        return [path for path in paths if not is_ignored(path.name) and options.allows_labels_from(path, root)]

    by_folder = {folder.name: json_files(folder) for folder in subfolders(root) if folder.name.lower() != "annotations"}
    by_folder = {name: paths for name, paths in by_folder.items() if paths}
    paths = json_files(root / "annotations") or json_files(root)
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    by_name = {path.stem.removeprefix("instances_"): [path] for path in paths}

    if not by_name or any(map(_is_training_split, by_folder)):
        by_name = _only_splits(by_name, options)
    else:
        by_folder = _only_splits(by_folder, options)
        if any((root / name).is_dir() for name in by_name):  # Drop training splits whose images were not fetched.
            by_name = {
                name: paths
                for name, paths in by_name.items()
                if not _is_training_split(name) or folders_of_split(root, name, same_year=True)
            }
    return {name: by_folder.get(name, []) + by_name.get(name, []) for name in by_folder | by_name}


def _is_training_split(name: str) -> bool:
    return normalize_split_name(name) in TRAIN_NAMES


def _only_splits(files: dict[str, list[Path]], options: DataOptions) -> dict[str, list[Path]]:
    return {name: paths for name, paths in files.items() if has_splits([name], options)}


def _choose_file(candidates: list[Path], root: Path) -> Path:
    """Return the one of a split's JSON files that lists images."""
    if len(candidates) == 1:
        return candidates[0]
    with_images = [path for path in candidates if image_names(path)]
    if len(with_images) > 1:
        raise DataError(
            f"One split of {root} has several annotation files: "
            f"{format_list(path.relative_to(root) for path in with_images)}. "
            "Remove all but one, or name those to read with --data-option labels_from=FILE,FILE."
        )
    return (with_images or candidates)[0]


def _category_names(content: CocoFile, path: Path) -> dict[Id, str]:
    """Return the name of each category, in the order of their ids."""
    ordered = sorted(content.categories, key=lambda category: (isinstance(category.id, str), category.id))
    names = {category.id: str(category.name).strip() for category in ordered}
    if len(names) != len(ordered):
        raise DataError(f"{path} gives the same id to several categories. Give each its own.")
    return names


def _labels(
    content: CocoFile, categories: dict[Id, str], training_categories: dict[Id, str], classes: list[str]
) -> dict[Id, int]:
    """Return the label of each category in use, and add those to `classes` that training lacks.

    Splits that were exported apart may number their categories differently, so the name decides.
    """
    by_id = {category: label for label, category in enumerate(training_categories)}
    # Of equal names the last counts, since Roboflow's first category is a parent without objects.
    by_name = {class_name(name): label for label, name in enumerate(classes)}
    used = {annotation.category_id for annotation in content.annotations}
    labels = {}
    for category, name in categories.items():
        if training_categories.get(category) == name:
            labels[category] = by_id[category]
        elif category in used:
            labels[category] = by_name.setdefault(class_name(name), len(classes))
            if labels[category] == len(classes):
                classes.append(name)
    return labels


def _samples(content: CocoFile, path: Path, finder: ImageFinder, options: DataOptions) -> dict[Id, Sample]:
    samples: dict[Id, Sample] = {}
    are_numbered = all(isinstance(image.id, int) for image in content.images)  # pycocotools sorts the ids.
    for index, image in enumerate(content.images):
        file = finder.find(image.file_name, path)
        width, height = (image.width, image.height) if image.width and image.height else labelled_size(file, options)
        image_id = image.id if are_numbered else index
        samples[image.id] = {"img_path": file, "img_id": image_id, "height": height, "width": width, "instances": []}
    if len(samples) != len(content.images):
        raise DataError(f"{path} gives the same id to several images. Give each its own.")
    return samples


def _add_objects(
    samples: dict[Id, Sample], content: CocoFile, labels: dict[Id, int], box_format: str, path: Path
) -> None:
    for annotation in content.annotations:
        where = f"Annotation {annotation.id} in {path}"
        if annotation.image_id not in samples:
            raise DataError(f"{where} belongs to image {annotation.image_id!r}, which is not listed. Add it.")
        if annotation.category_id not in labels:
            raise DataError(f"{where} has category {annotation.category_id!r}, which is not listed. Add it.")
        sample = samples[annotation.image_id]
        size = (sample["width"], sample["height"])
        sample["instances"].append(instance_of(annotation, labels[annotation.category_id], box_format, size, where))

    instances = instances_of(samples.values())
    if all(instance.get("mask", EMPTY_POLYGON) is EMPTY_POLYGON for instance in instances):  # Placeholders.
        for instance in instances:
            instance.pop("mask", None)


def _image_finder(path: Path, root: Path) -> ImageFinder:
    """Return a finder that looks in the split's own folders first, and last in images/, where Label Studio exports."""
    split = path.stem.removeprefix("instances_")
    own = [root / split, root / "images" / split, *folders_of_split(root, split, same_year=True)]
    if path.parent != root and normalize_split_name(path.parent.name) in SPLIT_NAMES:
        own.insert(0, path.parent)
    return ImageFinder([*own, path.parent, path.parent / "images", root / "images", root])


LAYOUT = Layout(
    "instances",
    "annotations/instances_train2017.json with train2017/ (any split names), or train/<name>.json beside its images",
    read,
    training_images=training_images,
)
