"""Small datasets of tables, written from templates, and what is read from them."""

from pathlib import Path

from ge2ae.data.factory import read_dataset
from tests.helpers.layouts import write
from tests.helpers.support import save_distinct

COUNT = 12
#: What a template may name of image `n`. `dx` is its class, and neither `site` nor `sex` follows it.
FIELDS = {
    "dx": lambda n: ("nv", "mel")[n % 2],
    "nv": lambda n: 1 - n % 2,
    "mel": lambda n: n % 2,
    "site": lambda n: ("berlin", "graz")[n // 2 % 2],
    "part": lambda n: n // 2 % 2 + 1,
    "sex": lambda n: "fm"[n // 3 % 2],
    "patient": lambda n: 100 + n % 6,
    "split": lambda n: ("train", "test")[n >= 8],
}


def fill(template, n):
    return template.format(n=n, **{name: field(n) for name, field in FIELDS.items()})


def write_set(root, image, tables):
    """`tables` has each file's header, its row, and perhaps the numbers of its images."""
    save_distinct(root, *(fill(image, n) for n in range(COUNT)))
    for name, (header, row, *numbers) in tables.items():
        rows = dict.fromkeys(fill(row, n) for n in (numbers[0] if numbers else range(COUNT)))
        write(root / name, "".join(f"{line}\n" for line in (header, *rows) if line))
    return root


def classes_read(root, options=None):
    """The class of each image, by the number in its name."""
    dataset = read_dataset("classes", root, options)
    return {_number(sample): dataset.classes[sample["gt_label"]] for sample in dataset.samples}


def scored_numbers(root, options=None):
    return sorted(map(_number, read_dataset("classes", root, options).eval.samples))


def classes_by(template, numbers=range(COUNT)):
    return {n: fill(template, n) for n in numbers}


def _number(sample):
    return int("".join(filter(str.isdigit, Path(sample["img_path"]).stem)))


def write_rows(root, header, rows, name="labels.csv", first=0):
    """Write a table whose rows are the given cells after the names of their images, and those images."""
    delimiter = ";" if ";" in header else ","
    images = [f"im{n:02}.png" for n in range(first, first + len(rows))]
    save_distinct(root, *(f"images/{image}" for image in images))
    lines = [header, *(f"{image}{delimiter}{row}" for image, row in zip(images, rows, strict=True))]
    write(root / name, "".join(f"{line}\n" for line in lines if line))
    return root


def label_sets(root, options=None):
    """The names of each image's labels, in the order of the tables."""
    dataset = read_dataset("multi-label", root, options)
    return [[dataset.classes[label] for label in sample["gt_label"]] for sample in (dataset.whole or dataset).samples]


def targets(root, options=None):
    dataset = read_dataset("numbers", root, options)
    return [sample["target"] for sample in (dataset.whole or dataset).samples]
