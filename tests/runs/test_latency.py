"""The timing of a backbone on one image."""

import os
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

from ge2ae.records.result import read_record
from ge2ae.runs import latency
from ge2ae.tasks import find_task
from ge2ae.utils.launcher import SHARED_GPU_VARIABLE
from tests.helpers.support import ge2ae


class Sleeper(nn.Module):
    """Takes the given seconds for each pass in turn, and then the last of them."""

    def __init__(self, *seconds):
        super().__init__()
        self.seconds = seconds
        self.shapes = []

    def forward(self, images):
        time.sleep(self.seconds[min(len(self.shapes), len(self.seconds) - 1)])
        self.shapes.append(tuple(images.shape))
        return images + torch.rand(1, device=images.device)


@pytest.mark.parametrize("threads", [1], indirect=True)
def test_the_latency_is_the_median_of_single_images_after_a_warm_up_and_draws_no_random_number(threads):
    backbone = Sleeper(0.3, 0.05, 0.14, 0.05)
    state = torch.get_rng_state()
    ms, timing = latency.measure(backbone, 48, "network")
    assert torch.equal(torch.get_rng_state(), state)
    assert backbone.shapes == [(1, 3, 48, 48)] * 4
    assert 49 <= ms < 79 and timing.fastest_ms <= ms


class Spinner(nn.Module):
    def forward(self, images):
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            pass


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
def test_a_process_that_takes_half_of_the_core_is_not_taken_for_a_slow_backbone(threads, monkeypatch):
    monkeypatch.setattr(latency, "get_device", lambda: "cpu")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        ms, timing = latency.measure(Spinner(), 8, "network")
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)
    assert 29 < ms < 45 and timing.threads == threads
    assert (timing.fastest_ms == 0) == (threads > 1)


def test_a_slow_backbone_is_timed_once():
    assert latency.measure(Sleeper(0.06, latency.MAX_SECONDS + 0.01), 8, "network")[1].passes == 1


def test_probes_share_one_timing_and_a_run_on_a_shared_gpu_has_none(shapes, encoder_file, tmp_path, monkeypatch):
    def record_of(kind, size):
        folder = tmp_path / f"{kind}-{size}"
        inputs = ["--encoder", encoder_file, "--data-root", shapes["classes"], "--work-dir", folder]
        assert ge2ae("train", find_task(kind).preset("smoke"), *inputs, "--cfg-options", f"image_size={size}") == 0
        return read_record(folder / "result.json")

    knn, linear, larger = record_of("knn", 32), record_of("linear", 32), record_of("knn", 64)
    assert (knn.latency_ms, knn.timing) == (linear.latency_ms, linear.timing)
    assert knn.latency_ms > 0
    assert larger.timing.network != knn.timing.network
    monkeypatch.setenv(SHARED_GPU_VARIABLE, "1")
    assert record_of("linear", 64).latency_ms is None
