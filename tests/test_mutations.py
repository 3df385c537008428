"""Seeded damage to each kind of file. It must load as what it now says, or be refused with our own error."""

import copy
import json
import random
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.io import savemat

from ge2ae.data.factory import read_dataset
from ge2ae.data.images import read_mask, read_rgb
from ge2ae.diagnostics.dataset import check_sample
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import describe
from ge2ae.encoders.parts import autoencoder
from ge2ae.leaderboard.board import build_board, read_board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.packing import pack_board
from ge2ae.leaderboard.render import FORMATS
from ge2ae.records.result import Tuning, read_record
from ge2ae.utils.errors import UserError
from tests.helpers.results import result
from tests.helpers.support import ROOT, save_image

STORED = ROOT / "tests/stored/v1"
ODD_VALUES = [None, True, -1, 0, 3, 0.5, 10**30, 1e308, float("nan"), "", "7", "x\0\ud800", [], [[]], {}, {"a": 1}]
ROUNDS = 200

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def spoilt_bytes(content, generator):
    start = generator.randrange(min(len(content), generator.choice([64, 1000, len(content)])))
    length = generator.choice([1, 1, 4, 40])
    middle = generator.choice([b"", generator.randbytes(length), b"\xff" * length, content[start : start + length] * 2])
    return content[:start] + middle + content[start + length :] * (generator.random() < 0.9)


def spoilt_json(content, generator):
    parent = content = copy.deepcopy(content)
    while True:
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or generator.random() < 0.15:
            break
        parent = parent[key]
    if generator.random() < 0.15:
        del parent[key]
    else:
        parent[key] = generator.choice(ODD_VALUES)
    return content


def try_damage(path, load, rewrite=None):
    """`rewrite` changes a value in the file's structure, in every other round."""
    original, outcomes = path.read_bytes(), Counter()
    for seed in range(ROUNDS):
        generator = random.Random(seed)
        rewrite(generator) if rewrite and seed % 2 else path.write_bytes(spoilt_bytes(original, generator))
        try:
            load()
            outcomes["loaded"] += 1
        except UserError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"loaded", "refused"}


def read_whole(labels, root):
    dataset = read_dataset(labels, root)
    assert dataset.fingerprint
    for sample in (*dataset.train.samples, *dataset.eval.samples):
        assert set(check_sample(dataset.mask_classes, sample).labels) <= set(range(len(dataset.classes)))
    return dataset


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp"])
def test_images_and_masks(suffix, shapes, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(shapes["masks"] / "masks/val/0000.png").save(path := tmp_path / f"image.{suffix}", exif=exif)

    def load():
        assert read_rgb(path).shape == (*read_mask(path).shape, 3)

    try_damage(path, load)


def test_coco(shapes, tmp_path):
    coco = json.loads((shapes["instances"] / "val/instances.json").read_text())
    coco.update(images=coco["images"][:2], annotations=[a for a in coco["annotations"] if a["image_id"] < 2])
    coco["annotations"][0]["segmentation"] = {"size": [64, 64], "counts": [1000, 96, 3000]}
    shutil.copytree(shapes["instances"] / "val", tmp_path / "val")
    (path := tmp_path / "val/instances.json").write_text(json.dumps(coco))

    def load():
        dataset, written = read_whole("instances", tmp_path), json.loads(path.read_bytes())
        corners = sorted(each["bbox"][:2] for sample in dataset.eval.samples for each in sample["instances"])
        assert corners == sorted(list(map(float, each["bbox"][:2])) for each in written["annotations"])

    try_damage(path, load, lambda generator: path.write_text(json.dumps(spoilt_json(coco, generator))))


@pytest.mark.parametrize(("name", "line"), [("val.csv", "i{0}.png,{0}\n"), ("meta/val.txt", "i{0}.png {0}\n")])
def test_tables_of_labels(name, line, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("".join(line.format(index) for index in range(4) if save_image(tmp_path / f"i{index}.png")))

    def load():
        for sample in (dataset := read_whole("classes", tmp_path)).eval.samples:
            assert Path(sample["img_path"]).stem.encode() in path.read_bytes()
            assert dataset.classes[sample["gt_label"]] in path.read_bytes().decode("cp1252", "replace")

    try_damage(path, load)


@pytest.mark.parametrize("name", ["imagelabels.mat", "setid.mat"])
def test_matlab_labels(name, tmp_path):
    for number in range(1, 7):
        save_image(tmp_path / f"jpg/image_{number:05}.jpg")
    savemat(tmp_path / "imagelabels.mat", {"labels": [[2, 1, 2, 1, 2, 1]]}, do_compression=True)
    savemat(tmp_path / "setid.mat", {"trnid": [[1, 2]], "valid": [[3, 4]], "tstid": [[6, 5]]}, do_compression=True)

    def load():
        assert [sample["gt_label"] for sample in read_whole("classes", tmp_path).eval.samples] == [1, 0]

    try_damage(tmp_path / name, load)


def test_the_encoder_file(tmp_path):
    path = Path(shutil.copy(STORED / "encoder.safetensors", tmp_path))
    tensors, description = load_file(STORED / path.name), json.loads(describe(open_encoder(STORED / path.name)))

    def load():
        stored = open_encoder(path)
        assert all(torch.equal(tensor, tensors[name]) for name, tensor in stored.all_tensors().items())
        assert stored.build()(torch.zeros(1, 3, 16, 16)).shape == (1, 8)
        assert open_encoder(f"random:{path}").parameter_count == stored.parameter_count
        autoencoder(stored, "it")

    def rewrite(generator):
        save_file(tensors, path, {"ge2ae": json.dumps(spoilt_json(description, generator))})

    try_damage(path, load, rewrite)


def test_the_result_record(tmp_path):
    tuned = result(50.0, tuning=Tuning("rate", [1.0, 3.0], [2.0, None], 1.0))
    content = {"format_version": 1, **asdict(tuned)}
    (path := tmp_path / "result.json").write_text(json.dumps(content))

    def load():
        record = read_record(path)
        assert record.metrics == json.loads(path.read_bytes())["metrics"]
        board = build_board([Run(record, tmp_path), Run(result(40.0, "b"), tmp_path)], baseline="b")
        assert all(render(board) for render in FORMATS.values())

    try_damage(path, load, lambda generator: path.write_text(json.dumps(spoilt_json(content, generator))))


def test_a_pack(tmp_path):
    path = tmp_path / "team.zip"
    whole = read_board([ROOT / "tests/stored/probe_v1"])
    pack_board(whole, path)

    def load():
        for table in read_board([path]).tables:
            assert table.first.metrics == whole.tables[0].first.metrics

    try_damage(path, load)
