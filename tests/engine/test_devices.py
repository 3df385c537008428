import pytest
import torch

from ge2ae.engine.devices import without_tf32
from tests.engine.support import at_iteration
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record


@pytest.fixture(autouse=True)
def pytorchs_default_afterwards():
    yield
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("callers", ["tf32", "ieee"])
def test_tf32_is_off_within_and_the_callers_choice_comes_back(callers):
    torch.backends.cudnn.conv.fp32_precision = callers
    with without_tf32():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.conv.fp32_precision == callers


def test_pytorchs_default_comes_back():
    with without_tf32():
        pass
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.slow
def test_running_out_of_memory_names_the_settings_that_help(pretraining, tmp_path, capsys):
    assert ge2ae(*pretraining(tmp_path, *at_iteration(0, lambda: torch.empty(2**50)))) == 2
    Advice("or set model.backbone.checkpointing=True").in_text(capsys.readouterr().err)
    smaller = ["train_dataloader.batch_size=2", "model.backbone.checkpointing=True"]
    assert ge2ae(*pretraining(tmp_path, *smaller)) == 0
    assert ge2ae(*pretraining(tmp_path / "as_before")) == 0
    assert record(tmp_path)["run_key"] == record(tmp_path / "as_before")["run_key"]


@pytest.mark.slow
def test_a_dead_loader_worker_names_a_setting_that_keeps_the_run(pretraining, tmp_path, capsys):
    def die():
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error.")

    assert ge2ae(*pretraining(tmp_path, *at_iteration(5, die))) == 2
    Advice("A loader worker died").in_text(capsys.readouterr().err)
    assert ge2ae(*pretraining(tmp_path, "train_dataloader.num_workers=0")) == 0
    assert record(tmp_path)["trained_steps"] == 16
