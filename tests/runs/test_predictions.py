"""`predictions.csv` gives the record's score again, and keeps users' text as text."""

import csv
from pathlib import Path

import numpy as np
import pandas
import pytest
from pycocotools.coco import COCO
from sklearn import metrics

from ge2ae import UserError, load_model, load_results
from ge2ae.data.class_names import distinct_names
from ge2ae.utils.spreadsheets import as_csv, from_csv
from tests.helpers import layouts
from tests.helpers.support import ge2ae, probed, record, save_distinct

pytestmark = pytest.mark.slow
ODD_NAMES = ("=1+1", "007", "7", "'@a", 'é, "b"', "-1")


def table(folder):
    return pandas.read_csv(folder / "predictions.csv", keep_default_na=False)


def with_prefix(frame, prefix):
    return frame[[column for column in frame if column.startswith(prefix)]]


def mean_ap(frame):
    logits = with_prefix(frame, "logit:")
    truth = [[name.removeprefix("logit:") in labels.split("; ") for name in logits] for labels in frame.label]
    return 100 * metrics.average_precision_score(truth, logits)


def mean_nmi(frame):
    runs = with_prefix(frame, "cluster:")
    return 100 * np.mean([metrics.normalized_mutual_info_score(frame.label, runs[name]) for name in runs])


def mean_iou(frame):
    return 100 * np.mean(with_prefix(frame, "intersection:").sum().values / with_prefix(frame, "union:").sum().values)


@pytest.mark.parametrize(
    ("task", "labels", "metric", "score"),
    [
        ("knn", "classes", "top1", lambda frame: 100 * metrics.accuracy_score(frame.label, frame.predicted)),
        ("regression", "numbers", "r2", lambda frame: metrics.r2_score(frame.label, frame.predicted)),
        ("multi-label", "multi-label", "map", mean_ap),
        ("clustering", "classes", "nmi", mean_nmi),
        ("retrieval", "classes", "map_at_r", lambda frame: 100 * frame.map_at_r.mean()),
        ("linear-seg", "masks", "miou", mean_iou),
    ],
)
def test_the_table_gives_the_records_score(task, labels, metric, score, shapes, encoder_file, tmp_path):
    folder = probed(task, encoder_file, shapes[labels], tmp_path)[metric]["folder"]
    frame = table(folder)
    assert score(frame) == pytest.approx(record(folder)["metrics"][metric], abs=0.01)
    assert all((shapes[labels] / path).is_file() for path in frame.path)
    assert frame.path.is_unique


def test_a_detector_counts_each_images_objects(shapes, encoder_file, tmp_path):
    folder = probed("frozen-det", encoder_file, shapes["boxes"], tmp_path, image_size=64)["box_ap"]["folder"]
    frame = table(folder)
    shown = load_model(folder)([shapes["boxes"] / path for path in frame.path])
    assert list(frame.found + frame["false"]) == [len(each["objects"]) for each in shown]
    annotations = shapes["boxes"] / "val/instances.json"
    coco = COCO(annotations)
    objects = {image["file_name"]: len(coco.imgToAnns[image["id"]]) for image in coco.imgs.values()}
    assert list(frame.found + frame.missed) == [objects[Path(path).name] for path in frame.path]


def test_each_row_is_what_the_model_says_of_its_path(shapes, encoder_file, tmp_path):
    folder = probed("linear", encoder_file, shapes["classes"], tmp_path)["top1"]["folder"]
    rows = load_results(tmp_path).predictions("small", "linear")
    assert list(rows[0]) == ["path", "label", "predicted", "confidence", "group"]
    for row, prediction in zip(
        rows, load_model(folder)([shapes["classes"] / row["path"] for row in rows]), strict=True
    ):
        assert row["label"] == row["path"].split("/")[1]
        assert row["predicted"] == prediction["labels"][0]["class"]
        assert row["confidence"] == pytest.approx(prediction["labels"][0]["score"], abs=1e-3)


def test_cross_validated_rows_keep_odd_names_and_their_groups(encoder_file, tmp_path):
    names = [
        f"{name}/p{number}x{patient}_{shot}.png"
        for number, name in enumerate(ODD_NAMES)
        for patient in range(5)
        for shot in "ab"
    ]
    data = save_distinct(tmp_path / "data", *names)
    folder = probed("knn", encoder_file, data, tmp_path, {"group_by": r"regex:p\dx\d"})["top1"]["folder"]

    rows = load_results(tmp_path).predictions("small", "knn")
    assert sorted(row["path"] for row in rows) == sorted(names)
    assert all(row["label"] == row["path"].split("/")[0] for row in rows)
    assert (
        len({(row["path"][:-5], row["group"], row["fold"]) for row in rows})
        == len({row["group"] for row in rows})
        == 30
    )
    accuracy = np.mean([row["label"] == row["predicted"] for row in rows])
    assert 100 * accuracy == pytest.approx(record(folder)["metrics"]["top1"], abs=1e-3)

    path = folder / "predictions.csv"
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.reader(file))
    assert not any(cell.startswith(("=", "+", "-", "@")) for line in lines for cell in line)

    with path.open("w", newline="") as file:  # As a spreadsheet saves it, after which 007 and 7 may be one.
        csv.writer(file).writerows(lines)
    with pytest.raises(UserError, match="another program has saved it"):
        load_results(tmp_path).predictions("small", "knn")
    path.unlink()
    with pytest.raises(UserError, match=r"has no predictions\.csv"):
        load_results(tmp_path).predictions("small", "knn")


def test_the_images_of_one_file_are_told_apart(encoder_file, tmp_path):
    (data := tmp_path / "cifar").mkdir()
    folder = probed("knn", encoder_file, layouts.cifar(data), tmp_path)["top1"]["folder"]
    assert list(table(folder).path) == [f"test.bin#{index}" for index in range(4)]


def test_of_two_datasets_one_is_chosen_by_name(shapes, encoder_file, tmp_path):
    (data := tmp_path / "cifar").mkdir()
    for root in (layouts.cifar(data), shapes["classes"]):
        probed("knn", encoder_file, root, tmp_path)
    board = load_results(tmp_path)
    with pytest.raises(UserError, match="Choose one by dataset, from cifar, shapes-classes"):
        board.predictions("small", "knn")
    assert len(board.predictions("small", "knn", dataset="cifar")) == 4


def test_a_run_that_trains_has_the_table_too(shapes, encoder_file, tmp_path):
    flags = ["--encoder", encoder_file, "--data-root", shapes["classes"], "--work-dir", tmp_path / "run"]
    assert ge2ae("train", "classification/finetune_smoke.py", *flags) == 0
    frame = table(tmp_path / "run")
    top1 = record(tmp_path / "run")["metrics"]["top1"]
    assert 100 * (frame.label == frame.predicted).mean() == pytest.approx(top1, abs=1e-3)


def test_any_text_comes_back_as_it_was():
    generator = np.random.default_rng(0)
    texts = ["".join(generator.choice(list("='+-@ \t\r\n\",07e."), generator.integers(5))) for _ in range(2000)]
    rows = [{"=text": text, "number": -index} for index, text in enumerate(texts)]
    assert from_csv(as_csv(["=text", "number"], rows)) == rows


def test_classes_of_one_name_stay_two():
    assert distinct_names(["crane", "cat", "crane"]) == ["crane (0)", "cat", "crane (2)"]
