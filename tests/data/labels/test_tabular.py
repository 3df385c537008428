"""Tables as spreadsheets save them, and labels that name several classes."""

import json

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import imagefolder, write
from tests.helpers.support import save_distinct, save_image


def table_of(root, labels, header="file,label"):
    save_distinct(root, *(f"{number}.png" for number in range(2 * len(labels))))
    write(root / "labels.csv", f"{header}\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(labels * 2)))
    return root


@pytest.mark.parametrize(
    "table",
    [
        "path,label\na b.png,cat\nc.png,模型\n",
        "\ufeffPath;Label\r\na b.png;cat\r\n;\r\nc.png;模型\r\n\r\n",
        'My labels,\n\n"PATH","LABEL"\n"a b.png", cat\nc.png,模型',
        "label\tFile name\tnote\rcat\ta b.png\t\r模型\tc.png\tx\r",
    ],
)
def test_csv_as_spreadsheets_save_it(table, tmp_path):
    expected = [(str(save_image(tmp_path / name)), label) for label, name in enumerate(["a b.png", "c.png"])]
    for split in ("train", "val"):
        (tmp_path / f"{split}.csv").write_bytes(table.encode())
    dataset = read_dataset("classes", tmp_path)
    assert dataset.classes == ("cat", "模型")
    assert [(sample["img_path"], sample["gt_label"]) for sample in dataset.eval.samples] == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "dog", "cat|dog"],
        ["cat", "dog", '"cat, dog"', '"dog,cat"'],
        ["\"['cat']\"", "\"['cat', 'dog']\""],
        ["0", "1", "2", "0 1", "1 2"],
        ["cloudy", "clear primary", "haze primary", "clear primary water", "haze primary road", "clear primary road"],
    ],
)
def test_several_labels_in_a_cell_are_refused_by_name(labels, tmp_path):
    options = Advice("If such a label is one class").refusing(read_dataset, "classes", table_of(tmp_path, labels))
    assert len(read_dataset("classes", tmp_path, {"single_label": options["single_label"]}).classes) == len(labels)
    assert len(read_dataset("none", tmp_path).train.samples) >= len(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ['"tench, Tinca tinca"', '"goldfish, Carassius auratus"', "hen"],
        ["car", "sports car", "police car", "race car"],
        ["red apple", "green apple", "red pear", "green pear"],
        ["orange", "juice", "orange juice", "milk", "tea", "bread"],
        ["Aves;Corvus", "Aves;Pica", "Insecta;Apis"],
    ],
)
def test_a_name_of_several_words_is_one_label(labels, tmp_path):
    assert len(read_dataset("classes", table_of(tmp_path, labels)).classes) == len(labels)


def test_other_multi_label_tables_are_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="the labels cat, dog, and multi-label"):
        read_dataset("classes", table_of(tmp_path / "one-hot", ["1,0", "1,1"], "file,cat,dog"))
    rows = ({"file_name": f"{n}.png", "labels": labels} for n, labels in enumerate([["cat"], ["cat", "dog"]]))
    write(save_distinct(tmp_path / "lists", "0.png", "1.png") / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match="multi-label"):
        read_dataset("classes", tmp_path / "lists")
    with (imagefolder(tmp_path / "rows") / "train/metadata.csv").open("a") as file:
        file.write("0.png,elm\n")
    with pytest.raises(UserError, match="multi-label"):
        audit(read_dataset("classes", tmp_path / "rows")).check()


def test_another_column_serves_where_the_labels_are_several(tmp_path):
    table_of(tmp_path, ["cat,in", "dog,out", "cat|dog,in"], "file,label,place")
    Advice("Give each image one label, or name another").refusing(read_dataset, "classes", tmp_path)
    with pytest.raises(UserError, match="has the columns 'label', 'place', and none is 'plaice'"):
        read_dataset("classes", tmp_path, {"label_column": "plaice"})
    assert read_dataset("classes", tmp_path, {"label_column": "place"}).classes == ("in", "out")
