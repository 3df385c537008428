"""Lists the images of a folder without the masks that lie among them."""

import re
from pathlib import Path

from ge2ae.data.listing import IMAGE_FOLDERS, IMAGE_SUFFIXES, MASK_FOLDERS, walk
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import some_of

#: As in `scan_mask.png` or `scan_mask_1.png` beside `scan.jpg`. `_L` is left out, since it also means "left".
MASK_ENDING = re.compile(r"[-_. ](masks?|labels?|seg|segmentation|gt)([-_ ]?\d+)?(?=\.\w+$)", re.MULTILINE)


class Photographs:
    """It remembers what it has left out, over all the folders of one data set."""

    def __init__(self, options: DataOptions) -> None:
        self.keep_masks, self.masks = options.keep_masks, list[str]()

    def notes(self) -> tuple[str, ...]:
        if not self.masks:
            return ()
        return (
            f"{len(self.masks)} images are named like the masks of others, and are left out: "
            f"{some_of(sorted(self.masks), 2)}. To read them as images, add --data-option keep_masks=true.",
        )

    def list(self, folder: Path) -> list[str]:
        """At any depth, in an order that is the same on every machine."""
        images = {
            parent: [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
            for parent, names in walk(str(folder))
        }
        paths = []
        for parent, names in images.items():
            masks = set() if self.keep_masks else _masks_among(parent, images)
            self.masks += (f"{parent}/{name}" for name in masks)
            paths += [f"{parent}/{name}" for name in names if name not in masks]
        return sorted(paths)


def _masks_among(folder: str, images: dict[str, list[str]]) -> set[str]:
    """Each has the name of an image in the same folder, or for a folder of masks, in the one above or beside it."""
    above, _, own_name = folder.rpartition("/")
    if own_name.lower() in MASK_FOLDERS:
        beside = (f"{above}/{name}" for usual in IMAGE_FOLDERS for name in (usual, usual.title(), usual.upper()))
        originals, suspects = [name for other in (above, *beside) for name in images.get(other, ())], images[folder]
    elif MASK_ENDING.search("\n".join(images[folder]).lower()):  # One search, since a folder may hold a million.
        originals = images[folder]
        suspects = [name for name in originals if MASK_ENDING.search(name.lower())]
    else:
        return set()
    stems = {name.lower().rpartition(".")[0] for name in originals}
    return {name for name in suspects if MASK_ENDING.sub("", name.lower()).rpartition(".")[0] in stems}
