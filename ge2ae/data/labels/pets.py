"""Finds Oxford-IIIT Pets (Parkhi et al., 2012), as its two archives and torchvision lay it out."""

from dataclasses import dataclass, replace
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.split_lists import TRAINVAL, Row, listed_images, read_rows
from ge2ae.data.listing import candidate_roots, subfolder
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import choose_split, unlabelled_split
from ge2ae.utils.errors import DataError

LOOKS_LIKE = "Oxford-IIIT Pets: images/, and annotations/ with trainval.txt and test.txt"
#: The lists of the official splits, and then the one of all images.
LISTS = (TRAINVAL, "test", "list")


@dataclass(frozen=True)
class Pets:
    """A copy of the dataset.

    Attributes:
        images: The folder of images, among which lie some that no list names.
        annotations: The folder of the lists, `trimaps/` and `xmls/`.
        splits: The rows of each split: an image's name, and the numbers of its class, its species and its breed.
        options: The data options, with the training split named.
    """

    images: Path
    annotations: Path
    splits: dict[str, list[Row]]
    options: DataOptions

    @property
    def lists(self) -> tuple[Path, ...]:
        """The files that the splits come from."""
        return tuple(rows[0].path for rows in self.splits.values())

    def image_paths(self, rows: list[Row]) -> list[str]:
        """Return the image of each row."""
        names = [row._replace(cells=row.cells[:1]) for row in rows]
        return [path for path, _ in listed_images(names, self.images, self.images)]


def find_pets(root: Path, options: DataOptions) -> Pets | None:
    """Return the dataset in `root`, which is known by the three numbers after each name in its lists."""
    folder = candidate_roots(root, ["oxford-iiit-pet"])[-1]
    annotations = _folder(folder, "annotations")
    if annotations is None:
        return None
    paths = (annotations / f"{name}.txt" for name in LISTS)
    splits = {path.stem: rows for path in paths if path.is_file() and (rows := read_rows(path))}
    if not any(has_numbers(row) and "_" in row.cells[0] for rows in splits.values() for row in rows):
        return None
    images = _folder(folder, "images")
    if images is None:
        raise DataError(f"{folder} has Oxford Pets' annotations/ and no images/. Unpack images.tar.gz there.")
    everything = splits.pop("list", [])
    if TRAINVAL in splits and not options.train_split:
        options = replace(options, train_split=TRAINVAL)
    return Pets(images, annotations, splits or {"all": everything}, options)


def has_numbers(row: Row) -> bool:
    """Tell whether a row has a name and three numbers."""
    return len(row.cells) == 4 and all(cell.isdecimal() for cell in row.cells[1:])


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the images of the training list, for pre-training."""
    pets = find_pets(root, options)
    name = pets and choose_split(pets.splits, "train_split", pets.options.train_split, ("all",))
    if not pets or not name:
        return None
    rows = pets.splits[name]
    return Dataset(root, (), unlabelled_split(name, pets.image_paths(rows)), label_files=(rows[0].path,))


def _folder(parent: Path, name: str) -> Path | None:
    """Find an archive's folder. It may have been unpacked into another of the same name, as on Kaggle."""
    outer = subfolder(parent, [name])
    return outer and (subfolder(outer, [name]) or outer)
