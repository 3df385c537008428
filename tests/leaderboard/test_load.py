"""Finding runs in folders, and the results that a change has superseded."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ge2ae import load_results
from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.load import Run, RunRequest
from ge2ae.leaderboard.render.data import overall_rows, score_rows
from ge2ae.records.result import Tuning
from tests.helpers.results import board_of, result, stored, with_data, with_encoder
from tests.helpers.support import ge2ae, noise, python, save_image


def test_folders_merge_and_a_damaged_record_is_named_without_importing_torch(tmp_path):
    here = stored(tmp_path / "here", result(42))
    bad = result("high", "b")
    there = stored(shutil.copytree(here, tmp_path / "there"), result(44, transfer_seed=1), bad)
    script = "import sys; from ge2ae.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    done = python("-c", script, "leaderboard", here, there, "--format", "json")
    assert done.returncode == 0
    assert [(row["mean"], row["seeds"]) for row in json.loads(done.stdout)["rows"]] == [(43, 2)]
    assert str(there / bad.run_key) in done.stderr


def test_the_verdict_says_that_it_leaves_out_a_damaged_record(tmp_path):
    stored(tmp_path, result(42), result(40, "b"), result("high", "c"))
    assert load_results(tmp_path).verdict.endswith("This leaves out 1 of the records, which cannot be read.")


def test_a_sweep_that_lacks_a_score_is_a_damaged_record(tmp_path, capsys):
    (path,) = stored(tmp_path, result(1, tuning=Tuning("rate", [1, 3], [1, 2], 3))).rglob("result.json")
    record = json.loads(path.read_text())
    record["tuning"]["scores"].pop()
    path.write_text(json.dumps(record))
    assert ge2ae("leaderboard", tmp_path) == 2
    assert "one score for each candidate" in capsys.readouterr().err


def test_a_newer_record_is_not_misread(tmp_path, capsys):
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    assert ge2ae("leaderboard", tmp_path) == 2
    assert "Upgrade ge2ae" in capsys.readouterr().err


@pytest.mark.parametrize("group", ["later", "earlier"])
def test_an_encoder_file_that_has_changed_supersedes_its_earlier_results(group):
    earlier, other = result(90, "mine", "earlier", finished_at=1), result(60, "other", finished_at=1)
    later = with_encoder(result(50, "mine", group, finished_at=2), content_hash="new")
    made = board_of(earlier, later, other, baseline="mine")
    assert [(row["encoder"], row["gain"], row["superseded"]) for row in score_rows(made)] == [
        ("other", 10, False),
        ("mine", None, False),
        ("mine (superseded)", 40, True),
    ]
    assert [row["encoder"] for row in overall_rows(made)] == ["other", "mine"]


def test_another_file_or_folder_of_the_same_name_supersedes_nothing():
    first = with_data(result(90, "mine", "first", finished_at=1), origin="here")
    second = with_encoder(result(50, "mine", "second", finished_at=2), source="elsewhere")
    made = board_of(first, with_data(second, origin="there", fingerprint="other"))
    assert [row["superseded"] for row in score_rows(made)] == [False, False]


def test_data_from_before_an_upgrade_gives_way_and_a_repeat_revives_nothing():
    def asked(record, time, origin="here"):
        return Run(record, Path(), request=RunRequest(Path("out"), time, origin if time else None))

    def marks(*runs):
        return [(row["mean"], row["superseded"]) for row in score_rows(build_board(runs))]

    edited = with_data(result(2), fingerprint="edited")
    assert marks(asked(result(1), 0), asked(edited, 5)) == [(2, False), (1, True)]
    assert not any(mark for _, mark in marks(asked(result(1), 4, "there"), asked(edited, 5)))
    earlier, later = result(1, group="earlier"), with_encoder(result(2, group="later"), source="another")
    repeat = Run(replace(earlier, finished_at=9), Path())
    assert marks(asked(earlier, 4), asked(later, 5), repeat) == [(2, False), (1, True)]


@pytest.mark.slow
def test_a_benchmark_follows_changes_to_an_encoder_and_the_data_and_their_undoing(shapes, tmp_path):
    data, out = shutil.copytree(shapes["classes"], tmp_path / "data"), tmp_path / "out"

    def rows(mine):
        encoders = ["--encoder", f"mine={mine}", "--baseline", "mine"]
        assert ge2ae("benchmark", *encoders, f"--task=knn:{data}", "--cfg-options=image_size=32", "--out", out) == 0
        found = [row for row in json.loads((out / "leaderboard.json").read_text())["rows"] if row["metric"] == "top1"]
        assert all(row["images_per_second"] > 0 and row["low"] < row["high"] for row in found)
        return [
            (row["encoder"], row["parameters"] < 1e6, "superseded" in row["table"], row["baseline"]) for row in found
        ]

    assert rows("random:micro") == [("mine", True, False, None)]
    assert rows("random:tiny") == [("mine", False, False, None), ("mine (superseded)", True, False, "mine")]
    assert rows("random:micro") == [("mine", True, False, None), ("mine (superseded)", False, False, "mine")]
    save_image(data / "val/disc/added.png", noise(0))
    assert rows("random:micro") == [
        ("mine", True, False, None),
        *(("mine", True, True, None), ("mine (superseded)", False, True, "mine")),
    ]
