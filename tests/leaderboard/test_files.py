"""A leaderboard replaces only a leaderboard that nobody has edited."""

import pytest

from ge2ae.leaderboard.leaderboard import check_can_publish, write_leaderboards
from ge2ae.leaderboard.render import FORMATS
from tests.helpers.advice import Advice
from tests.helpers.results import result, stored
from tests.helpers.support import ge2ae


@pytest.fixture
def runs(tmp_path):
    return stored(tmp_path / "runs", result(42, "größer"), result(40, "b"))


@pytest.mark.parametrize(
    "text",
    [
        "my notes on the ge2ae leaderboard\nmore\n",
        "# ge2ae leaderboard\n\nWhat I make of it.\n",
        "encoder,task,dataset,metric,my notes",
        '{"title": "ge2ae leaderboard", "mine": 1}',
        "% ge2ae leaderboard. It needs this.\n\\begin{table}\\end{table}\n\\section{Results}\n",
    ],
)
def test_a_users_file_is_refused_though_it_speaks_of_the_leaderboard(text, runs, tmp_path, capsys):
    notes = tmp_path / "notes.md"
    notes.write_text(text)
    assert ge2ae("leaderboard", runs, "--out", notes) == 2
    Advice("and would be lost. Move it").in_text(capsys.readouterr().err)
    moved = notes.rename(tmp_path / "moved.md")
    assert ge2ae("leaderboard", runs, "--out", notes) == 0
    assert moved.read_text() == text
    assert "größer has the best score" in notes.read_text()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_leaderboard_is_replaced_until_it_is_edited(kind, runs, tmp_path):
    path = tmp_path / "out" / "board"
    command = ("leaderboard", runs, "--format", kind, "--out", path)
    assert ge2ae(*command) == 0
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    stored(runs, result(50, "newcomer"))
    assert ge2ae(*command) == 0
    assert "newcomer" in path.read_text()
    assert list(path.parent.iterdir()) == [path]
    edited = path.read_text().replace("newcomer", "Ours")
    path.write_text(edited)
    assert ge2ae(*command) == 2
    assert path.read_text() == edited


@pytest.mark.parametrize("kind", FORMATS)
def test_a_leaderboard_from_standard_output_is_kept_when_it_is_replaced(kind, runs, tmp_path, capsys):
    assert ge2ae("leaderboard", runs, "--format", kind) == 0
    edited = capsys.readouterr().out.replace("finetune", "fine-tuning")
    (tmp_path / "board").write_text(edited)
    assert ge2ae("leaderboard", runs, "--format", kind, "--out", tmp_path / "board") == 0
    assert [path.read_text() for path in tmp_path.glob("board.*.bak")] == [edited]


def test_an_edit_during_a_benchmark_is_kept(runs):
    write_leaderboards(runs, None)
    edited = (runs / "leaderboard.md").read_text() + "Ask why b is behind.\n"
    (runs / "leaderboard.md").write_text(edited)
    write_leaderboards(runs, None)
    assert [path.read_text() for path in runs.glob("*.bak")] == [edited]


def test_a_benchmarks_folder_must_be_a_folder(runs, tmp_path):
    (tmp_path / "notes").write_text("mine")
    Advice("is a file. Give a folder as --out").refusing(check_can_publish, tmp_path / "notes")
    check_can_publish(runs)
    assert write_leaderboards(runs, None).encoders == ["größer", "b"]
