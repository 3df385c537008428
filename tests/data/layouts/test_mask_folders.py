import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.layouts import each_image, mask_set, stripes, write
from tests.helpers.readings import first_row, load_scored_row
from tests.helpers.support import save_distinct, save_image


@pytest.mark.parametrize(
    "folders", [("images/{}", "masks/{}"), ("{}/images", "{}/labels"), ("{}", "{}annot"), ("img_dir/{}", "ann_dir/{}")]
)
def test_arrangements_of_mask_folders(tmp_path, folders):
    assert load_scored_row(mask_set(tmp_path, [0, 1, 2], *folders)) == ([0, 1, 2], ["0", "1", "2"])


def test_a_list_at_the_top_names_the_values_and_none_gets_its_neighbours_name(tmp_path):
    for split, index, _ in each_image():
        save_distinct(tmp_path, f"images/{split}/{index}.png")
        save_image(tmp_path / f"masks/{split}/{index}.png", stripes(0, 1, 2))
    write(tmp_path / "_classes.csv", "1,cat\n2,dog\n3,hen")
    with pytest.raises(UserError, match=r"the value 0, which .*_classes.csv does not name"):
        read_dataset("masks", tmp_path)
    write(tmp_path / "_classes.csv", "1,cat\n2,dog\n3,hen\n0,ground")
    dataset = read_dataset("masks", tmp_path)
    assert [dataset.classes[label] for label in first_row(dataset)[::6]] == ["ground", "cat", "dog"]
    assert not audit(dataset).unused


def test_roboflows_masks_lie_among_the_images(tmp_path):
    for split, index, _ in each_image():
        save_distinct(tmp_path, f"{split}/{index}_jpg.rf.ab.jpg")
        save_image(tmp_path / f"{split}/{index}_jpg.rf.ab_mask.png", stripes(0, 1, 3))
        write(tmp_path / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n2, dog\n3, hen")
    write(tmp_path / "val/_classes.csv", 'Value;Class;Seen\n0;background;yes\n"1";"cat";\n2;dog;\n3;hen;no')
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == ("background", "cat", "dog", "hen")
    assert first_row(dataset)[::6] == [0, 1, 3]
    assert not audit(dataset).unused
    assert read_dataset("none", tmp_path).paths["img_path"] == [each["img_path"] for each in dataset.train.samples]
    dataset = read_dataset("masks", tmp_path, {"ignore_index": 0})
    assert dataset.classes == ("cat", "dog", "hen")
    assert first_row(dataset)[::6] == [255, 0, 2]
    write(tmp_path / "val/_classes.csv", "Class,Pixel Value\nbackground,0.0\ncat,one")
    with pytest.raises(UserError, match=r"Line 3 .* such as 1,cat"):
        read_dataset("masks", tmp_path)
    write(tmp_path / "val/_classes.csv", "Class,Pixel Value\nbackground,0.0\n1,cat")
    assert read_dataset("masks", tmp_path).classes == ("background", "cat", "dog", "hen")
    write(tmp_path / "val/_classes.csv", "Pixel Value, Class\n0, background\n1, dog")
    with pytest.raises(UserError, match=r"value 1 is 'dog' in .*, and 'cat' elsewhere"):
        read_dataset("masks", tmp_path)
