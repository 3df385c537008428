import re
from html.parser import HTMLParser
from pathlib import Path
from typing import get_type_hints

import msgspec

from ge2ae import load_results
from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.leaderboard import Leaderboard, write_leaderboards
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render.data import RankRow, ScoreRow
from tests.helpers.advice import Advice
from tests.helpers.results import ODD_NAMES, board_of, result, stored, table_of_seeds
from tests.helpers.simulations import table_with_outcomes


def test_the_run_folder_of_a_name_with_two_versions_is_the_one_that_was_asked_for():
    earlier, current = result(90, "m", group="earlier"), result(50, "m", group="current")
    made = build_board([Run(earlier, Path("earlier")), Run(current, Path("current"))])
    assert Leaderboard(made, {current.run_key: "m"}).run_folder("m", "finetune") == Path("current")


def test_names_stay_text_in_a_notebook():
    board = board_of(*(result(1, name, data=name) for name in ODD_NAMES))
    texts = []
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.feed(Leaderboard(board)._repr_html_())
    assert {*ODD_NAMES, *(f"finetune on {name}" for name in ODD_NAMES)} <= set(texts)


def test_the_rows_have_the_keys_and_types_that_are_declared_and_documented(tmp_path):
    runs = table_with_outcomes(tmp_path, "finetune", seeds=range(2), a=80, b=60) + table_of_seeds("other", a=50, b=40)
    board = Leaderboard(build_board(runs, baseline="b"))
    for rows, kind in ((board.rows, ScoreRow), (board.overall, RankRow)):
        assert rows
        assert msgspec.convert(rows, list[kind]) == rows
        assert re.findall(r"^ +(\w+): ", kind.__doc__, re.MULTILINE) == list(get_type_hints(kind))


def test_a_baseline_whose_name_two_encoders_have_is_chosen_by_its_row(tmp_path, capsys):
    stored(tmp_path, result(90, "m", group="one"), result(50, "m", group="two"), result(60, "b"))
    names = write_leaderboards(tmp_path, "m").encoders
    Advice("Several encoders are named").in_text(capsys.readouterr().err)
    gains = [{row["encoder"]: row["gain"] for row in load_results(tmp_path, baseline=name).rows}["b"] for name in names]
    assert sorted(filter(None, gains)) == [-30, 10]
