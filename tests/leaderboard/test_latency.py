"""The latency column, and the mark of the encoders that no other beats on both score and latency."""

import csv
import io
import random
from dataclasses import replace

import pytest

from ge2ae.leaderboard.board import select_board
from ge2ae.leaderboard.render import html, latex, markdown
from ge2ae.leaderboard.render.data import render_csv, score_rows
from ge2ae.records.result import MetricInfo, Timing
from tests.helpers.results import board_of, result, with_data


def timed(score, name, ms, fastest=None, processor="Z80", threads=1, network="n", **changes):
    timing = Timing(processor, threads, 5, ms if fastest is None else fastest, network)
    return result(score, name, latency_ms=ms, timing=timing, **changes)


def marked(*records):
    return {row["encoder"] for row in score_rows(board_of(*records)) if row["unbeaten"]}


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_the_mark_is_the_pareto_front_where_latencies_are_equal_or_far_apart(higher_is_better):
    draw = random.Random(0)
    sign = 1 if higher_is_better else -1
    info = {"top1": MetricInfo("m", higher_is_better)}
    for _ in range(30):
        points = {name: (draw.randint(1, 4), 2 ** draw.randint(1, 4)) for name in "abcdef"}
        front = {
            name
            for name, ours in points.items()
            if not any(sign * s >= sign * ours[0] and ms <= ours[1] and (s, ms) != ours for s, ms in points.values())
        }
        assert marked(*(timed(score, name, ms, metric_info=info) for name, (score, ms) in points.items())) == front


def test_noise_and_a_busy_machine_earn_no_mark():
    assert marked(timed(90, "a", 100), timed(80, "b", 93)) == {"a"}
    assert marked(timed(90, "a", 200), timed(80, "b", 100)) == {"a", "b"}
    assert marked(timed(90, "a", 100), timed(90, "b", 93)) == {"a", "b"}
    assert marked(timed(90, "a", 100, fastest=0), timed(90, "b", 93)) == {"a"}
    busy = timed(90, "a", 200, fastest=101), timed(80, "b", 100)
    assert marked(*busy) == {"a"}
    assert "It is too high for a, since the machine was busy." in markdown.render(board_of(*busy))


@pytest.mark.parametrize(
    "unlike", [timed(85, "b", 500, processor="H100"), timed(85, "b", 500, threads=8), result(85, "b")]
)
def test_nothing_is_marked_below_an_encoder_that_cannot_be_compared(unlike):
    records = timed(95, "top", 100), timed(90, "a", 50), unlike, timed(80, "c", 5)
    assert marked(*records) == {"top", "a"}
    assert "No encoder is marked below one whose latency" in markdown.render(board_of(*records))


def test_a_lone_encoder_and_an_invalid_table_have_no_mark_and_a_selection_has_its_own():
    records = timed(90, "a", 10), timed(80, "b", 50), timed(70, "c", 100)
    assert marked(records[0]) == set()
    assert marked(*(with_data(record, eval_split="train") for record in records)) == set()
    part = select_board(board_of(*records), rows=["b", "c"])
    assert [row["unbeaten"] for row in score_rows(part)] == [True, False]


def test_an_encoder_has_one_latency_wherever_it_is_read_alike():
    records = [timed(50, "a", ms, task="knn", data=data) for data, ms in {"x": 10, "y": 30, "z": 11}.items()]
    records += [timed(50, "a", 1, task="linear", processor="H100"), timed(50, "b", 5, task="linear")]
    records.append(timed(50, "a", 500, fastest=0, task="knn", data="busy"))
    records.append(timed(50, "a", 70, task="upernet", network="pyramid"))
    rows = [row for row in score_rows(board_of(*records)) if row["encoder"] == "a"]
    assert [(row["task"], row["latency_ms"]) for row in rows] == [*[("knn", 11)] * 4, ("linear", 11), ("upernet", 70)]


def test_every_format_has_the_latency_the_mark_and_its_meaning():
    records = timed(90, "a", 123), timed(80, "b", 4.56), timed(70, "c", 50)
    board = board_of(*records)
    for render, star in {markdown.render: "★", html.render: "★", html.render_for_notebook: "★"}.items():
        text = render(board)
        assert f"{star} 123" in text and f"{star} 4.56" in text and f"{star} 50" not in text
        assert "on Z80 with 1 thread. ★ marks an encoder that no other beats on both score and latency" in text
    assert r"$\star$ 123" in latex.render(board) and r"$\star$ marks an encoder" in latex.render(board)
    rows = csv.DictReader(io.StringIO(render_csv(board)))
    assert [(float(row["latency_ms"]), row["unbeaten"]) for row in rows] == [
        (123, "True"),
        (4.56, "True"),
        (50, "False"),
    ]
    assert "atency" not in markdown.render(board_of(*(replace(each, latency_ms=None) for each in records)))
