import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import targets, write_rows

VALUES = [1234.5, -2.0, 0.0, 0.003, 17.0, 1e6]
PLAIN = ["1234.5", "-2", "0", "0.003", "17", "1000000"]
FORMS = {
    "plain": ("file,weight", PLAIN),
    "no header": ("", PLAIN),
    "exponents": ("file,target", ["1.2345E+03", "-2.0", "-0.0", "3e-3", "+17.", "1e6"]),
    "decimal commas": ("Datei;Gewicht", ["1234,5", "-2", "0", "0,003", "17,000", "1,00E+06"]),
    "German thousands": ("file;weight", ["1.234,5", "-2", "0", "0,003", "17", "1.000.000"]),
    "English thousands": ("file,weight", ['"1,234.5"', "-2", "0", ".003", "17.000", '"10,00,000"']),
    "spaces": ("file;weight", [" 1\xa0234,5 ", "\N{MINUS SIGN}2", "0", ",003", "\uff11\uff17", "1 000 000"]),
    "kept as text": ("file,weight", ["1'234.5", "'-2", '"=""0"""', "0.003", "17", "1000000"]),
    "other columns": (
        "file,id,Unnamed: 0,patient,subject_id,kfold,width,height,male,date,species,mass",
        [f"{9 * n},{n},{n},{n},{n % 3},6{n},4{n},{n % 2},2024-01-0{n + 1},cod,{cell}" for n, cell in enumerate(PLAIN)],
    ),
    "target beside others": ("file,age,target", [f"3{n},{cell}" for n, cell in enumerate(PLAIN)]),
}


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory):
    return read_dataset("numbers", write_rows(tmp_path_factory.mktemp("plain"), *FORMS["plain"])).fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_dataset(tmp_path, form, fingerprint):
    assert targets(write_rows(tmp_path, *FORMS[form])) == VALUES
    dataset = read_dataset("numbers", tmp_path)
    assert (dataset.fingerprint, dataset.classes) == (fingerprint, ())


def test_the_last_digit_of_a_target_changes_the_fingerprint(tmp_path, fingerprint):
    write_rows(tmp_path, "file,weight", ["1234.5000000000002", *PLAIN[1:]])
    assert read_dataset("numbers", tmp_path).fingerprint != fingerprint


@pytest.mark.parametrize(
    "cell", ["n/a", "12 kg", ">90", "inf", "NaN", "1e999", "2024-03-01", "1.2.2024", "5%", "10²", "1_000", "3-4", "1 2"]
)
def test_a_label_that_is_no_number_is_named(tmp_path, cell):
    write_rows(tmp_path, "file,sex,weight", [f"f,{each}" for each in [*PLAIN, cell]])
    with pytest.raises(DataError, match=rf"Line 8 of .*labels.csv has the target '{cell}', which is no number"):
        targets(tmp_path)


@pytest.mark.parametrize("template", ["{} kg", "2024-03-0{}"])
def test_a_column_without_any_number_is_named_by_its_first_cell(tmp_path, template):
    write_rows(tmp_path, "file,weight", [template.format(n) for n in range(1, 7)])
    with pytest.raises(DataError, match=rf"Line 2 .* '{template.format(1)}', which is no number"):
        targets(tmp_path)


@pytest.mark.parametrize(
    ("header", "cells", "by_point", "by_comma"),
    [("file,price", ['"1,250"', "980", "15"], 1250, 1.25), ("file;price", ["1.250", "980", "15"], 1.25, 1250)],
)
def test_a_mark_that_may_be_either_is_asked_for(tmp_path, header, cells, by_point, by_comma):
    write_rows(tmp_path, header, cells)
    options = Advice("decimal=comma. Choose one").refusing(targets, tmp_path)
    assert targets(tmp_path, options)[0] == by_point
    assert targets(tmp_path, {"decimal": "comma"})[0] == by_comma


@pytest.mark.parametrize(
    ("header", "cells"), [("file,x", ["1.250", "2.125", "3"]), ("file;x", ["1,250", "2,125", "3,000"])]
)
def test_three_decimals_are_read_by_the_delimiter(tmp_path, header, cells):
    assert targets(write_rows(tmp_path, header, cells)) == [1.25, 2.125, 3]


@pytest.mark.parametrize("header", ["age,weight", "height,weight", "label,weight", "plants,weight", "skinfold,weight"])
def test_several_measurements_are_left_to_the_user(tmp_path, header):
    write_rows(tmp_path, f"file,{header}", [f"{n % 3},{cell}" for n, cell in enumerate(PLAIN)])
    with pytest.raises(DataError, match=f"label_column={header.replace(',', ', label_column=')}"):
        targets(tmp_path)
    Advice("A regression has one target").refusing(targets, tmp_path, {"label_column": header})
    assert targets(tmp_path, {"label_column": "weight"}) == VALUES


@pytest.mark.parametrize("header", ["id", "index", "fold", "width", "patient_id", "image_height"])
def test_what_only_numbers_the_images_is_never_guessed(tmp_path, header):
    write_rows(tmp_path, f"file,{header}", PLAIN)
    with pytest.raises(DataError, match=r"none is known to hold the target.*label_column=NAME"):
        targets(tmp_path)
    assert targets(tmp_path, {"label_column": header}) == VALUES


def test_a_flag_that_is_headed_target_does_not_hide_a_measurement(tmp_path):
    write_rows(tmp_path, "file,weight,target", [f"{cell},{n % 2}" for n, cell in enumerate(PLAIN)])
    with pytest.raises(DataError, match="label_column=target, label_column=weight"):
        targets(tmp_path)


def test_a_code_for_a_missing_value_is_no_target(tmp_path):
    with pytest.raises(DataError, match=r"im01\.png has the target -999, a code for a missing value"):
        targets(write_rows(tmp_path, "file,age", ["31", "-999", "0", "-999"]))
    assert targets(write_rows(tmp_path, "file,altitude", ["31", "-999", "-4"])) == [31, -999, -4]


def test_a_constant_target_is_refused(tmp_path):
    write_rows(tmp_path, "file,target,mass", [f"{'3.0' if n else '3'},{cell}" for n, cell in enumerate(PLAIN)])
    Advice("so there is nothing to learn").refusing(targets, tmp_path)
    assert targets(tmp_path, {"label_column": "mass"}) == VALUES


def test_blank_cells_are_decided_as_in_classification(tmp_path):
    write_rows(tmp_path, "file,weight", [*PLAIN, ""], "train.csv")
    with pytest.raises(DataError, match=r"Line 8 of .*train.csv has no label. Fill it in"):
        targets(tmp_path)
    write_rows(tmp_path, "file,weight", PLAIN, "train.csv")
    for withheld in ("", "?", "NaN", "-999"):
        assert targets(write_rows(tmp_path, "file,weight", [withheld] * 3, "test.csv", first=10)) == VALUES
    write_rows(tmp_path, "file,weight", ["0.5", "", "-1"], "test.csv", first=10)
    with pytest.raises(DataError, match="only 2 labels for 3 images"):
        targets(tmp_path)
    assert targets(tmp_path, {"eval_split": "test"}) == [*VALUES, 0.5, -1]
    write_rows(tmp_path, "file,weight", ["0"] * 3, "test.csv", first=10)
    assert targets(tmp_path, Advice("which leaves R² undefined").refusing(targets, tmp_path)) == VALUES


def test_a_scored_table_with_another_measurement_is_refused(tmp_path):
    write_rows(write_rows(tmp_path, "file,weight", PLAIN, "train.csv"), "file,length", PLAIN, "val.csv", first=10)
    with pytest.raises(DataError, match="has 'length' instead"):
        targets(tmp_path)


def test_an_image_with_two_targets_is_a_conflict(tmp_path):
    table = write_rows(tmp_path, *FORMS["plain"]) / "labels.csv"
    table.write_text(f"{table.read_text()}im00.png,5\n")
    assert "different labels: images/im00.png" in audit(read_dataset("numbers", tmp_path)).conflicts[0]


@pytest.mark.parametrize("header", ["weight", "target"])
@pytest.mark.parametrize("has_scored_table", [False, True])
def test_classification_names_the_task_that_reads_measurements(tmp_path, header, has_scored_table):
    write_rows(tmp_path, f"file,{header}", PLAIN, "train.csv")
    if has_scored_table:
        write_rows(tmp_path, f"file,{header}", ["2.5", "3.5"], "val.csv", first=10)
    with pytest.raises(DataError, match="the task `regression`"):
        read_dataset("classes", tmp_path)


def test_one_decimal_comma_does_not_make_thousands_of_the_other_cells(tmp_path):
    write_rows(tmp_path, "file,weight", ["1.250", "2.125", '"2,5"'])
    with pytest.raises(DataError, match=r"is 1\.25 with --data-option decimal=point and 1250 with"):
        targets(tmp_path)


def test_another_column_never_stands_in_for_a_broken_target(tmp_path):
    write_rows(tmp_path, "file,age,target", [f"3{n},unknown" for n in range(4)])
    with pytest.raises(DataError, match="the target 'unknown', which is no number"):
        targets(tmp_path)


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (";", "utf-8-sig")])
def test_a_spreadsheet_with_a_title_gives_the_same_dataset(tmp_path, delimiter, encoding, fingerprint):
    table = write_rows(tmp_path, *FORMS["decimal commas"]) / "labels.csv"
    text = f"Wägung März;\n;\n{table.read_text()};\n".replace(";", delimiter).replace("\n", "\r\n")
    table.write_bytes(text.encode(encoding))
    assert read_dataset("numbers", tmp_path).fingerprint == fingerprint
