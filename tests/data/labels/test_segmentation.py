"""Whether masks are read by their numbers or by their colours."""

import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import COLOURS, colour_lines, colour_masks, mask_folders, save_with_palette, stripes, write
from tests.helpers.readings import first_row
from tests.helpers.support import save_image


def test_a_table_changes_how_palette_masks_are_read_only_to_ignore_its_void(tmp_path):
    save_with_palette(mask_folders(tmp_path) / "masks", list(COLOURS.values()))
    before = read_dataset("masks", tmp_path).digest
    write(tmp_path / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n"))
    dataset = read_dataset("masks", tmp_path)
    assert dataset.digest == before
    assert "colour_table=class_dict.csv" in dataset.notes[-1]
    write(tmp_path / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n").replace("sky", "Void"))
    assert first_row(read_dataset("masks", tmp_path))[::6] == [255, 0, 1]
    assert read_dataset("masks", tmp_path, {"mask_values": "stored"}).digest == before


@pytest.mark.parametrize(
    ("void", "greys", "labels"),
    [("Void", (0, 128), [255, 0]), ("Void", (0, 128, 255), [255, 0, 1]), ("sea", (0, 128, 255), [0, 1, 2])],
)
def test_colours_that_are_all_grey(void, greys, labels, tmp_path):
    colour_masks(tmp_path, {grey: (grey,) * 3 for grey in greys})
    write(tmp_path / "class_dict.csv", f"{void},0,0,0\nsky,128,128,128\nroad,255,255,255")
    assert list(dict.fromkeys(first_row(read_dataset("masks", tmp_path)))) == labels


def test_class_numbers_beside_a_table_stay_numbers_and_its_void_must_be_placed(tmp_path):
    write(mask_folders(tmp_path) / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n"))
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")
    write(tmp_path / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n").replace("traffic light", "Void"))
    options = Advice("the masks hold numbers and not its colours").refusing(read_dataset, "masks", tmp_path)
    assert first_row(read_dataset("masks", tmp_path, options))[::6] == [0, 255, 1]
    assert read_dataset("masks", tmp_path, {"ignore_index": "none"}).classes == ("0", "1", "2")
    for path in tmp_path.glob("masks/*/*"):
        save_image(path, stripes(0, 1, 255))
    assert first_row(read_dataset("masks", tmp_path))[::6] == [0, 1, 255]
    write(tmp_path / "class_dict.csv", "name,r,g,b\nbroken")
    assert read_dataset("masks", tmp_path).classes == ("0", "1")


def test_a_scored_split_that_is_all_ignored_is_refused(tmp_path):
    for path in mask_folders(tmp_path).glob("masks/val/*"):
        save_image(path, stripes(255))
    with pytest.raises(UserError, match="nothing is scored"):
        read_dataset("masks", tmp_path)


def test_void_and_colours_that_the_table_lacks(tmp_path):
    root = colour_masks(tmp_path, COLOURS | {"stray": (9, 8, 7)})
    with pytest.raises(UserError, match=r"in colour, and .* no colour table"):
        read_dataset("masks", root)
    write(root / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n").replace("traffic light", "Void"))
    with pytest.raises(UserError, match=r"25.00% .* lacks: \(9, 8, 7\), as in .*train/0\.png.*ignore_other_colours"):
        read_dataset("masks", root)
    dataset = read_dataset("masks", root, {"ignore_other_colours": True})
    assert dataset.classes == ("sky", "road")
    assert first_row(dataset)[::4] == [0, 255, 1, 255]
    assert len(read_dataset("masks", root, {"ignore_other_colours": True, "ignore_index": "none"}).classes) == 3


def test_the_advice_on_colour_tables(tmp_path):
    root = colour_masks(tmp_path, COLOURS | {"stray": (9, 8, 7)})
    assert Advice("has no colour table").refusing(read_dataset, "masks", root) == {"colour_table": "FILE"}
    write(root / "docs/legend.txt", colour_lines("{name},{0},{1},{2}\n"))
    with pytest.raises(UserError, match="Give its path from"):
        read_dataset("masks", root, {"colour_table": "legend.txt"})
    options = {"colour_table": "docs/legend.txt"}
    options |= Advice("Add them to it, or treat them as unlabelled").refusing(read_dataset, "masks", root, options)
    dataset = read_dataset("masks", root, options)
    assert first_row(dataset)[::4] == [0, 1, 2, 255]
    assert Advice("colours are those of").in_text(dataset.notes)["ignore_index"] == "ROW"
    assert first_row(read_dataset("masks", root, options | {"ignore_index": 1}))[::4] == [0, 255, 1, 255]

    write(root / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n", "name,r,g,b\n") + "pole,9,8,7")
    assert first_row(read_dataset("masks", root))[::4] == [0, 1, 2, 3]
    write(root / "old_colours.csv", colour_lines("{name},{0},{1},{2}\n"))
    (option,) = Advice("has several colour tables").refusing(read_dataset, "masks", root)
    assert first_row(read_dataset("masks", root, {option: "class_dict.csv"}))[::4] == [0, 1, 2, 3]


def test_ignoring_a_row_of_a_table_never_makes_its_void_a_class(tmp_path):
    root = colour_masks(tmp_path, COLOURS | {"void": (9, 8, 7)})
    write(root / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n") + "No data,9,8,7")
    assert first_row(read_dataset("masks", root, {"ignore_index": 0}))[::4] == [255, 0, 1, 255]
    assert first_row(read_dataset("masks", root, {"ignore_index": 255}))[::4] == [0, 1, 2, 255]
    with pytest.raises(UserError, match="from 0 to 3"):
        read_dataset("masks", root, {"ignore_index": 11})


def test_palette_masks_can_be_read_by_the_colours_of_a_table_that_fits(tmp_path):
    save_with_palette(mask_folders(tmp_path) / "masks", list(COLOURS.values())[::-1])
    write(tmp_path / "class_dict.csv", colour_lines("{name},{0},{1},{2}\n"))
    options = Advice("The masks are read by their numbers").in_text(read_dataset("masks", tmp_path).notes)
    dataset = read_dataset("masks", tmp_path, options)
    assert [dataset.classes[label] for label in first_row(dataset)[::6]] == list(COLOURS)[::-1]


def test_camvid_is_known_by_its_frames_and_its_11_is_ignored(tmp_path):
    for name, classes in (("0016E5_0{}", 2), ("street_{}", 3)):
        root = mask_folders(tmp_path / name[:6], f"{{}}/{name}.png", f"{{}}annot/{name}.png")
        for path in root.glob("*annot/*"):
            save_image(path, stripes(0, 10, 11))
        assert len(read_dataset("masks", root).classes) == classes
        assert len(read_dataset("masks", root, {"ignore_index": "none"}).classes) == 3
