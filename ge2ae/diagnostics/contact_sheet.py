"""A sheet of samples with their labels, on which a misread label shows at a glance."""

import math
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.drawing import Drawing
from ge2ae.data.images import sample_rgb
from ge2ae.data.labels.masks import read_labels
from ge2ae.data.options import PAD
from ge2ae.data.pipeline.resize import resize_image
from ge2ae.data.splits import evenly_spaced
from ge2ae.diagnostics.dataset import Fault, check_sample
from ge2ae.utils.ownership import check_may_replace
from ge2ae.utils.storage import atomic_path

COLUMNS = 4
SAMPLES_PER_SPLIT = 8
#: The side of a sample's tile, and the gap between tiles, in pixels.
TILE = 360
GAP = 6
#: Written into the PNG, so that a later check knows that it may replace the file.
SOFTWARE = "ge2ae check"
#: A sample with any other fault cannot be drawn, and leaves its tile empty.
DRAWABLE_FAULTS = (Fault.BOX, Fault.POLYGON, Fault.BLANK)


def check_may_write(path: Path) -> None:
    """Refuse to overwrite a file that is no earlier contact sheet."""
    check_may_replace([path], path, f"Software\0{SOFTWARE}", writer="check", cure="Give another --out.")


def draw_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Write a PNG of evenly spaced samples with their labels, those of the training split first."""
    splits = filter(None, (dataset.train, dataset.eval))
    samples = [sample for split in splits for sample in evenly_spaced(split.samples, SAMPLES_PER_SPLIT)]
    sheet = Image.new("RGB", (COLUMNS * TILE, math.ceil(len(samples) / COLUMNS) * TILE), "white")
    for number, sample in enumerate(dataset.decodable(samples)):
        faults = check_sample(dataset.mask_classes, sample).faults
        if all(fault in DRAWABLE_FAULTS for fault, _ in faults):
            tile = resize_image(_labelled(sample, dataset), TILE - GAP, PAD, (255, 255, 255))
            row, column = divmod(number, COLUMNS)
            sheet.paste(tile, (column * TILE + GAP // 2, row * TILE + GAP // 2))
    info = PngInfo()
    info.add_text("Software", SOFTWARE)
    with atomic_path(path) as partial:
        sheet.save(partial, "PNG", pnginfo=info)


def _labelled(sample: Sample, dataset: Dataset) -> Image.Image:
    drawing = Drawing(sample_rgb(sample), dataset.classes)
    if objects := sample.get("instances"):
        drawing.true_objects(objects, (sample["height"], sample["width"]))
    elif "seg_map_path" in sample:
        drawing.segments(read_labels(sample, dataset.mask_classes))
    elif dataset.kind.image_label == "number":
        drawing.lines([f"{sample['target']:g}"])
    elif dataset.kind.image_label == "classes":
        drawing.lines([dataset.classes[label] for label in sample["gt_label"]] or ["(no label)"])
    elif dataset.classes and "gt_label" in sample:
        drawing.caption(sample["gt_label"])
    return drawing.image
