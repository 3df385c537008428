"""Chooses the images for a task that fits nothing: the scored split or else all, and any gallery."""

import re
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from ge2ae.data.dataset import Dataset
from ge2ae.data.labels.text import read_text
from ge2ae.data.listing import list_tables, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import held_out_placeholder
from ge2ae.data.splitting import drop_duplicate_rows
from ge2ae.data.types import Split
from ge2ae.utils.errors import DataError

QUERY = "query"
GALLERY = "gallery"
#: A whole cell of a table with one of the two names.
ROLE_CELL = re.compile(rf'(?im)(?:^|[,;\t|])[ "]*({QUERY}|{GALLERY})[ "\r]*(?=[,;\t|]|$)')


class UnfittedOptions(DataOptions):
    """The options as the layouts get them for a task that fits nothing."""

    fits_nothing = True


def options_for_layouts(root: Path, options: DataOptions) -> DataOptions:
    """Mark the options, and name the splits `gallery` and `query` if the data has both and the user chose no others."""
    values = asdict(options)
    wants_gallery = options.train_split in (None, GALLERY)
    wants_query = QUERY in (options.eval_split or QUERY).lower()
    names = _split_names(root) if wants_gallery and wants_query else {}
    if GALLERY in names and (QUERY in names or options.eval_split):
        values |= {"train_split": names[GALLERY], "eval_split": options.eval_split or names[QUERY]}
    return UnfittedOptions(**values)


def has_gallery(dataset: Dataset, named: str | None) -> bool:
    """Tell whether the training split is a gallery: it is called so, or the user has `named` it as `train_split`."""
    is_apart = dataset.eval and dataset.whole is None and dataset.eval.name != dataset.train.name
    return bool(is_apart and dataset.train.samples and (named or dataset.train.name.lower() == GALLERY))


def with_all_images_scored(dataset: Dataset) -> Dataset:
    """Score the only split of a dataset as a whole. It keeps the fingerprint and the groups that other tasks find."""
    images = drop_duplicate_rows(dataset.train)
    whole = replace(dataset, train=images, eval=held_out_placeholder(images))
    scored = Split(images.name, images.samples, groups=whole.groups_of(images))
    return replace(dataset, train=Split("train", []), eval=scored, whole=whole)


def _split_names(root: Path) -> dict[str, str]:
    """Return what may name a split, by its lower case: the folders, the tables, and the two names in their cells."""
    tables = list_tables(root)
    names = {path.stem.lower(): path.stem.lower() for path in tables}
    for path in tables:
        with suppress(DataError):  # The layout that reads the table says what is wrong with it.
            names |= {cell.lower(): cell.lower() for cell in ROLE_CELL.findall(read_text(path))}
    return names | {folder.name.lower(): folder.name for folder in subfolders(root)}
