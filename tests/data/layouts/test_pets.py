"""Oxford-IIIT Pets as published, for every task."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import OxfordIIITPet

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.images import sample_rgb
from ge2ae.data.labels.masks import read_labels
from ge2ae.utils.errors import UserError
from tests.helpers.layouts import pets, write
from tests.helpers.readings import split_sizes
from tests.helpers.support import noise, save_distinct

HEAD = (
    "<annotation><folder>OXIIIT</folder><filename>{}.jpg</filename><size><width>16</width><height>16</height></size>"
    "<object><name>{}</name><bndbox><xmin>3</xmin><ymin>2</ymin><xmax>9</xmax><ymax>12</ymax></bndbox>"
    "<difficult>0</difficult></object></annotation>"
)


def listed(folder, split):
    return [line.split()[0] for line in (folder / f"annotations/{split}.txt").read_text().splitlines()]


def stems(split):
    return [Path(sample["img_path"]).stem for sample in split.samples]


@pytest.fixture
def folder(tmp_path):
    """The dataset in torchvision's folder, with the oddities of its two archives."""
    folder = pets(tmp_path / "oxford-iiit-pet")
    annotations = folder / "annotations"
    everything = (annotations / "trainval.txt").read_text() + (annotations / "test.txt").read_text()
    write(annotations / "list.txt", f"#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n{everything}")
    for name in ("annotations/._trimaps", "annotations/trimaps/._Maine_Coon_0.png", "images/Maine_Coon_0.mat"):
        write(folder / name, "\0\5\26\7")
    for number, kind in ((0, "PNG"), (8, "GIF")):
        Image.fromarray(noise(number)).save(folder / f"images/Maine_Coon_{number}.jpg", kind)
    save_distinct(folder, "images/Maine_Coon_99.jpg")
    for name in (*listed(folder, "trainval")[1:], "Maine_Coon_99"):
        write(annotations / f"xmls/{name}.xml", HEAD.format(name, "cat" if name[0].isupper() else "dog"))
    return folder


@pytest.mark.parametrize("is_enclosed", [False, True])
def test_breeds_and_trimaps_are_those_of_torchvision(is_enclosed, folder):
    root = folder.parent if is_enclosed else folder
    breeds = read_dataset("classes", root)
    trimaps = read_dataset("masks", root)
    assert trimaps.classes == ("1", "2", "3")
    assert read_dataset("masks", root, {"ignore_index": 3}).mask_classes == {1: 0, 2: 1, 3: 255}
    for by_breed, by_trimap in zip(breeds.splits, trimaps.splits, strict=True):
        theirs = OxfordIIITPet(folder.parent, by_breed.name, ["category", "segmentation"])
        assert list(breeds.classes) == theirs.classes
        for one, other, (image, (label, trimap)) in zip(by_breed.samples, by_trimap.samples, theirs, strict=True):
            assert one["gt_label"] == label
            assert one["img_path"] == other["img_path"]
            np.testing.assert_array_equal(sample_rgb(one), image)
            np.testing.assert_array_equal(read_labels(other, trimaps.mask_classes) + 1, trimap)
    assert str((folder / "images/Maine_Coon_99.jpg").relative_to(root)) in audit(breeds).unused
    assert stems(read_dataset("none", root).train) == sorted(listed(folder, "trainval"))


def test_labels_from_names_the_trimaps(folder):
    assert split_sizes(folder, "masks", labels_from="annotations/trimaps") == [8, 4]
    shutil.copytree(folder / "annotations/trimaps", folder / "mine")
    dataset = read_dataset("masks", folder, {"labels_from": "mine"})
    assert stems(dataset.eval) == listed(folder, "test")
    assert {Path(path).parent.name for path in dataset.paths["seg_map_path"]} == {"mine"}


def test_heads_are_held_out_of_the_images_that_have_a_box(folder):
    dataset = read_dataset("boxes", folder.parent)
    assert dataset.classes == ("cat", "dog")
    assert dataset.eval.derived_by == "hold_out"
    assert sorted(stems(dataset.train) + stems(dataset.eval)) == sorted(listed(folder, "trainval")[1:])
    assert {tuple(each["bbox"]) for sample in dataset.samples for each in sample["instances"]} == {(2, 1, 9, 12)}
    for name in listed(folder, "test"):
        write(folder / f"annotations/xmls/{name}.xml", HEAD.format(name, "cat"))
    assert split_sizes(folder) == [7, 4]
    shutil.rmtree(folder / "annotations/xmls")
    with pytest.raises(UserError, match="and xmls/"):
        read_dataset("boxes", folder)


def test_kaggles_nested_folders_and_the_list_of_all_images(folder):
    for name in ("images", "annotations"):
        (folder / name).rename(folder / "inner")
        (folder / name).mkdir()
        (folder / "inner").rename(folder / name / name)
    assert split_sizes(folder, "classes") == split_sizes(folder, "masks") == [8, 4]
    assert sum(split_sizes(folder, "boxes")) == 7
    for split in ("trainval", "test"):
        (folder / f"annotations/annotations/{split}.txt").unlink()
    assert sum(split_sizes(folder, "classes")) == 12


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Maine_Coon_99 1 1 1", "Line 5 .* gives Maine Coon the class 1"),
        ("Maine_Coon_99", "Line 5 .* is not a name and three numbers"),
        ("Maine_Coon_98 2 1 1", "Line 5 .* lists Maine_Coon_98, which is not in"),
    ],
)
def test_a_bad_line_is_refused_until_it_is_mended(line, message, folder):
    path = folder / "annotations/test.txt"
    text = path.read_text()
    path.write_text(text + line)
    with pytest.raises(UserError, match=message):
        read_dataset("classes", folder)
    path.write_text(f"{text}Maine_Coon_99 2 1 1")
    assert split_sizes(folder, "classes") == [8, 5]
