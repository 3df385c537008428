"""A suite as the arguments cut and change it, what the command announces, and what the leaderboard states."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ge2ae.benchmark.announcement import announcement
from ge2ae.benchmark.options import TaskSpec
from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.request import SuiteSettings, build_suite
from ge2ae.benchmark.suite import read_suite
from ge2ae.data.sources.catalogue import all_entries
from ge2ae.leaderboard.board import build_board, select_board
from ge2ae.leaderboard.load import MissingRun, Run
from ge2ae.leaderboard.render import FORMATS, latex
from ge2ae.leaderboard.suites import suite_statement
from ge2ae.records.job import ResultKey, SuitePlace
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.results import result
from tests.helpers.support import ROOT, ge2ae

SUITES = ROOT / "mm_configs/suites"
FROZEN = [
    *(f"{kind}:{data}" for data in ("cifar10", "cifar100", "flowers102", "cars") for kind in ("knn", "linear")),
    "linear-seg:ade20k",
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def asked(name, only=(), data=None, data_options=(), overrides=None, tasks=(), **settings):
    settings = dict.fromkeys(SuiteSettings.__annotations__) | settings
    return build_suite(name, tasks, data or {}, data_options, settings, only, overrides)


def titles(suite):
    return [f"{task.kind}:{task.data}" for task in suite.tasks]


def roots(suite):
    return {step.data: suite.root(step) for step in suite.steps}


def changes(suite):
    return {change for task in suite.tasks for change in task.place.changes}


def test_mieb_has_five_draws_on_each_of_its_sets():
    suite = asked("mieb@1")
    sets = [f"@{name}" for name, entry in all_entries().items() if entry.mieb_task]
    assert sorted(roots(suite).values()) == sorted(sets)
    assert len(sets) == 21
    assert {(task.kind, task.seeds or suite.seeds) for task in suite.tasks} == {("few-shot", 5)}
    _, about, advice = announcement(suite)
    assert "only a part of MIEB" in about
    assert about in suite_statement(build_board([Run(result(50), Path(), suite=suite.tasks[0].place)]))
    Advice("To fetch and run less").in_text(advice)
    assert len(roots(asked("mieb", advice.rstrip(".").split()[-1]))) == 1


def test_transfer_trains_as_the_papers_tables_do():
    def recipes(suite):
        return {(each.task, each.data_root): each.to_dict() for each in load_recipes(suite, {})[1]}

    tables = recipes(asked("table3")) | recipes(asked("table4")) | recipes(asked("table5"))
    assert recipes(asked("transfer", "trained")) == tables
    assert titles(asked("transfer"))[: len(FROZEN)] == FROZEN


@pytest.mark.parametrize(
    ("only", "kept"),
    [
        ("frozen", FROZEN),
        ("frozen,flowers102", ["knn:flowers102", "linear:flowers102"]),
        (["coco", "ade20k"], ["linear-seg:ade20k", "upernet:ade20k", "mask-rcnn:coco"]),
        (["knn, finetune", "cars"], ["knn:cars", "finetune:cars"]),
    ],
)
def test_names_of_one_sort_add_up_and_sorts_intersect(only, kept):
    assert titles(asked("transfer", only)) == kept


def test_a_cut_leaves_pretraining_and_added_tasks_and_takes_options_for_what_it_drops():
    suite = asked("table4", "cars", data_options={"cifar10.hold_out": True}, tasks=[TaskSpec("knn", "photos")])
    assert titles(suite) == ["finetune:cars", "knn:photos"]
    assert len(suite.pretrain) == 4


def test_a_users_suite_is_cut_by_its_folders_names_and_loses_a_metric_that_goes_with_them():
    steps = '{kind="knn", data="a/pets"}, {kind="upernet", data="a/roads", tier="knn"}'
    Path("own.toml").write_text(f'metric = "miou"\ntasks = [{steps}]')
    assert (titles(asked("own.toml", "pets")), asked("own.toml", "pets").metric) == (["knn:a/pets"], None)
    assert asked("own.toml", "roads").metric == "miou"
    with pytest.raises(UserError, match="among its tasks and its tiers"):
        asked("own.toml", "knn")


@pytest.mark.parametrize("name", ["flowers", ""])
def test_an_unknown_name_is_refused_with_the_choices(name):
    Advice("which the suite does not have").refusing(asked, "transfer", name)
    with pytest.raises(UserError) as caught:
        asked("transfer", ["frozen", name])
    _, *sorts = str(caught.value).split(" Its ")
    choices = [choice for sort in sorts for choice in sort.rstrip(".").partition(" are ")[2].split(", ")]
    assert len(choices) == 2 + 6 + 8
    assert all(asked("transfer", choice).tasks for choice in choices)


def test_an_empty_cut_is_refused_with_the_cuts_that_were_meant():
    Advice("leaves nothing, since a task must fit").refusing(asked, "transfer", "knn,coco")
    with pytest.raises(UserError) as caught:
        asked("transfer", "knn,coco")
    last = str(caught.value).rstrip(".").rpartition("; ")[2]
    assert titles(asked("transfer", last)) == ["mask-rcnn:coco"]


def test_there_is_nothing_to_cut_without_a_suite():
    tasks = [TaskSpec("knn", "photos")]
    Advice("chooses among the tasks of a SUITE").refusing(asked, None, "knn", tasks=tasks)
    assert titles(asked(None, tasks=tasks)) == ["knn:photos"]


@pytest.mark.parametrize("path", sorted(SUITES.glob("*.toml")), ids=lambda path: path.stem)
def test_without_folders_a_suite_takes_the_catalogue_unless_its_records_are_of_subsets(path):
    found = set(roots(read_suite(path.stem)).values())
    if path.stem.startswith("study-"):
        assert all(root.startswith("data/") for root in found)
    else:
        assert found <= {f"@{name}" for name in all_entries()}


def test_a_folder_that_is_there_is_taken_and_each_fallback_is_announced():
    Path("data/imagenet").mkdir(parents=True)
    suite = asked("table3")
    assert roots(suite) == {"imagenet": "data/imagenet", "coco": "@coco"}
    assert list(announcement(suite)) == ["In place of folders that are absent, it takes @coco for data/coco."]


@pytest.mark.parametrize("link", ["data", "data/coco"])
def test_a_broken_link_does_not_fall_back(link, capsys):
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to("unmounted")
    assert ge2ae("benchmark", "transfer", "--only", "coco", "--encoder", "random:micro") == 2
    assert "data/coco does not exist" in capsys.readouterr().err


def test_a_given_dataset_does_not_fall_back(capsys):
    assert ge2ae("benchmark", "transfer", "--only", "coco", "--data", "coco=typo", "--encoder", "random:micro") == 2
    assert "typo does not exist" in capsys.readouterr().err
    assert roots(asked("mieb", "cifar10", {"cifar10": "@cifar10"})) == {"cifar10": "@cifar10"}


def test_a_version_is_accepted_and_another_is_refused():
    assert asked("mieb@2") == asked("mieb")
    assert {(task.place.suite, task.place.tasks) for task in asked("mieb@1").tasks} == {("mieb@1", 21)}
    for other in (0, 3):
        with pytest.raises(UserError, match=rf"at version 2 here, and not {other}\. Give mieb@2"):
            asked(f"mieb@{other}")
    with pytest.raises(UserError, match="table1 has no version"):
        asked("table1@1")
    with pytest.raises(UserError, match=r"mine@2\.toml does not exist"):
        asked("mine@2.toml")


def test_a_copy_does_not_pass_for_the_shipped_suite():
    shutil.copy(SUITES / "mieb.toml", "mieb.toml")
    shutil.copy(SUITES / "mieb.toml", "a@2")
    assert [asked(name).tasks[0].place.suite for name in ("mieb", "mieb.toml", "a@2")] == [
        "mieb@2",
        "mieb.toml@2",
        "a@2@2",
    ]


@pytest.mark.parametrize("preset", ["smoke", "quick"])
def test_a_cheaper_preset_replaces_the_configs_of_a_paper_suite(preset):
    suite = asked("transfer", "cars", preset=preset)
    assert [recipe.protocol_name for recipe in load_recipes(suite, {})[1]] == [preset] * 3
    assert changes(suite) == {f"preset={preset}"}
    assert "GPU hour" not in " ".join(announcement(suite))


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_any_other_suite_keeps_its_configs(preset):
    config = "classification/linear_logistic_224px.py"
    Path("own.toml").write_text(f'tasks = [{{kind="linear", data="pets", config="{config}"}}]')
    assert asked("own.toml", preset=preset).tasks[0].config == config


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("mieb@1", {"seeds": 5, "preset": "quick", "devices": 2, "overrides": {"log_to": ["wandb"]}}, set()),
        ("mieb", {"seeds": 1}, {"seeds=1"}),
        ("mieb", {"data_options": {"dtd.shots": 4}}, {"shots=4"}),
        ("mieb", {"data": {"cifar10": "@cifar10"}}, {"cifar10 from @cifar10"}),
        ("mieb", {"overrides": {"precision": "bf16", "image_size": 64}}, {"precision=bf16", "image_size=64"}),
        ("transfer", {"seeds": 3, "overrides": {"token_cache.memory_gb": 1}}, set()),
        ("transfer", {"sweep": 3, "data": {"coco": "/secret/coco"}}, {"sweep=3", "coco from a local folder"}),
    ],
)
def test_what_can_move_a_score_counts_as_a_change(name, arguments, expected):
    assert changes(asked(name, **arguments)) == expected


def test_a_folder_or_an_entry_that_takes_a_datasets_place_counts_as_a_change(monkeypatch):
    Path("data/cifar10").mkdir(parents=True)
    Path("own.toml").write_text(f'cars.hub = "me/cars@{"0" * 40}"')
    monkeypatch.setenv("GE2AE_CATALOGUE", "own.toml")
    assert changes(asked("transfer")) == {"cifar10 from a local folder", "cars from another catalogue"}


def test_the_cost_is_announced_with_a_cheaper_cut():
    lines = list(announcement(asked("transfer")))
    assert lines[0] == "The suite transfer@1 is whole and unchanged."
    assert "308 GPU hours" in lines[-2]
    Advice("A cheaper cut, --only").in_text(lines)
    assert lines[-1].endswith("--only frozen, takes under a GPU hour and needs no @coco, @inat2018, @inat2019.")
    cheaper = asked("transfer", "frozen")
    first, *_, last = announcement(cheaper)
    assert first == "The suite transfer@1 is cut to 9 of its 17 tasks and unchanged."
    assert "estimated at under a GPU hour" in last


def test_the_hours_of_the_trained_tier_follow_from_the_recorded_rates():
    rates = json.loads((ROOT / "results/gpu/recipes.json").read_text())
    suite = asked("transfer", "trained")
    for task, recipe in zip(suite.tasks, load_recipes(suite, {})[1], strict=True):
        training_images = next(iter(all_entries()[task.data].splits.values()))
        steps = recipe.train_cfg.get("max_iters")
        images = steps * recipe.effective_batch_size if steps else recipe.train_cfg.max_epochs * training_images
        assert task.gpu_hours == pytest.approx(images / rates[task.kind]["images_per_second"] / 3600, rel=0.1)


def test_only_a_suite_has_a_default_folder(shapes, monkeypatch, capsys):
    flags = ["--task", f"knn:{shapes['classes']}", "--encoder", "random:micro", "--dry-run"]
    assert ge2ae("benchmark", *flags) == 2
    Advice("has no default folder. Add --out DIR.").in_text(capsys.readouterr().err)
    assert ge2ae("benchmark", *flags, "--out", "board") == 0

    folders = []
    monkeypatch.setattr("ge2ae.api.evaluate", lambda *_, out, **__: folders.append(str(out)))
    for words in ("mieb@1", "transfer --preset paper", "transfer --preset smoke", f"{SUITES}/table1.toml"):
        assert ge2ae("benchmark", *words.split()) == 0
    assert folders == ["work_dirs/mieb", "work_dirs/transfer", "work_dirs/transfer-smoke", "work_dirs/table1"]


def run(name, index, *changed, **fields):
    """A run of a suite of two tasks. An `index` of `None` is outside it."""
    place = None if index is None else SuitePlace("s@1", index, 2, changed)
    return Run(result(50, name, data=f"data{index}", **fields), Path(), suite=place)


def failed(finished):
    record = finished.record
    data = (record.dataset.name, record.dataset.fingerprint)
    cell = ResultKey(record.task, *data, "quick", "p1", record.encoder.name, record.encoder.group, 0, 1)
    return MissingRun(replace(cell, suite=finished.suite), "failed", "No memory.")


@pytest.mark.parametrize(
    ("runs", "statement"),
    [
        ([run("a", None)], ""),
        ([run("a", 0), run("a", 1)], "The suite s@1 is whole and unchanged."),
        ([run("a", 1, "seeds=1")], "The suite s@1 is cut to 1 of its 2 tasks and changed (seeds=1)."),
        (
            [run("a", 0), run("a", 1), run("b", 0)],
            "The suite s@1 is whole and unchanged for a. The suite s@1 is cut to 1 of its 2 tasks and unchanged for b.",
        ),
        (
            [run("a", 0), run("a", 1), run("a", None), run("a", 0, "preset=smoke", protocol_fingerprint="p2")],
            "The suite s@1 is whole and unchanged. The board also has 2 other tables.",
        ),
    ],
)
def test_the_board_states_what_it_has_of_a_suite(runs, statement):
    assert suite_statement(build_board(runs)) == statement


def test_a_failed_run_or_a_selection_leaves_the_suite_cut():
    runs = [run("a", 0), run("a", 1)]
    assert "cut to 1 of" in suite_statement(build_board(runs, [failed(runs[0])]))
    assert "cut to 1 of" in suite_statement(select_board(build_board(runs), columns=["finetune:data0"]))


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_has_the_statement(suffix):
    assert "s@1 is cut to 1 of its 2 tasks" in FORMATS[suffix](build_board([run("a", 0)]))


def test_a_caption_of_the_users_does_not_hide_the_statement():
    text = latex.render_paper_table(build_board([run("a", 0)]), caption="Transfer.")
    assert r"\caption{Transfer. The suite s@1 is cut to 1 of its 2 tasks" in text
