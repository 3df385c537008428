import copy
import shutil
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.utils import counters

from ge2ae.engine.checkpoint import last_checkpoint
from ge2ae.engine.compiling import compile_training
from ge2ae.models.ge2ae import Ge2AE
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record, scrambled, small_vit
from tests.simulated.commands import command, small_run

pytestmark = pytest.mark.slow
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def losses_and_gradients(model, images, seed):
    torch.manual_seed(seed)
    losses = model.loss(images)
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return losses, torch.autograd.grad(sum(losses.values()), learnt)


@needs_a_compiler
def test_the_whole_loss_is_one_graph_that_gives_eager_gradients():
    decoder = {"width": 32, "depth": 1}
    eager = scrambled(Ge2AE(small_vit(depth=1), decoder, decoder))
    compile_training(compiled := copy.deepcopy(eager))
    for seed in range(3):
        images = torch.randn(2, 32, 32, 3).permute(0, 3, 1, 2)
        found, expected = (losses_and_gradients(model, images, seed) for model in (compiled, eager))
        assert len(found[0]) == 4
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
    assert counters["stats"]["unique_graphs"] == 1
    assert dict(counters["graph_break"]) == {}


@pytest.mark.parametrize("name", ["pretrain", "finetune"])
def test_a_run_compiles_once_and_resumes_without_the_flag(name, shapes, tmp_path, monkeypatch):
    """The test above builds the kernels. Here the graphs, forward and backward, run as they were traced."""
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, options: compile_(function, backend="aot_eager"))
    monkeypatch.setenv("CXX", "sh")
    config, options = small_run(name, shapes)
    options |= {"train_cfg.max_epochs": 3, "train_dataloader.dataset.limit": 4, "train_dataloader.batch_size": 1}
    options |= {"precision": "bf16" if name == "pretrain" else "fp32"}
    stop = {"default_hooks.stop.type": "StopAtIteration", "default_hooks.stop.iteration": 7}
    assert ge2ae(*command(config, options | stop, tmp_path / "mixed"), "--compile") == 143
    assert counters["stats"]["unique_graphs"] == 1
    assert dict(counters["graph_break"]) == {}
    stopped = torch.load(last_checkpoint(tmp_path / "mixed"), weights_only=True)

    for folder in ("mixed", "eager"):
        assert ge2ae(*command(config, options, tmp_path / folder)) == 0
    mixed, eager = (torch.load(last_checkpoint(tmp_path / each), weights_only=True) for each in ("mixed", "eager"))
    assert list(stopped["state_dict"]) == list(eager["state_dict"])
    torch.testing.assert_close(mixed["state_dict"], eager["state_dict"], rtol=0, atol=1e-3)
    assert record(tmp_path / "mixed")["run_key"] == record(tmp_path / "eager")["run_key"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU needs a C compiler")
def test_a_missing_compiler_is_named(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert ge2ae(*command(*small_run("pretrain", shapes), tmp_path), "--compile") == 2
    message = capsys.readouterr().err
    assert "needs a C++ compiler, and no-such-compiler is not on the PATH" in message
    Advice("Install one, name one in").in_text(message)
    assert ge2ae(*command(*small_run("pretrain", shapes), tmp_path)) == 0
    assert record(tmp_path)["trained_steps"]


def test_what_cannot_be_compiled_runs_without_the_flag(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "sh")
    Advice("needs a model with a backbone").refusing(compile_training, torch.nn.Linear(1, 1))
    line = command(*small_run("pretrain", shapes), tmp_path)
    with monkeypatch.context() as without_headers:
        without_headers.setattr("ge2ae.engine.compiling.sysconfig", SimpleNamespace(get_path=lambda name: tmp_path))
        assert ge2ae(*line, "--compile") == 2
        Advice("needs Python.h").in_text(capsys.readouterr().err)
        assert ge2ae(*line) == 0
    assert record(tmp_path)["trained_steps"]
