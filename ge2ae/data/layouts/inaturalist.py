"""iNaturalist 2018 and 2019 (Van Horn et al.). Training and validation images share folders; JSON files split them."""

import json
from pathlib import Path, PurePosixPath

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.text import read_text
from ge2ae.data.listing import file_in
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError, format_list

YEARS = ("2018", "2019")
SUPERCATEGORIES = ("Aves", "Birds", "Plantae", "Plants")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the one year that `root` holds."""
    image_folders = {year: folder for year in YEARS if (folder := _image_folder(root, year))}
    if not image_folders:
        return None
    years = [year for year in image_folders if _json_file(root, f"train{year}.json")] or list(image_folders)
    if len(years) > 1:
        example = image_folders["2018"]
        raise DataError(f"{root} holds iNaturalist 2018 and 2019. Give the folder of one, such as {example}.")
    (year,) = years
    files = {}
    for split in ("train", "val"):
        path = _json_file(root, f"{split}{year}.json")
        if path is None:
            raise DataError(f"{root} has no {split}{year}.json. Download it from github.com/visipedia/inat_comp.")
        files[split] = path
    categories: dict[int, str] = {}

    def read_split(path: Path) -> list[Sample]:
        try:
            return _samples(path, image_folders[year], categories)
        except (ValueError, KeyError, TypeError, StopIteration, RecursionError) as error:
            raise DataError(f"{path} is damaged ({error!r}). Download it again.") from error

    train, evaluation = read_splits(files, options, read_split)
    classes = tuple(name for _, name in sorted(categories.items()))
    return Dataset(root, classes, train, evaluation, label_files=tuple(files.values()))


def _samples(path: Path, images: Path, categories: dict[int, str]) -> list[Sample]:
    """Read one split's file. The first fills `categories` with the names by id, and the second must agree."""
    content = json.loads(read_text(path))
    own = {category["id"]: str(category["name"]) for category in content["categories"]}
    differing = [name for category, name in own.items() if categories.get(category) != name]
    if categories and differing:
        raise DataError(f"{path} numbers {format_list(differing)} unlike the training file. Download both again.")
    categories.update(own)

    label_of_category = {category: label for label, category in enumerate(sorted(categories))}
    label_of_image: dict[int, int] = {}
    for annotation in content["annotations"]:
        label = label_of_category[annotation["category_id"]]
        if label_of_image.setdefault(annotation["image_id"], label) != label:
            raise DataError(f"{path} gives an image two different labels. Download it again.")

    # Names are train_val<year>/<supercategory>/<id>/<file>. Some copies lack the supercategory.
    names = {image["id"]: PurePosixPath(image["file_name"]).parts for image in content["images"]}
    first_name = next(iter(names.values()))
    depth = 3 if images.joinpath(*first_name[-3:]).is_file() else 2
    return [
        {"img_path": str(images.joinpath(*parts[-depth:])), "gt_label": label_of_image[image_id]}
        for image_id, parts in names.items()
    ]


def _image_folder(root: Path, year: str) -> Path | None:
    """Return a year's official folder, or torchvision's, whose name is the bare year and alone would be no sign."""
    for folder in (root / f"train_val{year}", root / year, root):
        if not folder.is_dir() or folder.name not in (f"train_val{year}", year):
            continue
        is_known = _json_file(root, f"train{year}.json") or any((folder / name).is_dir() for name in SUPERCATEGORIES)
        if folder.name != year or is_known:
            return folder
    return None


def _json_file(root: Path, name: str) -> Path | None:
    candidates = (file_in(folder, name) for folder in (root, root / "annotations", root.parent))
    return next(filter(Path.is_file, candidates), None)


LAYOUT = Layout("classes", "iNaturalist: train_val2018/, train2018.json and val2018.json, or the same for 2019", read)
