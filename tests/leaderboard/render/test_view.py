"""The page's filter on awkward names, its download, and clicks in a crowded plot."""

import csv
import io
from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.render import html
from ge2ae.records.result import Timing
from tests.helpers.browsing import (
    boxes,
    button,
    centre,
    click_at,
    find,
    names,
    shown,
    tap_at,
    texts,
    type_filter,
)
from tests.helpers.family_simulations import counts_of_shots
from tests.helpers.processes import wait_until
from tests.helpers.results import board_of, result, seeds

pytestmark = pytest.mark.slow
TABLE = "finetune on data"
NAMES = ["vit", "base", "vit base", "vit base v2", "my model", "MAE, ViT-B", '"vit"', 'a 7" lens', "x&y=#1+2%"]


@pytest.fixture
def show(visit, tmp_path):
    def open_board(board, **window):
        (tmp_path / "board.html").write_text(html.render(board), encoding="utf-8")
        return visit(tmp_path / "board.html", **window)

    return open_board


@pytest.fixture
def download(browser, tmp_path):
    folder = tmp_path / "downloads"
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})

    def rows_from(control):
        control.click()
        wait_until(lambda: any(path.stat().st_size for path in folder.glob("*.csv")))
        (path,) = folder.glob("*.csv")
        text = path.read_bytes().decode("utf-8-sig")
        path.unlink()
        return list(csv.DictReader(io.StringIO(text, newline="")))

    return rows_from


def test_typed_names_with_spaces_commas_and_quotes_are_picked_and_survive_a_reload(show):
    page = show(board_of(*(result(9 + n, name) for n, name in enumerate(NAMES)), result(5, "vit", data="my photos")))
    typed = {
        "vit base my model": {"vit base", "my model"},
        "vit base v2 vit base": {"vit base v2", "vit base"},
        "My  Model, mae, vit-b": {"my model", "MAE, ViT-B"},
        "vit, base": {"vit", "base"},
        '"vit base" "my model"': {"vit base", "my model"},
        'a 7" lens x&y=#1+2%': {'a 7" lens', "x&y=#1+2%"},
    }
    for text, expected in typed.items():
        type_filter(page, text)
        assert set(names(page, TABLE)) == expected
        page.refresh()
        assert set(names(page, TABLE)) == set(texts(page, "[aria-pressed=true]")) == expected
    type_filter(page, "my photos vit")
    assert texts(page, ".sheet[data-table] h2") == ["finetune on my photos"]


def test_names_are_picked_one_after_another_whatever_they_spell_together(show):
    awkward = [*NAMES, "vit, base", " padded "]
    page = show(board_of(*(result(9 + n, name) for n, name in enumerate(awkward))))
    for count, name in enumerate(awkward, 1):
        shown(page, "#picks button")[texts(page, "#picks button").index(name)].click()
        assert set(names(page, TABLE)) == set(awkward[:count])
    page.refresh()
    for count, name in enumerate(awkward[:-1], 1):
        shown(page, "#picks button")[texts(page, "#picks button").index(name)].click()
        assert set(names(page, TABLE)) == set(awkward[count:])


def test_the_download_has_the_rows_in_view_in_their_order(show, download):
    two_metrics = [replace(run, metrics=run.metrics | {"top5": 99.0}) for run in seeds("first one", 80, 81)]
    runs = [*two_metrics, *seeds("ref", 30, 31), result(21, "=1+1"), result(25, "模型;x"), result(50, "left out")]
    runs += [result(5, "first one", task="knn", cautions=["it is odd."]), result(70, "=1+1", task="knn")]
    page = show(board_of(*runs, baseline="ref"))
    type_filter(page, "first one =1+1 模型;x")
    button(page, "Overview", "knn").click()
    button(page, TABLE, "top1").click()
    button(page, TABLE, "top1").click()
    rows = download(find(page, "#download"))
    assert [(row["table"], row["encoder"]) for row in rows] == [
        *(("Overview", name) for name in ("'=1+1", "first one", "模型;x")),
        *(("knn on data", name) for name in ("'=1+1", "first one")),
        *((TABLE, name) for name in ("'=1+1", "模型;x", "first one")),
    ]
    assert [row["encoder"].removeprefix("'") for row in rows] == texts(page, "tbody th")
    assert [row["knn on data"] for row in rows[:3]] == ["70", "5", ""]
    assert [row["cautions"] for row in (rows[1], rows[4])] == ["For knn on data: it is odd.", "it is odd."]
    assert [row["gain over ref"] for row in rows[-3:]] == ["-9.5", "-5.5", "50"]
    # The interval is Student's: 80.5 ± 12.706 × 0.5.
    fields = [rows[-1][f"top1{part}"] for part in ("", " std", " low", " high", " interval")]
    assert fields == ["80.5", "0.7", "74.1", "86.9", "seeds (Welch)"]

    alone = download(shown(page, ".to-csv")[-1])
    assert alone == [{key: row[key] for key in alone[0]} for row in rows[-3:]]
    assert "rank" not in alone[0] and "top5" in alone[0]


def test_a_marked_number_is_a_number_in_the_download(show, download):
    timings = {name: {"latency_ms": ms, "timing": Timing("Z80", 1, 5, ms, "n")} for name, ms in (("a", 12), ("b", 40))}
    page = show(board_of(result(90, "a", **timings["a"]), result(10, "b", **timings["b"])))
    rows = download(find(page, "#download"))
    assert [(row["latency (ms)"], row["latency (ms) mark"]) for row in rows] == [("12", "★"), ("40", "")]


def test_the_download_leaves_out_what_a_long_page_has_folded_and_takes_in_the_papers(show, download):
    page = show(board_of(*(result(n / 2, f"e{n}") for n in range(120))))
    assert [row["encoder"] for row in download(find(page, "#download"))] == [f"e{n}" for n in range(119, 109, -1)]
    type_filter(page, "iBOT")
    rows = download(find(page, "#download"))
    assert [row["encoder"] for row in rows] == texts(page, "tbody th") != []
    assert all(row["table"].startswith("Reported: ") for row in rows)


def crowded():
    """One cost, so that every interval runs through the other points, and scores a few pixels apart."""
    runs = [run for n in range(8) for run in seeds(f"e{n}", 48 + n, 52 + n)]
    return board_of(*runs, *seeds("twin", 48, 52), result(90, "dear", wall_seconds=6000.0))


def opened(page):
    title = find(page, "#details-title").text
    find(page, "#details > form button").click()
    wait_until(lambda: "encoder=" not in page.current_url)
    return title.split(":")[0]


def places_of_points(page):
    page.execute_script("document.querySelector('#plot').scrollIntoView({block: 'center'})")
    return dict(zip(texts(page, "#plot .name"), map(centre, boxes(page, "#plot circle")), strict=True))


@pytest.mark.parametrize(("press", "window"), [(click_at, {}), (tap_at, {"width": 390, "is_phone": True})])
def test_a_click_or_a_tap_opens_the_nearest_point(show, press, window):
    page = show(crowded(), **window)
    places = places_of_points(page)
    assert 2 < places["e1"][1] - places["e2"][1] < 9
    for name in ("e1", "e2", "e5", "e7", "dear"):
        x, y = places_of_points(page)[name]
        press(page, x + 10 * (name == "e2"), y)
        assert opened(page) == name
    press(page, places["e7"][0] + 50, places["e7"][1])
    assert shown(page, "dialog") == []


def test_points_that_coincide_are_reached_from_each_other_by_name_and_by_keyboard(show):
    page = show(crowded())
    click_at(page, *places_of_points(page)["twin"])
    assert (find(page, "#details-title").text, texts(page, "#crowd button")[0]) == (f"e0: {TABLE}", "twin")
    find(page, "#crowd button").click()
    assert opened(page) == "twin"
    click_at(page, *centre(boxes(page, "#plot .name")[-1]))
    assert opened(page) == "twin"

    shown(page, "#plot .point")[-2].send_keys(Keys.ENTER)
    assert opened(page) == "e0"
    page.switch_to.active_element.send_keys(Keys.TAB)
    page.switch_to.active_element.send_keys(Keys.ENTER)
    assert opened(page) == "twin"


def test_a_point_under_another_curve_is_opened(show, tmp_path):
    page = show(build_board(counts_of_shots(tmp_path, {1: {"a": 55, "b": 56}, 4: {"a": 90, "b": 90}})))
    page.execute_script("document.querySelector('.curve').scrollIntoView()")
    for point in shown(page, ".curve .point")[::2]:
        name = point.get_dom_attribute("aria-label").split(",")[0]
        click_at(page, *centre(page.execute_script("return arguments[0].getBoundingClientRect().toJSON()", point)))
        assert opened(page) == name
    click_at(page, *centre(boxes(page, ".curve circle")[1]))
    assert texts(page, "#crowd button") == ["b"]
