"""Pascal VOC's segmentation (Everingham et al., 2010), and the exports that copy its folders."""

import re
from dataclasses import replace
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.images import read_mask_colours
from ge2ae.data.labels import voc
from ge2ae.data.labels.mask_pairs import pair_with_masks
from ge2ae.data.labels.palette import ColourTable, Entry, table_in
from ge2ae.data.labels.segmentation import segmentation_dataset
from ge2ae.data.labels.text import read_class_names
from ge2ae.data.listing import ImageFinder, list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError, UnreadableImage

#: The official masks come first. SBD's, in `SegmentationClassAug`, cover more images.
MASK_FOLDERS = ("segmentationclass", "segmentationclasspng", "segmentationclassaug")
OUTLINE_COLOUR = 0xE0E0C0


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read VOC's segmentation by its lists, or a LabelMe export, which has none."""

    def mask_folders(year: Path) -> list[Path]:
        found = (folder for folder in subfolders(year) if folder.name.lower() in MASK_FOLDERS)
        return [folder for folder in found if options.allows_labels_from(folder, root)]

    if not voc.has_year_with(root, mask_folders):
        return None
    image_finder = ImageFinder()
    mask_finder = ImageFinder()
    files: list[Path] = []

    def read_lists(lists: list[Path]) -> list[Sample]:
        files.extend(lists)
        lines = voc.read_lists(lists)
        folders = {year: (voc.image_folder(year), mask_folders(year)) for year in {line.year for line in lines}}
        samples: list[Sample] = []
        for year, name, list_file in lines:
            images, masks = folders[year]
            pair = voc.IMAGE_AND_MASK.fullmatch(name)
            if pair:
                image = image_finder.find(pair[1], list_file, [year, images])
                mask = mask_finder.find(pair[2], list_file, masks if options.labels_from else [year])
            else:
                image = image_finder.find(name, list_file, [images])
                mask_name = Path(name).with_name(f"{Path(image).stem}.png")
                mask = mask_finder.find(str(mask_name), list_file, masks)
            samples.append({"img_path": image, "seg_map_path": mask})
        return samples

    lists = voc.image_sets(root, voc.SEGMENTATION, options)
    if lists:
        splits = read_splits(lists, options, read_lists)
    elif subfolder(root, [voc.IMAGES]) and mask_folders(root):
        candidates = mask_folders(root)
        folder = next(filter(list_images, candidates), candidates[0])  # Older LabelMe fills the first with .npy files.
        splits = read_splits({"all": pair_with_masks(voc.image_folder(root), folder)}, options, list)
    else:
        raise DataError(f"{root} has no lists in ImageSets/{voc.SEGMENTATION}/. Add train.txt and val.txt.")
    table = _default_table(root, [sample for split in splits for sample in split.samples[:3]])
    dataset = segmentation_dataset(root, splits, options, table)
    if table and table.path:
        files.append(table.path)
    return replace(dataset, notes=(*dataset.notes, *image_finder.notes()), label_files=(*files, *dataset.label_files))


def _default_table(root: Path, samples: list[Sample]) -> ColourTable | None:
    """Return an export's own classes, or VOC's where the files are VOC's."""
    names_file = root / "class_names.txt"
    if names_file.is_file():
        names = [name for name in read_class_names(names_file) if name != "__ignore__"]
        return ColourTable(names_file, _with_voc_colours(names))
    if (root / "labelmap.txt").is_file():
        return table_in(root)
    if not any(map(_is_from_voc, samples)):
        return None
    import ge2ae.compat  # noqa: F401

    from mmseg.datasets import PascalVOCDataset

    return ColourTable(None, _with_voc_colours(PascalVOCDataset.METAINFO["classes"]))


def _is_from_voc(sample: Sample) -> bool:
    """Tell VOC's own images by their names, or by their folder and the outline in their mask.

    The folder alone is no sign, since tutorials put any data in one called VOC2007.
    """
    image = sample["img_path"]
    if re.search(r"/20(0[789]|1[012])_\d{6}\.\w+$", image):
        return True
    if not re.search(r"/VOC20\d\d/[^/]+/[^/]+$", image):
        return False
    try:
        return OUTLINE_COLOUR in read_mask_colours(sample["seg_map_path"])
    except UnreadableImage:  # All masks are read next, and this one is then refused with any others.
        return False


def _with_voc_colours(names: list[str]) -> list[Entry]:
    """Give each class VOC's colour, which deals its number's bits to red, green and blue, from their top bit down."""

    def colour(label: int) -> int:
        return sum((label >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(24))

    return [*((name, colour(label)) for label, name in enumerate(names)), ("void", OUTLINE_COLOUR)]


LAYOUT = Layout(
    "masks",
    "Pascal VOC: JPEGImages/, SegmentationClass/ and ImageSets/Segmentation/",
    read,
    training_images=voc.training_images,
)
