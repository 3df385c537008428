"""Oxford-IIIT Pets for detection: the heads of cats and dogs, which most images of `trainval` have a box for."""

from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout
from ge2ae.data.labels.pets import LOOKS_LIKE, find_pets, training_images
from ge2ae.data.labels.split_lists import TRAINVAL
from ge2ae.data.labels.voc import LooseFiles
from ge2ae.data.layouts import voc_boxes
from ge2ae.data.options import DataOptions


class _HeadFiles(LooseFiles):
    """XML files whose images lie in one known folder, since each trimap has an image's name too."""

    def __init__(self, root: Path, options: DataOptions, images: Path) -> None:
        super().__init__(root, options)
        self.images = images

    def image_of(self, path: Path) -> Path | None:
        image = self.images / f"{path.stem}.jpg"
        return image if image.is_file() else None

    def images_beside(self, images: list[str], is_only_split: bool) -> list[str]:
        """Return none, since the lists say which images a split has."""
        return []


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the listed images that have an XML file. The others show a head too, so they are no background."""
    pets = find_pets(root, options)
    if pets is None:
        return None
    folder = pets.annotations / "xmls"
    if "all" in pets.splits or not options.allows_labels_from(folder, root):
        return None  # With no splits to keep, these are XML files like any others.
    splits = {}
    notes = []
    for name, rows in pets.splits.items():
        files = [path for row in rows if (path := folder / f"{row.cells[0]}.xml").is_file()]
        if not files or (name != TRAINVAL and 2 * len(files) <= len(rows)):
            notes.append(f"The split {name!r} is not used, since {len(rows) - len(files)} of its images have no box.")
            continue
        splits[name] = files
        if len(files) < len(rows):
            notes.append(f"{len(rows) - len(files)} images of the split {name!r} have no box, and are left out.")
    if not splits:
        return None
    dataset = voc_boxes.read_files(splits, _HeadFiles(root, options, pets.images), pets.options)
    return replace(dataset, notes=(*notes, *dataset.notes), label_files=(*pets.lists, *dataset.label_files))


LAYOUT = Layout("boxes", f"{LOOKS_LIKE}, and xmls/", read, training_images=training_images)
