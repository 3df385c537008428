"""Several splits of one fit, and several counts of shots: their tables, drops, curves and one vote."""

import csv
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ge2ae import load_results
from ge2ae.leaderboard.board import build_board, read_board, select_board
from ge2ae.leaderboard.leaderboard import Leaderboard
from ge2ae.leaderboard.load import MissingRun, Run
from ge2ae.leaderboard.render import FORMATS
from ge2ae.leaderboard.render.data import score_rows
from ge2ae.leaderboard.render.latex import render_paper_table
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.suites import suite_statement
from ge2ae.leaderboard.table import table_title
from ge2ae.records.job import Job, JobFolder, ResultKey, State, SuitePlace
from ge2ae.records.result import FitEntry, write_record
from ge2ae.utils.errors import ConfigError
from tests.helpers.advice import Advice
from tests.helpers.family_simulations import Family, counts_of_shots, fit_on_splits, on_split
from tests.helpers.results import printed_board, ranks
from tests.helpers.simulations import classified, right_on, table_with_outcomes, with_outcomes
from tests.helpers.support import ge2ae

A_WINS = {"a": 80, "b": 60}
B_WINS = {"a": 60, "b": 80}
EVEN = {"a": 70, "b": 70}


def saved(runs):
    for number, run in enumerate(runs):
        write_record(replace(run.record, finished_at=1000 + number), run.folder)
    return runs[0].folder.parent


def sheet(board, ending):
    """Return the texts of the table whose title has that ending, by its rows' names and its headings."""
    (table,) = (each for each in text_tables(board) if each.title.endswith(ending))
    cells = {
        row[0].text: dict(zip(table.header[1:], (cell.text for cell in row[1:]), strict=True)) for row in table.rows
    }
    return cells, " ".join(map(str, table.notes))


def top1(board, encoder="a"):
    return [row for row in score_rows(board) if (row["encoder"], row["metric"]) == (encoder, "top1")]


def test_each_split_has_a_current_table_in_the_users_order_and_in_a_pack(tmp_path, capsys):
    runs = fit_on_splits(tmp_path / "runs", photo=A_WINS, art={"a": 65, "b": 62}, sketch={"a": 55, "b": 70})
    runs += fit_on_splits(tmp_path / "runs", "knn", sketch=EVEN)
    found = printed_board(capsys, saved(runs), "--baseline", "b")
    rows = [row for row in found["rows"] if (row["encoder"], row["metric"]) == ("a", "top1")]
    assert [(row["table"], row["split"], row["gain"], row["drop_from"], row["drop"]) for row in rows] == [
        ("knn on data (sketch split)", "sketch", 0, None, None),
        ("linear on data (photo split)", "photo", 20, None, None),
        ("linear on data (art split)", "art", 3, "photo", 15),
        ("linear on data (sketch split)", "sketch", -15, "photo", 25),
    ]
    assert not any(row["superseded"] for row in found["rows"])
    assert ge2ae("leaderboard", tmp_path / "runs", "--out", tmp_path / "team.zip") == 0
    assert printed_board(capsys, tmp_path / "team.zip", "--baseline", "b") == found

    board = read_board([tmp_path / "runs"])
    cells, _ = sheet(board, "linear on data, by split")
    assert cells["b"] == {
        "photo": "60.0",
        "art": "62.0",
        "drop on art": "-2.0",
        "sketch": "70.0",
        "drop on sketch": "-10.0",
    }
    interval = f"[{rows[2]['drop_low']:.1f}, {rows[2]['drop_high']:.1f}]"
    pages = [*(FORMATS[kind](board) for kind in ("md", "html", "tex")), render_paper_table(board)]
    assert all(interval in page.replace("{[}", "[").replace("{]}", "]") for page in pages)
    pasted = render_paper_table(select_board(board, columns=["linear:data (art split)", "linear:data (sketch split)"]))
    assert "Encoder & top1 & top1 & top1 drop from art & Rank" in pasted
    assert re.search(r"\n *a & [^&]* & [^&]* & 10\.0 ", pasted)
    assert {row["split"] for row in csv.DictReader(io.StringIO(FORMATS["csv"](board)))} == {"photo", "art", "sketch"}


def test_a_drop_has_newcombes_interval(tmp_path):
    _, row = top1(build_board(fit_on_splits(tmp_path, photo={"a": 99}, sketch={"a": 55})))
    first, second = (
        100 * np.array(stats.binomtest(right, 1000).proportion_ci(method="wilson")) for right in (990, 550)
    )
    reference = 44 - np.hypot(99 - first[0], second[1] - 55), 44 + np.hypot(first[1] - 99, 55 - second[0])
    assert (row["drop_low"], row["drop_high"]) == pytest.approx(reference, abs=0.02)


def test_a_seed_that_moves_both_splits_alike_does_not_widen_the_drop(tmp_path):
    def width(seeds):
        runs = fit_on_splits(tmp_path, seeds=(0, 50, 100), photo={"a": 70})
        runs += [on_split(run, "sketch", 1) for run in fit_on_splits(tmp_path, seeds=seeds, sketch={"a": 50})]
        _, row = top1(build_board(runs))
        return row["drop_high"] - row["drop_low"]

    assert width((0, 50, 100)) < 9 < 18 < width((1, 50, 100))


def test_the_drop_of_an_error_is_positive_where_it_grows(tmp_path):
    error = {
        "metric_info": {"top1": replace(fit_on_splits(tmp_path, x=EVEN)[0].record.info("top1"), higher_is_better=False)}
    }
    runs = [
        replace(run, record=replace(run.record, **error)) for run in fit_on_splits(tmp_path, x={"a": 5}, y={"a": 20})
    ]
    row = top1(build_board(runs))[1]
    assert 10 < row["drop_low"] < row["drop"] == 15 < row["drop_high"] < 20


def test_the_calibration_error_of_each_split_stands_beside_the_drops(tmp_path):
    runs = [
        replace(run, record=replace(run.record, metrics=run.record.metrics | {"ece": ece}))
        for run, ece in zip(fit_on_splits(tmp_path, x={"a": 80}, y={"a": 60}), (2, 17), strict=True)
    ]
    cells, _ = sheet(build_board(runs), "by split")
    assert cells["a"] == {"x": "80.0", "y": "60.0", "drop on y": "20.0", "ece on x": "2.0", "ece on y": "17.0"}


def classifier(folder, split, number, labels, predicted, **dataset):
    outcomes = classified(np.tile(labels, 30), np.tile(predicted, 30), ["cat", "dog", "eel", "fox"])
    outcomes = replace(outcomes, groups=np.arange(outcomes.image_count) // 2)
    run = on_split(with_outcomes(folder, outcomes, transfer_seed=None, protocol_fingerprint=split), split, number)
    return replace(run, record=replace(run.record, dataset=replace(run.record.dataset, **dataset)))


def test_splits_with_other_classes_are_compared_on_those_that_they_share(tmp_path):
    """Every eel is missed, so a split without eels would seem to gain."""
    photo = classifier(tmp_path, "photo", 0, [0, 1, 2, 2], [0, 1, 0, 0])
    art = classifier(tmp_path, "art", 1, [0, 1, 1, 1], [0, 1, 1, 2])
    board = build_board([photo, art, classifier(tmp_path, "toys", 2, [0, 1, 3, 3], [0, 0, 3, 3])])
    assert sheet(board, "by split")[0]["a"] == {
        **{"photo": "50.0", "art": "75.0", "photo, classes of art": "100.0", "drop on art": "25.0"},
        **{"toys": "75.0", "photo, classes of toys": "100.0", "toys, classes of photo": "50.0", "drop on toys": "50.0"},
    }
    cut = top1(board)[1]
    by_hand = top1(build_board([classifier(tmp_path, "pets", 0, [0, 1], [0, 1]), art]))[1]
    assert (cut["drop_from"], by_hand["drop_from"]) == ("photo (shared classes)", "pets")
    assert (cut["drop_low"], cut["drop_high"]) == pytest.approx((by_hand["drop_low"], by_hand["drop_high"]))
    assert all(render(board) for render in FORMATS.values())


def test_a_classifier_that_chose_among_other_classes_has_no_drop_and_neither_has_a_task_without_a_fit(tmp_path):
    def board(first_labels, **dataset):
        first = classifier(tmp_path, "photo", 0, first_labels, first_labels, **dataset)
        return build_board([first, classifier(tmp_path, "art", 1, [0, 1, 1, 1], [0, 1, 1, 0], **dataset)])

    narrowed = {"options": {"eval_classes": "split"}}
    cells, notes = sheet(board([0, 1, 2], **narrowed), "by split")
    assert cells == {"a": {"photo": "100.0", "art": "75.0"}}
    Advice("list first a split that has the same classes").in_text(notes)
    assert top1(board([0, 1], **narrowed))[1]["drop"] == 25
    assert top1(board([0, 1, 2], options={"eval_classes": "all"}))[1]["drop"] == 25
    assert top1(board([0, 1], train_size=0))[1]["drop"] is None


def test_a_failed_split_stays_beside_a_later_one(tmp_path):
    runs = fit_on_splits(tmp_path / "runs", photo={"a": 80}, art={"a": 70})
    saved(runs)

    def ask(time, split, number, state):
        fit = FitEntry("fit data", number)
        cell = ResultKey("linear", "data", f"data {split}", "quick", f"on {split}", "a", "a", 0, None)
        cell = replace(cell, dataset_origin=f"data {split}", fit=fit, eval_split=split)
        folder = JobFolder(tmp_path, f"{split}{time}")
        folder.write(Job(folder.name, "", "", "", time, cell=cell))
        folder.write(state)

    ask(2000, "sketch", 2, State("failed", "No memory."))
    for number, run in enumerate(runs):
        ask(3000, run.record.dataset.eval_split, number, State("finished", run_key=run.record.run_key))
    board = read_board([tmp_path])
    assert [table_title(table) for table in board.tables] == [
        f"linear on data ({split} split)" for split in ("photo", "art", "sketch")
    ]
    assert sheet(board, "by split")[0] == {
        "a": {"art": "70.0", "photo": "80.0", "drop on art": "10.0", "sketch": "failed"}
    }


@pytest.mark.parametrize("kind", ["splits", "shots"])
def test_a_family_has_one_vote(kind, tmp_path):
    if kind == "splits":
        family = fit_on_splits(tmp_path, **dict.fromkeys("vwxyz", A_WINS))
    else:
        family = counts_of_shots(tmp_path, dict.fromkeys([1, 2, 4, 8, 16], A_WINS))
    one, two = (table_with_outcomes(tmp_path, changes={"data": data}, **B_WINS) for data in "pq")
    assert (
        verdict(build_board(family))
        == "a ranks first over 5 tables that count as one, and its lead is more than noise."
    )
    assert verdict(build_board(family + one)) == (
        "a and b share the first rank over 6 tables that count as 2, so none of them leads."
    )
    assert ranks(family + one + two) == {"b": (1, 1, 1), "a": (2, 2, 2)}
    assert next(iter(select_board(build_board(family + one + two), ["a", "b"]).groups[0].ranks)).encoder == "b"


def test_the_splits_of_one_fit_are_no_further_evidence(tmp_path):
    images = np.arange(1000)
    is_right = {"a": images < 660, "b": (images < 600) | (images >= 955)}  # 60 images against 45.
    runs = [
        on_split(
            with_outcomes(tmp_path, right_on(each), name, transfer_seed=None, protocol_fingerprint=split), split, n
        )
        for name, each in is_right.items()
        for n, split in enumerate("wxyz")
    ]
    assert ranks(runs)["a"] == (1, 1, 2)
    assert ranks([replace(run, record=replace(run.record, fit=None)) for run in runs])["a"] == (1, 1, 1)


def test_splits_that_nobody_solves_do_not_dilute_the_vote(tmp_path):
    family = fit_on_splits(tmp_path, x=A_WINS, y={"a": 50, "b": 50}, z={"a": 50, "b": 50})
    assert ranks(family + table_with_outcomes(tmp_path, **B_WINS)) == {"a": (1, 1, 2), "b": (1, 1, 2)}


def test_a_win_and_a_loss_within_a_family_are_both_said(tmp_path):
    assert verdict(build_board(fit_on_splits(tmp_path, photo=A_WINS, art=EVEN, sketch=B_WINS))) == (
        "a and b share the first rank over 3 tables that count as one, so none of them leads. "
        "In linear on data, a is ahead of b on photo, and behind it on sketch, both by more than noise."
    )
    text = verdict(build_board(counts_of_shots(tmp_path, {1: B_WINS, 4: A_WINS, 16: A_WINS})))
    assert "In few-shot on data, a is ahead of b with 4 and 16 shots, and behind it with 1 shot," in text


def test_a_tie_is_no_best_score(tmp_path):
    assert "with the best score in 1," in verdict(build_board(fit_on_splits(tmp_path, x=A_WINS, y=EVEN, z=EVEN)))


def test_a_caption_names_a_family_once_for_a_caution_on_all_of_it(tmp_path):
    runs = fit_on_splits(tmp_path, x=A_WINS, y=A_WINS)
    cautioned = [replace(run, record=replace(run.record, cautions=["it is odd."])) for run in runs]
    caption = render_paper_table(build_board(cautioned[:3] + runs[3:]))
    assert "For a in linear on data, b in linear on data (x split): it is odd." in caption


def test_a_second_table_of_one_split_leaves_the_names_of_the_others_short(tmp_path):
    runs = fit_on_splits(tmp_path, x={"a": 80}, y={"a": 70})
    again = replace(runs[1].record, run_key="again", protocol_fingerprint="again")
    board = build_board([*runs, replace(runs[1], record=again)])
    assert sorted(table.variant for table in board.tables) == [
        ["x split"],
        ["y split", "a different recipe, again"],
        ["y split", "a different recipe, on y"],
    ]


def test_a_task_of_a_suite_has_all_tables_of_its_list_and_needs_them_all(tmp_path):
    place = SuitePlace("sites@1", 0, 1)
    runs = [replace(run, suite=place) for run in fit_on_splits(tmp_path, x={"a": 80}, y={"a": 70})]
    assert suite_statement(build_board(runs)) == "The suite sites@1 is whole and unchanged."
    cell = ResultKey("linear", "data", "data z", "quick", "on z", "a", "a", 0, None, eval_split="z", suite=place)
    failed = MissingRun(cell, "failed", "No memory.")
    assert suite_statement(build_board(runs, [failed])) == "The suite sites@1 is cut to 0 of its 1 tasks and unchanged."


def test_a_mean_counts_a_fit_once(tmp_path):
    runs = fit_on_splits(tmp_path, data="x", p={"a": 90}, q={"a": 80}, r={"a": 70})
    cells, notes = sheet(build_board(runs + table_with_outcomes(tmp_path, "linear", a=60)), "Overview")
    assert cells["a"]["linear, mean top1 of 2"] == "70.0"
    assert "the splits of one fit count once" in notes
    assert not any("mean" in heading for heading in sheet(build_board(runs), "Overview")[0]["a"])


def test_shots_come_in_rising_order_and_end_in_a_comparable_linear_probe(tmp_path):
    runs = counts_of_shots(tmp_path, {16: {"a": 80, "b": 70}, 4: A_WINS, 1: {"a": 55, "b": 52}})
    full = table_with_outcomes(tmp_path, "linear", a=90, b=85)
    board = build_board(runs + full)
    assert [row["shots"] for row in top1(board)] == [1, 4, 16, None]
    assert sheet(board, "by shots")[0]["a"] == {
        "1 shot": "55.1",
        "4 shots": "80.1",
        "16 shots": "80.1",
        "all (linear)": "90.0",
    }

    larger = [full[0], replace(full[1], record=replace(full[1].record, image_size=448))]
    assert sheet(build_board(runs + larger), "by shots")[0]["b"]["all (linear)"] == "–"
    other_images = table_with_outcomes(tmp_path, "linear", {"fingerprint": "other"}, a=90)
    assert "all (linear)" not in sheet(build_board(runs + other_images), "by shots")[0]["a"]


def test_shots_on_several_splits_have_a_curve_for_each_split_and_one_vote(tmp_path):
    runs = []
    for number, split in enumerate(["photo", "sketch"]):
        for run in counts_of_shots(tmp_path / split, {1: A_WINS, 4: A_WINS}):
            run = on_split(run, split, number, key=run.record.protocol_name)
            runs.append(Run(replace(run.record, run_key=run.record.run_key + split), run.folder))
    board = build_board(runs)
    assert [each.title for each in text_tables(board) if ", by s" in each.title] == [
        "few-shot on data (1 shot), by split",
        "few-shot on data (4 shots), by split",
        "few-shot on data (photo split), by shots",
        "few-shot on data (sketch split), by shots",
    ]
    assert "4 tables that count as one" in verdict(board)


def test_a_run_is_looked_up_by_its_split_and_shots(tmp_path):
    splits = fit_on_splits(tmp_path, photo={"a": 80}, art={"a": 70})
    shots = counts_of_shots(tmp_path, {1: {"a": 60}, 4: {"a": 70}})
    board = load_results(saved(splits + shots))
    assert board.run_folder("a", "linear") == splits[0].folder
    assert board.run_folder("a", "linear", split="art") == splits[1].folder
    with pytest.raises(ConfigError, match="Choose one by shots, from 1, 4"):
        board.run_folder("a", "few-shot")
    assert board.run_folder("a", "few-shot", shots=4) == shots[3].folder
    assert "linear on data, by split" in repr(Leaderboard(build_board(splits)))


def test_drops_hold_the_truth_and_false_leaders_are_rare_in_simulation():
    assert 90 <= Family(images=(100,), frames=2).drop_coverage(100) <= 99
    assert Family(((0.6,) * 4, (0.2,) * 4), images=(200,), other_task=(0.2, 0.6)).leaders(25) <= 4
