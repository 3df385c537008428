"""`ge2ae clean`, on a board of real runs and on made-up records."""

import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from ge2ae import UserError, load_model
from ge2ae.benchmark.executors import process
from ge2ae.benchmark.job import JobRunner
from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.leaderboard import write_leaderboards
from ge2ae.records.job import JobFolder, State
from ge2ae.records.result import write_record
from tests.helpers.advice import Advice
from tests.helpers.results import result, with_data, with_encoder
from tests.helpers.support import ROOT, ge2ae, record

SUITE = """
seeds = 1
preset = "smoke"
metric = "macro_f1"
baseline = "other"
[[tasks]]
kind = "knn"
data = "{data}"
[[tasks]]
kind = "finetune"
data = "{data}"
"""


def benchmark(home, mine, *flags):
    """Run the suite, and return the jobs that ran. They run in this process, which saves importing OpenMMLab."""
    ran = []

    def run_here(attempts):
        for attempt in attempts:
            attempt.folder.log.touch()
            JobRunner(attempt.folder.out).run(attempt.folder)
            ran.append(attempt.folder.name)
        return 0, [[] for _ in attempts]

    encoders = [f"--encoder=mine={mine}", f"--encoder=other={home / 'other.safetensors'}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process, "_run_process", run_here)
        options = ["--out", home / "board", "--cfg-options=image_size=32", *flags]
        assert ge2ae("benchmark", home / "suite.toml", *encoders, *options) == 0
    return ran


@pytest.fixture(scope="module")
def home(tmp_path_factory, shapes, encoder_file):
    """The folder of a board on which `mine` has been given to a second encoder."""
    home = tmp_path_factory.mktemp("cleaning")
    (home / "suite.toml").write_text(SUITE.format(data=shapes["classes"]))
    shutil.copy(encoder_file, home / "other.safetensors")
    benchmark(home, f"{encoder_file}?mean=0.1")
    benchmark(home, "random:micro")
    shutil.copytree(home / "board", home / "original")
    return home


@pytest.fixture
def board(home):
    shutil.rmtree(home / "board")
    return shutil.copytree(home / "original", home / "board")


@pytest.fixture
def clean(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        assert ge2ae("clean", *arguments) == status
        return "".join(capsys.readouterr())

    return command


def files_in(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.name != ".in_use"}


def rows_of(board):
    return json.loads((board / "leaderboard.json").read_text())["rows"]


def names_on(board):
    return set(read_board([board]).encoders)


def folder_of(board, name, task):
    (table,) = [table for table in read_board([board]).tables if table.task == task]
    return table.entries[name].runs[0].folder


def answers(folder, shapes):
    return str(load_model(folder)(sorted(shapes["classes"].glob("val/*/*"))[:3]))


def made_up(board, *records):
    for each in records:
        write_record(each, board / "runs" / each.run_key)
    write_leaderboards(board, None)
    return board


@pytest.mark.slow
def test_cleaning_changes_no_current_table_or_model_and_repeats_no_run(board, home, shapes, clean, tmp_path):
    run = folder_of(board, "mine", "finetune")
    rows = [row for row in rows_of(board) if not row["superseded"]]
    expected = answers(run, shapes)
    (run / ".epoch_2.pth.0123abcd.partial").write_bytes(bytes(1234))
    before = files_in(board)

    shown = clean(board, "--dry-run", "--yes")
    assert files_in(board) == before
    assert "1.2 kB  partial files" in shown and "2 superseded runs" in shown

    Advice("Add --yes to free them too").in_text(clean(board))
    assert [row["task"] for row in rows_of(board) if row["superseded"] and row["metric"] == "top1"] == ["finetune"]
    clean(board, "--yes")
    freed = sum(size for path, size in before.items() if not path.exists())
    assert f"{freed / 1e6:.1f} MB  in total" in shown
    assert rows_of(board) == rows and rows[0]["metric"] == "macro_f1"
    assert not [*board.rglob("*.pth"), *board.glob("features/*")]
    assert len(list(board.glob("runs/*"))) == len(list(board.glob("jobs/*"))) == 4
    assert "nothing to free" in clean(board)

    assert answers(run, shapes) == expected
    assert ge2ae("test", run) == ge2ae("test", run / "config.py", run) == 0
    assert record(run / "test")["metrics"] == record(run)["metrics"]
    assert ge2ae("export", run, "--format", "timm", "--keep-head", "--out", tmp_path / "exported") == 0
    assert benchmark(home, "random:micro") == []


@pytest.mark.slow
def test_removing_an_encoder_leaves_the_users_files_and_the_other_encoder(board, home, clean, tmp_path):
    run = folder_of(board, "mine", "knn")
    outside = shutil.copytree(run, tmp_path / "outside")
    own = [run / name for name in ("notes.txt", "encoder.safetensors", "hf/model.safetensors", "samples/best.jpg")]
    own += [run / "epoch_best.pth", board / "features/notes.txt"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    os.utime(run / "config.py", (2e9, 2e9))  # As after an edit.
    (run / "iter_1.pth").symlink_to(outside / "model.safetensors")
    (run / "20250101_000000").symlink_to(next(outside.glob("2*_*")))
    others = {path: size for path, size in files_in(board).items() if "_other_" in str(path)} | files_in(outside)
    parts = len(list(board.glob("features/*/*.safetensors")))

    assert "4 runs of mine, mine (superseded)" in clean(board, "--remove", "mine")
    assert {row["encoder"] for row in rows_of(board)} == names_on(board) == {"other"}
    assert all(path.read_text() == "mine" for path in own) and (run / "config.py").exists()
    assert (run / "iter_1.pth").is_symlink() and not (run / "model.safetensors").exists()
    assert others.items() <= (files_in(board) | files_in(outside)).items()
    assert list(board.glob("*/*_mine_*")) == [run]
    assert 0 < len(list(board.glob("features/*/*.safetensors"))) < parts

    for name in ("iter_1.pth", "epoch_best.pth"):
        (run / name).unlink()
    assert len(benchmark(home, "random:micro")) == 2


@pytest.mark.slow
def test_removing_the_baseline_and_then_the_last_encoder(board, home, clean):
    assert ge2ae("test", folder_of(board, "mine", "knn")) == 0
    failed = JobFolder(board, next(board.glob("jobs/finetune*_other_*")).name)
    failed.write(State("failed", "It ran out of memory."))
    (folder_of(board, "other", "finetune") / "result.json").unlink()
    assert "other was the baseline" in clean(board, "--remove", "other")
    assert {row["baseline"] for row in rows_of(board)} == {None} and not list(board.glob("*/*_other_*"))
    assert "It has: mine, mine (superseded)." in clean(board, "--remove", "other", status=2)
    clean(board, "--remove", "mine (superseded)")
    assert names_on(board) == {"mine"}
    assert "No encoder is left" in clean(board, "--remove", "mine")
    assert [path.name for path in files_in(board)] == [".publishing"]
    assert (home / "other.safetensors").is_file()


@pytest.mark.slow
def test_a_freed_model_says_how_to_get_it_back(board, home, shapes, clean, tmp_path, capsys):
    run = folder_of(board, "mine", "knn")
    expected = answers(run, shapes)
    Advice("--models frees them, and --keep NAME").in_text(clean(board, "--yes"))
    rows = rows_of(board)
    Advice("Add --models, or leave out --keep").in_text(clean(board, "--keep", "other", status=2))
    assert "models of 1 frozen run" in clean(board, "--models", "--keep", "other")
    assert len(list(board.glob("runs/*/model.safetensors"))) == 3
    assert benchmark(home, "random:micro") == [] and rows_of(board) == rows

    advice = Advice("has freed the model of this run")
    for command in (["export", run, "--format", "onnx", "--out", tmp_path / "a.onnx"], ["test", run]):
        capsys.readouterr()
        assert ge2ae(*command) == 2
        advice.in_text(capsys.readouterr().err)
    with pytest.raises(UserError) as refusal:
        load_model(run)
    _, *command, _ = shlex.split(str(refusal.value).split("`")[3])
    assert ge2ae(*command, tmp_path / "new") == 0
    assert answers(tmp_path / "new", shapes) == expected


@pytest.mark.slow
def test_a_model_that_is_the_only_copy_of_its_encoder_stays(board, home, clean):
    moved = (home / "other.safetensors").rename(home / "moved")
    try:
        assert "1 model could not be made again" in clean(board, "--models")
    finally:
        moved.rename(home / "other.safetensors")
    assert (folder_of(board, "other", "knn") / "model.safetensors").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--yes"], ["--remove", "mine"]])
@pytest.mark.parametrize("steps", [1, 5, 30])
def test_a_kill_leaves_a_board_that_opens_and_the_same_command_ends_the_work(board, home, clean, flags, steps):
    whole = shutil.copytree(board, board.with_name(f"whole-{steps}-{len(flags)}"))
    clean(whole, *flags)
    left = iter(range(steps))

    def dying(action):
        def step(path, *arguments, **keywords):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return action(path, *arguments, **keywords)

        return step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "unlink", dying(Path.unlink))
        patch.setattr(Path, "replace", dying(Path.replace))
        clean(board, *flags, status=130)
    opened = read_board([board])
    assert "other" in opened.encoders and not opened.unread
    assert not any(entry.missing for table in opened.tables for entry in table.entries.values())
    clean(board, *flags)
    assert rows_of(board) == rows_of(whole)
    for each in (board, whole):
        clean(each)
    ours, theirs = ({path.relative_to(each) for path in each.glob("*/**/*")} for each in (board, whole))
    assert ours == theirs


@contextmanager
def held(path, call="lock(path, True)"):
    code = f"import sys\nfrom ge2ae.utils.locks import *\npath = Path(sys.argv[1])\nwith {call}: input('!\\n')"
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield
        holder.communicate(b"\n")


@pytest.mark.slow
def test_a_board_that_a_process_or_slurm_uses_is_left_alone(board, clean, tmp_path, monkeypatch):
    job = next(board.glob("jobs/finetune*"))
    (job / "slurm_id").write_text("77")
    before = files_in(board)
    run = folder_of(board, "other", "knn")
    for holder in (held(board / ".in_use", "shared_lock(path)"), held(job / "lock"), held(run / ".lock")):
        with holder:
            assert "Another process is working in" in clean(board, status=2)
    assert files_in(board) == before

    (job / "state.json").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "squeue is not on the PATH" in clean(board, status=2)
    squeue = tmp_path / "squeue"
    squeue.write_text(f"#!/bin/sh\necho 77 {job.name}\n")
    squeue.chmod(0o755)
    assert "Slurm's job 77" in clean(board, "--remove", "mine", status=2)
    squeue.write_text("#!/bin/sh\necho 77 someone-elses\n")
    assert "Freed" in clean(board)


def probe(score, name, time, **changes):
    return result(score, name, **{"task": "knn", "trained_steps": 0, "finished_at": time, **changes})


@pytest.mark.parametrize(("answer", "names"), [("\n", {"a", "a (superseded)"}), ("y\n", {"a"})])
def test_a_terminal_is_asked_first_and_torch_is_not_imported(tmp_path, answer, names):
    board = made_up(tmp_path, result(50, "a", "old", finished_at=1), result(60, "a", "new", finished_at=2))
    code = "import sys; from ge2ae.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    ours, theirs = pty.openpty()
    os.write(ours, answer.encode())
    done = subprocess.run([sys.executable, "-c", code, "clean", board], stdin=theirs, stdout=theirs, cwd=ROOT)
    assert done.returncode == 0 and b"1 superseded run" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert names_on(board) == names


def test_a_folder_that_is_no_board_is_refused(tmp_path, clean):
    (tmp_path / "mine/runs/a").mkdir(parents=True)
    (tmp_path / "mine/runs/a/result.json").write_text('{"accuracy": 1}')
    assert "is no board" in clean(tmp_path / "mine", status=2)
    assert "is no folder" in clean(tmp_path / "absent", status=2)
    assert len(list(tmp_path.rglob("*"))) == 4
    board = made_up(tmp_path / "board", probe(50, "a", 1))
    for near in (tmp_path, next(board.glob("runs/*"))):
        assert f"such as {board}." in clean(near, status=2)


def test_an_ambiguous_name_a_pack_and_a_link_remove_nothing(tmp_path, clean):
    namesakes = [with_encoder(probe(50, "a", 1, group=group), source=group) for group in ("first", "second")]
    board = made_up(tmp_path / "board", *namesakes)
    assert ge2ae("leaderboard", made_up(tmp_path / "theirs", probe(9, "packed", 1)), "--out", board / "team.zip") == 0
    (board / "runs/link").symlink_to(next(made_up(tmp_path / "far", probe(9, "linked", 1)).glob("runs/*")))
    before = files_in(tmp_path)
    assert "Give one of: a (first), a (second)." in clean(board, "--remove", "a", status=2)
    for name in ("packed", "linked"):
        assert "in a pack or behind a link" in clean(board, "--remove", name, status=2)
    assert files_in(tmp_path) == before
    clean(board, "--remove", "a (first)")
    assert names_on(board) == {"a", "packed", "linked"}


def test_a_pretraining_and_weights_that_another_run_starts_from_stay(tmp_path, clean):
    pretraining, tuned = result(0, "a", task="pretrain", metrics={}), result(50, "a")
    weights = [
        tmp_path / "runs" / each.run_key / name
        for each in (pretraining, tuned)
        for name in ("encoder.safetensors", "epoch_1.pth")
    ]
    made_up(tmp_path, pretraining, tuned, with_encoder(probe(60, "b", 1), source=str(weights[2])))
    for path in weights:
        path.write_text("weights")
    clean(tmp_path, "--yes")
    assert "Its pre-training stays in" in clean(tmp_path, "--remove", "a")
    assert names_on(tmp_path) == {"b"} and all(path.is_file() for path in weights)


@pytest.mark.parametrize(
    ("config", "checkpoints", "changes", "left"),
    [
        ("task = 'finetune'", 2, {}, 0),
        ("custom_hooks = [dict(type='EMAHook')]", 2, {}, 2),
        ("task = 'finetune'", 3, {}, 3),
        ("task = 'finetune'", 2, {"metrics": {}}, 2),
    ],
)
def test_checkpoints_stay_if_they_hold_more_than_the_model_file(tmp_path, clean, config, checkpoints, changes, left):
    (run,) = made_up(tmp_path, result(50, **changes)).glob("runs/*")
    for name in ("config.py", "model.safetensors", *(f"epoch_{epoch}.pth" for epoch in range(checkpoints))):
        (run / name).write_text(config)
    clean(tmp_path)
    assert len(list(run.glob("*.pth"))) == left


def test_a_probe_keeps_the_throughput_of_the_superseded_run_whose_features_it_used(tmp_path, clean):
    old = with_data(probe(50, "a", 1, images_per_second=123.0), origin="here", digest="old")
    board = made_up(tmp_path, old, replace(with_data(old, digest="new"), finished_at=2, images_per_second=None))
    assert "1 superseded run" in clean(board)
    assert [(row["dataset_digest"], row["images_per_second"]) for row in rows_of(board)] == [("new", 123)]
