import json

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import label_sets, write_rows
from tests.helpers.layouts import write

NAMES = ["cat", "dog", "person"]
SETS = [
    ["cat"],
    ["cat", "dog"],
    [],
    ["dog", "person"],
    ["cat", "dog", "person"],
    ["person"],
    ["dog"],
    ["cat", "person"],
]


def joined(separator, sets=SETS):
    return [f'"{separator.join(names)}"' for names in sets]


def flags(yes, no, template="{}", sets=SETS):
    rows = (",".join(yes if name in names else no for name in NAMES) for names in sets)
    return [template.format(row, n=n, bit=n % 2, sex="fm"[n % 2]) for n, row in enumerate(rows)]


def quoted(cells):
    return ['"{}"'.format(cell.replace('"', '""')) for cell in cells]


FORMS = {
    "bar": ("file,labels", joined("|")),
    "semicolon": ("file,Finding Labels", joined("; ")),
    "comma": ("file,genre", joined(", ")),
    "space": ("image_name,tags", joined(" ")),
    "plus": ("file,label", joined("+")),
    "any header": ("photo,what it shows", joined("|")),
    "no header": ("", joined("|")),
    "json": ("file,labels", quoted(map(json.dumps, SETS))),
    "python": ("file,labels", quoted(map(repr, SETS))),
    "tuples": ("file,labels", quoted(repr(tuple(names)) for names in SETS)),
    "numpy": ("file,labels", quoted(repr(names).replace(",", "") for names in SETS)),
    "unquoted list": ("file,labels", [f'"[{", ".join(names)}]"' for names in SETS]),
    "object": ("file,labels", quoted(json.dumps({name: name in names for name in NAMES}) for names in SETS)),
    "typed": (
        "file,labels",
        ["cat|nan|", " Cat |dog|cat", "NaN", '"person, dog"', "dog;person;cat", "person", "DOG", "cat|person"],
    ),
    "numbered columns": ("file,label1,label2,label3", [",".join([*names, "", "", ""][:3]) for names in SETS]),
    "0 and 1": ("file,cat,dog,person", flags("1", "0")),
    "floats": ("file,cat,dog,person", flags("1.0", "0.0")),
    "booleans": ("file,cat,dog,person", flags("TRUE", "False")),
    "words": ("file,cat,dog,person", flags("Yes", "no")),
    "crosses": ("file,cat,dog,person", flags("x", "")),
    "CelebA": ("file,cat,dog,person", flags("1", "-1")),
    "other columns": (
        "file,Unnamed: 0,age,sex,patient_id,cat,dog,person,fold,is_valid,gender",
        flags("1", "0", "{n},4{n},{bit},{n},{},{bit},{bit},{sex}"),
    ),
    "measurements": ("file,brightness,cat,dog,person,bmi,todo", flags("1", "0", "0.{n},{},2{n}.5,")),
    "a label that no image has": ("file,cat,dog,person,bird", flags("1", "0", "{},0")),
    "both forms": ("file,labels,cat,dog,person", list(map(",".join, zip(joined("|"), flags("1", "0"), strict=True)))),
}


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory):
    return read_dataset("multi-label", write_rows(tmp_path_factory.mktemp("plain"), *FORMS["bar"])).fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_dataset(tmp_path, form, fingerprint):
    assert label_sets(write_rows(tmp_path, *FORMS[form])) == SETS
    assert read_dataset("multi-label", tmp_path).fingerprint == fingerprint


@pytest.mark.parametrize("presence", [None, "Confidence", "label", "is_visible"])
def test_a_row_for_each_image_and_label_gives_the_same_dataset(tmp_path, presence, fingerprint):
    write_rows(tmp_path, *FORMS["bar"])
    if presence:
        rows = [f"im{n:02},{name},{int(name in own)}" for n, own in enumerate(SETS) for name in NAMES]
    else:
        rows = [f"im{n:02},{name}" for n, own in enumerate(SETS) for name in own or [""]]
    write(tmp_path / "labels.csv", "\n".join([",".join(filter(None, ["ImageID,LabelName", presence])), *rows]))
    dataset = read_dataset("multi-label", tmp_path)
    assert dataset.fingerprint == fingerprint
    assert not audit(dataset).conflicts


def test_json_lines_give_the_same_dataset(tmp_path, fingerprint):
    (write_rows(tmp_path, *FORMS["bar"]) / "labels.csv").unlink()
    rows = ({"file_name": f"images/im{n:02}.png", "labels": names} for n, names in enumerate(SETS))
    write(tmp_path / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert read_dataset("multi-label", tmp_path).fingerprint == fingerprint


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["No Finding", "Mass|Pleural Thickening", "Mass"], [["No Finding"], ["Mass", "Pleural Thickening"], ["Mass"]]),
        (["tench, Tinca|eel", "eel", "tench, Tinca"], [["eel", "tench, Tinca"], ["eel"], ["tench, Tinca"]]),
        (["stop sign, car", "car", "stop sign"], [["car", "stop sign"], ["car"], ["stop sign"]]),
        (["""["a, b", "it's"]""", """['a, b']""", "[]"], [["a, b", "it's"], ["a, b"], []]),
        (["16 0", "7 1 2 0", "5"], [["0", "16"], ["0", "1", "2", "7"], ["5"]]),
        (["haze road", "haze slash_burn", "cloudy"], [["haze", "road"], ["haze", "slash_burn"], ["cloudy"]]),
        (["sports car", "race car", "tabby cat"], [["sports car"], ["race car"], ["tabby cat"]]),
        (["[0, 1, 1]", "[1, 0, 0]", "[0, 0, 0]"], [["1", "2"], ["0"], []]),
    ],
)
def test_names_keep_their_spaces_and_commas(tmp_path, cells, expected):
    assert label_sets(write_rows(tmp_path, "file,labels", quoted(cells * 3))) == expected * 3


def test_a_separator_that_the_cells_leave_open_is_asked_for(tmp_path):
    write_rows(tmp_path, "file,labels", ["traffic light car", "car", "traffic light", "bus car", "bus traffic light"])
    options = Advice("may be one label or several").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options)[0] == ["car", "light", "traffic"]
    write_rows(tmp_path, "file,labels", quoted(["tench, Tinca", "goldfish, Carassius"] * 3))
    with pytest.raises(DataError, match="label_separator=comma for several, or label_separator=none"):
        label_sets(tmp_path)
    assert label_sets(tmp_path, {"label_separator": "none"})[0] == ["tench, Tinca"]


def test_uncertain_labels_are_refused_until_an_option_decides(tmp_path):
    write_rows(tmp_path, "Path,Sex,Edema,Fracture", ["Male,1.0,", "Male,0.0,1.0", "Female,-1.0,1.0", "Male,,0.0"])
    options = Advice("which may mean uncertain").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options) == [["Edema"], ["Fracture"], ["Fracture"], []]
    assert label_sets(tmp_path, {"uncertain": "present"}) == [["Edema"], ["Fracture"], ["Edema", "Fracture"], []]
    write_rows(tmp_path, "Path,Edema,Fracture", ["1,0", "0,1", ",1", "1,1"])
    options = Advice("where other lines have 0 or 1").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options)[2] == ["Fracture"]
    write_rows(tmp_path, "Path,Edema,Fracture", ["1,0", "0,1", ",", "1,1"])
    with pytest.raises(DataError, match=r"Line 4 .* has no label"):
        label_sets(tmp_path)


def test_a_cell_that_is_no_flag_does_not_hide_its_label(tmp_path):
    write_rows(tmp_path, "file,cat,dog,person,bird", [*flags("1", "0", "{},{bit}"), "1,0,0,maybe"])
    Advice("If that column is no label").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, {"label_column": ["cat", "dog", "person"]}) == [*SETS, ["cat"]]


def test_columns_that_may_be_labels_are_left_to_the_user(tmp_path):
    write_rows(tmp_path, "file,cat,dog,person,train", flags("1", "0", "{},{bit}"))
    options = Advice("leaves open which column has").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options)[1] == ["cat", "dog", "train"]
    write_rows(tmp_path, "file,bus,train,cat,dog,person", flags("1", "0", "0,{bit},{}"))
    assert label_sets(tmp_path)[1] == ["cat", "dog", "train"]
    for header in ("diagnosis", "keywords"):
        write_rows(tmp_path, f"file,{header},cat,dog,person", flags("1", "0", "{sex},{}"))
        with pytest.raises(DataError, match=f"label_column=cat,dog,person, label_column={header}"):
            label_sets(tmp_path)


@pytest.mark.parametrize(
    ("header", "template", "other"),
    [
        ("diabetic,age,cat,dog,person", "{bit},4{n},{}", "diabetic"),
        ("cat,dog,person,smoker", "{},{bit}", "smoker"),
        ("cat,dog,person,indoors", "{},yes", "indoors"),
    ],
)
def test_a_flag_that_stands_apart_or_is_written_otherwise_is_asked_about(tmp_path, header, template, other):
    write_rows(tmp_path, f"file,{header}", flags("1", "0", template))
    with pytest.raises(DataError, match=rf"label_column=\S*{other}\S*, label_column=cat,dog,person\.$"):
        label_sets(tmp_path)


def test_a_label_among_the_others_is_not_dropped_for_its_name(tmp_path):
    write_rows(tmp_path, "file,bus,hospital,cat,dog,person", flags("1", "0", "0,{bit},{}"))
    options = Advice("leaves open which column has").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options)[1] == ["cat", "dog", "hospital"]


def test_a_missing_column_is_named(tmp_path):
    write_rows(tmp_path, *FORMS["0 and 1"])
    Advice("Name the right one with").refusing(label_sets, tmp_path, {"label_column": "cat,bird"})
    assert label_sets(tmp_path, {"label_column": "cat,dog"})[3] == ["dog"]


@pytest.mark.parametrize(
    ("form", "row"),
    [
        ("bar", ""),
        ("bar", "?"),
        ("bar", "unknown"),
        *(("0 and 1", row) for row in (",,", "0,0,0", "-1,-1,-1", "?,?,?", "0.5,0.5,0.5")),
    ],
)
@pytest.mark.parametrize("in_one_table", [False, True])
def test_a_blank_test_table_is_no_set_of_negatives(tmp_path, form, row, in_one_table):
    header, rows = FORMS[form]
    if in_one_table:
        write_rows(tmp_path, f"{header},split", [*(f"{each},train" for each in rows), *[f"{row},test"] * 3])
    else:
        write_rows(write_rows(tmp_path, header, rows, "train.csv"), header, [row] * 3, "test.csv", first=8)
    assert label_sets(tmp_path) == SETS
    assert "The split 'test' has no labels, and is not used." in read_dataset("multi-label", tmp_path).notes
    with pytest.raises(DataError, match="has no label"):
        label_sets(tmp_path, {"eval_split": "test"})


@pytest.mark.parametrize(
    ("header", "rows"),
    [("file,labels", ["cat|bird", "", "Dog"]), ("file,Dog,bird,cat", ["0,1,1", "0,0,0", "1,0,0"])],
)
@pytest.mark.parametrize("form", ["bar", "0 and 1"])
def test_the_labels_are_those_of_the_training_split(tmp_path, form, header, rows):
    write_rows(write_rows(tmp_path, *FORMS[form], "train.csv"), header, rows, "val.csv", first=8)
    assert label_sets(tmp_path) == [*SETS, ["cat"], [], ["dog"]]
    dataset = read_dataset("multi-label", tmp_path)
    assert dataset.classes == tuple(NAMES)
    assert dataset.cautions == ("these labels have no training image, so they are not scored: bird.",)


def test_a_scored_split_with_other_names_alone_is_refused(tmp_path):
    write_rows(write_rows(tmp_path, *FORMS["bar"], "train.csv"), "file,labels", ["0|1", "2"], "val.csv", first=8)
    with pytest.raises(DataError, match="only labels that no training image has: 0, 1, 2"):
        label_sets(tmp_path)


@pytest.mark.parametrize("form", ["bar", "space", "0 and 1"])
def test_an_image_with_two_lists_of_labels_is_a_conflict(tmp_path, form):
    header, rows = FORMS[form]
    table = write_rows(tmp_path, header, rows) / "labels.csv"
    table.write_text(f"{table.read_text()}im00.png,{rows[3]}\n")
    assert (
        "listed twice with different labels: images/im00.png"
        in audit(read_dataset("multi-label", tmp_path)).conflicts[0]
    )


@pytest.mark.parametrize("form", ["bar", "0 and 1"])
def test_classification_names_the_task_that_reads_several_labels(tmp_path, form):
    with pytest.raises(DataError, match="the task `multi-label`"):
        read_dataset("classes", write_rows(tmp_path, *FORMS[form]))


@pytest.mark.parametrize("suffix", [".png", ""])
def test_an_object_with_a_list_for_each_image_gives_the_same_dataset(tmp_path, suffix, fingerprint):
    (write_rows(tmp_path, *FORMS["bar"]) / "labels.csv").unlink()
    write(tmp_path / "labels.json", json.dumps({f"im{n:02}{suffix}": names for n, names in enumerate(SETS)}))
    assert read_dataset("multi-label", tmp_path).fingerprint == fingerprint


def test_the_table_of_chest_x_ray_14_is_read(tmp_path):
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
    header += "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],"
    rows = [f"{cell},{n % 2},{n // 2},5{n},M,PA,2682,2749,0.143,0.143," for n, cell in enumerate(joined("|"))]
    assert label_sets(write_rows(tmp_path, header, rows)) == SETS
    assert read_dataset("multi-label", tmp_path).whole.columns["Patient ID"]


def test_a_slip_does_not_hide_the_separator(tmp_path):
    table = write_rows(tmp_path, "file,tags", ["haze primary", "clear primary", "clear primary road", "haze road"] * 3)
    table = table / "labels.csv"
    text = table.read_text()
    table.write_text(f"{text}im00.png,clear road\n")
    assert audit(read_dataset("multi-label", tmp_path)).conflicts
    table.write_text(text.replace("haze road", "haze;road", 1))
    with pytest.raises(DataError, match="label_separator=space for several, or label_separator=';' for one"):
        label_sets(tmp_path)


def test_labels_may_have_headers_that_resemble_other_columns(tmp_path):
    write_rows(tmp_path, "file,scaffold,intestine,COVID,fold_1", flags("1", "0", "{},{bit}"))
    assert read_dataset("multi-label", tmp_path).classes == ("COVID", "intestine", "scaffold")


def test_flags_in_a_cell_take_the_names_of_the_option(tmp_path):
    write_rows(tmp_path, "file,labels", ["0 1", "1 1", "1 0"])
    assert label_sets(tmp_path, {"classes": "dog,cat"}) == [["cat"], ["cat", "dog"], ["dog"]]
    assert not read_dataset("multi-label", tmp_path, {"classes": "dog,cat"}).notes


@pytest.mark.parametrize(
    ("cells", "message"), [(["a|b"] * 3, "has the same labels"), (["1.5", "2.25", "3.5"], "the task `regression`")]
)
def test_labels_that_teach_nothing_are_refused(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        label_sets(write_rows(tmp_path, "file,target", cells))


def test_pairs_of_numbers_may_be_decimals(tmp_path):
    write_rows(tmp_path, "file;target", ["1,5", "2", "2,5"] * 3)
    options = Advice("If they number the labels").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options)[:2] == [["1", "5"], ["2"]]


def test_the_scored_split_does_not_respell_the_labels(tmp_path):
    write_rows(write_rows(tmp_path, *FORMS["bar"], "train.csv"), "file,labels", ["CAT", ""] * 6, "night.csv", first=8)
    assert label_sets(tmp_path, {"eval_split": "night"}) == SETS + [["cat"], []] * 6


@pytest.mark.parametrize("cells", [(2, 1, 0, 3), (2, 4, 1, 3), (0.8, 0.1, 0.25, 0.5)])
def test_grades_and_probabilities_do_not_hide_their_label(tmp_path, cells):
    write_rows(tmp_path, "file,edema,cat,dog", [f"{cell},{n % 2},{n // 2}" for n, cell in enumerate(cells)])
    with pytest.raises(DataError, match=rf"Line 2 .* has '{cells[0]}' for 'edema'"):
        label_sets(tmp_path)


@pytest.mark.parametrize("header", ["count", "n_tags", "num_labels"])
def test_classification_does_not_take_the_count_of_the_labels_for_classes(tmp_path, header):
    write_rows(tmp_path, f"file,tags,{header}", [f"{'|'.join(names)},{len(names)}" for names in SETS])
    options = Advice("If the counts are the classes").refusing(read_dataset, "classes", tmp_path)
    assert read_dataset("classes", tmp_path, options).classes == ("0", "1", "2", "3")


def test_a_scored_split_that_gives_every_image_the_same_labels_is_refused(tmp_path):
    write_rows(write_rows(tmp_path, *FORMS["bar"], "train.csv"), "file,labels", ["cat|dog"] * 3, "test.csv", first=8)
    assert label_sets(tmp_path, Advice("so there is nothing to rank").refusing(label_sets, tmp_path)) == SETS


def test_a_table_without_a_header_may_have_a_name_in_each_cell(tmp_path):
    write_rows(tmp_path, "", ["cat,dog", "cat", "dog,bird"])
    options = Advice("leaves open which column has").refusing(label_sets, tmp_path)
    assert label_sets(tmp_path, options) == [["cat", "dog"], ["cat"], ["bird", "dog"]]
