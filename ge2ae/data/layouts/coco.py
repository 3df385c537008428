"""COCO JSON with any categories: the official folders, or one JSON file inside each split's folder."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.data.coco_file import Annotation, CocoFile, Id, image_names, read_coco_file
from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.images import read_image
from ge2ae.data.listing import is_clutter, subfolders
from ge2ae.data.objects import describe_objects
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import (
    SPLIT_NAMES,
    TRAIN_NAMES,
    bare_name,
    choose_split,
    folders_of_split,
    has_splits,
    read_splits,
    unlabelled_split,
)
from ge2ae.utils.errors import UserError, some_of

#: Stands for outlines of under three points, which enclose nothing.
NO_OUTLINE = [[0.0] * 6]


def read(root: Path, options: DataOptions) -> Dataset | None:
    files = _annotation_files(root, options)
    if not files:
        return None
    categories: list[dict[Id, str]] = []
    used: list[Path] = []

    def read_file(paths: list[Path]) -> list[Sample]:
        used.append(path := _the_one(paths, root))
        content = read_coco_file(path)
        ordered = sorted(content.categories, key=lambda category: (isinstance(category.id, str), category.id))
        categories.append({category.id: str(category.name).strip() for category in ordered})
        if len(categories[-1]) != len(ordered):
            raise UserError(f"{path} gives the same id to several categories. Give each its own.")
        return _samples(content, _labels(categories[-1], categories[0]), path, root)

    train, evaluation = read_splits(files, options, read_file)
    classes = tuple(categories[0].values())
    notes = describe_objects(train, evaluation, classes, root)
    train, left_out = _trainable(train)
    return Dataset(root, classes, train, evaluation, notes=(*notes, *left_out), label_files=tuple(used))


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    files = _annotation_files(root, options)
    if not has_splits(files, options) or not (
        name := choose_split(files, "train_split", options.train_split, TRAIN_NAMES)
    ):
        return None
    names = image_names(path := _the_one(files[name], root))
    if not names:
        return None
    return Dataset(root, (), unlabelled_split(name, set(_image_files(names, path, root))), label_files=(path,))


def _annotation_files(root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """By split, each file that may be its annotations."""

    def json_files(folder: Path) -> list[Path]:
        return [path for path in _json_files(folder) if options.allows_labels_from(path, root)]

    inside = {f.name: paths for f in subfolders(root) if f.name.lower() != "annotations" and (paths := json_files(f))}
    beside = json_files(root / "annotations") or json_files(root)
    beside = [path for path in beside if path.name.startswith("instances")] or beside
    found = {path.stem.removeprefix("instances_"): [path] for path in beside}
    if not found or any(bare_name(name) in TRAIN_NAMES for name in inside):
        found = {name: paths for name, paths in found.items() if bare_name(name) in SPLIT_NAMES}
    else:
        inside = {name: paths for name, paths in inside.items() if bare_name(name) in SPLIT_NAMES}
        if any((root / name).is_dir() for name in found):  # The annotations of training images that were not fetched.
            found = {
                n: f for n, f in found.items() if bare_name(n) not in TRAIN_NAMES or folders_of_split(root, n, True)
            }
    return {name: inside.get(name, []) + found.get(name, []) for name in inside | found}


def _the_one(paths: list[Path], root: Path) -> Path:
    if len(paths) > 1 and len(paths := [path for path in paths if image_names(path)] or paths[:1]) > 1:
        raise UserError(
            f"One split of {root} has several annotation files: {some_of(path.relative_to(root) for path in paths)}. "
            "Remove all but one, or name those to read with --data-option labels_from=FILE,FILE."
        )
    return paths[0]


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if not is_clutter(path.name))


def _labels(categories: dict[Id, str], training_categories: dict[Id, str]) -> dict[Id, int]:
    """Classes follow the training ids in order. Splits exported apart may number them differently."""
    by_id = {category: label for label, category in enumerate(training_categories)}
    by_name = {name: by_id[category] for category, name in training_categories.items()}
    return {
        category: by_id[category] if training_categories.get(category) == name else by_name[name]
        for category, name in categories.items()
        if name in by_name
    }


def _samples(content: CocoFile, labels: dict[Id, int], path: Path, root: Path) -> list[Sample]:
    names = [image.file_name for image in content.images]
    samples: dict[Id, Sample] = {}
    numbered = all(isinstance(image.id, int) for image in content.images)  # pycocotools sorts the ids.
    for place, (image, file) in enumerate(zip(content.images, _image_files(names, path, root), strict=True)):
        size = (image.width, image.height) if image.width and image.height else read_image(file).size
        identity = {"img_path": file, "img_id": image.id if numbered else place}
        samples[image.id] = {**identity, "height": size[1], "width": size[0], "instances": []}
    if len(samples) != len(names):
        raise UserError(f"{path} gives the same id to several images. Give each its own.")

    for annotation in content.annotations:
        where = f"Annotation {annotation.id} in {path}"
        if annotation.image_id not in samples:
            raise UserError(f"{where} belongs to image {annotation.image_id!r}, which is not listed. Add it.")
        if annotation.category_id not in labels:
            name = next((each.name for each in content.categories if each.id == annotation.category_id), "unlisted")
            raise UserError(f"{where} has category {annotation.category_id!r} ({name}), which training lacks. Add it.")
        sample, (left, top, width, height) = samples[annotation.image_id], annotation.bbox
        sample["instances"].append(
            {
                "bbox": [left, top, left + width, top + height],
                "bbox_label": labels[annotation.category_id],
                "mask": _mask(annotation, [sample["height"], sample["width"]], where),
                "area": width * height if annotation.area is None or annotation.area < 0 else annotation.area,
                "ignore_flag": int(bool(annotation.iscrowd)),
            }
        )
    return list(samples.values())


def _mask(annotation: Annotation, size: list[int], where: str) -> Any:
    """RLE as it is, or those polygons that have three points."""
    if not (given := annotation.segmentation):
        raise UserError(f"{where} has no segmentation, and Mask R-CNN needs one. Export the masks too.")
    if isinstance(given, list):
        return [polygon for polygon in given if len(polygon) >= 6 and len(polygon) % 2 == 0] or NO_OUTLINE
    if list(given.size) != size or (isinstance(given.counts, list) and sum(given.counts) != size[0] * size[1]):
        raise UserError(f"{where} has RLE that does not cover its image of {size[1]}×{size[0]}. Export it again.")
    return {"size": size, "counts": given.counts}


def _image_files(names: list[str], path: Path, root: Path) -> list[str]:
    """Label Studio gives each image's path on its server, and exports them all into images/."""
    names = [name.replace("\\", "/") for name in names]
    split, bare = path.stem.removeprefix("instances_"), [name.rpartition("/")[2] for name in names]
    own = [root / split, root / "images" / split, *folders_of_split(root, split, True)]
    folders = [*own, path.parent, path.parent / "images", root / "images", root]
    for relative in [names, bare] if len(set(bare)) == len(set(names)) else [names]:
        for folder in folders:
            if not relative or os.path.isfile(folder / relative[0]):  # noqa: PTH113 (`Path` raises on a long name)
                return [str(folder / name) for name in relative]
    raise UserError(f"{path} lists the image {names[0]}, which is not there. Put the images in {folders[0]}.")


def _trainable(train: Split) -> tuple[Split, tuple[str, ...]]:
    """Without the objects that mmdet would not train on, and without the images that then have none."""
    kept, trimmed = [], []
    for sample in train.samples:
        objects = [instance for instance in sample["instances"] if _is_usable(instance, sample)]
        trimmed += [sample["img_path"]] * (len(sample["instances"]) - len(objects))
        if any(not instance["ignore_flag"] for instance in objects):
            kept.append({**sample, "instances": objects})
    notes = []
    if trimmed:
        where = some_of(dict.fromkeys(trimmed), 3)
        notes.append(f"{len(trimmed)} training objects under a pixel wide or off their image are left out, in {where}.")
    if dropped := len(train.samples) - len(kept):
        notes.append(f"{dropped} training images without a usable object are left out.")
    return replace(train, samples=kept), tuple(notes)


def _is_usable(instance: dict[str, Any], sample: Sample) -> bool:
    left, top, right, bottom = instance["bbox"]
    inside = right > 0 and bottom > 0 and left < sample["width"] and top < sample["height"]
    return inside and min(right - left, bottom - top) >= 1


LAYOUT = Layout(
    "instances",
    "annotations/instances_train2017.json with train2017/ (any split names), or train/<name>.json beside its images",
    read,
    training_images=training_images,
)
