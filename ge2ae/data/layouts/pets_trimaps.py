"""Oxford-IIIT Pets for segmentation, by its trimaps."""

from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.mask_pairs import pair_with_masks
from ge2ae.data.labels.pets import LOOKS_LIKE, find_pets, training_images
from ge2ae.data.labels.segmentation import segmentation_dataset
from ge2ae.data.labels.split_lists import Row
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the official splits. Each of a trimap's three values is a class."""
    pets = find_pets(root, options)
    if pets is None:
        return None
    trimaps = pets.annotations / "trimaps"
    if not trimaps.is_dir() or not options.allows_labels_from(trimaps, root):
        return None

    def samples(rows: list[Row]) -> list[Sample]:
        return pair_with_masks(pets.images, trimaps, listed=pets.image_paths(rows))

    dataset = segmentation_dataset(root, read_splits(pets.splits, pets.options, samples), options)
    note = "In Oxford Pets' trimaps, 1 is the pet, 2 the background, and 3 the border between them."
    return replace(dataset, notes=(*dataset.notes, note), label_files=(*dataset.label_files, *pets.lists, trimaps))


LAYOUT = Layout("masks", f"{LOOKS_LIKE}, and trimaps/", read, training_images=training_images)
