"""The classes come from the table or the folders that are meant, and the choice is the user's where either may be."""

import json
import shlex
import shutil

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import write
from tests.helpers.support import save_distinct

TRAIN, TEST = range(8), range(8, 12)
ONE_HOT = "i{n},{mel}.0,{nv}.0,0.0"
TABLE_IS_MEANT = {
    "HAM10000": (
        "HAM_images_part_{part}/i{n}.jpg",
        {
            "HAM_metadata.csv": ("lesion_id,image_id,dx,dx_type,age,sex", "L{n},i{n},{dx},{site},4{part},{sex}"),
            "hmnist.csv": ("pixel0,pixel1,label", "{n},3,{mel}"),
        },
    ),
    "usual headers and parts": ("images_00{part}/images/{n}.png", {"labels.csv": ("file,label", "{n}.png,{dx}")}),
    "sites by name": ("site_{part}/{n}.png", {"liste.csv": ("Bild;Befund", "{n}.png;{dx}")}),
    "sites by a column": ("{site}/{n}.png", {"data.csv": ("scan,hospital,Diagnosis", "{n}.png,{site},{dx}")}),
    "patients": ("patient_{patient}/{n}.png", {"data.csv": ("path,label", "patient_{patient}/{n}.png,{dx}")}),
    "a row for each patient": ("{patient}/s{n}.png", {"clinical.csv": ("PatientID,diagnosis", "{patient},{dx}")}),
    "a row for each case": ("train/00{patient}/t1/{n}.png", {"train.csv": ("case,status", "{patient},{dx}")}),
    "numbered patients": ("{patient}/{n}.png", {"data.csv": ("path,label", "{patient}/{n}.png,{dx}")}),
    "results of a laboratory": ("images/{n}.png", {"biopsy_results.csv": ("file,diagnosis", "{n}.png,{dx}")}),
    "an id among many columns": ("part_{part}/P_{n}.png", {"m.csv": ("age,sex,dx,img_id", "3,{sex},{dx},P_{n}")}),
    "a table of boxes beside it": (
        "images_00{part}/{n}.png",
        {
            "Data_Entry.csv": ("Image Index,Finding Labels,Patient ID", "{n}.png,{dx},{patient}"),
            "BBox_List.csv": ("Image Index,Finding Label,Bbox [x,y,w,h]", "{n}.png,{dx},1,2,3,4", range(4)),
        },
    ),
    "a list": ("part {part}/{n}.png", {"labels.txt": ("", "part {part}/{n}.png {dx}")}),
    "APTOS": ("train_images/a{n}.png", {"train.csv": ("id_code,diagnosis", "a{n},{dx}")}),
    "an index beside the names": ("{n}.png", {"list.csv": (",id,photo,label", "{n},{mel},{n}.png,{dx}")}),
    "no header and no suffix": ("images/a{n}.png", {"list.csv": ("", "a{n},{dx}")}),
    "zeros that Excel dropped": ("scans/000{n}.png", {"list.csv": ("id,label", "{n},{dx}")}),
    "a folder of tables": ("images/{n}.png", {"annotations/all.csv": ("file,label", "{n}.png,{dx}")}),
    "one-hot": ("ISIC_Input/ISIC_Input/i{n}.jpg", {"GroundTruth.csv": ("image,mel,nv,UNK", ONE_HOT)}),
    "a number and a name": ("{n}.png", {"all.csv": ("file,class,category", "{n}.png,{dx},{mel}")}),
    "a label and its kinds": ("{n}.png", {"all.csv": ("file,label,class", "{n}.png,{dx},{patient}")}),
    "a label and a category": ("{n}.png", {"all.csv": ("file,category,label", "{n}.png,{site},{dx}")}),
    "one trait": ("{n}.png", {"scans.csv": ("file,width,quality", "{n}.png,6{part},{dx}")}),
    "a label and another fact": ("{n}.png", {"all.csv": ("file,species,label", "{n}.png,{site},{dx}")}),
}
TABLES_GIVE_SPLITS = {
    "ISIC 2018": (
        "ISIC_{split}_Input/i{n}.jpg",
        {
            "ISIC_Training_GroundTruth/ISIC_Training_GroundTruth.csv": ("image,mel,nv,df", ONE_HOT, TRAIN),
            "ISIC_Test_GroundTruth/ISIC_Test_GroundTruth.csv": ("image,mel,nv,df", ONE_HOT, TEST),
        },
    ),
    "a table in each split": (
        "{split}/{n}.png",
        {"train/a.csv": ("file,dx", "{n}.png,{dx}", TRAIN), "test/a.csv": ("file,dx", "{n}.png,{dx}", TEST)},
    ),
    "two headers": (
        "images/{n}.png",
        {"train.csv": ("file,label", "{n}.png,{dx}", TRAIN), "test.csv": ("photo,truth", "{n}.png,{dx}", TEST)},
    ),
    "splits alone": ("{dx}/{n}.png", {"splits.csv": ("file,split", "{dx}/{n}.png,{split}")}),
    "lists of paths": (
        "{dx}/{n}.png",
        {"train.txt": ("", "{dx}/{n}.png", TRAIN), "test.csv": ("path", "{dx}/{n}.png", TEST)},
    ),
    "lists with labels in a folder": (
        "part_{part}/{n}.png",
        {
            f"splits/{name}.txt": ("", "part_{part}/{n}.png {dx}", rows)
            for name, rows in (("train", TRAIN), ("test", TEST))
        },
    ),
    "a split column": ("{dx}/{n}.png", {"birds.csv": ("filepaths,species,data set", "{dx}/{n}.png,{dx},{split}")}),
}
FOLDERS_ARE_MEANT = {
    "facts about the files": ("file,width,photographer,date", "{n}.png,6{part},{site},2024-01-0{part}"),
    "the same classes": ("image_id,dx,sex", "{n},{dx},{sex}"),
    "the same classes as numbers": ("photo,class_id", "{dx}/{n}.png,{mel}"),
    "the same classes, one-hot": ("file,x1,x2", "{n}.png,{mel},{nv}"),
    "features": ("file," + ",".join(f"f{n}" for n in range(40)), "{n}.png" + ",0.{part}" * 40),
    "predictions": ("file,predicted_class,confidence", "{n}.png,{site},0.{part}"),
    "other images": ("photo,diagnosis", "x{n}.png,{site}"),
    "facts about the patients": ("file,age,sex", "{n}.png,4{part},{sex}"),
    "a training log": ("epoch,loss,stage", "{n},0.{n},{part}"),
    "facts about the classes": ("class,family", "{dx},x"),
    "too wide for a wrong delimiter": ("", "a" + ",0.123456" * 20_000),
}


@pytest.mark.parametrize("case", TABLE_IS_MEANT)
def test_the_table_gives_the_classes(case, tmp_path):
    assert classes_read(write_set(tmp_path, *TABLE_IS_MEANT[case])) == classes_by("{dx}")


@pytest.mark.parametrize("case", TABLES_GIVE_SPLITS)
def test_tables_give_the_splits_too_and_pre_training_follows_them(case, tmp_path):
    assert classes_read(write_set(tmp_path, *TABLES_GIVE_SPLITS[case])) == classes_by("{dx}")
    assert scored_numbers(tmp_path) == list(TEST)
    assert len(read_dataset("none", tmp_path).train.samples) == len(TRAIN)


@pytest.mark.parametrize("image", ["{dx}/{n}.png", "{split}/{dx}/{n}.png"])
def test_class_folders_keep_their_fingerprint_beside_other_tables(image, tmp_path):
    before = read_dataset("classes", write_set(tmp_path, image, {})).fingerprint
    for case, table in FOLDERS_ARE_MEANT.items():
        dataset = read_dataset("classes", write_set(tmp_path, image, {"extra.csv": table}))
        assert dataset.fingerprint == before, case
        assert audit(dataset).unused == {"extra.csv": 1}, case


@pytest.mark.parametrize(
    ("image", "name", "header", "row"),
    [
        ("{site}/{n}.png", "data.csv", "path,label", "{site}/{n}.png,{dx}"),
        ("{site}/{n}.png", "data.csv", "Bild,Befund", "{n}.png,{dx}"),
        ("{site}/{n}.png", "lab_results.csv", "file,diagnosis", "{n}.png,{dx}"),
        ("{site}/{n}.png", "labels.txt", "", "{site}/{n}.png {dx}"),
        ("{site}/{n}.png", "my labels.csv", "file,quality", "{n}.png,{dx}"),
        ("{site}/{n}.png", "people.csv", "file,gender", "{n}.png,{dx}"),
        ("{site}/{n}.png", "data.csv", "file,Klinik,dx", "{n}.png,{site},{dx}"),
        ("{site}/{n}.png", "data.csv", "file,Befund,Seite", "{n}.png,{dx},{sex}"),
        ("{split}/{site}/{n}.png", "data.csv", "file,diagnosis,split", "{n}.png,{dx},{split}"),
        ("{split}/{site}/{n}.png", "data.csv", "file,diagnosis", "{n}.png,{dx}"),
    ],
)
def test_either_may_be_meant_until_an_option_chooses(image, name, header, row, tmp_path):
    write_set(tmp_path, image, {name: (header, row)})
    with pytest.raises(UserError) as caught:
        classes_read(tmp_path)
    by_folders, _, by_table = str(caught.value).rpartition(" or ")
    assert classes_read(tmp_path, Advice("has class folders, and").in_text(by_folders)) == classes_by("{site}")
    options = dict(setting.split("=") for setting in shlex.split(by_table.rstrip(".")) if "=" in setting)
    assert classes_read(tmp_path, options) == classes_by("{dx}")
    assert "{split}" not in image or scored_numbers(tmp_path, options) == list(TEST)


@pytest.mark.parametrize(
    "header", ["file,label,class", "file,class,Diagnosis", "file,species,Disease Name", "file,Befund,quality"]
)
def test_one_of_several_columns_must_be_chosen(header, tmp_path):
    write_set(tmp_path, "{n}.png", {"all.csv": (header, "{n}.png,{dx},{site}")})
    options = Advice("could be the labels. Choose with").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("{dx}")
    assert len(read_dataset("none", tmp_path).train.samples) == 12
    note = read_dataset("classes", tmp_path, options).notes
    assert "label_column" in Advice("(set by --data-option label_column=NAME, split_column").in_text(note)
    assert classes_read(tmp_path, {"label_column": header.split(",")[2]}) == classes_by("{site}")


def test_a_column_that_is_seldom_a_label_must_be_named(tmp_path):
    write_set(tmp_path, "{n}.png", {"faces.csv": ("photo,age,gender", "{n}.png,4{part},{sex}")})
    Advice("Name the column of the labels with").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, {"label_column": "gender"}) == classes_by("{sex}")


def test_the_folders_that_a_table_names_are_groups(tmp_path):
    dataset = read_dataset("classes", write_set(tmp_path, *TABLE_IS_MEANT["a row for each patient"]))
    trained, scored = ({each["img_path"].split("/")[-2] for each in split.samples} for split in dataset.splits)
    assert scored and trained.isdisjoint(scored)


def test_a_folder_that_is_there_twice_counts_once_and_namesakes_need_their_paths(tmp_path):
    write_set(tmp_path, *TABLE_IS_MEANT["HAM10000"])
    shutil.copytree(tmp_path / "HAM_images_part_1", tmp_path / "ham_images_part_1")
    assert classes_read(tmp_path) == classes_by("{dx}")
    save_distinct(tmp_path, "HAM_images_part_2/i0.jpg")
    with pytest.raises(UserError, match=r"Line 2 .* 'i0', which may be any of .* Give its path"):
        classes_read(tmp_path)
    write(table := tmp_path / "HAM_metadata.csv", table.read_text().replace(",i0,", ",HAM_images_part_1/i0.jpg,"))
    assert classes_read(tmp_path) == classes_by("{dx}")


def test_class_folders_train_where_a_table_labels_only_the_test_images(tmp_path):
    for header in ("Path,ClassId", "path,label"):
        write_set(tmp_path, "Train/{dx}/{n}.png", {"Test.csv": (header, "Test/{n}.png,{dx}", range(12, 16))})
        save_distinct(tmp_path, *(f"Test/{n}.png" for n in range(12, 16)))
        assert classes_read(tmp_path) == classes_by("{dx}", range(16))
        assert scored_numbers(tmp_path) == [12, 13, 14, 15]


def test_parts_beside_labels_that_are_not_read_are_no_classes(tmp_path):
    assert classes_read(write_set(tmp_path, "part_{part}/{n}.png", {})) == classes_by("part_{part}")
    write(tmp_path / "HAM.xlsx", "PK")
    options = Advice("whose names are hardly those of classes").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("part_{part}")
    write_set(tmp_path, "part_{part}/{n}.png", {"diagnoses.csv": ("path,label", "{n}.png,{dx}")})
    assert classes_read(tmp_path) == classes_by("{dx}")


def test_predictions_are_labels_only_if_an_option_says_so(tmp_path):
    write_set(tmp_path, "{n}.png", {"predictions.csv": ("path,label", "{n}.png,{dx}")})
    options = Advice("is named for predictions").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("{dx}")


def test_a_models_results_leave_the_classes_to_the_folders(tmp_path):
    write_set(tmp_path, "{dx}/{n}.png", {"results.csv": ("path,label", "{dx}/{n}.png,{part}")})
    assert classes_read(tmp_path) == classes_by("{dx}")


@pytest.mark.parametrize("as_records", [False, True])
def test_labels_in_json(as_records, tmp_path):
    labels = {f"{n}.png": name for n, name in classes_by("{dx}").items()}
    content = [{"image": image, "label": name} for image, name in labels.items()] if as_records else labels
    write(write_set(tmp_path, "part_{part}/{n}.png", {}) / "labels.json", json.dumps(content))
    assert classes_read(tmp_path) == classes_by("{dx}")


def test_a_space_in_a_listed_path_sets_no_label_apart(tmp_path):
    path = "{sex} {dx}/{n}.png"
    write_set(tmp_path, path, {"train.txt": ("", path, TRAIN), "test.txt": ("", path, TEST)})
    assert classes_read(tmp_path) == classes_by("{sex} {dx}")
    assert scored_numbers(tmp_path) == list(TEST)


def test_the_names_of_the_classes_are_no_table(tmp_path):
    write(write_set(tmp_path, "{dx}/{n}.png", {}) / "labels.txt", "0 mel\n1 nv\n")
    write(tmp_path / "label_map.json", json.dumps({"0": "mel", "1": "nv"}))
    assert classes_read(tmp_path) == classes_by("{dx}")


def test_a_workbook_of_labels_must_be_saved_as_csv_or_passed_over(tmp_path):
    write(write_set(tmp_path, "{site}/{n}.png", {}) / "labels.xlsx", "PK")
    options = Advice("workbooks are not read").refusing(classes_read, tmp_path)
    assert classes_read(tmp_path, options) == classes_by("{site}")
    write_set(tmp_path, "{site}/{n}.png", {"labels.csv": ("file,hospital,dx", "{n}.png,{site},{dx}")})
    assert classes_read(tmp_path) == classes_by("{dx}")
