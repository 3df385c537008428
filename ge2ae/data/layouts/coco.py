"""COCO JSON with any categories: the official folders, or one JSON file inside each split's folder."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import is_clutter, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES, bare_name, read_splits
from ge2ae.errors import UserError


def read(root: Path, options: DataOptions) -> Dataset | None:
    files = _annotation_files(root)
    if not files:
        return None
    categories: list[dict[Any, str]] = []

    def read_file(path: Path) -> list[Sample]:
        try:
            content = json.loads(path.read_bytes())
            categories.append({category["id"]: str(category["name"]) for category in content["categories"]})
            return _samples(content, _labels(categories[-1], categories[0]), path, root)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is not valid COCO instance JSON ({error!r}). Export it again.") from error

    train, evaluation = read_splits(files, options, read_file)
    usable = [_trainable(sample) for sample in train.samples]
    usable = [sample for sample in usable if any(not instance["ignore_flag"] for instance in sample["instances"])]
    dropped = len(train.samples) - len(usable)
    notes = (f"{dropped} training images without a usable object are left out.",) if dropped else ()
    classes = tuple(name for _, name in sorted(categories[0].items()))
    return Dataset(root, classes, replace(train, samples=usable), evaluation, notes=notes)


def _annotation_files(root: Path) -> dict[str, Path]:
    inside = {f.name: _json_files(f) for f in subfolders(root) if f.name.lower() != "annotations"}
    found = {name: paths[0] for name, paths in inside.items() if len(paths) == 1}
    beside = _json_files(root / "annotations") or _json_files(root)
    if not beside or any(bare_name(name) in TRAIN_NAMES for name in found):
        return found
    beside = [path for path in beside if path.name.startswith("instances")] or beside
    found = {path.stem.removeprefix("instances_"): path for path in beside}
    if any((root / name).is_dir() for name in found):  # The annotations of training images that were not fetched.
        return {
            name: path for name, path in found.items() if bare_name(name) not in TRAIN_NAMES or (root / name).is_dir()
        }
    return found


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if not is_clutter(path.name))


def _labels(categories: dict[Any, str], training_categories: dict[Any, str]) -> dict[Any, int]:
    """Classes follow the training ids in order. Splits exported apart may number them differently."""
    by_id = {category: label for label, category in enumerate(sorted(training_categories))}
    by_name = {name: by_id[category] for category, name in training_categories.items()}
    return {
        category: by_id[category] if training_categories.get(category) == name else by_name[name]
        for category, name in categories.items()
        if name in by_name
    }


def _samples(content: dict[str, Any], labels: dict[Any, int], path: Path, root: Path) -> list[Sample]:
    names = [image["file_name"].replace("\\", "/") for image in content["images"]]
    folder = _image_folder(path, root, names[0]) if names else root
    samples: dict[Any, Sample] = {}
    for image, name in zip(content["images"], names, strict=True):
        size = {"height": int(image["height"]), "width": int(image["width"])}
        samples[image["id"]] = {
            "img_path": str(folder / name),
            "img_id": image["id"],
            **size,
            "instances": [],
        }
    if len(samples) != len(names):
        raise UserError(f"{path} gives the same id to several images. Give each its own.")
    for annotation in content["annotations"]:
        where = f"Annotation {annotation.get('id')} in {path}"
        if annotation["image_id"] not in samples:
            raise UserError(f"{where} belongs to image {annotation['image_id']}, which is not listed. Add it.")
        if annotation["category_id"] not in labels:
            raise UserError(f"{where} has category {annotation['category_id']}, which training lacks. Add it.")
        sample = samples[annotation["image_id"]]
        if not (mask := _outlines(annotation.get("segmentation"))):
            if annotation.get("segmentation"):
                mask = [[0.0] * 6]  # Outlines of under three points enclose nothing.
            else:
                raise UserError(f"{where} has no segmentation, and Mask R-CNN needs one. Export the masks too.")
        left, top, width, height = map(float, annotation["bbox"])
        area = annotation.get("area")
        sample["instances"].append(
            {
                "bbox": [left, top, left + width, top + height],
                "bbox_label": labels[annotation["category_id"]],
                "mask": mask,
                "area": width * height if area is None else area,
                "ignore_flag": int(bool(annotation.get("iscrowd"))),
            }
        )
    return list(samples.values())


def _outlines(segmentation: Any) -> Any:
    """RLE as it is, or those polygons that have three points."""
    if isinstance(segmentation, list):
        return [polygon for polygon in segmentation if len(polygon) >= 6 and len(polygon) % 2 == 0]
    return segmentation


def _image_folder(path: Path, root: Path, first_image: str) -> Path:
    split = path.stem.removeprefix("instances_")
    folders = [
        root / split,
        root / "images" / split,
        path.parent,
        path.parent / "images",
        root / "images",
        root,
    ]
    for folder in folders:
        if (folder / first_image).is_file():
            return folder
    raise UserError(f"{path} lists the image {first_image}, which is not there. Put the images in {folders[0]}.")


def _trainable(sample: Sample) -> Sample:
    """Without the objects that mmdet would not train on: under a pixel wide, or outside the image."""

    def is_usable(instance: dict[str, Any]) -> bool:
        left, top, right, bottom = instance["bbox"]
        inside = right > 0 and bottom > 0 and left < sample["width"] and top < sample["height"]
        return inside and min(right - left, bottom - top) >= 1 and instance["area"] > 0

    return {**sample, "instances": list(filter(is_usable, sample["instances"]))}


LAYOUT = Layout(
    "instances",
    "annotations/instances_train2017.json with train2017/ (any split names), or train/<name>.json beside its images",
    read,
)
