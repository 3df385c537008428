"""Which mistakes a run keeps pictures of, and that each picture is of the image that its entry names."""

import shutil

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement, PixelData
from PIL import ExifTags, Image

from ge2ae.data import synthetic
from ge2ae.leaderboard.stats.per_image import class_report
from ge2ae.records.mistakes import picture_path, read_mistakes
from ge2ae.records.outcomes import Outcomes, read_outcomes
from ge2ae.runs import mistakes
from ge2ae.tasks import find_task
from tests.helpers.images import blocks
from tests.helpers.processes import run
from tests.helpers.sharding import as_parquet, as_tars
from tests.helpers.support import ge2ae, probed


def kept(kind, encoder_file, root, out, **options):
    folder = next(iter(probed(kind, encoder_file, root, out, options, image_size=32).values()))["folder"]
    return folder, read_mistakes(folder).images


def distance(folder, mistake, pixels):
    return abs(np.asarray(Image.open(picture_path(folder, mistake.index)), float) - pixels).mean()


def test_the_first_few_hold_the_worst_and_each_listed_confusion_and_later_ones_every_kind():
    generator = np.random.default_rng(0)
    labels = np.repeat(np.arange(50), 100)
    predicted = np.where(generator.random(5000) < 0.4, generator.integers(50, size=5000), labels)
    confidence = generator.random(5000)
    images = zip(labels, predicted, confidence, strict=True)
    outcomes = Outcomes.of([{"label": a, "predicted": np.array([[b]]), "confidence": c} for a, b, c in images])
    task = find_task("knn")
    chosen = mistakes.in_order_of_need(task.load_grading()(outcomes), np.arange(5000), range(5000), 20)
    worst = sorted(np.flatnonzero(labels != predicted).tolist(), key=lambda image: -confidence[image])
    assert sorted(chosen) == sorted(worst) and chosen[:4] == worst[:4]
    listed = class_report([task.load_rescoring()(outcomes)], []).pairs
    assert len(listed) == 10 and set(listed) <= {(labels[image], predicted[image]) for image in chosen[:14]}
    first = chosen[: mistakes.MAX_PICTURES]
    assert set(worst[:48]) <= set(first)
    assert np.histogram(confidence[first], 4, (0, 1))[0].min() > 5


def test_a_long_validation_holds_few_marks_and_loses_none_that_is_chosen():
    task = find_task("upernet")
    keeper, outcomes, most = mistakes.MarkKeeper(task), [], 0
    for index in range(1500):
        truth = torch.randint(40, (1, 3, 1)).repeat(1, 8, 20)
        predicted = torch.where(
            torch.rand(truth.shape) < torch.rand(1), truth, (truth + torch.randint(1, 4, (1,))) % 40
        )
        sample = BaseDataElement(gt_sem_seg=PixelData(data=truth), pred_sem_seg=PixelData(data=predicted))
        outcomes.append(keeper.behaviour.outcome(sample))
        keeper.add(index, sample, outcomes[-1])
        most = max(most, len(keeper.marks))
    assert most < 250
    grades = task.load_grading()(Outcomes.of(outcomes))
    from_all, from_held = (
        mistakes.in_order_of_need(grades, np.arange(1500), among, mistakes.CONFUSIONS)[: mistakes.MAX_MARKED]
        for among in (range(1500), keeper.marks)
    )
    assert from_held[:4] == from_all[:4] and len(set(from_held) & set(from_all)) > 30
    for pair in grades.confusions.commonest(10):
        assert grades.confusions.of_pair(*pair).keys() & set(from_held)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["folds", "parquet", "tars"])
def test_folds_and_shards_keep_the_image_of_each_outcome(form, encoder_file, tmp_path):
    root = synthetic.generate(tmp_path, {"train": 24, "val": 32})["classes"]
    files = sorted(root.glob("train/*/*.png" if form == "folds" else "val/*/*.png"))
    given = root / "train" if form == "folds" else (as_parquet if form == "parquet" else as_tars)(root, tmp_path / "in")
    folder, images = kept("knn", encoder_file, given, tmp_path / "out")
    outcomes = read_outcomes(folder / "outcomes.npz")
    assert len(outcomes) == len(files)
    assert {each.index for each in images} == {n for n, o in enumerate(outcomes) if o["label"] != o["predicted"][0, 0]}
    assert len({each.path for each in images}) == len(images) > 2
    for each in images:
        file = min(files, key=lambda file: distance(folder, each, Image.open(file)))
        assert outcomes[each.index]["label"] == sorted(synthetic.CORNERS).index(file.parent.name)
        assert given / each.path == file if form == "folds" else not each.path.startswith("/")


@pytest.mark.slow
def test_two_ranks_keep_the_marks_of_both(shapes, encoder_file, tmp_path):
    inputs = ["--encoder", encoder_file, "--data-root", shapes["masks"], "--work-dir", tmp_path]
    run(2, "train", "segmentation/linear-seg_smoke.py", *inputs, "--cfg-options", "image_size=32")
    images = read_mistakes(tmp_path).images
    assert sorted(each.index for each in images) == list(range(8))
    for each in images:
        mask = np.array(Image.open(shapes["masks"] / each.path.replace("images", "masks")))
        np.testing.assert_array_equal(np.array(Image.open(picture_path(tmp_path, each.index, "truth"))), mask > 0)
        assert distance(tmp_path, each, Image.open(shapes["masks"] / each.path)) < 8


def photographs(root, save):
    """Write images whose labels cannot be learnt, and return their pixels by their paths."""
    pixels = {}
    for number in range(80):
        path = root / ("train" if number < 20 else "val") / "ab"[number % 2] / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels[str(save(path, blocks(number)).relative_to(root))] = blocks(number)
    return pixels


def turned(path, pixels):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "a private name"
    stored = Image.fromarray(np.rot90(pixels)).resize((640, 960), Image.Resampling.NEAREST)
    stored.save(path.with_suffix(".jpg"), exif=exif, comment="a private note")
    return path.with_suffix(".jpg")


def twelve_bits(path, pixels):
    Image.fromarray(pixels[..., 0].astype(np.uint16) << 4).save(path.with_suffix(".png"))
    return path.with_suffix(".png")


@pytest.mark.slow
@pytest.mark.parametrize("save", [turned, twelve_bits])
def test_a_picture_is_small_upright_and_as_bright_as_the_model_saw_it(save, encoder_file, tmp_path, monkeypatch):
    pixels = photographs(tmp_path / "data", save)
    monkeypatch.setattr(mistakes, "MAX_PIXELS_DECODED", 1)
    folder, images = kept("knn", encoder_file, tmp_path / "data", tmp_path / "out")
    wrong = sum(each["label"][0] != each["predicted"][0, 0] for each in read_outcomes(folder / "outcomes.npz"))
    assert len(images) == 16 < wrong  # The first ones, however large the files are.
    for each in images:
        expected = pixels[each.path].repeat(4, 0).repeat(4, 1) if save is turned else pixels[each.path][..., :1]
        assert distance(folder, each, expected) < 6
        assert b"private" not in picture_path(folder, each.index).read_bytes()


@pytest.mark.slow
def test_scoring_again_leaves_no_picture_of_the_earlier_outcomes(shapes, encoder_file, tmp_path, monkeypatch):
    inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"], "--work-dir", tmp_path, "--resume"]
    assert ge2ae("train", "classification/knn_quick.py", *inputs) == 0
    own = shutil.copy(tmp_path / "samples/0.jpg", tmp_path / "samples/mistakes/mine.jpg")
    assert len(read_mistakes(tmp_path).images) > 1
    (tmp_path / "result.json").unlink()
    monkeypatch.setattr(mistakes, "MAX_PICTURES", 1)
    assert ge2ae("train", "classification/knn_quick.py", *inputs) == 0
    (only,) = read_mistakes(tmp_path).images
    assert set(own.parent.glob("*.jpg")) == {own, picture_path(tmp_path, only.index)}
