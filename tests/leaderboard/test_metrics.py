"""Metrics of any unit, direction and floor, those that older records lack, and those without an honest interval."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ge2ae.leaderboard.board import build_board, select_board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render import FORMATS
from ge2ae.leaderboard.render.data import score_rows
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.records.result import MetricInfo, read_record, write_record
from ge2ae.tasks.rescoring import classification
from tests.helpers.results import board_of, ranks, result, seeds, table_of_seeds
from tests.helpers.simulations import table_with_outcomes

ERROR = MetricInfo("%", higher_is_better=False)


def rescoring(monkeypatch, change):
    rescore = classification.rescore
    monkeypatch.setattr(classification, "rescore", lambda outcomes: change(rescore(outcomes)))


def test_a_metric_without_an_honest_interval_gets_none_from_its_seeds(tmp_path, monkeypatch):
    runs = table_with_outcomes(tmp_path, seeds=range(3), a=80, b=60)
    one_seed = table_with_outcomes(tmp_path, "linear", seeds=[0], a=80, b=60)
    reason = "The images are too few."
    rescoring(monkeypatch, lambda found: replace(found, metrics={}, no_interval={"top1": reason}))
    board = build_board(runs, baseline="b")
    rows = [row for row in score_rows(board) if row["metric"] == "top1"]
    assert [(row["low"], row["gain_low"], row["leads"]) for row in rows] == [(None, None, False)] * 2
    assert ranks(runs) == {"a": (1, 1, 2), "b": (2, 1, 2)}
    assert verdict(board) == (
        "a has the best score, 20.0 ahead of b in top1, but that cannot be told from noise. "
        f"There is no interval in knn on data. {reason}"
    )
    assert "--seeds" not in verdict(build_board(one_seed))
    alone = select_board(board, ["a"])
    assert reason not in verdict(alone)
    assert all(reason in render(alone) for render in FORMATS.values())


def test_an_error_beats_its_floor_from_below(tmp_path, monkeypatch):
    runs = table_with_outcomes(tmp_path, changes={"metric_info": {"top1": ERROR}}, a=20, b=49)
    rescoring(
        monkeypatch, lambda found: replace(found, metrics={"top1": replace(found.metrics["top1"], floor_name="a coin")})
    )
    rows = {row["encoder"]: row for row in score_rows(build_board(runs)) if row["metric"] == "top1"}
    assert (rows["a"]["leads"], rows["a"]["notes"]) == (True, "")
    assert rows["b"]["notes"] == "it is not shown to beat a coin."


@pytest.mark.parametrize(
    ("info", "scores", "heading", "texts"),
    [
        (MetricInfo(""), (0.8512, 0.0004, -31.5), "m (no unit)", ["0.851", "0.000", "-31.500"]),
        (MetricInfo(""), (-1.25, -2), "m (no unit)", ["-1.250", "-2.000"]),
        (MetricInfo("s", False), (1.234e-5, 2e-5), "m (s, lower is better)", ["1.23e-05", "2.00e-05"]),
        (MetricInfo("s", False), (3.14159, 40), "m (s, lower is better)", ["3.14", "40.00"]),
        (MetricInfo("s", False), (1.234e12, 5e12), "m (s, lower is better)", ["1.23e+12", "5.00e+12"]),
    ],
)
def test_scores_of_any_size_are_stored_and_read_well_and_have_no_mean(info, scores, heading, texts, tmp_path):
    records = [
        result(0, f"e{number}", data=data, metrics={"m": score}, metric_info={"m": info})
        for number, score in enumerate(scores)
        for data in "xy"
    ]
    write_record(records[-1], tmp_path)
    assert read_record(tmp_path / "result.json") == records[-1]
    overview, table, _ = text_tables(board_of(*records))
    assert (table.header[1], [row[1].text for row in table.rows]) == (heading, texts)
    assert not any("mean" in text for text in overview.header)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("gap", [0.1, 1])
def test_the_unit_changes_no_rank(scale, gap):
    def ranks_at(factor):
        scores = {"a": factor * np.array([3, 3.1, 3.2]), "b": factor * (np.array([3, 3.1, 3.2]) + gap)}
        info = {"top1": MetricInfo("s", higher_is_better=False)}
        return ranks([Run(run, Path()) for name in "ab" for run in seeds(name, *scores[name], metric_info=info)])

    assert ranks_at(scale) == ranks_at(1) == {"a": (1, 1, 1 if gap == 1 else 2), "b": (2, 2 if gap == 1 else 1, 2)}


def test_a_metric_that_older_records_lack_is_shown_and_ranks_only_those_that_have_it():
    def with_ece(run):
        ece = run.record.metrics["top1"] / 10
        return replace(
            run, record=replace(run.record, metrics=run.record.metrics | {"ece": ece}, metric_info={"ece": ERROR})
        )

    old, new = table_of_seeds("x", old=70), table_of_seeds("x", a=80, b=60)
    runs = old + [with_ece(run) for run in new]
    assert ranks(runs) == ranks(old + new)
    board = build_board(runs, baseline="old", metric="ece")
    (table,) = text_tables(board)
    assert table.header[1:3] == ["top1", "ece (lower is better)"]
    assert [(row[2].text[:3], row[2].bold) for row in table.rows] == [("8.0", False), ("–", False), ("6.0", False)]
    assert "some of the records lack ece, so top1 ranks." in str(table.notes[-1])
    assert {row["gain"] for row in score_rows(board) if row["metric"] == "ece"} == {None}
    assert all(render(board) for render in FORMATS.values())
    assert verdict(select_board(board, columns=["finetune:x:ece"])).startswith("b has the best score, 2.0 ahead of a")
