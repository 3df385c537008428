"""The rank across tables, and its interval."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render.data import overall_rows
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.stats import ranking
from ge2ae.records.result import MetricInfo
from tests.helpers.results import ranks, result, table_of_seeds
from tests.helpers.simulations import right_on, table_with_outcomes, with_outcomes


def test_the_most_tables_win_whatever_their_unit_or_range():
    error = {"metric_info": {"top1": MetricInfo("m", higher_is_better=False)}}
    runs = table_of_seeds("x", a=52, b=50) + table_of_seeds("y", error, a=1, b=3) + table_of_seeds("z", a=10, b=90)
    assert list(ranks(runs).items()) == [("a", (1, 1, 1)), ("b", (2, 2, 2))]
    assert verdict(build_board(runs)).startswith(
        "a ranks first over 3 tables, with the best score in 2, and its lead is more than noise"
    )


def test_a_chance_lead_does_not_cancel_a_real_one_and_a_real_one_does():
    assert ranks(table_of_seeds("x", a=60, b=50) + table_of_seeds("y", a=50, b=50.05)) == {
        "a": (1, 1, 2),
        "b": (2, 1, 2),
    }
    split = table_of_seeds("x", a=60, b=50) + table_of_seeds("y", a=50, b=55)
    assert ranks(split) == {"a": (1, 1, 2), "b": (1, 1, 2)}
    assert verdict(build_board(split)) == "a and b share the first rank over 2 tables, so none of them leads."


def test_a_missing_cell_is_no_loss():
    runs = table_of_seeds("hard", a=30, b=20, c=10) + table_of_seeds("y", b=90, c=80) + table_of_seeds("z", b=95, c=85)
    assert ranks(runs) == {"a": (1, 1, 1), "b": (2, 2, 2), "c": (3, 3, 3)}


def test_encoders_that_never_meet_are_ordered_through_others_and_stay_unsure():
    ladder = table_of_seeds("x", a=40, b=30, c=20)
    assert ranks(ladder + table_of_seeds("y", c=90, d=80))["d"] == (4, 2, 4)
    assert "though it shares no ranked table with d" in verdict(build_board(ladder + table_of_seeds("y", c=90, d=80)))
    assert ranks(ladder + table_of_seeds("y", c=80, d=90))["d"] == (1, 1, 3)


def test_encoders_with_no_table_in_common_are_separate_groups():
    board = build_board(
        table_of_seeds("x", a=10, b=20, c=30) + table_of_seeds("y", d=90, e=80) + table_of_seeds("z", f=99)
    )
    assert [(row["encoder"], row["group"], row["rank"]) for row in overall_rows(board)] == [
        *(("c", 1, 1), ("b", 1, 2), ("a", 1, 3)),
        *(("d", 2, 1), ("e", 2, 2), ("f", 3, 1)),
    ]
    opening, first, second = verdict(board).split(". ")
    assert opening == "The encoders form 2 groups with no table in common; f is in no ranked table"
    assert first.startswith("In the first, c has the best") and second.startswith("In the second, d has the best")


def test_scores_without_an_interval_give_an_order_and_no_leader():
    runs = [Run(result(score, name, data=data), Path()) for name, score in (("a", 90), ("b", 10)) for data in "vwxyz"]
    assert ranks(runs) == {"a": (1, 1, 2), "b": (2, 1, 2)}
    assert "needs two seeds or the outcome of each image" in verdict(build_board(runs))


def test_tables_on_the_same_images_are_no_further_evidence(tmp_path):
    images = np.arange(1000)
    is_right = {"a": images < 560, "b": (images < 500) | (images >= 955)}  # 60 images against 45.

    def high(where):
        return ranks(
            [
                with_outcomes(tmp_path, right_on(is_right[name]), name, transfer_seed=None, **{where: v})
                for name in "ab"
                for v in "wxyz"
            ]
        )["a"][2]

    assert (high("protocol_fingerprint"), high("data")) == (2, 1)


def test_neither_are_tables_on_more_or_fewer_of_the_same_images(tmp_path):
    images = np.arange(1000)
    is_right = {"a": images >= 45, "b": (images < 45) | (images >= 105)}
    parts = [(name, is_right[name][:count], f"p{count}") for name in "ab" for count in (1000, 900, 800, 700)]
    runs = [
        with_outcomes(tmp_path, right_on(each), name, transfer_seed=None, protocol_fingerprint=p)
        for name, each, p in parts
    ]
    assert ranks(runs)["a"] == (1, 1, 2)


def test_the_luck_of_a_pre_training_seed_is_no_further_evidence_either():
    def high(kind):
        scores = [(name, mean + seed, seed) for name, mean in (("a", 51.5), ("b", 50)) for seed in range(3)]
        return ranks([Run(result(s, name, data=d, **{kind: seed}), Path()) for name, s, seed in scores for d in "wxyz"])

    assert (high("pretrain_seed")["a"][2], high("transfer_seed")["a"][2]) == (2, 1)


def test_smoke_recipes_count_only_when_nothing_else_does():
    smoke = table_of_seeds("x", {"protocol_name": "smoke", "protocol_fingerprint": "s"}, a=10, b=20)
    assert "b has the best score by smoke recipes" in verdict(build_board(smoke))
    assert ranks(smoke + table_of_seeds("x", a=60, b=50))["a"] == (1, 1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_any_board_has_ranks_within_their_intervals_in_any_block_size(seed, monkeypatch, tmp_path):
    generator, runs = np.random.default_rng(seed), []
    for number in range(5):
        for name in generator.choice(list("abcdefg"), generator.integers(1, 6), replace=False).tolist():
            outcomes = right_on(generator.random(60) < generator.uniform(0.2, 0.9))
            run = with_outcomes(
                tmp_path, outcomes, name, transfer_seed=None if number else 0, protocol_fingerprint=f"p{number}"
            )
            runs.append(run if generator.random() < 0.8 else replace(run, folder=tmp_path))
    found = ranks(runs)
    assert all(1 <= low <= rank <= high <= len(found) for rank, low, high in found.values())
    monkeypatch.setattr(ranking, "ENCODERS_AT_ONCE", 2)
    assert ranks(runs) == found


@pytest.mark.parametrize("score", [60, 75, 90])
def test_one_seed_neither_gives_nor_takes_a_lead_that_another_table_shows(score, tmp_path):
    runs = table_with_outcomes(tmp_path, a=80, b=60) + table_with_outcomes(
        tmp_path, "finetune", seeds=[0], a=score, b=75
    )
    assert ranks(runs) == {"a": (1, 1, 1), "b": (2, 2, 2)}
    text = verdict(build_board(runs))
    assert "and its lead is more than noise." in text
    assert ("a is 15.0 behind b in top1 in finetune on data." in text) == (score == 60)


def test_ranks_follow_holms_procedure(tmp_path):
    generator = np.random.default_rng(3)
    is_right = {f"e{number}": generator.random(2000) < 0.8 - 0.006 * number for number in range(12)}
    runs = [with_outcomes(tmp_path, right_on(each), name, "knn", transfer_seed=None) for name, each in is_right.items()]
    found = ranks(runs)
    is_corrected = False
    for name, own in is_right.items():
        gaps = np.array([own.astype(float) - each for other, each in is_right.items() if other != name])
        scores = gaps.mean(1) / np.sqrt(gaps.var(1, ddof=1) / 2000 + 2 / 2000**2)
        scores = scores[np.argsort(-abs(scores))]
        values = 2 * stats.t.sf(abs(scores), 1999)
        rejected = np.logical_and.accumulate(values < 0.05 / np.arange(11, 0, -1))
        assert found[name][1:] == (1 + (rejected & (scores < 0)).sum(), 12 - (rejected & (scores > 0)).sum())
        is_corrected |= (values < 0.05).sum() > rejected.sum()
    assert is_corrected


def test_a_shown_loss_at_the_floor_spoils_a_lead(tmp_path):
    assert ranks(table_with_outcomes(tmp_path, a=80, b=60) + table_with_outcomes(tmp_path, "linear", a=10, b=52))[
        "a"
    ] == (1, 1, 2)
    assert ranks(table_with_outcomes(tmp_path, a=80, b=60) + table_with_outcomes(tmp_path, "linear", a=50.9, b=51))[
        "a"
    ] == (1, 1, 1)
