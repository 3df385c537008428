"""The tables of a terminal, through the command line on a pseudo-terminal. The board's JSON is the reference."""

import io
import re
from dataclasses import replace

import pytest
from rich.console import Console
from wcwidth import wcswidth

from ge2ae.leaderboard.render.terminal import print_summary
from tests.helpers.results import board_of, printed_board, seeds, stored, with_data
from tests.helpers.support import ge2ae
from tests.helpers.terminals import shown

NAMES = ["a", "視覚エンコーダ・大規模事前学習モデル", "a-name-with-no-space-" * 4, "[bold red]b:smile:\x1b[2J"]
DATASETS = ["cars", "a-dataset-with-a-rather-long-name-of-its-own", "花"]
CAUTION = "its features are nearly constant."


@pytest.fixture(scope="module")
def records():
    records = []
    for row, name in enumerate(NAMES):
        for column, data in enumerate(DATASETS):
            mean = 90.1 - 11.3 * row - 2.2 * column
            cautions = [CAUTION] if (name, data) == ("a", "cars") else []
            records += seeds(name, mean - 0.3, mean, mean + 0.3, data=data, cautions=cautions)
    return records


@pytest.fixture(scope="module")
def folder(records, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("board"), *records)


def summary(board, width=80):
    console = Console(file=io.StringIO(), width=width, height=500)
    print_summary(board, console)
    return console.file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("columns", [40, 60, 80, 120])
def test_every_number_is_whole_and_no_line_runs_over(columns, folder, capsys):
    terminal = shown("leaderboard", folder, "--baseline", "a", columns=columns)
    written = re.sub(r"\x1b\[[\d;]*m", "", terminal.raw.decode())
    assert "\x1b" not in written
    assert max(map(wcswidth, written.splitlines())) <= columns
    screen = "\n".join(terminal.lines)
    for row in printed_board(capsys, folder, "--baseline", "a")["rows"]:
        assert f"{row['mean']:.1f} ± {row['std']:.1f}" in screen
        assert screen.count(f"[{row['low']:.1f}, {row['high']:.1f}]†") == 2  # In its table, and in the overview.
        assert row["encoder"] == "a" or f"[{row['gain_low']:+.1f}, {row['gain_high']:+.1f}]" in screen
    assert f"For a: {CAUTION}" in terminal.text
    assert "[bold red]b:smile:" in written or columns < 60


@pytest.mark.slow
def test_the_verdict_comes_again_only_if_it_has_left_the_window(folder, capsys):
    verdict = " ".join(printed_board(capsys, folder, "--rows", "a")["verdict"].split())
    assert shown("leaderboard", folder, "--rows", "a").text.count(verdict) == 1
    low = shown("leaderboard", folder, "--rows", "a", rows=12).text
    assert low.startswith(verdict)
    assert low.endswith(verdict)


@pytest.mark.slow
def test_a_lead_shows_on_any_terminal(folder):
    plain = shown("leaderboard", folder, places=[{"NO_COLOR": "1"}])
    cells = [cell for row in plain.screen.buffer.values() for cell in row.values()]
    assert {cell.fg for cell in cells} == {"default"}
    assert "90.1 ± 0.3" in "".join(cell.data for cell in cells if cell.bold)

    dumb = shown("leaderboard", folder, places=[{"TERM": "dumb"}], columns=60)
    assert b"\x1b" not in dumb.raw
    assert max(map(wcswidth, dumb.raw.decode().splitlines())) <= 60
    assert "90.1 ± 0.3*" in dumb.text
    assert "* marks a lead" in dumb.text

    narrow = shown("leaderboard", folder, encoding="iso8859-2").raw.decode("iso8859-2")
    assert "90.1 +/- 0.3" in narrow
    assert "For an interval marked (a)" in narrow


@pytest.mark.slow
def test_a_pipe_and_a_named_format_get_markdown(folder, tmp_path, capsys):
    assert ge2ae("leaderboard", folder, "--format", "md") == 0
    markdown = capsys.readouterr().out
    assert shown("leaderboard", folder, piped=tmp_path / "piped").lines == []
    assert (tmp_path / "piped").read_text() == markdown
    assert shown("leaderboard", folder, "--format", "md").raw.decode().replace("\r\n", "\n") == markdown


@pytest.mark.parametrize("width", [12, 30, 60, 80, 120])
def test_the_summary_has_each_first_score_and_gain_once(width, records):
    board = board_of(*records, baseline="a")
    text = summary(board, width)
    for table in board.tables:
        for entry in table.entries.values():
            interval = table.interval(entry, "top1")
            assert text.count(f"[{interval.low:.1f}, {interval.high:.1f}]") == 1
    assert text.count("-11.3") >= len(DATASETS)
    assert "params" not in text
    assert width < 30 or max(map(wcswidth, text.splitlines())) <= width


def test_a_further_block_leaves_out_the_encoders_that_it_has_no_score_of():
    records = [record for data in DATASETS for record in seeds("always", 60, 61, data=data)]
    text = summary(board_of(*records, *seeds("seldom", 50, 51, data="cars")), width=30)
    rows = re.findall("^(always|seldom)  +[^–]", text, re.MULTILINE)
    assert rows.count("always") > 2
    assert not re.search("^seldom +–$", text, re.MULTILINE)
    assert re.search(r"^seldom .*50\.5", text, re.MULTILINE)


def test_the_summary_says_each_caution_once_with_all_that_it_is_about():
    first = [record for name in "ab" for record in seeds(name, 50, 51, data="x", cautions=[CAUTION])]
    first = [with_data(record, duplicate_images=2) for record in first]
    second = [*seeds("a", 60, 61, data="y", cautions=[CAUTION]), *seeds("b", 40, 41, data="y")]
    second[-1] = replace(second[-1], skipped_images=3)
    text = " ".join(summary(board_of(*first, *second)).split())
    assert text.count(CAUTION) == 1
    assert f"For a; b in finetune on x: {CAUTION}" in text
    assert "For b in finetune on y: 3 unreadable training images were skipped." in text
    assert text.count("For finetune on x: 2 images of the scored split are duplicates") == 1
    assert "2 images of the scored split are duplicates" in " ".join(summary(board_of(*first)).split())
