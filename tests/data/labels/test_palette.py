"""Colour tables as datasets and labelling tools write them."""

import json

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.layouts import COLOURS, colour_lines, colour_masks, save_with_palette, write
from tests.helpers.readings import first_row


@pytest.mark.parametrize(
    "text",
    [
        colour_lines('{name},{n}0,"({0},{1},{2})"\n', "name,id,color\n"),
        colour_lines("{name},({0}, {1}, {2}),{n}0\n", "name,color,id\n"),
        colour_lines("{n},{name},#{0:02x}{1:02x}{2:02x}\n", "id,name,hex\n"),
        colour_lines("{0:02x}{1:02x}{2:02x};{name};{n}\n", "Hex;Class;id\n"),
        colour_lines("{name},{0},{1},{2},{n}\n"),
        colour_lines("{name},{n},{0},{1},{2}\n"),
        colour_lines("{name} {0}.0 {1}.0 {2}.0\n"),
        colour_lines("{name} {n} {0} {1} {2}\n", "name id r g b\n"),
        colour_lines("{name}\t#{0:02x}{1:02x}{2:02x}\t{n}\n"),
        colour_lines("{name}:{0},{1},{2}:wheel,door 2:parked\n", "# label:color_rgb:parts:actions\n"),
    ],
)
def test_other_columns_are_no_part_of_a_name_or_colour(text, tmp_path):
    write(colour_masks(tmp_path) / "colours.txt", text.replace("traffic light", "Void"))
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == ("sky", "road")
    assert first_row(dataset)[::6] == [0, 255, 1]


def test_a_number_may_end_a_name_and_four_numbers_may_need_a_header(tmp_path):
    write(colour_masks(tmp_path) / "colours.txt", colour_lines("zone {n} {0} {1} {2}\n"))
    assert read_dataset("masks", tmp_path).classes == ("zone 0", "zone 1", "zone 2")
    write(tmp_path / "colours.txt", colour_lines("{name},{0},{1},{2},0\n"))
    with pytest.raises(UserError, match="four numbers, and no header"):
        read_dataset("masks", tmp_path, {"ignore_other_colours": True})


@pytest.mark.parametrize("has_palette", [False, True])
def test_what_mapillary_does_not_evaluate_is_ignored(has_palette, tmp_path):
    labels = [{"name": name, "color": rgb, "evaluate": name != "sky"} for name, rgb in COLOURS.items()]
    write(colour_masks(tmp_path) / "config.json", json.dumps({"labels": labels}))
    if has_palette:
        save_with_palette(tmp_path / "masks", list(COLOURS.values()))
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == ("traffic light", "road")
    assert first_row(dataset)[::6] == [255, 0, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", colour_lines("{name}, {0}, {1}, {2}\r\n", "name, r, g, b\r\n")),
        ("classes.csv", colour_lines('{n};{2};{1};{0};"{name}"\n', "\ufeffid;Blue;Green;Red;Class name\n")),
        ("classes.csv", colour_lines('{name},"({0}, {1}, {2})"\n', "class,colour\n")),
        ("label_colors.txt", colour_lines("{0} {1} {2}\t{name}\n")),
        ("labelmap.txt", colour_lines("{name}:{0},{1},{2}::\n", "# label:color_rgb:parts:actions\n")),
        ("palette.txt", colour_lines("{n} {name} #{0:02x}{1:02X}{2:02x}\n")),
        ("colours.json", json.dumps(COLOURS)),
        (
            "meta.json",
            json.dumps({"classes": [{"title": n, "color": f"#{bytes(c).hex()}"} for n, c in COLOURS.items()]}),
        ),
    ],
)
def test_colour_tables(name, text, tmp_path):
    write(colour_masks(tmp_path) / name, text)
    write(tmp_path / "metadata.csv", "image,width,height,channels\n0.png,16,16,3\n1.png,16,16,3\n")
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == tuple(COLOURS)
    assert first_row(dataset)[::6] == [0, 1, 2]
    assert list(audit(dataset).unused) == ["metadata.csv"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"colours.csv": "a,1,2,3\nb,1,2,3"}, r"gives \(1, 2, 3\) to 'a' and 'b'"),
        ({"colours.csv": "name,r,g,b\na,1,2,300"}, "in line 2.*0 to 255"),
        ({"colours.csv": "a,1,2,3\nb,4,5"}, "in line 2"),
        ({"colours.csv": "a,1,2,3", "classes.txt": "b 1 2 3"}, "several colour tables.*colour_table=FILE"),
    ],
)
def test_bad_colour_tables_are_refused(files, message, tmp_path):
    for name, text in files.items():
        write(colour_masks(tmp_path) / name, text)
    with pytest.raises(UserError, match=message):
        read_dataset("masks", tmp_path)
