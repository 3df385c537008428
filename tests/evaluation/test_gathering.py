"""How much memory a frozen encoder's embeddings take on their way to the head, and what is said if it runs out."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

from ge2ae.compat.distributed import join_process_group

import numpy as np
import pytest
import torch
from mmengine.dist import barrier

from ge2ae.config.loading import load_config
from ge2ae.evaluation.feature_cache import Entry, cached_embeddings
from ge2ae.evaluation.features import FrozenEncoder, in_batches
from ge2ae.evaluation.heads import Ge2AEKNNHead
from ge2ae.runs import run
from ge2ae.runs.planning import plan_run
from ge2ae.utils.errors import UserError
from tests.evaluation.support import cached_images
from tests.helpers.advice import Advice
from tests.helpers.processes import Ranks
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow

#: Two ranks do not divide the rows.
ROWS = 200_001
WIDTH = 256


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def embed_rows(arguments):
    """Embed each image as its own row, and write the rise of the peak memory as a multiple of all embeddings."""

    def encode_rows(loader, rows):
        return (((torch.tensor(batch).float()[:, None].repeat(1, WIDTH),), []) for batch in in_batches(rows, 250))

    folder = Path(arguments[0])
    join_process_group("pytorch" if "--launcher" in arguments else "none")
    encoder = SimpleNamespace(encode_rows=encode_rows)
    keys = SimpleNamespace(ids=np.arange(ROWS, dtype=np.uint64), were_loaded=lambda rows: np.ones(len(rows), bool))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    entries = {0: Entry(folder / "entry")}
    vectors, _ = cached_embeddings(encoder, SimpleNamespace(dataset=None), keys, range(ROWS), entries, wanted=0)
    (folder / os.environ["RANK"]).write_text(str((resident_bytes("VmHWM") - before) / vectors.nbytes))
    assert torch.equal(vectors, torch.arange(ROWS).float()[:, None].expand(-1, WIDTH))
    barrier()


@pytest.mark.parametrize("count", [1, 2])
def test_embeddings_are_held_once_whether_new_or_cached(count, tmp_path):
    for _ in ("new", "cached"):
        with Ranks(count, tmp_path, main=embed_rows) as ranks:
            assert ranks.statuses() == [0] * count
        peaks = [float((tmp_path / str(rank)).read_text()) for rank in range(count)]
        assert max(peaks) < 2  # The parts of the cache and the lists of rows take up to 0.1 GB.


def out_of_memory_above(limit, method, size_of):
    def bounded(self, *arguments):
        if size_of(*arguments) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return method(self, *arguments)

    return bounded


@pytest.mark.parametrize("kind", ["knn", "linear-seg"])
def test_a_pass_that_runs_out_of_memory_names_the_batches_of_its_loaders(kind, command, tmp_path, monkeypatch, capsys):
    assert ge2ae(*command(kind, "roomy")) == 0
    bounded = out_of_memory_above(2, FrozenEncoder.encode, lambda batch: len(batch["inputs"]))
    monkeypatch.setattr(FrozenEncoder, "encode", bounded)
    assert ge2ae(*command(kind, "tight")) == 2
    message = capsys.readouterr().err
    if kind == "knn":
        Advice("while it encoded images").in_text(message)
    else:
        Advice("to keep more of the features on disk").in_text(message)
    named = re.findall(r"[\w.]+\.(?:batch_size|memory_gb)", message.splitlines()[-1])
    assert ge2ae(*command(kind, "tight", *(f"{key}=2" for key in named))) == 0
    assert record(tmp_path / "tight")["run_key"] == record(tmp_path / "roomy")["run_key"]


def test_a_trial_of_the_precision_that_runs_out_of_memory_can_be_left_out(command, monkeypatch, capsys):
    monkeypatch.setattr("ge2ae.engine.launch.choose_precision", lambda asked: asked.replace("auto", "bf16"))
    bounded = out_of_memory_above(2, FrozenEncoder.encode, lambda batch: len(batch["inputs"]))
    monkeypatch.setattr(FrozenEncoder, "encode", bounded)
    small = ["val_cfg.fit_dataloader.batch_size=2", "val_dataloader.batch_size=2"]
    assert ge2ae(*command("knn", "run", *small, precision="auto")) == 2
    Advice("With --precision fp32, there is no trial").in_text(capsys.readouterr().err)
    assert ge2ae(*command("knn", "run", *small, precision="fp32")) == 0


def test_a_fit_that_runs_out_of_memory_names_no_batch_and_its_pass_is_kept(
    data, encoder_file, tmp_path, monkeypatch, capsys
):
    def fit(*options):
        inputs = {"encoder": str(encoder_file), "data_root": str(data["classes"]), "precision": "fp32"}
        plan = plan_run(load_config("classification/knn_quick.py", inputs | dict(options)))
        return run.train(plan, tmp_path / str(len(options)), features=tmp_path / "features")

    bounded = out_of_memory_above(30, Ge2AEKNNHead.fit, lambda vectors, labels: len(vectors))
    monkeypatch.setattr(Ge2AEKNNHead, "fit", bounded)
    with pytest.raises(UserError) as refused:
        fit()
    Advice("for the embeddings of all images").in_text(str(refused.value))
    assert "batch_size" not in str(refused.value)
    assert cached_images(tmp_path / "features") == [45]
    limits = re.findall(r"[\w.]+\.limit", str(refused.value))
    assert fit(*((key, 30) for key in limits)).dataset.train_size == 30
