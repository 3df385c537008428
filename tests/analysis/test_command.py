import json
import shutil

import pytest
from PIL import Image

from ge2ae.data import synthetic
from tests.helpers.support import ge2ae

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def places(shapes, encoder_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    many = synthetic.generate(folder, {"train": 500, "val": 100})["classes"]
    assert ge2ae("pretrain", shapes["none"], "--init", encoder_file, "--epochs", 1, "--out", folder / "pretrained") == 0
    for config, name in (("linear_quick", "probe"), ("finetune_smoke", "tuned")):
        inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"], "--work-dir", folder / name]
        assert ge2ae("train", f"classification/{config}.py", *inputs) == 0
    runs = {name: folder / name for name in ("pretrained", "probe", "tuned")}
    return {"many": many, "few": shapes["classes"], "plain": encoder_file, **runs}


def analyze(line, places, out):
    return ge2ae("analyze", *(word.format(**places) for word in line.split()), "--out", out)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("reconstruct {few} --encoder $a_$={pretrained}", "encoders.$a_$.frequency_decoder_mse"),
        ("spectral-error {many} --limit 100 --encoder p={pretrained}", "encoders.p.pixel_decoder.high_frequency_error"),
        ("power-law {many} --encoder {plain} --encoder g=random:gfnet-micro", "encoders.g.alpha"),
        ("cka {many} --limit 100 --encoder {plain} --encoder g=random:gfnet-micro", "to_last_layer.g"),
        ("attention {few} --encoder {probe} --encoder {tuned} --class star", "encoders.tuned"),
        ("filters --encoder {pretrained} --encoder g=random:gfnet-micro", "encoders.pretrained.band_power"),
        ("resolution {many} --encoder {probe} --encoder {tuned} --sizes 24 32", "top1.probe"),
    ],
)
def test_each_kind_writes_its_figure_and_numbers(line, keys, places, tmp_path):
    assert analyze(line, places, tmp_path) == 0
    kind = line.split()[0]
    numbers = json.loads((tmp_path / f"{kind}.json").read_text())
    for key in keys.split("."):
        numbers = numbers[key]
    assert numbers
    assert min(Image.open(tmp_path / f"{kind}.png").size) > 400
    assert (tmp_path / f"{kind}.pdf").read_bytes().startswith(b"%PDF")


def test_accuracy_at_the_trained_size_is_that_of_ge2ae_test(places, tmp_path):
    assert analyze("resolution {many} --encoder {tuned} --sizes 32", places, tmp_path) == 0
    inputs = ["--data-root", places["many"], "--work-dir", tmp_path / "test"]
    assert ge2ae("test", "classification/finetune_quick.py", places["tuned"], *inputs) == 0
    expected = json.loads((tmp_path / "test/result.json").read_text())["metrics"]["top1"]
    assert json.loads((tmp_path / "resolution.json").read_text())["top1"]["tuned"] == pytest.approx([expected])


def test_on_data_with_fewer_classes_the_classifier_still_chooses_among_all_of_its_own(places, tmp_path):
    classes = sorted(path.name for path in (places["many"] / "val").iterdir())
    data = shutil.copytree(places["many"], tmp_path / "fewer", ignore=shutil.ignore_patterns(classes[0], classes[2]))
    for path in list(data.glob("val/*/*")):  # The analysis needs 100 images.
        Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path.with_stem(f"flipped-{path.stem}"))
    scores = []
    for number, option in enumerate(["", "--data-option eval_classes=split"]):
        out = tmp_path / str(number)
        assert analyze(f"resolution {data} --encoder {{probe}} --sizes 32 {option}", places, out) == 0
        flags = ["--work-dir", out / "test", "--precision", "fp32", *option.split()]  # An analysis runs in fp32.
        assert ge2ae("test", places["probe"], "--data-root", data, *flags) == 0
        scores += json.loads((out / "resolution.json").read_text())["top1"]["probe"]
        assert scores[-1] == pytest.approx(json.loads((out / "test/result.json").read_text())["metrics"]["top1"])
    assert scores[0] < scores[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("power-law {few} --encoder {plain}", "16 images are too few"),
        ("cka {few} --encoder {plain}", "16 images are too few"),
        ("cka --encoder {plain}", "needs images"),
        ("reconstruct {few} --encoder {plain}", "has no decoder"),
        ("attention {few} --encoder {plain}", "has no classifier"),
        ("attention {few} --encoder {probe} --class moon", "has no class 'moon'"),
        ("filters --encoder {plain}", "has no frequency filters"),
    ],
)
def test_what_is_lacking_is_named(line, message, places, tmp_path, capsys):
    assert analyze(line, places, tmp_path) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
