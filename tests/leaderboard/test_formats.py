import csv
import json
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from ge2ae.leaderboard.formats import FORMATS
from tests.results import ODD_NAMES, result, stored
from tests.support import ge2ae


@pytest.fixture
def rendered(tmp_path):
    runs = stored(tmp_path / "runs", *(result(1, name, data=name) for name in ODD_NAMES))

    def render(suffix, *flags):
        assert ge2ae("leaderboard", runs, "--out", tmp_path / f"board.{suffix}", *flags) == 0
        return (tmp_path / f"board.{suffix}").read_text(encoding="utf-8-sig")

    return render


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_names_stay_text_in_markup(rendered, suffix):
    page = rendered(suffix)
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(page if suffix == "html" else MarkdownIt("commonmark").enable("table").render(page))
    assert {*ODD_NAMES, *(f"finetune on {name}" for name in ODD_NAMES)} <= set(texts)


def test_names_stay_text_in_data(rendered):
    assert {row["encoder"] for row in json.loads(rendered("json"))["rows"]} == set(ODD_NAMES)
    rows = list(csv.DictReader(rendered("csv").splitlines()))
    assert {row["encoder"] for row in rows} == {row["dataset"] for row in rows} == set(ODD_NAMES) ^ {"=1+1", "'=1+1"}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_the_latex_compiles_and_shows_the_names(rendered, engine, tmp_path):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    rendered("tex", "--reported")
    done = subprocess.run([engine, "-interaction=nonstopmode", "board.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    text = subprocess.check_output(["pdftotext", tmp_path / "board.pdf", "-"], text=True)
    assert [name for name in ODD_NAMES[:5] if f"on {name}" not in text] == []
    assert "模型" in text or "U+6A21" in text or engine == "xelatex"  # XeLaTeX needs a CJK font for it.


def test_the_papers_tables_stand_apart_and_are_marked(rendered):
    assert "Reported" not in rendered("md")
    measured, reported = rendered("md", "--reported").split("# Reported in the papers")
    assert ("Table 6" in reported, "Table 6" in measured) == (True, False)
    statuses = [row["status"] for row in csv.DictReader(rendered("csv", "--reported").splitlines())]
    assert (statuses.count("measured"), set(statuses)) == (len(ODD_NAMES), {"measured", "reported"})


@pytest.mark.parametrize("suffix", FORMATS)
def test_it_overwrites_only_its_own_file(rendered, suffix, tmp_path):
    assert rendered(suffix) == rendered(suffix)
    notes = "encoder,task,dataset,metric,my notes"
    (mine := tmp_path / f"mine.{suffix}").write_text(notes)
    assert ge2ae("leaderboard", tmp_path / "runs", "--out", mine) == 2
    assert mine.read_text() == notes
