"""The commands that repeat real runs, as the page gives them beside the runs' predictions."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from ge2ae.data import synthetic
from ge2ae.data.drawing import LABEL_HEIGHT
from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.load import collect_runs
from ge2ae.leaderboard.render import html
from ge2ae.leaderboard.render.commands import rerun_command
from ge2ae.leaderboard.render.data import score_rows
from ge2ae.records.outcomes import read_outcomes
from ge2ae.records.result import read_captions
from tests.helpers.browsing import boxes, find, shown, texts
from tests.helpers.results import printed_board
from tests.helpers.support import ROOT, ge2ae, record

pytestmark = pytest.mark.slow
NAME = "it's $(mine)"
RECIPES = {
    "few-shot": ("classes", "classification/few-shot_smoke.py", "--seed=6", "--data-option=shots=2"),
    "upernet": ("masks", "segmentation/upernet_smoke.py", "--data-option=ignore_index=255"),
    "mask-rcnn": ("instances", "detection/mask-rcnn_smoke.py"),
}


@pytest.fixture(scope="module")
def runs(shapes, encoder_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a 'folder'"
    for kind, (labels, *recipe) in RECIPES.items():
        inputs = ["--encoder", f"{NAME}={encoder_file}", "--data-root", shapes[labels], "--work-dir", folder / kind]
        assert ge2ae("train", *recipe, *inputs, "--cfg-options", "image_size=32") == 0
    return folder


@pytest.fixture(scope="module")
def family(encoder_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    data = synthetic.generate(folder, {"train": 12, "val": 4, "night": 4})["classes"]
    inputs = ["--encoder", encoder_file, "--data-root", data, "--work-dir", folder / "runs"]
    lists = ["--data-option=eval_split=val,night", "--data-option=shots=1,2"]
    assert ge2ae("train", RECIPES["few-shot"][1], *inputs, *lists, "--cfg-options", "image_size=32") == 0
    return folder


def page_of(folder, out, visit):
    assert ge2ae("leaderboard", folder, "--out", out / "board.html") == 0
    return visit(out / "board.html")


def each_cell(page):
    for opener in shown(page, ".sheet[data-table] td:nth-child(2) button"):
        opener.click()
        yield find(page, "#details-title").text.split(": ")[1].split()[0]
        find(page, "#details form button").click()


def copied_command(page):
    find(page, ".command button").click()
    page.execute_script("byId('details-body').append(html('textarea', {}))")
    pasted = find(page, "textarea")
    pasted.send_keys(Keys.CONTROL, "v")
    return pasted.get_property("value").strip()


def assert_repeats(original, folder):
    (again,) = folder.glob(f"work_dirs/repeat/{original.name}_*")
    assert all(record(again)[key] == record(original)[key] for key in ("run_key", "protocol_fingerprint", "metrics"))
    assert record(again)["encoder"]["name"] == NAME


def test_every_command_can_be_copied_and_repeats_its_run_from_another_folder(runs, visit, tmp_path):
    page = page_of(runs, tmp_path, visit)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for kind in each_cell(page):
        subprocess.run(copied_command(page), shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
        assert_repeats(runs / kind, tmp_path)
    assert len(list(tmp_path.glob("work_dirs/repeat/*"))) == len(RECIPES)


def test_a_record_that_came_alone_asks_for_its_data_and_then_gives_a_command(
    runs, shapes, visit, tmp_path, monkeypatch
):
    alone = shutil.ignore_patterns("config.py", "*.safetensors", "*.pth")
    page = page_of(shutil.copytree(runs, tmp_path / "copies", ignore=alone), tmp_path, visit)
    monkeypatch.chdir(tmp_path)
    for kind in each_cell(page):
        assert texts(page, ".command") == []
        find(page, "#details input").send_keys(str(shapes[RECIPES[kind][0]]))
        assert ge2ae(*shlex.split(copied_command(page))[1:]) == 0
        assert_repeats(runs / kind, tmp_path)


def test_a_run_whose_inputs_have_moved_asks_where_they_are(runs, shapes, encoder_file, visit, tmp_path, monkeypatch):
    config = shutil.copytree(runs / "few-shot", tmp_path / "moved") / "config.py"
    config.write_text(config.read_text().replace(str(encoder_file), "/gone").replace(str(shapes["classes"]), "/gone"))
    page = page_of(config.parent, tmp_path, visit)
    next(each_cell(page))
    for blank, path in zip(shown(page, "#details input"), (encoder_file, shapes["classes"]), strict=True):
        blank.send_keys(str(path))
    monkeypatch.chdir(tmp_path)
    assert ge2ae(*shlex.split(copied_command(page))[1:]) == 0
    assert_repeats(runs / "few-shot", tmp_path)


@pytest.mark.parametrize("lost", ["nothing", "config.py"])
def test_the_command_of_one_split_and_count_repeats_both_lists(lost, family, tmp_path, monkeypatch):
    board = read_board([shutil.copytree(family / "runs", tmp_path / "copies", ignore=shutil.ignore_patterns(lost))])
    last = html._page_data(board)["cells"][-1]["runs"][0]
    monkeypatch.chdir(tmp_path)
    assert (
        ge2ae(*shlex.split(last["command"])[1:], *(f"--data-root={family / 'shapes-classes'}" for _ in last["blanks"]))
        == 0
    )

    def scores(board):
        return [(row["table"], row["protocol_fingerprint"], row["mean"], row["drop"]) for row in score_rows(board)]

    assert len(board.tables) == 4
    assert scores(read_board([tmp_path / "work_dirs"])) == scores(board)


def test_a_pack_of_each_kind_of_task_needs_no_data(runs, encoder_file, tmp_path, capsys):
    assert ge2ae("leaderboard", runs, "--out", tmp_path / "team.zip") == 0
    found = printed_board(capsys, tmp_path / "team.zip")
    assert found == printed_board(capsys, runs)
    assert {row["task"] for row in found["rows"] if row["interval"] == "images, one seed"} == set(RECIPES)
    assert str(encoder_file.parent.parent).encode() not in (tmp_path / "team.zip").read_bytes()


def test_no_command_of_the_study_names_a_file_that_is_not_there():
    repeats = [rerun_command(run, "") for run in collect_runs([ROOT / "results"])[0] if run.record.metrics]
    assert any(each.command for each in repeats)
    for each in repeats:
        assert each.remark and bool(each.command) == bool(each.blanks)
        assert not each.command or (ROOT / "mm_configs" / shlex.split(each.command)[2]).is_file()


def test_predictions_are_readable_enlargeable_and_stand_beside_the_truth(runs, visit, tmp_path):
    page = page_of(runs, tmp_path, visit)
    for kind in each_cell(page):
        assert min(LABEL_HEIGHT * each["width"] for each in boxes(page, ".sample img")) >= 12
        assert texts(page, ".sample > figcaption > :first-child") == [
            c.text for c in read_captions(runs / kind).values()
        ]
        assert "Classes, the worst first" in texts(page, "#details h3")
        if kind == "few-shot":
            wrong = sum(
                each["label"][0] != each["predicted"][0, 0] for each in read_outcomes(runs / kind / "outcomes.npz")
            )
            marked = texts(page, ".sample.wrong > figcaption")
            assert 0 < len(marked) <= wrong and all("and the truth is" in text for text in marked)
        else:
            assert texts(page, ".sample .name") == ["prediction", "truth", "errors"] * 4
            assert all(texts(page, ".sample .legend"))
        find(page, ".sample button").click()
        assert boxes(page, "#enlarged img")[0]["height"] > 1.5 * boxes(page, ".sample img")[0]["height"]
        find(page, "#enlarged button").click()
