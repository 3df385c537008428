"""The page's curves over the shots, and its table of drops."""

import numpy as np
import pytest
from selenium.webdriver import Keys

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.render import html
from ge2ae.leaderboard.render.data import score_rows
from tests.helpers.browsing import boxes, find, shown, texts, type_filter
from tests.helpers.family_simulations import counts_of_shots, fit_on_splits
from tests.helpers.simulations import table_with_outcomes

NAME = "<b>a long name of an encoder</b>"


@pytest.fixture
def board(tmp_path):
    runs = counts_of_shots(tmp_path, {1: {NAME: 55, "b": 60}, 2: {NAME: 70, "b": 65}, 16: {NAME: 85, "b": 72}})
    runs += table_with_outcomes(tmp_path, "linear", **{NAME: 92})
    made = build_board(runs + fit_on_splits(tmp_path, "knn", "pacs", photo={"b": 90}, sketch={"b": 60}))
    (tmp_path / "board.html").write_text(html.render(made), encoding="utf-8")
    return made


def numbers(node):
    return np.array([point.split(",") for point in node.get_dom_attribute("points").split()], float).T


def test_a_curve_and_its_band_lie_where_the_scores_are(board, visit, tmp_path):
    page = visit(tmp_path / "board.html")
    rows = [row for row in score_rows(board) if (row["encoder"], row["metric"]) == (NAME, "top1")]
    (x, y), (_, band) = numbers(find(page, ".series polyline")), numbers(find(page, ".series .band"))
    assert (x[2] - x[0]) / (x[1] - x[0]) == pytest.approx(4)
    full = float(find(page, ".series .unsure").get_dom_attribute("cy"))
    scores = [row["mean"] for row in rows] + [row["high"] for row in rows[:3]] + [row["low"] for row in rows[2::-1]]
    assert np.corrcoef([*y, full, *band], scores)[0, 1] == pytest.approx(-1)
    assert texts(page, ".curve .name") == [NAME, "b"]

    shown(page, ".curve .point")[1].send_keys(Keys.ENTER)
    assert find(page, "#details-title").text == f"{NAME}: few-shot on data (2 shots)"


def test_curves_and_drops_follow_the_filter_and_fit_a_phone(board, visit, tmp_path):
    page = visit(tmp_path / "board.html", width=380)
    assert texts(page, ".curve .legend span") == [NAME, "b"]
    assert all(0 <= box["left"] < box["right"] <= 380 for box in boxes(page, ".curve svg, .curve text"))
    type_filter(page, "b")
    assert (len(shown(page, ".series")), shown(page, ".curve .unsure")) == (1, [])
    assert "drop on sketch" in texts(page, "thead th")
    type_filter(page, "few-shot")
    assert "drop on sketch" not in texts(page, "thead th")
