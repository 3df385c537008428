"""A rotated box becomes its upright hull, in each form that a tool writes. OpenCV gives the corners."""

import math

import cv2
import numpy as np
import pytest

from tests.helpers.advice import Advice
from tests.helpers.layouts import voc_xml, write
from tests.helpers.objects import HEIGHT, WIDTH, edit_annotations, objects_by_image, read_objects, write_objects

CENTRE, SIDES = (40, 20), (30, 8)
UNTURNED = [25, 16, 30, 8]
every_angle = pytest.mark.parametrize("degrees", [0, 30, 90, 305.5])


def corners(degrees):
    return cv2.boxPoints((CENTRE, SIDES, degrees)).astype(float)


def assert_has_hull(root, degrees, **options):
    ((_, *box),) = objects_by_image(read_objects(root, **options))["0"]
    assert box == pytest.approx([*corners(degrees).min(0), *corners(degrees).max(0)], abs=0.02)


@every_angle
@pytest.mark.parametrize("form", ["cvat", "cvat with a mask", "detectron2", "odtk"])
def test_in_coco(form, degrees, tmp_path):
    cvat = {"bbox": UNTURNED, "segmentation": [], "area": 240, "attributes": {"occluded": False, "rotation": degrees}}
    written = {
        "cvat": cvat,
        "cvat with a mask": cvat | {"segmentation": [corners(degrees).ravel().tolist()]},
        "detectron2": {"bbox": [*CENTRE, *SIDES, -degrees], "bbox_mode": 4},
        "odtk": {"bbox": [*UNTURNED, -math.radians(degrees)], "segmentation": corners(degrees).tolist()},
    }
    assert_has_hull(edit_annotations(write_objects(tmp_path, "coco"), **written[form]), degrees)


def test_a_polygon_that_repeats_the_unturned_box_turns_with_it(tmp_path):
    written = {"bbox": UNTURNED, "segmentation": [corners(0).ravel().tolist()], "attributes": {"rotation": 30}}
    assert_has_hull(edit_annotations(write_objects(tmp_path, "coco"), **written), 30)
    (mask,) = read_objects(tmp_path, "instances").eval.samples[0]["instances"][0]["mask"]
    np.testing.assert_allclose(sorted(np.reshape(mask, (4, 2)).tolist()), sorted(corners(30).tolist()), atol=0.02)


@pytest.mark.parametrize("attributes", [{"rotation": "left"}, {"rotation": None}, [], None])
def test_other_attributes_turn_nothing(attributes, tmp_path):
    assert_has_hull(edit_annotations(write_objects(tmp_path, "coco"), bbox=UNTURNED, attributes=attributes), 0)


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("cxcywha", [*CENTRE, *SIDES, 30]),
        ("cxcywhr", [*CENTRE, *SIDES, math.pi / 6]),
        ("xywha", [*UNTURNED, 30]),
        ("xywhr", [*UNTURNED, math.pi / 6]),
    ],
)
def test_five_numbers_alone_need_their_format(box_format, box, tmp_path):
    edit_annotations(write_objects(tmp_path, "coco"), bbox=box)
    assert Advice("have a fifth number").refusing(read_objects, tmp_path) == {"box_format": "cxcywha"}
    assert_has_hull(tmp_path, 30, box_format=box_format)


def tags(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


@every_angle
@pytest.mark.parametrize("form", ["cvat", "rolabelimg", "points"])
def test_in_voc(form, degrees, tmp_path):
    attributes = tags(attribute=tags(name="pose", value=7)) + tags(attribute=tags(name="rotation", value=degrees))
    points = {f"{axis}{n}": point[i] for n, point in enumerate(corners(degrees), 1) for i, axis in enumerate("xy")}
    places = {
        "cvat": tags(bndbox=tags(xmin=25, ymin=16, xmax=55, ymax=24), attributes=attributes),
        "rolabelimg": tags(type="robndbox", robndbox=tags(cx=40, cy=20, w=30, h=8, angle=math.radians(degrees))),
        "points": tags(polygon=tags(**points)),
    }
    stated = tags(object=tags(name="oak") + places[form])
    text = voc_xml([], size=(WIDTH, HEIGHT)).replace("</annotation>", f"{stated}</annotation>")
    write(write_objects(tmp_path, "voc") / "val/0.xml", text)
    assert_has_hull(tmp_path, degrees)


@every_angle
def test_in_yolo(degrees, tmp_path):
    path = write_objects(tmp_path, "yolo") / "val/0.txt"
    write(path, "0 " + " ".join(f"{share:.6f}" for share in (corners(degrees) / (WIDTH, HEIGHT)).ravel()))
    assert_has_hull(tmp_path, degrees)
    write(path, f"0 0.5 0.5 0.375 0.2 {degrees}")
    assert_has_hull(tmp_path, degrees, box_format="cxcywha")


def test_a_hull_ends_where_the_image_does(tmp_path):
    edit_annotations(write_objects(tmp_path, "coco"), bbox=[10, 16, 60, 8], attributes={"rotation": 90})
    assert objects_by_image(read_objects(tmp_path))["0"] == [("oak", 36, 0, 44, 40)]
