"""`ge2ae test RUN --data-root NEW`, on runs of which only the record and the model file are left."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from sklearn.metrics import recall_score

from ge2ae import load_model
from ge2ae.data import synthetic
from ge2ae.encoders.file import checksum
from ge2ae.tasks import find_task
from ge2ae.tasks.builtin import TASKS
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, noise, record, save_image, tool

pytestmark = pytest.mark.slow

SMALL = ["image_size=32", "val_dataloader.num_workers=0"]
#: An untrained detector finds nothing above the usual threshold, and any mistake would then score the same 0.
RCNN = ["model.test_cfg.rcnn.score_thr=0", "model.test_cfg.rpn.max_per_img=50", "image_size=64"]
OPTIONS = {"faster-rcnn": RCNN, "mask-rcnn": RCNN, "frozen-det": ["image_size=64"]}
KINDS = [task.kind for task in TASKS if task.metrics]


def train(kind, root, encoder, folder, *flags, options=()):
    config = find_task(kind).preset("smoke")
    inputs = ["--encoder", encoder, "--data-root", root, "--work-dir", folder, *flags]
    assert ge2ae("train", config, *inputs, "--cfg-options", *SMALL, *OPTIONS.get(kind, ()), *options) == 0
    return folder


def train_and_move(kind, root, encoder, home, *flags, options=()):
    """Train on copies of the data and the encoder, and keep nothing but the record and the model file."""
    copies = shutil.copytree(root, home / "old" / root.name), shutil.copy(encoder, home / "old")
    run = train(kind, *copies, home / "old/run", *flags, options=options)
    (home / "run").mkdir()
    for name in ("result.json", "model.safetensors"):
        shutil.move(run / name, home / "run")
    shutil.rmtree(home / "old")
    return home / "run"


@pytest.fixture(scope="module")
def moved(shapes, encoder_file, tmp_path_factory):
    runs = {}

    def run_of(kind):
        if kind not in runs:
            root = shapes[find_task(kind).labels]
            runs[kind] = train_and_move(kind, root, encoder_file, tmp_path_factory.mktemp(kind))
        return runs[kind]

    return run_of


@pytest.fixture
def score(tmp_path):
    def score(run, root, *flags):
        assert ge2ae("test", run, "--data-root", root, "--work-dir", tmp_path / "scored", *flags) == 0
        return record(tmp_path / "scored")

    return score


@pytest.fixture
def refusal(tmp_path, capsys):
    def refusal(*arguments):
        capsys.readouterr()
        assert ge2ae("test", *arguments, "--work-dir", tmp_path / "refused") == 2
        return capsys.readouterr().err

    return refusal


def bare_val(root, new):
    """Copy the scored split alone into a folder without splits."""
    if (root / "masks").is_dir():
        for name in ("images", "masks"):
            shutil.copytree(root / name / "val", new / name)
        return new
    shutil.copytree(root / "val", new)
    if (root / "val.csv").is_file():
        (new / "labels.csv").write_text((root / "val.csv").read_text().replace("val/", ""))
    return new


def flags_of(options):
    return [f"--data-option={name}={value}" for name, value in options.items()]


@pytest.mark.parametrize("kind", KINDS)
def test_the_runs_own_images_give_its_score_again(kind, moved, shapes, score, tmp_path):
    run, root = moved(kind), shapes[find_task(kind).labels]
    own = record(run)
    assert any(own["metrics"].values())
    for new in (root, bare_val(root, tmp_path / "june")):
        found = score(run, new)
        assert list(found["metrics"]) == list(own["metrics"])
        assert found["metrics"] == pytest.approx(own["metrics"], abs=1e-6)
        assert (found["mode"], found["dataset"]["eval_size"]) == ("test", own["dataset"]["eval_size"])
        assert found["encoder"] == own["encoder"]
    assert {"outcomes.npz", "predictions.csv", "samples"} <= {path.name for path in (tmp_path / "scored").iterdir()}
    assert record(run) == own


def test_it_prints_the_intervals_of_the_runs_leaderboard(shapes, encoder_file, tmp_path, capsys):
    run = train("linear", shapes["classes"], encoder_file, tmp_path / "run")
    capsys.readouterr()
    assert ge2ae("leaderboard", run, "--format", "json") == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    config = find_task("linear").preset("smoke")
    for asked in ([run], [run / "config.py"], [run / "model.safetensors"], [config, run], [run / "config.py", run]):
        assert ge2ae("test", *asked, "--data-root", shapes["classes"]) == 0
        title, *lines = capsys.readouterr().out.splitlines()
        assert title == "linear of small on shapes-classes: 9 images of the split 'val'"
        for line, row in zip(lines, rows, strict=True):
            assert line.split()[:2] == [row["metric"], f"{row['mean']:.1f}"]
            assert row["low"] is None or line.endswith(f"(95% interval {row['low']:.1f} to {row['high']:.1f})")
    assert rows[0]["low"] < rows[0]["high"]

    for name in ("a/new", "b/new"):
        new = bare_val(shapes["classes"], tmp_path / name)
        save_image(new / "disc/more.png", noise(ord(name[0])))
        assert ge2ae("test", run, "--data-root", new) == 0
    assert len(list(run.glob("test/new_*/result.json"))) == 2
    capsys.readouterr()
    assert ge2ae("leaderboard", run, "--format", "json") == 0
    assert json.loads(capsys.readouterr().out)["rows"] == rows


def test_other_ways_of_asking_say_what_works(moved, shapes, refusal, score, tmp_path):
    run, root = moved("linear"), shapes["classes"]
    Advice("is no longer in").in_text(refusal(run))
    Advice("so it takes no checkpoint").in_text(refusal(run, root))
    Advice("has its own encoder").in_text(refusal(run, "--encoder", "random:micro", "--data-root", root))
    assert f"`ge2ae test {run}`" in refusal("classification/knn_smoke.py", run, "--data-root", root)
    assert "needs a config" in refusal(run / "epoch_1.pth")
    assert "has no result.json" in refusal(root)
    assert "decides how a model is fitted" in refusal(run, "--data-root", root, "--data-option", "shots=2")
    assert score(run, root)["metrics"] == record(run)["metrics"]
    assert "keeps no model" in refusal(tmp_path / "scored", "--data-root", root)


def test_the_model_chooses_among_all_of_its_classes(moved, score, tmp_path):
    new = synthetic.generate(tmp_path, {"train": 25, "val": 60})["classes"] / "val"
    run = moved("linear")
    model = load_model(run)
    for dropped in sorted(new.iterdir())[:3]:
        shutil.rmtree(dropped)
        images = sorted(new.glob("*/*.png"))
        truth = [path.parent.name for path in images]
        predicted = [each["labels"][0]["class"] for each in model(images)]
        assert set(predicted) - set(truth)
        found = score(run, new)
        assert found["dataset"]["eval_size"] == len(images)
        assert found["metrics"]["top1"] == pytest.approx(100 * np.mean(np.equal(truth, predicted)))
        recall = recall_score(truth, predicted, labels=sorted(set(truth)), average="macro")
        assert found["metrics"]["mean_class_accuracy"] == pytest.approx(100 * recall)
    row = model.test(new, out=tmp_path / "python").rows[0]
    assert row["low"] < row["mean"] == found["metrics"]["top1"] < row["high"]
    assert score(run, new, "--data-option=eval_classes=split")["metrics"]["top1"] == 100


def test_the_encoders_own_classifier_chooses_among_all_of_its_classes(shapes, encoder_file, tmp_path):
    run = train("finetune", shapes["classes"], encoder_file, tmp_path / "run")
    new = bare_val(shapes["classes"], tmp_path / "new")
    images = sorted(new.glob("*/*.png"))
    commonest = load_model(run)(images)[0]["labels"][0]["class"]
    shutil.rmtree(new / commonest)
    images = sorted(new.glob("*/*.png"))
    predicted = [each["labels"][0]["class"] for each in load_model(run)(images)]
    expected = 100 * np.mean(np.equal(predicted, [path.parent.name for path in images]))
    shutil.copy(next((shapes["classes"] / "train" / images[0].parent.name).iterdir()), images[0].with_name("x.png"))
    config = run / "config.py"
    for number, asked in enumerate([(config, run), (config, "--encoder", run)]):
        assert ge2ae("test", *asked, "--data-root", new, "--work-dir", tmp_path / str(number)) == 0
        found = record(tmp_path / str(number))
        assert (found["metrics"]["top1"], found["dataset"]["classes"]) == (pytest.approx(expected), 4)
        assert found["tested"]["left_out"]["copies"] == 1


def test_classes_are_matched_by_name(moved, shapes, score, refusal, tmp_path):
    run = moved("linear")
    new = bare_val(shapes["classes"], tmp_path / "new")
    first, second, third, _ = sorted(new.iterdir())
    third.rename(new / f"{third.name.upper()} ")
    second.rename(new / (chr(0xFEE0 + ord(second.name[0])) + second.name[1:]))  # A full-width letter.
    assert score(run, new)["metrics"] == pytest.approx(record(run)["metrics"])

    first.rename(new / "zz top")
    save_image(new / "other/0.png", noise(0))
    message = refusal(run, "--data-root", new)
    Advice("under another name, add --rename-class").in_text(message)
    Advice("To score the others alone").in_text(message)
    found = score(run, new, "--rename-class", f"zz top={first.name}", "--skip-unknown-classes")
    assert found["metrics"] == pytest.approx(record(run)["metrics"])
    assert "does not know are not scored: other" in found["dataset"]["cautions"][0]
    assert "The model has no class 'x'" in refusal(run, "--data-root", new, "--rename-class", "other=x")


def test_categories_are_matched_by_name_whatever_their_ids(moved, shapes, score, tmp_path):
    run = moved("frozen-det")
    (path,) = bare_val(shapes["boxes"], tmp_path / "new").glob("*.json")
    coco = json.loads(path.read_text())
    for category in coco["categories"]:
        category.update(id=90 - category["id"], name=category["name"].title())
    for annotation in coco["annotations"]:
        annotation["category_id"] = 90 - annotation["category_id"]
    coco["categories"].append({"id": 0, "name": "declared and never used"})
    path.write_text(json.dumps(coco))
    assert score(run, path.parent)["metrics"] == record(run)["metrics"]


@pytest.mark.parametrize("kind", ["knn", "multi-label", "frozen-det"])
def test_the_new_datas_own_training_split_has_no_say_in_the_classes(kind, moved, shapes, score, tmp_path):
    new = shutil.copytree(shapes[find_task(kind).labels], tmp_path / "new")
    shutil.rmtree(new / "train/disc", ignore_errors=True)
    for path in [*new.glob("train.csv"), *new.glob("train/*.json")]:
        path.write_text(path.read_text().replace("disc", "ring"))
    assert score(moved(kind), new)["metrics"] == record(moved(kind))["metrics"]


def test_masks_are_matched_by_name_or_else_by_the_runs_values(shapes, encoder_file, score, refusal, tmp_path):
    def recoded(root, values):
        for path in (root / "masks").rglob("*.png"):
            Image.fromarray(np.array(values + [255] * 251, np.uint8)[np.array(Image.open(path))]).save(path)
        return root

    root = recoded(shutil.copytree(shapes["masks"], tmp_path / "old"), [0, 2, 5, 7, 8])
    run = train_and_move("linear-seg", root, encoder_file, tmp_path / "a", "--data-option=classes=sky,a,b,c,d")
    new = recoded(bare_val(shapes["masks"], tmp_path / "turned"), [4, 3, 2, 1, 0])
    assert "'value 1', 'value 3'" in refusal(run, "--data-root", new)
    assert score(run, new, "--data-option=classes=d,c,b,a,sky")["metrics"] == record(run)["metrics"]

    new = recoded(bare_val(shapes["masks"], tmp_path / "fewer"), [255, 255, 255, 7, 255])
    model = load_model(run)
    masks = sorted(new.glob("masks/*.png"))
    pixels = [model(new / "images" / path.name)[0]["segments"][np.array(Image.open(path)) == 7] for path in masks]
    expected = 100 * np.mean(np.concatenate(pixels) == 3)
    assert score(run, new)["metrics"]["pixel_accuracy"] == pytest.approx(expected, abs=0.5)
    assert expected > 0


def test_a_split_is_chosen_and_its_folder_finds_the_labels_above_it(moved, shapes, score, tmp_path):
    run = moved("regression")
    assert score(run, shapes["numbers"] / "val")["metrics"] == record(run)["metrics"]
    new = synthetic.generate(tmp_path, {"train": 25, "val": 7, "test": 8})["numbers"]
    for flags, expected in (([], ("val", 7)), (["--data-option=eval_split=test"], ("test", 8))):
        data = score(run, new, *flags)["dataset"]
        assert (data["eval_split"], data["eval_size"]) == expected


def test_training_images_are_left_out_though_the_training_data_is_gone(moved, shapes, score, refusal, tmp_path):
    run, root = moved("knn"), shapes["classes"]
    new = bare_val(root, tmp_path / "new")
    for number, path in enumerate(sorted(root.glob("train/*/*.png"))[:5]):
        target = new / path.parent.name / f"renamed {number}"
        if number < 3:
            shutil.copy(path, f"{target}.png")
        else:
            Image.open(path).resize((96, 96)).save(f"{target}.jpg", quality=90)
    found = score(run, new)
    assert found["tested"]["left_out"] == {"copies": 3, "near_copies": 2, "same_items": 0}
    assert found["metrics"] == pytest.approx(record(run)["metrics"])

    cure = Advice("Nothing is left to score").in_text(refusal(run, "--data-root", root / "train"))
    data = score(run, root / "train", *flags_of(cure))["dataset"]
    assert data["eval_size"] == 16
    assert "too high for new images" in data["cautions"][0]


def test_new_images_that_share_a_template_with_training_images_are_scored(encoder_file, score, tmp_path):
    random = np.random.default_rng(0)
    templates = [Image.fromarray(random.integers(40, 220, (6, 6, 3), np.uint8)).resize((96, 96)) for _ in range(20)]
    for folder, count in (("parts/train", 80), ("parts/val", 10), ("june", 40)):
        for number in range(count):
            pixels = np.array(templates[random.integers(20)]) + random.integers(0, 8, (96, 96, 3), np.uint8)
            top, left = random.integers(10, 80, 2)
            if number % 2:
                pixels[top : top + 3, left : left + 6] = 0
            path = tmp_path / folder / ("good", "scratched")[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    run = train("knn", tmp_path / "parts", encoder_file, tmp_path / "run")
    data = score(run, tmp_path / "june")["dataset"]
    assert data["eval_size"] == 40
    assert any("too alike" in caution for caution in data["cautions"])

    shutil.copy(tmp_path / "parts/train/good/0.png", tmp_path / "june/good/copy.png")
    assert score(run, tmp_path / "june")["tested"]["left_out"]["copies"] == 1


def test_each_run_knows_the_images_that_its_model_was_fitted_to(shapes, encoder_file, score, refusal, tmp_path):
    root = shapes["classes"] / "train"
    folded = train_and_move("linear", root, encoder_file, tmp_path / "a")
    assert "16 of the 16 images are not new" in refusal(folded, "--data-root", root)
    drawn = train_and_move("few-shot", root, encoder_file, tmp_path / "b", "--data-option=shots=2")
    data = score(drawn, root)["dataset"]
    assert data["eval_size"] == 16 - 4 * 2
    assert not any("fewer than" in caution for caution in data["cautions"])

    tuned = train("finetune", root, encoder_file, tmp_path / "c")
    renamed = shutil.copytree(root, tmp_path / "renamed")
    for path in list(renamed.glob("*/*.png")):
        path.rename(path.with_stem(f"x{path.stem}"))
    for new in (root, renamed):
        assert score(tuned, new)["metrics"] == pytest.approx(record(tuned)["metrics"])
    later = synthetic.generate(tmp_path, {"skipped": 25, "train": 9, "val": 3})["classes"]
    probe = train("knn", later, tuned, tmp_path / "d")
    assert score(probe, root)["dataset"]["eval_size"] == record(tuned)["dataset"]["eval_size"]


def test_copies_in_the_runs_own_split_are_left_out_unless_they_are_allowed(shapes, encoder_file, score, tmp_path):
    root = shutil.copytree(shapes["classes"], tmp_path / "data")
    shutil.copy(next(root.glob("train/disc/*")), root / "val/disc/copy.png")
    run = train("knn", root, encoder_file, tmp_path / "run")
    data = score(run, root)["dataset"]
    assert data["eval_size"] == 9
    cure = Advice("The run's own score counts those").in_text(data["cautions"])
    assert score(run, root, *flags_of(cure))["metrics"] == record(run)["metrics"]


def test_other_images_of_a_training_patient_are_left_out(encoder_file, score, tmp_path, capsys):
    def write(root, patients, start):
        root.mkdir()
        with (root / "labels.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["path", "label", "patient_id"])
            for number, patient in enumerate(np.repeat(patients, 3).tolist(), start):
                rows.writerow([save_image(root / f"{number}.png", noise(number)).name, "ab"[patient % 2], patient])
        return root

    run = train_and_move("knn", write(tmp_path / "may", range(12), 0), encoder_file, tmp_path / "a")
    found = score(run, write(tmp_path / "june", range(10, 16), 100))
    assert found["tested"]["left_out"] == {"copies": 0, "near_copies": 0, "same_items": 6}
    assert "12 images in 4 groups, and 6 left out as not new" in capsys.readouterr().out
    cure = Advice("others of the same names").in_text(found["dataset"]["cautions"])
    assert score(run, tmp_path / "june", *flags_of(cure))["dataset"]["eval_size"] == 18


def test_queries_without_a_gallery_search_that_of_the_run(shapes, encoder_file, score, tmp_path):
    root = tmp_path / "data"
    for old, new in (("train", "gallery"), ("val", "query")):
        shutil.copytree(shapes["classes"] / old, root / new)
    run = train_and_move("retrieval", root, encoder_file, tmp_path / "a")
    for new in (root, shutil.copytree(root / "query", tmp_path / "new")):
        assert score(run, new)["metrics"] == pytest.approx(record(run)["metrics"])


def test_an_earlier_model_file_finds_its_training_images_or_says_that_it_cannot(moved, shapes, score, tmp_path):
    run = shutil.copytree(moved("knn"), tmp_path / "run")
    with safe_open(moved("knn") / "model.safetensors", "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys() if not name.startswith("seen.")}  # noqa: SIM118
        header = json.loads(file.metadata()["ge2ae_model"]) | {"checksum": checksum(tensors)}
    save_file(tensors, run / "model.safetensors", {"ge2ae_model": json.dumps(header)})
    found = score(run, bare_val(shapes["classes"], tmp_path / "new"))
    assert found["tested"]["left_out"] is None
    assert "keeps no description of its training images" in found["dataset"]["cautions"][0]
    assert ge2ae("test", run, "--data-root", shapes["classes"] / "train") == 2


def test_a_folder_of_tests_ranks_models_only_on_the_same_images(moved, shapes, tmp_path, capsys):
    other = train("linear", shapes["classes"], "random:micro", tmp_path / "other")
    june = bare_val(shapes["classes"], tmp_path / "june")
    july = bare_val(shapes["classes"], tmp_path / "july")
    next(july.glob("*/*.png")).unlink()
    for number, (run, new) in enumerate([(moved("linear"), june), (other, june), (other, july)]):
        assert ge2ae("test", run, "--data-root", new, "--work-dir", tmp_path / f"tests/{number}") == 0
    capsys.readouterr()
    assert ge2ae("leaderboard", tmp_path / "tests", "--format", "json") == 0
    rows = [row for row in json.loads(capsys.readouterr().out)["rows"] if row["metric"] == "top1"]
    assert sorted((row["table"].split()[2], row["scored_images"]) for row in rows) == [("july", 8), *[("june", 9)] * 2]
    assert len({row["table"] for row in rows}) == 2
    assert not any(row["superseded"] for row in rows)
    assert ge2ae("leaderboard", tmp_path / "tests", "--out", tmp_path / "page.html") == 0
    assert f"ge2ae test {other} --data-root {july}" in (tmp_path / "page.html").read_text()


def test_a_run_that_scored_an_average_of_its_weights_is_tested_with_that(
    shapes, encoder_file, score, refusal, tmp_path
):
    (tmp_path / "mine.py").write_text(
        "ge2ae_base = 'classification/finetune_smoke.py'\ncustom_hooks = [dict(type='EMAHook', momentum=0.01)]"
    )
    run, root = tmp_path / "run", shapes["classes"]
    inputs = ["--encoder", encoder_file, "--data-root", root, "--work-dir", run]
    assert ge2ae("train", tmp_path / "mine.py", *inputs, "--cfg-options", *SMALL, "optim_wrapper.optimizer.lr=1") == 0
    assert score(run, root / "val")["metrics"] == pytest.approx(record(run)["metrics"])
    for checkpoint in run.glob("*.pth"):
        checkpoint.unlink()
    assert "only its checkpoint has" in refusal(run)


def test_two_processes_score_a_probe_as_one_does(moved, shapes, tmp_path):
    run = moved("linear")
    new = bare_val(shapes["classes"], tmp_path / "new")
    flags = ["--data-root", new, "--work-dir", tmp_path / "scored"]
    done = tool("dist_test.sh", find_task("linear").preset("smoke"), run, 2, *flags)
    assert done.stdout.count("top1") == 1
    assert record(tmp_path / "scored")["metrics"]["top1"] == record(run)["metrics"]["top1"]
