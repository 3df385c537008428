"""The details of a score on a phone, upright and on its side."""

import pytest
from PIL import Image

from tests.helpers.browsing import boxes, centre, find, shown, tap_at
from tests.helpers.results import seeds, stored
from tests.helpers.support import ge2ae

pytestmark = pytest.mark.slow
NAME = "an_encoder_whose_long_name_has_no_place_to_break_" * 2
PICTURES = [(320, 240), (64, 256), (600, 100)]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dialog")
    runs = seeds(NAME, 50, 51, 52)
    run = stored(folder, *runs) / runs[0].run_key
    (run / "samples").mkdir()
    for number, size in enumerate(PICTURES):
        Image.radial_gradient("L").resize(size).save(run / f"samples/{number}.jpg")
    (run / "curves.json").write_text('{"format_version": 1, "curves": {"loss": [[1, 2.0], [2, 1.0]]}}')
    assert ge2ae("leaderboard", folder, "--out", folder / "board.html") == 0
    return folder / "board.html"


@pytest.fixture(params=[(360, 640), (390, 844), (740, 360)], ids=str)
def phone(request, visit, board):
    width, height = request.param
    page = visit(board, width, height=height, is_phone=True)
    find(page, "td [data-cell]").click()
    return page, width, height


def is_within(box, width, height):
    return 0 <= box["left"] < box["right"] <= width and 0 <= box["top"] < box["bottom"] <= height


def test_the_dialog_fits_and_close_stays_in_reach(phone):
    page, width, height = phone
    body = find(page, "#details-body")
    assert is_within(boxes(page, "#details")[0], width, height)
    assert body.get_property("scrollWidth") == body.get_property("clientWidth")
    page.execute_script("arguments[0].lastChild.scrollIntoView()", body)
    assert body.get_property("scrollTop") > 0
    (close,) = boxes(page, "#details > form button")
    assert is_within(close, width, height) and close["height"] >= 44
    tap_at(page, *centre(close))
    assert shown(page, "dialog") == []
    find(page, "td [data-cell]").click()
    assert body.get_property("scrollTop") == 0


def test_enlarge_doubles_a_picture_of_any_shape_and_a_tap_shows_it_whole(phone):
    page, width, height = phone
    for opener, size in zip(shown(page, "#details [title=Enlarge]"), PICTURES, strict=True):
        small = find(opener, "img").rect
        opener.click()
        (large,), (frame,) = boxes(page, "#enlarged img"), boxes(page, "#enlarged .frame")
        assert large["width"] >= 2 * small["width"] - 1
        assert large["width"] / large["height"] == pytest.approx(size[0] / size[1], rel=0.01)
        assert is_within(frame, width, height) and frame["height"] > height / 3
        page.execute_script("arguments[0].scrollTo(0, 0)", find(page, "#enlarged .frame"))
        (moved,) = boxes(page, "#enlarged img")
        assert moved["left"] >= frame["left"] and moved["top"] >= frame["top"]
        tap_at(page, *centre(frame))
        assert is_within(boxes(page, "#enlarged img")[0], width, height)
        tap_at(page, *centre(boxes(page, "#enlarged > form button")[0]))
        assert shown(page, "dialog") == [find(page, "#details")]
