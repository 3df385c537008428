"""The demo's own code and recipes, on fewer images and steps. `make demo` runs it whole."""

import json
import re
from functools import partial

import pytest

from ge2ae.data import synthetic
from ge2ae.jobs import demo
from tests.support import ge2ae

pytestmark = pytest.mark.slow


def test_the_demo_ends_in_a_leaderboard_that_is_marked_as_synthetic(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(synthetic, "generate", partial(synthetic.generate, image_counts={"train": 32, "val": 8}))
    monkeypatch.setattr(demo, "Launch", partial(demo.Launch, overrides={"train_cfg.max_iters": 4}))
    assert ge2ae("demo", "--out", tmp_path) == 0
    printed = capsys.readouterr()
    assert "commonest class scores top1 25.0" in printed.out
    assert set(re.findall("not used: (.*)", printed.err)) == {"val/ (8 files)."}  # By pre-training.
    rows = json.loads((tmp_path / "leaderboard.json").read_text())["rows"]
    assert {(row["encoder"], row["task"], row["synthetic"]) for row in rows} == {
        (encoder, task, True) for encoder in ("ge2ae", "untrained") for task in ("finetune", "mask-rcnn", "upernet")
    }
    assert {row["protocol"] for row in rows} == {"demo", "demo (changed: train_cfg.max_iters=4)"}
    assert all((tmp_path / f"leaderboard.{suffix}").stat().st_size for suffix in ("md", "html"))
