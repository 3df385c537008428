"""Lists of scored splits and joined splits, as the options and the layouts read them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ge2ae import UserError
from ge2ae.data import synthetic
from ge2ae.data.audit import unused_files
from ge2ae.data.factory import read_dataset
from ge2ae.data.listed_splits import check_listed_splits, check_same_training
from ge2ae.data.options import options_for, options_of_runs
from tests.helpers.advice import Advice
from tests.helpers.data_folders import names
from tests.helpers.images import aerial
from tests.helpers.support import ge2ae, noise, save_distinct, save_image

COUNTS = {"train": 8, "test": 4, "test_night": 5, "Rain": 6}
LIST = "test,test_night,Rain"
XML = "<annotation><object><name>a</name><bndbox>{}</bndbox></object></annotation>".format(
    "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
)


def listed(labels, root, eval_split=LIST, **options):
    (runs,) = options_of_runs({"eval_split": eval_split, **options})
    return [read_dataset(labels, root, each) for each in runs]


def images(root, pattern):
    """Save the images of all splits, and return the path and the label of each, by split."""
    found = {
        split: [(pattern.format(split=split, n=n, label="ab"[n % 2]), "ab"[n % 2]) for n in range(count)]
        for split, count in COUNTS.items()
    }
    save_distinct(root, *(path for rows in found.values() for path, _ in rows))
    return found


def write(path, lines):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("\n".join(lines))


def class_folders(root):
    images(root, "{split}/{label}/{n}.png")
    return "classes"


def split_column(root):
    found = images(root, "images/{split}{n}.png")
    write(root / "labels.csv", ["path,label,split", *(f"{p},{c},{split}" for split in found for p, c in found[split])])
    return "classes"


def table_of_each(root):
    for split, rows in images(root, "images/{split}{n}.png").items():
        write(root / f"{split}.csv", ["path,label", *map(",".join, rows)])
    return "classes"


def imagefolder(root):
    for split, rows in images(root, "{split}/{n}.png").items():
        write(root / split / "metadata.csv", ["file_name,label", *(f"{p.split('/')[1]},{c}" for p, c in rows)])
    return "classes"


def lists_of_folders(root):
    for split, rows in images(root, "{label}/{split}{n}.png").items():
        write(root / f"{split}.txt", [path for path, _ in rows])
    return "classes"


def meta_lists(root):
    for split, rows in images(root, "{split}/{n}.png").items():
        write(root / "meta" / f"{split}.txt", [f"{p.split('/')[1]} {'ab'.index(c)}" for p, c in rows])
    return "classes"


def coco(root):
    shutil.copytree(synthetic.generate(root.parent, COUNTS)["instances"], root)
    return "instances"


def coco_annotations(root):
    coco(root)
    (root / "annotations").mkdir()
    for split in COUNTS:
        (root / split / "instances.json").rename(root / "annotations" / f"instances_{split}.json")
    return "instances"


def yolo(root):
    for rows in images(root, "images/{split}/{n}.png").values():
        for path, _ in rows:
            write((root / path.replace("images", "labels")).with_suffix(".txt"), ["0 0.5 0.5 0.4 0.4"])
    write(root / "data.yaml", ["names: [a]", *(f"{split}: images/{split}" for split in COUNTS)])
    return "boxes"


def xml_beside_images(root):
    for rows in images(root, "{split}/{split}{n}.png").values():
        for path, _ in rows:
            write((root / path).with_suffix(".xml"), [XML])
    return "boxes"


def mask_folders(root):
    shutil.copytree(synthetic.generate(root.parent, COUNTS)["masks"], root)
    return "masks"


def only_scored_masks_listed(root):
    for split, rows in images(root, "images/{split}{n}.png").items():
        for path, _ in rows:
            save_image(root / path.replace("images", "masks"), np.eye(16))
        if split != "train":
            write(root / f"{split}.txt", [path.split("/")[1] for path, _ in rows])
    return "masks"


LAYOUTS = [
    *(class_folders, split_column, table_of_each, imagefolder, lists_of_folders, meta_lists),
    *(coco, coco_annotations, yolo, xml_beside_images, mask_folders, only_scored_masks_listed),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_of_a_list_is_scored_and_none_is_trained_on_or_unused(layout, tmp_path):
    root = tmp_path / "data"
    datasets = listed(layout(root), root)
    assert [[len(split.samples) for split in each.splits] for each in datasets] == [[8, 4], [8, 5], [8, 6]]
    assert len({each.training_digest for each in datasets}) == 1
    assert not unused_files(*datasets)
    assert not [note for each in datasets for note in each.notes if "not used" in note]


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each not in (meta_lists, only_scored_masks_listed)])
def test_a_plus_joins_splits(layout, tmp_path):
    root = tmp_path / "data"
    dataset = read_dataset(layout(root), root, {"train_split": "train+test", "eval_split": "test_night+Rain"})
    assert [(split.name.lower(), len(split.samples)) for split in dataset.splits] == [
        ("train+test", 12),
        ("test_night+rain", 11),
    ]
    assert len({sample.get("img_id", sample["img_path"]) for sample in dataset.eval.samples}) == 11


def test_a_joined_split_is_not_scored_unasked_and_a_name_may_hold_a_plus(tmp_path):
    class_folders(tmp_path)
    assert read_dataset("classes", tmp_path, {"train_split": "train+test"}).eval.derived_by == "hold_out"
    (tmp_path / "Rain").rename(tmp_path / "train+test")
    dataset = read_dataset("classes", tmp_path, {"eval_split": "train+test"})
    assert (len(dataset.eval.samples), dataset.options.eval_split) == (6, "train+test")


def test_commas_in_train_split_are_refused_with_the_join(tmp_path):
    class_folders(tmp_path)
    options = Advice("To train on these together, join them").refusing(options_for, tmp_path, "train_split=train, Rain")
    assert len(read_dataset("classes", tmp_path, options_for(tmp_path, options)).train.samples) == 14


def test_pretraining_leaves_out_every_listed_split(tmp_path):
    save_distinct(tmp_path, "lab/1.png", "night/1.png", "rain/1.png")
    for dataset in (
        listed("none", tmp_path, "night,rain")[0],
        read_dataset("none", tmp_path, {"eval_split": ["night", "rain"]}),
    ):
        assert names(dataset, dataset.train) == ["lab/1.png"]


@pytest.mark.parametrize("given", ["a,2017", " a ,, 2017,a,", ["a", 2017], ("a", "", "2017"), '["a", "2017"]'])
def test_a_list_is_read_without_blanks_spaces_and_repeats(given):
    fits = options_of_runs(options_for("pets", {"pets.eval_split": given, "shots": "4, 1,4"}))
    assert [[(run["shots"], run["eval_split"]) for run in fit] for fit in fits] == [
        [(4, "a"), (4, "2017")],
        [(1, "a"), (1, "2017")],
    ]
    assert options_of_runs({"eval_split": "a,a", "shots": [4]}) == [[{"eval_split": "a", "shots": 4}]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_split": " , "}, "Give one name"),
        ({"shots": "1,0"}, "positive whole number"),
        ({"shots": "1,x"}, "positive whole number"),
        ({"eval_split": "a,b", "hold_out": True}, "Give one"),
        ({"listed_splits": "a,b"}, "Unknown data option"),
    ],
)
def test_a_list_that_means_nothing_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        options_of_runs(options_for("pets", options))


def test_an_unknown_split_a_second_name_and_new_classes_are_refused(tmp_path):
    class_folders(tmp_path)
    with pytest.raises(UserError, match=r"no split 'snow'.*Rain"):
        listed("classes", tmp_path, "test,snow")
    with pytest.raises(UserError, match="'Rain' and 'rain' are one split"):
        check_listed_splits(listed("classes", tmp_path, "Rain,test,rain"))
    save_distinct(tmp_path, "Rain/yak/1.png", "Rain/zebu/1.png")
    with pytest.raises(UserError, match=r"'Rain'.* no training images: yak, zebu"):
        listed("classes", tmp_path)


def test_the_classes_of_a_split_follow_their_names(tmp_path):
    root = tmp_path / "data"
    coco(root)
    before = read_dataset("instances", root, {"eval_split": "Rain"}).eval.samples
    content = json.loads((root / "Rain/instances.json").read_text())
    for each in content["categories"]:
        each["id"] = 5 - each["id"]
    for each in content["annotations"]:
        each["category_id"] = 5 - each["category_id"]
    (root / "Rain/instances.json").write_text(json.dumps(content))
    assert listed("instances", root)[2].eval.samples == before


def test_a_class_in_the_masks_of_one_split_alone_is_refused(tmp_path):
    only_scored_masks_listed(tmp_path)
    save_image(tmp_path / "masks/Rain0.png", np.tri(16) * 2)
    with pytest.raises(UserError, match=r"'test' and 'Rain'.* only one has the classes .*2"):
        check_same_training(listed("masks", tmp_path))


def test_splits_that_would_decode_the_training_images_differently_are_refused(tmp_path):
    def refused_until(advice, root):
        options = advice.refusing(check_same_training, listed("classes", root, "test,Rain"))
        assert len({each.training_digest for each in listed("classes", root, "test,Rain", **options)}) == 1

    for number, path in enumerate(
        path for rows in images(tmp_path / "deep", "{split}/{label}/{n}.png").values() for path, _ in rows
    ):
        factor = 16 if path.startswith("Rain") else 4
        Image.fromarray(noise(number)[..., 0].astype(np.uint16) * factor).save(tmp_path / "deep" / path)
    refused_until(Advice("use different numbers of bits"), tmp_path / "deep")

    for number, path in enumerate(
        path for rows in images(tmp_path / "bands", "{split}/{label}/{n}.png").values() for path, _ in rows
    ):
        pixels = aerial(number, is_lake=number % 2 == 0)
        if path.startswith("Rain"):
            pixels[..., 3] = 255 * np.tri(32)
        save_image(tmp_path / "bands" / path, pixels)
    refused_until(Advice("disagree on whether the last band is alpha"), tmp_path / "bands")


def test_check_reads_every_split_of_a_list(tmp_path, capsys):
    class_folders(tmp_path / "data")
    arguments = [
        "check",
        tmp_path / "data",
        "--task=knn",
        f"--data-option=eval_split={LIST}",
        "--out",
        tmp_path / "a.png",
    ]
    assert ge2ae(*arguments, "--data-option=shots=1,2") == 0
    printed = capsys.readouterr().out
    assert "6 images (Rain)" in printed
    assert "not used" not in printed.lower()
    assert len(list(tmp_path.glob("a*.png"))) == 3
    (tmp_path / "data/Rain/a/0.png").write_bytes(b"no image")
    assert ge2ae(*arguments) == 2
