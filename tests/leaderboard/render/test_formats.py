"""What holds in every format."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.render import FORMATS
from tests.helpers.results import ODD_NAMES, board_of, result
from tests.helpers.simulations import probes
from tests.helpers.support import ge2ae


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_names_stay_text_in_markup(rendered, suffix):
    page = rendered(suffix)
    parser = HTMLParser()
    texts = []
    parser.handle_data = texts.append
    parser.feed(page if suffix == "html" else MarkdownIt("commonmark").enable("table").render(page))
    assert {*ODD_NAMES, *(f"finetune on {name}" for name in ODD_NAMES)} <= set(texts)


def test_names_stay_text_in_data(rendered):
    assert {row["encoder"] for row in json.loads(rendered("json"))["rows"]} == set(ODD_NAMES)
    rows = list(csv.DictReader(rendered("csv").splitlines()))
    assert {row["encoder"] for row in rows} == {row["dataset"] for row in rows} == set(ODD_NAMES) ^ {"=1+1", "'=1+1"}


def test_the_papers_tables_stand_apart_and_are_marked(rendered):
    assert "Reported" not in rendered("md")
    measured, reported = rendered("md", "--reported").split("# Reported in the papers")
    assert "Table 6" in reported
    assert "Table 6" not in measured
    statuses = [row["status"] for row in csv.DictReader(rendered("csv", "--reported").splitlines())]
    assert statuses.count("measured") == len(ODD_NAMES)
    assert set(statuses) == {"measured", "reported"}


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_and_the_terminal_give_the_verdict_before_any_score(comparison, suffix, tmp_path, capsys):
    assert ge2ae("leaderboard", comparison, "--format", suffix, "--out", tmp_path / "board") == 0
    verdict = capsys.readouterr().err.strip()
    text = (tmp_path / "board").read_text()
    assert verdict.startswith("a ranks first over 3 tables, and its lead is more than noise")
    if suffix == "csv":
        assert next(csv.DictReader(text.splitlines()))["verdict"] == verdict
    else:
        assert text.index(verdict) < text.index("91.0")


def test_the_overview_names_a_chosen_metric(comparison, capsys):
    assert ge2ae("leaderboard", comparison, "--columns", "knn:data:top5", "linear") == 0
    assert re.search(r"\| +knn on data, top5 \| +linear on data \|", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rows", "d"], "They are: a, b, c"),
        (["--columns", "knn:data:miou"], "knn:data[:top1|top5]"),
        (["--rows", "a", "--baseline", "b"], "not among the --rows"),
        (["--caption", "x"], "Add --format tex-table"),
        (["--format", "tex-table", "--label", "a}"], "may hold only"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(comparison, flags, message, capsys):
    assert ge2ae("leaderboard", comparison, *flags) == 2
    assert message in capsys.readouterr().err


def test_the_order_of_the_runs_changes_nothing(tmp_path):
    runs = probes(tmp_path, **dict(zip("abc", np.random.default_rng(0).random((3, 50)) < 0.7, strict=True)))
    assert all(render(build_board(runs)) == render(build_board(runs[::-1])) for render in FORMATS.values())


def test_a_note_belongs_to_its_own_row_whatever_the_names():
    records = [result(2, "a"), result(1, "a: b", cautions=["beware."])]
    page = FORMATS["html"](board_of(*records))
    assert '<p class="note" data-about="1">For a: b: beware.</p>' in page
