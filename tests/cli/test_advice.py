"""Commands that get advice, each with the command that follows it and the result that this gives."""

import shlex

import pytest
import torch

from ge2ae.encoders.factory import open_encoder
from tests.helpers.advice import Advice
from tests.helpers.results import result, seeds, stored
from tests.helpers.support import ge2ae, noise, record, save_image

pytestmark = pytest.mark.slow

PLAN = "benchmark --dry-run --out {tmp}/out"
PLAN_KNN = f"{PLAN} --encoder {{encoder}} --task knn:{{data}}"
PLAN_TUNING = f"{PLAN} --encoder {{encoder}} --task finetune:{{data}}"
KNN = "train classification/knn_quick.py --work-dir {tmp}/run"
KNN_RUN = f"{KNN} --encoder {{encoder}} --data-root {{data}}"
FIXED = f"{KNN} --encoder random:timm:botnet26t_256 --data-root {{data}}"
ATTENTIVE = KNN_RUN.replace("knn_quick", "attentive_smoke")
TUNING = KNN_RUN.replace("knn_quick", "finetune_quick") + " --cfg-options train_cfg.max_epochs=4 effective_batch_size=4"
PRETRAIN = "pretrain {data} --out {tmp}/run --epochs 1 --batch-size 4 --image-size 32 --init {encoder}"
BOARD = "leaderboard {runs}"
TABLE = f"{BOARD} --format tex-table"
PICTURES = "analyze attention {many} --encoder {tuned} --out {tmp}/out"


@pytest.fixture(scope="module")
def places(encoder_file, tmp_path_factory):
    """Red and blue images, which any encoder tells apart, and records in which `a` leads `b`."""
    root = tmp_path_factory.mktemp("advice")
    for number in range(80):
        pixels = noise(number, 32) // 4
        pixels[..., 2 * (number % 2)] += 190
        name = f"{('red', 'blue')[number % 2]}/{number}.png"
        save_image(root / "many" / name, pixels)
        if number < 24:
            save_image(root / "colours" / ("train" if number < 16 else "val") / name, pixels)
    (root / "suite.toml").write_text('data = { mine = "gone" }\ntasks = [{ kind = "knn", data = "mine" }]\n')
    runs = [
        run
        for data in range(12)
        for run in (*seeds("a", 80, 81, 82, data=f"d{data}"), result(50, "b", data=f"d{data}"))
    ]
    folders = {
        "data": root / "colours",
        "many": root / "many",
        "runs": stored(root / "runs", *runs, result(33, "b", data="lone")),
    }
    found = {**folders, "encoder": encoder_file, "suite": root / "suite.toml", "tuned": root / "tuned" / "run"}
    assert ge2ae(*words(TUNING, found, root / "tuned")) == 0
    return found


def words(line, places, folder):
    return [word.format(tmp=folder, **places) for word in shlex.split(line)]


@pytest.fixture
def follow(places, tmp_path, capsys):
    """Run a command that must give some advice, and then the one that follows it. Return what that prints."""

    def run(advice, asked, mended):
        ge2ae(*words(asked, places, tmp_path))
        advice.in_text("".join(capsys.readouterr()))
        assert ge2ae(*words(mended, places, tmp_path)) == 0
        return "".join(capsys.readouterr())

    return run


def by_words(value):
    return value.words if isinstance(value, Advice) else ""


@pytest.mark.parametrize(
    ("advice", "asked", "mended"),
    [
        (Advice("task needs an encoder"), f"{KNN} --data-root {{data}}", KNN_RUN),
        (Advice("No data is named"), f"{KNN} --encoder {{encoder}}", KNN_RUN),
        (Advice("holds this run already"), TUNING.replace("{tmp}", "{tuned}/.."), TUNING),
        (Advice("fp16 needs a GPU"), f"{KNN_RUN} --precision fp16", f"{KNN_RUN} --precision bf16"),
        (Advice("Write KEY=VALUE"), f"{KNN_RUN} --cfg-options image_size", f"{KNN_RUN} --cfg-options image_size=16"),
        (
            Advice("--cfg-options cannot be read"),
            f"{KNN_RUN} --cfg-options image_size=[16,(16]",
            f"{KNN_RUN} --cfg-options image_size=16",
        ),
        (
            Advice("does not fit the config"),
            f"{KNN_RUN} --cfg-options val_dataloader.dataset.pipeline.9.type=Ge2AELoadImage",
            f"{KNN_RUN} --cfg-options val_dataloader.dataset.pipeline.0.type=Ge2AELoadImage",
        ),
        (
            Advice("Write [DATASET.]KEY=VALUE"),
            f"{KNN_RUN} --data-option hold_out",
            f"{KNN_RUN} --data-option hold_out=true",
        ),
        (
            Advice("names no dataset"),
            f"{KNN_RUN} --data-option colors.hold_out=true",
            f"{KNN_RUN} --data-option colours.hold_out=true",
        ),
        (
            Advice("Give it no other size"),
            f"{FIXED} --cfg-options image_size=32",
            f"{FIXED} --cfg-options image_size=native",
        ),
        (
            Advice("Lower model.head.rates"),
            f"{ATTENTIVE} --cfg-options model.head.rates=[1e36,1e37]",
            f"{ATTENTIVE} --cfg-options model.head.rates=[0.01,0.03] model.head.min_steps=30",
        ),
        (Advice("became infinite or undefined"), f"{TUNING} optim_wrapper.optimizer.lr=1e30", TUNING),
    ],
    ids=by_words,
)
def test_a_run_then_tells_the_colours_apart(advice, asked, mended, follow, tmp_path):
    follow(advice, asked, mended)
    assert record(tmp_path / "run")["metrics"]["top1"] == 100


@pytest.mark.parametrize(
    ("advice", "asked", "mended"),
    [
        (Advice("brings its own architecture"), f"{PRETRAIN} --arch micro", PRETRAIN),
        (
            Advice("would never be scored"),
            f"{PRETRAIN} --watch {{data}} --watch-every 0",
            f"{PRETRAIN} --watch {{data}}",
        ),
    ],
    ids=by_words,
)
def test_a_pre_training_then_takes_its_steps(advice, asked, mended, follow, tmp_path):
    follow(advice, asked, mended)
    assert record(tmp_path / "run")["trained_steps"] == 4


@pytest.mark.parametrize(
    ("advice", "asked", "mended", "expected"),
    [
        (Advice("There is nothing to run"), PLAN, PLAN_KNN, "1 to run"),
        (Advice("There is no encoder"), f"{PLAN} --task knn:{{data}}", PLAN_KNN, "1 to run"),
        (Advice("need --slurm"), f"{PLAN_KNN} --no-wait", PLAN_KNN, "1 to run"),
        (
            Advice("--data takes NAME=DIR"),
            f"{PLAN} {{suite}} --encoder {{encoder}} --data other={{data}}",
            f"{PLAN} {{suite}} --encoder {{encoder}} --data mine={{data}}",
            "knn on colours",
        ),
        (
            Advice("numbers its seeds from 0"),
            f"{PLAN_TUNING} --cfg-options randomness.seed=2",
            f"{PLAN_TUNING} --seeds 2",
            "2 to run",
        ),
        (Advice("leaves nothing to choose"), f"{PLAN_TUNING} --sweep 1", f"{PLAN_TUNING} --sweep 3", "rate"),
        (Advice("Add --format tex-table"), f"{BOARD} --caption Mine", f"{TABLE} --caption Mine", r"\caption{Mine"),
        (Advice("may hold only letters"), f"{TABLE} --label 'a b'", f"{TABLE} --label a-b", r"\label{a-b}"),
        (
            Advice("shows no format"),
            f"{BOARD} --out {{tmp}}/board.txt",
            f"{BOARD} --out {{tmp}}/board.txt --format md",
            "a ranks first",
        ),
        (
            Advice("is not among the --rows"),
            f"{BOARD} --baseline b --rows a",
            f"{BOARD} --baseline b --rows a b",
            "+31.0",
        ),
        (
            Advice("Choose other --rows or --columns"),
            f"{BOARD} --rows a --columns finetune:lone",
            f"{BOARD} --rows b --columns finetune:lone",
            "33.0",
        ),
        (Advice("--rows names"), f"{BOARD} --rows c", f"{BOARD} --rows b", "50.0"),
        (Advice("--columns names"), f"{BOARD} --columns knn", f"{BOARD} --columns finetune:d3", "31.0 ahead of b"),
        (Advice("Lower --limit"), f"{PICTURES} --limit 80", f"{PICTURES} --limit 2", "attention.{png,pdf,json}"),
    ],
    ids=by_words,
)
def test_a_command_then_prints_what_was_asked_for(advice, asked, mended, expected, follow):
    assert expected in follow(advice, asked, mended)


def test_a_benchmark_is_started_once_and_starts_its_own_ranks(places, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as under_torchrun:
        under_torchrun.setenv("TORCHELASTIC_RUN_ID", "1")
        assert ge2ae(*words(PLAN_KNN, places, tmp_path)) == 2
    Advice("starts its own processes").in_text(capsys.readouterr().err)
    assert ge2ae(*words(f"{PLAN_KNN} --devices 2", places, tmp_path)) == 0
    assert "1 to run" in capsys.readouterr().out


@torch.no_grad()
def test_a_model_of_one_size_takes_images_of_the_size_that_it_names():
    model = open_encoder("random:timm:botnet26t_256").build().eval()
    Advice("Use it for classification, with --cfg-options image_size=").refusing(model, torch.zeros(1, 3, 64, 64))
    assert model(torch.zeros(1, 3, 256, 256)).shape == (1, 2048)


def test_our_own_format_keeps_the_decoders_that_others_leave_out(follow, places, tmp_path):
    assert ge2ae(*words(PRETRAIN, places, tmp_path)) == 0
    export = "export {tmp}/run --out {tmp}/"
    follow(Advice("Its decoders are left out"), f"{export}timm --format timm", f"{export}e.safetensors --format ge2ae")
    assert open_encoder(tmp_path / "e.safetensors").parts.keys() == {"pixel_decoder", "frequency_decoder"}
