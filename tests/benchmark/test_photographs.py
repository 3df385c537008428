"""Benchmarks on large images: how often each is decoded, and what a kill or a damaged cache does to the scores."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest
from PIL import JpegImagePlugin

from ge2ae import embed
from ge2ae.benchmark.executors import process
from ge2ae.benchmark.job import JobRunner
from ge2ae.cli import main
from ge2ae.data.cache import digest_of
from ge2ae.evaluation import feature_cache
from ge2ae.records.outcomes import read_outcomes
from tests.helpers.images import write_photographs
from tests.helpers.processes import Ranks
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow
KILLS = 20
IMAGES = "image-cache/*/*"
FEATURES = "features/*/*.safetensors"


def run_here(attempts):
    """Stand for the worker's process, so that what it does can be counted."""
    for attempt in attempts:
        attempt.folder.log.touch()
        JobRunner(attempt.folder.out).run(attempt.folder)
    return 0, [[] for _ in attempts]


@pytest.fixture
def decoded(monkeypatch):
    """The number of times that each photograph has been decoded, by its bytes."""
    counts = Counter()
    prepare = JpegImagePlugin.JpegImageFile.load_prepare

    def counted(image):
        if hasattr(image.fp, "getvalue") and len(image.fp.getvalue()) > 100_000:
            counts[hash(image.fp.getvalue())] += 1
        prepare(image)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_prepare", counted)
    monkeypatch.setattr(process, "_run_process", run_here)
    return counts


def scores(out):
    """Each run's metrics and the outcome of each image."""
    found = {}
    for folder in out.glob("runs/*"):
        outcomes = [
            {key: np.asarray(each[key]).tolist() for key in each} for each in read_outcomes(folder / "outcomes.npz")
        ]
        found[folder.name] = record(folder)["metrics"], outcomes
    assert found
    return found


def test_each_photograph_is_decoded_once_for_all_encoders_tasks_groups_and_pictures(
    decoded, encoder_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("GE2AE_CACHE", str(tmp_path / "cache"))
    data = write_photographs(tmp_path / "data", {"train": 12, "val": 8})
    encoders = [f"--encoder=a={encoder_file}", "--encoder=b=random:micro?size=64"]
    tasks = [f"--task={kind}:{data}" for kind in ("knn", "retrieval", "finetune")]
    command = ["benchmark", *encoders, *tasks, "--preset=smoke", "--seeds=1", f"--out={tmp_path / 'out'}"]
    assert ge2ae(*command, "--dry-run") == 0
    assert not (tmp_path / "out").exists()
    shutil.rmtree(tmp_path / "cache")
    decoded.clear()

    assert ge2ae(*command) == 0
    assert list(decoded.values()) == [1] * 20
    assert list(tmp_path.glob("out/runs/*/samples/mistakes/*.jpg"))
    write_photographs(data, {"train": 2}, start=20)
    (data / "val/a/12.jpg").rename(data / "val/b/moved.jpg")
    assert ge2ae(*command) == 0
    assert list(decoded.values()) == [1] * 22

    (tmp_path / "out/image-cache/mine.txt").write_text("mine")
    assert ge2ae("clean", tmp_path / "out") == 0
    assert [path.name for path in tmp_path.glob("out/image-cache/*")] == ["mine.txt"]


def test_a_single_run_decodes_in_its_first_epoch_alone_and_leaves_no_cache(decoded, encoder_file, tmp_path):
    data = write_photographs(tmp_path / "data", {"train": 4, "val": 2}, start=100)
    flags = ["--encoder", encoder_file, "--data-root", data, "--work-dir", tmp_path / "run"]
    options = ["--cfg-options", "train_cfg.max_epochs=4", "train_dataloader.num_workers=0"]
    assert ge2ae("train", "mm_configs/classification/finetune_smoke.py", *flags, *options) == 0
    assert len(decoded) == 6
    assert max(decoded.values()) <= 2  # The search for groups comes before the run has a folder.
    assert not (tmp_path / "run/image-cache").exists()


def test_full_decoding_has_a_table_of_its_own_and_nearly_the_same_features(decoded, encoder_file, tmp_path):
    data = write_photographs(tmp_path / "data", {"train": 4, "val": 2}, start=200)
    command = ["benchmark", f"--encoder={encoder_file}", f"--task=knn:{data}", "--precision=fp32"]
    assert ge2ae(*command, f"--out={tmp_path / 'reduced'}") == 0
    assert ge2ae(*command, f"--out={tmp_path / 'full'}", "--cfg-options", "full_decoding=True") == 0
    runs = [next(tmp_path.glob(f"{name}/runs/*")) for name in ("reduced", "full")]
    assert len({record(run)["protocol_fingerprint"] for run in runs}) == 2
    paths = sorted(data.glob("*/*/*.jpg"))
    ids = np.array([digest_of(path.read_bytes()) for path in paths], np.uint64)
    entries = (feature_cache.Entry(next(tmp_path.glob(f"{name}/features/*"))) for name in ("reduced", "full"))
    reduced, full = (entry.find(ids).vectors.numpy() for entry in entries)
    assert np.allclose(full, embed(encoder_file, paths), atol=1e-4)
    assert 0 < np.linalg.norm(reduced - full) < 0.03 * np.linalg.norm(full - full.mean(0))


def test_a_board_among_the_class_folders_is_no_part_of_the_data(encoder_file, tmp_path):
    data = write_photographs(tmp_path / "data", {"train": 10}, start=300) / "train"
    command = ["benchmark", f"--encoder={encoder_file}", f"--task=knn:{data}"]
    assert ge2ae(*command, f"--out={tmp_path / 'outside'}") == 0
    assert ge2ae(*command, f"--out={data / 'board'}") == 0
    assert list(data.glob(f"board/{IMAGES}"))
    assert ge2ae(*command, f"--out={data / 'board'}") == 0
    assert scores(data / "board") == scores(tmp_path / "outside")


def killable(cache, arguments):
    """A benchmark in one process, which saves its features after every batch."""
    os.environ["GE2AE_CACHE"] = str(cache)
    process._run_process = run_here
    feature_cache.SECONDS_BETWEEN_PARTS = 0
    return main(arguments)


def test_twenty_kills_and_then_damage_to_both_caches_change_no_score(encoder_file, tmp_path):
    data = write_photographs(tmp_path / "data", {"train": 40, "val": 24}, start=300)
    batches = [f"{loader}.batch_size=1" for loader in ("val_dataloader", "val_cfg.fit_dataloader")]
    tasks = [f"--task={kind}:{data}" for kind in ("knn", "linear")]

    def start(out):
        command = ["benchmark", f"--encoder={encoder_file}", *tasks, f"--out={out}", "--cfg-options", *batches]
        return Ranks(1, *command, main=partial(killable, tmp_path / f"cache-{out.name}"))

    def finish(out):
        with start(out) as ranks:
            assert ranks.statuses() == [0]
        return scores(out)

    def cached(pattern):
        return sorted(out.glob(pattern))

    expected = finish(tmp_path / "whole")
    out = tmp_path / "killed"
    generator = random.Random(0)
    for kill in range(KILLS):
        pattern = IMAGES if kill < KILLS / 2 else FEATURES
        before = len(cached(pattern))
        with start(out) as ranks:
            ranks.wait_until(lambda pattern=pattern, before=before: len(cached(pattern)) > before, 0.0005)
            time.sleep(generator.uniform(0, 0.002))
            ranks.signal(signal.SIGKILL)
            assert ranks.statuses() == [-signal.SIGKILL]
    assert finish(out) == expected

    damaged = [*cached(IMAGES), *cached(FEATURES)]
    whole = {path: path.read_bytes() for path in cached(IMAGES)}
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-40] + generator.randbytes(40))
    shutil.rmtree(out / "runs")
    assert finish(out) == expected
    assert {path: path.read_bytes() for path in cached(IMAGES)} == whole
