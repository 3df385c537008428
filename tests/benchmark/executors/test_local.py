"""How runs share the GPUs and cores of one machine."""

import pytest

from ge2ae.benchmark.executors.local import Devices
from ge2ae.records.job import Job
from tests.helpers.advice import Advice


def test_runs_fill_the_gpus_and_share_one_only_when_asked():
    jobs = [Job("name", "title", "{}", ".", 0, devices=2)]
    devices = Devices(list("0123"), jobs, None)
    assert [devices.take(2) for _ in range(3)] == [["0", "1"], ["2", "3"], None]
    devices.give_back(["2", "3"])
    assert devices.take(2) == ["2", "3"]
    crowded = Devices(list("0123"), jobs, 3)
    assert [crowded.take(2) for _ in range(4)] == [["0", "1"], ["2", "3"], ["0", "1"], None]
    Advice("Lower --devices").refusing(Devices, ["0"], jobs, None)
    assert Devices(["0"], [Job("name", "title", "{}", ".", 0, devices=1)], None).take(1) == ["0"]


@pytest.mark.parametrize(
    ("gpus_of_run", "ready", "cores"), [(8, 20, [96]), (4, 20, [48] * 2), (1, 20, [12] * 8), (1, 2, [48] * 2)]
)
def test_the_runs_that_fit_share_all_cores(gpus_of_run, ready, cores, monkeypatch):
    monkeypatch.setenv("GE2AE_CORES", "96")
    jobs = [Job(f"job{number}", "a run", "{}", ".", 0, devices=gpus_of_run) for number in range(ready)]
    devices = Devices(list("01234567"), jobs, None)
    started = [job for job in jobs if devices.take(job.devices)]
    assert [devices.cores_for(job.devices, ready) for job in started] == cores
