"""Food-101 and DTD as they are published, against torchvision's readers."""

import json

import pytest
from torchvision.datasets import DTD, Food101

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.layouts import write
from tests.helpers.readings import labels_by_path, split_sizes
from tests.helpers.support import save_distinct

CLASSES = ("apple_pie", "baklava", "ramen")


def by_path(*references):
    pairs = ((each, pair) for each in references for pair in zip(each._image_files, each._labels, strict=True))
    return {str(path): each.classes[label] for each, (path, label) in pairs}


def food(root):
    for split, numbers in (("train", range(4)), ("test", range(4, 6))):
        stems = {name: [f"{name}/{label}0{number}" for number in numbers] for label, name in enumerate(CLASSES, 1)}
        listed = [stem for each in stems.values() for stem in each]
        save_distinct(root / "images", *(f"{stem}.jpg" for stem in listed))
        write(root / f"meta/{split}.txt", "\n".join(listed) + "\n")
        write(root / f"meta/{split}.json", json.dumps(stems))
    write(root / "meta/classes.txt", "\n".join(CLASSES))
    return root


def test_food_101(tmp_path):
    food(tmp_path / "food-101")
    for root in (tmp_path, tmp_path / "food-101"):
        dataset = read_dataset("classes", root)
        assert labels_by_path(dataset, "train") == by_path(Food101(tmp_path, "train"))
        assert labels_by_path(dataset, "eval") == by_path(Food101(tmp_path, "test"))
        assert split_sizes(root, "none") == [12]


def test_a_listed_image_must_be_there(tmp_path):
    (food(tmp_path) / "images/ramen/305.jpg").unlink()
    with pytest.raises(DataError, match="lists ramen/305, which is not in"):
        read_dataset("classes", tmp_path)


def test_dtd_trains_on_train_and_val_of_its_first_partition(tmp_path):
    folder = tmp_path / "dtd/dtd"
    for partition in (1, 2):
        for offset, split in enumerate(("train", "val", "test"), partition):
            listed = [f"{name}/{name}_{offset % 3}{number}.jpg" for name in CLASSES for number in range(2)]
            save_distinct(folder / "images", *listed)
            write(folder / f"labels/{split}{partition}.txt", "\n".join(listed) + "\n")
    train, val, test = (DTD(tmp_path, split) for split in ("train", "val", "test"))
    for options, trained, scored in (({}, [train, val], test), ({"eval_split": "val"}, [train], val)):
        dataset = read_dataset("classes", tmp_path, options)
        assert labels_by_path(dataset, "train") == by_path(*trained)
        assert labels_by_path(dataset, "eval") == by_path(scored)
