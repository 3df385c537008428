"""The manual says what the committed records say."""

import json
import re
from collections import Counter
from statistics import mean, stdev

import pytest

from ge2ae.jobs.suite import read_suite
from ge2ae.recipes.configs import load_config
from ge2ae.recipes.pretraining import CONFIG
from ge2ae.records.result import read_record
from results.update import BLOCK, PAGE, with_current_tables
from tests.support import ROOT, ge2ae

RESULTS = ROOT / "results"
RUN = sorted({path.parents[1].name for path in RESULTS.glob("*/*/result.json")} - {"published"})


@pytest.mark.slow
def test_the_tables_are_those_of_the_records():
    page = PAGE.read_text()
    assert {re.match(r"results/(\w+)", block[2])[1] for block in BLOCK.finditer(page)} == set(RUN)
    assert page == with_current_tables(page), "run python results/update.py"


@pytest.mark.parametrize("name", RUN)
def test_no_run_of_a_suite_is_left_out(name):
    suite = read_suite(f"study-{name}")
    seeds = {step.name: step.seeds for step in suite.pretrain}
    others = {
        given: seeds.get(source.removeprefix("random:"), suite.seeds)
        for given, source in (e.split("=") for e in suite.encoders)
    }
    records = [read_record(path) for path in RESULTS.glob(f"{name}/*/result.json")]
    scored = Counter(record.encoder.name for record in records if record.metrics)
    assert scored == {encoder: count * len(suite.tasks) for encoder, count in (seeds | others).items()}


def records_of(suite, task, encoder):
    records = map(read_record, RESULTS.glob(f"{suite}/{task}_*/result.json"))
    return [record for record in records if record.encoder.name == encoder]


def test_the_minutes_of_each_arm_are_those_of_its_records():
    stated = {}
    for arms, minutes in re.findall(r"^\| (`.*`) \| .* \| ([\d., ]+) \|$", PAGE.read_text(), re.MULTILINE):
        stated |= zip(re.findall("`(.*?)`", arms), minutes.split(", "), strict=True)
    assert stated == {
        step.name: f"{mean(record.wall_seconds for record in records_of('losses', 'pretrain', step.name)) / 60:.1f}"
        for step in read_suite("study-losses").pretrain
    }


@pytest.mark.parametrize(("suite", "task"), [("losses", "linear"), ("transfer", "finetune")])
def test_the_readme_repeats_the_scores_of_the_records(suite, task):
    def top1(encoder):
        scores = [record.metrics["top1"] for record in records_of(suite, task, encoder)]
        return f"{mean(scores):.1f} ± {stdev(scores):.1f}%"

    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{top1('ge2ae-norm-pix')} for Ge²-AE, {top1('mae-norm-pix')} for MAE and {top1('untrained')}" in readme


@pytest.mark.parametrize(
    ("task", "metric", "runs", "reported", "margin"),
    [("few-shot", "top1", 5, 77.02, 1.0), ("linear", "mean_class_accuracy", 1, 99.6, 0.3)],
)
def test_the_published_scores_are_met_and_stated_as_recorded(task, metric, runs, reported, margin):
    scores = [record.metrics[metric] for record in records_of("published", task, "dinov2-s")]
    assert (len(scores), mean(scores)) == (runs, pytest.approx(reported, abs=margin))
    ours = f"{mean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if runs > 1 else "")
    for page in ("README.md", "docs/frozen.md"):
        assert f"| {ours} | {reported} |" in (ROOT / page).read_text()


def test_the_records_come_with_no_paths_and_no_pictures():
    files = [path for name in (*RUN, "published") for path in (RESULTS / name).rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"result.json"}
    assert [path for path in files if re.search(r'[":]/', path.read_text())] == []


def test_the_default_target_is_the_one_that_won_on_held_out_images(capsys):
    assert ge2ae("leaderboard", RESULTS / "target", "--format", "json") == 0
    rows = [row for row in json.loads(capsys.readouterr().out)["rows"] if row["metric"] == "top1"]
    best = max(rows, key=lambda row: row["mean"])
    assert load_config(CONFIG).model.norm_pix == (best["encoder"] == "ge2ae-norm-pix")
