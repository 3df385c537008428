"""Times a run's backbone on one image. It runs as `load_model` runs it, in fp32, whatever precision gave the score."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch
from mmengine.device import get_device
from torch import Tensor, nn

from ge2ae.engine.devices import processor_name, synchronized_time, without_tf32
from ge2ae.records.result import Record, Timing
from ge2ae.runs.plan import Plan
from ge2ae.utils.launcher import SHARED_GPU_VARIABLE
from ge2ae.utils.logging import warn_on_error
from ge2ae.utils.randomness import preserve_random_state
from ge2ae.utils.storage import fingerprint

WARM_UP_PASSES = 3
WARM_UP_SECONDS = 0.05
MIN_PASSES = 3
MAX_PASSES = 9
#: The timed passes end after this time, once there are `MIN_PASSES`.
ENOUGH_SECONDS = 0.2
#: They end after this time however few they are.
MAX_SECONDS = 1.0
#: A pass on several threads is disturbed if one of them has waited for a core for more than this share of it.
DISTURBED_SHARE = 0.1
THIS_THREAD = Path("/proc/thread-self")
ALL_THREADS = Path("/proc/self/task")

#: By the encoder and how it is read, so that the probes of one process time it once.
_measured: dict[tuple[str, str, int], tuple[float, Timing]] = {}


def with_latency(record: Record, backbone: object, plan: Plan) -> Record:
    """Add the backbone's latency to the record of a scored run. A failure costs only a warning."""
    if not isinstance(backbone, nn.Module) or not record.metrics or plan.is_trial or SHARED_GPU_VARIABLE in os.environ:
        return record
    with warn_on_error("the latency"):
        settings = {**plan.config.model.backbone, "encoder": None, "layer": getattr(backbone, "layer", None)}
        network = fingerprint([sorted(map(repr, settings.items())), plan.image_size, record.encoder.reading])
        key = (record.encoder.identity, network, torch.get_num_threads())
        if key not in _measured:
            _measured[key] = measure(backbone, plan.image_size, network)
        latency_ms, timing = _measured[key]
        return replace(record, latency_ms=latency_ms, timing=timing)
    return record


@torch.no_grad()
@without_tf32()
@preserve_random_state()
def measure(backbone: nn.Module, size: int, network: str) -> tuple[float, Timing]:
    """Return the median milliseconds that a backbone takes for one blank, square image, and how it was timed."""
    backbone.eval()
    image = torch.zeros(1, 3, size, size, device=get_device())
    threads = torch.get_num_threads() if image.is_cpu else None
    warm_up: list[float] = []
    while len(warm_up) < WARM_UP_PASSES and sum(warm_up) < WARM_UP_SECONDS:
        warm_up.append(_time_pass(backbone, image))

    passes: list[float] = []
    undisturbed = []
    while not _are_enough(passes):
        # One thread that has lost its core holds up the others, for a time that cannot be told from their work.
        waited = _waits_of_threads() if threads and threads > 1 else {}
        passes.append(_time_pass(backbone, image))
        lost = max((_seconds_waited(thread) - before for thread, before in waited.items()), default=0)
        if lost <= DISTURBED_SHARE * passes[-1]:
            undisturbed.append(passes[-1])

    counted = undisturbed or passes
    timing = Timing(processor_name(), threads, len(counted), _milliseconds(min(undisturbed, default=0)), network)
    return _milliseconds(median(counted)), timing


def _are_enough(passes: list[float]) -> bool:
    seconds = sum(passes)
    has_median = len(passes) >= MIN_PASSES and seconds >= ENOUGH_SECONDS
    return has_median or len(passes) >= MAX_PASSES or seconds >= MAX_SECONDS


def _time_pass(backbone: nn.Module, image: Tensor) -> float:
    """Return the seconds of one pass. On a CPU, the time for which other processes had its core is left out."""
    started = synchronized_time(image)
    waited = _seconds_waited(THIS_THREAD)
    backbone(image)
    lost = _seconds_waited(THIS_THREAD) - waited if image.is_cpu else 0
    return synchronized_time(image) - started - lost


def _waits_of_threads() -> dict[Path, float]:
    return {thread: _seconds_waited(thread) for thread in ALL_THREADS.glob("*")}


def _seconds_waited(thread: Path) -> float:
    """Return how long a thread has been ready to run and has had no core. Only Linux tells that."""
    with suppress(OSError):
        return int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return 0


def _milliseconds(seconds: float) -> float:
    return float(f"{1000 * seconds:.3g}")
