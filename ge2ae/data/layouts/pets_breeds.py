"""Oxford-IIIT Pets for classification, into its 37 breeds."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.pets import LOOKS_LIKE, find_pets, has_numbers, training_images
from ge2ae.data.labels.split_lists import Row
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import index_classes, read_splits
from ge2ae.utils.errors import DataError


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the official splits, with the classes named and ordered as torchvision has them."""
    pets = find_pets(root, options)
    if pets is None or not any(options.allows_labels_from(path, root) for path in pets.lists):
        return None
    breed_of: dict[int, str] = {}
    number_of: dict[str, int] = {}

    def class_number(row: Row) -> int:
        if not has_numbers(row):
            raise DataError(f"Line {row.number} of {row.path} is not a name and three numbers. Mend or remove it.")
        number = int(row.cells[1])
        breed = row.cells[0].rpartition("_")[0].replace("_", " ").title()
        if breed_of.setdefault(number, breed) != breed or number_of.setdefault(breed, number) != number:
            raise DataError(
                f"Line {row.number} of {row.path} gives {breed} the class {number}, which other lines contradict. "
                "Give each breed one number."
            )
        return number

    def samples(rows: list[Row]) -> list[Sample]:
        numbers = [class_number(row) for row in rows]
        paths = pets.image_paths(rows)
        return [{"img_path": path, "gt_label": number} for path, number in zip(paths, numbers, strict=True)]

    train, evaluation = read_splits(pets.splits, pets.options, samples)
    classes = tuple(breed_of[int(number)] for number in index_classes(train, evaluation, root))
    return Dataset(root, classes, train, evaluation, label_files=pets.lists)


LAYOUT = Layout("classes", LOOKS_LIKE, read, training_images=training_images)
