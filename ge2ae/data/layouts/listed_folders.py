"""Class folders in `images/`, which lists of paths divide into splits, as in Food-101 and DTD."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.split_lists import listed_images, read_rows
from ge2ae.data.listing import candidate_roots, is_folder
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, index_classes, read_splits, with_trainval

WRAPPERS = ("food-101", "dtd", "dtd/dtd")
#: Where the list of a split may lie. DTD has ten partitions, and published scores are of the first.
FOOD_LISTS = "meta/{}.txt"
DTD_LISTS = "labels/{}1.txt"


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the listed splits. An image's class is its folder."""
    places = ((folder, lists) for folder in candidate_roots(root, WRAPPERS) for lists in (FOOD_LISTS, DTD_LISTS))
    found = next((place for place in places if _lists_class_folders(*place)), None)
    if found is None:
        return None
    folder, lists = found
    files = {name: path for name in SPLIT_NAMES if (path := folder / lists.format(name)).is_file()}
    if not any(options.allows_labels_from(path, root) for path in files.values()):
        return None
    splits = {name: [path] for name, path in files.items()}
    if lists == DTD_LISTS and {"val", "test"} <= splits.keys():
        splits["trainval"] = splits["train"] + splits["val"]
        options = with_trainval(options)
    images = folder / "images"

    def samples(paths: list[Path]) -> list[Sample]:
        rows = [row for path in paths for row in read_rows(path)]
        listed = (Path(path) for path, _ in listed_images(rows, images, folder))
        return [{"img_path": str(path), "gt_label": path.relative_to(images).parts[0]} for path in listed]

    train, evaluation = read_splits(splits, options, samples)
    classes = index_classes(train, evaluation, root)
    return Dataset(root, classes, train, evaluation, label_files=tuple(files.values()))


def _lists_class_folders(folder: Path, lists: str) -> bool:
    """Tell whether the training list begins with a path inside a folder of `images/`, and no label."""
    path = folder / lists.format("train")
    rows = read_rows(path) if path.is_file() and (folder / "images").is_dir() else []
    if not rows or len(rows[0].cells) > 1:
        return False
    name, slash, _ = rows[0].cells[0].replace("\\", "/").partition("/")
    return bool(name and slash) and is_folder(folder / "images" / name)


LAYOUT = Layout("classes", "Food-101 or DTD: images/<class>/, with lists of paths in meta/ or labels/", read)
