"""Checks of the committed records in results/, and of the manual against them. Nothing here measures anew."""

import json
import re
from collections import Counter
from statistics import mean

import pytest

from ge2ae.benchmark.suite import read_suite
from ge2ae.config.loading import load_config
from ge2ae.tasks.builtin import METHOD
from results.records import ROWS, headlines, published_scores, repeated_scores, rows_from, rows_of, runs_in
from results.tables import TABLES, rate_scores
from results.update import BLOCK, PAGES, with_current_tables
from tests.helpers.support import ROOT, ge2ae

RESULTS = ROOT / "results"
RUN = sorted({path.parents[1].name for path in RESULTS.glob("*/*/result.json")} - {"signs", "picture"})


def test_the_manual_has_each_table_once_and_as_recorded():
    pages = [path.read_text() for path in PAGES]
    assert sorted(block[2] for page in pages for block in BLOCK.finditer(page)) == sorted(TABLES)
    assert pages == list(map(with_current_tables, pages)), "run python -m results.update"


@pytest.mark.parametrize("folder", [path.parent.relative_to(RESULTS) for path in RESULTS.rglob(ROWS)], ids=str)
def test_stored_rows_have_the_scores_of_their_records(folder):
    def means(rows):
        return {(row["encoder"], row["table"], row["metric"]): (row["mean"], row["seeds"]) for row in rows}

    assert means(rows_of(str(folder))) == means(rows_from(runs_in(str(folder))))


@pytest.mark.parametrize("seed", range(4))
def test_the_recorded_knn_gain_of_the_demo_is_outside_the_noise(seed):
    assert headlines(rows_of(f"demo/seed-{seed}"))["ge2ae", "knn on digit-classes"]["gain_low"] > 0


@pytest.mark.parametrize("name", RUN)
def test_the_records_have_every_run_of_their_suite(name):
    suite = read_suite(f"study-{name}")
    seeds = {step.name: step.seeds or 1 for step in suite.pretrain}
    others = {
        spec.name: seeds.get(spec.source.removeprefix("random:"), suite.seeds)
        for given in suite.encoder_specs()
        for spec in given.for_each_layer()
    }
    # By the leaderboard's names, since a run that two suites share is recorded under the name that the first gave it.
    scored = Counter()
    for (encoder, _), row in headlines(rows_from(runs_in(name))).items():
        scored[encoder] += row["seeds"]
    tables = sum(len(task.data_options.get("eval_split", [None])) for task in suite.tasks)
    assert scored == {encoder: count * tables for encoder, count in (seeds | others).items()}


@pytest.mark.parametrize("encoder", ["dinov2-s", "resnet-18"])
def test_a_recorded_frozen_detector_beats_its_twin_outside_the_noise(encoder):
    rows = headlines(rows_of("frozen-det"))
    for table in ("frozen-det on BCCD", "frozen-det on pennfudan"):
        assert rows[encoder, table]["low"] > rows[f"{encoder}-untrained", table]["high"]


def test_each_arm_has_the_learning_rate_with_the_best_recorded_held_out_score():
    chosen = {
        step.name: step.options["optim_wrapper"]["optimizer"]["lr"] for step in read_suite("study-scale").pretrain
    }
    assert chosen == {arm: float(max(scores, key=scores.get)) for arm, scores in rate_scores().items()}


def test_no_recorded_scale_beats_the_default_on_held_out_images():
    rows = headlines(rows_of("scale/linear_*", "focal"))
    assert all(
        rows[scale, "linear on cifar10 (held-out split)"]["gain_low"] < 0 for scale in ("orthonormal", "literal")
    )


def test_all_published_scores_but_the_manuals_one_miss_are_repeated_within_a_point():
    reported = published_scores()
    assert [len(repeated_scores(each)) for each in reported] == [len(each.get("draws", [0])) for each in reported]
    misses = [each["dataset"] for each in reported if abs(mean(repeated_scores(each)) - each["score"]) > 1]
    assert (len(reported), len({each["encoder"] for each in reported}), misses) == (10, 3, ["gtsrb"])


def test_in_miebs_order_of_images_each_recorded_draw_has_miebs_score():
    in_order = [each for each in published_scores() if each["dataset"] in ("mnist", "fer2013")]
    measured = [score for each in in_order for score in repeated_scores(each)]
    assert len(measured) == 15
    assert measured == pytest.approx([score for each in in_order for score in each["draws"]], abs=0.1)


def test_the_records_come_with_no_paths_and_no_pictures():
    files = [path for name in (*RUN, "demo") for path in (RESULTS / name).rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"result.json", ROWS}
    assert [path for path in files if re.search(r'[":]/', path.read_text())] == []


def test_the_recorded_scores_from_frames_are_near_those_on_other_signs():
    rows = headlines(rows_of("signs"))
    pairs = [
        (row, rows[name, table.replace("train", "gtsrb")]) for (name, table), row in rows.items() if "train" in table
    ]
    assert len(pairs) == 6
    assert all(-20 <= alone["mean"] - on_test["mean"] <= 10 for alone, on_test in pairs)
    assert [path for path in RESULTS.glob("signs/*/result.json") if re.search(r'[":]/', path.read_text())] == []


def test_the_default_target_has_the_best_recorded_held_out_score(capsys):
    assert ge2ae("leaderboard", RESULTS / "target", "--format", "json") == 0
    rows = [row for row in json.loads(capsys.readouterr().out)["rows"] if row["metric"] == "top1"]
    best = max(rows, key=lambda row: row["mean"])
    assert load_config(METHOD.config).model.norm_pix == (best["encoder"] == "ge2ae-norm-pix")
