"""The page's verdict, with and without a filter, its contents, and the README's picture of it."""

import io
import re

import pytest
from PIL import Image

from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.render import opening
from ge2ae.leaderboard.table import table_title
from results.picture import PICTURE, take_picture
from results.records import PICTURE_RECORDS, RESULTS
from tests.helpers.browsing import boxes, find, names, shown, texts, type_filter
from tests.helpers.results import printed_board, seeds, stored
from tests.helpers.support import ge2ae

pytestmark = pytest.mark.slow
OF_ALL = "This verdict is of all encoders and tables"


def page_of(folder, out):
    assert ge2ae("leaderboard", folder, "--out", out / "board.html") == 0
    return out / "board.html"


def said(page):
    return " ".join(texts(page, "#verdict p"))


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return page_of(RESULTS, tmp_path_factory.mktemp("results"))


@pytest.fixture
def runs(tmp_path):
    scores = {"top": 90, "it's <b>": 60.2, "close": 60, "last": 30}
    records = [
        run
        for task in ("knn", "linear")
        for name, s in scores.items()
        for run in seeds(name, s, s + 1, s + 2, task=task)
    ]
    return stored(tmp_path / "runs", *records)


def test_two_encoders_get_the_verdict_that_rows_gives_them(visit, runs, tmp_path, capsys):
    page = visit(page_of(runs, tmp_path))
    assert (said(page), texts(page, "#scope")) == (printed_board(capsys, runs)["verdict"], [])
    for pair, headline in ((("last", "close"), "close leads"), (("it's <b>", "close"), "No clear lead")):
        type_filter(page, " ".join(pair))
        assert said(page) == printed_board(capsys, runs, "--rows", *pair)["verdict"]
        assert texts(page, "#verdict strong") == [headline]
        assert all(name in find(page, "#scope").text for name in pair)
    type_filter(page, "")
    assert (texts(page, "#verdict strong"), texts(page, "#scope")) == (["top leads"], [])


def test_under_any_other_filter_the_verdict_says_that_it_is_of_all(visit, runs, tmp_path, monkeypatch):
    page = visit(page_of(runs, tmp_path))
    whole = said(page)
    for text in ("last", "last close top", "last close knn", "linear"):
        type_filter(page, text)
        assert (said(page), find(page, "#scope").text[: len(OF_ALL)]) == (whole, OF_ALL)
    monkeypatch.setattr(opening, "MAX_COMPARED_PAIRS", 11)
    page = visit(page_of(runs, tmp_path), view="#filter=last+close")
    assert (said(page), find(page, "#scope").text[: len(OF_ALL)]) == (whole, OF_ALL)


def test_each_group_has_its_lead_however_many_there_are(visit, tmp_path):
    for number in range(5):
        stored(tmp_path, *seeds(f"a{number}", 80, 81, data=f"d{number}"), *seeds(f"b{number}", 8, 9, data=f"d{number}"))
    page = visit(page_of(tmp_path, tmp_path))
    assert texts(page, ".lead small") == [f"Group {number + 1}: 2 encoders" for number in range(5)]
    assert texts(page, ".lead strong") == [f"a{number} leads in finetune on d{number}" for number in range(5)]
    assert names(page, "Overview of group 5") == ["a4", "b4"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_of_all_results_is_short(visit, everything, width):
    page = visit(everything, width)
    leads = texts(page, ".lead")
    assert len(leads) == sum(bool(group.tables) for group in read_board([RESULTS]).groups) > 1
    assert max(len(lead.split()) for lead in leads) < 60
    assert texts(page, ".sheet:not(.apart) h2") == [f"Overview of group {number + 1}" for number in range(len(leads))]
    size = page.execute_script("return [document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
    assert size[0] <= width and size[1] < 5 * 900


def test_the_contents_reach_every_table_and_keep_the_view(visit, everything):
    page = visit(everything, view="#theme=dark")
    links = {link.get_dom_attribute("data-title"): link for link in shown(page, "#contents a")}
    assert set(links) >= {table_title(table) for table in read_board([RESULTS]).tables}
    links["linear on gtsrb"].click()
    for _ in ("clicked", "opened from its address"):
        tops = dict(zip(texts(page, ".sheet h2"), boxes(page, ".sheet h2"), strict=True))
        assert 0 <= tops["linear on gtsrb"]["top"] < 700
        assert find(page, "#theme").get_property("value") == "dark"
        visit(everything, view=page.current_url[page.current_url.index("#") :])

    assert len(names(page, "Overview of group 1")) > len(shown(page, "[data-group='1'] tbody tr")) == 10
    find(page, ".more-rows").click()
    assert len(shown(page, "[data-group='1'] tbody tr")) == len(names(page, "Overview of group 1"))
    find(page, "#more-tables button").click()
    assert set(texts(page, ".sheet h2")) == set(links)
    type_filter(page, "gtsrb")
    assert {link.get_dom_attribute("data-title") for link in shown(page, "#contents a")} == set(
        texts(page, ".sheet h2")
    )


def test_the_readmes_picture_is_made_from_committed_records_with_intervals(browser, tmp_path):
    picture = Image.open(io.BytesIO(take_picture(browser, tmp_path)))
    assert picture.width == Image.open(PICTURE).width
    scores = texts(browser, "[data-group] td:has([data-cell])")
    assert len(scores) == 9
    assert all(re.fullmatch(r"[\d.]+ \[[\d.]+, [\d.]+\]", score) for score in scores)
    assert all(box["width"] > 0 for box in boxes(browser, ".gain .interval"))
    assert max(box["bottom"] for box in boxes(browser, "#cost svg")) < picture.height
    assert ";base64," not in (tmp_path / "leaderboard.html").read_text(encoding="utf-8")
    assert {path.name for path in PICTURE_RECORDS.glob("*/*")} == {"result.json", "outcomes.npz"}
    assert [path for path in PICTURE_RECORDS.glob("*/result.json") if re.search(r'[":]/', path.read_text())] == []
