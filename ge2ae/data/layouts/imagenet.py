"""ImageNet-1k where it is more than class folders: a flat val/ with the devkit or Kaggle's CSV."""

import io
import re
import tarfile
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.matlab import read_variables
from ge2ae.data.labels.tabular import read_columns
from ge2ae.data.labels.text import decode_text
from ge2ae.data.listing import candidate_roots, file_in, list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import index_classes, read_splits
from ge2ae.utils.errors import DataError, format_list

DEVKIT = "ILSVRC2012_devkit_t12"
GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
KAGGLE_LABELS = "LOC_val_solution.csv"


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read ImageNet with a flat val/, or in Kaggle's folders. Plain class folders are left to their layout."""
    folder = candidate_roots(root, ["Data/CLS-LOC", "ILSVRC/Data/CLS-LOC"])[-1]
    train, val = (subfolder(folder, [name, f"ILSVRC2012_img_{name}"]) for name in ("train", "val"))
    if val is None or (folder / "meta" / "val.txt").is_file():
        return None
    is_flat = (val / "ILSVRC2012_val_00000001.JPEG").is_file()
    if not is_flat and folder == root:
        return None
    if train and not _synset_folders(train):
        raise DataError(f"{train} has no class folders. Unpack each n*.tar in it into a folder of that name.")

    def samples(split: Path) -> list[Sample]:
        if split == val and is_flat:
            pairs = _flat_labels(val, root)
        else:
            pairs = [(path, synset.name) for synset in _synset_folders(split) for path in list_images(synset)]
        return [{"img_path": path, "gt_label": synset} for path, synset in pairs]

    found = {"train": train, "val": val} if train else {"val": val}
    # Such as ImageNet-R, whose folders have the same synsets.
    others = (each for each in subfolders(folder) if each.name in options.named_splits and each not in found.values())
    splits = read_splits(found | {each.name: each for each in others}, options, samples, may_join=True)
    return Dataset(root, index_classes(*splits, root), *splits, label_files=_label_files(root) if is_flat else ())


def _label_files(root: Path) -> tuple[Path, ...]:
    if (kaggle := file_in(root, KAGGLE_LABELS)).is_file():
        return (kaggle,)
    unpacked = (root / DEVKIT / "data" / name for name in ("meta.mat", GROUND_TRUTH))
    return tuple(unpacked) if (root / DEVKIT).is_dir() else (root / f"{DEVKIT}.tar.gz",)


def _synset_folders(split: Path) -> list[Path]:
    return [folder for folder in subfolders(split) if re.fullmatch(r"n\d{8}", folder.name)]


def _flat_labels(val: Path, root: Path) -> list[tuple[str, str]]:
    """Pair each image of a flat val/ with its synset."""
    try:
        synset_of = _kaggle_labels(root) or _devkit_labels(root)
    except (OSError, KeyError, ValueError, IndexError, tarfile.TarError) as error:
        raise DataError(
            f"The images in {val} need their labels: put {DEVKIT}.tar.gz or {KAGGLE_LABELS} in {root} ({error})."
        ) from error
    paths = list_images(val)
    unlisted = [path for path in paths if Path(path).stem not in synset_of]
    if unlisted:
        problem = f"The labels have none of ImageNet's validation images by these names: {format_list(unlisted, 2)}."
        raise DataError(f"{problem} Move the images away, or download the labels again.")
    return [(path, synset_of[Path(path).stem]) for path in paths]


def _kaggle_labels(root: Path) -> dict[str, str] | None:
    candidates = (file_in(folder, KAGGLE_LABELS) for folder in (root, *root.parents[:3]))
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return None
    columns = read_columns(path, "ImageId", "PredictionString")
    return {image: boxes.split()[0] for image, boxes in columns}


def _devkit_labels(root: Path) -> dict[str, str]:
    """Return the synset of each validation image. The devkit numbers the classes in an order of its own, from 1."""

    def member(name: str) -> bytes:
        if (root / DEVKIT).is_dir():
            return (root / DEVKIT / "data" / name).read_bytes()
        with tarfile.open(root / f"{DEVKIT}.tar.gz") as archive:
            return (archive.extractfile(f"{DEVKIT}/data/{name}") or io.BytesIO()).read()

    (synsets,) = read_variables(root / DEVKIT / "data/meta.mat", "synsets", content=member("meta.mat"))
    synset_numbered = {int(row["ILSVRC2012_ID"]): row["WNID"] for row in synsets}
    numbers = decode_text(member(GROUND_TRUTH), GROUND_TRUTH).split()
    return {f"ILSVRC2012_val_{index:08}": synset_numbered[int(number)] for index, number in enumerate(numbers, 1)}


LAYOUT = Layout("classes", f"ImageNet: train/ and a flat val/ with {DEVKIT}.tar.gz, or Kaggle's ILSVRC/", read)
