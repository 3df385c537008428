"""Finds the mask of each image."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ge2ae.data.dataset import Sample
from ge2ae.data.listing import ImageLister, list_images
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import DataError, format_list

#: What a mask's name may have after its image's.
MASK_ENDINGS = ("_mask", "_label", "_L", "_seg", "_gt", "_segmentation")


def pair_with_masks(
    images: Path, masks: Path, lister: ImageLister | None = None, listed: Iterable[str] | None = None
) -> list[Sample]:
    """Give each image of one folder the mask of its name in another, which may be the same folder.

    With `listed`, only those of the folder's images are paired, in that order.
    """
    lister = lister or ImageLister(DataOptions())
    stem_of = {path: _relative_stem(path, images) for path in lister.list(images)}
    masks_named = defaultdict(list)
    for path in list_images(masks):
        if path not in stem_of:
            masks_named[_relative_stem(path, masks)].append(path)
    image_stems = set(stem_of.values())
    image_of: dict[str, str] = {}
    for path in stem_of if listed is None else listed:
        stem = _relative_stem(path, images)
        # `eye_L.png` is the mask of the image of that name, if there is one, and not a second mask of `eye.png`.
        names = [stem, *(stem + ending for ending in MASK_ENDINGS if stem + ending not in image_stems)]
        found = [mask for name in names for mask in masks_named.get(name, ())]
        if not found:
            removed = "the image" if listed is None else "it from its list"
            raise DataError(f"The image {path} has no mask. Add {masks / stem}.png, or remove {removed}.")
        if len(found) > 1:
            raise DataError(f"The image {path} has several masks: {format_list(found)}. Keep one.")
        other = image_of.setdefault(found[0], path)
        if other != path:
            raise DataError(f"The images {other} and {path} share the mask {found[0]}. Keep one.")
    return [{"img_path": path, "seg_map_path": mask} for mask, path in image_of.items()]


def has_any_mask(images: Iterable[str], masks: Iterable[Path]) -> bool:
    """Tell whether any of some images has a mask of its name in one of the folders."""
    stems = {Path(path).stem for folder in masks for path in list_images(folder)}
    return any(Path(image).stem + ending in stems for image in images for ending in ("", *MASK_ENDINGS))


def _relative_stem(path: str, folder: Path) -> str:
    return os.path.splitext(os.path.relpath(path, folder))[0]  # noqa: PTH122 (keeps the subfolders)
