"""One fit for several scored splits, in a benchmark and in `ge2ae train`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmpretrain.registry import MODELS

from ge2ae import UserError, load_model
from ge2ae.benchmark.job import JobRunner
from ge2ae.benchmark.options import TaskSpec
from ge2ae.benchmark.planner import plan_jobs
from ge2ae.benchmark.request import build_suite
from ge2ae.benchmark.run import _update_finished_run
from ge2ae.config.loading import load_config
from ge2ae.data import synthetic
from ge2ae.evaluation.heads import ProbeHead
from ge2ae.leaderboard.board import read_board
from ge2ae.leaderboard.render import markdown
from ge2ae.records.job import JobFolder, group_by_process
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.records.result import read_record, write_record
from ge2ae.runs.planning import plan_run
from ge2ae.runs.series import plan_runs
from ge2ae.tasks import find_task
from ge2ae.utils.storage import fingerprint
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, save_distinct

SMALL = {"image_size": 32, "precision": "fp32", "val_dataloader.num_workers": 0}
SMALL_PROBE = {"val_cfg.fit_dataloader.num_workers": 0}
SMALL_TRAINING = {"train_dataloader.num_workers": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The split `few` lacks the first of the four classes, and the third."""
    folders = synthetic.generate(tmp_path_factory.mktemp("sites"), {"train": 16, "val": 4, "night": 5, "few": 12})
    for folder in sorted((folders["classes"] / "few").iterdir())[::2]:
        shutil.rmtree(folder)
    return folders


@pytest.fixture
def train(data, encoder_file):
    def command(kind, folder, *options, resume=False, root=None, **overrides):
        task = find_task(kind)
        small = SMALL_TRAINING if load_config(task.preset("smoke")).get("train_cfg") else SMALL_PROBE
        keys = [f"{key}={value}" for key, value in (SMALL | small | overrides).items()]
        inputs = ["--encoder", encoder_file, "--data-root", root or data[task.labels], "--work-dir", folder]
        flags = [*(f"--data-option={option}" for option in options), *["--resume"] * resume]
        return ge2ae("train", task.preset("smoke"), *inputs, *flags, "--cfg-options", *keys)

    return command


@pytest.fixture
def jobs(data, encoder_file, tmp_path):
    def plan(kind, options, **settings):
        tasks = [TaskSpec(kind, str(data["classes"]))]
        suite = build_suite(None, tasks, {}, options, {"preset": "smoke", **settings})
        suite.encoders = [str(encoder_file)]
        return plan_jobs(suite, tmp_path, SMALL | (SMALL_TRAINING if kind == "finetune" else SMALL_PROBE), 1)

    return plan


def run_jobs(planned, out):
    """Do as a benchmark does, in this process."""
    for each in planned:
        _update_finished_run(each)
    for each in planned:
        folder = JobFolder(out, each.job.name)
        folder.write(each.job)
        if each.finished:
            folder.write(each.finished)
        else:
            JobRunner(out).run(folder)


def record_in(folder):
    return read_record(folder / "result.json")


def comparable(folder):
    """A record without what depends on the moment, and on the other splits."""
    record = record_in(folder)
    dataset = replace(record.dataset, notes=[], unused_files=0)
    timed = dict.fromkeys(["wall_seconds", "images_per_second", "finished_at", "latency_ms", "timing"])
    return replace(record, dataset=dataset, fit=record.fit.key, **timed)


def assert_same_run(folder, alone):
    assert comparable(folder) == comparable(alone)
    ours, theirs = (read_joined_outcomes(each / "outcomes.npz").values for each in (folder, alone))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("kind", ["knn", "attentive", "finetune", "linear-seg"])
def test_a_later_split_is_not_fitted_for_and_scores_as_it_does_alone(kind, train, tmp_path, capsys):
    overrides = {"attentive": {"model.head.min_steps": 3}, "finetune": {"train_cfg.max_epochs": 2}}.get(kind, {})
    assert train(kind, tmp_path / "both", "eval_split=val,night", **overrides) == 0
    assert capsys.readouterr().err.count("nothing is fitted") == 1
    assert train(kind, tmp_path / "alone", "eval_split=night", **overrides) == 0
    later = tmp_path / "both/split-night"
    assert_same_run(later, tmp_path / "alone")
    assert [record_in(each).fit.split_number for each in (tmp_path / "both", later)] == [0, 1]
    assert not list(later.glob("*.pth"))
    image = next(later.glob("samples/*.jpg"))
    np.testing.assert_equal(load_model(later)(image), load_model(tmp_path / "alone")(image))


def test_an_average_of_the_weights_is_scored_on_every_split(train, tmp_path, capsys):
    (config := tmp_path / "ema.py").write_text(
        'ge2ae_base = "classification/finetune_smoke.py"\ncustom_hooks = [dict(type="EMAHook", momentum=0.1)]'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(find_task("finetune").presets, "smoke", str(config))
        assert train("finetune", tmp_path / "both", "eval_split=val,night") == 0
        assert "nothing is fitted" in capsys.readouterr().err
        assert train("finetune", tmp_path / "alone", "eval_split=night") == 0
    assert_same_run(tmp_path / "both/split-night", tmp_path / "alone")


@MODELS.register_module(force=True)
class CountedHead(ProbeHead):
    """Nearest centroids. With `keeps_a_number`, it learns something that no tensor holds."""

    fits = 0

    def __init__(self, num_classes, keeps_a_number, **unused):
        super().__init__(num_classes)
        self.keeps_a_number = keeps_a_number
        self.scale = 1.0

    def fit(self, features, labels):
        CountedHead.fits += 1
        self.centres = torch.stack([features[labels == label].mean(0) for label in range(self.num_classes)])
        if self.keeps_a_number:
            self.scale = float(features.std())

    def forward(self, feats):
        return -torch.cdist(feats[-1], self.centres) / self.scale


@pytest.mark.parametrize(("keeps_a_number", "fits"), [(False, 1), (True, 2)])
def test_a_head_of_a_plugin_is_fitted_once_if_its_tensors_hold_the_fit(
    keeps_a_number, fits, train, tmp_path, monkeypatch
):
    monkeypatch.setattr(CountedHead, "fits", 0)
    head = {"model.head.type": "CountedHead", "model.head.keeps_a_number": keeps_a_number}
    assert train("knn", tmp_path, "eval_split=val,night", **head) == 0
    assert CountedHead.fits == fits


def test_a_sweep_runs_once_and_a_split_that_is_added_later_trains_nothing(jobs, tmp_path):
    planned = jobs("finetune", ["eval_split=val,night"], sweep=2)
    *trials, widening, first, second = (each.job for each in planned)
    assert len(trials) == 2
    assert second.after == [widening.name, first.name]
    assert (first.cell.fit.key, second.cell.fit.split_number) == (second.cell.fit.key, 1)
    run_jobs(planned[:-1], tmp_path)  # As if it were killed before the last job.
    checkpoints = sorted(tmp_path.glob("runs/*/*.pth"))
    assert [each.job.name for each in jobs("finetune", ["eval_split=val,night"], sweep=2) if not each.finished] == [
        second.name
    ]

    planned = jobs("finetune", {"eval_split": ["few", "night", "val"]}, sweep=2)
    assert [bool(each.finished) for each in planned] == [False, False, True]
    assert [len(group) for group in group_by_process(each.job for each in planned)] == [1, 2]
    run_jobs(planned, tmp_path)
    assert sorted(tmp_path.glob("runs/*/*.pth")) == checkpoints
    records = [each.run.record for each in jobs("finetune", ["eval_split=few,night,val"], sweep=2)]
    assert [(each.dataset.eval_split, each.fit.split_number) for each in records] == [
        ("few", 0),
        ("night", 1),
        ("val", 2),
    ]
    assert len({(each.fit.key, each.tuning.chosen, each.trained_steps) for each in records}) == 1
    assert not any(each.dataset.unused_files for each in records[:2])


def test_each_count_of_shots_and_each_split_is_the_run_that_it_is_alone(jobs, tmp_path):
    planned = jobs("few-shot", ["shapes-classes.shots=1,2", "eval_split=val,night"])
    alone = [
        jobs("few-shot", {"shots": shots, "eval_split": split})[0] for shots in (1, 2) for split in ("val", "night")
    ]
    assert [each.job.name for each in planned] == [each.job.name for each in alone]
    assert planned[3].job.title.endswith("2 shots, split night, seed 0")
    assert len(group_by_process(each.job for each in planned)) == 1
    assert len(jobs("knn", ["eval_split=val,night"], seeds=3)) == 2


def test_the_fit_of_an_older_record_serves_a_list_and_keeps_its_table_beside_new_ones(jobs, tmp_path, capsys):
    run_jobs(jobs("linear", ["eval_split=val"]), tmp_path)
    (folder,) = tmp_path.glob("runs/*")
    new = record_in(folder)
    write_record(replace(new, fit=None, metrics={k: v for k, v in new.metrics.items() if k != "ece"}), folder)
    run_jobs(jobs("linear", ["eval_split=val,night"]), tmp_path)
    assert "nothing is fitted" in capsys.readouterr().err

    encoder = replace(new.encoder, name="new", group="new", content_hash="new", source="new")
    shutil.copytree(folder, tmp_path / "runs/new")
    write_record(replace(new, encoder=encoder, run_key="new"), tmp_path / "runs/new")
    board = read_board([tmp_path])
    (table,) = (table for table in board.tables if table.split == "val")
    assert (table.metrics[0], len(table.ranked_entries)) == ("top1", 2)
    assert "nan" not in markdown.render(board)


@pytest.mark.parametrize("kind", ["knn", "linear", "finetune"])
def test_a_split_with_some_classes_is_scored_among_all_or_among_its_own(kind, train, data, tmp_path):
    overrides = {"model.head.k": 3} if kind == "knn" else {}
    assert train(kind, tmp_path / "all", "eval_split=few", **overrides) == 0
    options = Advice("To choose among those alone").in_text(record_in(tmp_path / "all").dataset.cautions)
    assert train(kind, tmp_path / "own", "eval_split=few", f"eval_classes={options['eval_classes']}", **overrides) == 0
    assert "chooses among those alone." in markdown.render(read_board([tmp_path / "own"]))

    model = load_model(tmp_path / "own")
    paths = sorted(data["classes"].glob("few/*/*"))
    labels = np.array([model.classes.index(path.parent.name) for path in paths])
    named = [{each["class"]: each["score"] for each in found["labels"]} for found in model(paths)]
    scores = np.array([[each[name] for name in model.classes] for each in named])
    among_own = scores * np.isin(range(4), labels)
    if kind == "knn":
        among_own = _votes_among(model, paths, set(labels))
    for folder, expected in (("all", scores), ("own", among_own / among_own.sum(1, keepdims=True))):
        outcomes = read_joined_outcomes(tmp_path / folder / "outcomes.npz")
        np.testing.assert_equal(outcomes["label"], labels)
        np.testing.assert_allclose(outcomes["scores"], expected, atol=1e-3)
        accuracy = 100 * np.mean(outcomes["scores"].argmax(1) == labels)
        assert record_in(tmp_path / folder).metrics["top1"] == pytest.approx(accuracy, abs=1e-3)


def _votes_among(model, paths, classes):
    """The votes of the three nearest training images of some classes."""
    head = model.module.head
    embeddings = []
    with head.register_forward_pre_hook(lambda _, inputs: embeddings.append(inputs[0][-1][0].cpu().numpy())):
        model(paths)
    bank = [(vector, label) for vector, label in zip(head.bank.cpu().numpy(), head.labels.tolist(), strict=True)]
    votes = np.zeros((len(paths), 4))
    for row, embedding in enumerate(embeddings):
        near = [(vector @ embedding / np.linalg.norm(embedding), label) for vector, label in bank if label in classes]
        for similarity, label in sorted(near)[-3:]:
            votes[row, label] += np.exp(similarity / 0.07)
    return votes


def test_a_fit_that_would_depend_on_the_split_is_refused_before_it_starts(train, tmp_path, capsys):
    hooks = {"default_hooks.stop.type": "EarlyStoppingHook", "default_hooks.stop.monitor": "accuracy/top1"}
    assert train("finetune", tmp_path / "run", "eval_split=val,night", **hooks) == 2
    assert "EarlyStoppingHook steers" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("first", "later", "metric"), [("val", "site", "top1"), ("site", "val", "mean_class_accuracy")]
)
def test_the_first_split_decides_whether_the_classes_are_weighed(first, later, metric, train, tmp_path, capsys):
    counts = {"train/a": 4, "train/b": 2, "val/a": 2, "val/b": 2, "site/a": 7, "site/b": 1}
    root = save_distinct(tmp_path / "data", *(f"{name}/{n}.png" for name in counts for n in range(counts[name])))
    assert train("knn", tmp_path / "both", f"eval_split={first},{later}", root=root) == 0
    assert capsys.readouterr().err.count("nothing is fitted") == 1
    folder = tmp_path / f"both/split-{later}"
    fitted, scored = record_in(tmp_path / "both"), record_in(folder)
    assert [(each.fit.key, next(iter(each.metrics))) for each in (fitted, scored)] == [(fitted.fit.key, metric)] * 2
    page = markdown.render(read_board([tmp_path / "both"]))
    assert f"drop on {later}" in page
    assert f"count as {'balanced' if metric == 'top1' else 'unbalanced'}, as with the first split" in page

    def planned(**options):
        """From the later run's config, as the command that repeats it does."""
        recipe = load_config(folder / "config.py")
        recipe.data_options.update(options)
        return plan_runs(recipe)[0]

    assert [each.run_key for each in planned()] == [scored.run_key]
    assert [each.run_key for each in planned(eval_split=(first, later))] == [fitted.run_key, scored.run_key]
    assert planned(listed_splits=None, eval_split=first)[0].run_key == fitted.run_key
    (alone,) = planned(listed_splits=None)
    assert alone.fit.key != fitted.fit.key
    assert fingerprint(alone.protocol) != scored.protocol_fingerprint


def test_a_run_that_joined_splits_with_commas_is_the_one_that_joins_them_with_a_plus(train, data, tmp_path, capsys):
    assert train("finetune", tmp_path, "train_split=train+few", "eval_split=val+night") == 0
    record = record_in(tmp_path)
    assert (record.dataset.eval_split, record.dataset.eval_size) == ("val+night", 9)
    recipe = load_config(tmp_path / "config.py")
    recipe.data_options = {"train_split": "train,few", "eval_split": "val,night"}  # As earlier releases stored it.
    assert plan_run(recipe).run_key == record.run_key
    assert "eval_split='val,night'" in (tmp_path / "config.py").read_text()
    assert ge2ae("train", tmp_path / "config.py", "--work-dir", tmp_path, "--resume") == 0
    assert "finished already" in capsys.readouterr().err

    assert ge2ae("test", tmp_path / "config.py", tmp_path, "--data-option=eval_split=val,night") == 0
    parts = [record_in(tmp_path / name).metrics["top1"] for name in ("test", "test/split-night")]
    assert np.average(parts, weights=[4, 5]) == pytest.approx(record.metrics["top1"], abs=1e-3)


def test_eval_classes_is_refused_where_nothing_classifies(data, encoder_file):
    inputs = {"encoder": str(encoder_file), "data_root": str(data["masks"]), "data_options": {"eval_classes": "split"}}
    with pytest.raises(UserError, match="eval_classes is for classification"):
        plan_run(load_config(find_task("linear-seg").preset("smoke"), inputs))
