"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): the Python version, which torchvision keeps too, or the binary one."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.text import read_class_names
from ge2ae.data.listing import candidate_roots, file_in
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError

PIXEL_BYTES = 3 * 32 * 32
CIFAR_10 = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
CIFAR_100 = {"train": ["train"], "test": ["test"]}
#: By the file of class names: the batches of each split, and their suffix.
VERSIONS = {
    "batches.meta": (CIFAR_10, ""),
    "meta": (CIFAR_100, ""),
    "batches.meta.txt": (CIFAR_10, ".bin"),
    "fine_label_names.txt": (CIFAR_100, ".bin"),
}
FOLDERS = ("cifar-10-batches-py", "cifar-100-python", "cifar-10-batches-bin", "cifar-100-binary")


class _ArraysOnly(pickle.Unpickler):
    """Unpickles NumPy arrays and plain values, as the official batches hold them, and refuses any other global."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("ndarray", "dtype", "_reconstruct"):
            return np.zeros(1).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)
        if (module, name) == ("_codecs", "encode"):  # How Python 3 pickles bytes for Python 2.
            return str.encode
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a CIFAR batch")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the CIFAR batches in `root` or in its usual subfolder, or return `None` if there are none."""
    paths = (file_in(folder, name) for folder in candidate_roots(root, FOLDERS) for name in VERSIONS)
    found = list(filter(Path.is_file, paths))
    if not found:
        return None
    if len({VERSIONS[path.name.lower()][0] is CIFAR_10 for path in found}) > 1:
        raise DataError(f"{root} holds both CIFAR-10 and CIFAR-100. Give the folder of one, such as {found[0].parent}.")
    names_file = found[0]
    splits, suffix = VERSIONS[names_file.name.lower()]
    label_bytes = 1 if splits is CIFAR_10 else 2
    if not options.allows_labels_from(names_file, root):
        return None

    def samples(batches: list[str]) -> list[Sample]:
        paths = [names_file.with_name(batch + suffix) for batch in batches]
        return [sample for path in paths for sample in _batch(path, label_bytes)]

    try:
        if suffix:
            classes = read_class_names(names_file)
        else:
            meta = _unpickled(names_file)
            classes = meta.get("label_names") or meta["fine_label_names"]
        train, evaluation = read_splits(splits, options, samples)
        return Dataset(root, tuple(classes), train, evaluation, label_files=(names_file,))
    except (OSError, EOFError, ValueError, KeyError, pickle.UnpicklingError) as error:
        raise DataError(
            f"The CIFAR files in {names_file.parent} are not whole ({error}). Unpack them again."
        ) from error


def _batch(path: Path, label_bytes: int) -> list[Sample]:
    if path.suffix == ".bin":  # Each row is its labels, the fine one last, and then its pixels.
        rows = np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, label_bytes + PIXEL_BYTES)
        labels = rows[:, label_bytes - 1].tolist()
        pixels = rows[:, label_bytes:]
    else:
        batch = _unpickled(path)
        labels = batch.get("labels") or batch["fine_labels"]
        pixels = batch["data"]
    images = np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    return [
        {"img_path": str(path), "rgb": rgb, "array_index": index, "gt_label": label}
        for index, (rgb, label) in enumerate(zip(images, labels, strict=True))
    ]


def _unpickled(path: Path) -> dict[str, Any]:
    return _ArraysOnly(io.BytesIO(path.read_bytes()), encoding="latin1").load()


LAYOUT = Layout("classes", "CIFAR: cifar-10-batches-py/ or cifar-100-python/, or their binary versions", read)
