import pytest
import torch

from ge2ae.engine.options import CacheLimits
from ge2ae.evaluation.probe import SharedFeatures
from ge2ae.evaluation.token_cache import RowStore, memory_bytes
from tests.evaluation.support import fitted
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "disk_gb", "message"),
    [("attentive", 1, " GB in /"), ("attentive", 4e-5, "computed again"), ("linear-seg", 1, " GB in /")],
)
def test_tokens_on_disk_or_computed_again_give_the_same_probe(kind, disk_gb, message, command, tmp_path, capsys):
    assert ge2ae(*command(kind, "memory")) == 0
    assert message not in capsys.readouterr().err
    assert ge2ae(*command(kind, "bounded", "token_cache.memory_gb=2e-5", f"token_cache.disk_gb={disk_gb}")) == 0
    assert message in capsys.readouterr().err
    first, second = record(tmp_path / "memory"), record(tmp_path / "bounded")
    assert second["run_key"] == first["run_key"]
    assert second["tuning"]["chosen"] == first["tuning"]["chosen"]
    torch.testing.assert_close(fitted(tmp_path / "memory"), fitted(tmp_path / "bounded"), rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize(("device", "free_gb", "expected_gb"), [("cuda", 80, 16), ("cuda", 10, 5), ("cpu", 10, 16)])
def test_the_cache_leaves_half_of_a_small_gpu_free(device, free_gb, expected_gb, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gb * 10**9, 80 * 10**9))
    assert memory_bytes(CacheLimits(memory_gb=16), torch.device(device)) == expected_gb * 10**9


@pytest.mark.parametrize(
    ("device", "free_gb", "held_gb", "expected_gb"),
    [("cuda", 78, 0, 39), ("cuda", 68, 10, 29), ("cuda", 10, 30, 0), ("cpu", 78, 0, 2), ("cpu", 78, 1, 1)],
)
def test_by_default_all_stores_take_half_of_a_gpu(device, free_gb, held_gb, expected_gb, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gb * 10**9, 80 * 10**9))
    assert memory_bytes(CacheLimits.of({}), torch.device(device), held_gb * 10**9) == expected_gb * 10**9


def test_the_tokens_of_an_earlier_run_go_back_to_the_driver_which_counts_what_is_free(tmp_path, monkeypatch):
    shared = SharedFeatures(tmp_path, {("earlier",): torch.zeros(1)})
    held_at_emptying = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: held_at_emptying.append(len(shared.tokens)))
    shared.free_tokens()
    assert held_at_emptying == [0]


@pytest.mark.parametrize("rows_in_memory", [0, 3, 4, 10])
def test_chunks_do_not_depend_on_the_room_in_memory(rows_in_memory, tmp_path):
    rows = torch.arange(20.0).view(10, 2)
    store = RowStore(rows[0], 10, CacheLimits(memory_gb=(8 * rows_in_memory + 1) / 1e9), tmp_path)
    store.append(rows)
    assert len(store.memory) == rows_in_memory
    torch.testing.assert_close(list(store.chunks(0, 10, 4)), list(zip((0, 4, 8), rows.split(4), strict=True)))
