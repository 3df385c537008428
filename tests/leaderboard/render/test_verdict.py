import numpy as np

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.render.verdict import verdict
from tests.helpers.advice import Advice
from tests.helpers.results import leads, ranks, table_of_seeds
from tests.helpers.simulations import right_on, table_with_outcomes, with_outcomes


def test_one_seed_of_a_trained_task_wins_nothing_and_three_do(tmp_path):
    runs = table_with_outcomes(tmp_path, "finetune", seeds=[0], a=90, b=60)
    assert leads(runs) == []
    assert ranks(runs) == {"a": (1, 1, 2), "b": (2, 1, 2)}
    text = verdict(build_board(runs))
    assert "30.0 ahead of b" in text
    assert "is not shown to be more than noise. One seed of finetune wins nothing" in text
    Advice("wins nothing: to decide").in_text(text)
    assert text.endswith("run the same ge2ae benchmark command with --seeds 3.")
    assert leads(table_with_outcomes(tmp_path, "finetune", seeds=range(3), a=90, b=60)) == [("a", "finetune")]


def test_the_verdict_names_a_large_loss_of_its_leader(tmp_path):
    runs = [run for data in "wxyz" for run in table_with_outcomes(tmp_path, changes={"data": data}, a=70, b=60)]
    text = verdict(build_board(runs + table_with_outcomes(tmp_path, "linear", a=15, b=95)))
    assert text.endswith("its lead is more than noise. a is 80.0 behind b in top1 in linear on data.")


def test_an_encoder_that_is_first_by_one_seed_alone_is_said_to_be(tmp_path):
    runs = table_with_outcomes(tmp_path, a=80, b=60) + table_with_outcomes(
        tmp_path, "finetune", seeds=[0], a=70, b=65, c=95
    )
    assert verdict(build_board(runs)).startswith("c ranks first over the 1 of 2 tables that have it, but its lead over")


def test_the_verdict_claims_no_lead_over_one_that_is_ahead():
    grid = {"x": (20, 81, 92, 73, 74), "y": (80, 41, 42, 93, 24), "z": (70, 81, 32, 43, 94)}
    runs = [
        run for data, scores in grid.items() for run in table_of_seeds(data, **dict(zip("abcde", scores, strict=True)))
    ]
    assert "but it is not ahead of c on the tables that they share." in verdict(build_board(runs))


def test_a_small_lead_does_not_read_as_zero(tmp_path):
    runs = [
        with_outcomes(tmp_path, right_on(np.arange(50_000) < n), name) for name, n in (("a", 40_010), ("b", 40_000))
    ]
    assert "0.020 ahead of b in top1 (95% interval 0.006 to 0.034)" in verdict(build_board(runs))
