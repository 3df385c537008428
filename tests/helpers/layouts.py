"""A small dataset in each layout. No two images are equal."""

import json

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.helpers.support import noise, save_distinct, save_image

COUNTS = {"train": 8, "val": 4}
CLASSES = ("oak", "elm")
WIDTH, HEIGHT = 50, 30
COLOURS = {"sky": (70, 130, 180), "traffic light": (0, 0, 0), "road": (128, 64, 128)}


def each_image():
    return ((split, index, index % 2) for split, count in COUNTS.items() for index in range(count))


def class_folders(root):
    return save_distinct(root, *(f"{split}/{CLASSES[label]}/{index}.png" for split, index, label in each_image()))


def tables(root):
    for split, count in COUNTS.items():
        save_distinct(root, *(f"{split}/{index}.png" for index in range(count)))
        rows = (f"{split}/{index}.png,{CLASSES[index % 2]}\n" for index in range(count))
        (root / f"{split}.csv").write_text("path,label\n" + "".join(rows))
    return root


def bare_tables(root):
    for path in tables(root).glob("*.csv"):
        path.write_text(path.read_text().replace(f"{path.stem}/", ""))
    return root


def lists(root):
    (tables(root) / "meta").mkdir()
    for split, count in COUNTS.items():
        (root / f"{split}.csv").unlink()
        (root / f"meta/{split}.txt").write_text("".join(f"{index}.png {index % 2}\n" for index in range(count)))
    return root


def imagenet(root):
    synsets, val = ("n01440764", "n02119789"), [f"ILSVRC2012_val_{number:08}" for number in range(1, 5)]
    save_distinct(root, *(f"train/{synsets[n % 2]}/{n}.JPEG" for n in range(8)), *(f"val/{name}.JPEG" for name in val))
    rows = (f"{name},{synsets[n % 2]} 1 2 3 4\n" for n, name in enumerate(val))
    (root / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(rows))
    return root


def cifar(root):
    (root / "fine_label_names.txt").write_text("\n".join(CLASSES))
    for seed, (split, count) in enumerate((("train", 8), ("test", 4))):
        rows = [[0, index % 2, *noise(10 * seed + index, 32).ravel()] for index in range(count)]
        np.array(rows, np.uint8).tofile(root / f"{split}.bin")
    return root


def flowers(root):
    save_distinct(root, *(f"jpg/image_{number:05}.jpg" for number in range(1, 13)))
    savemat(root / "imagelabels.mat", {"labels": [[1, 2] * 6]})
    savemat(root / "setid.mat", {"trnid": [[1, 2, 3, 4]], "valid": [[5, 6, 7, 8]], "tstid": [[9, 10, 11, 12]]})
    return root


def cars(root):
    rows = [(f"car_ims/{split}{index}.jpg", label + 1, int(split == "val")) for split, index, label in each_image()]
    save_distinct(root, *(name for name, *_ in rows))
    annotations = np.array(rows, dtype=[(name, object) for name in ("relative_im_path", "class", "test")])
    savemat(root / "cars_annos.mat", {"annotations": annotations, "class_names": np.array(CLASSES, dtype=object)})
    return root


def inaturalist(root):
    for split, count in COUNTS.items():
        files = [f"train_val2018/Plantae/{index % 2}/{split}{index}.jpg" for index in range(count)]
        content = {
            "images": [{"id": index, "file_name": name} for index, name in enumerate(files)],
            "annotations": [{"image_id": index, "category_id": index % 2} for index in range(count)],
            "categories": [{"id": label, "name": name} for label, name in enumerate(CLASSES)],
        }
        (save_distinct(root, *files) / f"{split}2018.json").write_text(json.dumps(content))
    return root


def write_coco(path, files, **changes):
    """Each image has one object of each class."""
    shape = {"bbox": [2, 2, 8, 8], "segmentation": [[2, 2, 10, 2, 10, 10]], "area": 32, **changes}
    content = {
        "images": [{"id": index, "file_name": name, "width": 16, "height": 16} for index, name in enumerate(files)],
        "annotations": [{"image_id": n, "category_id": c, **shape} for n in range(len(files)) for c in (1, 2)],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def coco(root, annotations="{}/coco.json"):
    for split, count in COUNTS.items():
        save_distinct(root, *(f"{split}/{index}.png" for index in range(count)))
        write_coco(root / annotations.format(split), [f"{index}.png" for index in range(count)])
    return root


def voc_xml(objects, filename="", size=(16, 16)):
    """Each object is its name and four corners, and perhaps more XML."""
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    listed = "".join(
        f"<object><name>{o[0]}</name>{corners.format(*o[1:5])}{''.join(o[5:])}</object>\n" for o in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{listed}</annotation>\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def voc_lists(root, task):
    for split, count in COUNTS.items():
        save_distinct(root, *(f"JPEGImages/{split}{index}.jpg" for index in range(count)))
        write(root / f"ImageSets/{task}/{split}.txt", "".join(f"{split}{index}\n" for index in range(count)))
    return root


def voc(root):
    for split, index, _ in each_image():
        objects = [(name, 3, 3, 10, 10) for name in CLASSES]
        write(root / f"Annotations/{split}{index}.xml", voc_xml(objects, f"{split}{index}.jpg"))
    return voc_lists(root, "Main")


def yolo(root, images="images/{}", labels="labels/{}"):
    for split, index, _ in each_image():
        save_distinct(root, f"{images.format(split)}/{index}.png")
        write(root / labels.format(split) / f"{index}.txt", "0 0.375 0.375 0.5 0.5\n1 0.375 0.375 0.5 0.5\n")
    write(root / "data.yaml", f"train: {images.format('train')}\nval: {images.format('val')}\nnames: [oak, elm]\n")
    return root


def imagefolder(root):
    for split, count in COUNTS.items():
        save_distinct(root, *(f"{split}/{index}.png" for index in range(count)))
        rows = (f"{index}.png,{CLASSES[index % 2]}\n" for index in range(count))
        write(root / split / "metadata.csv", "file_name,label\n" + "".join(rows))
    return root


def tiny_imagenet(root):
    synsets = ("n01443537", "n01629819")
    save_distinct(root, *(f"train/{synsets[n % 2]}/images/{synsets[n % 2]}_{n}.JPEG" for n in range(8)))
    save_distinct(root, *(f"val/images/val_{n}.JPEG" for n in range(4)))
    write(root / "val/val_annotations.txt", "".join(f"val_{n}.JPEG\t{synsets[n % 2]}\t0\t3\t9\t15\n" for n in range(4)))
    return root


def stripes(*values):
    return np.repeat(np.array(values), -(-16 // len(values)))[None, :16].repeat(16, 0)


def mask_folders(root, images="images/{}/{}.png", masks="masks/{}/{}.png", splits=None):
    for split, index, _ in each_image():
        name = (splits or {}).get(split, split)
        save_distinct(root, images.format(name, index))
        save_image(root / masks.format(name, index), np.roll(stripes(0, 1, 2), index))
    return root


def ade20k(root):
    folders = ("ADEChallengeData2016/images/{}/ADE_{}.jpg", "ADEChallengeData2016/annotations/{}/ADE_{}.png")
    return mask_folders(root, *folders, {"train": "training", "val": "validation"})


def voc_masks(root):
    for split, index, _ in each_image():
        save_image(root / f"SegmentationClass/{split}{index}.png", np.roll(stripes(0, 1, 2), index))
    return voc_lists(root, "Segmentation")


def mask_lists(root):
    for split, index, _ in each_image():
        save_distinct(root, f"images/{split}{index}.jpg")
        save_image(root / f"masks/{split}{index}.png", np.roll(stripes(0, 1, 2), index))
    for split, count in COUNTS.items():
        write(root / f"{split}.txt", "".join(f"{split}{index}\n" for index in range(count)))
    return root


def pets(root):
    """Two breeds of Oxford Pets, with trimaps and no boxes."""
    lines = {"train": "", "val": ""}
    for number, (split, index, label) in enumerate(each_image()):
        name = f"{('Maine_Coon', 'american_bulldog')[label]}_{number}"
        save_distinct(root, f"images/{name}.jpg")
        save_image(root / f"annotations/trimaps/{name}.png", np.roll(stripes(2, 3, 1), index))
        lines[split] += f"{name} {2 - label} {1 + label} 1\n"
    write(root / "annotations/trainval.txt", lines["train"])
    write(root / "annotations/test.txt", lines["val"])
    return root


def cityscapes(root, values=(7, 26, 3)):
    for split, index, _ in each_image():
        save_distinct(root, f"leftImg8bit/{split}/ulm/ulm_{index:06}_leftImg8bit.png")
        save_image(root / f"gtFine/{split}/ulm/ulm_{index:06}_gtFine_labelIds.png", np.roll(stripes(*values), index))
    return root


def with_images(root, folder="{}"):
    for seed, split in enumerate(("train", "val")):
        save_image(root / folder.format(split) / "a.png", noise(seed, WIDTH)[:HEIGHT])
        yield split


def save_blank(root, *names):
    for name in names:
        save_image(root / name)
    return root


def mask_set(root, values, images="images/{}", masks="masks/{}"):
    for split in ("train", "val"):
        save_image(root / images.format(split) / "a.jpg", np.zeros((1, len(values), 3)))
        save_image(root / masks.format(split) / "a.png", [values])
    return root


def coco_split(root, split, categories, **changes):
    annotation = {"image_id": 0, "category_id": 0, "bbox": [1, 1, 4, 5], "segmentation": [[1, 1, 5, 1, 5, 6]]}
    content = {
        "images": [{"id": 0, "file_name": "sub\\a.png", "width": 8, "height": 8}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(categories)],
        "annotations": [{**annotation, **changes}],
    }
    save_image(root / split / "sub/a.png")
    (root / split / "_annotations.coco.json").write_text(json.dumps(content), encoding="utf-8-sig")


def save_with_palette(folder, palette, values=(0, 1, 2)):
    for path in folder.rglob("*.png"):
        mask = Image.fromarray(stripes(*values).astype(np.uint8))
        mask.putpalette(np.ravel(palette).tolist())
        mask.save(path)


def colour_masks(root, colours=None):
    table = np.array(list((colours or COLOURS).values()))
    mask_folders(root)
    for split, index, _ in each_image():
        save_image(root / f"masks/{split}/{index}.png", table[stripes(*range(len(table)))])
    return root


def colour_lines(pattern, header=""):
    return header + "".join(pattern.format(*rgb, name=name, n=n) for n, (name, rgb) in enumerate(COLOURS.items()))


def matlab_struct(**columns):
    rows = list(zip(*columns.values(), strict=True))
    return np.array(rows, dtype=[(name, object) for name in columns])


#: The kind of labels, and what writes the set.
LAYOUTS = {
    "class folders": ("classes", class_folders),
    "tables": ("classes", tables),
    "tables of bare names": ("classes", bare_tables),
    "lists": ("classes", lists),
    "imagenet": ("classes", imagenet),
    "cifar": ("classes", cifar),
    "flowers": ("classes", flowers),
    "cars": ("classes", cars),
    "inaturalist": ("classes", inaturalist),
    "imagefolder": ("classes", imagefolder),
    "tiny imagenet": ("classes", tiny_imagenet),
    "voc": ("boxes", voc),
    "yolo": ("boxes", yolo),
    "voc masks": ("masks", voc_masks),
    "cityscapes": ("masks", cityscapes),
    "coco": ("instances", coco),
    "official coco": ("instances", lambda root: coco(root, "annotations/instances_{}.json")),
    "mask folders": ("masks", mask_folders),
    "mask folders in splits": ("masks", lambda root: mask_folders(root, "{}/imgs/{}.png", "{}/masks/{}_mask.png")),
    "camvid": ("masks", lambda root: mask_folders(root, "{}/{}.png", "{}annot/{}.png")),
    "ade20k": ("masks", ade20k),
    "pets": ("classes", pets),
    "pets' trimaps": ("masks", pets),
}
