import shutil

import pytest
from torchvision.datasets import VOCDetection

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import voc, voc_xml, with_images, write
from tests.helpers.readings import named_boxes
from tests.helpers.support import save_distinct


@pytest.mark.parametrize(
    ("images", "files", "scored"),
    [
        ("images/{}", "annotations", "val"),
        ("{}/images/oak", "{}/annotations", "val"),
        ("{}_images", "{}_annotations", "val"),
        ("images/{}", "images/{}", "eval"),
    ],
)
def test_an_xml_file_finds_its_image_and_its_split(images, files, scored, tmp_path):
    for split in ("train", scored):
        save_distinct(tmp_path, f"{images.format(split)}/{split}.png")
        write(tmp_path / files.format(split) / f"{split}.xml", voc_xml([("oak", 1, 1, 5, 5)]))
    dataset = read_dataset("boxes", tmp_path, {"eval_split": "eval"} if scored == "eval" else {})
    assert [sample["img_path"] for sample in dataset.eval.samples] == [
        f"{tmp_path}/{images.format(scored)}/{scored}.png"
    ]


def test_an_xml_file_does_not_take_anothers_image(tmp_path):
    write(voc(tmp_path) / "Annotations/gone.xml", voc_xml([("oak", 1, 1, 5, 5)], "val0.jpg"))
    write(tmp_path / "ImageSets/Main/val.txt", "val0\ngone\n")
    with pytest.raises(UserError, match=r"gone\.xml has no image of its name, and names that of val0\.xml"):
        read_dataset("boxes", tmp_path)


def test_bccd_has_the_objects_that_torchvision_reads(pack, tmp_path):
    (tmp_path / "VOCdevkit").mkdir()
    (tmp_path / "VOCdevkit/VOC2012").symlink_to(pack("bccd"))
    expected = []
    for _, target in VOCDetection(tmp_path, "2012", "val"):
        for each in target["annotation"]["object"]:
            left, top, right, bottom = (int(each["bndbox"][corner]) for corner in ("xmin", "ymin", "xmax", "ymax"))
            expected.append((each["name"], left - 1, top - 1, right, bottom))
    assert named_boxes(dataset := read_dataset("boxes", tmp_path)) == expected
    assert dataset.summary == "205 images (train) and 87 images (val), 3 classes"
    assert audit(dataset).unused == {}


def test_what_voc_files_hold(tmp_path):
    head = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    listed = [("R&amp;D", 0, 2.5, 9, 9, head), ("oak", 12, 12, 5, 5), ("oak", 1, 1, 4, 4, "<difficult>1</difficult>")]
    write(voc(tmp_path) / "Annotations/val0.xml", voc_xml(listed, "train0.jpg", size=None))
    write(tmp_path / "Annotations/train0.xml", voc_xml([("R&amp;D", 1, 1, 5, 5)]))
    dataset = read_dataset("boxes", tmp_path)
    first, notes = dataset.eval.samples[0], " ".join(dataset.notes)
    assert named_boxes(dataset)[:3] == [("R&D", 0, 1.5, 9, 9), ("oak", 4, 4, 12, 12), ("oak", 0, 0, 4, 4)]
    assert first["img_path"][-8:] == "val0.jpg"
    assert first["width"] == 16
    assert first["instances"][2]["ignore_flag"] == 1
    assert all(words in notes for words in ("another <filename>", "1 objects in 'val' are marked"))
    assert Advice("VOC boxes count pixels from").in_text(dataset.notes) == {"first_pixel": "0|1"}
    assert named_boxes(read_dataset("boxes", tmp_path, {"first_pixel": 0}))[1] == ("oak", 5, 5, 12, 12)


def test_files_whose_boxes_start_at_0_count_from_0(tmp_path):
    write(voc(tmp_path) / "Annotations/val0.xml", voc_xml([("oak", 0, 0, 9, 9), ("elm", 4, 1, 8, 8)]))
    assert named_boxes(read_dataset("boxes", tmp_path))[:2] == [("oak", 0, 0, 9, 9), ("elm", 4, 1, 8, 8)]
    assert named_boxes(read_dataset("boxes", tmp_path, {"first_pixel": 1}))[1] == ("elm", 3, 0, 8, 8)


@pytest.mark.parametrize(
    ("images", "files"),
    [("{}", "{}"), ("{}/images", "{}/annotations"), ("images/{}", "annotations/{}"), ("{}", "{}/xml")],
)
def test_voc_without_lists(images, files, tmp_path):
    for split in with_images(tmp_path, images):
        write(tmp_path / files.format(split) / "a.xml", voc_xml([("oak", 1, 1, 5, 5)], r"C:\old\a.JPG", size=(0, 0)))
    write(tmp_path / "settings.xml", "<project/>")
    dataset = read_dataset("boxes", tmp_path)
    assert [(s["img_path"], s["width"]) for s in dataset.eval.samples] == [
        (f"{tmp_path}/{images.format('val')}/a.png", 50)
    ]
    assert list(audit(dataset).unused) == ["settings.xml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "file://SECRET">]>' + voc_xml([("&x;", 1, 1, 5, 5)]), "declares entities"),
        ('<!DOCTYPE a [<!ENTITY x "ha"><!ENTITY y "&x;&x;">]>' + voc_xml([("&y;", 1, 1, 5, 5)]), "declares entities"),
        (voc_xml([("oak", 1, 1, 5, 5)])[:-20], "not valid XML"),
        (voc_xml([("oak", 1, "", 5, 5)]), "bndbox/ymin is ''"),
        (voc_xml([("", 1, 1, 5, 5)]), "no <name>"),
    ],
)
@pytest.mark.parametrize("has_lists", [True, False])
def test_bad_xml_is_refused_by_its_cause(text, message, has_lists, tmp_path):
    secret = write(tmp_path / "secret.txt", "confidential")
    write(voc(tmp_path / "voc") / "Annotations/val1.xml", text.replace("SECRET", str(secret)))
    if not has_lists:
        shutil.rmtree(tmp_path / "voc/ImageSets")
    with pytest.raises(UserError, match=rf"val1\.xml.*{message}") as refusal:
        read_dataset("boxes", tmp_path / "voc")
    assert "confidential" not in str(refusal.value)
