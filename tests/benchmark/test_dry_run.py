"""A dry run refuses what the runs would."""

import shutil

import pytest
from PIL import Image

from ge2ae.benchmark import dry_run
from tests.helpers.support import ge2ae

NETS = """
from torch import nn

def frozen():
    return nn.Conv2d(3, 8, 16, 16).requires_grad_(False)

def one_size():
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, (3, 32, 32)), nn.Conv2d(3, 8, 16, 16))

def weightless():
    return nn.AvgPool2d(16)
"""


@pytest.fixture
def tried(tmp_path, capsys):
    """Return a function that gives the status and the output of a dry run."""

    def run(task, *flags, encoder="random:micro"):
        status = ge2ae(
            "benchmark", "--task", task, "--encoder", encoder, "--out", tmp_path / "out", "--dry-run", *flags
        )
        return status, "".join(capsys.readouterr())

    return run


def test_a_scored_image_that_is_cut_short_is_refused_and_one_for_training_is_skipped(tried, shapes, tmp_path):
    root = shutil.copytree(shapes["classes"], tmp_path / "data")
    for split, expected in (("train", 0), ("val", 2)):
        path = min(root.glob(f"{split}/*/*"))
        path.write_bytes(path.read_bytes()[:200])
        status, output = tried(f"knn:{root}")
        assert status == expected
        assert f"{path} cannot be read" in output
        assert ("All encoders and datasets fit" in output) == (status == 0)


def test_a_mask_of_another_size_is_refused(tried, shapes, tmp_path):
    root = shutil.copytree(shapes["masks"], tmp_path / "data")
    path = max(root.glob("**/masks/**/*.png"))
    Image.open(path).crop((0, 0, 20, 30)).save(path)
    status, output = tried(f"linear-seg:{root}")
    assert status == 2
    assert "is 20×30" in output


def test_it_says_so_if_it_has_read_only_a_part(tried, shapes, monkeypatch):
    monkeypatch.setattr(dry_run, "MAX_IMAGES", 10)
    status, output = tried(f"knn:{shapes['classes']}")
    assert status == 0
    assert "All encoders and datasets fit" not in output
    assert "`ge2ae check` reads the others" in output


@pytest.mark.parametrize(
    ("function", "kind", "option", "message"),
    [
        ("frozen", "finetune", "image_size=32", "no parameter with requires_grad=True"),
        ("one_size", "knn", "image_size=48", "one_size fails on images of 48×48, which knn gives it"),
        ("weightless", "knn", "model.head.type=Unknown", "Unknown is not in the"),
    ],
)
def test_a_model_that_would_not_run_is_refused(function, kind, option, message, tried, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("ge2ae.benchmark.encoders._check_workers_would_agree", lambda *_: None)  # It takes seconds.
    (tmp_path / "nets.py").write_text(NETS)
    encoder = f"py:{tmp_path}/nets.py:{function}?size=32"
    status, output = tried(f"{kind}:{shapes['classes']}", "--cfg-options", option, encoder=encoder)
    assert status == 2
    assert message in output
