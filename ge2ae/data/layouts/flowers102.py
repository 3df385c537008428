"""Oxford Flowers-102 (Nilsback and Zisserman, 2008), as its site and torchvision lay it out."""

from pathlib import Path

import numpy as np

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.matlab import read_variables
from ge2ae.data.listing import candidate_roots
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits, with_trainval
from ge2ae.utils.errors import DataError

FILES = ("imagelabels.mat", "setid.mat")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the official splits. By default, train and val train together, and test is scored."""
    candidates = candidate_roots(root, ["flowers-102"])
    folder = next((each for each in candidates if any((each / name).is_file() for name in FILES)), None)
    if folder is None or not any(options.allows_labels_from(folder / name, root) for name in FILES):
        return None
    (labels,) = read_variables(folder / "imagelabels.mat", "labels")
    train, val, test = read_variables(folder / "setid.mat", "trnid", "valid", "tstid")
    if not all(_are_from_1_to(np.size(labels), numbers) for numbers in (labels, train, val, test)):
        raise DataError(f"{' and '.join(FILES)} in {folder} do not fit each other. Download them again.")

    def samples(numbers: np.ndarray) -> list[Sample]:  # Images and labels both count from 1.
        return [
            {
                "img_path": str(folder / "jpg" / f"image_{number:05}.jpg"),
                "gt_label": int(labels[number - 1]) - 1,
            }
            for number in sorted(map(int, numbers))
        ]

    splits = {"trainval": np.hstack([train, val]), "train": train, "val": val, "test": test}
    classes = tuple(str(number) for number in range(1, int(labels.max()) + 1))
    files = tuple(folder / name for name in FILES)
    return Dataset(root, classes, *read_splits(splits, with_trainval(options), samples), label_files=files)


def _are_from_1_to(highest: int, numbers: np.ndarray) -> bool:
    return np.ndim(numbers) == 1 and np.size(numbers) > 0 and bool(np.isin(numbers, range(1, highest + 1)).all())


LAYOUT = Layout("classes", "Flowers-102: jpg/, imagelabels.mat and setid.mat", read)
