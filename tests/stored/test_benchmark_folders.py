"""One suite's folder from each release, without weights and logs. The records of 1f26c41 have no outcomes."""

import json
import shutil

import pytest

from ge2ae.cli import main

SCORES = ("mean", "std", "seeds", "gain", "leads", "eval_size", "image_size")
TABLE = ("task", "dataset", "protocol", "protocol_fingerprint", "dataset_fingerprint")


@pytest.fixture(params=["1f26c41", "5a61137"])
def folder(request, restore):
    return restore(request.param, "benchmark")


def published(folder):
    return json.loads((folder / "leaderboard.json").read_text())


def publish(folder):
    """Write over the release's own file, which ge2ae must know for one of its leaderboards."""
    flags = ["--baseline", "other", "--format", "json", "--out", str(folder / "leaderboard.json")]
    assert main(["leaderboard", str(folder), *flags]) == 0
    return published(folder)


def cells(board, keys):
    """Return these values for each encoder in each table, by top-1."""
    rows = [row for row in board["rows"] if row["metric"] == "top1"]
    assert len(rows) == 4
    return {(row["encoder"], *(row[key] for key in TABLE)): {key: row[key] for key in keys} for row in rows}


def check_same_cells(board, stored, keys):
    assert cells(board, keys) == {cell: pytest.approx(values) for cell, values in cells(stored, keys).items()}


def test_the_leaderboard_keeps_its_tables_and_scores(folder):
    """Written by the commit in the test's id."""
    stored = published(folder)
    board = publish(folder)
    check_same_cells(board, stored, SCORES)
    assert board["gaps"] == []


def test_the_leaderboards_json_keeps_its_keys(folder):
    """Written by the commit in the test's id."""
    stored = published(folder)
    board = publish(folder)
    assert board.keys() >= stored.keys()
    assert board["rows"][0].keys() >= stored["rows"][0].keys()


def test_a_gain_keeps_its_interval(folder):
    """Written by the commit in the test's id: Welch's interval in 1f26c41, and one from outcomes in 5a61137."""
    stored = published(folder)
    check_same_cells(publish(folder), stored, ("gain_low", "gain_high"))


def test_a_job_shows_as_a_gap_unless_its_state_says_finished(folder):
    """Written by the commit in the test's id."""
    (run,) = folder.glob("runs/knn_*plain*")
    shutil.rmtree(run)
    assert publish(folder)["gaps"] == []

    (state,) = folder.glob("jobs/knn_*plain*/state.json")
    state.unlink()
    (gap,) = publish(folder)["gaps"]
    assert gap["encoder"] == "plain"
    assert gap["task"] == "knn"


@pytest.mark.slow
def test_the_same_command_runs_nothing_again(folder):
    """Written by the commit in the test's id."""
    stored = published(folder)
    records = {path: path.read_bytes() for path in folder.glob("runs/*/result.json")}
    assert main(["benchmark", str(folder / "suite.toml"), "--out", str(folder), "--precision", "fp32"]) == 0
    assert {path: path.read_bytes() for path in folder.glob("runs/*/result.json")} == records
    check_same_cells(published(folder), stored, SCORES)


def test_an_encoder_can_be_removed_and_the_other_keeps_its_scores(folder):
    """Written by the commit in the test's id."""
    kept = {
        row["task"]: row["mean"]
        for row in published(folder)["rows"]
        if (row["encoder"], row["metric"]) == ("other", "top1")
    }
    assert main(["clean", str(folder), "--yes"]) == main(["clean", str(folder), "--remove", "plain"]) == 0
    rows = [row for row in published(folder)["rows"] if row["metric"] == "top1"]
    assert len(rows) == 2 and {row["task"]: row["mean"] for row in rows} == pytest.approx(kept)
    assert not list(folder.glob("*/*_plain_*"))
