import pytest
import torch

from ge2ae.engine.devices import without_tf32
from tests.engine.support import at_iteration
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record

BACKENDS = torch.backends
SWITCHES = (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv)
CALLERS_CHOICES = {
    "default": lambda: None,
    "exact convolutions": lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "older switch": lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
    "newer switch": lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
    "everywhere": lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
}


@pytest.fixture(autouse=True)
def pytorchs_default_afterwards():
    yield
    BACKENDS.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    for switch in SWITCHES:
        switch.fp32_precision = "none"
    BACKENDS.cudnn.allow_tf32 = True


@pytest.mark.parametrize("choice", CALLERS_CHOICES)
def test_tf32_is_off_within_and_the_callers_choice_comes_back(choice):
    CALLERS_CHOICES[choice]()
    before = [switch.fp32_precision for switch in SWITCHES]
    with without_tf32():
        assert {switch.fp32_precision for switch in SWITCHES} == {"ieee"}
        assert not BACKENDS.cudnn.allow_tf32  # These raise where the older and newer switches disagree.
        assert not BACKENDS.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
    assert [switch.fp32_precision for switch in SWITCHES] == before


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
