"""Finds the operators on which a step spends its device's time."""

from collections import Counter
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from ge2ae.speed.timing import Action, seconds_of

PROFILED_STEPS = 3
LISTED_OPERATORS = 25
#: What Inductor's name for a graph starts with. A hash follows.
COMPILED_GRAPH = "## Call CompiledFxGraph"


def profile_step(step: Action) -> dict[str, Any]:
    """Return the milliseconds for which the device computes in a step, and the operators that take most of them."""
    on_gpu = torch.cuda.is_available()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_gpu else [ProfilerActivity.CPU]
    with profile(activities=activities) as profiled:
        for _ in range(PROFILED_STEPS):
            seconds_of(step)  # It waits for the device, whose last kernels would be missed.
    return summarise(profiled.key_averages(), on_gpu)


def summarise(events: list[Any], on_gpu: bool) -> dict[str, Any]:
    """Rank the profiler's averaged events.

    On a GPU, each kernel is there twice: by itself, and in the operator that launched it. The kernels give the total,
    and the operators give the names. Kernels that the profiler could tie to no operator are one entry.
    """
    spent: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for event in events:
        if event.device_type == DeviceType.CPU:
            name = "compiled code" if event.key.startswith(COMPILED_GRAPH) else event.key
            spent[name] += event.self_device_time_total if on_gpu else event.self_cpu_time_total
            calls[name] += event.count
    total = spent.total()
    if on_gpu:
        kernels = [event for event in events if event.device_type == DeviceType.CUDA and not event.is_user_annotation]
        total = sum(kernel.self_device_time_total for kernel in kernels)
        spent["other kernels"] = total - spent.total()
    listed = [
        {"name": name, "share": time / total, "calls": round(calls[name] / PROFILED_STEPS)}
        for name, time in spent.most_common(LISTED_OPERATORS)
        if time > 0 and total > 0
    ]
    return {"milliseconds": total / 1000 / PROFILED_STEPS, "operators": listed}
