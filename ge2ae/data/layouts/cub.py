"""Caltech-UCSD Birds-200-2011 (Wah et al., 2011), whose lists give an image's path, class and split by its id."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.text import read_lines
from ge2ae.data.listing import candidate_roots
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import index_classes, read_splits
from ge2ae.utils.errors import DataError

FILES = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")
SPLIT_FLAGS = {"train": "1", "test": "0"}


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the official splits."""
    candidates = candidate_roots(root, ["CUB_200_2011"])
    folder = next((each for each in candidates if all((each / name).is_file() for name in FILES)), None)
    if folder is None or not any(options.allows_labels_from(folder / name, root) for name in FILES):
        return None
    files = tuple(folder / name for name in FILES)
    paths, labels, flags, names = map(_by_id, files)
    are_known = set(labels.values()) <= names.keys() and set(flags.values()) <= set(SPLIT_FLAGS.values())
    if not (paths.keys() == labels.keys() == flags.keys() and are_known):
        raise DataError(f"{', '.join(FILES)} in {folder} do not fit each other. Download them again.")

    def samples(flag: str) -> list[Sample]:
        ids = [each for each in paths if flags[each] == flag]
        return [{"img_path": str(folder / "images" / paths[each]), "gt_label": names[labels[each]]} for each in ids]

    train, evaluation = read_splits(SPLIT_FLAGS, options, samples)
    return Dataset(root, index_classes(train, evaluation, root), train, evaluation, label_files=files)


def _by_id(path: Path) -> dict[str, str]:
    rows = (line.split(maxsplit=1) for line in read_lines(path) if line)
    return {first: "".join(rest) for first, *rest in rows}


LAYOUT = Layout("classes", f"CUB-200-2011: images/, with {', '.join(FILES)}", read)
