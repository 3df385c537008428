"""Pascal VOC's segmentation (Everingham et al., 2010), and the exports that copy its folders."""

import re
from dataclasses import replace
from pathlib import Path

from ge2ae.data import voc
from ge2ae.data.colour_table import ColourTable, table_in
from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.listing import subfolder, subfolders, text_lines
from ge2ae.data.locating import ImageFinder
from ge2ae.data.masks import pair_with_masks
from ge2ae.data.options import DataOptions
from ge2ae.data.segments import segmentation_dataset
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import UserError

#: The official masks come first. SBD's, in `SegmentationClassAug`, cover more images.
MASKS = ("segmentationclass", "segmentationclasspng", "segmentationclassaug")
OUTLINE_COLOUR = 0xE0E0C0


def read(root: Path, options: DataOptions) -> Dataset | None:
    def mask_folders(year: Path) -> list[Path]:
        found = (folder for folder in subfolders(year) if folder.name.lower() in MASKS)
        return [folder for folder in found if options.allows_labels_from(folder, root)]

    if not voc.has_year_with(root, mask_folders):
        return None
    images, masks, files = ImageFinder(), ImageFinder(), list[Path]()

    def samples(lists: list[Path]) -> list[Sample]:
        files.extend(lists)
        folders = {path: ([voc.image_folder(path.parents[2])], mask_folders(path.parents[2])) for path in lists}
        found = []
        for _, name, path in voc.listed(lists):
            image = images.find(name, path, folders[path][0])
            mask = masks.find(str(Path(name).with_name(f"{Path(image).stem}.png")), path, folders[path][1])
            found.append({"img_path": image, "seg_map_path": mask})
        return found

    if lists := voc.image_sets(root, voc.SEGMENTATION, options):
        splits = read_splits(lists, options, samples)
    elif subfolder(root, [voc.IMAGES]) and mask_folders(root):  # As LabelMe exports it.
        splits = read_splits({"all": pair_with_masks(voc.image_folder(root), mask_folders(root)[0])}, options, list)
    else:
        raise UserError(f"{root} has no lists in ImageSets/{voc.SEGMENTATION}/. Add train.txt and val.txt.")
    usual = _usual_table(root, [sample["img_path"] for split in splits for sample in split.samples[:1]])
    dataset = segmentation_dataset(root, splits, options, usual)
    files += [usual.path] if usual and usual.path else []
    return replace(dataset, notes=(*dataset.notes, *images.notes()), label_files=(*files, *dataset.label_files))


def _usual_table(root: Path, images: list[str]) -> ColourTable | None:
    """An export's own classes, or VOC's where a folder or an image has one of its names."""
    if (path := root / "class_names.txt").is_file():
        names = [name for name in text_lines(path) if name and name != "__ignore__"]
        return ColourTable(path, _in_voc_colours(names))
    if (root / "labelmap.txt").is_file():
        return table_in(root)
    if not any(re.search(r"/VOC20\d\d/[^/]+/[^/]+$|/20\d\d_\d{6}\.\w+$", image) for image in images):
        return None
    import ge2ae.compat  # noqa: F401

    from mmseg.datasets import PascalVOCDataset

    return ColourTable(None, _in_voc_colours(PascalVOCDataset.METAINFO["classes"]))


def _in_voc_colours(names: list[str]) -> list[tuple[str, int]]:
    """VOC deals the bits of a class's number out to red, green and blue in turn, from their highest bit down."""

    def colour(label: int) -> int:
        return sum((label >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(24))

    return [*((name, colour(label)) for label, name in enumerate(names)), ("void", OUTLINE_COLOUR)]


LAYOUT = Layout(
    "masks",
    "Pascal VOC: JPEGImages/, SegmentationClass/ and ImageSets/Segmentation/",
    read,
    training_images=voc.training_images,
)
