"""Writes one detection dataset in COCO's, YOLO's or VOC's layout."""

import json
import zlib
from pathlib import Path

from PIL import Image

from ge2ae.data.factory import read_dataset
from tests.helpers.layouts import voc_xml, write
from tests.helpers.support import noise

WIDTH, HEIGHT = 80, 40
OAK = ("oak", 10, 4, 30, 16)
ELM = ("elm", 40, 20, 60, 36)
OBJECT_LAYOUTS = ("coco", "yolo", "voc")


def save_photo(path, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    (exif := Image.Exif())[0x112] = orientation
    Image.fromarray(noise(zlib.crc32(f"{path.parent.name}/{path.name}".encode()), WIDTH)[:HEIGHT]).save(path, exif=exif)


def write_objects(root, layout, orientation=1, **splits):
    """Each split is a list of images, and each of those a list of names with edges, or `None` for no annotation."""
    splits = {"train": [[OAK, ELM]] * 6, "val": [[OAK]] * 2} | splits
    splits = {split: images for split, images in splits.items() if images}
    classes = list(dict.fromkeys(each[0] for images in splits.values() for image in images for each in image or ()))
    for split, images in splits.items():
        for number in range(len(images)):
            save_photo(root / split / f"{number}.jpg", orientation)
        {"coco": _write_coco, "yolo": _write_yolo, "voc": _write_voc}[layout](root / split, images, classes)
    if layout == "yolo":
        write(root / "data.yaml", "".join(f"{split}: {split}\n" for split in splits) + f"names: {classes}\n")
    return root


def _write_coco(folder, images, classes):
    size = {"width": WIDTH, "height": HEIGHT}
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg", **size} for number in range(len(images))],
        "categories": [{"id": label, "name": name} for label, name in enumerate(classes)],
        "annotations": [
            {"image_id": number, "category_id": classes.index(name), "bbox": [x, y, right - x, bottom - y]}
            for number, image in enumerate(images)
            for name, x, y, right, bottom in image or ()
        ],
    }
    write(folder / "coco.json", json.dumps(content))


def _write_yolo(folder, images, classes):
    def line(name, left, top, right, bottom):
        shares = (
            (left + right) / 2 / WIDTH,
            (top + bottom) / 2 / HEIGHT,
            (right - left) / WIDTH,
            (bottom - top) / HEIGHT,
        )
        return " ".join(map(str, [classes.index(name), *shares]))

    for number, image in enumerate(images):
        if image is not None:
            write(folder / f"{number}.txt", "\n".join(line(*each) for each in image))


def _write_voc(folder, images, classes):
    """In edges, so it is read with `first_pixel=0`."""
    for number, image in enumerate(images):
        if image is not None:
            write(folder / f"{number}.xml", voc_xml(image, size=(WIDTH, HEIGHT)))


def read_objects(root, labels="boxes", **options):
    return read_dataset(labels, root, {"first_pixel": 0} | options, keep_empty=True)


def objects_by_image(dataset, split="eval"):
    return {
        Path(sample["img_path"]).stem: [
            (dataset.classes[each["bbox_label"]], *each["bbox"]) for each in sample["instances"]
        ]
        for sample in getattr(dataset, split).samples
    }


def edit_annotations(root, **changes):
    for path in root.glob("*/coco.json"):
        content = json.loads(path.read_text())
        write(path, json.dumps(content | {"annotations": [each | changes for each in content["annotations"]]}))
    return root
