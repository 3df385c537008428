"""Packs, through the command line: what they hold, and what merging them may and may not change."""

import io
import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import ge2ae as api
from ge2ae.leaderboard.packing import shareable
from ge2ae.records import pack
from ge2ae.records.job import Job, JobFolder, ResultKey, State, SuitePlace
from ge2ae.utils.errors import ConfigError
from tests.helpers.advice import Advice
from tests.helpers.results import printed_board, result, seeds, stored, with_data, with_encoder
from tests.helpers.support import ROOT, ge2ae

RELEASED = [ROOT / "tests/stored/release_5a61137/benchmark", ROOT / "tests/stored/cross_validated_v1"]


@pytest.fixture
def board(capsys):
    return lambda *arguments: printed_board(capsys, *arguments)


def packed(path, *folders):
    assert ge2ae("leaderboard", *folders, "--out", path) == 0
    return path


def pack_of(path, *records):
    return packed(path, stored(path.with_suffix(""), *records))


def scores(found):
    return {row["encoder"]: (row["mean"], row["seeds"], row["superseded"]) for row in found["rows"]}


def rewritten(path, changes, compression=zipfile.ZIP_STORED):
    """Write a pack again, with other bytes for the first member whose name ends in each key of `changes`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for ending, content in changes.items():
        members[next(name for name in members if name.endswith(ending))] = content
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_pack_gives_its_folders_board_and_merges_with_it_as_nothing(board, tmp_path):
    expected = board(*RELEASED)
    assert {row["interval"] for row in expected["rows"]} == {"images", "images and seeds"}
    team = packed(tmp_path / "team.zip", *RELEASED)
    again = shutil.copy(team, tmp_path / "again.zip")
    assert board(team) == board(team, again) == board(again, *RELEASED, team) == expected


def test_the_bytes_depend_on_nothing_but_the_runs(tmp_path):
    first = packed(tmp_path / "first.zip", *RELEASED)
    copies = [
        shutil.copytree(each, tmp_path / name, copy_function=shutil.copy)
        for each, name in zip(RELEASED, "ba", strict=True)
    ]
    assert packed(tmp_path / "copied.zip", *reversed(copies)).read_bytes() == first.read_bytes()
    assert packed(tmp_path / "repacked.zip", first).read_bytes() == first.read_bytes()
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(first).namelist()}
    assert names == {"ge2ae-pack.json", "result.json", "outcomes.npz"}


@pytest.mark.parametrize(
    ("source", "left"),
    [
        ("/home/alice/my runs/e.pth", ".../e.pth"),
        ("/Users/alice b/e.pth?py=%2Fhome%2Falice%2Fm.py:f", ".../e.pth?py=.../m.py:f"),
        ("random:hf:/home/alice/vit", "random:hf:.../vit"),
        ("timm:local-dir:/home/alice/vit", "timm:local-dir:.../vit"),
        ("py:/home/alice/a=1/m.py:f", "py:.../m.py:f"),
        ("~/alice/e.pth", ".../e.pth"),
        ("hf:facebook/dinov2-small?size=448", "hf:facebook/dinov2-small?size=448"),
    ],
)
def test_no_path_leaves_the_machine(source, left, tmp_path):
    record = result(1, protocol_changes=["load_from=/home/alice/x.pth"], cautions=["see /home/alice/a and b/c."])
    record = with_encoder(record, source=source, base="hf:/home/alice/base")
    options = {"classes": "/home/alice/names.txt", "group_by": r"regex:/(\d+)/"}
    record = with_data(record, options=options, notes=["such as train/alice.png"])
    record = replace(record, run_key="k")
    assert b"alice" not in pack_of(tmp_path / "team.zip", record).read_bytes()
    assert shareable(record).encoder.source == left
    assert shareable(record).dataset.options == options | {"classes": ".../names.txt"}


def test_a_namesake_neither_supersedes_nor_joins_the_users_encoder(board, tmp_path):
    def pretrained(score, seed, weights, time):
        record = result(score, "mine", pretrain_seed=seed, finished_at=time)
        return with_encoder(record, content_hash=weights)

    mine = stored(tmp_path / "mine", pretrained(50, 0, "a", 1), pretrained(52, 1, "b", 1))
    # The same name, source and recipe, later, with one seed that the user has too and one that is new.
    theirs = [pretrained(70, 1, "c", 2), pretrained(72, 2, "d", 2)]
    team = pack_of(tmp_path / "team.zip", *theirs)
    other = pack_of(tmp_path / "other.zip", pretrained(90, 3, "e", 3))
    expected = {"mine": (51, 2, False), "mine (team)": (71, 2, False), "mine (other)": (90, 1, False)}
    assert scores(board(mine, team, other, "--baseline", "mine")) == scores(board(other, team, mine)) == expected
    # A later pack of the same encoder has more seeds.
    later = pack_of(tmp_path / "team2.zip", *theirs, pretrained(74, 3, "f", 4))
    assert scores(board(mine, team, later)) == {"mine": (51, 2, False), "mine (team)": (72, 3, False)}


def test_the_users_record_wins_a_cell_and_the_same_weights_share_a_row(board, tmp_path):
    mine = stored(tmp_path / "mine", *seeds("mine", 50, 52, finished_at=1))
    theirs = [replace(each, encoder=replace(each.encoder, name="x")) for each in seeds("mine", 9, 9, 54, finished_at=2)]
    pack_of(tmp_path / "team.zip", *theirs).rename(mine / "team.zip")
    shutil.make_archive(mine / "photos", "zip", RELEASED[1])
    assert scores(board(mine)) == {"mine": (52, 3, False)}
    assert api.load_results(mine).run_folder("mine", "finetune").is_dir()
    with pytest.raises(ConfigError, match="0 tables"):
        api.load_results(mine / "team.zip").run_folder("x", "finetune")


def test_the_same_weights_with_another_processor_keep_a_row_of_their_own(board, tmp_path):
    def read_as(reading, score, seed, time):
        return with_encoder(result(score, "mine", transfer_seed=seed, finished_at=time), reading=reading)

    mine = stored(tmp_path / "mine", read_as("crop", 50, 0, 2))
    team = pack_of(tmp_path / "team.zip", read_as("squash", 70, 1, 1))
    assert scores(board(mine, team)) == {"mine": (50, 1, False), "mine (team)": (70, 1, False)}


def test_a_pack_supersedes_and_corrects_no_table_of_the_users(board, tmp_path):
    own = with_data(result(50, "mine", finished_at=1), origin="o", folder="f", digest="d")
    edited = with_data(result(60, "b", finished_at=2), origin="o", folder="f", fingerprint="edited")
    corrected = result(70, "c", finished_at=3, protocol_fingerprint="p2")
    corrected = with_data(corrected, origin="o2", folder="f", digest="d", options={"ignore_index": "0"})
    mine = stored(tmp_path / "mine", own)
    for name, record in {"edited": edited, "corrected": corrected}.items():
        assert not scores(board(mine, pack_of(tmp_path / f"{name}.zip", record)))["mine"][2]
        assert scores(board(mine, tmp_path / name))["mine"][2], "as a folder, it is the user's own later run"


def test_a_pack_has_the_current_runs_their_suite_their_cost_and_what_failed(board, tmp_path):
    out = tmp_path / "out"
    old = with_encoder(result(90, "a", finished_at=1), content_hash="old", group="old")
    current = result(50, "a", finished_at=2)
    stored(out / "runs", old, current, result(0, "a", task="pretrain", metrics={}, wall_seconds=7200))
    for seed, state in enumerate([State("finished", run_key=current.run_key), State("failed", "/home/alice/x")]):
        place = SuitePlace("mieb@1", 0, 21)
        cell = ResultKey(
            "finetune", "data", current.dataset.fingerprint, "quick", "p1", "a", "a", 0, seed, None, "o", place
        )
        JobFolder(out, f"j{seed}").write(Job(f"j{seed}", "", "{}", "", planned_at=3, cell=cell))
        JobFolder(out, f"j{seed}").write(state)
    team = packed(tmp_path / "team.zip", out)
    found, original = board(team), board(out)
    assert found["rows"] == [row for row in original["rows"] if not row["superseded"]] != original["rows"]
    assert found["rows"][0]["pretraining_device_hours"] == 2
    assert found["verdict"] == original["verdict"] and "mieb@1" in found["verdict"]
    assert [(gap["encoder"], gap["transfer_seed"], gap["status"]) for gap in found["gaps"]] == [("a", 1, "failed")]
    assert b"alice" not in team.read_bytes()
    assert board(out, team) == original


def test_a_damaged_pack_is_refused_or_counted_as_left_out(board, tmp_path, capsys):
    mine = stored(tmp_path / "mine", result(1))
    team = packed(mine / "team.zip", *RELEASED)
    whole = team.read_bytes()
    team.write_bytes(whole.replace(b'"top1": ', b'"top2": ', 1))
    assert "leaves out 1 of the records" in board(team)["verdict"]
    team.write_bytes(whole[: len(whole) // 2])
    assert "leaves out 1 of the records" in board(mine)["verdict"]

    def refusal():
        assert ge2ae("leaderboard", team) == 2
        return capsys.readouterr().err

    assert "is damaged" in refusal()
    team.write_bytes(whole)
    rewritten(team, {}, zipfile.ZIP_DEFLATED)
    assert "it is compressed" in refusal()
    rewritten(team, {"pack.json": json.dumps({"format_version": 2})})
    assert "Upgrade ge2ae" in refusal()
    rewritten(team, {"pack.json": json.dumps({"format_version": 1, "runs": {"../mine": {"row": "a"}}, "gaps": []})})
    assert "is damaged" in refusal()
    shutil.make_archive(mine / "team", "zip", RELEASED[1])
    assert "unpack it" in refusal()


@pytest.mark.parametrize(
    ("array", "words"), [(np.array([{}]), "allow_pickle"), (np.zeros(10**6), "more than 100,000 bytes")]
)
def test_outcomes_that_are_pickled_or_too_large_are_not_read(array, words, board, tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "MAX_OUTCOMES_BYTES", 100_000)
    content = io.BytesIO()
    np.savez_compressed(content, format_version=1, **{"values.label": array, "rows.label": np.ones(1, int)})
    team = packed(tmp_path / "team.zip", RELEASED[1])
    rewritten(team, {"outcomes.npz": content.getvalue()})
    row = board(team)["rows"][0]
    assert words in row["notes"] and row["interval"] is None


def test_a_pack_needs_a_name_and_overwrites_no_other_file(board, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ge2ae("leaderboard", *RELEASED, "--format", "zip") == 2
    Advice("Name its file with --out team.zip").in_text(capsys.readouterr().err)
    assert ge2ae("leaderboard", *RELEASED, "--format", "zip", "--out", "team.zip", "--rows", "plain") == 0
    assert set(scores(board("team.zip"))) == {"plain"}
    photos = tmp_path / "photos.zip"
    photos.write_text("photos")
    assert ge2ae("leaderboard", *RELEASED, "--out", photos) == 2
    assert photos.read_text() == "photos"
