"""The page in a real browser, with the study's records and with made-up ones."""

import json
from itertools import combinations

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.render.data import score_rows
from ge2ae.records.result import Timing
from tests.helpers.browsing import boxes, button, choices, cut_off, find, menu, names, shown, texts, type_filter
from tests.helpers.processes import wait_until
from tests.helpers.results import ODD_NAMES, result, seeds, stored
from tests.helpers.support import ROOT, ge2ae, save_image

pytestmark = pytest.mark.slow
WHOLE = "#tables=all"
TABLE = "finetune on data"
PROBES = "linear on cifar10 (32 px, test split)"
RECORDS = [ROOT / "results" / name for name in ("boxes", "losses", "resnet", "target", "transfer")]
RECORDS += [ROOT / "tests/stored" / name for name in ("records_112px", "records_full_datasets")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "board.html"
    assert ge2ae("leaderboard", *RECORDS, "--out", path) == 0
    return path


@pytest.fixture
def page(visit, tmp_path):
    runs = [*seeds("mae", 9, 10), *seeds("ge2ae", 80, 81), *(result(20 + n, name) for n, name in enumerate(ODD_NAMES))]
    stored(tmp_path, *runs, result(5, "mae", task="knn"))
    folder = tmp_path / runs[2].run_key
    (folder / "config.py").write_text("name = '</script><img src=x>'")
    (folder / "curves.json").write_text('{"format_version": 1, "curves": {"loss": [[1, 2.0], [2, 1.0]]}}')
    save_image(folder / "samples/0.jpg")
    assert ge2ae("leaderboard", tmp_path, "--baseline", "mae", "--out", tmp_path / "board.html") == 0
    return visit(tmp_path / "board.html")


@pytest.mark.parametrize("width", [1280, 1920])
def test_it_opens_with_who_leads_and_nothing_is_clipped(visit, study, width):
    page = visit(study, width, WHOLE)
    assert "dinov2-s ranks first over 4 tables" in find(page, "#verdict").text
    assert boxes(page, "#verdict")[0]["bottom"] < boxes(page, "table")[0]["top"] < 900
    assert [names(page, f"Overview of group {number}")[0] for number in (1, 2)] == ["resnet-18", "dinov2-s"]
    assert cut_off(page) == []
    assert "missing" not in texts(page, "td")


def test_the_plot_and_its_menus_follow_the_filter(visit, study):
    page = visit(study, view=WHOLE)
    type_filter(page, "dinov2-s")
    titles = choices(page, "plot-table")
    assert set(titles) == {row["table"] for row in score_rows(read_board(RECORDS)) if row["encoder"] == "dinov2-s"}
    for title in titles:
        menu(page, "plot-table").select_by_visible_text(title)
        assert texts(page, ".point .name") == ["dinov2-s"]
    assert choices(page, "plot-cost") == ["device time of a run", "parameters"]


def test_a_name_gives_just_that_encoder_and_two_give_both(visit, study):
    def encoders():
        return set(texts(page, "main > .sheet tbody th")) | set(texts(page, ".point .name"))

    page = visit(study, view=WHOLE)
    type_filter(page, "mae")
    assert encoders() == {"mae"}
    page.find_element(By.XPATH, "//*[@id='picks']/button[.='untrained (2e776e)']").click()
    assert encoders() == set(texts(page, "[aria-pressed=true]")) == {"mae", "untrained (2e776e)"}
    type_filter(page, "mae, GE2AE knn")
    assert encoders() == {"mae", "ge2ae"}
    assert texts(page, ".sheet[data-table] h2") == ["knn on cifar10 (32 to 224 px)"]
    type_filter(page, "dinov2-s knn few-shot cifar10")
    assert texts(page, ".sheet[data-table] h2") == ["knn on cifar10 (112 px)"]
    type_filter(page, "dinov2-s knn few-shot cifar10 cifar100")
    assert texts(page, ".sheet[data-table] h2") == ["knn on cifar10 (112 px)", "few-shot on cifar100"]
    type_filter(page, "norm-pix")
    assert encoders() == {"mae-norm-pix", "ge2ae-norm-pix"}
    type_filter(page, "norm-pixx2")
    assert find(page, "#no-match").is_displayed()


def test_any_name_can_be_picked_and_dropped_again(page):
    for pick in shown(page, "#picks button"):
        pick.click()
        assert names(page, TABLE) == [pick.get_property("textContent")]
        pick.click()
    assert len(names(page, TABLE)) == 2 + len(ODD_NAMES)


@pytest.mark.parametrize("width", [375, 1400])
def test_each_point_has_its_own_colour_and_label_and_no_axis_goes_below_zero(visit, study, width):
    page = visit(study, width, WHOLE)
    titles = choices(page, "plot-table")
    assert "mask-rcnn on coco" in titles
    for title in titles:
        menu(page, "plot-table").select_by_visible_text(title)
        points, labels, (frame,) = shown(page, ".point"), boxes(page, ".point .name"), boxes(page, "#plot svg")
        assert len({point.get_attribute("fill") for point in points}) == len(labels) == len(names(page, title))
        assert all(a["bottom"] <= b["top"] or b["bottom"] <= a["top"] for a, b in combinations(labels, 2))
        assert max(each["right"] for each in boxes(page, ".point circle")) < min(each["left"] for each in labels)
        assert all(each["right"] <= frame["right"] + 1 and each["top"] >= frame["top"] for each in labels)
        ticks = list(map(float, texts(page, "#plot .y")))
        assert len(ticks) > 1 and 0 <= min(ticks) < max(ticks) <= 100


def test_the_plot_of_gains_has_the_intervals_of_the_table(visit, study, capsys):
    assert ge2ae("leaderboard", *RECORDS, "--format", "json", "--baseline", "mae") == 0
    rows = [r for r in json.loads(capsys.readouterr().out)["rows"] if (r["table"], r["metric"]) == (PROBES, "top1")]
    page = visit(study, view=WHOLE)
    menu(page, "plot-table").select_by_visible_text(PROBES)
    menu(page, "plot-against").select_by_visible_text("mae")
    zero = float(find(page, ".zero").get_attribute("x1"))
    rows = [row for row in rows if row["baseline"]]
    assert texts(page, ".gain .name") == [row["encoder"] for row in rows]
    ends = [float(line.get_attribute(end)) - zero for line in shown(page, ".gain .interval") for end in ("x1", "x2")]
    bounds = [row[key] for row in rows for key in ("gain_low", "gain_high")]
    assert ends == pytest.approx([bound * ends[0] / bounds[0] for bound in bounds])
    assert len(shown(page, ".gain .unsure")) == sum(row["gain_low"] < 0 < row["gain_high"] for row in rows)


def test_the_address_holds_the_view_and_back_undoes_each_step(visit, study):
    def view():
        parts = ("tbody th", ".point .name", "#plot svg > text", "#details-title")
        chosen = [find(page, f"#{name}").get_property("value") for name in ("filter", "plot-table", "plot-cost")]
        return [*chosen, *(texts(page, part) for part in parts)]

    page = visit(study, view=WHOLE)
    steps = [
        lambda: button(page, PROBES, "encoder").click(),
        lambda: type_filter(page, "mae ge2ae"),
        lambda: menu(page, "plot-table").select_by_visible_text(PROBES),
        lambda: menu(page, "plot-cost").select_by_value("parameters"),
        lambda: button(page, PROBES, "49.1").click(),
    ]
    views = [view()]
    for step in steps:
        step()
        assert view() not in views
        views.append(view())
    address = page.current_url
    for earlier in views[-2::-1]:
        page.back()
        assert view() == earlier
    visit(study, view=address[address.index("#") :])
    assert view() == views[-1]


def test_the_papers_methods_are_found(visit, study):
    page = visit(study, view=WHOLE)
    for word, method in (("iBOT", "iBOT"), ("ge2ae", "Ge²-AE")):
        type_filter(page, word)
        assert {name.partition(",")[0] for name in texts(page, "#reported tbody th")} == {method}
        assert not find(page, "#no-match").is_displayed()


def test_a_printed_page_cuts_no_column(visit, study):
    page = visit(study, 700, "#reported=open")  # The width of A4, within its margins.
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    assert max(each["right"] for each in boxes(page, "table, svg")) <= 700


def test_on_a_phone_the_name_and_the_score_stay_in_view(visit, study):
    page = visit(study, 375, WHOLE)
    assert page.execute_script("return document.documentElement.scrollWidth") <= 375
    assert PROBES in cut_off(page)
    page.execute_script("for (const each of document.querySelectorAll('.scroll')) each.scrollLeft = 9999")
    for name, score in zip(*(boxes(page, f"main > .sheet tbody tr > :nth-child({n})") for n in (1, 2)), strict=True):
        assert 0 <= name["left"] < name["right"] <= score["left"] + 1 < score["right"] <= 300


def test_it_has_light_and_dark_colours(page):
    grounds = []
    for theme in ("light", "dark"):
        menu(page, "theme").select_by_value(theme)
        grounds.append(find(page, "body").value_of_css_property("background-color"))
    assert grounds == ["rgba(255, 255, 255, 1)", "rgba(20, 23, 28, 1)"]


def test_it_sorts_by_value_with_mouse_and_keyboard(page):
    best_first = ["ge2ae", *reversed(ODD_NAMES), "mae"]
    button(page, TABLE, "encoder").click()
    assert names(page, TABLE) != best_first
    button(page, TABLE, "top1").click()
    assert names(page, TABLE) == best_first
    button(page, TABLE, "top1").send_keys(Keys.ENTER)
    assert names(page, TABLE) == best_first[::-1]


def test_a_cell_opens_with_all_that_is_behind_it(page):
    button(page, TABLE, "80.5 ± 0.7").send_keys(Keys.ENTER)
    dialog = find(page, "#details")
    find(dialog, "summary").click()
    for expected in ("transfer seed 1", "ge2ae train ", "name = '</script><img src=x>'"):
        assert expected in dialog.text
    assert len(dialog.find_elements(By.TAG_NAME, "polyline")) == 2
    assert [image.get_property("naturalWidth") for image in dialog.find_elements(By.TAG_NAME, "img")] == [8]
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert not dialog.is_displayed()
    wait_until(lambda: "encoder=" not in page.current_url)


def test_the_plot_rings_the_encoders_that_none_beats_on_score_and_latency(visit, tmp_path):
    costs = {"best": (90, 100, "Z80"), "fast": (80, 5, "Z80"), "beaten": (70, 50, "Z80"), "far": (60, 1, "H100")}
    for name, (score, ms, processor) in costs.items():
        stored(tmp_path, result(score, name, latency_ms=ms, timing=Timing(processor, None, 5, ms, "network")))
    assert ge2ae("leaderboard", tmp_path, "--out", tmp_path / "board.html") == 0
    page = visit(tmp_path / "board.html")
    assert texts(page, ".point:has(.unbeaten) .name") == ["best", "fast"]
    assert "These are of several machines: H100, Z80." in find(page, "#plot").text
    menu(page, "plot-cost").select_by_value("parameters")
    assert texts(page, ".point:has(.unbeaten) .name") == []
