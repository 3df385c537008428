"""A stored run keeps the decisions that it began with, and a command that asks for another run is refused.

Each test begins a run, and then changes a rule of the planner as a later release might. Real ones are in `stored/`.
"""

import pytest

from ge2ae.config import resolve
from ge2ae.config.files import parse_resolved
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.runs import planning, pretrain, run
from ge2ae.runs.resume import plan_for_scoring
from ge2ae.utils.errors import UserError
from tests.helpers.label_tables import write_rows
from tests.helpers.support import ge2ae, record, scrambled, small_vit

pytestmark = pytest.mark.slow

FINETUNE = "classification/finetune_smoke.py"
KEPT = "keeps the recipe that it began with"


def unfinish(folder):
    """Return the run key of a finished run, and delete its record."""
    run_key = record(folder)["run_key"]
    (folder / "result.json").unlink()
    return run_key


@pytest.fixture
def aliased(tmp_path):
    """An encoder that gets an adjustment at any other size than 64 pixels."""
    vit = scrambled(small_vit(64, antialias_positions=False))
    write_encoder(StoredEncoder.of(vit, Provenance("test")), tmp_path / "aliased.safetensors")
    return tmp_path / "aliased.safetensors"


def test_a_run_from_before_an_adjustment_ends_and_is_scored_as_it_began(plan, aliased, tmp_path, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "adjustments_for", lambda *arguments: {})
        run.train(plan(FINETUNE, {"image_size": 16}, encoder=aliased), tmp_path / "run")
    begun = unfinish(tmp_path / "run")
    new = plan(FINETUNE, {"image_size": 16}, encoder=aliased)
    assert new.run_key != begun
    assert run.train(new, tmp_path / "run", resume=True).run_key == begun
    assert plan_for_scoring(new, tmp_path / "run/epoch_1.pth").adjustments == {}
    assert capsys.readouterr().err.count(KEPT) == 2


def test_a_run_keeps_an_adjustment_that_has_been_dropped(plan, aliased, tmp_path, monkeypatch):
    run.train(plan(FINETUNE, {"image_size": 16}, encoder=aliased), tmp_path / "run")
    begun = unfinish(tmp_path / "run")
    monkeypatch.setattr(planning, "adjustments_for", lambda *arguments: {})
    ended = run.train(plan(FINETUNE, {"image_size": 16}, encoder=aliased), tmp_path / "run", resume=True)
    assert ended.run_key == begun
    assert ended.adjustments == {"model.backbone.antialias": True}


def test_a_run_keeps_the_value_of_a_placeholder(plan, tmp_path, monkeypatch, capsys):
    first = plan(FINETUNE)
    run.train(first, tmp_path / "run")
    begun = unfinish(tmp_path / "run")
    values = resolve.encoder_values
    monkeypatch.setattr(resolve, "encoder_values", lambda *arguments: values(*arguments) | {"mean": [1.0, 2.0, 3.0]})
    assert plan(FINETUNE).run_key != begun

    assert run.train(plan(FINETUNE), tmp_path / "run", resume=True).run_key == begun
    assert "A new run would differ in model.data_preprocessor.mean" in capsys.readouterr().err
    stored = parse_resolved((tmp_path / "run/config.py").read_text())
    assert stored["model"]["data_preprocessor"]["mean"] == first.config.model.data_preprocessor.mean
    with pytest.raises(UserError, match="holds another run"):
        run.train(plan(FINETUNE, {"randomness.seed": 1}), tmp_path / "run", resume=True)


def test_the_rate_of_a_sweep_is_asked_for(plan, tmp_path):
    run.train(plan(FINETUNE, {"tuning.rate": 0.01}, sweep=3), tmp_path)
    with pytest.raises(UserError, match="holds another run"):
        run.train(plan(FINETUNE, {"tuning.rate": 0.03}, sweep=3), tmp_path, resume=True)


def test_an_encoder_option_that_was_given_is_no_default(plan, encoder_file, tmp_path):
    run.train(plan(FINETUNE, {"image_size": "native"}, encoder=f"{encoder_file}?size=16"), tmp_path)
    with pytest.raises(UserError, match="holds another run"):
        run.train(plan(FINETUNE, {"image_size": "native"}), tmp_path, resume=True)


def test_other_weights_in_load_from_make_another_run(plan, tmp_path):
    start = tmp_path / "start.pth"
    for seed in (1, 2):
        run.train(plan(FINETUNE, {"randomness.seed": seed}), tmp_path / str(seed))
    (tmp_path / "1/epoch_1.pth").rename(start)
    run.train(plan(FINETUNE, {"load_from": str(start)}), tmp_path / "run")
    (tmp_path / "2/epoch_1.pth").rename(start)
    with pytest.raises(UserError, match="load_from_digest was"):
        run.train(plan(FINETUNE, {"load_from": str(start)}), tmp_path / "run", resume=True)


@pytest.fixture
def pretraining(shapes, tmp_path):
    def command(*options):
        sizes = ["--arch", "micro", "--image-size", 16, "--patch-size", 8, "--epochs", 1]
        options = ["--cfg-options", "train_dataloader.num_workers=0", *options]
        return ge2ae("pretrain", shapes["none"], "--out", tmp_path, *sizes, *options)

    return command


def test_pre_training_keeps_the_fifth_that_it_held_out_before_numbers_were_read(tmp_path, monkeypatch):
    root = write_rows(tmp_path / "data", "file,weight", [n + 0.5 for n in range(30)])
    sizes = ["--arch", "micro", "--image-size", 16, "--patch-size", 8, "--epochs", 1, "--data-option", "hold_out=true"]
    command = ["pretrain", root, "--out", tmp_path / "run", *sizes, "--cfg-options", "train_dataloader.num_workers=0"]
    with monkeypatch.context() as patch:
        patch.setattr("ge2ae.data.factory.TABLE_KINDS", ())
        assert ge2ae(*command) == 0
    begun = unfinish(tmp_path / "run")
    assert ge2ae(*command) == 0
    assert record(tmp_path / "run")["run_key"] == begun


def test_pre_training_keeps_its_default_rate(pretraining, tmp_path, monkeypatch, capsys):
    assert pretraining() == 0
    begun = unfinish(tmp_path)
    monkeypatch.setattr(pretrain, "peak_rate", lambda batch_size, width: 0.5)
    assert pretraining("optim_wrapper.optimizer.lr=0.5") == 2
    assert pretraining() == 0
    assert KEPT in capsys.readouterr().err
    assert record(tmp_path)["run_key"] == begun


@pytest.mark.parametrize("is_listed", [True, False], ids=["today", "before defaults were listed"])
def test_a_rate_that_was_given_is_no_default(is_listed, pretraining, tmp_path, capsys):
    assert pretraining("optim_wrapper.optimizer.lr=0.01") == 0
    if not is_listed:
        config = tmp_path / "config.py"
        config.write_text(config.read_text().replace("defaulted_keys", "other_name"))
    assert pretraining() == 2
    assert "optim_wrapper.optimizer.lr was 0.01" in capsys.readouterr().err


def test_an_override_of_its_own_config_is_no_default(pretraining, tmp_path, capsys):
    assert pretraining() == 0
    resume = ["train", tmp_path / "config.py", "--work-dir", tmp_path, "--resume"]
    assert ge2ae(*resume, "--cfg-options", "optim_wrapper.optimizer.lr=0.01") == 2
    assert "holds another run" in capsys.readouterr().err
