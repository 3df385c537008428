import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import EventList, FunctionEvent

from ge2ae.speed.profiling import PROFILED_STEPS, profile_step, summarise


def test_the_dearest_operator_comes_first():
    matrix = torch.randn(700, 700, device="cuda" if torch.cuda.is_available() else "cpu")
    found = profile_step(lambda: (matrix @ matrix @ matrix)[0].neg())
    first = found["operators"][0]
    assert (first["name"], first["calls"]) == ("aten::mm", 2)
    assert 0.5 < first["share"] <= sum(each["share"] for each in found["operators"]) == pytest.approx(1)


def event(name, start, end, device=DeviceType.CPU, kernel=0, **options):
    made = FunctionEvent(start, name, 0, start, end, stack=[], use_device="cuda", device_type=device, **options)
    if kernel:
        made.append_kernel("kernel", 0, kernel)
    return made


def test_a_gpus_kernels_count_once():
    """These are the profiler's own events, linked as it links them on a GPU."""
    events = EventList(
        [
            event("aten::linear", 0, 10),
            event("aten::addmm", 1, 9, kernel=600),
            event("## Call CompiledFxGraph f6cn ##", 11, 20, kernel=300),
            event("gemm_kernel", 30, 630, DeviceType.CUDA),
            event("gelu_kernel", 630, 930, DeviceType.CUDA),
            event("triton_kernel", 930, 1030, DeviceType.CUDA),
            event("Optimizer.step", 31, 1030, DeviceType.CUDA, is_user_annotation=True),
        ],
        use_device="cuda",
    )
    events._build_tree()
    found = summarise(events.key_averages(), on_gpu=True)
    assert found["milliseconds"] == pytest.approx(1 / PROFILED_STEPS)
    shares = [(each["name"], each["share"]) for each in found["operators"]]
    assert shares == [("aten::addmm", 0.6), ("compiled code", 0.3), ("other kernels", 0.1)]
